//! Requests from a server of the handshake era: whose they are, and the tasks that answer them.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytestring::ByteString;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::asks::{MOST_QUESTIONS, Refusal, params_or_empty};
use super::router::{Pending, Router};
use crate::wire::{Json, RequestId, code, encode};

/// The questions that are being answered, by the server's id for them.
#[derive(Default)]
pub(super) struct Questions(BTreeMap<String, Open>);

struct Open {
    /// The request on whose own stream it came.
    origin: Option<RequestId>,
    task: AbortHandle,
}

impl Drop for Open {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Questions {
    /// Whether the server may be waiting for us before it can answer this request.
    pub(super) fn hold_up(&self, id: RequestId) -> bool {
        self.0.values().any(|open| open.origin.is_none_or(|origin| origin == id))
    }
}

/// Whom a question or a log message is for.
pub(super) enum Addressee<'a> {
    /// The caller of this request.
    Caller(&'a Pending),
    /// No call is in flight.
    Host,
    /// Calls with different handlers are in flight, and nothing says which of them it is about.
    Unknown,
}

pub(super) fn addressee(
    pending: &BTreeMap<RequestId, Pending>,
    origin: Option<RequestId>,
) -> Addressee<'_> {
    if let Some(origin) = origin {
        return match pending.get(&origin) {
            Some(call) if call.handlers.is_some() => Addressee::Caller(call),
            Some(_) => Addressee::Host,
            None => Addressee::Unknown,
        };
    }
    // Of one client's calls, the newest is the likeliest to be asking.
    let mut calls = pending.values().rev().filter_map(|call| Some((call, call.handlers.as_ref()?)));
    match calls.next() {
        Some((call, first)) if calls.all(|(_, other)| other.lead_to_same(first)) => {
            Addressee::Caller(call)
        }
        Some(_) => Addressee::Unknown,
        None => Addressee::Host,
    }
}

impl Router {
    pub(super) fn on_question(
        &self,
        id: Json,
        method: ByteString,
        params: Option<Json>,
        origin: Option<RequestId>,
    ) {
        let mut table = self.table.lock();
        table.last_heard = Instant::now();
        let handlers = match addressee(&table.pending, origin) {
            Addressee::Caller(call) => call.handlers.clone(),
            Addressee::Host => self.desk.host_for(&method),
            Addressee::Unknown => None,
        };
        let refuse = |why| Err(Refusal::coded(code::INTERNAL_ERROR, why));
        let answer = match handlers {
            _ if method == "ping" => Ok(Json::trusted("{}")),
            _ if table.questions.0.len() == MOST_QUESTIONS => refuse("too many questions are open"),
            _ if table.questions.0.contains_key(id.as_str()) => {
                refuse("a question with this id is open")
            }
            None => refuse(
                "several clients share this server, and none can be told to be the one asked",
            ),
            Some(handlers) => {
                let (router, desk, key) =
                    (self.this.clone(), Arc::clone(&self.desk), id.to_string());
                let task = tokio::spawn(async move {
                    let answer = desk.answer(&handlers, &method, params_or_empty(params)).await;
                    // A question that was withdrawn meanwhile gets no answer.
                    if let Some(router) =
                        router.upgrade().filter(|router| router.close_question(id.as_str()))
                    {
                        router.send_answer(&id, answer);
                    }
                });
                table.questions.0.insert(key, Open { origin, task: task.abort_handle() });
                return;
            }
        };
        drop(table);
        self.send_answer(&id, answer);
    }

    /// Ends a question, and restarts the clocks of the calls that it held up.
    pub(super) fn close_question(&self, id: &str) -> bool {
        let mut table = self.table.lock();
        let Some(open) = table.questions.0.remove(id) else { return false };
        let now = Instant::now();
        for (_, call) in
            table.pending.iter_mut().filter(|(id, _)| open.origin.is_none_or(|it| it == **id))
        {
            call.progressed = Some(now);
        }
        true
    }

    fn send_answer(&self, id: &Json, answer: Result<Json, Refusal>) {
        self.send_aside(match answer {
            Ok(result) => encode::result(id, &result),
            Err(Refusal { code, reason }) => encode::error(id, code, &reason),
        });
    }
}
