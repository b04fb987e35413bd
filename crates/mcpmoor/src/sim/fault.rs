//! What can go wrong with one request.

use std::time::Duration;

use fastrand::Rng;

use super::front_end::FrontEnd;
use super::{FOREVER, millis, secs};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fault {
    /// It runs, and is answered after this long, even if it has been cancelled.
    Late(Duration),
    /// It runs, and reports progress once a second, this many times.
    Progress(u32),
    /// It runs, and is never answered.
    Ignore,
    /// It is answered with this JSON-RPC error, and does not run.
    Reject(i64),
    AnswerTwice,
    /// The answer is followed by a notice that the tools have changed.
    Echo,
    CrashBefore,
    CrashAfter,
    CrashInReply,
    CrashOnceAnswered,
    /// It runs, and then the process, or the path to a remote server, stands still.
    Freeze(Duration),
    /// It runs, and the stream that would carry its answer breaks.
    Cut,

    // The rest happen only over HTTP.
    Unreachable,
    SlowToConnect(Duration),
    /// A pooled connection turns out to be closed, before or after it has taken the body.
    Stale {
        taken: bool,
    },
    /// A proxy answers with any status, before or after passing the request on.
    FrontEnd(FrontEnd),
    /// 429, with this many seconds as `Retry-After`.
    Throttle(u64),
    ForgetSessions,
}

impl Fault {
    pub(super) fn random(random: &mut Rng, remote: bool) -> Self {
        let time = millis(random.u64(1..12_000));
        match random.u8(..if remote { 27 } else { 13 }) {
            0 | 1 => Self::Late(time),
            2 => Self::Progress(random.u32(1..12)),
            3 => Self::Ignore,
            4 => Self::Reject(-32603),
            5 => Self::AnswerTwice,
            6 => Self::Echo,
            7 => Self::CrashBefore,
            8 => Self::CrashAfter,
            9 => Self::CrashInReply,
            10 => Self::CrashOnceAnswered,
            11 => Self::Freeze(random_pause(random)),
            12..=14 => Self::Cut,
            15 => Self::Unreachable,
            16 => Self::SlowToConnect(time),
            17 => Self::Stale { taken: random.bool() },
            18..=23 => Self::FrontEnd(FrontEnd::random(random)),
            24 => Self::Throttle(random.u64(..8)),
            _ => Self::ForgetSessions,
        }
    }
}

pub(super) fn random_pause(random: &mut Rng) -> Duration {
    if random.u8(..3) == 0 { FOREVER } else { secs(random.u64(1..20)) }
}
