//! Points a host at the gateway, and back.
//!
//! The backup beside the host's file is always that file as it would be without the gateway, and is
//! written first. So there is no other record to fall out of step, whenever a process is killed.

use std::collections::HashMap;
use std::path::PathBuf;

use mcpmoor_config::load::command_words;
use mcpmoor_config::problem::{ConfigResult, Problem};
use mcpmoor_config::text::file;
use mcpmoor_config::tree::Node;
use mcpmoor_config::{Config, Definition, Dialect};
use mcpmoor_wire::error::Result;

use crate::change::{Action, Change};
use crate::config_file::{ConfigFile, OpenedFile};
use crate::edit::Edit;
use crate::launcher::{Launcher, gateway_entry, not_inherited};
use crate::{disk, identity, relocate};

/// The gateway's name in a host's file.
const NAME: &str = "mcpmoor";

/// What installing the gateway, or undoing that, did to a host's file.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Installation {
    /// One for the gateway's entry, and one for each of the host's servers.
    pub changes: Vec<Change>,
    /// The copy of the file as it was, while there is one.
    pub backup: Option<PathBuf>,
    /// Variables of this process that look like a service's settings, and that no local server
    /// behind the gateway will inherit.
    pub not_inherited: Vec<String>,
    /// Variables that the servers refer to, and that this host has no way to hand to the gateway.
    pub not_forwarded: Vec<String>,
}

impl ConfigFile {
    /// Adds the gateway to this file of a host's, and takes out the entries that the gateway will
    /// serve from `servers`. Any other entry stays. Installing again changes nothing.
    ///
    /// # Errors
    ///
    /// The file is of no known host, has another server named `mcpmoor`, or cannot be read or
    /// written.
    pub fn install(&self, launcher: &Launcher, servers: &Config) -> Result<Installation> {
        let backup = self.backup();
        self.rewrite(|bytes| {
            let host = self.open(bytes)?;
            let (edits, mut installation) = plan(&host, launcher, servers)?;
            if edits.is_empty() {
                installation.backup = backup.exists().then(|| backup.clone());
                return Ok((None, installation));
            }
            let after = host.after(&edits)?;
            refuse_if_disabled(&self.open(Some(&after))?)?;
            if let Some(bytes) = bytes {
                let without = match host.document.entry(NAME) {
                    Some(_) => self.without_gateway(bytes, &host)?.bytes,
                    None => bytes.to_vec(),
                };
                if !self.dry_run {
                    disk::write_beside(&backup, &without, &self.path)?;
                }
                installation.backup = Some(backup.clone());
            }
            Ok((Some(after), installation))
        })
    }

    /// Undoes [`install`](Self::install). A file that has not changed since is restored byte for
    /// byte; any other keeps its changes, and gets its entries back from the backup.
    ///
    /// # Errors
    ///
    /// The file or its backup cannot be read or written.
    pub fn uninstall(&self) -> Result<Installation> {
        let (changes, is_exact) = self.rewrite(|bytes| {
            let host = self.open(bytes)?;
            let Some(bytes) = bytes.filter(|_| host.document.entry(NAME).is_some()) else {
                return Ok((None, (Vec::new(), false)));
            };
            refuse_name_conflict(&host)?;
            let Undone { bytes, changes, is_exact } = self.without_gateway(bytes, &host)?;
            Ok((Some(bytes), (changes, is_exact)))
        })?;
        if is_exact && !self.dry_run {
            // It is the same as the file now, so one that cannot be removed does no harm.
            let _ = std::fs::remove_file(self.backup());
        }
        let backup = Some(self.backup()).filter(|backup| !is_exact && backup.exists());
        Ok(Installation { changes, backup, ..Installation::default() })
    }

    /// Beside a symbolic link, not its target, which may be in a public repository of dotfiles.
    fn backup(&self) -> PathBuf {
        disk::sibling(&self.path, "", ".mcpmoor-backup")
    }

    fn without_gateway(&self, now: &[u8], host: &OpenedFile) -> ConfigResult<Undone> {
        let in_backup = |problem: Problem| {
            Problem { line: None, ..problem }.under(&self.backup().to_string_lossy())
        };
        let saved = file::read_if_present(&self.backup()).map_err(in_backup)?;
        let before = self.open(saved.as_deref()).map_err(in_backup)?;
        let taken: Vec<_> = (before.document.entries().iter())
            .filter(|entry| host.document.entry(&entry.name).is_none())
            .collect();

        let mut changes = vec![Change::new(NAME, Action::Removed, host.config.definition(NAME))];
        let back = |name| Change::new(name, Action::Added, before.config.definition(name));
        changes.extend(taken.iter().map(|entry| back(&entry.name)));

        let gateway =
            host.document.entry(NAME).map(|it| Edit::Set(NAME.to_owned(), it.node.clone()));
        let removals = taken.iter().map(|entry| Edit::Remove(entry.name.clone()));
        let again: Vec<_> = gateway.into_iter().chain(removals).collect();
        if let Some(bytes) = saved.filter(|_| before.after(&again).is_ok_and(|again| again == now))
        {
            return Ok(Undone { bytes, changes, is_exact: true });
        }
        let restored = taken.iter().map(|entry| Edit::Set(entry.name.clone(), entry.node.clone()));
        let edits: Vec<_> = restored.chain([Edit::Remove(NAME.to_owned())]).collect();
        Ok(Undone { bytes: host.after(&edits)?, changes, is_exact: false })
    }
}

