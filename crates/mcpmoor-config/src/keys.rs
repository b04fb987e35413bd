//! The keys of an entry: how each is spelled, which servers it applies to, and how it is read.

use super::entry::Draft;
use super::patterns::Patterns;
use super::server::{ServerConfig as S, Transport};
use super::settings::UnsetVariables;
use super::tree::{self, Node, Problem, Reading, Value};
use super::{Protocol, asks, oauth};

pub(super) struct Key {
    /// Our own spelling first. Case, `_` and `-` make no difference.
    spellings: &'static [&'static str],
    pub(super) scope: Scope,
    pub(super) read: Read,
}

type Read = fn(&mut Draft<'_>, &Node) -> Reading<()>;

#[derive(Clone, Copy)]
pub(super) enum Scope {
    Any,
    Local,
    Remote,
}

impl Key {
    pub(super) fn name(&self) -> &'static str {
        self.spellings[0]
    }

    pub(super) fn is_spelled(&self, name: &str) -> bool {
        self.spellings.iter().any(|spelling| tree::same_word(spelling, name))
    }
}

const fn any(spellings: &'static [&'static str], read: Read) -> Key {
    Key { spellings, scope: Scope::Any, read }
}

const fn local(spellings: &'static [&'static str], read: Read) -> Key {
    Key { spellings, scope: Scope::Local, read }
}

const fn remote(spellings: &'static [&'static str], read: Read) -> Key {
    Key { spellings, scope: Scope::Remote, read }
}

