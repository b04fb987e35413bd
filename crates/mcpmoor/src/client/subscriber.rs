//! One client's own stake in a server that it may share with others.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::SetOnce;

use super::events::Broadcast;
use super::registry::ClientRoots;
use super::{Event, State};
use crate::error::Error;
use crate::session::Handlers;
use crate::wire::model::LogLevel;

pub(super) struct Subscriber {
    pub(super) events: Broadcast,
    pub(super) handlers: Handlers,
    pub(super) roots: ClientRoots,
    /// The resources subscribed to, and how many times each.
    pub(super) subscriptions: Mutex<BTreeMap<String, usize>>,
    pub(super) log_level: Mutex<Option<LogLevel>>,
    /// Set when the client begins to close.
    pub(super) closing: SetOnce<()>,
}

impl Subscriber {
    pub(super) fn new(handlers: Handlers, fleet: Option<Arc<Broadcast>>) -> Self {
        Self {
            events: Broadcast::new(fleet),
            handlers,
            roots: ClientRoots::default(),
            subscriptions: Mutex::default(),
            log_level: Mutex::default(),
            closing: SetOnce::new(),
        }
    }

    /// Waits until the client has begun to close.
    pub(super) async fn closed(&self) {
        self.closing.wait().await;
    }

    /// `wait` is the time until the next attempt, if one is scheduled.
    pub(super) fn announce(
        &self,
        server: &str,
        state: State,
        error: Option<&Error>,
        wait: Option<Duration>,
    ) {
        let (cause, bound) = (error.map(Error::message), wait.map(|wait| format!("{wait:?}")));
        tracing::info!(
            server,
            operation = "supervise",
            state = state.as_str(),
            bound,
            cause,
            "changed state"
        );
        self.events.send(&Event::State { server: server.to_owned(), state, error: error.cloned() });
    }

    pub(super) fn subscribe(&self, uri: &str) {
        *self.subscriptions.lock().entry(uri.to_owned()).or_default() += 1;
    }

    pub(super) fn unsubscribe(&self, uri: &str) {
        self.subscriptions.lock().retain(|own, count| {
            *count -= usize::from(own == uri);
            *count > 0
        });
    }

    /// An update may name something inside the resource that was subscribed to.
    pub(super) fn watches(&self, uri: &str) -> bool {
        self.subscriptions.lock().keys().any(|own| uri.starts_with(own))
    }
}
