//! Everything known about one server, as its callers and its driver see it under one lock.
//!
//! Whoever reports on a session names it, and is ignored unless that session is the present one,
//! so a replaced connection can never change its successor's state.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::policy::{Lifecycle, NotReady};
use super::subscriber::Subscriber;
use super::{Event, State, Status};
use crate::config::MAX_DURATION;
use crate::error::{Delivery, Error, ErrorKind};
use crate::session::{ServerRequestDispatcher, Session};
use crate::transport::TransportKind;
use crate::wire::model::{List, ListItem, Listing, LogLevel, Tool};

pub(super) struct ServerState {
    name: Arc<str>,
    dispatcher: Arc<ServerRequestDispatcher>,
    pub(super) lifecycle: Lifecycle,
    /// Set exactly while the machine is ready.
    pub(super) session: Option<Arc<Session>>,
    pub(super) tools: Option<KnownTools>,
    /// A digest of each other list, as last seen.
    pub(super) list_digests: BTreeMap<List, String>,
    /// Lists that the driver is to fetch again.
    pub(super) stale: BTreeSet<List>,
    pub(super) last_error: Option<Error>,
    /// Of the inputs of the latest attempt.
    pub(super) digest: Option<String>,
    pub(super) transport: Option<TransportKind>,
    pub(super) subscribers: Vec<Arc<Subscriber>>,
    /// A further process of its tenant's, which hears of states and lists from the main one alone.
    pub(super) is_dedicated: bool,
    pub(super) desired: DesiredState,
    pub(super) counts: CallCounts,
    published: State,
}

pub(super) struct KnownTools {
    pub(super) listing: Listing<Tool>,
    /// When it was asked for, so that a slow old listing cannot replace a newer one.
    pub(super) asked: Instant,
    pub(super) expires: Option<Instant>,
}

impl KnownTools {
    pub(super) fn new(listing: Listing<Tool>, asked: Instant, fresh_for: Option<Duration>) -> Self {
        let expires =
            fresh_for.filter(|ttl| !ttl.is_zero()).map(|ttl| asked + ttl.min(MAX_DURATION));
        Self { listing, asked, expires }
    }
}

/// How far the server has been told of the tenants' subscriptions and log level.
#[derive(Default)]
pub(super) struct DesiredState {
    /// Goes up whenever they change.
    pub(super) version: u64,
    pub(super) applied: u64,
    pub(super) refused: BTreeMap<String, Error>,
}

#[derive(Default)]
pub(super) struct CallCounts {
    pub(super) calls: u64,
    pub(super) failures: u64,
    pub(super) time: Duration,
    pub(super) restarts: u64,
    /// A connection was lost, and the next one will be a restart.
    pub(super) lost: bool,
    pub(super) was_ready: bool,
}

impl CallCounts {
    /// Counts a request that has ended.
    pub(super) fn add(&mut self, succeeded: bool, time: Duration) {
        self.calls += 1;
        match succeeded {
            true => self.time += time,
            false => self.failures += 1,
        }
    }
}

impl ServerState {
    pub(super) fn new(
        name: Arc<str>,
        dispatcher: Arc<ServerRequestDispatcher>,
        lifecycle: Lifecycle,
        tools: Option<KnownTools>,
    ) -> Self {
        Self {
            name,
            dispatcher,
            published: lifecycle.state(),
            lifecycle,
            session: None,
            tools,
            list_digests: BTreeMap::new(),
            stale: BTreeSet::new(),
            last_error: None,
            digest: None,
            transport: None,
            subscribers: Vec::new(),
            is_dedicated: false,
            desired: DesiredState::default(),
            counts: CallCounts::default(),
        }
    }

    /// Adds a tenant, and tells it how things stand.
    pub(super) fn add_subscriber(&mut self, subscriber: &Arc<Subscriber>) {
        self.subscribers.push(Arc::clone(subscriber));
        self.dispatcher
            .set_hosts(self.subscribers.iter().map(|subscriber| subscriber.handlers.clone()));
        self.announce_state(subscriber);
        self.announce_tools(subscriber);
    }

    /// Removes a tenant, whose tools go with that.
    pub(super) fn remove_subscriber(&mut self, subscriber: &Arc<Subscriber>) {
        self.subscribers.retain(|other| !Arc::ptr_eq(other, subscriber));
        self.dispatcher.sharing.release(subscriber.handlers.client());
        self.dispatcher
            .set_hosts(self.subscribers.iter().map(|subscriber| subscriber.handlers.clone()));
        self.announce_tools(subscriber);
    }

    fn announce_state(&self, subscriber: &Subscriber) {
        let (state, wait) = (self.lifecycle.state(), self.lifecycle.wait_length());
        if !self.is_dedicated {
            subscriber.announce(&self.name, state, self.last_error.as_ref(), wait);
        }
    }

    fn announce_tools(&self, subscriber: &Subscriber) {
        if !self.is_dedicated && self.tools.as_ref().is_some_and(|it| !it.listing.is_empty()) {
            subscriber.events.send(&Event::ToolsChanged { server: self.name.to_string() });
        }
    }

    pub(super) fn is_current(&self, session: &Session) -> bool {
        self.session.as_deref().is_some_and(|current| std::ptr::eq(current, session))
    }

