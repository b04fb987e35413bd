//! Where everything that a server sends ends up: replies with their callers, questions with an
//! answer, and notices in a set that the supervisor collects.
//!
//! A request leaves the table exactly once, so each call has exactly one outcome.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::connection::RequestMode;
use super::mailbox::{Mailbox, Update};
use super::questions::{MessageKind, OpenServerRequests, Recipient};
use super::server_requests::{ClientId, Handlers, ServerNotification, ServerRequestDispatcher};
use super::unfinished::UnfinishedCalls;
use super::warnings::ProtocolWarnings;
use crate::error::{Delivery, Error, ErrorKind, Result};
use crate::redact::Secrets;
use crate::transport::{Inbox, Outgoing, Transport};
use crate::wire::model::{List, Progress};
use crate::wire::{Incoming, Json, Reply, ReplyTo, RequestId, Revision, View, meta};

/// Distinct resources reported as updated between two looks by the supervisor.
const MAX_UPDATES: usize = 4096;

/// Answers that wait in the instant between a transport's first message and its being handed over.
const MAX_EARLY_ANSWERS: usize = 1024;

/// Notices since the supervisor last looked. Repeats collapse, so a flood costs nothing.
#[derive(Debug, Default)]
pub(crate) struct ChangeNotices {
    pub(crate) changed: BTreeSet<List>,
    pub(crate) updated: BTreeSet<String>,
    /// Some may have been lost.
    pub(crate) missed: bool,
}

pub(super) struct SentRequest {
    pub(super) mailbox: Mailbox,
    pub(super) mode: RequestMode,
    pub(super) handlers: Option<Handlers>,
    pub(super) progressed: Option<Instant>,
}

pub(super) struct Router {
    pub(super) this: Weak<Self>,
    pub(super) dispatcher: Arc<ServerRequestDispatcher>,
    secrets: Secrets,
    pub(super) table: Mutex<RequestTable>,
    /// Tells the supervisor of notices, of the end, and of the last reply after the end.
    changed: Notify,
}

pub(super) struct RequestTable {
    last_id: RequestId,
    pub(super) pending: BTreeMap<RequestId, SentRequest>,
    pub(super) unfinished: UnfinishedCalls,
    pub(super) server_requests: OpenServerRequests,
    /// Why no new request is taken.
    ended: Option<Error>,
    pub(super) last_heard: Instant,
    /// The highest id that has been answered.
    last_answered: RequestId,
    /// `last_id` when we last sent something other than a request.
    last_untracked: Option<RequestId>,
    notices: ChangeNotices,
    warnings: ProtocolWarnings,
    transport: TransportSlot,
    revision: Option<Revision>,
}

enum TransportSlot {
    Opening(Vec<Vec<u8>>),
    Open(Weak<dyn Transport>),
}

