//! Whether a failed request is sent again. This is the rule that keeps a call from running twice.

use std::time::Duration;

use crate::error::{Delivery, Error, ErrorKind};
use crate::wire::code;

/// A connection that dies before every request, time after time, is the backoff's business.
const MOST_UNSENT_RESENDS: u8 = 3;

/// The longest `Retry-After` that a call sits out. Beyond it the caller would rather know.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Resend {
    No,
    After(Duration),
    /// The routing headers came from a schema that has since changed.
    AfterListing,
}

/// What has happened to one call so far.
#[derive(Debug, Default)]
pub(crate) struct History {
    unsent: u8,
    refused: bool,
    relisted: bool,
    cut_off: bool,
}

impl History {
    /// `harmless` says whether running twice does no harm; it is asked only when that matters.
    pub(crate) fn decide(&mut self, error: &Error, harmless: impl FnOnce() -> bool) -> Resend {
        let once = |used: &mut bool| !std::mem::replace(used, true);
        let lost = matches!(error.kind(), ErrorKind::Disconnected | ErrorKind::Unavailable);
        let delay = error.retry_after().unwrap_or_default();
        let again = match error.delivery() {
            // The server checks the headers before it runs anything.
            Delivery::Answered if error.rpc_code() == Some(code::HEADER_MISMATCH) => {
                return if once(&mut self.relisted) { Resend::AfterListing } else { Resend::No };
            }
            Delivery::Answered => false,
            Delivery::Unknown => lost && harmless() && once(&mut self.cut_off),
            // A forgotten session, a credential that may have been rotated, or a plea to slow down.
            Delivery::NotSent if error.http_status().is_some() => {
                let mendable =
                    lost || error.kind() == ErrorKind::LoginNeeded || error.retry_after().is_some();
                mendable && once(&mut self.refused)
            }
            Delivery::NotSent => {
                self.unsent += 1;
                lost && self.unsent <= MOST_UNSENT_RESENDS
            }
        };
        if again && delay <= LONGEST_RETRY_AFTER { Resend::After(delay) } else { Resend::No }
    }

    /// The delivery of the whole call, given that of its last request.
    pub(crate) fn delivery(&self, last: Delivery) -> Delivery {
        if self.cut_off && last == Delivery::NotSent { Delivery::Unknown } else { last }
    }
}
