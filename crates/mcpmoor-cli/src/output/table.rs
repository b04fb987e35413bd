//! Lays out a list of named things for a terminal.
//!
//! Descriptions stand beside the names when there is room, and below them otherwise. A description
//! is cut to fit. A name never is, since people copy it.

use std::fmt::Write;

use console::{measure_text_width, style};

use super::text::{cut, safe_line};

const INDENT: usize = 2;
const GAP: usize = 2;
const HANGING_INDENT: usize = 6;

/// With less room than this, descriptions go below the names.
const MIN_DESCRIPTION_WIDTH: usize = 40;

#[derive(Debug)]
pub struct Row {
    /// A signature or a URI.
    pub subject: String,
    pub description: String,
}

pub fn table<'a>(rows: impl IntoIterator<Item = &'a Row>, width: usize) -> String {
    let rows: Vec<_> = rows
        .into_iter()
        .map(|row| (safe_line(&row.subject), safe_line(first_paragraph(&row.description))))
        .collect();
    let column = rows.iter().map(|(subject, _)| measure_text_width(subject)).max().unwrap_or(0);
    let wanted = rows.iter().map(|(_, about)| measure_text_width(about)).max().unwrap_or(0);
    let beside = width.checked_sub(INDENT + column + GAP);
    let beside = beside.filter(|room| *room >= wanted.min(MIN_DESCRIPTION_WIDTH));

    let mut text = String::new();
    for (subject, description) in &rows {
        let name_end = subject.find('(').unwrap_or(subject.len());
        let (name, arguments) = subject.split_at(name_end);
        let _ = write!(text, "{:INDENT$}{}", "", style(name).cyan());
        text.push_str(&wrap(arguments, INDENT + measure_text_width(name), width));
        let (lead, room) = match beside {
            Some(room) => (" ".repeat(column + GAP - measure_text_width(subject)), room),
            None => (hanging_line(), width.saturating_sub(HANGING_INDENT).max(1)),
        };
        if !description.is_empty() {
            let _ = write!(text, "{lead}{}", style(cut(description, room)).dim());
        }
        text.push('\n');
    }
    text
}

fn first_paragraph(text: &str) -> &str {
    text.trim_start().split("\n\n").next().unwrap_or_default()
}

fn hanging_line() -> String {
    format!("\n{:HANGING_INDENT$}", "")
}

/// Breaks a list of arguments between two of them. It starts at column `at`.
fn wrap(arguments: &str, mut at: usize, width: usize) -> String {
    let mut text = String::new();
    for piece in arguments.split_inclusive(", ") {
        if at + measure_text_width(piece.trim_end()) > width {
            text.truncate(text.trim_end().len());
            text.push_str(&hanging_line());
            at = HANGING_INDENT;
        }
        text.push_str(piece);
        at += measure_text_width(piece);
    }
    text
}
