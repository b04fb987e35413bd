//! Tells what kind of thing a value is: a task says `notes.txt` where a tool says "file".

const DOMAINS: [&str; 4] = [".com", ".io", ".net", ".org"];
const CONTINENTS: [&str; 6] = ["Africa", "America", "Asia", "Australia", "Europe", "Pacific"];
const BRANCH_PREFIXES: [&str; 7] =
    ["bugfix", "feat", "feature", "fix", "hotfix", "origin", "release"];

/// The words that a tool would use for a token of a query, if the token is a value.
pub(super) fn kind_of(token: &str) -> Option<&'static str> {
    let token = bare(token);
    let head = token.split_once('/').map(|(head, _)| head);
    let host = head.unwrap_or(token);
    let after = |sign| token.strip_prefix(sign).filter(|rest: &&str| !rest.is_empty());
    let kinds = [
        (token.contains("://"), "url"),
        (after('@').is_some(), "user"),
        (token.contains('@'), "email"),
        (host.starts_with("www.") || DOMAINS.iter().any(|end| host.ends_with(end)), "url"),
        (after('#').is_some_and(is_digits), "issue number"),
        (after('#').is_some(), "channel"),
        (token.contains('*'), "file pattern"),
        (head.is_some_and(|head| CONTINENTS.contains(&head)), "timezone"),
        (extension(token).is_some(), "file"),
        (is_date(token), "date"),
        (token.starts_with("HEAD") || is_hash(token), "commit"),
        (head.is_some_and(|head| BRANCH_PREFIXES.contains(&head)), "branch"),
        (head.is_some(), "directory path"),
        (is_time(token), "time"),
        (after('v').is_some_and(is_number), "version revision"),
        (is_number(token), "number"),
        (is_variable(token), "environment variable"),
    ];
    kinds.into_iter().find_map(|(fits, kind)| fits.then_some(kind))
}

/// The end of a file's name, which says what is in the file.
pub(super) fn extension(token: &str) -> Option<&str> {
    let (_, end) = bare(token).rsplit_once('.')?;
    let is_plain = end.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let fits = (2..=5).contains(&end.len()) && end.starts_with(|c: char| c.is_ascii_lowercase());
    (is_plain && fits).then_some(end)
}

/// Without the punctuation of the sentence around it.
fn bare(token: &str) -> &str {
    let is_mark = |c: char| "\"'`“”‘’,;:?!()".contains(c);
    let token = token.trim_start_matches(is_mark).trim_end_matches(|c| is_mark(c) || c == '.');
    token.strip_suffix("'s").unwrap_or(token)
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_number(text: &str) -> bool {
    text.trim_start_matches('-').split(['.', ',']).all(is_digits)
}

fn is_date(text: &str) -> bool {
    text.split('-').map(str::len).eq([4, 2, 2]) && text.split('-').all(is_digits)
}

fn is_time(text: &str) -> bool {
    let hours =
        [text.split_once(':').map(|it| it.0), text.strip_suffix("am"), text.strip_suffix("pm")];
    hours.into_iter().flatten().any(is_digits)
}

/// It takes both digits and letters, or "decade" and 123456 would be hashes.
fn is_hash(text: &str) -> bool {
    (6..=40).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_hexdigit())
        && text.bytes().any(|byte| byte.is_ascii_digit())
        && !is_digits(text)
}

fn is_variable(text: &str) -> bool {
    let name = text.trim_start_matches('$');
    (name != text || name.contains('_'))
        && name.starts_with(|c: char| c.is_ascii_uppercase())
        && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_told_by_their_shape() {
        for (kind, tokens) in [
            ("url", "https://a.test/b.html www.a.test example.com/docs"),
            ("user", "@ann"),
            ("email", "ann@example.com"),
            ("issue number", "#12"),
            ("channel", "#general"),
            ("file pattern", "*.rs src/**"),
            ("timezone", "Asia/Tokyo"),
            ("file", "notes.txt `src/a.mp3`, .env README.md's"),
            ("date", "2025-01-31"),
            ("commit", "HEAD~2 3fa9c01"),
            ("branch", "feature/login"),
            ("directory path", "/srv/www build/"),
            ("time", "9am 15:00?"),
            ("version revision", "v2 v1.0.3"),
            ("number", "17 -2.5 1,000 123456."),
            ("environment variable", "$HOME NODE_ENV"),
        ] {
            tokens.split(' ').for_each(|token| assert_eq!(kind_of(token), Some(kind), "{token}"));
        }
    }

    #[test]
    fn words_are_not_values() {
        for token in ["done.", "e.g.", "decade", "spam", "via", "note:", "JSON", "#", "-", ""] {
            assert_eq!(kind_of(token), None, "{token}");
        }
    }
}
