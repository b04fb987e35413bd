//! Reads a dotenv file. Values are taken as they stand: a `$` in a password is no variable, and
//! nothing depends on this process's environment. No error quotes the file, which holds secrets.

use std::collections::BTreeMap;

use crate::problem::{ConfigResult, Problem};

pub(crate) fn parse(text: &str) -> ConfigResult<BTreeMap<String, String>> {
    let mut variables = BTreeMap::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let after = if rest.starts_with('#') {
            next_line(rest)
        } else {
            let line = || 1 + text[..text.len() - rest.len()].matches('\n').count();
            let (name, value, after) = assignment(rest).map_err(|problem| problem.at(line()))?;
            variables.insert(name.to_owned(), value);
            after
        };
        rest = after.trim_start();
    }
    Ok(variables)
}

fn this_line(text: &str) -> &str {
    text.split_once('\n').map_or(text, |(line, _)| line)
}

fn next_line(text: &str) -> &str {
    &text[this_line(text).len()..]
}

/// The name and value that the text starts with, and the text after them.
fn assignment(text: &str) -> ConfigResult<(&str, String, &str)> {
    let malformed = || Problem::new("expected NAME=value", "mend the line, or start it with `#`");
    let text = text.strip_prefix("export ").unwrap_or(text);
    let equals = this_line(text).find('=').ok_or_else(malformed)?;
    let (name, raw) = (text[..equals].trim(), &text[equals + 1..]);
    if name.is_empty() || name.contains(|c: char| c.is_whitespace() || c.is_control()) {
        return Err(malformed());
    }
    let opening = raw.trim_start_matches([' ', '\t']);
    if let Some(quote) = opening.chars().next().filter(|c| matches!(c, '"' | '\'')) {
        let (value, after) = quoted(&opening[1..], quote)
            .ok_or_else(|| Problem::new("a quote is never closed", "add the closing quote"))?;
        let trailing = this_line(after).trim();
        if !trailing.is_empty() && !trailing.starts_with('#') {
            return Err(Problem::new(
                "there is text after the closing quote",
                "quote the whole value",
            ));
        }
        return Ok((name, value, next_line(after)));
    }
    let line = this_line(raw);
    let comment = [" #", "\t#"].iter().filter_map(|mark| line.find(mark)).min();
    Ok((name, line[..comment.unwrap_or(line.len())].trim().to_owned(), next_line(raw)))
}

/// The value up to the closing quote, and the text after that. Only double quotes have escapes.
fn quoted(text: &str, quote: char) -> Option<(String, &str)> {
    let mut value = String::new();
    let mut chars = text.chars();
    loop {
        match chars.next()? {
            end if end == quote => return Some((value, chars.as_str())),
            '\\' if quote == '"' => match chars.next()? {
                'n' => value.push('\n'),
                escaped @ ('"' | '\\' | '$') => value.push(escaped),
                other => value.extend(['\\', other]),
            },
            other => value.push(other),
        }
    }
}
