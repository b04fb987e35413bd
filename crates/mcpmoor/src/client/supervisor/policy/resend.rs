//! Whether a failed request is sent again. This is the rule that keeps a call from running twice.

use std::time::Duration;

use crate::error::{Delivery, Error, ErrorKind};
use crate::wire::code;
use crate::wire::model::List;

/// A connection that dies before every request, time after time, is the backoff's business.
const MAX_UNSENT_RESENDS: u8 = 3;

/// The longest `Retry-After` that a call sits out. Beyond it the caller would rather know.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(30);

/// Whether a request of this method can be made twice with no harm. For `tools/call` that depends
/// on the tool.
pub fn is_harmless_method(method: &str) -> bool {
    const READS: [&str; 5] =
        ["resources/read", "prompts/get", "completion/complete", "ping", "server/discover"];
    const SETTERS: [&str; 4] =
        ["initialize", "logging/setLevel", "resources/subscribe", "resources/unsubscribe"];
    READS.contains(&method)
        || SETTERS.contains(&method)
        || List::ALL.iter().any(|list| list.method() == method)
}

/// What becomes of a request that failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Resend {
    /// It fails.
    No,
    /// It is sent again after this pause.
    After(Duration),
    /// The routing headers came from a schema that has since changed.
    AfterListing,
}

/// What has happened to one call so far.
#[derive(Debug, Default)]
pub struct ResendState {
    unsent: u8,
    refused: bool,
    relisted: bool,
    cut_off: bool,
}

impl ResendState {
    /// `harmless` says whether running twice does no harm; it is asked only when that matters.
    pub fn decide(&mut self, error: &Error, harmless: impl FnOnce() -> bool) -> Resend {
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
            // An expired session, a credential that may have been rotated, or a rate limit.
            Delivery::NotSent if error.http_status().is_some() => {
                let is_retryable =
                    lost || error.kind() == ErrorKind::LoginNeeded || error.retry_after().is_some();
                is_retryable && once(&mut self.refused)
            }
            Delivery::NotSent => {
                self.unsent += 1;
                lost && self.unsent <= MAX_UNSENT_RESENDS
            }
        };
        if again && delay <= MAX_RETRY_AFTER { Resend::After(delay) } else { Resend::No }
    }

    /// The delivery of the whole call, given that of its last request.
    pub fn delivery(&self, last: Delivery) -> Delivery {
        if self.cut_off && last == Delivery::NotSent { Delivery::Unknown } else { last }
    }

    /// The failure of the whole call, given that of its last request. If the call may have run, the
    /// error says so. `call` is its tool, or else its method.
    pub fn conclude(&self, error: Error, call: &str) -> Error {
        let delivery = self.delivery(error.delivery());
        let error = error.with_delivery(delivery);
        if delivery != Delivery::Unknown || error.kind() == ErrorKind::Timeout {
            return error;
        }
        let error = error.reword(|cause| format!("{cause}; `{call}` may or may not have run"));
        match error.hint() {
            Some(_) => error,
            None => error.with_hint("check whether it took effect before you repeat it"),
        }
    }
}