impl Router {
    pub(super) fn new(dispatcher: Arc<ServerRequestDispatcher>, secrets: Secrets) -> Arc<Self> {
        let table = RequestTable {
            last_id: 0,
            pending: BTreeMap::new(),
            unfinished: UnfinishedCalls::default(),
            server_requests: OpenServerRequests::default(),
            ended: None,
            last_heard: Instant::now(),
            last_answered: 0,
            last_untracked: None,
            notices: ChangeNotices::default(),
            warnings: ProtocolWarnings::default(),
            transport: TransportSlot::Opening(Vec::new()),
            revision: None,
        };
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            dispatcher,
            secrets,
            table: Mutex::new(table),
            changed: Notify::new(),
        })
    }

    pub(super) fn attach(&self, transport: &Arc<dyn Transport>) {
        let transport = TransportSlot::Open(Arc::downgrade(transport));
        let before = std::mem::replace(&mut self.table.lock().transport, transport);
        if let TransportSlot::Opening(early) = before {
            early.into_iter().for_each(|answer| self.send_untracked(answer));
        }
    }

    pub(super) fn set_revision(&self, revision: Revision) {
        self.table.lock().revision = Some(revision);
    }

    /// Enters a request, unless the connection has ended.
    pub(super) fn register(&self, pending: SentRequest) -> Result<RequestId> {
        let mut table = self.table.lock();
        if let Some(cause) = &table.ended {
            return Err(cause
                .clone()
                .with_kind(ErrorKind::Disconnected)
                .with_delivery(Delivery::NotSent));
        }
        table.last_id += 1;
        let id = table.last_id;
        table.pending.insert(id, pending);
        Ok(id)
    }

    /// Takes a request out. `false` means that its outcome has been sent.
    pub(super) fn forget(&self, id: RequestId) -> bool {
        self.remove(&mut self.table.lock(), id).is_some()
    }

    /// Like [`forget`](Self::forget), for a request that the server may go on working on.
    pub(super) fn abandon(&self, id: RequestId) -> bool {
        let mut table = self.table.lock();
        let Some(pending) = self.remove(&mut table, id) else { return false };
        if let Some(handlers) = &pending.handlers {
            table.unfinished.add(id, handlers.client().number(), Instant::now());
        }
        true
    }

    /// Notes a client's call that goes on with no request in flight, and returns an id for it.
    pub(super) fn note_unfinished(&self, client: &ClientId) -> RequestId {
        let id = self.untracked_id();
        self.table.lock().unfinished.add(id, client.number(), Instant::now());
        id
    }

    pub(super) fn note_finished(&self, id: RequestId) {
        self.table.lock().unfinished.finish(id);
    }

    pub(super) fn in_flight(&self) -> Vec<RequestId> {
        self.table.lock().pending.keys().copied().collect()
    }

    /// An id for a request that is not entered, and whose answer will be dropped as late.
    pub(super) fn untracked_id(&self) -> RequestId {
        let mut table = self.table.lock();
        table.last_id += 1;
        table.last_id
    }

    /// When a request last showed progress. While the server waits for our answer, that is now.
    pub(super) fn progressed(&self, id: RequestId) -> Option<Instant> {
        let table = self.table.lock();
        let pending = table.pending.get(&id)?;
        let is_blocked = pending.handlers.is_some() && table.server_requests.may_block(id);
        if is_blocked { Some(Instant::now()) } else { pending.progressed }
    }

    pub(super) fn drop_server_requests(&self) {
        self.table.lock().server_requests = OpenServerRequests::default();
    }

    /// Sends a notification or an answer. If that fails, so will everything after it.
    pub(super) fn send_untracked(&self, body: Vec<u8>) {
        let mut table = self.table.lock();
        table.last_untracked = Some(table.last_id);
        let revision = table.revision;
        let transport = match &mut table.transport {
            TransportSlot::Open(transport) => transport.upgrade(),
            TransportSlot::Opening(early) if early.len() < MAX_EARLY_ANSWERS => {
                return early.push(body);
            }
            TransportSlot::Opening(_) => None,
        };
        drop(table);
        if let Some(transport) = transport {
            let _ = transport.send(Outgoing { id: None, body, revision, headers: Vec::new() });
        }
    }

    /// Notes a notification that went to the transport directly.
    pub(super) fn note_untracked(&self) {
        let mut table = self.table.lock();
        table.last_untracked = Some(table.last_id);
    }

    pub(super) fn ended(&self) -> Option<Error> {
        self.table.lock().ended.clone()
    }

    pub(super) fn last_heard(&self) -> Instant {
        self.table.lock().last_heard
    }

    pub(super) fn warnings(&self) -> ProtocolWarnings {
        self.table.lock().warnings.clone()
    }

    pub(super) fn take_notices(&self) -> ChangeNotices {
        std::mem::take(&mut self.table.lock().notices)
    }

    /// For one waiter, who then looks at what changed.
    pub(super) async fn changed(&self) {
        self.changed.notified().await;
    }

    fn remove(&self, table: &mut RequestTable, id: RequestId) -> Option<SentRequest> {
        let pending = table.pending.remove(&id)?;
        if table.ended.is_some() && table.pending.is_empty() {
            self.changed.notify_one();
        }
        Some(pending)
    }

    /// Sent under the lock, so that a caller who finds its request gone also finds the outcome.
    fn settle(&self, table: &mut RequestTable, id: RequestId, outcome: Result<Json>) {
        if let Some(pending) = self.remove(table, id) {
            pending.mailbox.settle(outcome);
        } else {
            table.unfinished.finish(id);
        }
    }

    fn on_reply(&self, reply: Reply, origin: Option<RequestId>) -> bool {
        let mut table = self.table.lock();
        table.last_heard = Instant::now();
        let issued = match reply.to {
            ReplyTo::Id(id) => Some(id).filter(|id| (1..=table.last_id).contains(id)),
            ReplyTo::Foreign(_) | ReplyTo::Nobody => None,
        };
        let owner = match (origin, issued) {
            // A result under another request's id may really be that request's result.
            (Some(origin), Some(id)) if id != origin && reply.outcome.is_ok() => None,
            (Some(origin), _) => Some(origin),
            (None, Some(id)) => Some(id),
            (None, None) => table.only_candidate(&reply),
        };
        let Some(id) = owner else {
            let error = reply.outcome.as_ref().err().map(Error::message);
            table.warnings.unmatched_reply(&reply.to, error, &self.secrets);
            return false;
        };
        table.last_answered = table.last_answered.max(id);
        self.settle(&mut table, id, reply.outcome);
        origin.is_some()
    }

    /// Passes a notification to the handlers of the caller that it is about, or else the host's.
    fn forward_notification(&self, method: &str, params: Option<Json>, origin: Option<RequestId>) {
        let ours = ["progress", "cancelled", "subscriptions/acknowledged"];
        if method.strip_prefix("notifications/").is_some_and(|name| ours.contains(&name)) {
            return;
        }
        let notification = self.dispatcher.notification(method, params, &self.secrets);
        let table = self.table.lock();
        // With no origin, only a log is likely to be about the call that is in flight.
        let may_be_about_a_call =
            origin.is_some() || matches!(notification, ServerNotification::Log(_));
        let caller = match table.recipient(MessageKind::Log, origin) {
            _ if !may_be_about_a_call => None,
            Recipient::Caller(call) if call.mode == RequestMode::WithNotifications => {
                return call.update(|| Update::Notification(notification));
            }
            Recipient::Caller(call) => call.handlers.clone(),
            Recipient::Host => None,
            // One host must not hear what may be about another's call.
            Recipient::Unknown => match self.dispatcher.host_for(method) {
                None => return,
                only => only,
            },
        };
        drop(table);
        self.dispatcher.deliver(caller, &notification);
    }

    fn on_notification(&self, method: &str, params: Option<&Json>) {
        let field = |key| params.and_then(|params| params.view().get(key));
        let id_in = |id: Option<View<'_>>| RequestId::try_from(id?.as_i64()?).ok();
        let now = Instant::now();
        let mut table = self.table.lock();
        table.last_heard = now;
        let changed: &[List] = match method {
            "notifications/progress" => {
                let pending =
                    id_in(field("progressToken")).and_then(|id| table.pending.get_mut(&id));
                if let (Some(pending), Some(params)) = (pending, params) {
                    pending.progressed = Some(now);
                    pending.update(|| Update::Progress(Progress::read(params.view())));
                }
                return;
            }
            "notifications/subscriptions/acknowledged" => {
                let id = id_in(field("_meta").and_then(|it| it.get(meta::SUBSCRIPTION_ID)));
                let mut listens =
                    table.pending.iter().rev().filter(|(_, pending)| pending.is_listen());
                if let Some((_, listen)) = listens.find(|(own, _)| id.is_none_or(|id| id == **own))
                {
                    listen
                        .update(|| Update::Acknowledged(field("notifications").map(View::to_json)));
                }
                return;
            }
            // Only for a listen: in the handshake era the id is the server's, and may equal one of ours.
            "notifications/cancelled" => {
                let is_listen =
                    |id: &RequestId| table.pending.get(id).is_some_and(|it| it.is_listen());
                if let Some(id) = id_in(field("requestId")).filter(is_listen) {
                    self.settle(&mut table, id, Ok(Json::trusted("{}")));
                }
                drop(table);
                if let Some(id) = field("requestId") {
                    self.close_server_request(id.raw());
                }
                return;
            }
            "notifications/resources/updated" => {
                let ChangeNotices { updated, missed, .. } = &mut table.notices;
                match field("uri").and_then(View::as_str) {
                    Some(uri) if updated.len() < MAX_UPDATES => {
                        _ = updated.insert(uri.into_owned())
                    }
                    _ => *missed = true,
                }
                &[]
            }
            "notifications/tools/list_changed" => &[List::Tools],
            "notifications/prompts/list_changed" => &[List::Prompts],
            "notifications/resources/list_changed" => &[List::Resources, List::Templates],
            _ => return,
        };
        table.notices.changed.extend(changed);
        self.changed.notify_one();
    }
}

