//! "Did you mean".

/// Nobody mistypes a longer name by hand, and comparing is quadratic.
const MAX_NAME_LENGTH: usize = 256;

/// The known name that `wrong` is most likely a typo of.
pub fn nearest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let wrong = fold(wrong);
    let distance = |name: &str| {
        let name = fold(name);
        let shorter = name.len().min(wrong.len());
        let edits = strsim::damerau_levenshtein(&wrong, &name);
        let is_part = shorter >= 3 && (name.contains(&wrong) || wrong.starts_with(&name));
        (edits <= name.len().max(wrong.len()) / 3 || is_part).then_some(edits)
    };
    let scored = known.into_iter().filter_map(|name| Some((distance(name)?, name)));
    scored.min_by_key(|(edits, _)| *edits).map(|(_, name)| name)
}

/// Makes `getSum`, `get-sum` and `get_sum` equal.
fn fold(name: &str) -> String {
    let letters = name.chars().filter(|c| !matches!(c, '-' | '_'));
    letters.flat_map(char::to_lowercase).take(MAX_NAME_LENGTH).collect()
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
