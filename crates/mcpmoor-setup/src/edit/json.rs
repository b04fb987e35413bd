//! Edits JSON with comments.

use jsonc_parser::cst::{CstInputValue, CstRootNode};
use mcpmoor_config::tree::{Node, Value, jsonc};

use super::Edit;

pub(super) fn apply(text: &str, path: &[String], edits: &[Edit]) -> Option<String> {
    let root = CstRootNode::parse(text, &jsonc::options()).ok()?;
    let servers =
        path.iter().fold(root.object_value_or_set(), |map, key| map.object_value_or_set(key));
    for edit in edits {
        match edit {
            Edit::Set(name, entry) => match servers.get(name) {
                Some(old) => old.set_value(input(entry)),
                None => drop(servers.append(name, input(entry))),
            },
            Edit::Remove(name) => {
                while let Some(old) = servers.get(name) {
                    old.remove();
                }
            }
        }
    }
    Some(root.to_string())
}

fn input(node: &Node) -> CstInputValue {
    match &node.value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.clone()),
        Value::Text(text) => CstInputValue::String(text.clone()),
        Value::List(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Map(members) => CstInputValue::Object(
            members.iter().map(|it| (it.name.clone(), input(&it.node))).collect(),
        ),
    }
}
