//! What servers ask or say outside any call, or when nothing tells whose call it is about.
//!
//! That goes to a client only if it can be nobody else's. Above all, a server that asks for roots
//! as it starts keeps them, so it gets them only from a client that has the gateway to itself.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{SetOnce, watch};
use tokio::time::Instant;

use super::conversation::{self, Question, Respondent};
use super::peer::Peer;
use super::{reply, translate};
use crate::session::{ClientCapabilities, ClientId, Handlers, LogMessage, Notification, Refusal};
use crate::wire::Json;

/// After another client was last seen, a log may still be about its call for this long.
const AFTERMATH: Duration = Duration::from_secs(60);

/// The clients that are present.
pub(super) struct Strays {
    is_merged: bool,
    /// Stands for the gateway before its servers, and for its client if that is the only one.
    first_client: ClientId,
    /// What servers are offered: what the only client can answer, or else everything. `None`
    /// until that is known.
    offer: watch::Sender<Option<ClientCapabilities>>,
    /// Set when the first front opens.
    opened: SetOnce<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    peers: HashMap<u64, Arc<Peer>>,
    /// The fronts that have ever been open; one that takes many clients counts as many.
    fronts: usize,
    others_seen: Option<Instant>,
}

impl Strays {
    pub(super) fn new(is_merged: bool, offer: Option<ClientCapabilities>) -> Self {
        let (first_client, opened, state) = Default::default();
        Self { is_merged, first_client, offer: watch::Sender::new(offer), opened, state }
    }

    /// The handlers for what belongs to no call.
    pub(super) fn handlers(self: &Arc<Self>) -> Handlers {
        let notified = Arc::clone(self);
        conversation::handlers(self)
            .notifications(move |it| notified.notify(&it))
            .on_behalf_of(self.first_client.clone(), self.offer.subscribe())
    }

    /// What servers are offered.
    pub(super) fn offer(&self) -> ClientCapabilities {
        self.offer.borrow().unwrap_or(ClientCapabilities::all())
    }

    /// Notes a front for one client, and returns that client.
    pub(super) fn open_to_one(&self) -> Arc<Peer> {
        let mut state = self.state.lock();
        state.fronts += 1;
        let id = if state.fronts == 1 { self.first_client.clone() } else { ClientId::default() };
        let peer = Peer::new(id);
        state.peers.insert(peer.id.number(), Arc::clone(&peer));
        let _ = self.opened.set(());
        peer
    }

    /// Notes a front for any number of clients.
    pub(super) fn open_to_many(&self) {
        self.state.lock().fronts += 2;
        let _ = self.opened.set(());
    }

    /// Works out what servers are to be offered, and returns whether that has changed. `own` gives
    /// what the only client can answer, from what it was known to.
    pub(super) fn update_offer(
        &self,
        own: impl FnOnce(Option<ClientCapabilities>) -> Option<ClientCapabilities>,
    ) -> bool {
        let has_many = self.state.lock().fronts > 1;
        self.offer.send_if_modified(|offer| {
            let new = if has_many { Some(ClientCapabilities::all()) } else { own(*offer) };
            std::mem::replace(offer, new) != new
        })
    }

    pub(super) fn arrive(&self, peer: &Arc<Peer>) {
        self.state.lock().peers.insert(peer.id.number(), Arc::clone(peer));
    }

    /// Ends a client, and all that it has in flight.
    pub(super) fn leave(&self, peer: &Peer) {
        peer.close();
        self.state.lock().peers.remove(&peer.id.number());
    }

    /// Notes that a call begins or ends. `peer` made it.
    pub(super) fn note_call(&self, peer: Option<&Arc<Peer>>) {
        let mut state = self.state.lock();
        if peer.is_none() || state.peers.len() > 1 {
            state.others_seen = Some(Instant::now());
        }
    }

    pub(super) fn count(&self) -> usize {
        self.state.lock().peers.len()
    }

    /// The client that has the gateway to itself, and always has had.
    pub(super) fn owner(&self) -> Option<Arc<Peer>> {
        let state = self.state.lock();
        state.peers.values().next().filter(|_| state.fronts == 1).cloned()
    }

    pub(super) fn notify(&self, notification: &Notification) {
        let (method, params) = (notification.method(), notification.json().view());
        if method != "notifications/elicitation/complete" {
            return;
        }
        let id = params.text("elicitationId").unwrap_or_default();
        let state = self.state.lock();
        if let Some(peer) = state.peers.values().find(|it| it.end_visit(notification.server(), &id))
        {
            peer.outbox.notify(reply::notification(method, &translate::without(params, &[])));
        }
    }

    /// The only client there is at present.
    fn alone(&self) -> Option<Arc<Peer>> {
        let state = self.state.lock();
        let is_alone =
            state.peers.len() == 1 && state.others_seen.is_none_or(|at| at.elapsed() > AFTERMATH);
        state.peers.values().next().filter(|_| is_alone).cloned()
    }
}

impl Respondent for Strays {
    /// Servers start before the client has said a word, so this waits for its handshake. The
    /// asking server's own limits bound that.
    async fn ask(&self, question: Question<'_>) -> Result<Json, Refusal> {
        self.opened.wait().await;
        if let Some(peer) = self.owner()
            && *peer.can_be_asked.wait().await
            && peer
                .terms()
                .is_some_and(|it| it.lacks_for(question.method, question.params.view()).is_none())
        {
            return conversation::ask_directly(&peer, &peer.outbox, question).await;
        }
        Err(conversation::unanswerable(question))
    }

    fn log(&self, log: &LogMessage) {
        if let Some(peer) = self.alone().filter(|peer| peer.can_be_asked.get() == Some(&true))
            && let Some(terms) = peer.terms()
        {
            conversation::send_log(&peer.outbox, &terms, log, self.is_merged);
        }
    }
}
