//! An entry of another host while it is being rewritten in our format.

use std::path::Path;

use super::spec::{Dialect, TimeUnit};
use crate::entry::{Warnings, format_duration};
use crate::problem::{Problem, quoted};
use crate::tree::{Member, Node, Value};

/// No host waits less than a second for a call, and few wait a thousand seconds.
const LOOKS_LIKE_MILLISECONDS: f64 = 1000.0;

/// The file that an entry is in.
pub(crate) struct HostFile<'a> {
    /// `None` if it is unknown.
    pub(crate) dialect: Option<Dialect>,
    pub(crate) root: &'a Node,
    pub(crate) path: Option<&'a Path>,
    /// The project that the servers are wanted for.
    pub(crate) workspace: Option<&'a Path>,
}

pub(crate) struct Translation {
    /// In our own format, with the lines of the original.
    pub(crate) entry: Node,
    pub(crate) state: EntryState,
    pub(crate) warnings: Warnings,
    /// What the host would have done and we will not. Only an import reports these.
    pub(crate) losses: Vec<String>,
}

pub(crate) enum EntryState {
    Usable,
    Broken(Problem),
    /// It is part of the host, and no server that anyone else could start.
    Internal(&'static str),
}

pub(crate) fn asks_for_something(node: &Node) -> bool {
    !node.is_empty() && !matches!(node.value, Value::Bool(false))
}

impl Translation {
    /// Sets the key at a dotted path. A list or an object adds to one that is there.
    pub(crate) fn put(&mut self, path: &str, node: Node) {
        let (parent, key) = match path.split_once('.') {
            Some((parent, key)) => (self.entry.child(parent), key),
            None => (&mut self.entry, path),
        };
        let node = match (parent.take(key).map(|old| old.value), node.value) {
            (Some(Value::List(old)), Value::List(new)) => Value::List([old, new].concat()),
            (Some(Value::Map(old)), Value::Map(new)) => {
                let kept = old.into_iter().filter(|old| !new.iter().any(|it| it.name == old.name));
                Value::Map([kept.collect(), new].concat())
            }
            (_, new) => new,
        }
        .on(node.line);
        parent.set(key, node);
    }

    pub(crate) fn lose(&mut self, member: &Member, why: &str) {
        if asks_for_something(&member.node) {
            self.losses.push(format!("{}: {why}", quoted(&member.name)));
        }
    }

    pub(crate) fn switch_off(&mut self) {
        self.put("enabled", Node::boolean(self.entry.line, false));
    }

    pub(crate) fn time(&mut self, keys: &[&str], unit: TimeUnit, member: &Member) {
        let node = match (member.node.number(), unit) {
            // What a form writes for a field that was left alone.
            (Some(0.0), TimeUnit::Seconds | TimeUnit::Milliseconds) => return,
            (Some(number), TimeUnit::Seconds) => seconds(member.line, number),
            (Some(number), TimeUnit::Milliseconds) => seconds(member.line, number / 1000.0),
            (Some(number), TimeUnit::Unknown) if number >= LOOKS_LIKE_MILLISECONDS => {
                let text = format!(
                    r#"`timeout`: {number} is read as milliseconds, because this file's unit is not known; write "{number}ms" or "{number}s" to say which you mean"#
                );
                self.warnings.push((member.line, text));
                seconds(member.line, number / 1000.0)
            }
            (Some(_), TimeUnit::Unknown) | (None, _) => member.node.clone(),
        };
        keys.iter().for_each(|key| self.put(key, node.clone()));
    }
}

impl Value {
    fn on(self, line: usize) -> Node {
        Node { line, value: self }
    }
}

/// With its unit, so that nothing further on has a reason to doubt it.
pub(crate) fn seconds(line: usize, seconds: f64) -> Node {
    match std::time::Duration::try_from_secs_f64(seconds) {
        Ok(duration) => Node::string(line, format_duration(duration)),
        Err(_) => Node::from_number(line, seconds),
    }
}

pub(crate) fn refusal(why: &str) -> Problem {
    Problem::new(
        why,
        "leave this server with its host, or write an entry that does without the key",
    )
}
