//! The top level of a file: which dialect it is in, and where its servers are.

use std::path::Path;

use crate::dialect::{Dialect, claude_project};
use crate::entry::{Warnings, is_comment, looks_like_entry};
use crate::problem::{ConfigResult, Problem, quoted, unknown_key};
use crate::tree::{Member, Node, Syntax, same_word, written_twice};
use crate::workspace::absolute_path;
use crate::{store, text};

/// The newest format that this build reads.
const FORMAT_VERSION: usize = 1;

/// What a new file of our own starts as.
pub const NEW_FILE_TEXT: &str = "{\n  \"version\": 1\n}\n";

pub const SERVERS_KEY: &str = "mcpServers";
const TOP_KEYS: [&str; 3] = [SERVERS_KEY, "version", "$schema"];
pub const FILE_EXAMPLE: &str = r#"{"mcpServers": {"notes": {"command": "notes-mcp"}}}"#;

/// A text that has been parsed, and whose dialect is settled.
pub struct Document {
    /// `None` for a text of nothing but space and comments.
    pub root: Option<Node>,
    pub syntax: Syntax,
    pub dialect: Option<Dialect>,
}

impl Document {
    pub fn of_bytes(bytes: &[u8], path: &Path, stated: Option<Dialect>) -> ConfigResult<Self> {
        let text = &text::decode(bytes)?;
        let named = Dialect::of_path(&absolute_path(path));
        let syntax = Syntax::of_path(path)
            .or(stated.or(named).map(|dialect| dialect.spec().syntax))
            .unwrap_or_else(|| Syntax::of_text(text));
        Ok(Self::new(syntax.parse(text)?, syntax, named, stated))
    }

    /// `named` is the dialect that the file's path suggests.
    pub fn new(
        root: Option<Node>,
        syntax: Syntax,
        named: Option<Dialect>,
        stated: Option<Dialect>,
    ) -> Self {
        let dialect = stated.or_else(|| {
            let Some(root) = &root else { return named };
            let is_ours = root.member("version").is_some() && root.named(SERVERS_KEY).is_some();
            let shaped = Dialect::of_shape(root, syntax).or(is_ours.then_some(Dialect::Mcpmoor));
            // Visual Studio too has a `.mcp.json`, in the shape of VS Code's file.
            let has_other_shape =
                named == Some(Dialect::ClaudeCode) && root.member(SERVERS_KEY).is_none();
            if has_other_shape { shaped.or(named) } else { named.or(shaped) }
        });
        Self { root, syntax, dialect }
    }

    /// Whether the file is meant to hold only servers, so that any other key is a mistake.
    fn has_only_servers(&self) -> bool {
        matches!(self.dialect, None | Some(Dialect::Mcpmoor))
    }

    /// The path of keys that leads to the servers, whether or not there are any.
    pub fn map_path(&self) -> &'static [&'static str] {
        let spec = self.dialect.unwrap_or(Dialect::Mcpmoor).spec();
        self.root.as_ref().and_then(|root| spec.map_in(root)).unwrap_or(spec.maps[0])
    }

    fn example(&self) -> String {
        let map = self.map_path().join(".");
        match self.syntax {
            Syntax::Json => FILE_EXAMPLE.replace(SERVERS_KEY, &map),
            Syntax::Toml => format!("a `[{map}.NAME]` line above each server's keys"),
            Syntax::Yaml => {
                format!("an indented `NAME:` line below `{map}:` for each server, with no `-`")
            }
        }
    }

    /// The entries as they are written.
    pub fn entries(&self) -> &[Member] {
        self.root.as_ref().and_then(|root| root.find(self.map_path())).map_or(&[], Node::pairs)
    }

    pub fn entry(&self, name: &str) -> Option<&Member> {
        self.entries().iter().find(|entry| entry.name == name)
    }

    /// The objects that hold servers: the file's own, and then Claude Code's for the workspace.
    pub(crate) fn server_maps<'a>(
        &self,
        root: &'a Node,
        workspace: Option<&Path>,
    ) -> ConfigResult<Vec<&'a Node>> {
        let path = self.map_path();
        let local_scope = (workspace.filter(|_| self.dialect == Some(Dialect::ClaudeCode)))
            .and_then(|workspace| claude_project(root, workspace)?.find(path));
        let maps: Vec<_> = root.find(path).into_iter().chain(local_scope).collect();
        for other in maps.iter().filter(|map| !map.is_object()) {
            other.members(&self.example()).map_err(|it| it.under(&path.join(".")))?;
        }
        Ok(maps)
    }

    pub(crate) fn check_top_level(&self) -> ConfigResult<Warnings> {
        let Some(root) = &self.root else {
            // A failed export or `<(command)` leaves an empty file, so that gets a warning.
            return Ok(vec![(1, "the file is empty".to_owned())]);
        };
        let map = self.map_path()[0];
        let is = |member: &Member, key| same_word(&member.name, key);
        // A host's other settings are not checked, not even for duplicates.
        let members = match self.has_only_servers() || !root.is_object() {
            true => root.members(&self.example())?,
            false => root.pairs().iter().filter(|member| !member.node.is_null()).collect(),
        };
        if let Some(version) = root.member("version").filter(|_| self.has_only_servers()) {
            check_version(&version.node)?;
        }
        let mut maps = members.iter().filter(|member| is(member, map));
        let mut unexpected = members.iter().filter(|member| {
            let is_expected = is(member, map) || TOP_KEYS[1..].iter().any(|key| is(member, key));
            let is_suspect = self.has_only_servers()
                || looks_like_entry(&member.node)
                || is(member, SERVERS_KEY);
            is_suspect && !is_expected && !is_comment(&member.name)
        });
        let Some(servers) = maps.next() else {
            let other = Dialect::of_shape(root, self.syntax).filter(|it| Some(*it) != self.dialect);
            let foreign = other.and_then(|other| root.member(other.spec().map_in(root)?[0]));
            let foreign = foreign.filter(|member| holds_servers(&member.node));
            return foreign
                .or(unexpected.next().copied())
                .map_or(Ok(Vec::new()), |member| Err(misplaced(member, map, &self.example())));
        };
        if let Some(again) = maps.next() {
            return Err(written_twice(servers.line, again));
        }
        let warning =
            |member: &Member| match looks_like_entry(&member.node) || holds_servers(&member.node) {
                true => format!("{} is outside `{map}` and is ignored", quoted(&member.name)),
                false => unknown_key(&member.name, TOP_KEYS),
            };
        Ok(unexpected.map(|member| (member.line, warning(member))).collect())
    }
}

fn check_version(version: &Node) -> ConfigResult<()> {
    let number =
        version.count().map_err(|_| version.invalid("a format version", "1").under("version"))?;
    if number > FORMAT_VERSION {
        let cause = format!("the file has {}", store::newer_format(number, FORMAT_VERSION));
        return Err(Problem::new(cause, store::UPGRADE).at(version.line));
    }
    Ok(())
}

pub fn holds_servers(node: &Node) -> bool {
    node.pairs().iter().any(|member| looks_like_entry(&member.node))
}

/// Explains a file that has something in it, but no map of servers.
fn misplaced(member: &Member, map: &str, example: &str) -> Problem {
    let fix = match holds_servers(&member.node) {
        true => format!("rename {} to `{map}`", quoted(&member.name)),
        false => format!("put the servers under `{map}`, as in {example}"),
    };
    Problem::new(format!("there is no `{map}` object"), fix).at(member.line)
}
