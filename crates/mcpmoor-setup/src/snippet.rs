//! Reads what people copy from a server's README.

use mcpmoor_config::entry::{Location, looks_like_entry};
use mcpmoor_config::load::{Document, FILE_EXAMPLE, SERVERS_KEY, holds_servers};
use mcpmoor_config::problem::{ConfigResult, Problem};
use mcpmoor_config::tree::{Node, Syntax};
use mcpmoor_config::{Config, Dialect, text};
use mcpmoor_wire::error::Result;

/// Reads a text as READMEs give it: a whole file of any host's, the map of servers alone, one
/// `"name": {…}` from it, or a bare entry, with or without a Markdown fence.
///
/// `name` is given to a text's only server, or else picks one of several.
///
/// # Errors
///
/// The text cannot be parsed or has no server, or it is a bare entry and there is no name.
pub fn read_snippet(
    text: impl AsRef<[u8]>,
    name: Option<&str>,
    dialect: Option<Dialect>,
) -> Result<Config> {
    text::decode(text.as_ref())
        .and_then(|text| read(&text, name, dialect))
        .map_err(|problem| problem.into_error(None))
}

fn read(text: &str, name: Option<&str>, dialect: Option<Dialect>) -> ConfigResult<Config> {
    let unfenced =
        text.lines().map(|line| if line.trim_start().starts_with("```") { "" } else { line });
    let text = unfenced.collect::<Vec<_>>().join("\n");
    let first =
        text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with("//"));
    let text = match first.is_some_and(|line| line.starts_with('"')) {
        true => format!("{{{text}\n}}"),
        false => text.trim_end().trim_end_matches(',').to_owned(),
    };
    let syntax = Syntax::of_text(&text);
    let mut document = Document::new(syntax.parse(&text)?, syntax, None, dialect);
    let path = document.map_path();
    let root = document.root.get_or_insert_with(|| Node::object(1));
    let mut servers = match (root.find(path), name) {
        (Some(servers), _) => servers.clone(),
        _ if holds_servers(root) && !looks_like_entry(root) => root.clone(),
        (None, _) if root.is_empty() => Node::object(1),
        (None, Some(name)) => {
            let mut servers = Node::object(1);
            servers.set(name, root.clone());
            servers
        }
        (None, None) => return Err(Problem::new("the entry has no name", "give it one")),
    };
    match (servers.pairs_mut(), name) {
        (none, _) if none.is_empty() => {
            return Err(Problem::new(
                "the text has no server in it",
                format!("paste something like {}", FILE_EXAMPLE),
            ));
        }
        (one, Some(name)) if one.len() == 1 => name.clone_into(&mut one[0].name),
        (many, Some(name)) if many.iter().any(|it| it.name == name) => {
            many.retain(|it| it.name == name)
        }
        (_, Some(_)) => {
            return Err(Problem::new(
                "the text has several servers",
                "name one of them, or leave out the name to take all",
            ));
        }
        (_, None) => {}
    }
    if root.find(path).is_none() {
        *root = Node::object(1);
    }
    root.take(SERVERS_KEY);
    *root.descendant(path) = servers;
    Config::of_document(&document, Location::default())
}
