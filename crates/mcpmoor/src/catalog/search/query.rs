//! Parses a query into weighted terms and an intent.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::intent::Intent;
use super::values;
use super::vocabulary::VOCABULARY;
use super::words::{self, Word};

/// A query is a sentence or two. The bound keeps a pasted page from costing more than that.
const MAX_WORDS: usize = 64;

/// The weight of a value's kind ("file" for `notes.txt`), where a word of the query has 1.
const KIND: f32 = 0.8;

/// The weight of a word inside a value or a phrase: `notes.txt` is not about notes, nor "take
/// out" about taking.
const PART: f32 = 0.4;

/// Words that fit any task, so they get a low weight even if few tools have them.
const VAGUE_WORDS: &str =
    "display get give go help know look make one put return see show take tell thing try view";
const VAGUE: f32 = 0.35;

#[derive(Debug)]
pub(super) struct Query {
    /// Each with its weight, up to 1.
    pub(super) terms: BTreeMap<String, f32>,
    pub(super) intent: Option<Intent>,
}

impl Query {
    pub(super) fn read(text: &str) -> Self {
        let mut query = Self { terms: BTreeMap::new(), intent: None };
        let (mut spellings, mut weights) = (Vec::new(), Vec::new());
        for token in text.split_whitespace().take(MAX_WORDS) {
            let (kind, extension) = (values::kind_of(token), values::extension(token));
            for word in kind.into_iter().flat_map(words::split) {
                query.add(&words::term(word), KIND);
            }
            for word in words::split(token).take(MAX_WORDS - spellings.len()) {
                spellings.push(word);
                weights.push(if kind.is_none() || extension == Some(word) { 1.0 } else { PART });
            }
        }

        let words: Vec<_> = spellings.iter().copied().map(Word::new).collect();
        let phrases = VOCABULARY.phrases(&words);
        for phrase in &phrases {
            query.add(phrase.term, 1.0);
            for &at in &phrase.positions {
                weights[at] = PART;
            }
        }
        for (word, weight) in words.iter().zip(weights).filter(|(word, _)| !word.is_stop_word) {
            query.add(&word.term, if is_vague(&word.term) { weight * VAGUE } else { weight });
        }
        // A tool may have "timezone" for "time zone", and a server `github` for "GitHub".
        for (pair, first) in spellings.windows(2).zip(&words) {
            if !first.is_stop_word && pair[1].len() > 1 {
                query.add(&words::term(&pair.concat().to_lowercase()), 1.0);
            }
        }

        query.intent = Intent::of_question(text).or_else(|| {
            let verb = words.iter().position(|word| !word.is_stop_word)?;
            let phrasal = phrases.iter().filter(|phrase| phrase.positions.contains(&verb));
            phrasal.map(|phrase| phrase.term).chain([&*words[verb].term]).find_map(Intent::of_verb)
        });
        query
    }

    fn add(&mut self, term: &str, weight: f32) {
        let best = self.terms.entry(term.to_owned()).or_default();
        *best = best.max(weight);
    }
}

fn is_vague(term: &str) -> bool {
    static TERMS: LazyLock<Vec<String>> =
        LazyLock::new(|| VAGUE_WORDS.split(' ').map(words::term).collect());
    TERMS.iter().any(|vague| vague == term)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn weights<const N: usize>(text: &str, terms: [&str; N]) -> [Option<f32>; N] {
        let query = Query::read(text);
        terms.map(|term| query.terms.get(term).copied())
    }

    #[test]
    fn a_value_counts_for_its_kind_and_extension_more_than_for_its_words() {
        let found = weights("crop notes.png", ["crop", "file", "png", "note"]);
        assert_eq!(found, [1.0, KIND, 1.0, PART].map(Some));
    }

    #[test]
    fn a_phrase_counts_for_more_than_its_words() {
        let found = weights("throw the draft away", ["throw-away", "throw", "draft", "the"]);
        assert_eq!(found, [Some(1.0), Some(PART), Some(1.0), None]);
    }

    #[test]
    fn a_vague_word_counts_for_little() {
        assert_eq!(weights("show logs", ["show", "log"]), [VAGUE, 1.0].map(Some));
    }

    #[test]
    fn neighbours_also_count_as_one_word() {
        assert_eq!(weights("GitHub work flows", ["github", "workflow"]), [Some(1.0); 2]);
        assert_eq!(weights("to do plan a", ["todo", "plana"]), [None; 2]);
    }

    #[test]
    fn the_opening_verb_or_phrase_gives_the_intent() {
        for (text, intent) in [
            ("please list what I deleted", Some(Intent::Read)),
            ("get rid of the list", Some(Intent::Delete)),
            ("how do I add a row", Some(Intent::Add)),
            ("who added this row", Some(Intent::Read)),
            ("zebra list", None),
        ] {
            assert_eq!(Query::read(text).intent, intent, "{text}");
        }
    }

    #[test]
    fn only_the_start_of_a_long_text_is_read() {
        for gap in [" ", "_"] {
            let text = format!("first{}{gap}last", format!("{gap}word").repeat(MAX_WORDS));
            assert_eq!(weights(&text, ["first", "last"]), [Some(1.0), None]);
        }
    }
}
