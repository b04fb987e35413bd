//! The files of other hosts.
//!
//! There is one reader. [`table`] says how each host differs from our own format, and
//! [`translate`] rewrites an entry by that table, keeping its lines. From there on it is read like
//! any entry of ours.

mod places;
mod references;
mod rules;
mod switches;
mod table;
mod translate;

use std::fmt;
use std::path::Path;
use std::str::FromStr;

pub use self::places::{Machine, project_of};
pub(super) use self::switches::claude_project;
pub use self::table::{Forward, Spec, Unit};
pub(super) use self::translate::{Source, Translation, Verdict};
use super::syntax::Syntax;
use super::tree::{self, Node, Problem};
use mcpmoor_wire::error::{Error, Result};

/// A host's way of writing its list of servers: the syntax, the keys, the variables and the unit of
/// a timeout.
///
/// ```
/// use mcpmoor::Dialect;
///
/// assert_eq!("vscode".parse::<Dialect>()?, Dialect::VsCode);
/// assert_eq!(Dialect::VsCode.to_string(), "VS Code");
/// # Ok::<(), mcpmoor::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dialect {
    /// Our own `mcpmoor.json`.
    Mcpmoor,
    /// `claude_desktop_config.json`.
    ClaudeDesktop,
    /// `.claude.json` and `.mcp.json`.
    ClaudeCode,
    /// `.cursor/mcp.json`.
    Cursor,
    /// `.vscode/mcp.json`, and the user's `mcp.json` and `settings.json`.
    VsCode,
    /// `.codex/config.toml`.
    Codex,
    /// `.gemini/settings.json`.
    Gemini,
    /// `mcp_config.json`.
    Windsurf,
    /// `cline_mcp_settings.json`.
    Cline,
    /// `.roo/mcp.json` and `mcp_settings.json`.
    Roo,
    /// Zed's `settings.json`.
    Zed,
    /// `opencode.json`.
    OpenCode,
    /// Goose's `config.yaml`.
    Goose,
    /// `.hermes/config.yaml`.
    Hermes,
}

impl Dialect {
    /// The dialects of other hosts.
    #[doc(hidden)]
    pub fn hosts() -> impl Iterator<Item = Self> {
        Self::all().filter(|dialect| *dialect != Self::Mcpmoor)
    }

    /// The stable name, such as `claude-desktop`. `Display` gives the product's name instead.
    pub fn as_str(self) -> &'static str {
        self.spec().names[0]
    }

    fn all() -> impl Iterator<Item = Self> {
        table::SPECS.iter().map(|spec| spec.dialect)
    }

    #[doc(hidden)]
    pub fn spec(self) -> &'static Spec {
        table::SPECS.iter().find(|spec| spec.dialect == self).expect("each dialect has a row")
    }

    /// The host that keeps a file at this path.
    #[doc(hidden)]
    pub fn of_path(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?.to_ascii_lowercase();
        if name.split('.').any(|part| part == "mcpmoor") {
            return Some(Self::Mcpmoor);
        }
        Self::hosts().find(|host| places::is_file_of(host.spec(), path))
    }

    /// The only host that writes a file of this shape. Most write `mcpServers`, which tells nothing.
    pub(super) fn of_shape(root: &Node, syntax: Syntax) -> Option<Self> {
        let has = |path: &[&str]| root.find(path).is_some();
        if root.find(&["mcpServers"]).is_some() {
            return match syntax {
                Syntax::Toml => Some(Self::Codex),
                Syntax::Yaml => root.named("mcp_servers").map(|_| Self::Hermes),
                Syntax::Json if has(&["projects"]) => Some(Self::ClaudeCode),
                Syntax::Json if has(&["mcp", "allowed"]) || has(&["mcp", "excluded"]) => {
                    Some(Self::Gemini)
                }
                Syntax::Json => None,
            };
        }
        [Self::VsCode, Self::Zed, Self::OpenCode, Self::Goose].into_iter().find(|host| {
            let spec = host.spec();
            spec.syntax == syntax && spec.map_in(root).is_some()
        })
    }
}

impl FromStr for Dialect {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let spelled = name.replace(' ', "");
        let is_named = |it: &Self| it.spec().names.iter().any(|own| tree::same_word(own, &spelled));
        Self::all().find(is_named).ok_or_else(|| {
            let names: Vec<_> = Self::all().map(Self::as_str).collect();
            let cause = format!("{} is not a known host", tree::quoted(name));
            Problem::new(cause, format!("name one of {}", names.join(", "))).into_error(None)
        })
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.spec().title)
    }
}
