//! The gateway's entry in a host's file, and the variables that have to get through it.

use std::collections::{BTreeMap, BTreeSet};

use mcpmoor_config::Dialect;
use mcpmoor_config::dialect::{DialectSpec, EnvForwarding, TimeUnit, declared_input};
use mcpmoor_config::problem::ConfigResult;
use mcpmoor_config::resolve::inherit;
use mcpmoor_config::server::Patterns;
use mcpmoor_config::text::{Variable, variables};
use mcpmoor_config::tree::{Node, jsonc};

/// How a host is to start the gateway.
#[derive(Debug, Clone)]
#[must_use]
pub struct Launcher {
    pub(super) command: String,
    pub(super) args: Vec<String>,
    pub(super) env: BTreeMap<String, String>,
    pub(super) keeps_servers: bool,
}

impl Launcher {
    /// A desktop application has a bare search path, so `command` should be an absolute path.
    pub fn new(
        command: impl Into<String>,
        args: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let args = args.into_iter().map(Into::into).collect();
        Self { command: command.into(), args, env: BTreeMap::new(), keeps_servers: false }
    }

    /// Sets a variable for the gateway. The value is written into the host's file.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Leaves the host's own entries in place, even those that the gateway has. Off by default.
    pub fn keep_servers(mut self, keep: bool) -> Self {
        self.keeps_servers = keep;
        self
    }
}

/// The host's entry for the gateway, on top of what the user has made of an earlier one, and the
/// variables that it cannot hand on.
pub(super) fn gateway_entry(
    spec: &DialectSpec,
    launcher: &Launcher,
    old: Option<&Node>,
    servers: &[&Node],
    root: Option<&Node>,
) -> ConfigResult<(Node, Vec<String>)> {
    let template = jsonc::parse(spec.local_entry)?;
    let mut entry = old.cloned().or(template).unwrap_or_else(|| Node::object(0));
    if spec.dialect == Dialect::OpenCode {
        entry.set(
            "command",
            Node::strings(0, [&launcher.command].into_iter().chain(&launcher.args)),
        );
    } else {
        entry.set(spec.name_of("command"), Node::string(0, &launcher.command));
        entry.set("args", Node::strings(0, &launcher.args));
    }

    let mut env = launcher.env.clone();
    let (mut needed, inputs) = references(servers);
    needed.retain(|name| !env.contains_key(name));
    for id in inputs {
        let variable = variables::input_variable(id);
        if root.and_then(|root| declared_input(root, id)).is_some() {
            env.insert(variable, format!("${{input:{id}}}"));
        } else {
            needed.insert(variable);
        }
    }
    match spec.forward {
        EnvForwarding::Never => {}
        EnvForwarding::Inherited => needed.clear(),
        EnvForwarding::Reference(before, after) => {
            let reference = |name: String| (name.clone(), format!("{before}{name}{after}"));
            env.extend(std::mem::take(&mut needed).into_iter().map(reference));
        }
        EnvForwarding::ListItem(key) => {
            needed.extend(
                entry.named(key).and_then(|names| names.names().ok()).into_iter().flatten(),
            );
            if !needed.is_empty() {
                entry.set(key, Node::strings(0, std::mem::take(&mut needed)));
            }
        }
    }
    let env_key = spec.name_of("env");
    for (name, value) in env {
        let is_the_users = entry.named_in(env_key, &name).is_some();
        if !is_the_users || launcher.env.contains_key(&name) {
            entry.child(env_key).set(&name, Node::string(0, value));
        }
    }
    needed.retain(|name| entry.named_in(env_key, name).is_none());
    allow_for_slow_calls(&mut entry, spec, servers);
    Ok((entry, needed.into_iter().collect()))
}

/// The host's own limit on a call would otherwise cut short a server that was given longer.
fn allow_for_slow_calls(entry: &mut Node, spec: &DialectSpec, servers: &[&Node]) {
    /// The longest default of the hosts that have a limit, and the most that all of them accept.
    const SECONDS: std::ops::RangeInclusive<u64> = 600..=3600;
    let longest =
        servers.iter().filter_map(|server| server.named("timeout")?.deadline().ok()).max();
    if let Some((key, unit)) = spec.call_timeout()
        && let Some(longest) = longest.filter(|longest| longest.as_secs() > 60)
        && spec.dialect != Dialect::ClaudeCode
        && entry.named(key).is_none()
    {
        let seconds = longest.as_secs().clamp(*SECONDS.start(), *SECONDS.end());
        entry.set(
            key,
            Node::from_number(
                0,
                if unit == TimeUnit::Milliseconds { seconds * 1000 } else { seconds },
            ),
        );
    }
}

/// The variables that the servers need from the gateway's environment, and the ids of their inputs.
fn references<'a>(servers: &[&'a Node]) -> (BTreeSet<String>, BTreeSet<&'a str>) {
    let (mut names, mut inputs) = (BTreeSet::new(), BTreeSet::new());
    for server in servers {
        let has_file = server.named("env_file").or(server.named("variables_file")).is_some();
        for reference in server.references() {
            match reference.variable {
                Variable::Named(name) if !has_file && !sets_itself(server, name) => {
                    names.extend((!reference.has_default()).then(|| name.to_owned()));
                }
                Variable::Input(id) => drop(inputs.insert(id)),
                _ => {}
            }
        }
        let passed = server.named("env_pass").into_iter().flat_map(Node::all_texts);
        names.extend(passed.filter(|name| variables::is_name(name)).map(str::to_owned));
    }
    names.retain(|name| !inherit::describes_session(name));
    (names, inputs)
}

/// Some programs expand a reference in their arguments from the `env` that they are given.
fn sets_itself(server: &Node, name: &str) -> bool {
    let value = server.named_in("env", name).and_then(|value| value.text().ok());
    value.is_some_and(|value| !variables::has_any(value))
}

pub(super) fn not_inherited(servers: &[&Node]) -> Vec<String> {
    let local: Vec<_> = servers.iter().filter(|server| server.named("command").is_some()).collect();
    let is_given = |name: &str| {
        local.iter().any(|server| {
            let mut passed = Patterns::default();
            passed.extend(server.named("env_pass").into_iter().flat_map(Node::all_texts));
            passed.matches(name) || server.named_in("env", name).is_some()
        })
    };
    let (referenced, _) = references(servers);
    let mut names: Vec<_> = (std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()))
        .filter(|name| {
            !local.is_empty()
                && inherit::is_withheld_setting(name)
                && !is_given(name)
                && !referenced.contains(name)
        })
        .collect();
    names.sort();
    names
}
