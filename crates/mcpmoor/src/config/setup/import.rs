//! Copies the servers of other hosts into one file, each server once.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::change::{Action, Change};
use super::file::{ConfigFile, Opened};
use super::sameness;
use crate::config::definition::{self, Definition};
use crate::config::dialect::Dialect;
use crate::config::document::SERVERS;
use crate::config::tree::{self, Node};
use crate::error::{Error, Result};

/// Servers that drive a browser. Two hosts that shared one would turn each other's pages.
const BROWSERS: [&str; 6] =
    ["playwright", "puppeteer", "chrome-devtools", "browsermcp", "browser-use", "selenium"];

impl ConfigFile {
    /// Adds the servers of other files, translated from their dialects, and reports on each.
    ///
    /// A server that several files have becomes one entry, and one that this file has already is
    /// left as it is, so importing again changes nothing. Another server of a name that is taken
    /// gets its host's name appended. A source that cannot be read is reported, and stops nothing.
    ///
    /// # Errors
    ///
    /// This file cannot be read, is not JSON with `mcpServers`, or cannot be written.
    pub fn import(&self, sources: &[Self]) -> Result<Vec<Change>> {
        let sources: Vec<_> = sources.iter().map(|source| (source, source.read())).collect();
        self.edit(|ours| {
            let mut importer = Importer::new(self, ours);
            let mut changes = Vec::new();
            for (source, opened) in &sources {
                let found = match opened {
                    Ok(opened) => importer.take_all(source, opened),
                    Err(error) => vec![failed("", error)],
                };
                let from = |change| Change { source: Some(source.path.clone()), ..change };
                changes.extend(found.into_iter().map(from));
            }
            let new = importer.known.into_iter().filter(|known| known.is_new);
            let edits =
                new.map(|known| ours.set(&known.name, known.entry)).collect::<Result<_, _>>()?;
            Ok((edits, changes))
        })
    }
}

struct Importer<'a> {
    into: &'a ConfigFile,
    known: Vec<Known>,
    /// Indices of `known`, by identity.
    servers: HashMap<String, Vec<usize>>,
    names: HashSet<String>,
}

struct Known {
    name: String,
    entry: Node,
    is_new: bool,
}

impl<'a> Importer<'a> {
    fn new(into: &'a ConfigFile, ours: &Opened) -> Self {
        let names = ours.document.entries().iter().map(|entry| entry.name.clone()).collect();
        let mut importer = Self { into, known: Vec::new(), servers: HashMap::new(), names };
        for name in ours.config.names() {
            if let Some(definition) = ours.config.definition(name) {
                importer.know(Known {
                    name: name.to_owned(),
                    entry: definition.entry.clone(),
                    is_new: false,
                });
            }
        }
        importer
    }

    fn know(&mut self, known: Known) {
        self.servers.entry(sameness::identity(&known.entry)).or_default().push(self.known.len());
        self.names.insert(known.name.clone());
        self.known.push(known);
    }

    fn take_all(
        &mut self,
        source: &ConfigFile,
        Opened { config, document, .. }: &Opened,
    ) -> Vec<Change> {
        let mut changes = Vec::new();
        for name in config.names() {
            let mut change = match (config.get(name), config.definition(name)) {
                (Some(Err(error)), _) => failed(name, &error),
                (_, Some(definition)) => self.take(name, definition),
                (_, None) => continue,
            };
            if matches!(change.action, Action::Added | Action::Merged) {
                let warnings = config.warnings().iter().filter(|it| it.server() == Some(name));
                change.notes.extend(warnings.map(|warning| warning.message().to_owned()));
            }
            changes.push(change);
        }
        changes.extend(
            config.internal.iter().map(|(name, why)| Change::left(name, Action::Skipped, *why)),
        );
        if source.project.is_none() && document.dialect == Some(Dialect::ClaudeCode) {
            changes.extend(document.root.iter().flat_map(of_projects));
        }
        changes
    }

