//! Whether a task or a tool reads, adds, changes or deletes.
//!
//! A server's tools mostly share their nouns, so the verb has to tell them apart.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::vocabulary::{self, VOCABULARY};
use super::words;

/// A tool of the task's intent gains by this factor, and one of the opposite loses by it. It is
/// small because a verb can mislead: "add 2 and 3" writes nothing.
const INTENT_BOOST: f32 = 1.2;

/// Other verbs are mapped to these through the vocabulary.
const VERBS: [(Intent, &str); 4] = [
    (Intent::Read, "compare describe fetch find get inspect list look read search see show view"),
    (Intent::Add, "add create write"),
    (Intent::Change, "edit move replace update"),
    (Intent::Delete, "delete undo"),
];

const QUESTION_WORDS: [&str; 14] = [
    "are", "did", "does", "has", "how", "is", "was", "were", "what", "when", "where", "which",
    "who", "why",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Intent {
    Read,
    Add,
    Change,
    Delete,
    /// It does more than read, and no more is known.
    Act,
}

impl Intent {
    pub(super) fn of_verb(term: &str) -> Option<Self> {
        static KNOWN: LazyLock<HashMap<String, Intent>> = LazyLock::new(|| {
            let each = |(intent, verbs): (_, &'static str)| {
                verbs.split(' ').map(move |verb| (words::term(verb), intent))
            };
            VERBS.into_iter().flat_map(each).collect()
        });
        KNOWN.get(term).copied().or_else(|| {
            let meant = VOCABULARY.related(term).filter(|it| it.1 >= vocabulary::MEANING);
            let intents = meant.filter_map(|(verb, weight)| Some((*KNOWN.get(verb)?, weight)));
            intents.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(intent, _)| intent)
        })
    }

    /// A question asks to read, unless it asks how to do something.
    pub(super) fn of_question(text: &str) -> Option<Self> {
        let opening: Vec<_> = words::split(text).take(2).map(str::to_lowercase).collect();
        match Vec::from_iter(opening.iter().map(String::as_str))[..] {
            ["how", "can" | "do" | "to"] => None,
            [first, ..] if QUESTION_WORDS.contains(&first) => Some(Self::Read),
            _ => None,
        }
    }

    /// The factor for the score of a tool. Adding, changing and deleting do not penalise each other,
    /// since one tool often serves for several.
    pub(super) fn fit(self, tool: Self) -> f32 {
        if self == tool {
            INTENT_BOOST
        } else if self == Self::Read || tool == Self::Read {
            1.0 / INTENT_BOOST
        } else {
            1.0
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verb_has_the_intent_of_what_it_means_and_not_of_what_it_hints_at() {
        let of = |verb| Intent::of_verb(&words::term(verb));
        assert_eq!(of("lists"), Some(Intent::Read));
        assert_eq!(of("insert"), Some(Intent::Add));
        assert_eq!(of("tweak"), Some(Intent::Change));
        assert_eq!(of("purge"), Some(Intent::Delete));
        assert_eq!([of("obsolete"), of("zebra")], [None, None]);
    }

    #[test]
    fn a_question_reads_unless_it_asks_for_a_way() {
        assert_eq!(Intent::of_question("What's deleted?"), Some(Intent::Read));
        assert_eq!(Intent::of_question("how big is it"), Some(Intent::Read));
        for text in ["how do I delete it", "can you delete it", ""] {
            assert_eq!(Intent::of_question(text), None, "{text}");
        }
    }

    #[test]
    fn only_reading_and_writing_are_opposites() {
        assert!(Intent::Add.fit(Intent::Add) > 1.0);
        assert_eq!(Intent::Add.fit(Intent::Change), 1.0);
        assert!(Intent::Add.fit(Intent::Read) < 1.0 && Intent::Read.fit(Intent::Act) < 1.0);
    }
}
