//! Which request a reply is for.

use std::fmt;

use super::{Json, RequestId, View};

/// The id on a reply.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ReplyTo {
    Id(RequestId),
    /// An id of a kind that we never send.
    Foreign(Json),
    /// Null, or no id at all.
    Nobody,
}

impl ReplyTo {
    /// Servers that hold ids as strings or floats send 3 back as `"3"` or `3.0`.
    pub(super) fn of(id: View<'_>) -> Self {
        match id.as_i64().and_then(|id| id.try_into().ok()) {
            Some(id) => Self::Id(id),
            None if id.is_null() => Self::Nobody,
            None => Self::Foreign(id.to_json()),
        }
    }
}

impl fmt::Display for ReplyTo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => id.fmt(f),
            Self::Foreign(id) => id.fmt(f),
            Self::Nobody => f.write_str("null"),
        }
    }
}
