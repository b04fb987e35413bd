//! What every test of the library starts from.

use mcpmoor::{Client, Host, Result, ServerConfig};
use mcpmoor_testkit::{CommandLine, Sandbox};

/// A host whose files lie in a temporary directory of its own. Keep it until the test ends.
pub struct Home {
    pub host: Host,
    pub files: Sandbox,
}

impl Home {
    pub fn new() -> Self {
        let files = Sandbox::new();
        Self { host: Host::new().home(files.home()).workspace(files.path()), files }
    }

    /// Connects to a server under the name `peer`.
    pub async fn connect(&self, server: ServerConfig) -> Result<Client> {
        Client::connect_with("peer", server, &self.host).await
    }
}

/// The entry that starts a local server.
pub fn local(command: &CommandLine) -> ServerConfig {
    ServerConfig::stdio(&command.program, &command.args)
}
