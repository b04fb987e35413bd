//! Configuration: entries as they are written, and as they are resolved for one attempt.
//!
//! A file becomes text (`source`), a tree that knows its lines (`syntax`, `tree`), entries in
//! our own format (`document`, `dialect`), and then one [`ServerConfig`] each (`entry`,
//! `keys`). Up to there nothing depends on the environment. Variables, paths and secrets become
//! concrete only in `resolve`.
//!
//! This crate is a part of `mcpmoor`. Only what that crate re-exports is a supported API, and of
//! that nothing marked `#[doc(hidden)]`. Any release may change the rest.

#![warn(unreachable_pub, clippy::print_stdout, clippy::print_stderr)]
#![allow(missing_debug_implementations, reason = "resolved entries hold secrets")]

mod asks;
mod compose;
pub mod definition;
pub mod dialect;
pub mod document;
mod dotenv;
pub mod entry;
mod file;
pub mod inherit;
pub mod jsonc;
mod keys;
mod lineage;
mod lints;
mod live;
mod local;
pub mod mask;
mod normal;
mod oauth;
pub mod patterns;
mod project;
mod remote;
mod resolve;
mod resolve_context;
mod resolved;
mod server;
mod settings;
mod snapshot;
pub mod source;
pub mod store;
pub mod syntax;
#[cfg(test)]
mod tests;
mod toml;
pub mod trace;
pub mod tree;
mod untrusted;
pub mod variables;
pub mod yaml;

pub use asks::{SamplingLimits, SamplingSettings};
pub use definition::{Definition, Input};
pub use dialect::Dialect;
pub use file::{Config, ConfigWarning, Place};
pub use oauth::OAuthSettings;
pub use oauth::{Assertion, ClientAuth, IdentityProvider};
pub use oauth::{OAuth, OAuthFlow};
pub use project::{OWN_FILE, Project, TrustRecord, homeless};
pub use resolve::is_common_value;
pub use resolve_context::ResolveContext;
pub use resolved::{ClientCert, Launch, Proxy, Remote, Resolved, Target, Verify};
pub use server::ServerConfig;
pub use server::portable::PortableConfig;
pub use settings::{MAX_DURATION, Settings};
pub use settings::{Protocol, UnsetVariables};
pub use snapshot::Snapshot;
pub use source::read as read_file;
pub use untrusted::Untrusted;

/// Makes a property test try the same cases in every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};

    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
