//! The limits that a host can change.

use std::time::Duration;

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub message_bytes: usize,
    /// In flight for one client.
    pub(super) requests: usize,
    pub(super) sessions: usize,
    pub(super) session_idle: Duration,
    pub drain: Duration,
}

impl Limits {
    /// In flight for all clients together, so that no single one can use them up.
    pub(super) fn all_requests(&self) -> usize {
        self.requests.saturating_mul(8)
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            // What a server may send by default.
            message_bytes: 32 * 1024 * 1024,
            requests: 1024,
            // An idle session costs about a kilobyte.
            sessions: 10_000,
            session_idle: Duration::from_secs(3600),
            // With the 15 s that closing may take, within the 30 s that Kubernetes grants.
            drain: Duration::from_secs(10),
        }
    }
}
