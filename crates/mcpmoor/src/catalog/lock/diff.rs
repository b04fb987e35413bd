//! Says, value by value, how two definitions of a tool differ.

use crate::catalog::tree::{JsonNode, Map};
use crate::wire::show_invisible;

/// Past this a path is cut, or one long key over many values would be repeated for each.
const MAX_PATH_LENGTH: usize = 200;

/// One line for each value that only one side has. No value is shortened, since the part that was
/// cut is where an instruction would hide.
pub(super) fn between(old: Option<&JsonNode>, new: Option<&JsonNode>) -> String {
    let mut lines = Vec::new();
    compare("", old, new, &mut lines);
    show_invisible(&lines.join("\n"))
}

fn compare(path: &str, old: Option<&JsonNode>, new: Option<&JsonNode>, lines: &mut Vec<String>) {
    if old == new {
        return;
    }
    // A new or removed tool is shown field by field, and a new or removed field as one value.
    let nothing = Map::new();
    let members = [old, new].map(|side| match side {
        Some(node) => node.as_map(),
        None => path.is_empty().then_some(&nothing),
    });
    if let [Some(old), Some(new)] = members {
        for key in old.keys().chain(new.keys().filter(|key| !old.contains_key(*key))) {
            compare(&extend(path, key), old.get(key), new.get(key), lines);
        }
        return;
    }
    for (sign, side) in [('-', old), ('+', new)] {
        lines.extend(side.map(|value| format!("{sign} {path}: {value}")));
    }
}

fn extend(path: &str, key: &str) -> String {
    let is_plain = !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || "_-$".contains(c));
    let key = if is_plain { key.to_owned() } else { JsonNode::text(key).to_string() };
    match path.len() {
        0 => key,
        1..=MAX_PATH_LENGTH => format!("{path}.{key}"),
        _ => format!("{}….{key}", &path[..path.floor_char_boundary(MAX_PATH_LENGTH)]),
    }
}
