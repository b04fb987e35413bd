//! Keeps a gateway from starting itself, as it would if its own entry in a host's file were
//! imported with the others.
//!
//! A gateway tells each child through which entries it was started. Gateways may be stacked, but
//! one that finds such an entry among its own has come full circle.

use std::ffi::{OsStr, OsString};

use super::{ResolveContext, ServerConfig};
use crate::store;

const VARIABLE: &str = "MCPMOOR_STARTED_BY";

#[doc(hidden)]
impl ServerConfig {
    /// Whether a gateway started this process, or one of its ancestors, by this entry.
    pub fn is_ancestor(&self, resolve_context: &ResolveContext) -> bool {
        !self.is_remote() && inherited(resolve_context).split(',').any(|mark| mark == self.mark())
    }

    /// The variable for a gateway's child.
    pub(super) fn lineage(&self, resolve_context: &ResolveContext) -> Option<(OsString, OsString)> {
        let marks = || format!("{},{}", self.mark(), inherited(resolve_context));
        resolve_context.is_gateway.then(|| (VARIABLE.into(), marks().trim_end_matches(',').into()))
    }

    /// Short, so that it says nothing about a secret written in the entry.
    fn mark(&self) -> String {
        let local = &self.local;
        let cwd = local.cwd.as_deref().map(|cwd| cwd.to_string_lossy()).unwrap_or_default();
        let words = [&local.command].into_iter().chain(&local.args);
        let variables = local.env.iter().flat_map(|(name, value)| [name, value]);
        let mut mark =
            store::fingerprint(words.chain(variables).map(String::as_str).chain([&*cwd]));
        mark.truncate(8);
        mark
    }
}

fn inherited(resolve_context: &ResolveContext) -> String {
    let marks = resolve_context.environment().remove(OsStr::new(VARIABLE));
    marks.and_then(|marks| marks.into_string().ok()).unwrap_or_default()
}
