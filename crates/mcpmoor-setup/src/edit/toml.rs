//! Edits TOML.

use mcpmoor_config::tree::{Node, Value};
use toml_edit::{DocumentMut, InlineTable, Item, Table};

use super::Edit;

pub(super) fn apply(text: &str, path: &[String], edits: &[Edit]) -> Option<String> {
    let mut document: DocumentMut = text.parse().ok()?;
    let mut servers = document.as_item_mut();
    for key in path {
        let mut unwritten = Table::new();
        unwritten.set_implicit(true);
        servers = servers.as_table_like_mut()?.entry(key).or_insert(Item::Table(unwritten));
    }
    let is_inline = servers.is_inline_table();
    let servers = servers.as_table_like_mut()?;
    let mut orphaned = String::new();
    for edit in edits {
        match edit {
            Edit::Set(name, entry) if is_inline => {
                drop(servers.insert(name, Item::Value(value(entry))))
            }
            Edit::Set(name, entry) => {
                let mut table = inline(entry).into_table();
                if let Some(old) = servers.get(name).and_then(Item::as_table) {
                    *table.decor_mut() = old.decor().clone();
                    table.set_position(old.position());
                }
                servers.insert(name, Item::Table(table));
            }
            Edit::Remove(name) => {
                let old = servers.remove(name);
                let table = old.as_ref().and_then(Item::as_table);
                let above = table.and_then(|table| table.decor().prefix()?.as_str());
                // The parser attaches the comments above a table to it, but they may be unrelated.
                if let Some(above) = above.filter(|above| above.contains('#')) {
                    orphaned += above;
                }
            }
        }
    }
    let edited = document.to_string();
    Some(if orphaned.is_empty() { edited } else { put_back(&orphaned, text, &edited) })
}

/// Puts comments where the first line was removed.
fn put_back(comments: &str, before: &str, after: &str) -> String {
    let same =
        before.split_inclusive('\n').zip(after.split_inclusive('\n')).take_while(|(a, b)| a == b);
    let (head, tail) = after.split_at(same.map(|(line, _)| line.len()).sum());
    let line_end = if head.is_empty() || head.ends_with('\n') { "" } else { "\n" };
    let comments =
        if head.ends_with("\n\n") { comments.trim_start_matches('\n') } else { comments };
    format!("{head}{line_end}{comments}{tail}")
}

fn inline(node: &Node) -> InlineTable {
    node.pairs().iter().map(|member| (member.name.as_str(), value(&member.node))).collect()
}

fn value(node: &Node) -> toml_edit::Value {
    match &node.value {
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => number.parse().unwrap_or_else(|_| number.into()),
        Value::Text(text) => text.into(),
        Value::List(items) => toml_edit::Value::Array(items.iter().map(value).collect()),
        Value::Map(_) | Value::Null => inline(node).into(),
    }
}
