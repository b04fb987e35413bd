//! Which clients may go on sharing a server, given the requests of its that had to be refused.
//!
//! A server of the handshake era is offered one set of capabilities for all its clients, and on
//! stdio does not say which call a request is about. Most servers never ask anything, so clients
//! share freely until a request is refused for one of these two reasons. From then on they are
//! kept apart, so that it does not happen again.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::ClientCapabilities;

/// One client of a server: a host, a gateway's session, or a call with handlers of its own. The
/// client lasts as long as any clone of its id.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ClientId(Arc<u64>);

impl ClientId {
    /// Unique in this process, and never 0. Keeping it does not keep the client.
    pub(crate) fn number(&self) -> u64 {
        *self.0
    }
}

impl Default for ClientId {
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(Arc::new(NEXT.fetch_add(1, Ordering::Relaxed)))
    }
}

/// What has been learnt about sharing a server. Its further processes start with the same.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Restrictions {
    /// It has sent a request that could have been for any of several clients.
    pub(crate) exclusive: bool,
    /// What it has asked of a client that could not answer, because it had been offered that.
    pub(crate) unanswerable: ClientCapabilities,
}

#[derive(Default)]
pub(crate) struct Sharing {
    /// Whether callers have to be checked at all. It keeps the lock off the path of most calls.
    is_restricted: AtomicBool,
    state: Mutex<SharingState>,
}

#[derive(Default)]
struct SharingState {
    restrictions: Restrictions,
    /// The client that has an exclusive server to itself.
    owner: Weak<u64>,
    refused_requests: u64,
}

impl Sharing {
    pub(crate) fn is_restricted(&self) -> bool {
        self.is_restricted.load(Ordering::Relaxed)
    }

    pub(crate) fn restrictions(&self) -> Restrictions {
        self.state.lock().restrictions
    }

    /// Has callers checked from now on, and returns whether any of the restrictions is new.
    pub(crate) fn restrict(&self, more: Restrictions) -> bool {
        let restrictions = &mut self.state.lock().restrictions;
        let before = *restrictions;
        restrictions.exclusive |= more.exclusive;
        restrictions.unanswerable |= more.unanswerable;
        self.is_restricted.store(true, Ordering::Relaxed);
        *restrictions != before
    }

    pub(in crate::session) fn count_refusal(&self) {
        self.state.lock().refused_requests += 1;
    }

    pub(crate) fn refused_requests(&self) -> u64 {
        self.state.lock().refused_requests
    }

    pub(crate) fn has_owner(&self) -> bool {
        self.state.lock().owner.strong_count() > 0
    }

    pub(crate) fn is_owned_by(&self, client: &ClientId) -> bool {
        self.state.lock().is_owned_by(client)
    }

    /// Whether a client may use the server. An exclusive one becomes its own if it has no owner
    /// and `is_free`, which means that no other client's call can still be running there.
    pub(crate) fn claim(&self, client: &ClientId, is_free: bool) -> bool {
        let mut state = self.state.lock();
        if state.restrictions.exclusive && is_free && state.owner.strong_count() == 0 {
            state.owner = Arc::downgrade(&client.0);
        }
        !state.restrictions.exclusive || state.is_owned_by(client)
    }

    /// Ends a client's claim, if it has one.
    pub(crate) fn release(&self, client: &ClientId) {
        let mut state = self.state.lock();
        if state.is_owned_by(client) {
            state.owner = Weak::new();
        }
    }
}

impl SharingState {
    fn is_owned_by(&self, client: &ClientId) -> bool {
        std::ptr::eq(self.owner.as_ptr(), Arc::as_ptr(&client.0))
    }
}
