//! What all clones of one [`Client`](super::Client) have in common: a name, and a lease on
//! whichever supervisor serves that name at present.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::join_all;
use parking_lot::RwLock;
use tokio::time::Instant;

use super::events::Broadcast;
use super::isolation::Isolation;
use super::lease::{Lease, Placement};
use super::restart::RestartTracker;
use super::state::closed;
use super::subscriber::Subscriber;
use super::supervisor::Supervisor;
use super::{Host, State, Status, driver};
use crate::config::ServerConfig;
use crate::error::{Error, Result};
use crate::session::Session;

pub(super) struct Handle {
    pub(super) name: Arc<str>,
    pub(super) subscriber: Arc<Subscriber>,
    pub(super) host: Host,
    pub(super) isolation: Isolation,
    leases: RwLock<Leases>,
    pub(super) own_restarts: RestartTracker,
}

struct Leases {
    /// `None` once closed.
    lease: Option<Arc<Lease>>,
    /// Earlier supervisors, which may still be finishing calls. The last is the latest.
    former: Vec<Arc<Supervisor>>,
}

impl Handle {
    pub(super) fn new(
        name: Arc<str>,
        entry: Result<ServerConfig>,
        host: Host,
        fleet: Option<Arc<Broadcast>>,
    ) -> Self {
        let subscriber = Arc::new(Subscriber::new(host.handlers.clone(), fleet));
        let digest = shareable_digest(&name, &entry, &host);
        let lease = Lease::take(&name, entry, &host, &subscriber, digest, Placement::Shared);
        let leases = RwLock::new(Leases { lease: Some(lease), former: Vec::new() });
        let (isolation, own_restarts) = Default::default();
        Self { name, subscriber, host, isolation, leases, own_restarts }
    }

    pub(super) fn lease(&self) -> Result<Arc<Lease>> {
        self.leases.read().lease.clone().ok_or_else(|| closed().with_server(&self.name))
    }

    /// The main lease and the dedicated ones. None once closed.
    pub(super) fn leases(&self) -> Vec<Arc<Lease>> {
        self.lease().into_iter().chain(self.isolation.leases()).collect()
    }

    /// Whether the client has since moved to another supervisor.
    pub(super) fn has_left(&self, lease: &Arc<Lease>) -> bool {
        let present = self.leases();
        !present.is_empty() && !present.iter().any(|present| Arc::ptr_eq(present, lease))
    }

    /// Has every process told of the client's subscriptions and log level again.
    pub(super) fn desired_state_changed(&self) {
        self.leases().iter().for_each(|lease| _ = lease.supervisor.desired_state_changed());
    }

    /// The digest to look for in the host's pool, if the lease's entry may be shared.
    pub(super) fn shareable_digest(&self, lease: &Lease) -> Option<String> {
        shareable_digest(&self.name, &lease.entry, &self.host)
    }

    /// Moves to another entry, unless it is the present one.
    pub(super) fn reconfigure(&self, entry: Result<ServerConfig>) {
        let Ok(lease) = self.lease() else { return };
        let [new, old] = [&entry, &lease.entry]
            .map(|entry| entry.as_ref().map(|it| (it, it.lock_path())).map_err(Error::message));
        if new != old {
            let digest = shareable_digest(&self.name, &entry, &self.host);
            self.relocate(&lease, entry, digest, Placement::Shared);
        } else if let Some(lock) = &lease.lock {
            lock.refresh();
        }
    }

    /// Checks that a session which another client's entry opened has our own inputs too. If not,
    /// because a secret was rotated for one of us, the client moves.
    pub(super) async fn verify(&self, lease: &Arc<Lease>, session: &Session) -> Result<bool> {
        let (Some(verified), Ok(entry)) = (&lease.verified, &lease.entry) else { return Ok(true) };
        if verified.load(Ordering::Relaxed) == session.serial() {
            return Ok(true);
        }
        let digest = Box::pin(driver::resolve(&self.name, entry, &self.host)).await?.digest;
        if digest == session.digest() {
            verified.store(session.serial(), Ordering::Relaxed);
            return Ok(true);
        }
        self.relocate(lease, lease.entry.clone(), Some(digest), lease.placement);
        Ok(false)
    }

