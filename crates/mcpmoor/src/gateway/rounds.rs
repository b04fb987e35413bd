//! Calls that are held open at their server while a stateless client answers its questions.
//!
//! For the client the request ends with `input_required`, and the call goes on under the request
//! that brings the answers. A client need never come back, so a held call expires.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::conversation::Conversation;
use super::reply::Fault;
use super::seal::LIFETIME;
use super::task::Task;
use crate::client::Relayed;
use crate::error::{Delivery, Error, ErrorKind};
use crate::wire::Object;

/// Each takes up one of its server's `max_concurrent` places, which is the tighter limit.
const MOST_HELD: usize = 4096;

/// A call at its server. Dropping it cancels the call.
pub(super) struct Running {
    pub(super) conversation: Arc<Conversation>,
    /// `None` once it has ended.
    call: Option<BoxFuture<'static, Relayed>>,
}

pub(super) enum Turn {
    Ended(Relayed),
    /// The `inputRequests` for the client.
    Asks(Object),
}

impl Running {
    pub(super) fn new(conversation: Arc<Conversation>, call: BoxFuture<'static, Relayed>) -> Self {
        Self { conversation, call: Some(call) }
    }

    /// Not to be called again after the end.
    pub(super) async fn next(&mut self) -> Turn {
        let call = self.call.as_mut().expect("a call that has ended is dropped");
        tokio::select! {
            biased;
            relayed = call => {
                self.call = None;
                Turn::Ended(relayed)
            }
            questions = self.conversation.questions() => Turn::Asks(questions),
        }
    }

    /// Lets the call run on with nobody awaiting it, so that its deadlines hold.
    fn detach(&mut self) {
        let Some(task) = self.call.take().map(Task::spawn) else { return };
        let lost =
            || Error::new(ErrorKind::Closed, "the call was lost").with_delivery(Delivery::Unknown);
        self.call =
            Some(Box::pin(async move { task.await.unwrap_or_else(|| Relayed::failed(lost())) }));
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.call.is_some() {
            self.conversation.abandon();
        }
    }
}

#[derive(Default)]
pub(super) struct Held(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    /// Each with the timer that removes it.
    calls: HashMap<u64, (Running, Task<()>)>,
    last: u64,
}

impl Held {
    /// Returns the number to take it back by, once.
    pub(super) fn hold(&self, mut running: Running) -> Result<u64, Fault> {
        running.conversation.pause();
        running.detach();
        let mut table = self.0.lock();
        if table.calls.len() == MOST_HELD {
            let why =
                format!("the call was cancelled, because {MOST_HELD} others are waiting for input");
            return Err(Fault::new(crate::wire::code::INTERNAL_ERROR, why));
        }
        table.last += 1;
        let (number, shared) = (table.last, Arc::downgrade(&self.0));
        let expiry = Task::spawn(async move {
            sleep(LIFETIME).await;
            drop(shared.upgrade().and_then(|table| table.lock().calls.remove(&number)));
        });
        table.calls.insert(number, (running, expiry));
        Ok(number)
    }

    pub(super) fn take(&self, number: u64) -> Result<Running, Fault> {
        let held = self.0.lock().calls.remove(&number).map(|(running, _)| running);
        held.ok_or_else(|| {
            Fault::invalid("the `requestState` has been used already, or has expired")
        })
    }

    pub(super) fn count(&self) -> usize {
        self.0.lock().calls.len()
    }
}
