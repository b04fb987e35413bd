//! How a connection to one server is run, whatever its transport.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::asks::{PortableLimits, SamplingLimits};

/// The protocol era to try first. It serialises as the value of an entry's `protocol` key.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    /// Shake hands, and turn to `server/discover` if the server refuses.
    #[default]
    Auto,
    /// Send `server/discover` (revision 2026-07-28), and shake hands if the server refuses.
    Stateless,
    /// Only ever shake hands (revisions up to 2025-11-25).
    Legacy,
}

/// An entry's limits and switches. Every duration is at most [`LONGEST`], so adding one to an
/// instant cannot overflow.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub(crate) enabled: bool,
    pub(crate) protocol: Protocol,
    /// Each step of opening a connection.
    pub(crate) connect_timeout: Duration,
    /// One whole listing, all pages.
    pub(crate) list_timeout: Duration,
    /// A call without an answer or progress.
    pub(crate) timeout: Duration,
    /// A call in all.
    pub(crate) max_timeout: Duration,
    pub(crate) keepalive_interval: Option<Duration>,
    pub(crate) idle_timeout: Option<Duration>,
    pub(crate) max_lifetime: Option<Duration>,
    pub(crate) lazy: bool,
    /// Calls in flight; at least 1.
    pub(crate) max_concurrent: usize,
    pub(crate) max_message_bytes: usize,
    pub(crate) restart_notice: bool,
    pub(crate) share: bool,
    #[serde(with = "PortableLimits")]
    pub(crate) sampling: SamplingLimits,
    pub(crate) elicitation: bool,
    pub(crate) elicitation_timeout: Duration,
}

/// Ten years: longer than any process runs.
pub(crate) const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

impl Settings {
    pub(crate) const LOCAL: Self = Self {
        enabled: true,
        protocol: Protocol::Auto,
        connect_timeout: Duration::from_secs(60),
        list_timeout: Duration::from_secs(45),
        timeout: Duration::from_secs(300),
        max_timeout: Duration::from_secs(3600),
        keepalive_interval: None,
        idle_timeout: None,
        max_lifetime: None,
        lazy: false,
        max_concurrent: 64,
        max_message_bytes: 32 * 1024 * 1024,
        restart_notice: true,
        share: true,
        sampling: SamplingLimits::DEFAULT,
        elicitation: true,
        elicitation_timeout: Duration::from_secs(300),
    };

    /// A remote peer can vanish without a word, so it is asked for a sign of life.
    pub(crate) const REMOTE: Self = {
        let mut settings = Self::LOCAL;
        settings.keepalive_interval = Some(Duration::from_secs(180));
        settings
    };
}
