//! A set of named servers.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::{env, fmt, io};

use mcpmoor_wire::error::{Error, Result};
use mcpmoor_wire::redact;

use super::definition::Definition;
use super::document::{Document, FILE_EXAMPLE};
use super::logins::LoginIndex;
use crate::dialect::Dialect;
use crate::problem::{Problem, located, quoted};
use crate::server::ServerConfig;
use crate::store::Dirs;
use crate::text::{self, file};
use crate::tree::{Syntax, jsonc};

/// Named servers, read from files or put together in code.
///
/// Our own file is JSON with comments, and those of other hosts are read in their [`Dialect`]. Only
/// a fault in the file as a whole stops it from loading: a bad entry fails that server alone, when
/// it is [asked for](Self::get). Variables are kept as they are written until a server is started.
///
/// ```
/// use mcpmoor::{Config, ServerConfig};
///
/// let mut config: Config = r#"{
///     "mcpServers": {
///         "time": { "command": "uvx", "args": ["mcp-server-time"] },
///         "broken": { "url": "ftp://example.com" }, // fails alone
///     }
/// }"#
/// .parse()?;
/// config.insert("tickets", ServerConfig::http("https://tickets.example.com/mcp"));
///
/// assert!(config.names().eq(["time", "broken", "tickets"]));
/// assert!(config.get("time").unwrap().is_ok());
/// assert!(config.get("broken").unwrap().is_err());
/// # Ok::<(), mcpmoor::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Config {
    order: Vec<String>,
    entries: HashMap<String, Result<ServerConfig>>,
    definitions: HashMap<String, Arc<Definition>>,
    warnings: Vec<ConfigWarning>,
    logins: LoginIndex,
    /// Entries that are part of their host and no servers, each with the reason.
    #[doc(hidden)]
    pub internal: Vec<(String, &'static str)>,
}

impl Config {
    /// A configuration with no servers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads a file of ours or of another host's, whose dialect its path or else its shape tells.
    /// Relative paths in its entries start at the file's directory.
    ///
    /// `/dev/stdin` and the shell's `<(…)` are read too, for at most 10 seconds.
    ///
    /// # Errors
    ///
    /// The file cannot be read, cannot be parsed, is of the wrong shape, or is of a newer format.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::from_contents(path, text::read_file_or_stream(path), None)
    }

    /// Like [`load`](Self::load), for a file whose dialect is known.
    ///
    /// # Errors
    ///
    /// As for [`load`](Self::load).
    pub fn load_as(path: impl AsRef<Path>, dialect: Dialect) -> Result<Self> {
        let path = path.as_ref();
        Self::from_contents(path, text::read_file_or_stream(path), Some(dialect))
    }

    /// Reads the [user's file](Self::user_file), or gives an empty configuration if there is none.
    /// A project's file can start programs, so it is left to [`discover`](Self::discover).
    ///
    /// # Errors
    ///
    /// As for [`load`](Self::load).
    pub fn load_default() -> Result<Self> {
        Self::user_file().map_or_else(|| Ok(Self::new()), |path| Self::load_if_present(&path))
    }

    /// Where the user's `mcpmoor.json` belongs, whether or not it exists: in `MCPMOOR_HOME`, or
    /// else in the platform's configuration directory. `None` for an account with no home.
    pub fn user_file() -> Option<PathBuf> {
        Dirs::locate().map(|dirs| dirs.config.join("mcpmoor.json"))
    }

    /// Adds the servers of `other`. One with a name that is already here replaces the whole
    /// entry, and keeps its place in the order.
    pub fn merge(&mut self, mut other: Self) -> &mut Self {
        self.drop_warnings(|server| other.entries.contains_key(server));
        for name in other.order {
            if let Some(entry) = other.entries.remove(&name) {
                let definition = other.definitions.remove(&name);
                self.put(name, entry, definition);
            }
        }
        self.warnings.append(&mut other.warnings);
        self.internal.append(&mut other.internal);
        self
    }

    /// Adds a server, or replaces the one of that name.
    pub fn insert(&mut self, name: impl Into<String>, server: ServerConfig) -> &mut Self {
        let name = name.into();
        self.drop_warnings(|server| server == name);
        self.put(name, Ok(server), None);
        self
    }

    /// The names of all servers, disabled and bad ones too, in the order that they were written.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        self.order.iter().map(String::as_str)
    }

    /// The entry of that name. A bad one is an error of kind [`Config`](mcpmoor_wire::error::ErrorKind::Config)
    /// that gives the file, line and key, with the likely fix as its [hint](Error::hint).
    pub fn get(&self, name: &str) -> Option<Result<&ServerConfig>> {
        self.entries.get(name).map(|entry| entry.as_ref().map_err(Error::clone))
    }

    /// How the entry of that name is written, and where. `None` for a bad one, and for one that
    /// was made in code.
    #[doc(hidden)]
    pub fn definition(&self, name: &str) -> Option<&Definition> {
        self.definitions.get(name).map(Arc::as_ref)
    }

    /// Keeps only the servers whose names pass the test, and the warnings about them.
    pub fn retain(&mut self, mut keep: impl FnMut(&str) -> bool) {
        let Self { order, entries, definitions, warnings, .. } = self;
        for name in order.extract_if(.., |name| !keep(name)) {
            entries.remove(&name);
            definitions.remove(&name);
        }
        warnings.retain(|warning| warning.server().is_none_or(|name| entries.contains_key(name)));
    }

    /// What looked wrong but did not stop anything, such as a misspelt key.
    pub fn warnings(&self) -> &[ConfigWarning] {
        &self.warnings
    }

    pub(crate) fn warn(&mut self, warning: ConfigWarning) {
        self.warnings.push(warning);
    }

    /// Makes a directory the workspace of every entry.
    pub(crate) fn of_project(mut self, directory: &Path) -> Self {
        for server in self.entries.values_mut().flatten() {
            server.project = Some(directory.to_owned());
        }
        self
    }

    pub(crate) fn put(
        &mut self,
        name: String,
        entry: Result<ServerConfig>,
        definition: Option<Arc<Definition>>,
    ) {
        match definition {
            Some(definition) => self.definitions.insert(name.clone(), definition),
            None => self.definitions.remove(&name),
        };
        if self.entries.insert(name.clone(), entry).is_none() {
            self.order.push(name.clone());
        }
        self.logins.note(&name, &mut self.entries);
    }

    fn drop_warnings(&mut self, about: impl Fn(&str) -> bool) {
        self.warnings.retain(|warning| !warning.server().is_some_and(&about));
    }

    pub(crate) fn load_if_present(path: &Path) -> Result<Self> {
        match file::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::new()),
            contents => Self::from_contents(path, contents, Some(Dialect::Mcpmoor)),
        }
    }

    pub(crate) fn from_contents(
        path: &Path,
        contents: io::Result<Vec<u8>>,
        dialect: Option<Dialect>,
    ) -> Result<Self> {
        contents
            .map_err(|error| {
                let cause = format!("cannot read the configuration: {}", file::describe(&error));
                Problem::new(cause, format!("name a JSON file such as {FILE_EXAMPLE}"))
            })
            .and_then(|bytes| Document::of_file(&text::decode(&bytes)?, path, dialect))
            .and_then(|document| document.read_file(path, env::current_dir().ok().as_deref()))
            .map_err(|problem| problem.into_error(Some(&path.display().to_string())))
    }
}

