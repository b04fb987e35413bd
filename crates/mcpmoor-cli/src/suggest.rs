//! "Did you mean".

/// More names than this make a hint hard to read.
const MOST_NAMES: usize = 8;

/// Nobody mistypes a longer name by hand, and comparing is quadratic.
const LONGEST_NAME: usize = 256;

/// The known name that `wrong` is most likely a slip for.
pub fn nearest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let wrong = fold(wrong);
    let slips = |name: &str| {
        let name = fold(name);
        let shorter = name.len().min(wrong.len());
        let edits = strsim::damerau_levenshtein(&wrong, &name);
        let is_part = shorter >= 3 && (name.contains(&wrong) || wrong.starts_with(&name));
        (edits <= name.len().max(wrong.len()) / 3 || is_part).then_some(edits)
    };
    let scored = known.into_iter().filter_map(|name| Some((slips(name)?, name)));
    scored.min_by_key(|(edits, _)| *edits).map(|(_, name)| name)
}

/// Makes `getSum`, `get-sum` and `get_sum` equal.
fn fold(name: &str) -> String {
    let letters = name.chars().filter(|c| !matches!(c, '-' | '_'));
    letters.flat_map(char::to_lowercase).take(LONGEST_NAME).collect()
}

/// The first few names, quoted.
pub fn some_of<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names = names.into_iter();
    let first: Vec<_> = names.by_ref().take(MOST_NAMES).map(|name| format!("`{name}`")).collect();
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggests_for_slips_and_not_for_other_words() {
        let known = ["echo", "get-sum", "read_text_file", "a"];
        for (wrong, meant) in [
            ("ehco", Some("echo")),
            ("getSum", Some("get-sum")),
            ("sum", Some("get-sum")),
            ("read_file", Some("read_text_file")),
            ("b", None),
            ("delete", None),
        ] {
            assert_eq!(nearest(wrong, known), meant, "{wrong}");
        }
    }
}
