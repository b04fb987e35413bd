//! Passes logs and notifications to the host's handlers, in order and away from the connection.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parking_lot::Mutex;

use super::Handlers;
use super::messages::{LogMessage, Notification};

/// What may wait for a handler that has fallen behind. Beyond either limit, messages are dropped.
const MAX_WAITING: usize = 4096;
const MAX_WAITING_BYTES: usize = 16 * 1024 * 1024;

/// Something that a server tells us and that needs no answer.
#[derive(Debug, Clone)]
pub(crate) enum ServerNotification {
    Log(LogMessage),
    Other(Notification),
}

impl ServerNotification {
    pub(super) fn has_handler_in(&self, handlers: &Handlers) -> bool {
        match self {
            Self::Log(_) => handlers.0.logs.is_some(),
            Self::Other(_) => handlers.0.notifications.is_some(),
        }
    }

    pub(crate) fn deliver(self, handlers: &Handlers) {
        // The panic hook has reported it; the next message may fare better.
        let _ = catch_unwind(AssertUnwindSafe(|| match self {
            Self::Log(log) => handlers.0.logs.as_ref().map(|hear| hear(log)),
            Self::Other(other) => handlers.0.notifications.as_ref().map(|hear| hear(other)),
        }));
    }

    fn bytes(&self) -> usize {
        match self {
            Self::Log(LogMessage { json, .. }) | Self::Other(Notification { json, .. }) => {
                json.as_str().len()
            }
        }
    }
}

/// A queue that has a thread only while there is something in it.
#[derive(Default)]
pub(super) struct NotificationQueue(Arc<Mutex<QueueState>>);

#[derive(Default)]
struct QueueState {
    waiting: VecDeque<(Handlers, ServerNotification)>,
    bytes: usize,
    running: bool,
}

impl NotificationQueue {
    pub(super) fn push(&self, handlers: Handlers, notification: ServerNotification) {
        let mut queue = self.0.lock();
        if queue.waiting.len() == MAX_WAITING || queue.bytes > MAX_WAITING_BYTES {
            return;
        }
        queue.bytes += notification.bytes();
        queue.waiting.push_back((handlers, notification));
        if !std::mem::replace(&mut queue.running, true) {
            let queue = Arc::clone(&self.0);
            tokio::task::spawn_blocking(move || {
                while let Some((handlers, notification)) = take(&queue) {
                    notification.deliver(&handlers);
                }
            });
        }
    }
}

impl Drop for NotificationQueue {
    fn drop(&mut self) {
        self.0.lock().waiting.clear();
    }
}

fn take(queue: &Mutex<QueueState>) -> Option<(Handlers, ServerNotification)> {
    let mut queue = queue.lock();
    let next = queue.waiting.pop_front();
    queue.bytes -= next.as_ref().map_or(0, |(_, notification)| notification.bytes());
    queue.running = next.is_some();
    next
}
