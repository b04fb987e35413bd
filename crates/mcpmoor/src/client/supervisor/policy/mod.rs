//! The decisions of supervision. Everything here takes events, the time and a seed, and returns
//! what to do; nothing here waits, reads a clock or touches a connection.

mod backoff;
mod breaker;
mod health;
mod lifecycle;
mod pacer;
mod resend;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub(crate) use breaker::{BreakerPermit, OPEN_FOR};
pub(crate) use health::{CallEffects, Clocks, HealthAction};
pub(crate) use lifecycle::{DriverAction, Lifecycle, MAX_ATTEMPT_WAIT};
pub(crate) use pacer::Pacer;
pub use resend::{Resend, ResendState, is_harmless_method};

use crate::error::{Delivery, Error, ErrorKind};

/// What the end of a call says about its connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum HealthSignal {
    /// The server answered, if only with an error.
    Answered,
    /// The transport failed, or the server let all of its `timeout` pass.
    Failed,
    /// Worth a probe, but not counted by the breaker: the caller gave up before the server's
    /// `timeout`, or an HTTP status may be about this call alone.
    Doubtful,
    Neutral,
}

impl HealthSignal {
    /// `had_full_time` is false if the caller shortened the deadline or our queue used it up.
    pub(crate) fn of(error: &Error, had_full_time: bool) -> Self {
        let status = error.http_status();
        match (error.delivery(), error.kind()) {
            (Delivery::Answered, _) => Self::Answered,
            (_, ErrorKind::Http) if matches!(status, Some(300..400)) => Self::Doubtful,
            (Delivery::Unknown, ErrorKind::Http) if matches!(status, Some(400..500)) => {
                Self::Doubtful
            }
            (_, ErrorKind::Timeout) if !had_full_time => Self::Doubtful,
            (Delivery::Unknown, _)
            | (_, ErrorKind::Timeout | ErrorKind::Disconnected | ErrorKind::Unavailable) => {
                Self::Failed
            }
            (Delivery::NotSent, _) => Self::Neutral,
        }
    }
}

/// Why a caller cannot go ahead.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum NotReady {
    /// An attempt or a probe is running or due soon: wait for a change and ask again.
    Wait,
    Down {
        next_attempt: Option<Duration>,
    },
    Breaker {
        next_trial: Duration,
    },
    Disabled,
    Closed,
}
