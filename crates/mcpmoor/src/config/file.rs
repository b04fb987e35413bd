//! A set of named servers, and the top level of the file that holds them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fmt, io};

use super::entry;
use super::server::ServerConfig;
use super::tree::{self, Member, Node, Problem, Reading, Value};
use super::{jsonc, source};
use crate::error::{Error, Result};
use crate::redact;
use crate::store::Dirs;

/// The newest format that this build reads.
const FORMAT_VERSION: usize = 1;

const SERVERS: &str = "mcpServers";
const TOP_KEYS: [&str; 3] = [SERVERS, "version", "$schema"];
const EXAMPLE: &str = r#"{"mcpServers": {"notes": {"command": "notes-mcp"}}}"#;

/// Named servers, read from files or put together in code.
///
/// A file is JSON with comments. Only a fault in the file as a whole stops it from loading: a bad
/// entry fails that server alone, when it is [asked for](Self::get). Variables are kept as they
/// are written until a server is started.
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
    warnings: Vec<ConfigWarning>,
}

impl Config {
    /// A configuration with no servers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads a file. Relative paths in its entries start at the file's directory.
    ///
    /// `/dev/stdin` and the shell's `<(…)` are read too, for at most 10 seconds.
    ///
    /// # Errors
    ///
    /// The file cannot be read, is not JSON, has no `mcpServers` object, or is of a newer format.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::from_contents(path, source::read_file_or_stream(path))
    }

    /// Reads the [user's file](Self::user_file), or gives an empty configuration if there is none.
    /// A project's file can start programs, so it is read only by [`load`](Self::load).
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
                self.put(name, entry);
            }
        }
        self.warnings.append(&mut other.warnings);
        self
    }

    /// Adds a server, or replaces the one of that name.
    pub fn insert(&mut self, name: impl Into<String>, server: ServerConfig) -> &mut Self {
        let name = name.into();
        self.drop_warnings(|server| server == name);
        self.put(name, Ok(server));
        self
    }

    /// The names of all servers, disabled and bad ones too, in the order that they were written.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        self.order.iter().map(String::as_str)
    }

    /// The entry of that name. A bad one is an error of kind [`Config`](crate::ErrorKind::Config)
    /// that gives the file, line and key, with the likely fix as its [hint](Error::hint).
    pub fn get(&self, name: &str) -> Option<Result<&ServerConfig>> {
        self.entries.get(name).map(|entry| entry.as_ref().map_err(Error::clone))
    }

    /// Keeps only the servers whose names pass the test, and the warnings about them.
    pub fn retain(&mut self, mut keep: impl FnMut(&str) -> bool) {
        let Self { order, entries, warnings } = self;
        for name in order.extract_if(.., |name| !keep(name)) {
            entries.remove(&name);
        }
        warnings.retain(|warning| warning.server().is_none_or(|name| entries.contains_key(name)));
    }

    /// What looked wrong but did not stop anything, such as a misspelt key.
    pub fn warnings(&self) -> &[ConfigWarning] {
        &self.warnings
    }

    fn put(&mut self, name: String, entry: Result<ServerConfig>) {
        if self.entries.insert(name.clone(), entry).is_none() {
            self.order.push(name);
        }
    }

    fn drop_warnings(&mut self, about: impl Fn(&str) -> bool) {
        self.warnings.retain(|warning| !warning.server().is_some_and(&about));
    }

    pub(super) fn load_if_present(path: &Path) -> Result<Self> {
        match source::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::new()),
            contents => Self::from_contents(path, contents),
        }
    }

    fn from_contents(path: &Path, contents: io::Result<Vec<u8>>) -> Result<Self> {
        let file = path.display().to_string();
        // Made absolute now, in case the host changes its directory later.
        let absolute = std::path::absolute(path).ok().filter(|_| !source::is_stream(path));
        let place =
            Place { file: Some(&file), directory: absolute.as_deref().and_then(Path::parent) };
        contents
            .map_err(|error| {
                let cause = format!("cannot read the configuration: {}", source::why(&error));
                Problem::new(cause, format!("name a JSON file such as {EXAMPLE}"))
            })
            .and_then(|bytes| Self::read(&source::decode(&bytes)?, place))
            .map_err(|problem| problem.into_error(place.file))
    }

    fn read(text: &str, place: Place<'_>) -> Reading<Self> {
        let mut config = Self::new();
        let Some(root) = jsonc::parse(text)? else {
            // A failed export or `<(command)` leaves just this, so it does not pass in silence.
            config.warnings.push(ConfigWarning::new(None, place, 1, "the file is empty"));
            return Ok(config);
        };
        let members = root.members(EXAMPLE)?;
        if let Some(version) = root.member("version") {
            check_version(&version.node)?;
        }
        let is = |member: &Member, key| tree::same_word(&member.name, key);
        let mut maps = members.iter().filter(|member| is(member, SERVERS));
        let mut strays = members.iter().filter(|member| {
            !TOP_KEYS.iter().any(|key| is(member, key)) && !entry::is_comment(&member.name)
        });
        let Some(servers) = maps.next() else {
            return strays.next().map_or(Ok(config), |stray| Err(misplaced(stray)));
        };
        if let Some(again) = maps.next() {
            return Err(tree::written_twice(servers.line, again));
        }
        for stray in strays {
            let text = match entry::looks_like_one(&stray.node) {
                true => {
                    format!("{} is outside `{SERVERS}` and is ignored", tree::quoted(&stray.name))
                }
                false => tree::unknown_key(&stray.name, TOP_KEYS),
            };
            config.warnings.push(ConfigWarning::new(None, place, stray.line, &text));
        }
        config.read_servers(&servers.node, place).map_err(|problem| problem.under(SERVERS))?;
        Ok(config)
    }

    fn read_servers(&mut self, servers: &Node, place: Place<'_>) -> Reading<()> {
        let Value::Map(members) = &servers.value else { return servers.members(EXAMPLE).map(drop) };
        let mut lines = HashMap::new();
        for member in members {
            if entry::is_comment(&member.name) && !matches!(member.node.value, Value::Map(_)) {
                continue;
            }
            let mut notes = Vec::new();
            let entry = match lines.insert(&member.name, member.line) {
                Some(first) => Err(tree::written_twice(first, member)),
                None => entry::read(member, place, &mut notes),
            };
            let name = &member.name;
            let warn =
                |(line, text): (_, String)| ConfigWarning::new(Some(name), place, line, &text);
            notes.sort();
            self.warnings.extend(notes.into_iter().map(warn));
            let report = |problem: Problem| problem.into_error(place.file).with_server(name);
            self.put(name.clone(), entry.map_err(report));
        }
        Ok(())
    }
}

