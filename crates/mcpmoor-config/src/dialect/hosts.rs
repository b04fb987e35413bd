//! Each host's rules that concern a whole entry, or that come from elsewhere in the host's file.

use std::path::Path;

use super::references::{self, declared_input};
use super::translation::{EntryState, HostFile, Translation, seconds};
use crate::problem::quoted;
use crate::text::{self, Variable, file, variables};
use crate::tree::{Node, jsonc};

fn lists(list: Option<&Node>, name: &str) -> Option<bool> {
    Some(list?.items().iter().any(|item| item.text().is_ok_and(|item| item == name)))
}

/// What `.claude.json` keeps for the nearest project that holds the workspace.
pub(crate) fn claude_project<'a>(root: &'a Node, workspace: &Path) -> Option<&'a Node> {
    let projects = root.find(&["projects"])?.pairs();
    let at = |directory: &Path| projects.iter().find(|it| Path::new(&it.name) == directory);
    workspace.ancestors().find_map(at).map(|project| &project.node)
}

pub(crate) fn claude_code(to: &mut Translation, name: &str, source: &HostFile<'_>) {
    let timeout = to.entry.find(&["timeout"]).map(|node| (node.line, node.deadline()));
    if let Some((line, Ok(timeout))) = timeout
        && timeout.as_secs() == 0
    {
        to.entry.take("timeout");
        let text = r#"`timeout` is ignored: Claude Code counts milliseconds and disregards less than 1000; write a unit, as in "30s""#;
        to.warnings.push((line, text.to_owned()));
    }
    let project =
        source.location.workspace.and_then(|workspace| claude_project(source.root, workspace));
    if lists(project.and_then(|project| project.find(&["disabledMcpServers"])), name) == Some(true)
    {
        to.switch_off();
    }
}

/// Gives each `${input:id}` the default that the file declares for it.
pub(crate) fn vs_code(to: &mut Translation, _: &str, source: &HostFile<'_>) {
    to.entry.rewrite(&|text| {
        variables::replace(text, |reference| {
            let Variable::Input(id) = reference.variable else { return None };
            let default = declared_input(source.root, id)?.find_text("default")?;
            (!default.is_empty() && !default.contains(['{', '}']) && reference.fallback.is_none())
                .then(|| format!("${{input:{id}:-{default}}}"))
        })
    });
}

pub(crate) fn gemini(to: &mut Translation, name: &str, source: &HostFile<'_>) {
    let listed = |list| lists(source.root.find(&["mcp", list]), name);
    let toggled_off = || {
        let file = source.location.path?.with_file_name("mcp-server-enablement.json");
        let toggles = jsonc::parse(&text::decode(&file::read(&file).ok()?).ok()?).ok()??;
        let toggle = toggles.pairs().iter().find(|it| it.name.eq_ignore_ascii_case(name))?;
        toggle.node.find(&["enabled"])?.flag().ok().map(|on| !on)
    };
    if listed("excluded") == Some(true)
        || listed("allowed") == Some(false)
        || toggled_off() == Some(true)
    {
        to.switch_off();
    }
}

/// A URL with no type is the older transport.
pub(crate) fn cline(to: &mut Translation, _: &str, _: &HostFile<'_>) {
    let has = |key| to.entry.find(&[key]).is_some_and(|node| !node.is_empty());
    if has("url") && !has("type") && !has("transport") {
        to.put("type", Node::string(to.entry.line, "sse"));
    }
}

pub(crate) fn zed(to: &mut Translation, _: &str, source: &HostFile<'_>) {
    let has = |key| to.entry.member(key).is_some();
    if !has("command") && !has("url") && matches!(to.state, EntryState::Usable) {
        to.state = EntryState::Internal("it comes from a Zed extension, and names no program");
    } else if !has("timeout")
        && let Some(global) = source.root.find(&["context_server_timeout"])
        && let Some(number) = global.number()
    {
        to.put("timeout", seconds(global.line, number));
    }
}

/// The top-level `tools` switches `<server>_<tool>` patterns on and off, the last one winning.
pub(crate) fn open_code(to: &mut Translation, name: &str, source: &HostFile<'_>) {
    let Some(switches) = source.root.find(&["tools"]) else { return };
    let prefix = format!("{name}_");
    let (mut include, mut exclude) = (None::<Vec<&str>>, Vec::new());
    for switch in switches.pairs() {
        let (pattern, on) = (switch.name.as_str(), switch.node.flag().unwrap_or(true));
        if pattern.strip_suffix('*').is_some_and(|start| prefix.starts_with(start)) {
            (include, exclude) = ((!on).then(Vec::new), Vec::new());
            continue;
        }
        let anywhere = Some(pattern).filter(|pattern| pattern.starts_with('*'));
        for tool in [pattern.strip_prefix(&prefix), pattern.strip_prefix("*_"), anywhere]
            .into_iter()
            .flatten()
        {
            exclude.retain(|hidden| *hidden != tool);
            match (on, &mut include) {
                (true, Some(include)) => include.push(tool),
                (true, None) => {}
                (false, _) => exclude.push(tool),
            }
        }
    }
    if let Some(include) = include {
        to.put("tools.include", Node::strings(switches.line, include));
    }
    if !exclude.is_empty() {
        to.put("tools.exclude", Node::strings(switches.line, exclude));
    }
}

/// A remote server's variables are those of `envs` and `env_keys`, and go to no process. Any other
/// name is text, and so is every name in a local server's entry.
pub(crate) fn goose(to: &mut Translation, _: &str, _: &HostFile<'_>) {
    const INTERNAL: [&str; 4] = ["builtin", "platform", "frontend", "inline_python"];
    if to.entry.find_text("type").is_some_and(|kind| INTERNAL.contains(&kind)) {
        to.state = EntryState::Internal("it is part of Goose");
        return;
    }
    let stored = to.entry.find(&["env_pass"]).and_then(|names| names.names().ok());
    for name in stored.iter().flatten() {
        let name = quoted(name);
        to.losses
            .push(format!("the value of {name} stays in Goose's secret store; set the variable"));
    }
    if to.entry.member("url").is_none() {
        return to.entry.rewrite(&|text| variables::escape(text, |it| it.name().is_none()));
    }
    let literal = to.entry.take("env");
    to.entry.take("env_pass");
    let value = |name: &str| literal.as_ref()?.named(name)?.text().ok();
    let is_stored = |name: &str| stored.iter().flatten().any(|it| it == name);
    let is_known = |name: &str| value(name).is_some() || is_stored(name);
    to.entry.rewrite(&|text| {
        let text = references::braced(text, |name| is_known(name).then(|| format!("${{{name}}}")));
        let text = variables::escape(&text, |it| it.name().is_none_or(is_known));
        variables::replace(&text, |it| Some(variables::escape(value(it.name()?)?, |_| false)))
    });
}

/// Variables come from the `.env` beside the file, whose other secrets no server may see.
pub(crate) fn hermes(to: &mut Translation, _: &str, source: &HostFile<'_>) {
    let uses_variables = to.entry.references().any(|it| it.name().is_some());
    if uses_variables
        && source.location.path.is_some_and(|path| path.with_file_name(".env").is_file())
    {
        to.put("variables_file", Node::string(to.entry.line, ".env"));
    }
}
