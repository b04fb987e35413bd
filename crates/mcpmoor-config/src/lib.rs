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

pub mod dialect;
pub mod entry;
pub mod load;
pub mod problem;
pub mod resolve;
pub mod server;
pub mod store;
#[cfg(test)]
mod tests;
pub mod text;
pub mod trace;
pub mod tree;

pub use dialect::Dialect;
pub use load::{Config, ConfigWarning, Definition, Input, PortableConfig, Project, Snapshot};
pub use resolve::{
    Assertion, ClientAuth, ClientCert, IdentityProvider, Launch, OAuthSettings, Proxy, Remote,
    ResolveContext, Resolved, Target, Untrusted, Verify,
};
pub use server::{
    MAX_DURATION, OAuth, OAuthFlow, Protocol, SamplingLimits, SamplingSettings, ServerConfig,
    Settings, UnsetVariables,
};
pub use text::file::read as read_file;

/// Makes a property test try the same cases in every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};

    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
