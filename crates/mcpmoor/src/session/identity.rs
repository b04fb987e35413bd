//! The name and version that servers are told.

use std::sync::Arc;

use super::connection::RequestDefaults;
use crate::wire::{Object, Revision, meta};

/// How we present ourselves to servers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Identity {
    pub(crate) name: Arc<str>,
    pub(crate) version: String,
}

impl Identity {
    pub(super) fn info(&self) -> Object {
        Object::default().text("name", &self.name).text("version", &self.version)
    }

    /// The defaults of requests in a revision. Only the stateless era repeats `capabilities`.
    pub(crate) fn defaults(&self, revision: Revision, capabilities: &Object) -> RequestDefaults {
        let mut meta = Object::default();
        if revision.is_stateless() {
            meta = meta
                .text(meta::PROTOCOL_VERSION, revision.as_str())
                .object(meta::CLIENT_INFO, &self.info())
                .object(meta::CLIENT_CAPABILITIES, capabilities);
        }
        RequestDefaults { revision: Some(revision), meta }
    }
}
