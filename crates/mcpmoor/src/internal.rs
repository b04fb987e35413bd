//! What the `mcpmoor` command needs and a host does not.
//!
//! **This is not part of the API.** Any release may change or remove any of it, which is why the
//! command depends on one exact version of this crate. An item that hosts turn out to need moves
//! to the crate's root.

pub use crate::client::{Checkup, Step};
pub use crate::config::setup::{
    Action, Change, ConfigFile, Installation, Launcher, Project, Snapshot,
};
pub use crate::config::{Definition, Input};
pub use crate::daemon::{Daemon, DaemonStatus, SharedServer};
pub use crate::trace::Stage;
pub use crate::wire::suggest::nearest;
use crate::{Config, Dialect, Result, ServerConfig};

/// How an entry is written, and where. `None` for a bad one, and for one that was made in code.
pub fn definition<'a>(config: &'a Config, name: &str) -> Option<&'a Definition> {
    config.definition(name)
}

/// The entry for a URL that was given in place of a name. Its login is the URL's own.
pub fn bare_url(url: &str) -> ServerConfig {
    ServerConfig::bare_url(url)
}

/// Reads servers as READMEs give them. `name` is given to a text's only server, or else picks one.
pub fn read_snippet(
    text: impl AsRef<[u8]>,
    name: Option<&str>,
    dialect: Option<Dialect>,
) -> Result<Config> {
    Config::from_snippet(text, name, dialect)
}

/// The dialects of other hosts.
pub fn host_dialects() -> impl Iterator<Item = Dialect> {
    Dialect::hosts()
}

/// JSON of the same value, with escapes for the characters that a reader would not see.
pub fn show_invisible(json: &str) -> String {
    crate::wire::show_invisible(json)
}
