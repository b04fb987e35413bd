//! Rewrites a schema in a plain, well-formed part of JSON Schema 2020-12.
//!
//! The result has no `$ref` and no `allOf`, its only union is `anyOf`, and every keyword in it has
//! a value of the right type. Conditions and negations are dropped: inside them, a rewrite that
//! allows more would allow less.

use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;
use percent_encoding::percent_decode_str;

use crate::catalog::tree::{JsonNode, Map};

/// Objects and arrays within each other. Deeper ones keep their type and lose their contents.
const MAX_DEPTH: usize = 16;

/// References and unions within each other, on the way to one value.
const MAX_HOPS: usize = 12;

/// What copies may add to a schema. Ten definitions that each use the next ten times would
/// otherwise come to gigabytes.
pub(super) const MAX_COPIED_BYTES: usize = 128 * 1024;

const TYPES: [&str; 7] = ["object", "array", "string", "number", "integer", "boolean", "null"];

pub(super) fn schema(root: &JsonNode) -> Map {
    let definitions = root.as_map().and_then(|root| root.get("$defs")?.as_map());
    let anchors = definitions.into_iter().flat_map(Map::values).filter_map(|definition| {
        Some((definition.as_map()?.get("$anchor")?.as_text()?, definition))
    });
    let anchors = anchors.chain([("", root)]).collect();
    let mut rewriter = Rewriter { anchors, open: vec![root], bytes_left: MAX_COPIED_BYTES };
    rewriter.rewrite(root, Depth::default())
}

#[derive(Clone, Copy, Default)]
struct Depth {
    levels: usize,
    hops: usize,
}

struct Rewriter<'a> {
    /// Where a reference can start. The root has the empty name.
    anchors: HashMap<&'a str, &'a JsonNode>,
    /// The schemas that are being copied. A reference to one of them is recursive.
    open: Vec<&'a JsonNode>,
    bytes_left: usize,
}

impl<'a> Rewriter<'a> {
    fn rewrite(&mut self, schema: &'a JsonNode, depth: Depth) -> Map {
        let Some(source) = schema.as_map() else { return Map::new() };
        if depth.levels >= MAX_DEPTH || depth.hops >= MAX_HOPS {
            return type_only(schema);
        }
        let mut plain = Map::new();
        for (keyword, value) in source {
            let is_tuple = keyword == "items" && matches!(value, JsonNode::List(_));
            let keyword = match keyword.as_str() {
                "items" if is_tuple => "prefixItems",
                "oneOf" => "anyOf",
                other => other,
            };
            if let Some(value) = self.keyword(keyword, value, depth) {
                plain.entry(keyword.to_owned()).or_insert(value);
            }
        }
        let next_hop = Depth { hops: depth.hops + 1, ..depth };
        if let Some(reference) = source.get("$ref").and_then(JsonNode::as_text) {
            merge(&mut plain, self.follow(reference, next_hop));
        }
        for part in source.get("allOf").map_or(&[][..], JsonNode::items) {
            merge(&mut plain, self.rewrite(part, next_hop));
        }
        if source.get("nullable").is_some_and(|flag| flag.is_literal("true")) {
            allow_null(&mut plain);
        }
        plain
    }

    /// The value that a keyword is to have, if it is to stay.
    fn keyword(&mut self, keyword: &str, value: &'a JsonNode, depth: Depth) -> Option<JsonNode> {
        let within = Depth { levels: depth.levels + 1, hops: 0 };
        let number = || if let JsonNode::Literal(text) = value { text.parse().ok() } else { None };
        let number = number().filter(|number: &f64| number.is_finite());
        let kept = |is_valid: bool| is_valid.then(|| value.clone());
        match keyword {
            "type" => type_of(value),
            "title" | "description" | "format" | "pattern" => kept(value.as_text().is_some()),
            "default" | "const" => kept(true),
            "enum" | "examples" => kept(!value.items().is_empty()),
            "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => {
                kept(number.is_some())
            }
            "multipleOf" => kept(number.is_some_and(|number| number > 0.0)),
            "minLength" | "maxLength" | "minItems" | "maxItems" | "minProperties"
            | "maxProperties" => {
                let count = number.filter(|it| it.fract() == 0.0 && (0.0..1e15).contains(it))?;
                Some(JsonNode::Literal((count as u64).to_string()))
            }
            "uniqueItems" | "deprecated" => kept(value.is_literal("true")),
            "required" => names(value.items().iter().filter_map(JsonNode::as_text)),
            "additionalProperties" if value.is_literal("true") || value.is_literal("false") => {
                kept(true)
            }
            "items" | "additionalProperties" => Some(JsonNode::Map(self.rewrite(value, within))),
            "properties" | "patternProperties" => {
                let allowed = value.as_map()?.iter().filter(|(_, it)| !it.is_literal("false"));
                let rewritten = allowed
                    .map(|(name, it)| (name.clone(), JsonNode::Map(self.rewrite(it, within))));
                Some(JsonNode::Map(rewritten.collect()))
            }
            "prefixItems" => self.each(value, within),
            "anyOf" => self.each(value, Depth { hops: depth.hops + 1, ..depth }),
            _ => None,
        }
    }

    fn each(&mut self, schemas: &'a JsonNode, depth: Depth) -> Option<JsonNode> {
        let all: Vec<_> =
            schemas.items().iter().map(|it| JsonNode::Map(self.rewrite(it, depth))).collect();
        (!all.is_empty()).then_some(JsonNode::List(all))
    }

    /// A copy of what a reference points at. One that leads outside the schema allows anything.
    fn follow(&mut self, reference: &str, depth: Depth) -> Map {
        let Some(target) = self.resolve(reference) else { return Map::new() };
        if self.open.iter().any(|open| std::ptr::eq(*open, target)) {
            let mut type_only = type_only(target);
            type_only
                .insert("description".into(), JsonNode::text("Nests: shaped like what holds it."));
            return type_only;
        }
        if self.bytes_left == 0 {
            return type_only(target);
        }
        self.bytes_left = self.bytes_left.saturating_sub(target.size());
        self.open.push(target);
        let copy = self.rewrite(target, depth);
        self.open.pop();
        copy
    }

    fn resolve(&self, reference: &str) -> Option<&'a JsonNode> {
        let pointer = percent_decode_str(reference.strip_prefix('#')?).decode_utf8().ok()?;
        let mut steps = pointer.split('/').map(|step| step.replace("~1", "/").replace("~0", "~"));
        let start = *self.anchors.get(steps.next()?.as_str())?;
        steps.try_fold(start, |node, step| match node {
            JsonNode::Map(map) => map.get(&step),
            _ => node.items().get(step.parse::<usize>().ok()?),
        })
    }
}

