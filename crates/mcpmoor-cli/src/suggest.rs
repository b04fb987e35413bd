//! Hints that name what exists.

pub use mcpmoor_wire::suggest::nearest;

/// More names than this make a hint hard to read.
const MAX_NAMES: usize = 8;

/// The first few names, quoted.
pub fn some_of<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names = names.into_iter();
    let first: Vec<_> = names.by_ref().take(MAX_NAMES).map(|name| format!("`{name}`")).collect();
    match names.count() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}

/// The hint for a name that is not among a server's tools or prompts, or a tool's arguments.
pub fn instead_of<'a>(
    wrong: &str,
    noun: &str,
    known: impl Iterator<Item = &'a str> + Clone,
) -> String {
    match nearest(wrong, known.clone()) {
        Some(name) => format!("did you mean `{name}`?"),
        None if known.clone().next().is_none() => format!("it lists no {noun}s"),
        None => format!("its {noun}s are {}", some_of(known)),
    }
}
