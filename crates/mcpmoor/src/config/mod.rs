//! Configuration: entries as they are written, and as they are resolved for one attempt.
//!
//! A file becomes text ([`source`]), a tree that knows its lines ([`syntax`], [`tree`]), entries in
//! our own format ([`document`], [`dialect`]), and then one [`ServerConfig`] each ([`entry`],
//! [`keys`]). Up to there nothing depends on the environment. Variables, paths and secrets become
//! concrete only in [`resolve`]. [`setup`] changes files.

mod asks;
mod compose;
mod definition;
mod dialect;
mod document;
mod dotenv;
mod entry;
mod file;
mod inherit;
mod jsonc;
mod keys;
mod lineage;
mod lints;
mod live;
mod local;
mod mask;
mod normal;
mod oauth;
mod patterns;
mod remote;
mod resolve;
mod resolve_context;
mod resolved;
mod server;
mod settings;
pub(crate) mod setup;
mod source;
mod syntax;
#[cfg(test)]
mod tests;
mod toml;
mod tree;
mod untrusted;
mod variables;
mod yaml;

pub use asks::SamplingLimits;
pub use definition::{Definition, Input};
pub use dialect::Dialect;
pub use file::{Config, ConfigWarning};
pub(crate) use oauth::OAuthSettings;
#[cfg(feature = "oauth")]
pub(crate) use oauth::{Assertion, ClientAuth, IdentityProvider};
pub use oauth::{OAuth, OAuthFlow};
pub(crate) use resolve_context::ResolveContext;
pub(crate) use resolved::{ClientCert, Launch, Proxy, Remote, Resolved, Target, Verify};
pub use server::ServerConfig;
pub(crate) use server::portable::PortableConfig;
pub(crate) use settings::{MAX_DURATION, Settings};
pub use settings::{Protocol, UnsetVariables};
pub(crate) use source::read as read_file;
pub(crate) use untrusted::Untrusted;
