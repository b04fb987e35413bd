//! One supervised server: its board, and the signals between its callers and its driver.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::Instant;

use super::cache::ToolCache;
use super::policy::{Clocks, Lifecycle, NotReady};
use super::registry::Kept;
use super::state::{KnownTools, ServerState};
use super::{Host, State, driver};
use crate::config::{ServerConfig, Settings};
use crate::error::Result;
use crate::session::{ServerRequestDispatcher, Session};
use crate::store;
use crate::transport::TransportKind;
use crate::wire::model::{List, ListItem, Listing, Tool};

pub(super) struct Supervisor {
    pub(super) name: Arc<str>,
    /// A bad entry is supervised like any other: every attempt fails with its error.
    pub(super) entry: Result<ServerConfig>,
    pub(super) settings: Settings,
    pub(super) host: Host,
    pub(super) dispatcher: Arc<ServerRequestDispatcher>,
    #[cfg(feature = "oauth")]
    pub(super) credentials: crate::auth::AccountSlot,
    pub(super) created: Instant,
    /// One permit for each call in flight. Waiters are served in order.
    pub(super) slots: Semaphore,
    /// Clients and calls that keep it running.
    pub(super) leases: AtomicUsize,
    pub(super) kept: Kept,
    /// The board needs a look. For the driver alone.
    pub(super) wake_driver: Notify,
    /// The board has changed. For everyone else.
    changed: Notify,
    state: Mutex<ServerState>,
    cache: Option<ToolCache>,
    finished: AtomicBool,
}

impl Supervisor {
    pub(super) fn new(name: Arc<str>, entry: Result<ServerConfig>, host: Host) -> Arc<Self> {
        let good = entry.as_ref().ok();
        let settings = settings_of(good);
        let created = Instant::now();
        let cache =
            good.filter(|_| settings.enabled).and_then(|entry| ToolCache::of(&name, entry, &host));
        let cached = cache.as_ref().and_then(|cache| cache.load(host.platform.wall_clock()));
        let tools = cached.map(|(listing, fresh_for)| KnownTools::new(listing, created, fresh_for));
        let lifecycle = Lifecycle::new(
            settings.clone(),
            host.on_demand,
            tools.is_some() || host.delegation.is_some(),
            host.platform.random_seed(),
        );
        let dispatcher = Arc::new(ServerRequestDispatcher::new(
            Arc::clone(&name),
            settings.clone(),
            host.handlers.clone(),
        ));
        let mut state =
            ServerState::new(Arc::clone(&name), Arc::clone(&dispatcher), lifecycle, tools);
        state.transport =
            good.map(
                |entry| if entry.is_remote() { TransportKind::Http } else { TransportKind::Stdio },
            );
        Arc::new(Self {
            name,
            entry,
            slots: Semaphore::new(settings.max_concurrent.min(Semaphore::MAX_PERMITS)),
            settings,
            host,
            dispatcher,
            #[cfg(feature = "oauth")]
            credentials: crate::auth::AccountSlot::default(),
            created,
            leases: AtomicUsize::new(0),
            kept: Kept::default(),
            wake_driver: Notify::new(),
            changed: Notify::new(),
            state: Mutex::new(state),
            cache,
            finished: AtomicBool::new(false),
        })
    }

    /// Starts the one task that owns its connections. [`finished`](Self::finished) joins it.
    pub(super) fn start(self: &Arc<Self>) {
        tokio::spawn(self.host.trace.clone().follow(driver::Driver::new(Arc::clone(self)).run()));
    }

    pub(super) fn clocks(&self) -> Clocks {
        Clocks { now: Instant::now(), wall: self.host.platform.wall_clock() }
    }

    /// Reads or changes the board. If the machine moves, everyone is told.
    pub(super) fn with<R>(&self, visit: impl FnOnce(&mut ServerState) -> R) -> R {
        let mut state = self.state.lock();
        let transitions = state.lifecycle.transitions();
        let result = visit(&mut state);
        if state.lifecycle.transitions() != transitions {
            state.sync_with_lifecycle();
            drop(state);
            self.announce();
        }
        result
    }

    /// Tells everyone of a change in which the machine had no part.
    pub(super) fn announce(&self) {
        self.wake_driver.notify_one();
        self.changed.notify_waiters();
    }

