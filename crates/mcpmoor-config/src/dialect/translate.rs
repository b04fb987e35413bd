//! Rewrites one entry of any host as an entry of ours, by the [`table`](super::table).

use std::borrow::Cow;
use std::path::Path;

use super::Dialect;
use super::table::{self, Rule, Spec, Unit};
use crate::entry::{self, Notes};
use crate::keys;
use crate::settings::UnsetVariables;
use crate::tree::{self, Member, Node, Problem, Reading, Value};
use crate::variables::{self, Variable};

/// No host waits less than a second for a call, and few wait a thousand seconds.
const LOOKS_LIKE_MILLISECONDS: f64 = 1000.0;

pub(super) type Convert = fn(&mut Translation, &Member) -> Reading<()>;
pub(super) type Adjust = fn(&mut Translation, &str, &Source<'_>);

/// The file that an entry is in.
pub(crate) struct Source<'a> {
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
    pub(crate) verdict: Verdict,
    pub(crate) warnings: Notes,
    /// What the host would have done and we will not. Only an import reports these.
    pub(crate) losses: Vec<String>,
}

pub(crate) enum Verdict {
    Usable,
    Broken(Problem),
    /// It is part of the host, and no server that anyone else could start.
    Internal(&'static str),
}

impl Source<'_> {
    pub(crate) fn translate(&self, entry: &Member) -> Translation {
        let mut translation = Translation {
            entry: Node::object(entry.node.line),
            verdict: Verdict::Usable,
            warnings: Vec::new(),
            losses: Vec::new(),
        };
        let spec = self.dialect.map(Dialect::spec);
        let mut written = Cow::Borrowed(&entry.node);
        if let Some(spec) = spec.filter(|spec| spec.dialect != Dialect::Mcpmoor) {
            spec.spelling.translate(written.to_mut());
        }
        if let Err(problem) = self.apply(&mut translation, &written) {
            translation.verdict = Verdict::Broken(problem);
        }
        if let Some(spec) = spec {
            (spec.adjust)(&mut translation, &entry.name, self);
            translation.note_variables(spec, &entry.node);
        }
        translation
    }

    fn apply(&self, translation: &mut Translation, written: &Node) -> Reading<()> {
        let is_ours = self.dialect == Some(Dialect::Mcpmoor);
        let own = self.dialect.map_or(&[][..], |dialect| dialect.spec().keys);
        let common = (table::COMMON.iter().filter(|_| !is_ours))
            .filter(|(key, _)| !own.iter().any(|(own, _)| own == key));
        let rules: Vec<_> = common.chain(own).chain(table::FILTERS).collect();

        let mut members = written.members(entry::EXAMPLE)?;
        // Cline's command line keeps the keys of the connection in an object of their own.
        let is_nest = |member: &mut &Member| member.name == "transport" && member.node.is_object();
        if let Some(nest) = members.extract_if(.., |member| !is_ours && is_nest(member)).last() {
            members.extend(nest.node.members(entry::EXAMPLE)?);
        }
        let has_rule = |name: &str| rules.iter().any(|(key, _)| tree::same_word(key, name));
        for member in members.iter().filter(|member| !has_rule(&member.name)) {
            if self.dialect.is_none() || is_ours || is_understood(&member.name) {
                translation.entry.pairs_mut().push((*member).clone());
            } else {
                translation.lose(member, "mcpmoor has no such setting");
            }
        }
        let mut outcome = Ok(());
        for (key, rule) in &rules {
            for member in members.iter().filter(|member| tree::same_word(key, &member.name)) {
                let applied = translation.apply(*rule, member);
                outcome = outcome.and(applied.map_err(|it| it.at(member.line).under(&member.name)));
            }
        }
        outcome
    }
}

fn is_understood(name: &str) -> bool {
    keys::KEYS.iter().any(|key| key.is_spelled(name))
        || keys::is_harmless(name)
        || entry::is_comment(name)
}

fn asks_for_something(node: &Node) -> bool {
    !node.is_empty() && !matches!(node.value, Value::Bool(false))
}

impl Translation {
    fn apply(&mut self, rule: Rule, member: &Member) -> Reading<()> {
        match rule {
            Rule::Rename(path) => self.put(path, member.node.clone()),
            Rule::Time(keys, unit) => self.time(keys, unit, member),
            Rule::Convert(convert) => return convert(self, member),
            Rule::Lose(why) => self.lose(member, why),
            Rule::Refuse(why) if asks_for_something(&member.node) => return Err(refusal(why)),
            Rule::Refuse(_) | Rule::Ignore => {}
        }
        Ok(())
    }

    /// States the host's rule for unset variables, so that it goes wherever the entry is copied.
    fn note_variables(&mut self, spec: &Spec, written: &Node) {
        let line = self.entry.line;
        let may_be_unset = || {
            (self.entry.all_texts().into_iter().flat_map(variables::references))
                .any(|it| matches!(it.variable, Variable::Named(_)) && it.fallback.is_none())
        };
        if spec.unset != UnsetVariables::Fail
            && self.entry.member(UnsetVariables::KEY).is_none()
            && may_be_unset()
        {
            self.put(UnsetVariables::KEY, Node::string(line, spec.unset.as_str()));
        }
        // A program may expand a name that the entry's own `env` sets.
        let is_set = |name: &&str| {
            let value = self.entry.named("env").and_then(|env| env.named(name)?.text().ok());
            value.is_some_and(|value| !value.contains(&format!("${{{name}")))
        };
        if let Some(name) = spec.spelling.unexpanded(written).into_iter().find(|it| !is_set(it)) {
            let host = spec.title;
            let text = format!("`${{{name}}}` is passed as text: {host} reads no variable for it");
            self.warnings.push((line, text));
        }
    }

    /// Sets the key at a dotted path. A list or an object adds to one that is there.
    pub(super) fn put(&mut self, path: &str, node: Node) {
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

    pub(super) fn lose(&mut self, member: &Member, why: &str) {
        if asks_for_something(&member.node) {
            self.losses.push(format!("{}: {why}", tree::quoted(&member.name)));
        }
    }

    pub(super) fn switch_off(&mut self) {
        self.put("enabled", Node::boolean(self.entry.line, false));
    }

    fn time(&mut self, keys: &[&str], unit: Unit, member: &Member) {
        let node = match (member.node.number(), unit) {
            // What a form writes for a field that was left alone.
            (Some(0.0), Unit::Seconds | Unit::Milliseconds) => return,
            (Some(number), Unit::Seconds) => seconds(member.line, number),
            (Some(number), Unit::Milliseconds) => seconds(member.line, number / 1000.0),
            (Some(number), Unit::Unknown) if number >= LOOKS_LIKE_MILLISECONDS => {
                let text = format!(
                    r#"`timeout`: {number} is read as milliseconds, because this file's unit is not known; write "{number}ms" or "{number}s" to say which you mean"#
                );
                self.warnings.push((member.line, text));
                seconds(member.line, number / 1000.0)
            }
            (Some(_), Unit::Unknown) | (None, _) => member.node.clone(),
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
pub(super) fn seconds(line: usize, seconds: f64) -> Node {
    match std::time::Duration::try_from_secs_f64(seconds) {
        Ok(duration) => Node::string(line, crate::normal::spell(duration)),
        Err(_) => Node::numeral(line, seconds),
    }
}

pub(super) fn refusal(why: &str) -> Problem {
    Problem::new(
        why,
        "leave this server with its host, or write an entry that does without the key",
    )
}
