//! MCP as bytes: framing, JSON-RPC envelopes, and the rules of each era. No I/O and no clock.

#[cfg(any(test, fuzzing))]
pub(crate) mod checks;
mod decode;
pub(crate) mod duration;
pub(crate) mod encode;
mod frame;
pub(crate) mod headers;
mod indented;
mod invisible;
mod json;
mod lines;
pub(crate) mod model;
mod repair;
mod revision;
mod scan;
pub(crate) mod schema;
mod skim;
#[cfg(any(feature = "http", test, fuzzing))]
mod sse;
pub(crate) mod suggest;
#[cfg(test)]
mod tests;

pub(crate) use decode::{Incoming, Reply, ReplyTo, decode, rpc_error, too_large};
pub(crate) use encode::Object;
pub(crate) use frame::{Frame, FrameBuffer};
pub(crate) use indented::IndentedReplies;
pub(crate) use invisible::{show_invisible, without_hidden};
pub use json::Json;
pub(crate) use json::View;
pub(crate) use lines::Lines;
pub use revision::Revision;
pub(crate) use scan::{fault, scan_whole};
pub(crate) use skim::OversizedMessage;
#[cfg(feature = "http")]
pub(crate) use sse::{Event, Events};

/// The id of one of our requests. It is never used twice on a connection.
pub(crate) type RequestId = u64;

/// The extension by which a stateless server turns a call into a task.
pub(crate) const TASKS_EXTENSION: &str = "io.modelcontextprotocol/tasks";

/// JSON-RPC error codes.
pub(crate) mod code {
    pub(crate) const METHOD_NOT_FOUND: i64 = -32601;
    pub(crate) const INVALID_PARAMS: i64 = -32602;
    pub(crate) const INTERNAL_ERROR: i64 = -32603;
    /// Ours: a limit was reached or the gateway is shutting down, and the request did not run.
    pub(crate) const BUSY: i64 = -31000;
    pub(crate) const HEADER_MISMATCH: i64 = -32020;
    pub(crate) const MISSING_CAPABILITY: i64 = -32021;
    pub(crate) const UNSUPPORTED_VERSION: i64 = -32022;

    /// Whether only a server of the stateless era sends this code.
    pub(crate) fn is_stateless(code: i64) -> bool {
        [HEADER_MISMATCH, MISSING_CAPABILITY, UNSUPPORTED_VERSION].contains(&code)
    }
}

/// Keys of `_meta` in the stateless era.
pub(crate) mod meta {
    pub(crate) const PROTOCOL_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
    pub(crate) const CLIENT_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    pub(crate) const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
    pub(crate) const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
    pub(crate) const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
    pub(crate) const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";
}