    /// In the daemon all commands count as one client.
    pub(super) fn restarts<'a>(&'a self, supervisor: &'a Supervisor) -> &'a RestartTracker {
        if self.host.is_command() { &supervisor.kept.commands_restarts } else { &self.own_restarts }
    }

    pub(super) fn status(&self) -> Status {
        let leases = self.leases.read();
        let status =
            |supervisor: &Supervisor| supervisor.with(|state| state.status(Instant::now()));
        match &leases.lease {
            Some(lease) => {
                let tools = lease.supervisor.tools().map_or(0, |all| lease.visible(all).len());
                let mut all = Status { tools, ..status(&lease.supervisor) };
                for further in self.isolation.leases().iter().map(|it| status(&it.supervisor)) {
                    all.calls += further.calls;
                    all.failures += further.failures;
                    all.refused_requests += further.refused_requests;
                }
                all
            }
            None => {
                let last = status(
                    leases.former.last().expect("letting go of a lease records its supervisor"),
                );
                Status {
                    state: State::Closed,
                    info: None,
                    tools: 0,
                    pid: None,
                    next_attempt: None,
                    ..last
                }
            }
        }
    }

    /// Takes no more calls, and lets those in flight finish.
    pub(super) fn release(&self) {
        let mut leases = self.leases.write();
        if let Some(lease) = leases.lease.take() {
            self.leave_all(&mut leases, &lease);
            self.subscriber.announce(&self.name, State::Closed, None, None);
            self.subscriber.events.end();
        }
    }

    /// Cuts off the calls in flight too, and returns the supervisors that are now closing.
    pub(super) fn begin_closing(&self) -> Vec<Arc<Supervisor>> {
        self.release();
        let _ = self.subscriber.closing.set(());
        let mut ours = self.leases.read().former.clone();
        ours.retain(|supervisor| is_winding_down(supervisor));
        ours.iter().for_each(|supervisor| supervisor.close());
        ours
    }

    pub(super) async fn close(&self) {
        join_all(self.begin_closing().iter().map(|supervisor| supervisor.finished())).await;
    }

    /// Whether it has been released, and [`close`](Self::close) would have nothing to wait for.
    pub(super) fn is_gone(&self) -> bool {
        let leases = self.leases.read();
        leases.lease.is_none()
            && !leases.former.iter().any(|supervisor| is_winding_down(supervisor))
    }

    pub(super) fn relocate(
        &self,
        from: &Arc<Lease>,
        entry: Result<ServerConfig>,
        digest: Option<String>,
        placement: Placement,
    ) {
        let mut leases = self.leases.write();
        if !leases.lease.as_ref().is_some_and(|present| Arc::ptr_eq(present, from)) {
            return;
        }
        self.leave_all(&mut leases, from);
        leases.lease =
            Some(Lease::take(&self.name, entry, &self.host, &self.subscriber, digest, placement));
    }

    /// Lets a dedicated process finish its calls and stop.
    pub(super) fn give_up(&self, lease: &Lease) {
        self.leave(&mut self.leases.write(), lease);
    }

    fn leave_all(&self, leases: &mut Leases, main: &Lease) {
        self.isolation.reset().iter().for_each(|lease| self.leave(leases, lease));
        self.leave(leases, main);
    }

    fn leave(&self, leases: &mut Leases, lease: &Lease) {
        lease.supervisor.with(|state| state.remove_subscriber(&self.subscriber));
        lease.supervisor.desired_state_changed();
        leases.former.retain(|supervisor| is_winding_down(supervisor));
        leases.former.push(Arc::clone(&lease.supervisor));
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.release();
    }
}

fn is_winding_down(supervisor: &Supervisor) -> bool {
    !supervisor.is_finished()
        && supervisor.with(|state| state.subscribers.is_empty() && !supervisor.kept.lingers())
}

/// The digest to look for in the host's pool, if the entry may be shared.
fn shareable_digest(name: &str, entry: &Result<ServerConfig>, host: &Host) -> Option<String> {
    let shareable = |entry: &&ServerConfig| {
        host.pool.is_some() && (entry.settings().share || host.is_command()) && entry.is_enabled()
    };
    Some(entry.as_ref().ok().filter(shareable)?.resolve(name, &host.resolve_context).ok()?.digest)
}
