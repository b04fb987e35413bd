//! Configuration: entries as they are written, and as they are resolved for one attempt.
//!
//! A file becomes text ([`source`]), a tree that knows its lines ([`jsonc`], [`tree`]), and then
//! one [`ServerConfig`] per entry ([`entry`], [`keys`]). Up to there nothing depends on the
//! environment. Variables, paths and secrets become concrete only in [`resolve`].

mod asks;
mod dotenv;
mod entry;
mod file;
mod inherit;
mod jsonc;
mod keys;
mod lineage;
mod live;
mod local;
mod oauth;
mod patterns;
mod remote;
mod resolve;
mod resolved;
mod server;
mod settings;
mod source;
mod surroundings;
#[cfg(test)]
mod tests;
mod tree;
mod variables;

pub use asks::SamplingLimits;
pub use file::{Config, ConfigWarning};
pub(crate) use oauth::OAuthSettings;
#[cfg(feature = "oauth")]
pub(crate) use oauth::{Assertion, ClientAuth, IdentityProvider};
pub use oauth::{OAuth, OAuthFlow};
pub(crate) use resolved::{ClientCert, Launch, Proxy, Remote, Resolved, Target, Verify};
pub use server::ServerConfig;
pub use settings::Protocol;
pub(crate) use settings::{LONGEST, Settings};
#[cfg(feature = "oauth")]
pub(crate) use source::read as read_file;
pub(crate) use surroundings::Surroundings;
