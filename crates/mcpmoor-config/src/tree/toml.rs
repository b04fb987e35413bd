//! TOML, read into the neutral tree.

use std::ops::Range;

use toml_edit::{Document, Item, TableLike, TomlError};

use super::LineIndex;
use super::node::{Member, Node, Value};
use crate::problem::{ConfigResult, Problem, quoted};

/// `None` for a text of nothing but space and comments. The parser bounds the depth of nesting.
pub(crate) fn parse(text: &str) -> ConfigResult<Option<Node>> {
    let reader = TomlReader { text, lines: LineIndex::new(text) };
    let document = Document::parse(text).map_err(|error| reader.explain(&error))?;
    Ok(Some(reader.table(document.as_table(), 1)).filter(|root| !root.is_empty()))
}

struct TomlReader<'a> {
    text: &'a str,
    lines: LineIndex,
}

impl TomlReader<'_> {
    fn line(&self, span: Option<Range<usize>>, otherwise: usize) -> usize {
        span.map_or(otherwise, |span| self.lines.of(span.start))
    }

    fn table(&self, table: &dyn TableLike, line: usize) -> Node {
        let member = |(name, item): (&str, &Item)| {
            let line = self.line(table.key(name).and_then(toml_edit::Key::span), line);
            Member { name: name.to_owned(), line, node: self.item(item, line) }
        };
        Node { line, value: Value::Map(table.iter().map(member).collect()) }
    }

    fn item(&self, item: &Item, line: usize) -> Node {
        match item {
            Item::None => Node { line, value: Value::Null },
            Item::Value(value) => self.value(value, line),
            Item::Table(table) => self.table(table, line),
            Item::ArrayOfTables(tables) => {
                let items = tables.iter().map(|it| self.table(it, self.line(it.span(), line)));
                Node { line, value: Value::List(items.collect()) }
            }
        }
    }

    fn value(&self, value: &toml_edit::Value, line: usize) -> Node {
        use toml_edit::Value as Toml;
        let line = self.line(value.span(), line);
        let spelled = value.span().and_then(|span| self.text.get(span)).unwrap_or_default();
        let value = match value {
            Toml::String(text) => Value::Text(text.value().clone()),
            Toml::Integer(number) => Value::Number(number.value().to_string()),
            Toml::Float(_) => Value::Number(spelled.replace('_', "")),
            Toml::Boolean(flag) => Value::Bool(*flag.value()),
            Toml::Datetime(_) => Value::Text(spelled.to_owned()),
            Toml::Array(items) => {
                Value::List(items.iter().map(|it| self.value(it, line)).collect())
            }
            Toml::InlineTable(table) => return self.table(table, line),
        };
        Node { line, value }
    }

    fn explain(&self, error: &TomlError) -> Problem {
        let mut cause = error.message().lines().next().unwrap_or_default().to_owned();
        let fix = if cause.contains("duplicate") {
            let name = error.span().and_then(|span| self.text.get(span)).unwrap_or_default();
            cause = format!("{cause} {}", quoted(name));
            "remove or rename one of the two"
        } else if cause.contains("escape") || cause.contains("unicode") {
            r"put a Windows path in single quotes ('C:\tools'), or write each backslash twice"
        } else {
            r#"the file must be TOML, with a `[mcp_servers.NAME]` line above each server's `key = "value"` lines"#
        };
        Problem::new(format!("invalid TOML: {cause}"), fix).at(self.line(error.span(), 1))
    }
}
