//! Edits YAML by whole lines, which its indentation makes possible.

use std::ops::Range;

use mcpmoor_config::tree::{Member, Node, Value, yaml};

use super::Edit;

const STEP: usize = 2;

pub(super) fn apply(text: &str, key: &str, edits: &[Edit]) -> Option<String> {
    let mut text = text.to_owned();
    for edit in edits {
        let root = yaml::parse(&text).ok()?.unwrap_or_else(|| Node::object(1));
        let mut lines: Vec<_> = text.lines().map(str::to_owned).collect();
        change(&mut lines, &root, key, edit)?;
        text = lines.iter().flat_map(|line| [line, "\n"]).collect();
    }
    Some(text)
}

fn change(lines: &mut Vec<String>, root: &Node, key: &str, edit: &Edit) -> Option<()> {
    let (Edit::Set(name, _) | Edit::Remove(name)) = edit;
    let written = |indent| match edit {
        Edit::Set(_, entry) => render(name, entry, indent),
        Edit::Remove(_) => Vec::new(),
    };
    let Some(map) = root.pairs().iter().find(|member| member.name == key) else {
        lines.retain(|line| line != "{}" && line != "...");
        lines.push(format!("{key}:"));
        lines.extend(written(STEP));
        return Some(());
    };
    let whole = extent(lines, map)?;
    let header = &lines[whole.start];
    let (opening, value) = header.split_once(':')?;
    let comment = value.find(" #").map_or("", |at| &value[at..]);
    let entries = map.node.pairs();
    let is_block = entries
        .first()
        .is_some_and(|first| first.line > map.line && !value.trim_start().starts_with('{'));
    if !is_block {
        // `{}`, nothing, or a map in braces, which has to become a block first.
        let indent = indentation(header) + STEP;
        let mut block = vec![format!("{opening}:{comment}")];
        let others = entries.iter().filter(|entry| entry.name != *name);
        block.extend(others.flat_map(|entry| render(&entry.name, &entry.node, indent)));
        block.extend(written(indent));
        lines.splice(whole, block);
        return Some(());
    }
    let indent = indentation(lines.get(entries[0].line - 1)?);
    let place = match entries.iter().find(|entry| entry.name == *name) {
        Some(old) => extent(lines, old)?,
        None => whole.end..whole.end,
    };
    if matches!(edit, Edit::Remove(_)) && entries.len() == 1 && !place.is_empty() {
        lines[whole.start] = format!("{opening}: {{}}{comment}");
    }
    lines.splice(place, written(indent));
    Some(())
}

fn indentation(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

/// The indices of a member's lines, without the comments and blank lines that follow it.
fn extent(lines: &[String], member: &Member) -> Option<Range<usize>> {
    let start = member.line.checked_sub(1)?;
    let own = indentation(lines.get(start)?);
    let content = (start + 1..lines.len()).filter(|at| {
        let line = lines[*at].trim_start();
        !line.is_empty() && !line.starts_with('#')
    });
    let inside = |at: &usize| indentation(&lines[*at]) > own || lines[*at].trim() == "}";
    Some(start..content.take_while(inside).last().unwrap_or(start) + 1)
}

fn render(name: &str, node: &Node, indent: usize) -> Vec<String> {
    let key = format!("{:indent$}{}:", "", scalar(name));
    match &node.value {
        Value::Map(members) if !members.is_empty() => {
            let below = members.iter().flat_map(|it| render(&it.name, &it.node, indent + STEP));
            [key].into_iter().chain(below).collect()
        }
        Value::Text(text) => vec![format!("{key} {}", scalar(text))],
        Value::Number(number) => vec![format!("{key} {number}")],
        // JSON is YAML too.
        _ => vec![format!("{key} {}", node.to_json())],
    }
}

/// Bare only where no version of YAML could take it for anything but text.
fn scalar(text: &str) -> String {
    const WORDS: [&str; 9] = ["true", "false", "null", "yes", "no", "on", "off", "y", "n"];
    let is_bare = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c))
        && !WORDS.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is_bare { text.to_owned() } else { serde_json::Value::from(text).to_string() }
}
