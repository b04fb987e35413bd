//! A pool as the daemon runs it: servers outlast their clients for a while, and clients that differ
//! in what they can answer still share one.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::handle::Handle;
use super::lease::Lease;
use super::restart::RestartTracker;
use super::state::ServerState;
use super::supervisor::Supervisor;
use super::{Pool, State, Status};
use crate::error::{Error, ErrorKind};
use crate::session::Session;
use crate::wire::Json;

/// Long enough to bridge an editor's restart or a pause between commands, and short enough that a
/// forgotten server gives its memory back.
pub(crate) const UNUSED_SERVER_TIMEOUT: Duration = Duration::from_secs(600);

/// Knows every server of the daemon, shared or not, until nothing of it is left.
#[derive(Default)]
pub struct ServerRegistry {
    pub(super) pool: Pool,
    servers: watch::Sender<Vec<(u64, Arc<Supervisor>)>>,
    last_id: AtomicU64,
}

impl fmt::Debug for ServerRegistry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.list()).finish()
    }
}

/// On what terms one client of the daemon shares.
#[derive(Clone)]
pub(crate) struct RegistryMembership {
    pub(super) registry: Arc<ServerRegistry>,
    pub(super) is_command: bool,
}

/// What a supervisor remembers for the keeper.
#[derive(Default)]
pub(super) struct Kept {
    /// It takes new clients even while it has none. Changed only under the board's lock.
    lingers: AtomicBool,
    pub(super) was_joined: AtomicBool,
    /// Commands count as one client.
    pub(super) commands_restarts: RestartTracker,
}

impl Kept {
    pub(super) fn lingers(&self) -> bool {
        self.lingers.load(Ordering::Acquire)
    }
}

/// One client's roots, and the servers that it left because they work in others.
#[derive(Default)]
pub(super) struct ClientRoots {
    known: Mutex<Option<Json>>,
    incompatible: Mutex<Vec<Weak<Supervisor>>>,
}

impl ClientRoots {
    pub(super) fn forget(&self) {
        self.known.lock().take();
    }

    pub(super) fn is_incompatible(&self, supervisor: &Supervisor) -> bool {
        self.incompatible
            .lock()
            .iter()
            .any(|incompatible| std::ptr::eq(incompatible.as_ptr(), supervisor))
    }
}

/// One server of the daemon.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RegisteredServer {
    /// Tells it from others of its name.
    pub id: u64,
    /// How many hosts and commands are using it.
    pub clients: usize,
    /// Its figures over all clients.
    pub status: Status,
}

impl ServerRegistry {
    /// Its servers, the oldest first.
    pub fn list(&self) -> Vec<RegisteredServer> {
        let servers = self.servers.borrow().clone();
        let all = servers.iter().map(|(id, supervisor)| list(*id, supervisor));
        all.filter(|server| server.status.state != State::Closed).collect()
    }

    /// Replaces the connections of the servers with this name, or of the one with this id among
    /// them, and returns once each has made its attempt.
    pub async fn restart(&self, name: &str, id: Option<u64>) -> Vec<RegisteredServer> {
        let mut servers = self.servers.borrow().clone();
        servers.retain(|(own, it)| *it.name == *name && id.is_none_or(|id| id == *own));
        let restart = async |(id, supervisor): &(u64, Arc<Supervisor>)| {
            let since = Instant::now();
            supervisor.with(|state| match state.session {
                Some(_) => {
                    state.lifecycle.replace(since);
                    state.lost(Error::new(ErrorKind::Disconnected, "was restarted on request"));
                }
                None => state.lifecycle.wake(),
            });
            // A failure shows in the status.
            let _ = supervisor.granted(|state| state.lifecycle.demand(Instant::now(), since)).await;
            list(*id, supervisor)
        };
        join_all(servers.iter().map(restart)).await
    }

    /// Whether nothing is left of any server.
    pub fn is_empty(&self) -> bool {
        self.servers.borrow().is_empty()
    }

    /// Waits until that is so.
    pub async fn emptied(&self) {
        let _ = self.servers.subscribe().wait_for(Vec::is_empty).await;
    }

