//! Everything known about one server, as its callers and its driver see it under one lock.
//!
//! Whoever reports on a session names it, and is ignored unless that session is the present one,
//! so a replaced connection can never change its successor's state.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::policy::{Hold, Machine};
use super::tenant::Tenant;
use super::{Event, State, Status};
use crate::config::MAX_DURATION;
use crate::error::{Delivery, Error, ErrorKind};
use crate::session::{Desk, Session};
use crate::transport::TransportKind;
use crate::wire::model::{List, ListItem, Listing, LogLevel, Tool};

pub(super) struct Board {
    name: Arc<str>,
    desk: Arc<Desk>,
    pub(super) machine: Machine,
    /// Set exactly while the machine is ready.
    pub(super) session: Option<Arc<Session>>,
    pub(super) tools: Option<Tools>,
    /// A digest of each other list, as last seen.
    pub(super) seen: BTreeMap<List, String>,
    /// Lists that the driver is to fetch again.
    pub(super) stale: BTreeSet<List>,
    pub(super) last_error: Option<Error>,
    /// Of the inputs of the latest attempt.
    pub(super) digest: Option<String>,
    pub(super) transport: Option<TransportKind>,
    pub(super) tenants: Vec<Arc<Tenant>>,
    /// A further process of its tenant's, which hears of states and lists from the main one alone.
    pub(super) is_dedicated: bool,
    pub(super) wishes: Wishes,
    pub(super) counts: Counts,
    published: State,
}

pub(super) struct Tools {
    pub(super) listing: Listing<Tool>,
    /// When it was asked for, so that a slow old listing cannot replace a newer one.
    pub(super) asked: Instant,
    pub(super) expires: Option<Instant>,
}

impl Tools {
    pub(super) fn new(listing: Listing<Tool>, asked: Instant, fresh_for: Option<Duration>) -> Self {
        let expires =
            fresh_for.filter(|ttl| !ttl.is_zero()).map(|ttl| asked + ttl.min(MAX_DURATION));
        Self { listing, asked, expires }
    }
}

/// How far the server has been told of the tenants' subscriptions and log level.
#[derive(Default)]
pub(super) struct Wishes {
    /// Goes up whenever they change.
    pub(super) version: u64,
    pub(super) told: u64,
    pub(super) refused: BTreeMap<String, Error>,
}

#[derive(Default)]
pub(super) struct Counts {
    pub(super) calls: u64,
    pub(super) failures: u64,
    pub(super) time: Duration,
    pub(super) restarts: u64,
    /// A connection was lost, and the next one will be a restart.
    pub(super) lost: bool,
    pub(super) was_ready: bool,
}

impl Counts {
    /// Counts a request that has ended.
    pub(super) fn add(&mut self, succeeded: bool, time: Duration) {
        self.calls += 1;
        match succeeded {
            true => self.time += time,
            false => self.failures += 1,
        }
    }
}

impl Board {
    pub(super) fn new(
        name: Arc<str>,
        desk: Arc<Desk>,
        machine: Machine,
        tools: Option<Tools>,
    ) -> Self {
        Self {
            name,
            desk,
            published: machine.state(),
            machine,
            session: None,
            tools,
            seen: BTreeMap::new(),
            stale: BTreeSet::new(),
            last_error: None,
            digest: None,
            transport: None,
            tenants: Vec::new(),
            is_dedicated: false,
            wishes: Wishes::default(),
            counts: Counts::default(),
        }
    }

    /// Adds a tenant, and tells it how things stand.
    pub(super) fn welcome(&mut self, tenant: &Arc<Tenant>) {
        self.tenants.push(Arc::clone(tenant));
        self.desk.set_hosts(self.tenants.iter().map(|tenant| tenant.handlers.clone()));
        self.announce_state(tenant);
        self.announce_tools(tenant);
    }

    /// Removes a tenant, whose tools go with that.
    pub(super) fn dismiss(&mut self, tenant: &Arc<Tenant>) {
        self.tenants.retain(|other| !Arc::ptr_eq(other, tenant));
        self.desk.sharing.release(tenant.handlers.client());
        self.desk.set_hosts(self.tenants.iter().map(|tenant| tenant.handlers.clone()));
        self.announce_tools(tenant);
    }

    fn announce_state(&self, tenant: &Tenant) {
        let (state, wait) = (self.machine.state(), self.machine.wait_length());
        if !self.is_dedicated {
            tenant.announce(&self.name, state, self.last_error.as_ref(), wait);
        }
    }

    fn announce_tools(&self, tenant: &Tenant) {
        if !self.is_dedicated && self.tools.as_ref().is_some_and(|it| !it.listing.is_empty()) {
            tenant.events.send(&Event::ToolsChanged { server: self.name.to_string() });
        }
    }

