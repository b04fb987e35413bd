//! A client's hold on a supervisor, with the rules of the client's own entry.
//!
//! Clients that share a server each have their own filter, lock and trust.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Host;
use super::intercept::{ApprovalGate, Chain, Interceptor, ToolFilter, ToolLock};
use super::subscriber::Subscriber;
use super::supervisor::Supervisor;
use crate::config::ServerConfig;
use crate::error::Result;
use crate::session::Restrictions;
use crate::wire::model::{Listing, Tool};

/// Each call in flight shares the lease, so a server that has been replaced or removed finishes
/// its calls before it is closed.
pub(super) struct Lease {
    pub(super) supervisor: Arc<Supervisor>,
    /// The client's own entry, which may differ from the supervisor's in how it is written.
    pub(super) entry: Result<ServerConfig>,
    /// If the supervisor is another client's: the latest session found to have our own inputs.
    pub(super) verified: Option<AtomicU64>,
    pub(super) placement: Placement,
    filter: Option<Arc<ToolFilter>>,
    pub(super) lock: Option<Arc<ToolLock>>,
    /// The filter, the lock and approval, as far as the entry has them.
    pub(super) guards: Chain,
    /// The host's own, and then the guards.
    pub(super) interceptors: Chain,
}

/// Why a lease is taken. See [`isolation`](super::isolation) for the last two.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Placement {
    /// On the oldest process of the pool that has the same inputs.
    Shared,
    /// On a process of the pool that admits the client, which the last one did not.
    Apart(Restrictions),
    /// On a further process, for some of the handle's callers.
    Dedicated(Restrictions),
}

impl Lease {
    /// The caller has counted it among the supervisor's leases.
    pub(super) fn new(
        supervisor: Arc<Supervisor>,
        entry: Result<ServerConfig>,
        host: &Host,
        subscriber: &Arc<Subscriber>,
        placement: Placement,
    ) -> Self {
        let good = entry.as_ref().ok();
        let filter = good.and_then(ToolFilter::of).map(Arc::new);
        let lock = good.and_then(|it| ToolLock::of(it, &supervisor, subscriber, filter.clone()));
        let lock = lock.map(Arc::new);
        let approval = good.filter(|entry| !entry.is_trusted()).map(|_| ApprovalGate {
            supervisor: Arc::clone(&supervisor),
            subscriber: Arc::clone(subscriber),
        });
        let guards: [Option<Arc<dyn Interceptor>>; 3] = [
            filter.clone().map(|it| it as _),
            lock.clone().map(|it| it as _),
            approval.map(|it| Arc::new(it) as _),
        ];
        let guards = Chain::of(guards.into_iter().flatten());
        let interceptors = Chain::of(host.interceptors.iter().chain(guards.iter()));
        Self { supervisor, entry, verified: None, placement, filter, lock, guards, interceptors }
    }

    /// Marks it as a lease on another client's supervisor.
    pub(super) fn joined(mut self) -> Self {
        self.verified = Some(AtomicU64::new(0));
        self
    }

    /// The part of a listing that passes the entry's filter.
    pub(super) fn included(&self, all: Listing<Tool>) -> Listing<Tool> {
        match &self.filter {
            Some(filter) => filter.apply(all),
            None => all,
        }
    }

    /// The part of a listing that this client may see. A lock that cannot be read is an error.
    pub(super) fn screened(&self, all: Listing<Tool>) -> Result<Listing<Tool>> {
        match &self.lock {
            Some(lock) => lock.screen(self.included(all)),
            None => Ok(self.included(all)),
        }
    }

    /// The same, for where no error can be given: such a lock leaves nothing.
    pub(super) fn visible(&self, all: Listing<Tool>) -> Listing<Tool> {
        self.screened(all.clone()).unwrap_or_else(|_| all.only(|_| false))
    }

    /// Whether calling a tool twice does no harm. An untrusted server's own word does not count.
    pub(super) fn is_repeatable(&self, name: &str) -> bool {
        let Ok(entry) = &self.entry else { return false };
        let is_marked = |tool: &Tool| tool.is_read_only() || tool.is_idempotent();
        entry.is_repeatable(name)
            || (entry.is_trusted()
                && self.supervisor.tools().is_some_and(|all| all.find(name).is_some_and(is_marked)))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.supervisor.leases.fetch_sub(1, Ordering::AcqRel) == 1 {
            self.supervisor.close();
        }
    }
}
