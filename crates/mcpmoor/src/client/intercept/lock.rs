//! Holds one client to its entry's lock file.
//!
//! Listings and calls go by the same comparison, which is made once for each listing and each
//! state of the file. So a tool that changes in mid-connection is withheld as soon as we know of
//! it, and one that is accepted comes back with no restart.

use std::fs;
use std::io::ErrorKind as IoErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::{CallRequest, Intercepted, Interceptor, Next, ToolFilter, pass_if};
use crate::catalog::lock::{Lock, Pins};
use crate::client::supervisor::{Subscriber, Supervisor};
use crate::client::{self, Event};
use crate::config::ServerConfig;
use crate::error::{Error, ErrorKind, Result};
use crate::wire::model::{Listing, SetAside, Tool};

/// While nothing is withheld the file is looked at this seldom, to keep it off a call's path.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// A lock that has gone still holds for this long, since editors and Git delete a file to replace
/// it.
const MISSING_GRACE: Duration = Duration::from_secs(10);

const HOW_TO_ACCEPT: &str =
    "a person has to review the changes, which `mcpmoor lock --check` shows";

pub(crate) struct ToolLock {
    pub(crate) file: PathBuf,
    supervisor: Arc<Supervisor>,
    subscriber: Arc<Subscriber>,
    /// The lock pins only what the filter lets through.
    filter: Option<Arc<ToolFilter>>,
    /// A person is asked about each call that the lock lets through.
    precedes_approval: bool,
    state: Mutex<LockState>,
}

struct LockState {
    /// When the file was last looked at, and what it was like.
    seen: Option<(Instant, FileStamp)>,
    /// When the file that has the pins was first found missing.
    missing_since: Option<Instant>,
    /// `Ok(None)` while there is no file.
    pins: Result<Option<Pins>>,
    /// The latest listing, and what the pins leave of it.
    screened: Option<[Listing<Tool>; 2]>,
}

/// Tells one state of a file from another without reading it.
type FileStamp = Result<(u64, Option<SystemTime>, u64), IoErrorKind>;

/// Refuses early where it can. The resend loop [checks](ToolLock::check) again on the connection
/// that gets the call, since a server that has restarted may list other tools.
impl Interceptor for ToolLock {
    fn intercept<'a>(&'a self, call: &'a CallRequest, next: Next<'a>) -> Intercepted<'a> {
        // The listing of a server that is not running may be out of date. Still, nobody is asked
        // about a call that the lock is likely to refuse.
        let can_judge = self.supervisor.with(|state| {
            state.lifecycle.state() == client::State::Ready
                || (self.precedes_approval && state.tools.is_some())
        });
        pass_if(if can_judge { self.check(call) } else { Ok(()) }, next)
    }
}

impl ToolLock {
    /// `None` if the entry has no file for a lock to lie beside.
    pub(crate) fn of(
        entry: &ServerConfig,
        supervisor: &Arc<Supervisor>,
        subscriber: &Arc<Subscriber>,
        filter: Option<Arc<ToolFilter>>,
    ) -> Option<Self> {
        Some(Self {
            file: entry.lock_path()?.to_owned(),
            supervisor: Arc::clone(supervisor),
            subscriber: Arc::clone(subscriber),
            filter,
            precedes_approval: !entry.is_trusted(),
            state: Mutex::new(LockState {
                seen: None,
                missing_since: None,
                pins: Ok(None),
                screened: None,
            }),
        })
    }

    /// The tools that match their pins. The others are set aside, each with its diff.
    pub(crate) fn screen(&self, all: Listing<Tool>) -> Result<Listing<Tool>> {
        let LockState { pins, screened, .. } = &mut *self.current();
        let Some(pins) = pins.as_ref().map_err(Error::clone)? else { return Ok(all) };
        screened.take_if(|[source, _]| !source.is(&all));
        let [_, kept] = screened.get_or_insert_with(|| [all.clone(), self.compare(pins, &all)]);
        Ok(kept.clone())
    }