/// Keys are read in this order, whatever their order in the file, so a later one has the last word.
pub(super) static KEYS: &[Key] = &[
    // The transport is settled before any key is read.
    any(&["transport"], |_, _| Ok(())),
    any(&["type"], |_, _| Ok(())),
    local(&["command"], command),
    local(&["args"], args),
    local(&["env"], |d, n| pairs(d, n, r#"{"NAME": "value"}"#, |s, k, v| s.env(k, v))),
    local(&["env_pass"], |d, n| d.set(S::env_pass, n.names())),
    local(&["cwd"], cwd),
    local(&["malware_check"], |d, n| d.set(S::malware_check, n.flag())),
    local(&["kill_detached"], |d, n| d.set(S::kill_detached, n.flag())),
    remote(&["url", "server_url", "http_url"], url),
    remote(&["headers"], |d, n| pairs(d, n, r#"{"Name": "value"}"#, |s, k, v| s.header(k, v))),
    remote(&["identity_header"], identity_header),
    remote(&["strict_redirect_headers"], |d, n| d.set(S::strict_redirect_headers, n.flag())),
    remote(&["ssl_verify"], ssl_verify),
    remote(&["client_cert"], client_cert),
    remote(&["client_key"], client_key),
    remote(&["proxy"], proxy),
    remote(&["oauth"], oauth::oauth),
    remote(&["auth"], oauth::auth),
    remote(&["liveness"], liveness),
    remote(&["live_endpoint"], live_endpoint),
    any(&["env_file"], |d, n| d.set(S::env_file, n.path())),
    any(&["variables_file"], |d, n| d.set(S::variables_file, n.path())),
    any(&[UnsetVariables::KEY], |d, n| d.set(S::unset_variables, UnsetVariables::read(n))),
    any(&["protocol"], protocol),
    any(&["enabled"], |d, n| d.set(S::enabled, n.flag())),
    any(&["disabled"], |d, n| if n.flag()? { d.set(S::enabled, Ok(false)) } else { Ok(()) }),
    any(&["connect_timeout"], |d, n| d.set(S::connect_timeout, n.deadline())),
    any(&["list_timeout"], |d, n| d.set(S::list_timeout, n.deadline())),
    any(&["timeout"], timeout),
    any(&["max_timeout"], |d, n| d.set(S::max_timeout, n.deadline())),
    any(&["keepalive_interval"], |d, n| d.set(S::keepalive_interval, n.interval())),
    any(&["lifecycle"], lifecycle),
    any(&["idle_timeout", "idle_timeout_seconds"], |d, n| d.set(S::idle_timeout, n.interval())),
    any(&["max_lifetime", "max_lifetime_seconds"], |d, n| d.set(S::max_lifetime, n.interval())),
    any(&["lazy"], |d, n| d.set(S::lazy, n.flag())),
    any(&["max_concurrent"], |d, n| d.set(S::max_concurrent, n.count())),
    any(&["supports_parallel_tool_calls"], |d, n| {
        if n.flag()? { Ok(()) } else { d.set(S::max_concurrent, Ok(1)) }
    }),
    any(&["max_message_bytes"], |d, n| d.set(S::max_message_bytes, n.size())),
    any(&["tools"], tools),
    any(&["trust"], trust),
    any(&["sampling"], asks::sampling),
    any(&["elicitation"], asks::elicitation),
    any(&["restart_notice"], |d, n| d.set(S::restart_notice, n.flag())),
    any(&["share"], |d, n| d.set(S::share, n.flag())),
];

/// Keys that come along with a pasted entry and ask for nothing that we would not do anyway.
pub(super) fn is_harmless(name: &str) -> bool {
    const HARMLESS: [&str; 13] = [
        "skip_preflight",
        "description",
        "name",
        "title",
        "note",
        "notes",
        "icon",
        "version",
        "gallery",
        "metadata",
        "auto_approve",
        "always_allow",
        "always_load",
    ];
    HARMLESS.iter().any(|key| tree::same_word(key, name))
}

pub(super) fn unknown(name: &str) -> String {
    tree::unknown_key(name, KEYS.iter().map(Key::name))
}

/// What the node's word means, by a table of spellings.
pub(super) fn meaning<T: Copy>(node: &Node, words: &[(&str, T)]) -> Option<T> {
    let text = node.text().ok()?;
    words.iter().find(|(word, _)| tree::same_word(word, text)).map(|(_, meaning)| *meaning)
}

pub(super) fn transport(node: &Node) -> Reading<Transport> {
    const WORDS: [(&str, Transport); 6] = [
        ("stdio", Transport::Stdio),
        ("local", Transport::Stdio),
        ("http", Transport::Http),
        ("streamable-http", Transport::Http),
        ("remote", Transport::Http),
        ("sse", Transport::Sse),
    ];
    meaning(node, &WORDS).ok_or_else(|| node.invalid("a transport", r#""stdio", "http" or "sse""#))
}

/// A slip of the pen must not grant trust.
fn trust(draft: &mut Draft<'_>, node: &Node) -> Reading<()> {
    let is_trusted = meaning(node, &[("full", true), ("untrusted", false)]).unwrap_or_else(|| {
        let cause = node.invalid("`full` or `untrusted`", "").cause;
        draft.warn(node.line, format!("`trust`: {cause}; using `untrusted`"));
        false
    });
    draft.set(S::trusted, Ok(is_trusted))
}

fn protocol(draft: &mut Draft<'_>, node: &Node) -> Reading<()> {
    const WORDS: [(&str, Protocol); 6] = [
        ("auto", Protocol::Auto),
        ("stateless", Protocol::Stateless),
        ("modern", Protocol::Stateless),
        ("2026-07-28", Protocol::Stateless),
        ("legacy", Protocol::Legacy),
        ("handshake", Protocol::Legacy),
    ];
    let protocol = meaning(node, &WORDS).unwrap_or_else(|| {
        let cause = node.invalid("`auto`, `stateless` or `legacy`", "").cause;
        draft.warn(node.line, format!("`protocol`: {cause}; using `auto`"));
        Protocol::Auto
    });
    draft.set(S::protocol, Ok(protocol))
}

fn command(draft: &mut Draft<'_>, node: &Node) -> Reading<()> {
    if node.text().is_err() {
        return Err(node.mismatch("a string", "the program here, and its arguments in `args`"));
    }
    draft.server.local.command = node.text()?.trim().to_owned();
    draft.server.set_default_sharing();
    Ok(())
}

fn args(draft: &mut Draft<'_>, node: &Node) -> Reading<()> {
    draft.server.local.args = node.texts()?;
    draft.server.set_default_sharing();
    Ok(())
}

fn cwd(draft: &mut Draft<'_>, node: &Node) -> Reading<()> {
    if node.is_empty() { Ok(()) } else { draft.set(S::cwd, node.path()) }
}

fn url(draft: &mut Draft<'_>, node: &Node) -> Reading<()> {
    draft.server.remote.url = node.text()?.trim().to_owned();
    draft.server.set_default_sharing();
    Ok(())
}

fn pairs(
    draft: &mut Draft<'_>,
    node: &Node,
    example: &str,
    add: fn(S, &str, &str) -> S,
) -> Reading<()> {
    node.members(example)?.into_iter().try_for_each(|member| {
        let value = member.node.text().map_err(|problem| problem.under(&member.name));
        draft.set(|server, value| add(server, &member.name, value), value)
    })
}

fn timeout(draft: &mut Draft<'_>, node: &Node) -> Reading<()> {
    // Close to three hours: more likely pasted from a host that counts milliseconds.
    if let Some(number) = node.number().filter(|number| (1e4..1e9).contains(number)) {
        let advice = format!(r#"write "{number}ms" or "{number}s" to say which you mean"#);
        draft.warn(node.line, format!("`timeout` is read as seconds, not milliseconds; {advice}"));
    }
    draft.set(S::timeout, node.deadline())
}

fn lifecycle(draft: &mut Draft<'_>, node: &Node) -> Reading<()> {
    let names = ["idle_timeout", "idle_timeout_seconds", "max_lifetime", "max_lifetime_seconds"];
    let [idle, idle_seconds, life, life_seconds] =
        draft.fields(node, names, r#"{"idle_timeout": "10m"}"#)?;
    if let Some(idle) = idle.or(idle_seconds) {
        draft.set(S::idle_timeout, idle.interval())?;
    }
    life.or(life_seconds).map_or(Ok(()), |life| draft.set(S::max_lifetime, life.interval()))
}

fn tools(draft: &mut Draft<'_>, node: &Node) -> Reading<()> {
    // Many READMEs carry `"tools": ["*"]`, which asks for what we do anyway.
    if node.names().is_ok_and(|names| names == ["*"]) {
        return Ok(());
    }
    let [repeatable, include, exclude] =
        draft.fields(node, ["repeatable", "include", "exclude"], r#"{"repeatable": ["get_*"]}"#)?;
    if let Some(names) = include.map(|node| tool_patterns(draft, node)) {
        draft.set(S::include_tools, names)?;
    }
    if let Some(names) = exclude.map(|node| tool_patterns(draft, node)) {
        draft.set(S::exclude_tools, names)?;
    }
    let names = repeatable.map(|node| tool_patterns(draft, node));
    names.map_or(Ok(()), |names| draft.set(S::repeatable, names))
}

fn tool_patterns(draft: &mut Draft<'_>, node: &Node) -> Reading<Vec<String>> {
    let names = node.names()?;
    for name in names.iter().filter(|name| !Patterns::is_valid(name)) {
        let name = tree::quoted(name);
        draft.warn(node.line, format!("{name} is not a valid glob, so it is taken as a name"));
    }
    Ok(names)
}

fn identity_header(draft: &mut Draft<'_>, node: &Node) -> Reading<()> {
    const EXAMPLE: &str =
        r#"{"name": "X-User", "value": "ann"} or {"name": "X-User", "value_from": "profile"}"#;
    let wrong = |cause| Err(Problem::new(cause, format!("write {EXAMPLE}")));
    let [name, value, from] = draft.fields(node, ["name", "value", "value_from"], EXAMPLE)?;
    let Some(name) = name else { return wrong("`name` is missing") };
    let name = name.text()?;
    match (value, from.map(Node::text).transpose()?) {
        (Some(value), None | Some("static")) => {
            draft.set(|server, value| server.identity_header(name, value), value.text())
        }
        (None, Some("profile")) => draft.set(S::identity_header_from_profile, Ok(name)),
        (Some(_), Some("profile")) => wrong("it has both `value` and `value_from`"),
        (None, None | Some("static")) => wrong("`value` is missing"),
        (_, Some(_)) => wrong("`value_from` can only be `profile`"),
    }
}

fn ssl_verify(draft: &mut Draft<'_>, node: &Node) -> Reading<()> {
    match node.flag() {
        Ok(verify) => draft.set(S::ssl_verify, Ok(verify)),
        Err(_) => draft.set(S::ca_bundle, node.path()),
    }
}

fn client_cert(draft: &mut Draft<'_>, node: &Node) -> Reading<()> {
    let Value::List(parts) = &node.value else { return draft.set(S::client_cert, node.path()) };
    let (cert, key, passphrase) = match parts.as_slice() {
        [cert, key] => (cert, key, None),
        [cert, key, passphrase] => (cert, key, Some(passphrase).filter(|node| !node.is_null())),
        _ => {
            let cause = format!("expected 2 or 3 items, found {}", parts.len());
            return Err(Problem::new(
                cause,
                "write a path, [cert, key] or [cert, key, passphrase]",
            ));
        }
    };
    draft.set(S::client_cert, cert.path())?;
    draft.set(S::client_key, key.path())?;
    passphrase.map_or(Ok(()), |passphrase| draft.set(S::client_key_passphrase, passphrase.text()))
}

fn client_key(draft: &mut Draft<'_>, node: &Node) -> Reading<()> {
    if draft.server.remote.client_key.is_some() {
        return Err(Problem::new("`client_cert` already names a key", "remove one of the two"));
    }
    draft.set(S::client_key, node.path())
}

fn proxy(draft: &mut Draft<'_>, node: &Node) -> Reading<()> {
    match node.flag() {
        Ok(true) => Ok(()),
        Ok(false) => draft.set(|server, ()| server.no_proxy(), Ok(())),
        Err(_) => draft.set(S::proxy, node.text()),
    }
}

pub(super) fn is_server_json(liveness: &Node) -> bool {
    liveness.member("kind").and_then(|kind| meaning(&kind.node, &[("server_json", ())])).is_some()
}

fn liveness(draft: &mut Draft<'_>, node: &Node) -> Reading<()> {
    if is_server_json(node) {
        return live_endpoint(draft, node);
    }
    draft.warn(node.line, "`liveness` is ignored, because its `kind` is not `server_json`");
    Ok(())
}

fn live_endpoint(draft: &mut Draft<'_>, node: &Node) -> Reading<()> {
    const EXAMPLE: &str = r#"{"path": "~/.notes/server.json"}"#;
    if node.text().is_ok() {
        return draft.set(S::live_endpoint, node.path());
    }
    let [path, fields, _] = draft.fields(node, ["path", "fields", "kind"], EXAMPLE)?;
    let path = path.ok_or_else(|| Problem::new("`path` is missing", format!("write {EXAMPLE}")))?;
    draft.set(S::live_endpoint, path.path())?;
    let Some(fields) = fields else { return Ok(()) };
    let given = draft.fields(fields, ["url", "token", "pid"], r#"{"url": "address"}"#)?;
    let names = &mut draft.server.remote.live_fields;
    for (name, node) in [&mut names.url, &mut names.token, &mut names.pid].into_iter().zip(given) {
        if let Some(node) = node {
            node.text()?.clone_into(name);
        }
    }
    Ok(())
}
