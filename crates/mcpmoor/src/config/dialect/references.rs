//! The ways that hosts refer to variables, rewritten as ours.

use crate::config::tree::Node;
pub(super) use crate::config::variables::replace;
use crate::config::variables::{Variable, is_name};

#[derive(Clone, Copy)]
pub(super) enum Spelling {
    /// `${NAME}`, `${env:NAME}` and the like.
    Ours,
    /// Also a bare `$NAME`. In `env`, an unset variable is empty, and Windows has `%NAME%`.
    Shell,
    /// `{env:NAME}` and `{file:PATH}`.
    Braces,
}

impl Spelling {
    pub(super) fn translate(self, entry: &mut Node) {
        match self {
            Self::Ours => {}
            Self::Braces => entry.rewrite(&with_dollars),
            Self::Shell => {
                entry.rewrite(&braced);
                if entry.named("env").is_some() {
                    let env = entry.child("env");
                    if cfg!(windows) {
                        env.rewrite(&without_percents);
                    }
                    env.rewrite(&empty_if_unset);
                }
            }
        }
    }
}

/// `$NAME` becomes `${NAME}`. `$(date)` and `$1` are for a shell, and stay.
pub(super) fn braced(text: &str) -> String {
    let mut pieces = text.split('$');
    let mut result = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let end = piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        match piece.split_at(end.unwrap_or(piece.len())) {
            (name, rest) if is_name(name) => result.extend(["${", name, "}", rest]),
            _ => result.extend(["$", piece]),
        }
    }
    result
}

fn with_dollars(text: &str) -> String {
    let unify = |text: &str, opening: &str, ours: &str| {
        text.replace(&format!("${opening}"), opening).replace(opening, ours)
    };
    unify(&unify(text, "{env:", "${"), "{file:", "${file:")
}

fn without_percents(text: &str) -> String {
    let (mut result, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('%') {
        match after.split_once('%').filter(|(name, _)| is_name(name)) {
            Some((name, after)) => {
                result.extend([before, "${", name, "}"]);
                rest = after;
            }
            None => {
                result.extend([before, "%"]);
                rest = after;
            }
        }
    }
    result + rest
}

fn empty_if_unset(text: &str) -> String {
    replace(text, |reference| match (reference.variable, reference.fallback) {
        (Variable::Named(name), None) => Some(format!("${{{name}:-}}")),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_after_a_dollar_is_a_variable() {
        assert_eq!(
            braced("$HOME/a $(date) $1 ${B:-c} 5$ $é$_x"),
            "${HOME}/a $(date) $1 ${B:-c} 5$ $é${_x}"
        );
    }

    #[test]
    fn only_a_name_between_percent_signs_is_a_variable() {
        assert_eq!(without_percents(r"50% of %APPDATA%\x%20y%"), r"50% of ${APPDATA}\x%20y%");
    }
}