    fn take(&mut self, name: &str, definition: &Definition) -> Change {
        let change = |name: &str, action| Change::new(name, action, Some(definition));
        if definition.gateway_arguments().is_some() {
            return change(name, Action::Skipped).noting("it is mcpmoor's own gateway");
        }
        let mut entry = self.into.anchored(definition);
        if ["command", "url", "live_endpoint"].iter().all(|key| entry.named(key).is_none()) {
            return change(name, Action::Skipped).noting("it is switched off, and names no server");
        }
        let same = self.servers.get(&sameness::identity(&entry)).into_iter().flatten();
        let stand_in = same.copied().find(|index| match &self.known[*index] {
            Known { entry: known, is_new: true, .. } => !sameness::conflict(known, &entry),
            Known { entry: known, is_new: false, .. } => sameness::covers(known, &entry),
        });
        let mut notes = definition.losses.clone();
        let (action, taken) = match stand_in.map(|index| &mut self.known[index]) {
            Some(Known { name, is_new: false, .. }) => {
                notes.clear();
                (Action::Unchanged, name.clone())
            }
            Some(known) => {
                notes.extend(merge(&mut known.entry, &entry));
                (Action::Merged, known.name.clone())
            }
            None => {
                let free = self.free_name(name, definition.dialect);
                if is_browser(&entry) && entry.named("share").is_none() {
                    entry.set("share", Node::boolean(0, false));
                }
                notes.extend(definition.inputs.iter().map(|input| {
                    format!(
                        "it asks for {}; set `{}` to supply that",
                        tree::quoted(&input.description),
                        input.variable
                    )
                }));
                self.know(Known { name: free.clone(), entry, is_new: true });
                (Action::Added, free)
            }
        };
        if taken != name {
            let why =
                if action == Action::Added { ", which is the name of another server" } else { "" };
            notes.insert(0, format!("there it is called {}{why}", tree::quoted(name)));
        }
        Change { notes, ..change(&taken, action) }
    }

    fn free_name(&self, name: &str, dialect: Option<Dialect>) -> String {
        let hosted = format!("{name}-{}", dialect.map_or("imported", Dialect::as_str));
        let numbered = (2..).map(|number| format!("{hosted}-{number}"));
        ([name.to_owned(), hosted.clone()].into_iter().chain(numbered))
            .find(|name| !self.names.contains(name))
            .expect("there are more numbers than names")
    }
}

/// Gives `first` the settings that only `second` has, and says where the two differ.
fn merge(first: &mut Node, second: &Node) -> Vec<String> {
    if sameness::is_enabled(second) {
        first.take("enabled");
    }
    let mut notes = Vec::new();
    for member in second.pairs() {
        match (member.name.as_str(), first.named(&member.name)) {
            // What makes them one server, however each spells it.
            (
                "enabled" | "transport" | "command" | "args" | "env" | "headers" | "url"
                | "description",
                _,
            ) => {}
            ("env_pass", Some(old)) => {
                let mut names =
                    [old, &member.node].map(|list| list.names().unwrap_or_default()).concat();
                names.sort();
                names.dedup();
                first.set("env_pass", Node::strings(0, names));
            }
            (name, None) => first.set(name, member.node.clone()),
            (name, Some(old)) if !old.means(&member.node) => {
                notes.push(format!("its `{name}` differs from the first one's, which is kept"));
            }
            (_, Some(_)) => {}
        }
    }
    notes
}

fn is_browser(entry: &Node) -> bool {
    definition::words(entry)
        .iter()
        .any(|word| BROWSERS.iter().any(|browser| word.contains(browser)))
}

fn failed(name: &str, error: &Error) -> Change {
    let change = Change::left(name, Action::Failed, error.message());
    error.hint().into_iter().fold(change, Change::noting)
}

/// The servers that `.claude.json` has for single projects.
fn of_projects(root: &Node) -> impl Iterator<Item = Change> {
    root.find(&["projects"]).into_iter().flat_map(Node::pairs).flat_map(|project| {
        let servers = project.node.find(&[SERVERS]).into_iter().flat_map(Node::pairs);
        servers.map(|server| {
            let directory = Path::new(&project.name).display();
            let why = format!(
                "it belongs to the project in {directory}; run `mcpmoor import --project` there"
            );
            Change::left(&server.name, Action::Skipped, why)
        })
    })
}