    /// Waits until `look` finds what it is after. The caller sets the deadline.
    pub(super) async fn until<R>(&self, mut look: impl FnMut(&mut ServerState) -> Option<R>) -> R {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = self.with(&mut look) {
                return found;
            }
            changed.await;
        }
    }

    /// Asks the machine for something, until it is granted or refused.
    pub(super) async fn granted<R>(
        &self,
        mut ask: impl FnMut(&mut ServerState) -> Result<R, NotReady>,
    ) -> Result<R> {
        self.until(|state| match ask(state) {
            Ok(granted) => Some(Ok(granted)),
            Err(reason) => state.refusal(reason).map(Err),
        })
        .await
    }

    pub(super) fn tools(&self) -> Option<Listing<Tool>> {
        self.with(|state| state.tools.as_ref().map(|tools| tools.listing.clone()))
    }

    /// The tools, for a host that is about to use them. If the server said that they would have
    /// expired by now, they are fetched again in the background.
    pub(super) fn fresh_tools(&self) -> Option<Listing<Tool>> {
        self.with(|state| {
            let tools = state.tools.as_mut()?;
            let listing = tools.listing.clone();
            if tools.expires.take_if(|at| *at <= Instant::now()).is_some() {
                match state.lifecycle.state() {
                    State::Ready => _ = state.stale.insert(List::Tools),
                    State::Idle if self.settings.lazy => state.lifecycle.wake(),
                    _ => {}
                }
                self.wake_driver.notify_one();
            }
            Some(listing)
        })
    }

    /// Has the driver look at the tenants' wishes again, and returns their new version.
    pub(super) fn desired_state_changed(&self) -> u64 {
        let version = self.with(|state| {
            state.desired.version += 1;
            state.desired.version
        });
        self.announce();
        version
    }

    /// Waits until the server has been told of the tenants' present wishes.
    pub(super) async fn desired_state_applied(&self) {
        self.until(|state| (state.desired.applied >= state.desired.version).then_some(())).await;
    }

    /// Takes a fresh listing of tools, and says whether it differs from the last.
    pub(super) fn listed_tools(
        &self,
        session: &Session,
        listing: &Listing<Tool>,
        asked: Instant,
    ) -> bool {
        let tools = KnownTools::new(listing.clone(), asked, listing.ttl());
        let differs = self.with(|state| {
            let is_newest = state.tools.as_ref().is_none_or(|old| old.asked <= asked);
            (state.is_current(session) && is_newest).then(|| state.set_tools(Some(tools)))
        });
        if differs.is_some() {
            self.keep_tools(session, listing);
        }
        differs == Some(true)
    }

    pub(super) fn keep_tools(&self, session: &Session, listing: &Listing<Tool>) {
        let server = &*self.name;
        for tool in listing.set_aside() {
            let (name, reason) =
                (tool.name.as_deref(), session.secrets().excerpt(&tool.reason, 300));
            tracing::info!(server, tool = name, reason, "set a tool aside");
            let tool = name.map_or("a tool".to_owned(), |name| {
                format!("the tool `{}`", session.secrets().excerpt(name, 80))
            });
            self.host.trace.note(&format!("set aside {tool}: {reason}"));
        }
        for (tool, fault) in listing.iter().filter_map(|tool| Some((tool, tool.mended()?))) {
            let note = format!("mended the tool `{}`: {fault}", tool.name());
            self.host.trace.note(&session.secrets().excerpt(&note, 300));
        }
        let save = |cache: &ToolCache| {
            cache.save(listing, session.secrets(), self.host.platform.wall_clock())
        };
        if let Some(Err(error)) = self.cache.as_ref().map(save) {
            tracing::warn!(server, "its tools are not cached, so it cannot start lazily: {error}");
        }
    }

    /// Takes a fresh listing of anything else, and says whether it differs from the last. With no
    /// last one, a listing that a notice asked for counts as different.
    pub(super) fn listed<T: ListItem>(
        &self,
        session: &Session,
        listing: &Listing<T>,
        on_notice: bool,
    ) -> bool {
        let digest = store::fingerprint(listing.iter().map(|item| item.source().as_str()));
        self.with(|state| {
            if !state.is_current(session) {
                return false;
            }
            let before = state.list_digests.insert(T::LIST, digest.clone());
            let is_news = on_notice && (T::LIST != List::Templates || !listing.is_empty());
            let differs = before.map_or(is_news, |before| before != digest);
            if differs {
                state.announce(T::LIST);
            }
            differs
        })
    }

    pub(super) fn close(&self) {
        self.with(|state| state.lifecycle.close());
        self.slots.close();
    }

    pub(super) async fn closed(&self) {
        self.until(|state| (state.lifecycle.state() == State::Closed).then_some(())).await;
    }

    pub(super) fn finish(&self) {
        self.close();
        self.finished.store(true, Ordering::Release);
        self.announce();
    }

    /// Whether the driver has ended, and with it every process and connection.
    pub(super) fn is_finished(&self) -> bool {
        self.finished.load(Ordering::Acquire)
    }

    pub(super) async fn finished(&self) {
        self.until(|_| self.is_finished().then_some(())).await;
    }
}

/// Only a process is worth recycling.
pub(super) fn settings_of(entry: Option<&ServerConfig>) -> Settings {
    match entry {
        Some(entry) if entry.is_remote() => {
            Settings { idle_timeout: None, max_lifetime: None, ..entry.settings().clone() }
        }
        Some(entry) => entry.settings().clone(),
        None => Settings::LOCAL,
    }
}
