//! Gives a client a process of its own, once its server has shown that it cannot be shared.
//!
//! [`Sharing`](crate::session::Sharing) holds what the server has shown. A client of a pool moves
//! to another process altogether. A gateway's sessions, and calls with handlers of their own, all
//! go through one [`Handle`], which keeps *dedicated* processes for their calls beside the main
//! one. Lists always come from the main one.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::Host;
use super::handle::Handle;
use super::lease::{Lease, Placement};
use super::registry::UNUSED_SERVER_TIMEOUT;
use super::supervisor::Supervisor;
use crate::error::{Error, ErrorKind, Result};
use crate::session::{ClientCapabilities, ClientId, Handlers};

/// As many as one server has calls in flight by default.
const MAX_DEDICATED: usize = 64;

#[derive(Default)]
pub(super) struct Isolation {
    dedicated: Mutex<Vec<Dedicated>>,
    /// A second process would not start, so clients share the first whatever it has shown.
    is_impossible: AtomicBool,
}

struct Dedicated {
    lease: Arc<Lease>,
    last_used: Instant,
}

impl Dedicated {
    /// Every call in flight holds the lease.
    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.lease) == 1
    }
}

impl Isolation {
    pub(super) fn leases(&self) -> Vec<Arc<Lease>> {
        self.dedicated.lock().iter().map(|it| Arc::clone(&it.lease)).collect()
    }

    /// Starts afresh, and returns the leases that are to be given up.
    pub(super) fn reset(&self) -> Vec<Arc<Lease>> {
        self.is_impossible.store(false, Ordering::Relaxed);
        self.dedicated.lock().drain(..).map(|it| it.lease).collect()
    }
}

impl Supervisor {
    /// Whether a client that can answer `wanted` may send a call here. If the server is exclusive,
    /// it is that client's from now on.
    pub(super) fn admits(&self, client: &ClientId, wanted: ClientCapabilities) -> bool {
        let (sharing, offered) = (&self.dispatcher.sharing, self.dispatcher.offer());
        let fails_it = (offered - wanted).intersects(sharing.restrictions().unanswerable);
        // The client that it was started for keeps its state, rather than gain a capability.
        let is_enough = offered.contains(wanted - ClientCapabilities::ROOTS)
            || self.dispatcher.default_handlers().client() == client;
        let session = self.with(|state| state.session.clone());
        !fails_it && is_enough && sharing.claim(client, session.is_none_or(|it| it.is_free(client)))
    }
}

impl Handle {
    /// Whether a call with these handlers may use this lease.
    pub(super) fn may_use(&self, lease: &Lease, caller: &Handlers) -> bool {
        !lease.supervisor.dispatcher.sharing.is_restricted()
            || self.isolation.is_impossible.load(Ordering::Relaxed)
            || lease.supervisor.admits(caller.client(), self.offer_for(caller))
    }

    /// The lease for a call with these handlers, to a server whose sharing is restricted.
    pub(super) fn lease_for(self: &Arc<Self>, caller: &Handlers) -> Result<Arc<Lease>> {
        let dedicated = self.isolation.leases();
        let is_own = |lease: &&Arc<Lease>| {
            lease.supervisor.dispatcher.sharing.is_owned_by(caller.client())
                && self.may_use(lease, caller)
        };
        let lease = match dedicated.iter().find(is_own) {
            Some(own) => own,
            None => {
                let main = self.main_lease_for(caller)?;
                if self.may_use(&main, caller) {
                    return Ok(main);
                }
                match dedicated.iter().find(|lease| self.may_use(lease, caller)) {
                    Some(free) => free,
                    None => {
                        drop(dedicated);
                        return self.dedicate(&main, caller);
                    }
                }
            }
        };
        let mut all = self.isolation.dedicated.lock();
        if let Some(used) = all.iter_mut().find(|it| Arc::ptr_eq(&it.lease, lease)) {
            used.last_used = Instant::now();
        }
        Ok(Arc::clone(lease))
    }

    /// Goes back to sharing if `lease` is of a further process that has never worked, as happens
    /// with a server that holds a lock or a port. Returns whether the call is to be tried there.
    pub(super) fn share_after_all(&self, lease: &Arc<Lease>, error: &Error) -> bool {
        if lease.placement == Placement::Shared
            || matches!(error.kind(), ErrorKind::Timeout | ErrorKind::Closed)
            || lease.supervisor.with(|state| state.counts.was_ready)
        {
            return false;
        }
        let (server, cause) = (&*self.name, error.message());
        tracing::warn!(server, "clients share it after all, as a further process failed: {cause}");
        self.drop_dedicated(|it| Arc::ptr_eq(&it.lease, lease));
        self.relocate(lease, lease.entry.clone(), self.shareable_digest(lease), Placement::Shared);
        self.isolation.is_impossible.store(true, Ordering::Relaxed);
        true
    }

