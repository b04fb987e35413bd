//! Configuration: entries as they are written, and as they are resolved for one attempt.

mod resolved;
mod settings;

pub(crate) use resolved::{ClientCert, Launch, Proxy, Remote, Resolved, Target, Verify};
pub use settings::Protocol;
pub(crate) use settings::{LONGEST, Settings};
