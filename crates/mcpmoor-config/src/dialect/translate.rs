//! Rewrites one entry of any host as an entry of ours, by the [`table`](super::table).

use std::borrow::Cow;

use super::spec::{Dialect, DialectSpec, KeyRule};
use super::table;
use super::translation::{EntryState, HostFile, Translation, asks_for_something, refusal};
use crate::entry::{ENTRY_EXAMPLE, is_comment, keys};
use crate::problem::ConfigResult;
use crate::server::UnsetVariables;
use crate::text::{Variable, variables};
use crate::tree::{Member, Node, same_word};

impl HostFile<'_> {
    pub(crate) fn translate(&self, entry: &Member) -> Translation {
        let mut translation = Translation {
            entry: Node::object(entry.node.line),
            state: EntryState::Usable,
            warnings: Vec::new(),
            losses: Vec::new(),
        };
        let spec = self.dialect.map(Dialect::spec);
        let mut written = Cow::Borrowed(&entry.node);
        if let Some(spec) = spec.filter(|spec| spec.dialect != Dialect::Mcpmoor) {
            spec.spelling.translate(written.to_mut());
        }
        if let Err(problem) = self.apply(&mut translation, &written) {
            translation.state = EntryState::Broken(problem);
        }
        if let Some(spec) = spec {
            (spec.adjust)(&mut translation, &entry.name, self);
            translation.note_variables(spec, &entry.node);
        }
        translation
    }

    fn apply(&self, translation: &mut Translation, written: &Node) -> ConfigResult<()> {
        let is_ours = self.dialect == Some(Dialect::Mcpmoor);
        let own = self.dialect.map_or(&[][..], |dialect| dialect.spec().keys);
        let common = (table::COMMON.iter().filter(|_| !is_ours))
            .filter(|(key, _)| !own.iter().any(|(own, _)| own == key));
        let rules: Vec<_> = common.chain(own).chain(table::FILTERS).collect();

        let mut members = written.members(ENTRY_EXAMPLE)?;
        // Cline's command line keeps the keys of the connection in an object of their own.
        let is_nest = |member: &mut &Member| member.name == "transport" && member.node.is_object();
        if let Some(nest) = members.extract_if(.., |member| !is_ours && is_nest(member)).last() {
            members.extend(nest.node.members(ENTRY_EXAMPLE)?);
        }
        let has_rule = |name: &str| rules.iter().any(|(key, _)| same_word(key, name));
        for member in members.iter().filter(|member| !has_rule(&member.name)) {
            if self.dialect.is_none() || is_ours || is_understood(&member.name) {
                translation.entry.pairs_mut().push((*member).clone());
            } else {
                translation.lose(member, "mcpmoor has no such setting");
            }
        }
        let mut outcome = Ok(());
        for (key, rule) in &rules {
            for member in members.iter().filter(|member| same_word(key, &member.name)) {
                let applied = translation.apply(*rule, member);
                outcome = outcome.and(applied.map_err(|it| it.at(member.line).under(&member.name)));
            }
        }
        outcome
    }
}

fn is_understood(name: &str) -> bool {
    keys::KEYS.iter().any(|key| key.is_spelled(name)) || keys::is_harmless(name) || is_comment(name)
}

impl Translation {
    fn apply(&mut self, rule: KeyRule, member: &Member) -> ConfigResult<()> {
        match rule {
            KeyRule::Rename(path) => self.put(path, member.node.clone()),
            KeyRule::Time(keys, unit) => self.time(keys, unit, member),
            KeyRule::Convert(convert) => return convert(self, member),
            KeyRule::Lose(why) => self.lose(member, why),
            KeyRule::Refuse(why) if asks_for_something(&member.node) => return Err(refusal(why)),
            KeyRule::Refuse(_) | KeyRule::Ignore => {}
        }
        Ok(())
    }

    /// States the host's rule for unset variables, so that it goes wherever the entry is copied.
    fn note_variables(&mut self, spec: &DialectSpec, written: &Node) {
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
}
