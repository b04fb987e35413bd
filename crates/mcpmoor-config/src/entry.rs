//! Reads one server's entry from the tree, through the table of [`keys`](super::keys).

use std::mem;
use std::sync::Arc;

use super::file::Place;
use super::keys::{self, Key, Scope};
use super::server::{Origin, ServerConfig, Transport};
use super::tree::{self, Member, Node, Problem, Reading};

pub(super) const EXAMPLE: &str =
    r#"{"command": "notes-mcp"} or {"url": "https://example.com/mcp"}"#;

const LOCK_FILE: &str = "mcpmoor.lock";

/// Warnings, each with its line.
pub(super) type Notes = Vec<(usize, String)>;

/// An entry while its keys are being read.
pub(super) struct Draft<'a> {
    pub(super) server: ServerConfig,
    notes: &'a mut Notes,
}

impl Draft<'_> {
    /// Applies one of the entry's builder methods, so that a file and code mean the same.
    pub(super) fn set<T>(
        &mut self,
        method: impl FnOnce(ServerConfig, T) -> ServerConfig,
        value: Reading<T>,
    ) -> Reading<()> {
        let value = value?;
        let server = mem::replace(&mut self.server, ServerConfig::blank(Transport::Stdio));
        self.server = method(server, value);
        Ok(())
    }

    pub(super) fn warn(&mut self, line: usize, text: impl Into<String>) {
        self.notes.push((line, text.into()));
    }

    /// The members of a nested object that have the given names. Any other draws a warning.
    pub(super) fn fields<'n, const N: usize>(
        &mut self,
        node: &'n Node,
        names: [&str; N],
        example: &str,
    ) -> Reading<[Option<&'n Node>; N]> {
        let mut found = [None; N];
        for member in node.members(example)? {
            match names.iter().position(|name| tree::same_word(name, &member.name)) {
                Some(index) => found[index] = Some(&member.node),
                None if is_comment(&member.name) => {}
                None => self.warn(member.line, tree::unknown_key(&member.name, names)),
            }
        }
        Ok(found)
    }
}

pub(super) fn read(entry: &Member, place: Place<'_>, notes: &mut Notes) -> Reading<ServerConfig> {
    read_keys(entry, place, notes).map_err(|problem| problem.at(entry.line)).or_else(|problem| {
        // Switching off is how people set aside an entry that is unfinished or does not work.
        if !is_switched_off(&entry.node) {
            return Err(problem);
        }
        if looks_like_one(&entry.node) {
            notes.push((problem.line.unwrap_or(entry.line), problem.cause));
        }
        Ok(ServerConfig::blank(Transport::Stdio).enabled(false))
    })
}

/// How people write comments in strict JSON.
pub(super) fn is_comment(key: &str) -> bool {
    key.starts_with("//") || key.trim_start_matches(['_', '$']).starts_with("comment")
}

pub fn looks_like_one(node: &Node) -> bool {
    ["command", "url", "server_url", "http_url"].iter().any(|key| node.member(key).is_some())
}

pub(super) fn is_switched_off(node: &Node) -> bool {
    let flag = |key| node.member(key).and_then(|member| member.node.flag().ok());
    flag("enabled") == Some(false) || flag("disabled") == Some(true)
}

