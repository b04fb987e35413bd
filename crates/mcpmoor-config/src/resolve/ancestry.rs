//! Keeps a gateway from starting itself, as it would if its own entry in a host's file were
//! imported with the others.
//!
//! A gateway tells each child through which entries it was started. Gateways may be stacked, but
//! one that finds such an entry among its own has come full circle.

use std::ffi::{OsStr, OsString};

use super::context::ResolveContext;
use crate::server::ServerConfig;
use crate::store;

const VARIABLE: &str = "MCPMOOR_STARTED_BY";

#[doc(hidden)]
impl ServerConfig {
    /// Whether a gateway started this process, or one of its ancestors, by this entry.
    pub fn is_ancestor(&self, resolve_context: &ResolveContext) -> bool {
        !self.is_remote()
            && inherited(resolve_context)
                .split(',')
                .any(|ancestry_id| ancestry_id == self.ancestry_id())
    }

    /// The variable for a gateway's child.
    pub(crate) fn ancestry_variable(
        &self,
        resolve_context: &ResolveContext,
    ) -> Option<(OsString, OsString)> {
        let ids = || format!("{},{}", self.ancestry_id(), inherited(resolve_context));
        resolve_context.is_gateway.then(|| (VARIABLE.into(), ids().trim_end_matches(',').into()))
    }

    /// Short, so that it says nothing about a secret written in the entry.
    fn ancestry_id(&self) -> String {
        let local = &self.local;
        let cwd = local.cwd.as_deref().map(|cwd| cwd.to_string_lossy()).unwrap_or_default();
        let words = [&local.command].into_iter().chain(&local.args);
        let variables = local.env.iter().flat_map(|(name, value)| [name, value]);
        let mut ancestry_id =
            store::fingerprint(words.chain(variables).map(String::as_str).chain([&*cwd]));
        ancestry_id.truncate(8);
        ancestry_id
    }
}

fn inherited(resolve_context: &ResolveContext) -> String {
    let ids = resolve_context.environment().remove(OsStr::new(VARIABLE));
    ids.and_then(|ids| ids.into_string().ok()).unwrap_or_default()
}