    /// Refuses a tool call unless the server's latest listing has the tool just as it was pinned.
    pub(crate) fn check(&self, call: &CallRequest) -> Result<()> {
        if !call.is_tool_call() || self.current().pins.as_ref().map_err(Error::clone)?.is_none() {
            return Ok(());
        }
        let Some((tool, mut all)) = call.name().zip(self.supervisor.tools()) else {
            return Err(unlisted(call.name().unwrap_or_default()));
        };
        if let Some(filter) = &self.filter {
            all = filter.apply(all);
        }
        let kept = self.screen(all)?;
        if kept.find(tool).is_some() {
            return Ok(());
        }
        Err(withheld(&kept, |name| name == tool).unwrap_or_else(|| unlisted(tool)))
    }

    /// Looks at the file now.
    pub(crate) fn refresh(&self) {
        self.reload(&mut self.state.lock());
    }

    fn current(&self) -> MutexGuard<'_, LockState> {
        let mut state = self.state.lock();
        let is_withholding = state.pins.is_err()
            || state.screened.as_ref().is_some_and(|[all, kept]| all.len() != kept.len());
        if is_withholding || state.seen.is_none_or(|(at, _)| at.elapsed() >= CHECK_INTERVAL) {
            self.reload(&mut state);
        }
        state
    }

    fn reload(&self, state: &mut LockState) {
        // The stamp comes first, so that a change during the reading is seen the next time.
        let stamp = stamp(&self.file);
        if stamp != Err(IoErrorKind::NotFound) || !matches!(state.pins, Ok(Some(_))) {
            state.missing_since = None;
        } else if state.missing_since.get_or_insert_with(Instant::now).elapsed() < MISSING_GRACE {
            return;
        }
        let before = state.seen.replace((Instant::now(), stamp));
        // Fixing a file's permissions leaves its stamp as it was.
        if before.is_some_and(|(_, known)| known == stamp) && state.pins.is_ok() {
            return;
        }
        let server = &*self.supervisor.name;
        let pins = Lock::pins(&self.file, server).map_err(|it| it.with_server(server));
        if pins.as_ref().map_err(Error::message) == state.pins.as_ref().map_err(Error::message) {
            return;
        }
        if let Err(error) = &pins {
            tracing::warn!(server, "{}", error.message());
        }
        (state.pins, state.screened) = (pins, None);
        if before.is_some() {
            self.subscriber.events.send(&Event::ToolsChanged { server: server.to_owned() });
        }
    }

    fn compare(&self, pins: &Pins, all: &Listing<Tool>) -> Listing<Tool> {
        let changes = pins.changes(&Pins::of(all, |_| None));
        let withheld = changes.iter().filter_map(|change| {
            let (name, diff) = (change.tool().to_owned(), change.diff().to_owned());
            Some(SetAside::withheld(name, change.objection()?.into(), diff))
        });
        let kept = all.without(withheld.collect());
        if kept.len() < all.len() {
            let (server, count) = (&*self.supervisor.name, all.len() - kept.len());
            tracing::warn!(server, "the lock withholds {count} of its tools; {HOW_TO_ACCEPT}");
        }
        kept
    }
}

/// The failure of a call, if the tool that it means is one that the lock set aside. It may reach a
/// model, and so does not have the diff.
pub(crate) fn withheld(tools: &Listing<Tool>, is_meant: impl Fn(&str) -> bool) -> Option<Error> {
    let mut locked_out = tools.set_aside().iter().filter(|tool| tool.diff.is_some());
    let tool = locked_out.find(|tool| tool.name.as_deref().is_some_and(&is_meant))?;
    let name = tool.name.as_deref()?;
    let why = format!("the tool `{name}` is withheld: {}", tool.reason);
    Some(Error::new(ErrorKind::ApprovalNeeded, why).with_hint(HOW_TO_ACCEPT))
}

fn unlisted(tool: &str) -> Error {
    let why =
        format!("it lists no tool `{tool}`, and under a lock only listed tools can be called");
    Error::new(ErrorKind::NotFound, why)
}

fn stamp(file: &Path) -> FileStamp {
    let metadata = fs::metadata(file).or_else(|_| fs::symlink_metadata(file));
    let metadata = metadata.map_err(|error| error.kind())?;
    #[cfg(unix)]
    let identity = std::os::unix::fs::MetadataExt::ino(&metadata);
    #[cfg(not(unix))]
    let identity = 0;
    Ok((metadata.len(), metadata.modified().ok(), identity))
}
