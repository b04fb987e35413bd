//! Adds and removes entries in a text, and leaves the rest of it as it is.
//!
//! Whatever the syntax, the result is parsed again and compared with what was meant. An edit that
//! would change anything else is refused.

mod json;
mod toml;
mod yaml;

use mcpmoor_config::load::Document;
use mcpmoor_config::problem::{ConfigResult, Problem};
use mcpmoor_config::tree::{Node, Syntax};

pub(super) enum Edit {
    Set(String, Node),
    Remove(String),
}

/// The text of `document` after the edits to its map of servers.
pub(super) fn apply(text: &str, document: &Document, edits: &[Edit]) -> ConfigResult<String> {
    let mut wanted = document.root.clone().unwrap_or_else(|| Node::object(1));
    let path = spelled(&wanted, document.map_path());
    let servers = wanted.descendant(&path);
    servers.pairs_mut();
    for edit in edits {
        match edit {
            Edit::Set(name, entry) => servers.set(name, entry.clone()),
            Edit::Remove(name) => servers.pairs_mut().retain(|member| member.name != *name),
        }
    }
    let edited = match document.syntax {
        Syntax::Json => json::apply(text, &path, edits),
        Syntax::Toml => toml::apply(text, &path, edits),
        Syntax::Yaml => yaml::apply(text, &path[0], edits),
    };
    let is_right = |edited: &String| {
        let Ok(root) = document.syntax.parse(edited) else { return false };
        let mut root = root.unwrap_or_else(|| Node::object(1));
        // A map with nothing left in it may be written as nothing.
        root.descendant(&path).pairs_mut();
        root.is_equivalent(&wanted)
    };
    edited.filter(is_right).ok_or_else(|| {
        Problem::new(
            "the file cannot be edited without changing something else in it",
            "write each server once, with no YAML anchor that is used elsewhere, and try again",
        )
    })
}

/// A path of keys in the file's own spelling, as far as the file has it.
fn spelled(root: &Node, path: &[&str]) -> Vec<String> {
    let mut node = Some(root);
    let spell = |key: &&str| {
        let member = node.and_then(|node| node.member(key));
        node = member.map(|member| &member.node);
        member.map_or(*key, |member| &member.name).to_owned()
    };
    path.iter().map(spell).collect()
}
