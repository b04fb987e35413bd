//! Reads `WWW-Authenticate`.

use http::HeaderMap;
use http::header::WWW_AUTHENTICATE;

use super::scope::Scopes;

/// What a server's Bearer and DPoP challenges say between them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Challenge {
    pub(super) bearer: bool,
    pub(super) dpop: bool,
    /// There is a challenge of some other scheme, such as Basic.
    pub(super) other: bool,
    pub(super) errors: Vec<String>,
    pub(super) scope: Scopes,
    pub(super) resource_metadata: Option<String>,
}

impl Challenge {
    pub(super) fn of(headers: &HeaderMap) -> Self {
        let mut challenge = Self::default();
        for value in headers.get_all(WWW_AUTHENTICATE) {
            challenge.read(&String::from_utf8_lossy(value.as_bytes()));
        }
        challenge
    }

    /// A refusal with no challenge at all counts: servers of 2025-03-26 need send none.
    pub(super) fn may_be_oauth(&self) -> bool {
        self.bearer || self.dpop || !self.other
    }

    pub(super) fn has_error(&self, code: &str) -> bool {
        self.errors.iter().any(|error| error == code)
    }

    fn read(&mut self, mut text: &str) {
        let is_gap = |c: char| c == ',' || c.is_whitespace();
        let mut ours = true;
        loop {
            text = text.trim_start_matches(is_gap);
            if text.is_empty() {
                return;
            }
            let (word, rest) =
                text.split_at(text.find(|c| is_gap(c) || c == '=').unwrap_or(text.len()));
            let word = word.to_ascii_lowercase();
            let Some(rest) = rest.trim_start().strip_prefix('=') else {
                self.bearer |= word == "bearer";
                self.dpop |= word == "dpop";
                ours = word == "bearer" || word == "dpop";
                self.other |= !ours;
                text = rest;
                continue;
            };
            let (value, rest) = value(rest.trim_start());
            match word.as_str() {
                "error" if ours => self.errors.push(value),
                "scope" if ours => self.scope.add(&value),
                "resource_metadata" if ours && self.resource_metadata.is_none() => {
                    self.resource_metadata = Some(value);
                }
                _ => {}
            }
            text = rest;
        }
    }
}

/// A parameter's value, and what follows it. Servers leave URLs unquoted, so a bare value runs to
/// the next comma or space.
fn value(text: &str) -> (String, &str) {
    let Some(quoted) = text.strip_prefix('"') else {
        let (value, rest) = text.split_at(text.find([',', ' ']).unwrap_or(text.len()));
        return (value.to_owned(), rest);
    };
    let (mut value, mut chars) = (String::new(), quoted.chars());
    while let Some(c) = chars.next() {
        match c {
            '"' => break,
            '\\' => value.extend(chars.next()),
            c => value.push(c),
        }
    }
    (value, chars.as_str())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(text: &str) -> Challenge {
        let mut challenge = Challenge::default();
        challenge.read(text);
        challenge
    }

    #[test]
    fn parameters_belong_to_the_scheme_before_them() {
        let challenge = read(
            r#"Basic realm="a, Bearer scope=\"x\"", scope="theirs", Negotiate YWJj==, bearer
               Scope = "read write",error=invalid_token resource_metadata=https://h/m?a=b, DPoP"#,
        );
        assert_eq!(challenge.scope.to_string(), "read write");
        assert_eq!(challenge.errors, ["invalid_token"]);
        assert_eq!(challenge.resource_metadata.as_deref(), Some("https://h/m?a=b"));
        assert!(challenge.bearer && challenge.dpop && challenge.other);
    }

    #[test]
    fn only_a_challenge_of_another_scheme_rules_oauth_out() {
        assert!(read("").may_be_oauth());
        assert!(read("Basic realm=x, Bearer").may_be_oauth());
        assert!(!read(r#"Basic realm="Bearer""#).may_be_oauth());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_quoted_value_survives_whatever_follows(url in "[ -~é]{0,20}", rest in "[a=\", \\\\é]{0,20}") {
            let quoted = url.replace('\\', "\\\\").replace('"', "\\\"");
            let challenge = read(&format!(r#"Bearer resource_metadata="{quoted}"{rest}"#));
            prop_assert_eq!(challenge.resource_metadata, Some(url));
        }
    }
}
