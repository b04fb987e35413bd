//! Reads a tool: which terms it has in each of its parts, and its intent.

use std::collections::HashMap;
use std::rc::Rc;

use super::intent::Intent;
use super::vocabulary::VOCABULARY;
use super::words::{self, Word};
use crate::catalog::{NamedTool, names};
use crate::wire::model::Tool;
use crate::wire::{Json, View, schema};

/// The weight of a term in a tool's name, in its title and first sentence, in the rest of its
/// description, in its parameters and in its output schema.
pub(super) const FIELD_WEIGHTS: [f32; FIELDS] = [3.0, 1.5, 0.7, 0.5, 0.5];
pub(super) const FIELDS: usize = 5;

/// A field is indexed up to here, so that one wordy server cannot make the index large.
const MAX_FIELD_LENGTH: usize = 8 * 1024;

#[derive(Debug)]
pub(super) struct ToolDocument<'a> {
    /// In the order of [`FIELD_WEIGHTS`].
    pub(super) fields: [Vec<Rc<str>>; FIELDS],
    /// The terms of its name, once each, without those of its server's name.
    pub(super) name: Vec<Rc<str>>,
    /// Empty if its name has no server prefix.
    pub(super) server: &'a str,
    pub(super) intent: Option<Intent>,
}

/// Tools use the same words over and over, so it stems each spelling once.
#[derive(Debug, Default)]
pub(super) struct DocumentReader(HashMap<String, Word>);

impl DocumentReader {
    pub(super) fn read<'a>(&mut self, named: &'a impl NamedTool) -> ToolDocument<'a> {
        let tool = named.tool();
        let description = tool.description().unwrap_or_default();
        let description = description.trim_start();
        let first_stop = [". ", "\n"].iter().filter_map(|stop| description.find(stop)).min();
        let (summary, details) = description.split_at(first_stop.unwrap_or(description.len()));
        let summary = format!("{} {summary}", tool.title().unwrap_or_default());
        // A name that had to be shortened has lost some of its words.
        let full_name = match named.name().ends_with(tool.name()) {
            true => named.name().to_owned(),
            false => format!("{} {}", named.name(), tool.name()),
        };
        let input = schema_text(tool.input_schema());
        let output = tool.output_schema().map(schema_text).unwrap_or_default();
        let fields = [&full_name, &summary, details, &input, &output].map(|text| self.terms(text));

        let server = named.name().split_once(names::SEPARATOR).map_or("", |(server, _)| server);
        let (mut name, shared) = (self.terms(tool.name()), self.terms(server));
        name.retain(|term| !shared.contains(term));
        let intent = intent(tool, &name);
        name.sort_unstable();
        name.dedup();
        ToolDocument { fields, name, server, intent }
    }

    fn terms(&mut self, text: &str) -> Vec<Rc<str>> {
        let text = &text[..text.floor_char_boundary(MAX_FIELD_LENGTH)];
        let words: Vec<_> = words::split(text).map(|spelling| self.word(spelling)).collect();
        let phrases = VOCABULARY.phrases(&words).into_iter().map(|phrase| phrase.term.into());
        words
            .into_iter()
            .filter(|word| !word.is_stop_word)
            .map(|word| word.term)
            .chain(phrases)
            .collect()
    }

    fn word(&mut self, spelling: &str) -> Word {
        match self.0.get(spelling) {
            Some(word) => word.clone(),
            None => self.0.entry(spelling.to_owned()).or_insert(Word::new(spelling)).clone(),
        }
    }
}

fn intent(tool: &Tool, name: &[Rc<str>]) -> Option<Intent> {
    if tool.is_read_only() {
        return Some(Intent::Read);
    }
    let by_name = name.iter().find_map(|term| Intent::of_verb(term));
    // Most servers give no hints, so only one that is given says that the tool acts.
    let hint = || tool.json().view().get("annotations")?.get("readOnlyHint");
    by_name.or_else(|| hint().map(|_| Intent::Act))
}

/// The names, descriptions and choices of the properties, at every depth.
fn schema_text(schema: Json) -> String {
    let mut text = String::new();
    // Of a schema too deep to walk, the part that was reached will do.
    let _ = schema::walk(schema.view(), &mut |part, _| {
        let names = part.get("properties").into_iter().flat_map(View::members).map(|it| it.0);
        for words in names.chain(part.get("description")).chain(part.list("enum")) {
            words.append_to(&mut text);
            text.push(' ');
        }
        Ok(())
    });
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::tool;

    #[test]
    fn each_part_of_a_tool_has_its_field() {
        let tool = tool(
            r#"{"name":"git__git_log","title":"Past","description":"Walks back. Sign in first.",
            "inputSchema":{"properties":{"depth":{"description":"A limit","enum":["full"]}}},
            "outputSchema":{"properties":{"hash":{}}}}"#,
        );
        let document = DocumentReader::default().read(&tool);
        assert_eq!(
            document.fields.map(|terms| terms.join(" ")),
            ["git git log", "past walk back", "sign first sign-in", "depth limit full", "hash"]
        );
        assert_eq!((document.server, &*document.name.join(" ")), ("git", "log"));
    }

    #[test]
    fn the_intent_comes_from_the_hint_and_the_first_verb_of_the_name() {
        for (name, hints, intent) in [
            ("add", r#"{"readOnlyHint":true}"#, Some(Intent::Read)),
            ("row_remove_from_list", r#"{"readOnlyHint":false}"#, Some(Intent::Delete)),
            ("commit", r#"{"readOnlyHint":false}"#, Some(Intent::Act)),
            ("commit", "{}", None),
        ] {
            let tool = tool(&format!(r#"{{"name":"{name}","annotations":{hints}}}"#));
            assert_eq!(DocumentReader::default().read(&tool).intent, intent, "{name} {hints}");
        }
    }
}