fn read_keys(entry: &Member, place: Place<'_>, notes: &mut Notes) -> Reading<ServerConfig> {
    if entry.name.trim().is_empty() || entry.name.contains(char::is_control) {
        return Err(Problem::new("the name is empty or holds a control character", "rename it"));
    }
    let given = recognise(&entry.node, notes)?;
    let transport = choose_transport(&entry.node, &given)?;
    let mut draft = Draft { server: ServerConfig::blank(transport), notes };
    let mut lines = Vec::new();
    for (key, member) in given {
        let unused = match (key.scope, transport) {
            (Scope::Local, Transport::Http | Transport::Sse) => "has a URL",
            (Scope::Remote, Transport::Stdio) => "is a local one",
            (Scope::Any | Scope::Local | Scope::Remote, _) => {
                (key.read)(&mut draft, &member.node)
                    .map_err(|problem| problem.at(member.line).under(&member.name))?;
                lines.push((key.name(), member.line));
                continue;
            }
        };
        if !member.node.is_empty() {
            let name = tree::quoted(&member.name);
            draft.warn(member.line, format!("{name} is ignored, because this server {unused}"));
        }
    }
    let mut server = draft.server;
    server.lock_file.0 = place.directory.map(|directory| directory.join(LOCK_FILE));
    server.check().map_err(|(key, problem)| {
        let line =
            lines.iter().find(|(name, _)| *name == key).map_or(entry.line, |(_, line)| *line);
        problem.at(line).under(key)
    })?;
    if server.has_relative_paths()
        || entry.node.all_texts().iter().any(|text| text.contains("${file:"))
    {
        server.base = place.directory.map(Into::into);
    }
    let (file, directory) = (place.file.map(Into::into), place.directory.map(Into::into));
    server.origin.0 = Some(Arc::new(Origin { file, directory, lines }));
    Ok(server)
}

/// The entry's members that the table knows, in the table's order.
fn recognise<'n>(node: &'n Node, notes: &mut Notes) -> Reading<Vec<(&'static Key, &'n Member)>> {
    let mut found: Vec<Option<&Member>> = vec![None; keys::KEYS.len()];
    for member in node.members(EXAMPLE)? {
        match keys::KEYS.iter().position(|key| key.is_spelled(&member.name)) {
            Some(index) => {
                if let Some(first) = found[index].replace(member) {
                    return Err(tree::written_twice(first.line, member));
                }
            }
            None if is_comment(&member.name) || keys::is_harmless(&member.name) => {}
            None => notes.push((member.line, keys::unknown(&member.name))),
        }
    }
    Ok(keys::KEYS.iter().zip(found).filter_map(|(key, member)| Some((key, member?))).collect())
}

fn choose_transport(node: &Node, given: &[(&Key, &Member)]) -> Reading<Transport> {
    let find = |name| given.iter().find(|(key, _)| key.name() == name).map(|(_, member)| *member);
    let mut stated = None;
    for member in
        [find("transport"), find("type")].into_iter().flatten().filter(|it| !it.node.is_empty())
    {
        let transport = keys::transport(&member.node).map_err(|error| error.under(&member.name))?;
        if stated.replace(transport).is_some_and(|other| other != transport) {
            return Err(
                Problem::new("`transport` and `type` disagree", "remove one").at(member.line)
            );
        }
    }
    // Forms that write every key leave `"url": ""` in a local server's entry.
    let has_url = find("url").is_some_and(|url| !url.node.is_empty());
    let has_address = has_url
        || find("live_endpoint").is_some()
        || find("liveness").is_some_and(|member| keys::is_server_json(&member.node));
    match (stated, has_address, find("command").is_some()) {
        (None, true, _) => Ok(Transport::Http),
        (None | Some(Transport::Stdio), _, true) => Ok(Transport::Stdio),
        (Some(remote @ (Transport::Http | Transport::Sse)), true, _) => Ok(remote),
        (Some(Transport::Stdio), _, false) => Err(missing(node, "a stdio server needs `command`")),
        (Some(_), false, _) => Err(missing(node, "a remote server needs `url`")),
        (None, false, false) => Err(missing(node, "the entry has neither `command` nor `url`")),
    }
}

fn missing(node: &Node, cause: &str) -> Problem {
    let members = node.members(EXAMPLE).unwrap_or_default();
    let misspelt = members.iter().find_map(|member| {
        let near = |key: &&str| strsim::osa_distance(&member.name, key) == 1;
        let key = ["command", "url"].into_iter().find(near)?;
        Some(format!("rename {} to `{key}`", tree::quoted(&member.name)))
    });
    Problem::new(cause, misspelt.unwrap_or_else(|| format!("write {EXAMPLE}")))
}
