//! The ways that hosts refer to variables, rewritten as ours.

use crate::text::{Reference, is_name, variables};
use crate::tree::Node;

#[derive(Clone, Copy)]
pub(crate) enum VariableSyntax {
    /// Our own, with `$${` as an escape. No host has one.
    Ours,
    /// `${NAME}` and `${env:NAME}`.
    Dollar,
    /// `${NAME}` is text. Such a host has `${env:NAME}`, or no references at all.
    Prefixed,
    /// `${NAME}` and a bare `$NAME`. In `env` and `headers` an unset variable is empty, and on
    /// Windows `env` has `%NAME%`.
    Shell,
    /// `{env:NAME}` and `{file:PATH}`. `${NAME}` is text.
    Braces,
}

impl VariableSyntax {
    /// Rewrites an entry that still has its host's keys.
    pub(crate) fn translate(self, entry: &mut Node) {
        match self {
            Self::Ours => {}
            Self::Dollar => entry.rewrite(&|text| variables::escape(text, |_| true)),
            Self::Prefixed => entry.rewrite(&bare_as_text),
            Self::Braces => entry.rewrite(&|text| with_dollars(&bare_as_text(text))),
            Self::Shell if entry.is_object() => {
                for member in entry.pairs_mut() {
                    let is_emptied = ["env", "headers"].contains(&member.name.as_str());
                    let has_percents = cfg!(windows) && member.name == "env";
                    member.node.rewrite(&|text| {
                        let text = braced(text, |name| match is_emptied {
                            true => Some(format!("${{{name}}}")),
                            false => Some(format!("${{{name}:-${name}}}")),
                        });
                        let text = if has_percents { without_percents(&text) } else { text };
                        let text = variables::escape(&text, |_| true);
                        if is_emptied { empty_if_unset(&text) } else { text }
                    });
                }
            }
            Self::Shell => {}
        }
    }

    /// The names that an entry seems to refer to, where its host sees only text.
    pub(crate) fn unexpanded(self, entry: &Node) -> impl Iterator<Item = &str> {
        let is_text = matches!(self, Self::Prefixed | Self::Braces);
        entry.references().filter(move |_| is_text).filter_map(|it| bare_name(&it))
    }
}

/// The name in a `${NAME}`, which is also the shell's spelling.
fn bare_name<'a>(reference: &Reference<'a>) -> Option<&'a str> {
    reference.name().filter(|_| !reference.written.starts_with("${env:"))
}

fn bare_as_text(text: &str) -> String {
    variables::escape(text, |reference| bare_name(reference).is_none())
}

/// Replaces each `$NAME` for which `with` has something. `$(date)` and `$1` are for a shell.
pub(crate) fn braced(text: &str, with: impl Fn(&str) -> Option<String>) -> String {
    let mut pieces = text.split('$');
    let mut result = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let end = piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        match piece.split_at(end.unwrap_or(piece.len())) {
            (name, rest)
                if is_name(name)
                    && let Some(new) = with(name) =>
            {
                result.extend([&new, rest])
            }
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
        let (replacement, after) = match after.split_once('%').filter(|(name, _)| is_name(name)) {
            Some((name, after)) => (format!("${{{name}}}"), after),
            None => ("%".to_owned(), after),
        };
        result.extend([before, &replacement]);
        rest = after;
    }
    result + rest
}

fn empty_if_unset(text: &str) -> String {
    variables::replace(text, |reference| {
        Some(format!("${{{}:-}}", reference.name().filter(|_| reference.fallback.is_none())?))
    })
}

/// What a file of VS Code's says about an input.
pub fn declared_input<'a>(root: &'a Node, id: &str) -> Option<&'a Node> {
    let inputs = root.find(&["inputs"]).or_else(|| root.find(&["mcp", "inputs"]))?;
    inputs.items().iter().find(|input| input.find_text("id") == Some(id))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_after_a_dollar_is_a_variable() {
        assert_eq!(
            braced("$HOME/a $(date) $1 ${B:-c} 5$ $é$_x", |name| Some(format!("${{{name}}}"))),
            "${HOME}/a $(date) $1 ${B:-c} 5$ $é${_x}"
        );
    }

    #[test]
    fn only_a_name_between_percent_signs_is_a_variable() {
        assert_eq!(without_percents(r"50% of %APPDATA%\x%20y%"), r"50% of ${APPDATA}\x%20y%");
    }
}
