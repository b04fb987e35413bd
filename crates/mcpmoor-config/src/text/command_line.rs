//! Splits a command line into words, as a shell would.

use crate::problem::{ConfigResult, Problem};

pub(crate) fn no_command() -> Problem {
    Problem::new("the command is empty", "name the program that starts the server")
}

/// A command line as a program and its arguments.
pub(crate) fn split(line: &str) -> ConfigResult<(String, Vec<String>)> {
    let words = match cfg!(windows) {
        true => shell_words::split(&keep_backslashes(line)),
        false => shell_words::split(line),
    };
    let unclosed = |_| Problem::new("a quote in the command line is never closed", "close it");
    let mut words = words.map_err(unclosed)?.into_iter();
    Ok((words.next().ok_or_else(no_command)?, words.collect()))
}

/// Escapes the backslashes that splitting would drop: on Windows they separate a path's parts.
pub(crate) fn keep_backslashes(line: &str) -> String {
    let mut open = None;
    let mut kept = String::new();
    for char in line.chars() {
        match (char, open) {
            ('\\', None | Some('"')) => kept.push('\\'),
            ('"' | '\'', None) => open = Some(char),
            _ if open == Some(char) => open = None,
            _ => {}
        }
        kept.push(char);
    }
    kept
}
