//! The top level of a file: which dialect it is in, and where its servers are.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use super::config::{Config, ConfigWarning, Location};
use super::definition::{Definition, Input};
use crate::dialect::{Dialect, EntryState, HostFile, Translation, claude_project, project_of};
use crate::entry::{
    Warnings, is_comment, is_switched_off, looks_like_entry, normalize, read_entry,
};
use crate::problem::{ConfigResult, Problem, quoted, unknown_key};
use crate::server::ServerConfig;
use crate::tree::{Member, Node, Syntax, same_word, written_twice};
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
    pub fn of_file(text: &str, path: &Path, stated: Option<Dialect>) -> ConfigResult<Self> {
        let named =
            Dialect::of_path(&std::path::absolute(path).unwrap_or_else(|_| path.to_owned()));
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
            match named {
                Some(named) if named == Dialect::Mcpmoor || named.spec().map_in(root).is_some() => {
                    Some(named)
                }
                Some(Dialect::ClaudeCode) | None => shaped.or(named),
                Some(named) => Some(named),
            }
        });
        Self { root, syntax, dialect }
    }

    /// Whether the file has nothing in it but servers, so that any other key is a mistake.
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

    pub fn read_file(&self, path: &Path, workspace: Option<&Path>) -> ConfigResult<Config> {
        let file = path.display().to_string();
        // Made absolute now, in case the host changes its directory later.
        let absolute = std::path::absolute(path).ok().filter(|_| !text::is_stream(path));
        let path = absolute.as_deref();
        let project = path.zip(self.dialect).and_then(|(path, host)| project_of(path, host));
        let directory = project.or_else(|| path?.parent());
        self.read(Location { file: Some(&file), path, directory, project, workspace })
    }

    pub fn read(&self, location: Location<'_>) -> ConfigResult<Config> {
        let mut config = Config::new();
        let Some(root) = &self.root else {
            // A failed export or `<(command)` leaves just this, so it does not pass in silence.
            config.warn(ConfigWarning::new(None, location, 1, "the file is empty"));
            return Ok(config);
        };
        self.check_top_level(root, location, &mut config)?;
        let path = self.map_path();
        let local_scope =
            (location.workspace.filter(|_| self.dialect == Some(Dialect::ClaudeCode)))
                .and_then(|workspace| claude_project(root, workspace)?.find(path));
        let source = HostFile {
            dialect: self.dialect,
            root,
            path: location.path,
            workspace: location.workspace,
        };
        for servers in root.find(path).into_iter().chain(local_scope) {
            let scope = read_servers(servers, &source, location, &self.example())
                .map_err(|it| it.under(&path.join(".")))?;
            config.merge(scope);
        }
        Ok(config)
    }

    fn check_top_level(
        &self,
        root: &Node,
        location: Location<'_>,
        config: &mut Config,
    ) -> ConfigResult<()> {
        let map = self.map_path()[0];
        let is = |member: &Member, key| same_word(&member.name, key);
        // A host's own settings are its own business, even if it has one of them twice.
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
                .map_or(Ok(()), |member| Err(misplaced(member, map, &self.example())));
        };
        if let Some(again) = maps.next() {
            return Err(written_twice(servers.line, again));
        }
        for member in unexpected {
            let text = match looks_like_entry(&member.node) || holds_servers(&member.node) {
                true => format!("{} is outside `{map}` and is ignored", quoted(&member.name)),
                false => unknown_key(&member.name, TOP_KEYS),
            };
            config.warn(ConfigWarning::new(None, location, member.line, &text));
        }
        Ok(())
    }
}

fn read_servers(
    servers: &Node,
    source: &HostFile<'_>,
    location: Location<'_>,
    example: &str,
) -> ConfigResult<Config> {
    let mut config = Config::new();
    if !servers.is_object() {
        return servers.members(example).map(|_| config);
    }
    let mut lines = HashMap::new();
    for member in servers.pairs() {
        let name = &member.name;
        if is_comment(name) && !member.node.is_object() {
            continue;
        }
        let mut translation = source.translate(member);
        let mut warnings = std::mem::take(&mut translation.warnings);
        let outcome = match (lines.insert(name, member.line), &translation.state) {
            (Some(first), _) => Err(written_twice(first, member)),
            (None, EntryState::Internal(why)) => {
                config.internal.push((name.clone(), why));
                continue;
            }
            (None, EntryState::Usable | EntryState::Broken(_)) => {
                define(member, translation, source, location, &mut warnings)
            }
        };
        warnings.sort();
        for (line, text) in warnings {
            config.warn(ConfigWarning::new(Some(name), location, line, &text));
        }
        match outcome {
            Ok((server, definition)) => {
                config.put(name.clone(), Ok(server), Some(Arc::new(definition)))
            }
            Err(problem) => config.put(
                name.clone(),
                Err(problem.into_error(location.file).with_server(name)),
                None,
            ),
        }
    }
    Ok(config)
}

fn define(
    member: &Member,
    translation: Translation,
    source: &HostFile<'_>,
    location: Location<'_>,
    warnings: &mut Warnings,
) -> ConfigResult<(ServerConfig, Definition)> {
    let Translation { entry: mut node, state, losses, .. } = translation;
    if let EntryState::Broken(problem) = state {
        if !is_switched_off(&member.node) {
            return Err(problem.at(member.line));
        }
        warnings.push((problem.line.unwrap_or(member.line), problem.cause));
        node.set("enabled", Node::boolean(member.line, false));
    }
    let translated = Member { name: member.name.clone(), line: member.line, node };
    let mut server = read_entry(&translated, location, warnings)?;
    server.project = location.project.map(Into::into);
    let entry = normalize::entry(&translated.node, &server);
    let definition = Definition {
        file: location.file.map(Into::into),
        line: member.line,
        dialect: source.dialect,
        base: location.directory.map(Into::into),
        project: server.project.clone(),
        inputs: Input::of(&entry, source.root),
        entry,
        losses,
    };
    Ok((server, definition))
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
