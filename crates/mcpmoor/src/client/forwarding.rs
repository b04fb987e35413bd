//! What a gateway needs of a [`Client`] beyond its public API.

use std::sync::Arc;

use super::Client;
use super::call::Options;
use super::lease::Placement;
use super::request::{CallHead, CallRequest, Forwarded, Source};
use super::send::CallOutcome;
use crate::session::Restrictions;
use crate::wire::Object;
use crate::wire::model::{Listing, LogLevel, Tool};

impl Client {
    /// Makes a call for a gateway's client. It takes the same path as any other, but under that
    /// client's name, capabilities and log level.
    pub(crate) async fn forward(
        self,
        head: CallHead,
        params: Object,
        forwarded: Forwarded,
        mut options: Options,
    ) -> CallOutcome {
        if let Some(level) = forwarded.log_level {
            self.lower_log_level(level);
        }
        let head = CallHead { server: Some(Arc::clone(&self.0.name)), ..head };
        match CallRequest::new(head, params, Source::Gateway(Box::new(forwarded)), &mut options) {
            Ok(call) => self.0.send(&call, options.on_progress).await,
            Err(error) => Err(error).into(),
        }
    }

    /// Makes sure that a server of the handshake era logs from this level up. Clients share the
    /// server, so the level never rises again.
    pub(crate) fn lower_log_level(&self, level: LogLevel) {
        let mut present = self.0.subscriber.log_level.lock();
        if present.is_none_or(|present| level < present) {
            *present = Some(level);
            drop(present);
            self.0.desired_state_changed();
        }
    }

    /// Brings the server in line with what the gateway's clients have now declared. One that
    /// `holds_state` from earlier calls is kept, and a client that it was offered too little for
    /// gets another.
    pub(crate) fn offer_changed(&self, holds_state: bool) {
        let Ok(lease) = self.0.lease() else { return };
        let dispatcher = &lease.supervisor.dispatcher;
        if dispatcher.offer() == self.0.subscriber.handlers.offer() {
            return;
        }
        if !holds_state {
            let digest = self.0.shareable_digest(&lease);
            self.0.relocate(&lease, lease.entry.clone(), digest, Placement::Shared);
        } else if !self.status().info.is_some_and(|info| info.revision().is_stateless()) {
            dispatcher.sharing.restrict(Restrictions::default());
        }
    }

    /// The tools as they are, with no waiting.
    pub(crate) fn known_tools(&self) -> Option<Listing<Tool>> {
        let lease = self.0.lease().ok()?;
        Some(lease.visible(lease.supervisor.fresh_tools()?))
    }

    /// Whether a call of this tool may be sent again after a lost connection.
    pub(crate) fn is_repeatable(&self, tool: &str) -> bool {
        self.0.lease().is_ok_and(|lease| lease.is_repeatable(tool))
    }

    /// Whether both are clones of one client.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
