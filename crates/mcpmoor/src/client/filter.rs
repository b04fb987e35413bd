//! Which of a server's tools one client may see and call.
//!
//! The filter, the lock and the trust belong to the client's own entry, so clients that share a
//! server each have theirs.

use parking_lot::Mutex;

use super::locked;
use super::pool::Lease;
use crate::error::{Error, ErrorKind, Result};
use crate::wire::model::{Listing, Tool};

/// The server's latest listing and what the filter left of it, so that it is worked out once.
#[derive(Default)]
pub(super) struct Filtered(Mutex<Option<[Listing<Tool>; 2]>>);

impl Lease {
    /// The part of a listing that this client may see. A lock that cannot be read is an error.
    pub(super) fn screened(&self, all: Listing<Tool>) -> Result<Listing<Tool>> {
        match &self.locked {
            Some(locked) => locked.screen(self.included(all)),
            None => Ok(self.included(all)),
        }
    }

    /// The same, for where no error can be given: such a lock leaves nothing.
    pub(super) fn visible(&self, all: Listing<Tool>) -> Listing<Tool> {
        self.screened(all.clone()).unwrap_or_else(|_| all.only(|_| false))
    }

    /// The part of a listing that passes the entry's filter.
    pub(super) fn included(&self, all: Listing<Tool>) -> Listing<Tool> {
        let Some(entry) = self.entry.as_ref().ok().filter(|entry| entry.filters_tools()) else {
            return all;
        };
        let mut filtered = self.filtered.0.lock();
        filtered.take_if(|[source, _]| !source.is(&all));
        let [_, visible] =
            filtered.get_or_insert_with(|| [all.clone(), all.only(|name| entry.admits(name))]);
        visible.clone()
    }

    /// Refuses a call of a tool that the lock withholds, going by the server's latest listing.
    pub(super) fn admit_pinned(&self, tool: Option<&str>) -> Result<()> {
        let Some(lock) = &self.locked else { return Ok(()) };
        if !lock.applies()? {
            return Ok(());
        }
        match tool.zip(self.supervisor.tools()) {
            Some((tool, all)) => lock.admit(tool, self.included(all)),
            None => Err(locked::unlisted(tool.unwrap_or_default())),
        }
    }

    pub(super) fn is_untrusted(&self) -> bool {
        self.entry.as_ref().is_ok_and(|entry| !entry.is_trusted())
    }

    /// Refuses a call of a hidden tool. Under a filter, a call that names no tool is refused too.
    pub(super) fn admit(&self, tool: Option<&str>) -> Result<()> {
        match &self.entry {
            Ok(entry) if entry.filters_tools() && !tool.is_some_and(|it| entry.admits(it)) => {
                let why = format!("the tool `{}` is hidden by its entry", tool.unwrap_or_default());
                Err(Error::new(ErrorKind::NotFound, why)
                    .with_hint("to use it, change `tools.include` or `tools.exclude`"))
            }
            _ => Ok(()),
        }
    }
}
