//! What has come for one request, until its caller looks.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use crate::error::Result;
use crate::session::server_requests::ServerNotification;
use crate::wire::Json;
use crate::wire::model::Progress;

/// A caller that is slower than its updates misses those beyond this many, and holds nobody up.
const MAX_UPDATES: usize = 256;

/// The next thing to happen to a request.
pub(crate) enum RequestEvent {
    Update(Update),
    Outcome(Result<Json>),
}

/// Something said about a request before its reply.
#[derive(Debug)]
pub(crate) enum Update {
    Progress(Progress),
    /// The part of a `subscriptions/listen` filter that the server accepted.
    Acknowledged(Option<Json>),
    Notification(ServerNotification),
}

/// One allocation, where two channels would take three.
#[derive(Clone, Default)]
pub(crate) struct Mailbox(Arc<Mutex<MailboxState>>);

#[derive(Default)]
struct MailboxState {
    updates: VecDeque<Update>,
    outcome: Option<Result<Json>>,
    caller: Option<Waker>,
}

impl Mailbox {
    pub(crate) fn update(&self, update: impl FnOnce() -> Update) {
        self.put(|contents| {
            if contents.updates.len() < MAX_UPDATES {
                contents.updates.push_back(update());
            }
        });
    }

    pub(crate) fn settle(self, outcome: Result<Json>) {
        self.put(|contents| contents.outcome = Some(outcome));
    }

    /// The updates come in order, and then the outcome.
    pub(crate) fn poll_next(&self, cx: &Context<'_>) -> Poll<RequestEvent> {
        let mut contents = self.0.lock();
        if let Some(update) = contents.updates.pop_front() {
            return Poll::Ready(RequestEvent::Update(update));
        }
        if let Some(outcome) = contents.outcome.take() {
            return Poll::Ready(RequestEvent::Outcome(outcome));
        }
        contents.caller = Some(cx.waker().clone());
        Poll::Pending
    }

    fn put(&self, change: impl FnOnce(&mut MailboxState)) {
        let mut contents = self.0.lock();
        change(&mut contents);
        let caller = contents.caller.take();
        drop(contents);
        if let Some(caller) = caller {
            caller.wake();
        }
    }
}
