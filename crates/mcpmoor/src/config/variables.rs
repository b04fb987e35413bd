//! Finds the references to variables in a string. Any `$` that does not open one is plain text.

use std::ops::Range;

use super::tree::Node;

/// How deeply fallbacks may nest, as in `${A:-${B:-c}}`.
const DEEPEST: usize = 8;

pub(super) struct Reference<'a> {
    /// From `$` to `}`.
    pub(super) span: Range<usize>,
    pub(super) variable: Variable<'a>,
    pub(super) fallback: Option<&'a str>,
}

#[derive(Clone, Copy)]
pub(super) enum Variable<'a> {
    Named(&'a str),
    /// `${input:id}`, which VS Code asks a person for.
    Input(&'a str),
    /// `${file:path}`: a file's contents.
    File(&'a str),
    Home,
    Workspace,
    WorkspaceName,
    Separator,
}

pub(super) fn references(text: &str) -> impl Iterator<Item = Reference<'_>> {
    let mut taken = 0;
    text.match_indices("${").filter_map(move |(start, _)| {
        let reference = (start >= taken).then(|| reference_at(text, start))??;
        taken = reference.span.end;
        Some(reference)
    })
}

pub(super) fn has_any(text: &str) -> bool {
    references(text).next().is_some()
}

/// Replaces each reference for which `with` has something.
pub(super) fn replace(text: &str, with: impl Fn(&Reference<'_>) -> Option<String>) -> String {
    let (mut replaced, mut copied) = (String::new(), 0);
    for reference in references(text) {
        if let Some(new) = with(&reference) {
            replaced.extend([&text[copied..reference.span.start], &new]);
            copied = reference.span.end;
        }
    }
    replaced + &text[copied..]
}

/// The variable that supplies `${input:id}`.
pub(super) fn input_variable(id: &str) -> String {
    let name = id.replace(|c: char| !c.is_ascii_alphanumeric(), "_").to_ascii_uppercase();
    format!("MCPMOOR_INPUT_{name}")
}

/// What a file of VS Code's says about an input.
pub(super) fn declared_input<'a>(root: &'a Node, id: &str) -> Option<&'a Node> {
    let inputs = root.find(&["inputs"]).or_else(|| root.find(&["mcp", "inputs"]))?;
    inputs.items().iter().find(|input| input.find_text("id") == Some(id))
}

fn reference_at(text: &str, start: usize) -> Option<Reference<'_>> {
    let end = closing_brace(text, start + 2)?;
    let body = &text[start + 2..end];
    let (name, fallback) = body.split_once(":-").map_or((body, None), |(a, b)| (a, Some(b)));
    let variable = match name {
        "userHome" => Variable::Home,
        "workspaceFolder" => Variable::Workspace,
        "workspaceFolderBasename" => Variable::WorkspaceName,
        "pathSeparator" | "/" => Variable::Separator,
        _ if let Some(id) = name.strip_prefix("input:").filter(|id| !id.is_empty()) => {
            Variable::Input(id)
        }
        _ if let Some(path) = name.strip_prefix("file:").filter(|path| !path.is_empty()) => {
            Variable::File(path)
        }
        _ => Variable::Named(
            Some(name.strip_prefix("env:").unwrap_or(name)).filter(|name| is_name(name))?,
        ),
    };
    Some(Reference { span: start..end + 1, variable, fallback })
}

fn closing_brace(text: &str, from: usize) -> Option<usize> {
    let mut depth = 0;
    for (offset, brace) in text[from..].match_indices(['{', '}']) {
        match (brace, depth) {
            ("}", 0) => return Some(from + offset),
            ("}", _) => depth -= 1,
            (_, DEEPEST) => return None,
            _ => depth += 1,
        }
    }
    None
}

pub(super) fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
