//! The top level of a file: which dialect it is in, and where its servers are.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use super::definition::{Definition, Input};
use super::dialect::{self, Dialect, Source, Translation, Verdict};
use super::entry::{self, Notes};
use super::file::{Config, ConfigWarning, Place};
use super::syntax::Syntax;
use super::tree::{self, Member, Node, Problem, Reading};
use super::{ServerConfig, normal, source};
use crate::store;

/// The newest format that this build reads.
const FORMAT_VERSION: usize = 1;

/// What a new file of our own starts as.
pub const BLANK: &str = "{\n  \"version\": 1\n}\n";

pub const SERVERS: &str = "mcpServers";
const TOP_KEYS: [&str; 3] = [SERVERS, "version", "$schema"];
pub const EXAMPLE: &str = r#"{"mcpServers": {"notes": {"command": "notes-mcp"}}}"#;

/// A text that has been parsed, and whose dialect is settled.
pub struct Document {
    /// `None` for a text of nothing but space and comments.
    pub root: Option<Node>,
    pub syntax: Syntax,
    pub dialect: Option<Dialect>,
}

impl Document {
    pub fn of_file(text: &str, path: &Path, stated: Option<Dialect>) -> Reading<Self> {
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
            let is_ours = root.member("version").is_some() && root.named(SERVERS).is_some();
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
    fn is_all_ours(&self) -> bool {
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
            Syntax::Json => EXAMPLE.replace(SERVERS, &map),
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

    pub fn read_file(&self, path: &Path, workspace: Option<&Path>) -> Reading<Config> {
        let file = path.display().to_string();
        // Made absolute now, in case the host changes its directory later.
        let absolute = std::path::absolute(path).ok().filter(|_| !source::is_stream(path));
        let path = absolute.as_deref();
        let project =
            path.zip(self.dialect).and_then(|(path, host)| dialect::project_of(path, host));
        let directory = project.or_else(|| path?.parent());
        self.read(Place { file: Some(&file), path, directory, project, workspace })
    }

    pub fn read(&self, place: Place<'_>) -> Reading<Config> {
        let mut config = Config::new();
        let Some(root) = &self.root else {
            // A failed export or `<(command)` leaves just this, so it does not pass in silence.
            config.warn(ConfigWarning::new(None, place, 1, "the file is empty"));
            return Ok(config);
        };
        self.check_top_level(root, place, &mut config)?;
        let path = self.map_path();
        let local_scope = (place.workspace.filter(|_| self.dialect == Some(Dialect::ClaudeCode)))
            .and_then(|workspace| dialect::claude_project(root, workspace)?.find(path));
        let source =
            Source { dialect: self.dialect, root, path: place.path, workspace: place.workspace };
        for servers in root.find(path).into_iter().chain(local_scope) {
            let scope = read_servers(servers, &source, place, &self.example())
                .map_err(|it| it.under(&path.join(".")))?;
            config.merge(scope);
        }
        Ok(config)
    }

    fn check_top_level(&self, root: &Node, place: Place<'_>, config: &mut Config) -> Reading<()> {
        let map = self.map_path()[0];
        let is = |member: &Member, key| tree::same_word(&member.name, key);
        // A host's own settings are its own business, even if it has one of them twice.
        let members = match self.is_all_ours() || !root.is_object() {
            true => root.members(&self.example())?,
            false => root.pairs().iter().filter(|member| !member.node.is_null()).collect(),
        };
        if let Some(version) = root.member("version").filter(|_| self.is_all_ours()) {
            check_version(&version.node)?;
        }
        let mut maps = members.iter().filter(|member| is(member, map));
        let mut strays = members.iter().filter(|member| {
            let is_expected = is(member, map) || TOP_KEYS[1..].iter().any(|key| is(member, key));
            let is_suspect =
                self.is_all_ours() || entry::looks_like_one(&member.node) || is(member, SERVERS);
            is_suspect && !is_expected && !entry::is_comment(&member.name)
        });
        let Some(servers) = maps.next() else {
            let other = Dialect::of_shape(root, self.syntax).filter(|it| Some(*it) != self.dialect);
            let foreign = other.and_then(|other| root.member(other.spec().map_in(root)?[0]));
            let foreign = foreign.filter(|member| holds_servers(&member.node));
            return foreign
                .or(strays.next().copied())
                .map_or(Ok(()), |stray| Err(misplaced(stray, map, &self.example())));
        };
        if let Some(again) = maps.next() {
            return Err(tree::written_twice(servers.line, again));
        }
        for stray in strays {
            let text = match entry::looks_like_one(&stray.node) || holds_servers(&stray.node) {
                true => format!("{} is outside `{map}` and is ignored", tree::quoted(&stray.name)),
                false => tree::unknown_key(&stray.name, TOP_KEYS),
            };
            config.warn(ConfigWarning::new(None, place, stray.line, &text));
        }
        Ok(())
    }
}

fn read_servers(
    servers: &Node,
    source: &Source<'_>,
    place: Place<'_>,
    example: &str,
) -> Reading<Config> {
    let mut config = Config::new();
    if !servers.is_object() {
        return servers.members(example).map(|_| config);
    }
    let mut lines = HashMap::new();
    for member in servers.pairs() {
        let name = &member.name;
        if entry::is_comment(name) && !member.node.is_object() {
            continue;
        }
        let mut translation = source.translate(member);
        let mut notes = std::mem::take(&mut translation.warnings);
        let outcome = match (lines.insert(name, member.line), &translation.verdict) {
            (Some(first), _) => Err(tree::written_twice(first, member)),
            (None, Verdict::Internal(why)) => {
                config.internal.push((name.clone(), why));
                continue;
            }
            (None, Verdict::Usable | Verdict::Broken(_)) => {
                define(member, translation, source, place, &mut notes)
            }
        };
        notes.sort();
        for (line, text) in notes {
            config.warn(ConfigWarning::new(Some(name), place, line, &text));
        }
        match outcome {
            Ok((server, definition)) => {
                config.put(name.clone(), Ok(server), Some(Arc::new(definition)))
            }
            Err(problem) => config.put(
                name.clone(),
                Err(problem.into_error(place.file).with_server(name)),
                None,
            ),
        }
    }
    Ok(config)
}

fn define(
    member: &Member,
    translation: Translation,
    source: &Source<'_>,
    place: Place<'_>,
    notes: &mut Notes,
) -> Reading<(ServerConfig, Definition)> {
    let Translation { entry: mut node, verdict, losses, .. } = translation;
    if let Verdict::Broken(problem) = verdict {
        if !entry::is_switched_off(&member.node) {
            return Err(problem.at(member.line));
        }
        notes.push((problem.line.unwrap_or(member.line), problem.cause));
        node.set("enabled", Node::boolean(member.line, false));
    }
    let translated = Member { name: member.name.clone(), line: member.line, node };
    let mut server = entry::read(&translated, place, notes)?;
    server.project = place.project.map(Into::into);
    let entry = normal::entry(&translated.node, &server);
    let definition = Definition {
        file: place.file.map(Into::into),
        line: member.line,
        dialect: source.dialect,
        base: place.directory.map(Into::into),
        project: server.project.clone(),
        inputs: Input::of(&entry, source.root),
        entry,
        losses,
    };
    Ok((server, definition))
}

fn check_version(version: &Node) -> Reading<()> {
    let number =
        version.count().map_err(|_| version.invalid("a format version", "1").under("version"))?;
    if number > FORMAT_VERSION {
        let cause = format!("the file has {}", store::newer_format(number, FORMAT_VERSION));
        return Err(Problem::new(cause, store::UPGRADE).at(version.line));
    }
    Ok(())
}

pub fn holds_servers(node: &Node) -> bool {
    node.pairs().iter().any(|member| entry::looks_like_one(&member.node))
}

/// Explains a file that has something in it, but no map of servers.
fn misplaced(stray: &Member, map: &str, example: &str) -> Problem {
    let fix = match holds_servers(&stray.node) {
        true => format!("rename {} to `{map}`", tree::quoted(&stray.name)),
        false => format!("put the servers under `{map}`, as in {example}"),
    };
    Problem::new(format!("there is no `{map}` object"), fix).at(stray.line)
}
