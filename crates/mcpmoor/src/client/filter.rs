//! Which of a server's tools one client may see and call.
//!
//! The filter belongs to the client's own entry, so clients that share a server each have theirs.

use parking_lot::Mutex;

use super::pool::Lease;
use crate::error::{Error, ErrorKind, Result};
use crate::wire::model::{Listing, Tool};

/// The server's latest listing and what the filter left of it, so that it is worked out once.
#[derive(Default)]
pub(super) struct Filtered(Mutex<Option<[Listing<Tool>; 2]>>);

impl Lease {
    /// The part of a listing that this client may see.
    pub(super) fn visible(&self, all: Listing<Tool>) -> Listing<Tool> {
        let Some(entry) = self.entry.as_ref().ok().filter(|entry| entry.filters_tools()) else {
            return all;
        };
        let mut filtered = self.filtered.0.lock();
        filtered.take_if(|[source, _]| !source.is(&all));
        let [_, visible] =
            filtered.get_or_insert_with(|| [all.clone(), all.only(|name| entry.admits(name))]);
        visible.clone()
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