    pub(super) fn is_current(&self, session: &Session) -> bool {
        self.session.as_deref().is_some_and(|current| std::ptr::eq(current, session))
    }

    pub(super) fn dropped(&mut self, session: &Session, cause: Error, now: Instant) {
        if self.is_current(session) {
            self.machine.dropped(&cause, now);
            self.lost(cause.redact(session.secrets()));
        }
    }

    pub(super) fn lost(&mut self, cause: Error) {
        self.session = None;
        self.counts.lost = true;
        self.last_error = Some(cause.with_server(&self.name).with_delivery(Delivery::NotSent));
    }

    /// Brings everything else in line with the machine, after it has moved.
    pub(super) fn follow_machine(&mut self) {
        let state = self.machine.state();
        if state != State::Ready {
            self.session = None;
        }
        if std::mem::replace(&mut self.published, state) != state {
            self.tenants.iter().for_each(|tenant| self.announce_state(tenant));
        }
        if matches!(state, State::Parked | State::LoginNeeded | State::Closed) {
            self.set_tools(None);
        }
    }

    /// Says whether they differ from those before.
    pub(super) fn set_tools(&mut self, tools: Option<Tools>) -> bool {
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
        self.tenants.iter().for_each(|tenant| tenant.events.send(&event));
    }

    pub(super) fn announce_update(&self, uri: &str) {
        let event = Event::ResourceUpdated { server: self.name.to_string(), uri: uri.to_owned() };
        let concerned = |tenant: &&Arc<Tenant>| self.tenants.len() == 1 || tenant.watches(uri);
        self.tenants.iter().filter(concerned).for_each(|tenant| tenant.events.send(&event));
    }

    /// Notices may have been lost, so whatever is known or watched may have changed.
    pub(super) fn doubt_everything(&mut self) {
        self.stale.extend(self.seen.keys());
        self.subscriptions().iter().for_each(|uri| self.announce_update(uri));
    }

    pub(super) fn subscriptions(&self) -> BTreeSet<String> {
        let uris =
            |tenant: &Arc<Tenant>| tenant.subscriptions.lock().keys().cloned().collect::<Vec<_>>();
        self.tenants.iter().flat_map(uris).collect()
    }

    pub(super) fn log_level(&self) -> Option<LogLevel> {
        self.tenants.iter().filter_map(|tenant| *tenant.log_level.lock()).min()
    }

    /// The failure of a caller who is held up, or `None` if the caller is to wait.
    pub(super) fn refusal(&self, hold: Hold) -> Option<Error> {
        let unavailable = |why: &str| Error::new(ErrorKind::Unavailable, why);
        let seconds = |time: Duration| time.as_secs_f64().ceil();
        Some(match hold {
            Hold::Wait => return None,
            Hold::Down { next_attempt } => {
                let cause =
                    self.last_error.clone().unwrap_or_else(|| unavailable("is not connected"));
                match next_attempt.map(seconds) {
                    Some(next) => {
                        cause.reword(|cause| format!("{cause} (next attempt in {next}s)"))
                    }
                    None => cause,
                }
            }
            Hold::Breaker { next_trial } => {
                let next = match next_trial {
                    Duration::ZERO => "a trial call is under way".to_owned(),
                    time => format!("the next trial is in {}s", seconds(time)),
                };
                unavailable(&format!("calls are paused after three failures in a row; {next}"))
            }
            Hold::Disabled => Error::new(ErrorKind::Config, "is disabled")
                .with_hint("set `enabled` to true in its entry"),
            Hold::Closed => closed(),
        })
    }

    pub(super) fn status(&self, now: Instant) -> Status {
        let Counts { calls, failures, time, restarts, .. } = self.counts;
        let session = self.session.as_deref();
        let oddities = session.map(Session::oddities).unwrap_or_default();
        Status {
            name: self.name.to_string(),
            state: self.machine.state(),
            transport: self.transport,
            info: session.map(|session| session.info().clone()),
            tools: self.tools.as_ref().map_or(0, |tools| tools.listing.len()),
            pid: session.and_then(Session::pid),
            restarts,
            calls,
            failures,
            refused_requests: self.desk.sharing.refused_requests(),
            latency: (calls > failures).then(|| time.div_f64((calls - failures) as f64)),
            last_error: self.last_error.clone(),
            next_attempt: self.machine.next_attempt().map(|at| at - now),
            skipped: oddities.skipped,
            skipped_samples: oddities.samples,
        }
    }
}

pub(super) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "was closed")
}
