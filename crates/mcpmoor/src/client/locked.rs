//! Holds one client to its entry's lock file.
//!
//! Listings and calls go by the same comparison, which is made once for each listing and each
//! state of the file. So a tool that changes in mid-connection is withheld as soon as we know of
//! it, and one that is accepted comes back with no restart.

use std::fs;
use std::io::ErrorKind as IoErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::{Mutex, MutexGuard};

use super::Event;
use super::tenant::Tenant;
use crate::catalog::lock::{Lock, Pins};
use crate::error::{Error, ErrorKind, Result};
use crate::wire::model::{Listing, SetAside, Tool};

/// While nothing is withheld the file is looked at this seldom, to keep it off a call's path.
const LOOK_EVERY: Duration = Duration::from_secs(1);

const HOW_TO_ACCEPT: &str =
    "a person has to review the changes, which `mcpmoor lock --check` shows";

pub(super) struct Locked {
    pub(super) file: PathBuf,
    server: Arc<str>,
    tenant: Arc<Tenant>,
    state: Mutex<State>,
}

struct State {
    /// When the file was last looked at, and what it was like.
    seen: Option<(Instant, Stamp)>,
    /// `Ok(None)` while there is no file.
    pins: Result<Option<Pins>>,
    /// The latest listing, and what the pins leave of it.
    screened: Option<[Listing<Tool>; 2]>,
}

/// Tells one state of a file from another without reading it.
type Stamp = Result<(u64, Option<SystemTime>, u64), IoErrorKind>;

impl Locked {
    pub(super) fn new(file: &Path, server: &Arc<str>, tenant: &Arc<Tenant>) -> Self {
        let state = Mutex::new(State { seen: None, pins: Ok(None), screened: None });
        Self {
            file: file.to_owned(),
            server: Arc::clone(server),
            tenant: Arc::clone(tenant),
            state,
        }
    }

    /// The tools that match their pins. The others are set aside, each with its diff.
    pub(super) fn screen(&self, all: Listing<Tool>) -> Result<Listing<Tool>> {
        let State { pins, screened, .. } = &mut *self.current();
        let Some(pins) = pins.as_ref().map_err(Error::clone)? else { return Ok(all) };
        screened.take_if(|[source, _]| !source.is(&all));
        let [_, kept] = screened.get_or_insert_with(|| [all.clone(), self.compare(pins, &all)]);
        Ok(kept.clone())
    }

    /// Whether there is a lock to obey.
    pub(super) fn applies(&self) -> Result<bool> {
        self.current().pins.as_ref().map(Option::is_some).map_err(Error::clone)
    }

    /// Refuses a call unless the server lists the tool just as it was pinned.
    pub(super) fn admit(&self, tool: &str, all: Listing<Tool>) -> Result<()> {
        let kept = self.screen(all)?;
        if kept.find(tool).is_some() {
            return Ok(());
        }
        Err(withheld(&kept, |name| name == tool).unwrap_or_else(|| unlisted(tool)))
    }

    /// Looks at the file now.
    pub(super) fn refresh(&self) {
        self.look(&mut self.state.lock());
    }

    fn current(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        let is_withholding = state.pins.is_err()
            || state.screened.as_ref().is_some_and(|[all, kept]| all.len() != kept.len());
        if is_withholding || state.seen.is_none_or(|(at, _)| at.elapsed() >= LOOK_EVERY) {
            self.look(&mut state);
        }
        state
    }

    fn look(&self, state: &mut State) {
        // The stamp comes first, so that a change during the reading is seen the next time.
        let stamp = stamp(&self.file);
        let before = state.seen.replace((Instant::now(), stamp));
        // Mending a file's permissions leaves its stamp as it was.
        if before.is_some_and(|(_, known)| known == stamp) && state.pins.is_ok() {
            return;
        }
        let pins = Lock::pins(&self.file, &self.server).map_err(|it| it.with_server(&self.server));
        if pins.as_ref().map_err(Error::message) == state.pins.as_ref().map_err(Error::message) {
            return;
        }
        if let Err(error) = &pins {
            tracing::warn!(server = &*self.server, "{}", error.message());
        }
        (state.pins, state.screened) = (pins, None);
        if before.is_some() {
            self.tenant.events.send(&Event::ToolsChanged { server: self.server.to_string() });
        }
    }

    fn compare(&self, pins: &Pins, all: &Listing<Tool>) -> Listing<Tool> {
        let changes = pins.changes(&Pins::of(all, |_| None));
        let withheld = changes.iter().filter_map(|change| {
            let (name, diff) = (change.tool().to_owned(), change.diff().to_owned());
            Some(SetAside {
                name: Some(name),
                reason: change.objection()?.into(),
                diff: Some(diff),
            })
        });
        let kept = all.without(withheld.collect());
        if kept.len() < all.len() {
            let (server, count) = (&*self.server, all.len() - kept.len());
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

pub(super) fn unlisted(tool: &str) -> Error {
    let why =
        format!("it lists no tool `{tool}`, and under a lock only listed tools can be called");
    Error::new(ErrorKind::NotFound, why)
}

fn stamp(file: &Path) -> Stamp {
    let metadata = fs::metadata(file).or_else(|_| fs::symlink_metadata(file));
    let metadata = metadata.map_err(|error| error.kind())?;
    #[cfg(unix)]
    let identity = std::os::unix::fs::MetadataExt::ino(&metadata);
    #[cfg(not(unix))]
    let identity = 0;
    Ok((metadata.len(), metadata.modified().ok(), identity))
}
