//! The name under which a model sees a server's tool.
//!
//! It depends on the two names and on nothing else, so it is the same on every run whichever other
//! servers there are. It is mapped back by lookup, never by parsing.

use crate::store;

/// What every provider's API accepts.
pub(crate) const MAX_LENGTH: usize = 64;

pub(super) const SEPARATOR: &str = "__";
const HASH_DIGITS: usize = 8;

/// In a name that is too long the tool's part matters more, but this much of the server's stays.
const SERVER_CHARS_KEPT: usize = 12;

/// `<server>__<tool>` in `A-Za-z0-9_-`, at most `longest` characters. A name that had to be
/// changed, or that another pair could also give, ends in a hash of the originals.
pub(crate) fn for_model(server: &str, tool: &str, longest: usize) -> String {
    let (mut server_part, mut tool_part) = (plain(server), plain(tool));
    // `a_` with `b`, and `a` with `_b`, would both be `a___b`.
    let unambiguous = !server.contains(SEPARATOR) && !server.ends_with('_');
    let fits = server_part.len() + SEPARATOR.len() + tool_part.len() <= longest;
    if unambiguous && fits && server_part == server && tool_part == tool {
        return format!("{server}{SEPARATOR}{tool}");
    }
    let room = longest - SEPARATOR.len() - "_".len() - HASH_DIGITS;
    server_part.truncate(room.saturating_sub(tool_part.len()).max(SERVER_CHARS_KEPT));
    tool_part.truncate(room - server_part.len());
    let hash = store::fingerprint([server, tool]);
    format!("{server_part}{SEPARATOR}{tool_part}_{}", &hash[..HASH_DIGITS])
}

/// Whether some tool of `server` could have this name. It tells whose tools are worth waiting for.
pub(crate) fn could_be_from(name: &str, server: &str) -> bool {
    let mut rest = name;
    for (kept, character) in server.chars().enumerate() {
        if kept >= SERVER_CHARS_KEPT && rest.starts_with(SEPARATOR) {
            return true;
        }
        match rest.strip_prefix(plain_char(character)) {
            Some(after) => rest = after,
            None => return false,
        }
    }
    rest.starts_with(SEPARATOR)
}

fn plain(name: &str) -> String {
    name.chars().map(plain_char).collect()
}

fn plain_char(character: char) -> char {
    if character.is_ascii_alphanumeric() || character == '-' { character } else { '_' }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_plain_name_is_kept_and_a_changed_one_is_the_same_in_every_release() {
        assert_eq!(for_model("files", "read_file", MAX_LENGTH), "files__read_file");
        assert_eq!(for_model("files", "read.file", MAX_LENGTH), "files__read_file_26757a62");
        assert!(!could_be_from("files__read_file", "file"));
        assert!(!could_be_from("files__read_file", "files2"));
    }

    #[test]
    fn no_two_short_pairs_share_a_name() {
        let longer = |word: &String| ['a', '_', '.'].map(|letter| format!("{word}{letter}"));
        let lengths = std::iter::successors(Some(vec![String::new()]), |words| {
            Some(words.iter().flat_map(longer).collect())
        });
        let words: Vec<_> = lengths.take(4).flatten().collect();
        let names: HashSet<_> = words
            .iter()
            .flat_map(|server| words.iter().map(|tool| for_model(server, tool, MAX_LENGTH)))
            .collect();
        assert_eq!(names.len(), words.len().pow(2));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn names_are_valid_distinct_and_traced_to_their_server(
            server in "[a-c-]{1,70}|[ab_. é😀-]{1,70}",
            tool in "[a-c_]{1,70}|[ab_./é-]{1,130}",
            longest in 50..=MAX_LENGTH,
        ) {
            let name = for_model(&server, &tool, longest);
            prop_assert!(name.len() <= longest && plain(&name) == name);
            prop_assert!(could_be_from(&name, &server));
            prop_assert_ne!(&name, &for_model(&format!("{server}x"), &tool, longest));
            prop_assert_ne!(&name, &for_model(&server, &format!("{tool}x"), longest));
        }
    }
}