impl FromStr for Config {
    type Err = Error;

    /// Reads the text of a file of ours. Relative paths in its entries start at the workspace.
    fn from_str(text: &str) -> Result<Self> {
        jsonc::parse(&text::tidy(text))
            .map(|root| Document::new(root, Syntax::Json, None, Some(Dialect::Mcpmoor)))
            .and_then(|document| document.read(Location::default()))
            .map_err(|problem| problem.into_error(None))
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map()
            .entries(self.names().filter_map(|name| self.entries.get_key_value(name)))
            .finish()
    }
}

/// Where a text came from.
#[derive(Clone, Copy, Default)]
pub struct Location<'a> {
    /// As the user named it.
    pub(crate) file: Option<&'a str>,
    /// Absolute; `None` for a pipe.
    pub(crate) path: Option<&'a Path>,
    /// Where relative paths start.
    pub(crate) directory: Option<&'a Path>,
    /// The project that the file belongs to.
    pub(crate) project: Option<&'a Path>,
    /// The project that servers are wanted for, from a file that has those of many.
    pub(crate) workspace: Option<&'a Path>,
}

/// Something in a configuration that looks wrong but stops nothing.
///
/// `Display` gives the server, the file, the line and the cause.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConfigWarning {
    server: Option<String>,
    located: String,
    message: String,
}

impl ConfigWarning {
    pub(crate) fn new(
        server: Option<&str>,
        location: Location<'_>,
        line: usize,
        text: &str,
    ) -> Self {
        let located = redact::patterns(&located(location.file, Some(line), text));
        Self { server: server.map(str::to_owned), located, message: redact::patterns(text) }
    }

    pub(crate) fn general(text: &str) -> Self {
        let located = redact::patterns(text);
        Self { server: None, message: located.clone(), located }
    }

    /// What looks wrong, without the server, the file and the line.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The server's name, unless the warning is about the file as a whole.
    pub fn server(&self) -> Option<&str> {
        self.server.as_deref()
    }
}

impl fmt::Display for ConfigWarning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(server) = self.server() {
            write!(f, "server {}: ", quoted(server))?;
        }
        f.write_str(&self.located)
    }
}
