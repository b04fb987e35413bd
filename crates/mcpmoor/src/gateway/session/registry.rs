//! Tracks the clients, to deliver the server requests and logs that cannot be tied to a call.
//!
//! Those go to a client only if they can be for no other. Above all, a server that asks for roots
//! as it starts keeps them, so it gets them only from a client that has the gateway to itself.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{SetOnce, watch};
use tokio::time::Instant;

use super::client::ClientSession;
use super::daemon_client::DaemonClient;
use super::server_requests::{
    ServerRequest, ServerRequestSink, ask_directly, handlers_for, send_log, unanswerable,
};
use crate::gateway::message::{reply, translate};
use crate::session::{ClientCapabilities, ClientId, Handlers, LogMessage, Notification, Refusal};
use crate::wire::Json;

/// A server's log may be about another client's call for this long after that call.
const LATE_LOG_WINDOW: Duration = Duration::from_secs(60);

/// The clients that are present.
pub(crate) struct ClientRegistry {
    is_merged: bool,
    /// Set in the daemon.
    pub(crate) daemon_client: Option<DaemonClient>,
    /// The identity under which servers start. The client of the first single-client front shares
    /// it.
    first_client: ClientId,
    /// The capabilities that servers are offered: those of the only client, or else all. `None`
    /// until that is known.
    offer: watch::Sender<Option<ClientCapabilities>>,
    /// Set when the first front opens.
    opened: SetOnce<()>,
    state: Mutex<RegistryState>,
}

#[derive(Default)]
struct RegistryState {
    sessions: HashMap<u64, Arc<ClientSession>>,
    /// How many fronts have ever been open. One that takes many clients counts as two.
    fronts: usize,
    other_client_seen_at: Option<Instant>,
}

impl ClientRegistry {
    pub(crate) fn new(
        is_merged: bool,
        offer: Option<ClientCapabilities>,
        daemon_client: Option<DaemonClient>,
    ) -> Self {
        let (first_client, opened, state) = Default::default();
        let offer = watch::Sender::new(offer);
        Self { is_merged, daemon_client, first_client, offer, opened, state }
    }

    /// The handlers for server requests and logs that belong to no call.
    pub(crate) fn handlers(self: &Arc<Self>) -> Handlers {
        let notified = Arc::clone(self);
        handlers_for(self)
            .notifications(move |it| notified.notify(&it))
            .on_behalf_of(self.first_client.clone(), self.offer.subscribe())
    }

    pub(crate) fn offer(&self) -> ClientCapabilities {
        self.offer.borrow().unwrap_or(ClientCapabilities::all())
    }

    /// Notes a front for one client, and returns that client.
    pub(crate) fn open_for_one_client(&self) -> Arc<ClientSession> {
        let mut state = self.state.lock();
        state.fronts += 1;
        let id = if state.fronts == 1 { self.first_client.clone() } else { ClientId::default() };
        let session = ClientSession::new(id);
        state.sessions.insert(session.id.number(), Arc::clone(&session));
        let _ = self.opened.set(());
        session
    }

    /// Notes a front for any number of clients.
    pub(crate) fn open_for_many_clients(&self) {
        self.state.lock().fronts += 2;
        let _ = self.opened.set(());
    }

    /// Recomputes the capabilities that servers are offered, and returns whether they have changed.
    /// If there is only one client, `own` maps the old ones to the new.
    pub(crate) fn update_offer(
        &self,
        own: impl FnOnce(Option<ClientCapabilities>) -> Option<ClientCapabilities>,
    ) -> bool {
        // A command declares everything, and its session spec has what it really offers.
        if matches!(self.daemon_client, Some(DaemonClient::Command)) {
            return false;
        }
        let has_many = self.state.lock().fronts > 1;
        self.offer.send_if_modified(|offer| {
            let new = if has_many { Some(ClientCapabilities::all()) } else { own(*offer) };
            std::mem::replace(offer, new) != new
        })
    }

    pub(crate) fn register(&self, session: &Arc<ClientSession>) {
        self.state.lock().sessions.insert(session.id.number(), Arc::clone(session));
    }

    /// Ends a client, and all that it has in flight.
    pub(crate) fn unregister(&self, session: &ClientSession) {
        session.close();
        self.state.lock().sessions.remove(&session.id.number());
    }

    /// Called as a call begins and ends, to record the activity of several clients.
    pub(crate) fn note_call(&self, session: Option<&Arc<ClientSession>>) {
        let mut state = self.state.lock();
        if session.is_none() || state.sessions.len() > 1 {
            state.other_client_seen_at = Some(Instant::now());
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.state.lock().sessions.len()
    }

    /// The client that has the gateway to itself, and always has had.
    pub(crate) fn exclusive_client(&self) -> Option<Arc<ClientSession>> {
        let state = self.state.lock();
        state.sessions.values().next().filter(|_| state.fronts == 1).cloned()
    }

    pub(crate) fn notify(&self, notification: &Notification) {
        let (method, params) = (notification.method(), notification.json().view());
        if method != "notifications/elicitation/complete" {
            return;
        }
        let id = params.text("elicitationId").unwrap_or_default();
        let state = self.state.lock();
        if let Some(session) =
            state.sessions.values().find(|it| it.take_url_elicitation(notification.server(), &id))
        {
            session
                .outbox
                .send_deduplicated(reply::notification(method, &translate::without(params, &[])));
        }
    }

    /// The only client there is at present.
    fn only_client(&self) -> Option<Arc<ClientSession>> {
        let state = self.state.lock();
        let is_alone = state.sessions.len() == 1
            && state.other_client_seen_at.is_none_or(|at| at.elapsed() > LATE_LOG_WINDOW);
        state.sessions.values().next().filter(|_| is_alone).cloned()
    }
}

impl ServerRequestSink for ClientRegistry {
    /// Servers start before the client has sent anything, so this waits for its handshake. The
    /// requesting server's own timeouts bound the wait.
    async fn ask(&self, request: ServerRequest<'_>) -> Result<Json, Refusal> {
        self.opened.wait().await;
        if let Some(session) = self.exclusive_client()
            && *session.accepts_requests.wait().await
            && session.negotiated().is_some_and(|it| {
                it.missing_capability(request.method, request.params.view()).is_none()
            })
        {
            return ask_directly(&session, &session.outbox, request).await;
        }
        Err(unanswerable(request))
    }

    fn log(&self, log: &LogMessage) {
        if let Some(session) =
            self.only_client().filter(|session| session.accepts_requests.get() == Some(&true))
            && let Some(negotiated) = session.negotiated()
        {
            send_log(&session.outbox, &negotiated, log, self.is_merged);
        }
    }
}