struct Undone {
    bytes: Vec<u8>,
    changes: Vec<Change>,
    /// The bytes are those of the backup.
    is_exact: bool,
}

/// A host's allow-list that omits the gateway would leave it with no servers at all.
fn refuse_if_disabled(host: &OpenedFile) -> ConfigResult<()> {
    let is_disabled = |it: &Definition| {
        !identity::is_enabled(&it.entry)
            || it.entry.find(&["tools", "include"]).is_some_and(Node::is_empty)
    };
    match host.config.definition(NAME).is_some_and(is_disabled) {
        true => Err(Problem::new(
            format!("the host's settings switch off a server named `{NAME}`, or all of its tools"),
            "allow it there, for example in Gemini CLI's `mcp.allowed`, and install again",
        )),
        false => Ok(()),
    }
}

fn refuse_name_conflict(host: &OpenedFile) -> ConfigResult<()> {
    let is_other = |it: &Definition| !command_words(&it.entry).iter().any(|word| word == "serve");
    match (host.document.entry(NAME), host.config.definition(NAME)) {
        (Some(entry), Some(definition)) if is_other(definition) => {
            Err(Problem::new(format!("another server is named `{NAME}`"), "rename it")
                .at(entry.line))
        }
        _ => Ok(()),
    }
}

fn plan(
    host: &OpenedFile,
    launcher: &Launcher,
    servers: &Config,
) -> ConfigResult<(Vec<Edit>, Installation)> {
    let spec = (host.document.dialect.filter(|dialect| *dialect != Dialect::Mcpmoor))
        .ok_or_else(|| Problem::new("this is not the file of a known host", "name the host"))?
        .spec();
    refuse_name_conflict(host)?;
    let behind: Vec<_> = (servers.names().filter_map(|name| servers.definition(name)))
        .filter(|definition| definition.gateway_arguments().is_none())
        .map(|definition| relocate::moved(definition, None))
        .collect();
    let mut by_identity: HashMap<_, Vec<_>> = HashMap::new();
    for entry in &behind {
        by_identity.entry(identity::identity(entry)).or_default().push(entry);
    }

    let (mut removals, mut changes) = (Vec::new(), Vec::new());
    for name in host.config.names().filter(|name| *name != NAME) {
        let definition = host.config.definition(name);
        let why_it_stays = match definition.map(|it| relocate::moved(it, None)) {
            _ if launcher.keeps_servers => Some("the host keeps its own servers"),
            Some(entry) => why_it_stays(&entry, by_identity.get(&identity::identity(&entry))),
            None => Some("mcpmoor cannot run it; `mcpmoor import --dry-run` says why"),
        };
        changes.push(match why_it_stays {
            Some(why) => Change::new(name, Action::Skipped, definition).with_note(why),
            None => {
                removals.push(Edit::Remove(name.to_owned()));
                Change::new(name, Action::Removed, definition)
            }
        });
    }

    let running: Vec<_> = behind.iter().filter(|entry| identity::is_enabled(entry)).collect();
    let old = host.document.entry(NAME).map(|entry| &entry.node);
    let (entry, not_forwarded) =
        gateway_entry(spec, launcher, old, &running, host.document.root.as_ref())?;
    let action = match old {
        None => Action::Added,
        Some(old) if old.is_equivalent(&entry) => Action::Unchanged,
        Some(_) => Action::Replaced,
    };
    let words = [&launcher.command].into_iter().chain(&launcher.args);
    let mut gateway = Change::new(NAME, action, Some(shell_words::join(words)));
    gateway.notes.extend(launcher.env.iter().map(|(name, value)| format!("with {name}={value}")));
    changes.push(gateway);

    let set = (action != Action::Unchanged).then(|| Edit::Set(NAME.to_owned(), entry));
    let not_inherited = not_inherited(&running);
    let installation = Installation { changes, backup: None, not_inherited, not_forwarded };
    Ok((set.into_iter().chain(removals).collect(), installation))
}

fn why_it_stays(theirs: &Node, ours: Option<&Vec<&Node>>) -> Option<&'static str> {
    let Some(ours) = ours else {
        return Some("the gateway does not have it; `mcpmoor import` adds it");
    };
    let mut covering = ours.iter().filter(|ours| identity::covers(ours, theirs)).peekable();
    if covering.peek().is_none() {
        return Some("the gateway would offer tools that this host hides");
    }
    let is_served =
        covering.any(|ours| identity::is_enabled(ours) || !identity::is_enabled(theirs));
    (!is_served).then_some("it is switched off in the gateway")
}
