//! A snapshot of one server, taken without waiting and without connecting.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::transport::TransportKind;
use crate::wire::duration;
use crate::wire::model::ServerInfo;

/// Where a server is in its life. It serialises as its [name](Self::as_str).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// Its entry is switched off.
    Disabled,
    /// Not running, because it is lazy or was recycled. Its tools are listed, and a call starts it.
    Idle,
    /// Being started.
    Connecting,
    /// Negotiated and listed.
    Ready,
    /// Its connection dropped or an attempt failed, and another is running or due soon. Its tools
    /// stay listed.
    Reconnecting,
    /// It wants credentials. Its tools are withdrawn.
    LoginNeeded,
    /// It keeps failing, and is tried only now and then. Its tools are withdrawn.
    Parked,
    /// Closed for good.
    Closed,
}

impl State {
    /// The stable name, in snake case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Disabled => "disabled",
            Self::Idle => "idle",
            Self::Connecting => "connecting",
            Self::Ready => "ready",
            Self::Reconnecting => "reconnecting",
            Self::LoginNeeded => "login_needed",
            Self::Parked => "parked",
            Self::Closed => "closed",
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// One server at one moment.
///
/// It serialises with the names of its fields, but for `latency_ms`, `next_attempt_seconds` and
/// `error`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// The server's name.
    pub name: String,
    /// Where it is in its life.
    pub state: State,
    /// The transport that last worked, or else the one that its entry implies.
    pub transport: Option<TransportKind>,
    /// Its revision, capabilities and instructions, while it is ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub info: Option<ServerInfo>,
    /// How many tools are listed.
    pub tools: usize,
    /// The process id of a ready local server.
    pub pid: Option<u32>,
    /// How often a lost connection has been replaced.
    pub restarts: u64,
    /// Requests made by the host, listings included.
    pub calls: u64,
    /// Those that ended in an [`Error`].
    pub failures: u64,
    /// Requests of the server's that were refused because it had several clients.
    pub refused_requests: u64,
    /// The mean time that the host's other requests took.
    #[serde(rename = "latency_ms", with = "duration::milliseconds")]
    pub latency: Option<Duration>,
    /// Why the last attempt failed or the last connection dropped. Cleared once it is ready.
    #[serde(rename = "error", default, skip_serializing_if = "Option::is_none")]
    pub last_error: Option<Error>,
    /// The time until the next attempt, while one is scheduled.
    #[serde(rename = "next_attempt_seconds", with = "duration::seconds")]
    pub next_attempt: Option<Duration>,
    /// Lines and events on the present connection that were not messages.
    pub skipped: u64,
    /// The first few of those, redacted.
    pub skipped_samples: Vec<String>,
}
