//! Stops calls from piling up on a connection that is there but does not work.
//!
//! ```text
//! Closed --3 failures in a row--> Open --60 s, then one call--> Trial
//!    ^                             ^-----------it fails-----------|
//!    +----------------------any call is answered------------------+
//! ```

use std::time::Duration;

use tokio::time::Instant;

use super::HealthSignal;

const FAILURES_TO_OPEN: u8 = 3;
pub(crate) const OPEN_FOR: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy)]
pub(super) enum Breaker {
    Closed { failures: u8 },
    Open { until: Instant },
    Trial,
}

/// The breaker's permit for one call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct BreakerPermit {
    trial: bool,
}

impl Breaker {
    pub(super) const CLOSED: Self = Self::Closed { failures: 0 };

    /// Lets a call through, or says how long it will be until one is.
    pub(super) fn admit(&mut self, now: Instant) -> Result<BreakerPermit, Duration> {
        match *self {
            Self::Closed { .. } => Ok(BreakerPermit { trial: false }),
            Self::Open { until } if now >= until => {
                *self = Self::Trial;
                Ok(BreakerPermit { trial: true })
            }
            Self::Open { until } => Err(until - now),
            Self::Trial => Err(Duration::ZERO),
        }
    }

    /// Says whether this call opened it.
    pub(super) fn record(
        &mut self,
        permit: BreakerPermit,
        signal: HealthSignal,
        now: Instant,
    ) -> bool {
        let was_open = matches!(self, Self::Open { .. });
        let opened = Self::Open { until: now + OPEN_FOR };
        *self = match (*self, signal) {
            (_, HealthSignal::Answered) => Self::CLOSED,
            (Self::Closed { failures }, HealthSignal::Failed)
                if failures + 1 < FAILURES_TO_OPEN =>
            {
                Self::Closed { failures: failures + 1 }
            }
            (Self::Closed { .. }, HealthSignal::Failed) => opened,
            (Self::Trial, HealthSignal::Failed) if permit.trial => opened,
            // The trial showed nothing, so the next call takes its place.
            (Self::Trial, HealthSignal::Doubtful | HealthSignal::Neutral) if permit.trial => {
                Self::Open { until: now }
            }
            (unchanged @ (Self::Closed { .. } | Self::Open { .. } | Self::Trial), _) => unchanged,
        };
        signal == HealthSignal::Failed && !was_open && matches!(self, Self::Open { .. })
    }
}
