//! Meets the rules that the APIs share: the root is an object with `properties` and no union,
//! every array has `items`, and `required` names only what `properties` has.

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};

use super::normalize::{self, names, required, types};
use crate::catalog::tree::{JsonNode, Map};

pub(super) fn schema(source: &JsonNode) -> Map {
    let mut root = normalize::schema(source);
    flatten_union(&mut root);
    root.retain(|keyword, _| !matches!(keyword.as_str(), "enum" | "const"));
    root.insert("type".to_owned(), JsonNode::text("object"));
    root.entry("properties".to_owned()).or_insert_with(|| JsonNode::object([]));
    complete(&mut root);
    root
}

/// Replaces a union of objects with one object that has the properties of all.
fn flatten_union(root: &mut Map) {
    let Some(JsonNode::List(branches)) = root.shift_remove("anyOf") else { return };
    let mut variants = IndexMap::<String, IndexMap<String, JsonNode>>::new();
    let mut required_sets = Vec::<IndexSet<String>>::new();
    for mut branch in branches.into_iter().map(JsonNode::into_map) {
        if branch.contains_key("type") && !types(&branch).any(|kind| kind == "object") {
            continue;
        }
        flatten_union(&mut branch);
        required_sets.push(required(&branch).map(str::to_owned).collect());
        for (name, property) in
            branch.shift_remove("properties").map_or(Map::new(), JsonNode::into_map)
        {
            variants.entry(name).or_default().insert(property.to_string(), property);
        }
    }

    let one_of = |variants: IndexMap<String, JsonNode>| match variants.len() {
        1 => variants[0].clone(),
        _ => JsonNode::object([("anyOf", JsonNode::List(variants.into_values().collect()))]),
    };
    let properties = variants.into_iter().map(|(name, it)| (name, one_of(it))).collect();
    let mut whole = JsonNode::object([("properties", JsonNode::Map(properties))]).into_map();
    let is_common = |name: &&String| required_sets.iter().all(|names| names.contains(*name));
    let common = required_sets.first().into_iter().flatten().filter(is_common);
    let common: IndexSet<_> = common.map(String::as_str).collect();
    whole.extend(names(common.iter().copied()).map(|it| ("required".to_owned(), it)));
    normalize::merge(root, whole);

    if !required_sets.is_empty() && required_sets.iter().all(|names| names.len() > common.len()) {
        let listed = |names: &IndexSet<String>| Vec::from_iter(names.clone()).join(" and ");
        let choices: Vec<_> = required_sets.iter().map(listed).collect();
        normalize::append_description(root, &format!("Give {}.", choices.join(", or ")));
    }
}

fn complete(schema: &mut Map) {
    for (keyword, value) in schema.iter_mut() {
        let parts: Vec<_> = match (keyword.as_str(), value) {
            ("properties" | "patternProperties", JsonNode::Map(parts)) => {
                parts.values_mut().collect()
            }
            ("anyOf" | "prefixItems", JsonNode::List(parts)) => parts.iter_mut().collect(),
            ("items" | "additionalProperties", part) => vec![part],
            _ => continue,
        };
        for part in parts {
            if let JsonNode::Map(part) = part {
                complete(part);
            }
        }
    }
    if types(schema).any(|kind| kind == "array") {
        schema.entry("items".to_owned()).or_insert_with(|| JsonNode::object([]));
    }

    let properties = schema.get("properties").and_then(JsonNode::as_map);
    let known: HashSet<_> =
        properties.into_iter().flat_map(Map::keys).map(String::as_str).collect();
    match names(required(schema).filter(|name| known.contains(name))) {
        Some(names) => schema.insert("required".to_owned(), names),
        None => schema.shift_remove("required"),
    };

    // A branch that allows anything makes the union say nothing.
    let is_free = |branch: &JsonNode| branch.as_map().is_some_and(Map::is_empty);
    if schema.get("anyOf").is_some_and(|union| union.items().iter().any(is_free)) {
        schema.shift_remove("anyOf");
    }
}
