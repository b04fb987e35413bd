//! Requests from a server of the handshake era: whose they are, and the tasks that answer them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytestring::ByteString;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::router::{RequestTable, Router, SentRequest};
use super::server_requests::{
    ClientCapabilities, ClientId, Handlers, MAX_OPEN_REQUESTS, Refusal, Restrictions,
    params_or_empty,
};
use crate::wire::{Json, RequestId, code, encode};

/// After a call was given up, a log may still be about it for this long.
const LATE_LOG_WINDOW: Duration = Duration::from_secs(60);

const AMBIGUOUS: &str =
    "several clients share this server, and none can be told to be the one asked";

/// The questions that are being answered, by the server's id for them.
#[derive(Default)]
pub(super) struct OpenServerRequests(BTreeMap<String, OpenServerRequest>);

struct OpenServerRequest {
    /// The request on whose own stream it came.
    origin: Option<RequestId>,
    task: AbortHandle,
}

impl Drop for OpenServerRequest {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl OpenServerRequests {
    /// Whether the server may be waiting for us before it can answer this request.
    pub(super) fn may_block(&self, id: RequestId) -> bool {
        self.0.values().any(|open| open.origin.is_none_or(|origin| origin == id))
    }
}

/// Whom a question or a log message is for.
pub(super) enum Recipient<'a> {
    /// The caller of this request.
    Caller(&'a SentRequest),
    /// It is about no call.
    Host,
    /// It may be about a call that was given up, or about the calls of several clients.
    Unknown,
}

/// What a server has sent, as far as that decides which unfinished calls it can be about.
#[derive(Clone, Copy)]
pub(super) enum MessageKind {
    /// Sampling or elicitation, which can be about any, however old.
    Call,
    Log,
    /// Roots say nothing of any call.
    Roots,
}

impl RequestTable {
    pub(super) fn recipient(&self, kind: MessageKind, origin: Option<RequestId>) -> Recipient<'_> {
        if let Some(origin) = origin {
            return match self.pending.get(&origin) {
                Some(call) if call.handlers.is_some() => Recipient::Caller(call),
                Some(_) => Recipient::Host,
                None => Recipient::Unknown,
            };
        }
        // Of one client's calls, the newest is the likeliest to be asking.
        match self.pending.values().rev().find_map(|call| Some((call, call.handlers.as_ref()?))) {
            Some((call, handlers)) if self.is_all_of(handlers.client(), kind) => {
                Recipient::Caller(call)
            }
            None if self.clients(kind).next().is_none() => Recipient::Host,
            Some(_) | None => Recipient::Unknown,
        }
    }

    /// Whether no other client has a call that the server may still be working on.
    pub(super) fn is_free(&self, client: &ClientId) -> bool {
        self.is_all_of(client, MessageKind::Call)
    }

    fn is_all_of(&self, client: &ClientId, kind: MessageKind) -> bool {
        self.clients(kind).all(|other| other == client.number())
    }

    /// The client of each call that a message may be about.
    fn clients(&self, kind: MessageKind) -> impl Iterator<Item = u64> {
        let in_flight = self.pending.values().filter_map(|call| call.handlers.as_ref());
        let unfinished = self.unfinished.clients().filter(move |(_, since)| match kind {
            MessageKind::Call => true,
            MessageKind::Log => since.elapsed() < LATE_LOG_WINDOW,
            MessageKind::Roots => false,
        });
        in_flight.map(|it| it.client().number()).chain(unfinished.map(|(client, _)| client))
    }
}

impl Router {
    /// The handlers that a request goes to. If it is to fail only because the server is shared,
    /// that is recorded.
    fn handlers_for(
        &self,
        table: &RequestTable,
        method: &str,
        params: &Json,
        origin: Option<RequestId>,
    ) -> Option<Handlers> {
        let needed = ClientCapabilities::required_by(method, params.view());
        let kind = if needed == ClientCapabilities::ROOTS {
            MessageKind::Roots
        } else {
            MessageKind::Call
        };
        let host = || self.dispatcher.host_for(method);
        let handlers = match table.recipient(kind, origin) {
            Recipient::Caller(call) => call.handlers.clone(),
            Recipient::Host => host(),
            Recipient::Unknown if origin.is_some() => return None,
            Recipient::Unknown => host().filter(|host| table.is_all_of(host.client(), kind)),
        };
        // A server that asks for what it was not offered would fare no better with one client.
        if !self.dispatcher.allowed(self.dispatcher.offer()).intersects(needed) {
            return handlers;
        }
        match &handlers {
            None => {
                let exclusive = table.pending.values().any(|call| call.handlers.is_some());
                let restrictions = Restrictions { exclusive, ..Restrictions::default() };
                self.dispatcher.record_refusal(method, AMBIGUOUS, restrictions);
            }
            Some(handlers)
                if needed != ClientCapabilities::ROOTS && !handlers.offer().contains(needed) =>
            {
                let restrictions = Restrictions { unanswerable: needed, ..Restrictions::default() };
                self.dispatcher.record_refusal(
                    method,
                    "the calling client cannot answer it",
                    restrictions,
                );
            }
            Some(_) => {}
        }
        handlers
    }

    pub(super) fn on_server_request(
        &self,
        id: Json,
        method: ByteString,
        params: Option<Json>,
        origin: Option<RequestId>,
    ) {
        let params = params_or_empty(params);
        let mut table = self.table.lock();
        table.last_heard = Instant::now();
        let handlers = self.handlers_for(&table, &method, &params, origin);
        let refuse = |why| Err(Refusal::coded(code::INTERNAL_ERROR, why));
        let answer = match handlers {
            _ if method == "ping" => Ok(Json::trusted("{}")),
            _ if table.server_requests.0.len() == MAX_OPEN_REQUESTS => {
                refuse("too many questions are open")
            }
            _ if table.server_requests.0.contains_key(id.as_str()) => {
                refuse("a question with this id is open")
            }
            None => refuse(AMBIGUOUS),
            Some(handlers) => {
                let (router, dispatcher, key) =
                    (self.this.clone(), Arc::clone(&self.dispatcher), id.to_string());
                let task = tokio::spawn(async move {
                    let answer = dispatcher.answer(&handlers, &method, params).await;
                    // A question that was withdrawn meanwhile gets no answer.
                    if let Some(router) =
                        router.upgrade().filter(|router| router.close_server_request(id.as_str()))
                    {
                        router.send_answer(&id, answer);
                    }
                });
                table
                    .server_requests
                    .0
                    .insert(key, OpenServerRequest { origin, task: task.abort_handle() });
                return;
            }
        };
        drop(table);
        self.send_answer(&id, answer);
    }

    /// Ends a question, and restarts the clocks of the calls that it held up.
    pub(super) fn close_server_request(&self, id: &str) -> bool {
        let mut table = self.table.lock();
        let Some(open) = table.server_requests.0.remove(id) else { return false };
        let now = Instant::now();
        for (_, call) in
            table.pending.iter_mut().filter(|(id, _)| open.origin.is_none_or(|it| it == **id))
        {
            call.progressed = Some(now);
        }
        true
    }

    fn send_answer(&self, id: &Json, answer: Result<Json, Refusal>) {
        self.send_untracked(match answer {
            Ok(result) => encode::result(id, &result),
            Err(Refusal { code, reason }) => encode::error(id, code, &reason),
        });
    }
}
