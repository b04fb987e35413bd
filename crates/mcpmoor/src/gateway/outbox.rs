//! Messages on their way to one client. Nobody ever waits to add one, so a client that does not
//! read holds up neither a server nor another client; what it can do without is dropped instead.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use parking_lot::Mutex;

/// With this much unread, a client is behind: it misses progress and logs.
const BEHIND_BYTES: usize = 1024 * 1024;

/// With this much, it gets no more questions or results. Two of the largest results fit.
pub(super) const FULL_BYTES: usize = 64 * 1024 * 1024;

/// Distinct change notices that may wait: more than a client can subscribe to.
const MOST_NOTICES: usize = 4096;

#[derive(Debug, Clone, Default)]
pub(super) struct Outbox(Arc<Mutex<Queue>>);

#[derive(Debug, Default)]
struct Queue {
    messages: VecDeque<Bytes>,
    bytes: usize,
    /// Those of the messages that are change notices.
    notices: HashSet<Bytes>,
    closed: bool,
    reader: Option<Waker>,
}

impl Queue {
    fn push(&mut self, message: Bytes) {
        self.bytes += message.len();
        self.messages.push_back(message);
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }
}

impl Outbox {
    /// Adds something that the client needs, and says whether there was room.
    pub(super) fn send(&self, message: Bytes) -> bool {
        self.add(message, FULL_BYTES)
    }

    /// Adds something that the client can do without.
    pub(super) fn offer(&self, message: Bytes) {
        self.add(message, BEHIND_BYTES);
    }

    /// Adds something small whose number is limited elsewhere, however full the outbox is.
    pub(super) fn force(&self, message: Bytes) {
        self.add(message, usize::MAX);
    }

    /// Adds a change notice, unless the same one is still waiting.
    pub(super) fn notify(&self, notice: Bytes) {
        let mut queue = self.0.lock();
        if !queue.closed
            && queue.notices.len() < MOST_NOTICES
            && queue.notices.insert(notice.clone())
        {
            queue.push(notice);
        }
    }

    pub(super) fn is_behind(&self) -> bool {
        self.0.lock().bytes >= BEHIND_BYTES
    }

    /// Takes no more. What is waiting can still be read.
    pub(super) fn close(&self) {
        let mut queue = self.0.lock();
        queue.closed = true;
        if let Some(reader) = queue.reader.take() {
            reader.wake();
        }
    }

    pub(super) fn take(&self) -> Option<Bytes> {
        let mut queue = self.0.lock();
        let message = queue.messages.pop_front()?;
        queue.bytes -= message.len();
        if !queue.notices.is_empty() {
            queue.notices.remove(&message);
        }
        Some(message)
    }

    /// Waits until there is something to take, or else (`false`) there never will be. For one
    /// reader at a time.
    pub(super) fn poll_ready(&self, cx: &Context<'_>) -> Poll<bool> {
        let mut queue = self.0.lock();
        if queue.messages.is_empty() && !queue.closed {
            queue.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(!queue.messages.is_empty())
    }

    fn add(&self, message: Bytes, limit: usize) -> bool {
        let mut queue = self.0.lock();
        let has_room = !queue.closed && queue.bytes < limit;
        if has_room {
            queue.push(message);
        }
        has_room
    }
}