/// A schema's type and nothing else.
fn type_only(schema: &JsonNode) -> Map {
    let kind = schema.as_map().and_then(|schema| type_of(schema.get("type")?));
    kind.map(|kind| ("type".to_owned(), kind)).into_iter().collect()
}

fn type_of(value: &JsonNode) -> Option<JsonNode> {
    let known = |name: &&str| TYPES.contains(name);
    match value.as_text() {
        Some(name) => known(&name).then(|| value.clone()),
        None if value.items().len() > 2 * TYPES.len() => None,
        None => names(value.items().iter().filter_map(JsonNode::as_text).filter(known)),
    }
}

/// A list of distinct names, if there are any.
pub(super) fn names<'a>(names: impl Iterator<Item = &'a str>) -> Option<JsonNode> {
    let distinct: IndexSet<_> = names.collect();
    (!distinct.is_empty())
        .then(|| JsonNode::List(distinct.into_iter().map(JsonNode::text).collect()))
}

pub(super) fn types(schema: &Map) -> impl Iterator<Item = &str> {
    let kind = schema.get("type").into_iter();
    kind.flat_map(|kind| kind.items().iter().chain([kind])).filter_map(JsonNode::as_text)
}

pub(super) fn required(schema: &Map) -> impl Iterator<Item = &str> {
    schema.get("required").into_iter().flat_map(JsonNode::items).filter_map(JsonNode::as_text)
}

/// Says in JSON Schema what OpenAPI says with `nullable`.
fn allow_null(schema: &mut Map) {
    let kinds: HashSet<_> = types(schema).collect();
    if kinds.is_empty() || kinds.contains("null") {
        return;
    }
    let kinds = names(types(schema).chain(["null"]));
    schema.extend(kinds.map(|kinds| ("type".to_owned(), kinds)));
    if let Some(JsonNode::List(choices)) = schema.get_mut("enum")
        && !choices.iter().any(|choice| choice.is_literal("null"))
    {
        choices.push(JsonNode::literal("null"));
    }
}

/// Adds the constraints of `other`. Where both have a keyword that cannot be joined, the first stays.
/// `required` may then repeat a name: sorting that out at each of many merges would be quadratic.
pub(super) fn merge(schema: &mut Map, other: Map) {
    for (keyword, value) in other {
        match (keyword.as_str(), schema.get_mut(&keyword)) {
            ("properties", Some(JsonNode::Map(properties))) => {
                for (name, property) in value.into_map() {
                    match properties.get_mut(&name) {
                        Some(JsonNode::Map(known)) => merge(known, property.into_map()),
                        _ => drop(properties.insert(name, property)),
                    }
                }
            }
            ("required", Some(JsonNode::List(known))) => known.extend_from_slice(value.items()),
            (_, Some(_)) => {}
            (_, None) => drop(schema.insert(keyword, value)),
        }
    }
}

/// Adds a sentence to the description, for a rule that the schema can no longer state.
pub(super) fn append_description(schema: &mut Map, sentence: &str) {
    let text = match schema.get("description").and_then(JsonNode::as_text) {
        Some(known) => format!("{known} {sentence}"),
        None => sentence.to_owned(),
    };
    schema.insert("description".to_owned(), JsonNode::Text(text));
}