    /// Stops every server, side by side.
    pub async fn close(&self) {
        let servers = self.servers.borrow().clone();
        servers.iter().for_each(|(_, supervisor)| supervisor.close());
        join_all(servers.iter().map(|(_, supervisor)| supervisor.finished())).await;
    }

    /// Takes note of a new server. One that `lingers` gets a hold of the keeper's own.
    pub(super) fn adopt(self: &Arc<Self>, supervisor: &Arc<Supervisor>, lingers: bool) {
        let id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        let (registry, supervisor) = (Arc::clone(self), Arc::clone(supervisor));
        self.servers.send_modify(|servers| servers.push((id, Arc::clone(&supervisor))));
        supervisor.leases.fetch_add(usize::from(lingers), Ordering::AcqRel);
        supervisor.kept.lingers.store(lingers, Ordering::Release);
        // It ends with the server, which `close` waits for.
        tokio::spawn(async move {
            if lingers {
                linger(&supervisor).await;
                if supervisor.leases.fetch_sub(1, Ordering::AcqRel) == 1 {
                    supervisor.close();
                }
            }
            supervisor.finished().await;
            registry.servers.send_modify(|servers| servers.retain(|(other, _)| *other != id));
        });
    }
}

fn list(id: u64, supervisor: &Supervisor) -> RegisteredServer {
    supervisor.with(|state| RegisteredServer {
        id,
        clients: state.subscribers.len(),
        status: state.status(Instant::now()),
    })
}

/// Returns when the server has had no client for [`UNUSED_SERVER_TIMEOUT`], or has none and does not work.
async fn linger(supervisor: &Supervisor) {
    let let_go = |state: &mut ServerState| {
        let is_unwanted = state.subscribers.is_empty() || state.lifecycle.state() == State::Closed;
        supervisor.kept.lingers.store(!is_unwanted, Ordering::Release);
        is_unwanted
    };
    loop {
        // Every client that comes or goes changes the version.
        let alone = supervisor.until(|state| {
            (state.subscribers.is_empty() || state.lifecycle.state() == State::Closed)
                .then_some(state.desired.version)
        });
        let version = alone.await;
        let change = supervisor.until(|state| {
            let is_spent = !is_worth_keeping(state);
            (is_spent || state.desired.version != version).then_some(is_spent)
        });
        if timeout(UNUSED_SERVER_TIMEOUT, change).await.unwrap_or(true) && supervisor.with(let_go) {
            return;
        }
    }
}

/// Nobody is served by retrying a broken server in the background.
fn is_worth_keeping(state: &ServerState) -> bool {
    match state.lifecycle.state() {
        State::Idle | State::Connecting | State::Ready => true,
        State::Reconnecting => state.counts.was_ready,
        State::Disabled | State::LoginNeeded | State::Parked | State::Closed => false,
    }
}

impl Handle {
    /// Whether this client has yet to make sure that a shared server works in its own roots. A
    /// stateless server asks each caller anew, and so is never in doubt.
    pub(super) fn doubts_roots(&self, supervisor: &Supervisor, session: &Session) -> bool {
        self.host.membership.is_some()
            && supervisor.kept.was_joined.load(Ordering::Relaxed)
            && !session.is_stateless()
    }

    /// A server that has asked for roots is shared only between equal ones. If it was told others,
    /// this client moves, and `false` is returned.
    pub(super) async fn verify_roots(&self, lease: &Arc<Lease>, session: &Session) -> bool {
        let (dispatcher, roots) = (&lease.supervisor.dispatcher, &self.subscriber.roots);
        if dispatcher.reported_roots().await.is_none() {
            return true;
        }
        let known = roots.known.lock().clone();
        let own = match known {
            Some(own) => own,
            None => dispatcher.roots_of(&self.subscriber.handlers).await,
        };
        *roots.known.lock() = Some(own.clone());
        if dispatcher.reported_roots().await == Some(own) {
            return true;
        }
        {
            let mut incompatible = roots.incompatible.lock();
            incompatible.retain(|supervisor| supervisor.strong_count() > 0);
            incompatible.push(Arc::downgrade(&lease.supervisor));
        }
        let digest = Some(session.digest().to_owned());
        self.relocate(lease, lease.entry.clone(), digest, lease.placement);
        false
    }
}
