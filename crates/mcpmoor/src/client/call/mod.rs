//! The path of one request, all of it in the caller's own task.
//!
//! ```text
//! send -> interceptors -> execute { permit -> session } -> resend, or the result
//! ```

#[cfg(feature = "gateway")]
mod delegated;
mod execute;
mod operations;
mod permit;
mod ready;
mod send;

#[cfg(feature = "gateway")]
pub(super) use self::delegated::serve_delegated;
pub(super) use self::execute::{Operation, OperationContext, execute};
pub use self::operations::Subscription;
pub(super) use self::operations::{list, set_log_level, subscribe};
pub(super) use self::ready::{attempt_once, ready, tools};
#[cfg(feature = "gateway")]
pub(crate) use self::send::CallOutcome;
pub(super) use self::send::{own_call, send};
