//! A pool as the daemon runs it: servers outlast their clients for a while, and clients that differ
//! in what they can answer still share one.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::Pool;
use crate::client::supervisor::{ServerState, Supervisor};
use crate::client::{State, Status};

/// Long enough to bridge an editor's restart or a pause between commands, and short enough that a
/// forgotten server gives its memory back.
pub(crate) const UNUSED_SERVER_TIMEOUT: Duration = Duration::from_secs(600);

/// Knows every server of the daemon, shared or not, until nothing of it is left.
#[derive(Default)]
pub struct ServerRegistry {
    pub(crate) pool: Pool,
    servers: watch::Sender<Vec<(u64, Arc<Supervisor>)>>,
    last_id: AtomicU64,
}

impl fmt::Debug for ServerRegistry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.list()).finish()
    }
}

/// Marks a host as a client of the daemon.
#[derive(Clone)]
pub(crate) struct RegistryMembership {
    pub(crate) registry: Arc<ServerRegistry>,
    pub(crate) is_command: bool,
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
            supervisor.with(|state| {
                if !state.restart("was restarted on request") {
                    state.lifecycle.wake();
                }
            });
            // A failure shows in the status.
            let _ = supervisor.wait_for_attempt().await;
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

    /// Takes note of a new server. A shared one gets a lease of the registry's own.
    pub(crate) fn adopt(self: &Arc<Self>, supervisor: &Arc<Supervisor>, is_shared: bool) {
        let id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        let (registry, supervisor) = (Arc::clone(self), Arc::clone(supervisor));
        self.servers.send_modify(|servers| servers.push((id, Arc::clone(&supervisor))));
        if is_shared {
            supervisor.add_lease();
            supervisor.with(|state| state.is_retained = true);
        }
        // It ends with the server, which `close` waits for.
        tokio::spawn(async move {
            if is_shared {
                until_unused(&supervisor).await;
                supervisor.end_lease();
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

/// Returns when the server has had no client for [`UNUSED_SERVER_TIMEOUT`], or has none and does
/// not work.
async fn until_unused(supervisor: &Supervisor) {
    let let_go = |state: &mut ServerState| {
        let is_unwanted = state.subscribers.is_empty() || state.lifecycle.state() == State::Closed;
        state.is_retained = !is_unwanted;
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
