//! YAML, read into the neutral tree. Aliases and merge keys are expanded, within limits.

use std::collections::{HashMap, HashSet};

use saphyr_parser::{Event, Parser, ScalarStyle, ScanError};

use super::node::{Member, Node, Value};
use crate::problem::{ConfigResult, Problem};

/// Far beyond any configuration, and shallow enough to walk by recursion.
const MAX_DEPTH: usize = 64;

/// What anchors and aliases may copy in all. Ten lines of them can stand for gigabytes.
const MAX_COPIED_BYTES: usize = 16 * 1024 * 1024;

/// `None` for a text of nothing but space and comments.
pub fn parse(text: &str) -> ConfigResult<Option<Node>> {
    let mut builder = TreeBuilder::default();
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| explain(&error, text))?;
        let line = span.start.line();
        builder.take(event, line).map_err(|problem| problem.at(line))?;
    }
    Ok(builder.root)
}

#[derive(Default)]
struct TreeBuilder {
    open: Vec<OpenNode>,
    anchors: HashMap<usize, Node>,
    copied: usize,
    root: Option<Node>,
}

/// A list or a map whose end is still to come. A map's keys and values alternate.
struct OpenNode {
    line: usize,
    anchor: usize,
    children: Vec<Node>,
}

impl TreeBuilder {
    fn take(&mut self, event: Event<'_>, line: usize) -> ConfigResult<()> {
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                let is_plain =
                    style == ScalarStyle::Plain && tag.is_none_or(|it| it.suffix != "str");
                let value = if is_plain { plain(&text) } else { Value::Text(text.into_owned()) };
                self.add(Node { line, value }, anchor)
            }
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                self.open.push(OpenNode { line, anchor, children: Vec::new() });
                if self.open.len() > MAX_DEPTH {
                    Err(too_much("is nested too deeply"))
                } else {
                    Ok(())
                }
            }
            Event::SequenceEnd => self.close(|items| Ok(Value::List(items))),
            Event::MappingEnd => self.close(map),
            Event::Alias(anchor) => {
                let node = self.anchors.get(&anchor).cloned().ok_or_else(|| {
                    Problem::new("invalid YAML: an alias is inside its own anchor", "remove it")
                })?;
                self.count(&node)?;
                self.add(node, 0)
            }
            Event::Nothing
            | Event::StreamStart
            | Event::StreamEnd
            | Event::DocumentStart(_)
            | Event::DocumentEnd => Ok(()),
        }
    }

    fn close(&mut self, make: fn(Vec<Node>) -> ConfigResult<Value>) -> ConfigResult<()> {
        let Some(OpenNode { line, anchor, children }) = self.open.pop() else { return Ok(()) };
        self.add(Node { line, value: make(children)? }, anchor)
    }

    fn add(&mut self, node: Node, anchor: usize) -> ConfigResult<()> {
        if anchor != 0 {
            self.count(&node)?;
            self.anchors.insert(anchor, node.clone());
        }
        match (self.open.last_mut(), &self.root) {
            (Some(parent), _) => parent.children.push(node),
            (None, _) if node.is_null() => {}
            (None, None) => self.root = Some(node),
            (None, Some(_)) => {
                let problem =
                    Problem::new("the file holds a second document", "remove the `---` above");
                return Err(problem.at(node.line));
            }
        }
        Ok(())
    }

    fn count(&mut self, copy: &Node) -> ConfigResult<()> {
        let (bytes, depth) = measure(copy);
        self.copied += bytes;
        if self.copied > MAX_COPIED_BYTES || self.open.len() + depth > MAX_DEPTH {
            return Err(too_much("has aliases that stand for too much"));
        }
        Ok(())
    }
}

/// A tree's size in memory, and its depth.
fn measure(node: &Node) -> (usize, usize) {
    let items = node.items().iter().map(|item| (0, item));
    let members = node.pairs().iter().map(|member| (member.name.len(), &member.node));
    let own = size_of::<Member>() + node.text().map_or(0, str::len);
    items.chain(members).fold((own, 0), |(bytes, depth), (name, child)| {
        let (more, below) = measure(child);
        (bytes + name + more, depth.max(below + 1))
    })
}

fn too_much(what: &str) -> Problem {
    Problem::new(format!("the YAML {what}"), "check that this is a configuration file")
}

fn plain(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => Value::Bool(true),
        "false" | "False" | "FALSE" => Value::Bool(false),
        _ if text.parse::<serde_json::Number>().is_ok() => Value::Number(text.to_owned()),
        _ => Value::Text(text.to_owned()),
    }
}

fn map(children: Vec<Node>) -> ConfigResult<Value> {
    let (mut members, mut merged) = (Vec::new(), Vec::new());
    let mut children = children.into_iter();
    while let (Some(key), Some(node)) = (children.next(), children.next()) {
        let name = if key.is_null() { "null" } else { key.text().map_err(|_| odd_key(&key))? };
        if name == "<<" {
            let maps = std::iter::once(&node).chain(node.items());
            merged.extend(maps.flat_map(Node::pairs).cloned());
        } else {
            members.push(Member { name: name.to_owned(), line: key.line, node });
        }
    }
    if !merged.is_empty() {
        let mut names: HashSet<_> = members.iter().map(|member| member.name.clone()).collect();
        members.extend(merged.into_iter().filter(|member| names.insert(member.name.clone())));
    }
    Ok(Value::Map(members))
}

fn odd_key(key: &Node) -> Problem {
    Problem::new("a key is a list or a map", "put a value that starts with `{` or `[` in quotes")
        .at(key.line)
}

fn explain(error: &ScanError, text: &str) -> Problem {
    let line = error.marker().line();
    let here = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
    let fix = if here.trim_start_matches(' ').starts_with('\t') {
        "indent with spaces, not tabs"
    } else if error.info().contains("escape") || error.info().contains("hex") {
        r"put a Windows path in single quotes ('C:\tools'), or write each backslash twice"
    } else {
        "check the indentation, and put quotes around a value that holds `: ` or starts with a sign"
    };
    Problem::new(format!("invalid YAML: {}", error.info()), fix).at(line)
}
