//! The name under which a model sees a server's tool.
//!
//! It depends on the two names and on nothing else, so it is the same on every run whichever other
//! servers there are. It is mapped back by lookup, never by parsing.

use crate::store;

/// What every provider's API accepts.
pub(crate) const LONGEST: usize = 64;

const SEPARATOR: &str = "__";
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
