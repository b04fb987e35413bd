//! The care of one ready connection: when to probe it, when to give up on it, when to recycle it.
//!
//! ```text
//! Trusted --timeout, clock jump--> Suspect --quiet--> Probing --silence--> Silent --quiet--> dead
//!    |------------------keepalive due--------------------^
//!    ^------------------any message from the server, in any state
//! ```
//!
//! "Quiet" means that no call is in flight, since a server may answer nothing while it works on
//! one. Under calls that never let up, waiting for quiet ends after one `timeout`.
//!
//! A machine's sleep often kills a connection without a word. The calls that come after one wait
//! for the probe, because on a dead connection they would time out with their outcome unknown.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::breaker::{Breaker, Pass};
use super::{Hold, Verdict};
use crate::config::Settings;

/// The time of day gaining this much on the runtime's clock means that the machine slept.
const CLOCK_JUMP: Duration = Duration::from_secs(10);

/// A connection is not recycled before the call that it was opened for has had its chance.
const FIRST_CALL: Duration = Duration::from_secs(1);

/// Both clocks, read together.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Clocks {
    pub(crate) now: Instant,
    pub(crate) wall: SystemTime,
}

/// What a ready connection needs next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Care {
    /// `is_urgent` if calls are waiting for its outcome.
    Probe {
        is_urgent: bool,
    },
    /// The probe met silence, and nothing has been heard since.
    GiveUp,
    Rest {
        until: Option<Instant>,
    },
}

/// What the end of a call brought about.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Aftermath {
    /// The driver is to ask for [`Care`] now.
    pub(crate) needs_care: bool,
    pub(crate) opened_breaker: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Health {
    Trusted,
    Suspect { since: Instant },
    Probing,
    Silent { since: Instant },
}

#[derive(Debug)]
pub(super) struct Live {
    pub(super) since: Instant,
    /// When the latest call ended.
    last_call: Option<Instant>,
    last_probe: Instant,
    in_flight: usize,
    health: Health,
    /// The machine has slept, and the server has not been heard from since.
    slept: bool,
    breaker: Breaker,
    clocks: Clocks,
}

impl Live {
    pub(super) fn new(clocks: Clocks) -> Self {
        Self {
            since: clocks.now,
            last_call: None,
            last_probe: clocks.now,
            in_flight: 0,
            health: Health::Trusted,
            slept: false,
            breaker: Breaker::CLOSED,
            clocks,
        }
    }

    pub(super) fn admit(&mut self, clocks: Clocks) -> Result<Pass, Hold> {
        self.notice_sleep(clocks);
        if self.slept && self.in_flight == 0 {
            return Err(Hold::Wait);
        }
        let pass = self.breaker.admit(clocks.now);
        pass.inspect(|_| self.in_flight += 1).map_err(|next_trial| Hold::Breaker { next_trial })
    }

    pub(super) fn has_slept(&self) -> bool {
        self.slept
    }

    pub(super) fn finish(&mut self, pass: Pass, verdict: Verdict, now: Instant) -> Aftermath {
        self.in_flight -= 1;
        self.last_call = Some(now);
        let opened_breaker = self.breaker.record(pass, verdict, now);
        if matches!(verdict, Verdict::Failed | Verdict::Doubtful) {
            self.suspect(now);
        }
        let needs_care = matches!(self.health, Health::Suspect { .. } | Health::Silent { .. });
        Aftermath { needs_care, opened_breaker }
    }

    pub(super) fn suspect(&mut self, now: Instant) {
        if self.health == Health::Trusted {
            self.health = Health::Suspect { since: now };
        }
    }

    /// `heard` is when the server last sent anything.
    pub(super) fn care(&mut self, settings: &Settings, clocks: Clocks, heard: Instant) -> Care {
        let now = clocks.now;
        self.notice_sleep(clocks);
        if matches!(self.health, Health::Suspect { since } | Health::Silent { since } if heard > since)
        {
            (self.health, self.slept) = (Health::Trusted, false);
        }
        let quiet = self.in_flight == 0;
        let due = match self.health {
            Health::Probing => None,
            Health::Suspect { .. } | Health::Silent { .. } if quiet => Some(now),
            Health::Suspect { since } | Health::Silent { since } => {
                Some(since.max(self.last_probe) + settings.timeout)
            }
            Health::Trusted => {
                let traffic = if quiet { heard.max(self.last_probe) } else { now };
                settings.keepalive_interval.map(|interval| traffic + interval)
            }
        };
        match (self.health, due) {
            (Health::Silent { .. }, Some(due)) if due <= now => Care::GiveUp,
            (_, Some(due)) if due <= now => {
                (self.health, self.last_probe) = (Health::Probing, now);
                Care::Probe { is_urgent: self.slept }
            }
            _ => Care::Rest {
                until: due.into_iter().chain(self.next_recycling(settings, now)).min(),
            },
        }
    }

    pub(super) fn probed(&mut self, alive: bool, now: Instant) {
        self.health =
            if alive { Health::Trusted } else { Health::Silent { since: self.last_probe } };
        self.last_probe = now;
        self.slept &= !alive;
    }

    /// Whether the server has been idle, or alive, for long enough. Never during a call.
    pub(super) fn is_spent(&self, settings: &Settings, now: Instant) -> bool {
        self.in_flight == 0 && self.next_recycling(settings, now).is_some_and(|at| at <= now)
    }

    fn next_recycling(&self, settings: &Settings, now: Instant) -> Option<Instant> {
        let quiet = self.in_flight == 0;
        let idle_since = if quiet { self.last_call.unwrap_or(self.since) } else { now };
        let idle = settings.idle_timeout.map(|idle| idle_since + idle);
        // Past its lifetime, the end of the last call in flight is what recycles it.
        let old =
            settings.max_lifetime.map(|life| self.since + life).filter(|at| quiet || *at > now);
        let at = idle.into_iter().chain(old).min()?;
        Some(if self.last_call.is_none() { at.max(self.since + FIRST_CALL) } else { at })
    }

    fn notice_sleep(&mut self, clocks: Clocks) {
        let before = std::mem::replace(&mut self.clocks, clocks);
        let by_wall = clocks.wall.duration_since(before.wall).unwrap_or_default();
        if by_wall > (clocks.now - before.now) + CLOCK_JUMP {
            self.slept = true;
            self.suspect(clocks.now);
        }
    }
}