    pub(super) fn dropped(&mut self, session: &Session, cause: Error, now: Instant) {
        if self.is_current(session) {
            self.lifecycle.dropped(&cause, now);
            self.lost(cause.redact(session.secrets()));
        }
    }

    pub(super) fn lost(&mut self, cause: Error) {
        self.session = None;
        self.counts.lost = true;
        self.last_error = Some(cause.with_server(&self.name).with_delivery(Delivery::NotSent));
    }

    /// Brings everything else in line with the machine, after it has moved.
    pub(super) fn sync_with_lifecycle(&mut self) {
        let state = self.lifecycle.state();
        if state != State::Ready {
            self.session = None;
        }
        if std::mem::replace(&mut self.published, state) != state {
            self.subscribers.iter().for_each(|subscriber| self.announce_state(subscriber));
        }
        if matches!(state, State::Parked | State::LoginNeeded | State::Closed) {
            self.set_tools(None);
        }
    }

    /// Says whether they differ from those before.
    pub(super) fn set_tools(&mut self, tools: Option<KnownTools>) -> bool {
        let before = std::mem::replace(&mut self.tools, tools);
        let [before, after] =
            [&before, &self.tools].map(|tools| tools.as_ref().map_or(&[][..], |it| &it.listing));
        let differ = !before.iter().map(Tool::source).eq(after.iter().map(Tool::source));
        if differ {
            self.announce(List::Tools);
        }
        differ
    }

    pub(super) fn announce(&self, list: List) {
        if self.is_dedicated {
            return;
        }
        let server = self.name.to_string();
        let event = match list {
            List::Tools => Event::ToolsChanged { server },
            List::Prompts => Event::PromptsChanged { server },
            List::Resources | List::Templates => Event::ResourcesChanged { server },
        };
        self.subscribers.iter().for_each(|subscriber| subscriber.events.send(&event));
    }

    pub(super) fn announce_update(&self, uri: &str) {
        let event = Event::ResourceUpdated { server: self.name.to_string(), uri: uri.to_owned() };
        let concerned =
            |subscriber: &&Arc<Subscriber>| self.subscribers.len() == 1 || subscriber.watches(uri);
        self.subscribers
            .iter()
            .filter(concerned)
            .for_each(|subscriber| subscriber.events.send(&event));
    }

    /// Notices may have been lost, so whatever is known or watched may have changed.
    pub(super) fn mark_all_stale(&mut self) {
        self.stale.extend(self.list_digests.keys());
        self.subscriptions().iter().for_each(|uri| self.announce_update(uri));
    }

    pub(super) fn subscriptions(&self) -> BTreeSet<String> {
        let uris = |subscriber: &Arc<Subscriber>| {
            subscriber.subscriptions.lock().keys().cloned().collect::<Vec<_>>()
        };
        self.subscribers.iter().flat_map(uris).collect()
    }

    pub(super) fn log_level(&self) -> Option<LogLevel> {
        self.subscribers.iter().filter_map(|subscriber| *subscriber.log_level.lock()).min()
    }

    /// The failure of a caller who is held up, or `None` if the caller is to wait.
    pub(super) fn refusal(&self, reason: NotReady) -> Option<Error> {
        let unavailable = |why: &str| Error::new(ErrorKind::Unavailable, why);
        let seconds = |time: Duration| time.as_secs_f64().ceil();
        Some(match reason {
            NotReady::Wait => return None,
            NotReady::Down { next_attempt } => {
                let cause =
                    self.last_error.clone().unwrap_or_else(|| unavailable("is not connected"));
                match next_attempt.map(seconds) {
                    Some(next) => {
                        cause.reword(|cause| format!("{cause} (next attempt in {next}s)"))
                    }
                    None => cause,
                }
            }
            NotReady::Breaker { next_trial } => {
                let next = match next_trial {
                    Duration::ZERO => "a trial call is under way".to_owned(),
                    time => format!("the next trial is in {}s", seconds(time)),
                };
                unavailable(&format!("calls are paused after three failures in a row; {next}"))
            }
            NotReady::Disabled => Error::new(ErrorKind::Config, "is disabled")
                .with_hint("set `enabled` to true in its entry"),
            NotReady::Closed => closed(),
        })
    }

    pub(super) fn status(&self, now: Instant) -> Status {
        let CallCounts { calls, failures, time, restarts, .. } = self.counts;
        let session = self.session.as_deref();
        let warnings = session.map(Session::warnings).unwrap_or_default();
        Status {
            name: self.name.to_string(),
            state: self.lifecycle.state(),
            transport: self.transport,
            info: session.map(|session| session.info().clone()),
            tools: self.tools.as_ref().map_or(0, |tools| tools.listing.len()),
            pid: session.and_then(Session::pid),
            restarts,
            calls,
            failures,
            refused_requests: self.dispatcher.sharing.refused_requests(),
            latency: (calls > failures).then(|| time.div_f64((calls - failures) as f64)),
            last_error: self.last_error.clone(),
            next_attempt: self.lifecycle.next_attempt().map(|at| at - now),
            skipped: warnings.skipped,
            skipped_samples: warnings.samples,
        }
    }
}

pub(super) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "was closed")
}
