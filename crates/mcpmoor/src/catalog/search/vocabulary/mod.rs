//! Synonyms and related words, so that a query finds a tool that is described in other words.
//!
//! The lists beside this file are about software at large, and name no server's tools. A phrase is
//! written with hyphens, any form of a word stands for all, and a line is one of these:
//!
//! | Line | Meaning |
//! |---|---|
//! | `delete remove erase` | Synonyms: each finds the others. |
//! | `purge get-rid-of > delete` | Each on the left means what is on the right, but not the reverse. |
//! | `obsolete no-longer ~ delete` | Each on the left only hints at it. |
//!
//! A word on the right brings its synonyms along, so `purge` finds `remove` too.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use super::words::{self, Word};

const LISTS: [&str; 3] =
    [include_str!("actions.txt"), include_str!("things.txt"), include_str!("places.txt")];

/// The weight of each kind of line, where the exact word has 1.
const SYNONYM: f32 = 0.8;
pub(super) const MEANING: f32 = 0.65;
const HINT: f32 = 0.4;

/// A further factor for a synonym of the word on the right, which may have another sense.
const INDIRECT: f32 = 0.6;

/// These may follow their verb at a distance, as in "turn the old alerts off".
const PARTICLES: [&str; 6] = ["away", "back", "down", "off", "out", "up"];
const MAX_PARTICLE_DISTANCE: usize = 5;

pub(super) static VOCABULARY: LazyLock<Vocabulary> = LazyLock::new(|| Vocabulary::read(&LISTS));

#[derive(Debug)]
pub(super) struct Phrase<'a> {
    pub(super) term: &'a str,
    /// Where its words are.
    pub(super) positions: Vec<usize>,
}

#[derive(Debug, Default)]
pub(super) struct Vocabulary {
    links: BTreeMap<String, BTreeMap<String, f32>>,
    /// The phrases that begin with each term.
    phrases: HashMap<String, Vec<String>>,
}

impl Vocabulary {
    fn read(lists: &[&str]) -> Self {
        let lines = || lists.iter().copied().flat_map(words::lines);
        let mut synonyms = Self::default();
        for group in lines().filter(|line| !line.contains(['>', '~'])).map(terms) {
            for term in &group {
                synonyms.link(&group, term, SYNONYM);
            }
        }
        let mut all = Self { links: synonyms.links.clone(), ..Self::default() };
        for (sign, weight) in [('>', MEANING), ('~', HINT)] {
            for (asked, found) in lines().filter_map(|line| line.split_once(sign)) {
                let asked = terms(asked);
                for found in terms(found) {
                    all.link(&asked, &found, weight);
                    for (synonym, _) in synonyms.related(&found) {
                        all.link(&asked, synonym, weight * INDIRECT);
                    }
                }
            }
        }
        for phrase in all.links.keys() {
            if let Some((first, _)) = phrase.split_once('-') {
                all.phrases.entry(first.to_owned()).or_default().push(phrase.clone());
            }
        }
        all
    }

    fn link(&mut self, asked: &[String], found: &str, weight: f32) {
        for asked in asked.iter().filter(|asked| *asked != found) {
            let best = self.links.entry(asked.clone()).or_default().entry(found.to_owned());
            best.and_modify(|best| *best = best.max(weight)).or_insert(weight);
        }
    }

    pub(super) fn knows(&self, term: &str) -> bool {
        self.links.contains_key(term)
    }

    /// The terms that may stand for this one, each with its weight.
    pub(super) fn related<'a>(
        &'a self,
        term: &str,
    ) -> impl Iterator<Item = (&'a str, f32)> + use<'a> {
        self.links.get(term).into_iter().flatten().map(|(other, weight)| (other.as_str(), *weight))
    }

    /// The known phrases among the words, in the order in which they begin.
    pub(super) fn phrases(&self, words: &[Word]) -> Vec<Phrase<'_>> {
        let beginning_at = |start: usize| {
            let candidates = self.phrases.get(&*words[start].term).into_iter().flatten();
            candidates
                .filter_map(move |term| Some(Phrase { term, positions: find(term, words, start)? }))
        };
        (0..words.len()).flat_map(beginning_at).collect()
    }
}

/// Where the words of a phrase are, given that its first is at `start`.
fn find(phrase: &str, words: &[Word], start: usize) -> Option<Vec<usize>> {
    let is_at = |at: usize, term: &str| words.get(at).is_some_and(|word| *word.term == *term);
    let (_, rest) = phrase.split_once('-')?;
    if PARTICLES.contains(&rest) {
        let particle = (start + 1..=start + MAX_PARTICLE_DISTANCE).find(|at| is_at(*at, rest))?;
        return Some(vec![start, particle]);
    }
    let positions = || (start..).zip(phrase.split('-'));
    positions().all(|(at, term)| is_at(at, term)).then(|| positions().map(|(at, _)| at).collect())
}

fn terms(entries: &str) -> Vec<String> {
    let term = |entry: &str| entry.split('-').map(words::term).collect::<Vec<_>>().join("-");
    entries.split_whitespace().map(term).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_line_has_its_strength_and_direction() {
        let vocabulary = Vocabulary::read(&["# drop note\ndrop wipe\n\nscrap > drop\nold ~ wipe"]);
        let related = |term| Vec::from_iter(vocabulary.related(term));
        assert_eq!(related("drop"), [("wipe", SYNONYM)]);
        assert_eq!(related("wipe"), [("drop", SYNONYM)]);
        assert_eq!(related("scrap"), [("drop", MEANING), ("wipe", MEANING * INDIRECT)]);
        assert_eq!(related("old"), [("drop", HINT * INDIRECT), ("wipe", HINT)]);
    }

    #[test]
    fn a_phrase_is_found_in_any_form_and_only_a_particle_may_stand_apart() {
        let vocabulary = Vocabulary::read(&["get-rid-of throw-away > drop"]);
        let positions = |text| -> Vec<_> {
            let words: Vec<_> = words::split(text).map(Word::new).collect();
            vocabulary.phrases(&words).into_iter().flat_map(|phrase| phrase.positions).collect()
        };
        assert_eq!(positions("I got rid of it"), [1, 2, 3]);
        assert_eq!(positions("throwing the draft away"), [0, 3]);
        for text in ["get it rid of", "get rid", "throw an error if the host is away"] {
            assert!(positions(text).is_empty(), "{text}");
        }
    }

    #[test]
    fn every_entry_of_the_lists_can_be_met_in_a_text() {
        for line in LISTS.into_iter().flat_map(words::lines) {
            let sides: Vec<_> = line.split(['>', '~']).collect();
            assert!(sides.len() <= 2 && sides.iter().all(|it| !it.trim().is_empty()), "{line}");
            for entry in sides.iter().flat_map(|side| side.split_whitespace()) {
                assert!(entry.split('-').eq(words::split(&entry.to_lowercase())), "{entry}");
                assert!(!Word::new(entry).is_stop_word, "{entry}");
            }
        }
    }
}
