//! Turns prose and identifiers into the terms that a search compares.

use std::collections::HashMap;
use std::sync::LazyLock;

/// Longer runs of letters are hashes or encoded data.
const LONGEST_WORD: usize = 40;

const FILLERS: &str = "a about all also am an and any are as at be been but by can could did do \
    does for from had has have he her him his how i if in into is it its just me my need no not of \
    on only or our please she should so some than that the their them then there these they this \
    those to up us use used want was we were what when where which who whose will with would you \
    your";

/// Each term of `related.txt`, with the others that share a line with it.
static RELATED: LazyLock<HashMap<String, Vec<String>>> = LazyLock::new(|| {
    let mut related = HashMap::<_, Vec<_>>::new();
    for line in include_str!("related.txt").lines().filter(|line| !line.starts_with('#')) {
        let (asked, found) = line.split_once('>').unwrap_or((line, line));
        for word in asked.split_whitespace().map(stem) {
            let others = found.split_whitespace().map(stem).filter(|other| *other != word);
            related.entry(word.clone()).or_default().extend(others);
        }
    }
    related
});

/// The terms of a text, in order. `getFileInfo`, `get_file_info` and "get file info" give the same.
pub(super) fn terms(text: &str) -> impl Iterator<Item = String> {
    static IGNORED: LazyLock<Vec<&str>> = LazyLock::new(|| FILLERS.split_whitespace().collect());
    let words = words(text).filter(|word| word.len() <= LONGEST_WORD).map(str::to_lowercase);
    words.filter(|word| IGNORED.binary_search(&word.as_str()).is_err()).map(|word| stem(&word))
}

/// Terms that a tool's author may have chosen in place of this one.
pub(super) fn related(term: &str) -> &'static [String] {
    RELATED.get(term).map_or(&[], Vec::as_slice)
}

/// The kind of thing that a value in a query is: a task says `notes.txt` where a tool says "file".
pub(super) fn kind_of(token: &str) -> Option<&'static str> {
    let token = token.trim_matches(|c: char| !c.is_alphanumeric());
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit());
    let is_extension = |(_, end): (&str, &str)| {
        (2..=4).contains(&end.len()) && end.starts_with(|c: char| c.is_ascii_alphabetic())
    };
    if token.contains("://") {
        Some("url")
    } else if token.contains('@') {
        Some("email")
    } else if token.rsplit_once('.').is_some_and(is_extension) {
        Some("file")
    } else if token.split_once(':').is_some_and(|(hour, _)| is_number(hour))
        || ["am", "pm"].iter().filter_map(|half| token.strip_suffix(half)).any(is_number)
    {
        Some("time")
    } else {
        is_number(token).then_some("number")
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).flat_map(|mut run| {
        std::iter::from_fn(move || {
            let mut pairs = run.chars().zip(run.char_indices().skip(1));
            let seam = pairs.find(|(before, (_, after))| {
                before.is_lowercase() && after.is_uppercase()
                    || is_unspaced(*before)
                    || is_unspaced(*after)
            });
            let word;
            (word, run) = run.split_at(seam.map_or(run.len(), |(_, (at, _))| at));
            (!word.is_empty()).then_some(word)
        })
    })
}

/// Chinese and Japanese put no spaces between words, so each character is a term.
fn is_unspaced(character: char) -> bool {
    matches!(character, '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}')
}

/// Strips English inflections, so that "create", "creates", "created" and "creation" agree.
fn stem(word: &str) -> String {
    const PLURALS: [(&str, &str); 4] = [("ies", "y"), ("ss", "ss"), ("us", "us"), ("s", "")];
    const ENDINGS: [(&str, &str); 7] = [
        ("ied", "y"),
        ("ing", ""),
        ("ed", ""),
        ("tion", "t"),
        ("ssion", "ss"),
        ("ly", ""),
        ("ence", ""),
    ];
    let mut stem = word.to_owned();
    for rules in [&PLURALS[..], &ENDINGS, &[("e", "")]] {
        let rule = rules.iter().find_map(|(old, new)| Some((stem.strip_suffix(old)?, new)));
        if let Some((root, new)) = rule
            && root.len() + new.len() >= 3
            && root.contains(['a', 'e', 'i', 'o', 'u', 'y'])
        {
            stem = format!("{root}{new}");
        }
    }
    // "committed" and "logging" double their last consonant.
    if let [_, _, .., before, last] = stem.as_bytes()
        && before == last
        && last.is_ascii_alphabetic()
    {
        stem.pop();
    }
    stem
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(text: &str) -> Vec<String> {
        terms(text).collect()
    }

    #[test]
    fn spellings_and_inflections_of_a_word_agree() {
        for [one, other] in [
            ["getFileInfo", "get the file-info"],
            ["create_entities", "Created an entity"],
            ["creation", "creating"],
            ["committed branches", "commit branch"],
            ["adds logging", "added logs"],
            ["读取文件", "读 取 文 件"],
        ] {
            assert_eq!(of(one), of(other));
        }
        assert_eq!(of("string status is"), ["string", "status"]);
        assert!(FILLERS.split_whitespace().is_sorted());
    }
}
