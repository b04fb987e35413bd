//! What a tool's input schema says about the types of its arguments.
//!
//! This reads, and does not validate: whatever is not understood counts as "any type", and the
//! server does the validation. A `$ref` is followed only within the schema.

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};
use serde_json::value::RawValue;

/// A JSON object whose members keep their order and their exact text.
pub type Members = IndexMap<String, Box<RawValue>>;

/// Deeper than any schema whose arguments could be typed on a command line.
const MAX_DEPTH: usize = 24;

/// Ends a cycle of references, and a tree of them that doubles at each level.
const MAX_BRANCHES: usize = 256;

/// A longer list of values does not belong in a short signature.
const MAX_CHOICE_LENGTH: usize = 32;

#[derive(Debug)]
enum SchemaNode {
    Object(Vec<(String, SchemaNode)>),
    Array(Vec<SchemaNode>),
    Text(String),
    /// A number, a boolean or null, as it was spelt.
    Literal(String),
    Unknown,
}

impl SchemaNode {
    fn read(json: &str, depth: usize) -> Self {
        let inner = |value: &RawValue| Self::read(value.get(), depth + 1);
        let node = match json.trim_start().as_bytes().first() {
            _ if depth > MAX_DEPTH => return Self::Unknown,
            Some(b'{') => serde_json::from_str(json).map(|members: Members| {
                Self::Object(members.into_iter().map(|(key, value)| (key, inner(&value))).collect())
            }),
            Some(b'[') => serde_json::from_str(json)
                .map(|items: Vec<&RawValue>| Self::Array(items.into_iter().map(inner).collect())),
            Some(b'"') => serde_json::from_str(json).map(Self::Text),
            _ => Ok(Self::Literal(json.to_owned())),
        };
        node.unwrap_or(Self::Unknown)
    }

    fn members(&self) -> &[(String, Self)] {
        if let Self::Object(members) = self { members } else { &[] }
    }

    fn get(&self, key: &str) -> Option<&Self> {
        self.members().iter().find(|(name, _)| name == key).map(|(_, node)| node)
    }

    /// The items of an array member. Any other member is a list of one.
    fn list(&self, key: &str) -> &[Self] {
        match self.get(key) {
            Some(Self::Array(items)) => items,
            other => other.map_or(&[], std::slice::from_ref),
        }
    }

    fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    fn is(&self, key: &str, literal: &str) -> bool {
        matches!(self.get(key), Some(Self::Literal(value)) if value == literal)
    }

    fn follow(&self, reference: &str) -> Option<&Self> {
        let pointer = percent_encoding::percent_decode_str(reference.strip_prefix('#')?);
        let pointer = pointer.decode_utf8().ok()?;
        let mut steps = pointer.split('/');
        steps.next().filter(|anchor| anchor.is_empty())?;
        steps.try_fold(self, |node, step| match node {
            Self::Array(items) => items.get(step.parse::<usize>().ok()?),
            _ => node.get(&step.replace("~1", "/").replace("~0", "~")),
        })
    }
}

/// A tool's input schema.
#[derive(Debug)]
pub struct Schema(SchemaNode);

impl Schema {
    pub fn new(json: &str) -> Self {
        Self(SchemaNode::read(json, 0))
    }

    /// The schema of a tool that is not listed.
    pub fn unknown() -> Self {
        Self(SchemaNode::Unknown)
    }

    /// The schema of a prompt, whose arguments have names and no types.
    pub fn of_strings(names: impl Iterator<Item = String>) -> Self {
        let properties =
            SchemaNode::Object(names.map(|name| (name, SchemaNode::Unknown)).collect());
        Self(SchemaNode::Object(vec![("properties".to_owned(), properties)]))
    }

    fn shape<'a>(&'a self, nodes: impl IntoIterator<Item = &'a SchemaNode>) -> ValueSchema<'a> {
        let mut branches: Vec<_> = nodes.into_iter().take(MAX_BRANCHES).collect();
        let mut next = 0;
        while let Some(&node) = branches.get(next) {
            let target = node.get("$ref").and_then(|reference| self.0.follow(reference.text()?));
            let combined = ["anyOf", "oneOf", "allOf"].into_iter().flat_map(|key| node.list(key));
            for branch in target.into_iter().chain(combined).take(MAX_BRANCHES - branches.len()) {
                if !branches.iter().any(|seen| std::ptr::eq(*seen, branch)) {
                    branches.push(branch);
                }
            }
            next += 1;
        }
        ValueSchema { schema: self, branches }
    }

    fn properties(&self) -> impl Iterator<Item = &(String, SchemaNode)> {
        let branches = self.shape([&self.0]).branches;
        branches.into_iter().filter_map(|node| node.get("properties")).flat_map(SchemaNode::members)
    }