    /// What a server is to be offered for this caller. Roots stay the host's, since a server may
    /// take their absence as leave to work anywhere.
    fn offer_for(&self, caller: &Handlers) -> ClientCapabilities {
        let host = self.subscriber.handlers.offer();
        caller.declared().map_or(host, |declared| host & (declared | ClientCapabilities::ROOTS))
    }

    /// The main lease, after moving within the pool if the caller is this handle's own client and
    /// may not stay.
    fn main_lease_for(&self, caller: &Handlers) -> Result<Arc<Lease>> {
        let (main, own) = (self.lease()?, &self.subscriber.handlers);
        if caller.client() != own.client() || self.may_use(&main, own) {
            return Ok(main);
        }
        let Some(digest) = self.shareable_digest(&main) else { return Ok(main) };
        let apart = Placement::Apart(main.supervisor.dispatcher.sharing.restrictions());
        self.relocate(&main, main.entry.clone(), Some(digest), apart);
        let moved = self.lease()?;
        // Commands leave their state to each other, and have to be told that it stayed behind.
        let [before, after] = [&main, &moved].map(|it| &it.supervisor.kept.commands_restarts);
        if before.has_used_any() {
            after.note_loss();
        }
        Ok(moved)
    }

    fn dedicate(self: &Arc<Self>, main: &Lease, caller: &Handlers) -> Result<Arc<Lease>> {
        self.make_room()?;
        let handlers = self.subscriber.handlers.clone().declaring(self.offer_for(caller));
        let host = Host { handlers, ..self.host.clone() };
        let placement = Placement::Dedicated(main.supervisor.dispatcher.sharing.restrictions());
        let lease =
            Lease::take(&self.name, main.entry.clone(), &host, &self.subscriber, None, placement);
        lease.supervisor.dispatcher.sharing.claim(caller.client(), true);
        let dedicated = Dedicated { lease: Arc::clone(&lease), last_used: Instant::now() };
        self.isolation.dedicated.lock().push(dedicated);
        // The handle may have closed or moved meanwhile, and then has not seen this lease.
        if !self.lease().is_ok_and(|now| std::ptr::eq(&*now, main)) {
            self.drop_dedicated(|it| Arc::ptr_eq(&it.lease, &lease));
        }
        tokio::spawn(stop_when_unused(Arc::downgrade(self), Arc::clone(&lease.supervisor)));
        Ok(lease)
    }

    /// At the limit, the process that has been idle for longest goes.
    fn make_room(&self) -> Result<()> {
        let all = self.isolation.dedicated.lock();
        if all.len() < MAX_DEDICATED {
            return Ok(());
        }
        let oldest = all.iter().filter(|it| it.is_idle()).min_by_key(|it| it.last_used);
        let oldest = oldest.map(|it| Arc::as_ptr(&it.lease)).ok_or_else(|| {
            let why = format!("needs a process for each client, and {MAX_DEDICATED} are busy");
            Error::new(ErrorKind::Unavailable, why).with_hint(
                "try again when other calls have ended, or reach it over Streamable HTTP",
            )
        })?;
        drop(all);
        self.drop_dedicated(|it| Arc::as_ptr(&it.lease) == oldest);
        Ok(())
    }

    fn drop_dedicated(&self, which: impl Fn(&Dedicated) -> bool) {
        let gone: Vec<_> = self.isolation.dedicated.lock().extract_if(.., |it| which(it)).collect();
        gone.iter().for_each(|it| self.give_up(&it.lease));
    }
}

/// Stops a dedicated process that has had no client for [`UNUSED_SERVER_TIMEOUT`]. It ends with that process.
async fn stop_when_unused(handle: Weak<Handle>, supervisor: Arc<Supervisor>) {
    let is_unused = |it: &Dedicated| {
        Arc::ptr_eq(&it.lease.supervisor, &supervisor)
            && it.is_idle()
            && it.last_used.elapsed() >= UNUSED_SERVER_TIMEOUT
            && !supervisor.dispatcher.sharing.has_owner()
    };
    loop {
        tokio::select! {
            () = supervisor.closed() => return,
            () = sleep(UNUSED_SERVER_TIMEOUT) => handle.upgrade().iter().for_each(|it| it.drop_dedicated(is_unused)),
        }
    }
}
