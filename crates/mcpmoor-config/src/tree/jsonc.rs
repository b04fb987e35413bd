//! JSON with comments and trailing commas, read into the neutral tree.

use jsonc_parser::common::Ranged;
use jsonc_parser::errors::{ParseError, ParseErrorKind};
use jsonc_parser::{CollectOptions, ParseOptions, ast};

use super::LineIndex;
use super::node::{Member, Node, Value};
use crate::problem::{ConfigResult, Problem};

/// `None` for a text of nothing but space and comments. The parser bounds the depth of nesting.
pub fn parse(text: &str) -> ConfigResult<Option<Node>> {
    let lines = LineIndex::new(text);
    let parsed = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &options())
        .map_err(|error| explain(&error, text).at(lines.of(error.range().start)))?;
    Ok(parsed.value.map(|value| convert(value, &lines)))
}

pub fn options() -> ParseOptions {
    // These would silently change a typo's meaning: `"C:\x64"` into `C:d`, `0x10` into a string.
    ParseOptions {
        allow_missing_commas: false,
        allow_hexadecimal_numbers: false,
        allow_extended_string_escapes: false,
        ..ParseOptions::default()
    }
}

fn convert(value: ast::Value<'_>, lines: &LineIndex) -> Node {
    let line = lines.of(value.start());
    let member = |property: ast::ObjectProp<'_>| Member {
        line: lines.of(property.range.start),
        name: property.name.into_string(),
        node: convert(property.value, lines),
    };
    let value = match value {
        ast::Value::NullKeyword(_) => Value::Null,
        ast::Value::BooleanLit(flag) => Value::Bool(flag.value),
        ast::Value::NumberLit(number) => Value::Number(number.value.to_owned()),
        ast::Value::StringLit(text) => Value::Text(text.value.into_owned()),
        ast::Value::Array(list) => {
            Value::List(list.elements.into_iter().map(|item| convert(item, lines)).collect())
        }
        ast::Value::Object(map) => Value::Map(map.properties.into_iter().map(member).collect()),
    };
    Node { line, value }
}

fn explain(error: &ParseError, text: &str) -> Problem {
    let mut cause = error.kind().to_string();
    if let Some(first) = cause.get_mut(..1) {
        first.make_ascii_lowercase();
    }
    let here = text.get(error.range().start..).unwrap_or_default();
    let fix = match error.kind() {
        _ if here.starts_with(['“', '”', '„', '‘', '’']) => {
            "replace the curly quotes with straight ones (\")"
        }
        _ if here.starts_with("```") => "remove the Markdown fence around the JSON",
        _ if here.starts_with('#') => "start a comment with `//`",
        _ if text.trim_start().starts_with('"') => "put `{` and `}` around the whole text",
        ParseErrorKind::String(_) if cause.contains("escape") || cause.contains("hex") => {
            r"write each backslash twice (`C:\\tools`), or use forward slashes"
        }
        ParseErrorKind::ExpectedComma => "add a comma, or look for a missing quote before here",
        ParseErrorKind::UnterminatedObject => "add the missing `}`",
        ParseErrorKind::UnterminatedArray => "add the missing `]`",
        ParseErrorKind::MultipleRootJsonValues => "put all servers in one `mcpServers` object",
        ParseErrorKind::NestingDepthExceeded => "check that this is a configuration file",
        _ => "the file must be JSON, in which comments and trailing commas are allowed",
    };
    Problem::new(format!("invalid JSON at column {}: {cause}", error.column_display()), fix)
}