fn check_version(version: &Node) -> Reading<()> {
    let number =
        version.count().map_err(|_| version.invalid("a format version", "1").under("version"))?;
    if number > FORMAT_VERSION {
        let cause = format!(
            "the file has format version {number}, and this mcpmoor reads up to {FORMAT_VERSION}"
        );
        return Err(Problem::new(cause, "upgrade mcpmoor").at(version.line));
    }
    Ok(())
}

/// Explains a file that has something in it, but no `mcpServers`.
fn misplaced(stray: &Member) -> Problem {
    let holds_servers = matches!(&stray.node.value, Value::Map(members)
        if members.iter().any(|member| entry::looks_like_one(&member.node)));
    let fix = match holds_servers {
        true => format!("rename {} to `{SERVERS}`", tree::quoted(&stray.name)),
        false => format!("put the servers under `{SERVERS}`, as in {EXAMPLE}"),
    };
    Problem::new(format!("there is no `{SERVERS}` object"), fix).at(stray.line)
}

impl FromStr for Config {
    type Err = Error;

    /// Reads the text of a file. Relative paths in its entries start at the workspace.
    fn from_str(text: &str) -> Result<Self> {
        Self::read(&source::tidy(text), Place::default())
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
pub(super) struct Place<'a> {
    /// As the user named it.
    pub(super) file: Option<&'a str>,
    pub(super) directory: Option<&'a Path>,
}

/// Something in a configuration that looks wrong but stops nothing.
///
/// `Display` gives the server, the file, the line and the cause.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConfigWarning {
    server: Option<String>,
    message: String,
}

impl ConfigWarning {
    fn new(server: Option<&str>, place: Place<'_>, line: usize, text: &str) -> Self {
        let message = redact::patterns(&tree::located(place.file, Some(line), text));
        Self { server: server.map(str::to_owned), message }
    }

    /// The server's name, unless the warning is about the file as a whole.
    pub fn server(&self) -> Option<&str> {
        self.server.as_deref()
    }
}

impl fmt::Display for ConfigWarning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(server) = self.server() {
            write!(f, "server {}: ", tree::quoted(server))?;
        }
        f.write_str(&self.message)
    }
}