    /// The arguments that it names, in its own order.
    pub fn names(&self) -> IndexSet<&str> {
        self.properties().map(|(name, _)| name.as_str()).collect()
    }

    /// The arguments that every call needs.
    pub fn required(&self) -> impl Iterator<Item = &str> {
        let target = self.0.get("$ref").and_then(|reference| self.0.follow(reference.text()?));
        let binding = [&self.0].into_iter().chain(target).chain(self.0.list("allOf"));
        binding.flat_map(|node| node.list("required")).filter_map(SchemaNode::text)
    }

    /// Whether it rules out every argument that it does not name.
    pub fn is_closed(&self) -> bool {
        self.0.is("additionalProperties", "false") && self.0.get("patternProperties").is_none()
    }

    pub fn argument(&self, name: &str) -> ValueSchema<'_> {
        let mut named = self.properties().filter(|(known, _)| known == name).peekable();
        match named.peek() {
            Some(_) => self.shape(named.map(|(_, node)| node)),
            None => self.shape(self.0.get("additionalProperties")),
        }
    }

    /// Such as `search(query: string, limit?: integer)`.
    pub fn signature(&self, tool: &str) -> String {
        let required: HashSet<_> = self.required().collect();
        let mut seen = HashSet::new();
        let arguments =
            self.properties().filter(|(name, _)| seen.insert(name)).map(|(name, node)| {
                let mark = if required.contains(name.as_str()) { "" } else { "?" };
                format!("{name}{mark}: {}", self.shape([node]).describe())
            });
        format!("{tool}({})", arguments.collect::<Vec<_>>().join(", "))
    }
}

/// The schema of one value, together with those that it refers to or combines.
#[derive(Debug)]
pub struct ValueSchema<'a> {
    schema: &'a Schema,
    branches: Vec<&'a SchemaNode>,
}

impl<'a> ValueSchema<'a> {
    /// The JSON Schema types that it allows. None at all means any.
    pub fn types(&self) -> Vec<&'a str> {
        let mut types = IndexSet::new();
        for node in &self.branches {
            types.extend(node.list("type").iter().filter_map(SchemaNode::text));
            if node.get("type").is_none() {
                types.extend(choices(node).filter_map(type_of));
                types.extend(node.get("items").map(|_| "array"));
                types.extend(node.get("properties").map(|_| "object"));
            }
            // OpenAPI's spelling, which generated servers pass on.
            types.extend(node.is("nullable", "true").then_some("null"));
        }
        types.into_iter().collect()
    }

    /// Whether this very string is one of its listed values.
    pub fn lists(&self, text: &str) -> bool {
        self.branches.iter().flat_map(|node| choices(node)).any(|node| node.text() == Some(text))
    }

    pub fn items(&self) -> Self {
        self.schema.shape(self.branches.iter().flat_map(|node| node.list("items")))
    }

    /// Such as `integer`, `string[]` or `asc|desc`.
    pub fn describe(&self) -> String {
        let types = self.types();
        let words = types.iter().filter(|name| **name != "null" || types.len() == 1);
        let words = words.map(|&name| match name {
            "array" => match self.items().types()[..] {
                [item] => format!("{item}[]"),
                _ => name.to_owned(),
            },
            _ => name.to_owned(),
        });
        let words: Vec<_> = words.collect();
        self.describe_choices()
            .unwrap_or_else(|| if words.is_empty() { "any".to_owned() } else { words.join("|") })
    }

    fn describe_choices(&self) -> Option<String> {
        let is_open = |node: &&SchemaNode| {
            choices(node).next().is_none()
                && node.list("type").iter().any(|name| name.text() != Some("null"))
        };
        let values = self.branches.iter().flat_map(|node| choices(node)).map(|node| match node {
            SchemaNode::Text(text) | SchemaNode::Literal(text) => Some(text.as_str()),
            SchemaNode::Object(_) | SchemaNode::Array(_) | SchemaNode::Unknown => None,
        });
        let text = values.collect::<Option<Vec<_>>>()?.join("|");
        let is_whole = !self.branches.iter().any(is_open);
        (is_whole && (1..=MAX_CHOICE_LENGTH).contains(&text.len())).then_some(text)
    }
}

fn choices(node: &SchemaNode) -> impl Iterator<Item = &SchemaNode> {
    node.list("enum").iter().chain(node.get("const"))
}

fn type_of(value: &SchemaNode) -> Option<&str> {
    Some(match value {
        SchemaNode::Object(_) => "object",
        SchemaNode::Array(_) => "array",
        SchemaNode::Text(_) => "string",
        SchemaNode::Literal(literal) => match literal.as_str() {
            "null" => "null",
            "true" | "false" => "boolean",
            _ => "number",
        },
        SchemaNode::Unknown => return None,
    })
}
