//! Stage 6: an entry becomes concrete for one attempt to connect. Nothing before this stage expands
//! a variable or reads a file that an entry names.

mod ancestry;
mod context;
pub mod inherit;
mod live;
mod local;
mod oauth;
mod remote;
mod resolved;
mod resolver;
mod untrusted;

use std::collections::BTreeMap;

use mcpmoor_wire::error::Result;
use mcpmoor_wire::redact::Secrets;

pub use self::context::ResolveContext;
pub use self::oauth::{Assertion, ClientAuth, IdentityProvider, OAuthSettings};
pub use self::resolved::{ClientCert, Launch, Proxy, Remote, Resolved, Target, Verify};
use self::resolver::Resolver;
pub use self::resolver::is_common_value;
pub use self::untrusted::Untrusted;
use crate::server::ServerConfig;

#[doc(hidden)]
impl ServerConfig {
    /// The inputs of one attempt, from the variables and files as they are now.
    ///
    /// A fault in the entry is a permanent error of kind `Config`. A live endpoint that is not
    /// there is of kind `Unavailable`, and worth trying again.
    pub fn resolve(&self, server: &str, resolve_context: &ResolveContext) -> Result<Resolved> {
        let mut resolver = Resolver {
            entry: self,
            server,
            resolve_context,
            environment: resolve_context.environment(),
            from_file: BTreeMap::new(),
            unshared: BTreeMap::new(),
            secrets: Secrets::default(),
        };
        resolver.run().map_err(|error| error.with_server(server).redact(&resolver.secrets))
    }
}