impl SentRequest {
    fn is_listen(&self) -> bool {
        self.mode == RequestMode::Listen
    }

    fn update(&self, update: impl FnOnce() -> Update) {
        match self.mode {
            RequestMode::Plain | RequestMode::KeptAlive => {}
            RequestMode::WithProgress | RequestMode::WithNotifications | RequestMode::Listen => {
                self.mailbox.update(update)
            }
        }
    }
}

impl RequestTable {
    /// The request that an error without an id must be about, if nothing else could be: it is the
    /// only one in flight, and the server has answered a request that came after our last
    /// notification. Some servers refuse notifications with just such an error.
    fn only_candidate(&self, reply: &Reply) -> Option<RequestId> {
        let is_ours = |error: &Error| error.kind() != ErrorKind::Rpc;
        let error = reply.outcome.as_ref().err().filter(|_| reply.to == ReplyTo::Nobody)?;
        let mut calls = self.pending.iter().filter(|(_, pending)| !pending.is_listen());
        let (id, _) = calls.next().filter(|_| calls.next().is_none())?;
        let unambiguous =
            self.last_untracked.is_none_or(|untracked| self.last_answered > untracked);
        (unambiguous || is_ours(error)).then_some(*id)
    }
}

impl Inbox for Router {
    fn receive(&self, message: Incoming, origin: Option<RequestId>) -> bool {
        match message {
            Incoming::Reply(reply) | Incoming::Embedded(reply) => {
                return self.on_reply(reply, origin);
            }
            Incoming::Notification { method, params } => {
                self.on_notification(&method, params.as_ref());
                self.forward_notification(&method, params, origin);
            }
            Incoming::Request { id, method, params } => {
                self.on_server_request(id, method, params, origin)
            }
            Incoming::Junk(junk) => {
                let sample = self.table.lock().warnings.skip(&junk, &self.secrets);
                if let Some(line) = sample {
                    tracing::debug!(
                        server = &*self.dispatcher.server,
                        line,
                        "skipped what is not a message"
                    );
                }
            }
        }
        false
    }

    fn fail(&self, id: RequestId, error: Error) {
        self.settle(&mut self.table.lock(), id, Err(error));
    }

    fn retire(&self, cause: Error) {
        self.table.lock().ended.get_or_insert(cause);
        self.changed.notify_one();
    }

    fn lose(&self, cause: Error, unsent: &[RequestId]) {
        let mut table = self.table.lock();
        table.server_requests = OpenServerRequests::default();
        for (id, pending) in std::mem::take(&mut table.pending) {
            let delivery = if unsent.contains(&id) { Delivery::NotSent } else { Delivery::Unknown };
            pending.mailbox.settle(Err(cause.clone().with_delivery(delivery)));
        }
        table.ended.get_or_insert(cause);
        self.changed.notify_one();
    }

    fn missed_notices(&self) {
        self.table.lock().notices.missed = true;
        self.changed.notify_one();
    }
}
