//! How each host differs from our own format. A key that is in no list here means what it means in
//! our own file, or else nothing.

use super::places::{Root, UserFile};
use super::references::Spelling;
use super::translate::{Adjust, Convert};
use super::{Dialect, rules, switches};
use crate::settings::UnsetVariables;
use crate::syntax::Syntax;
use crate::tree::Node;

pub struct Spec {
    pub dialect: Dialect,
    /// The stable name first.
    pub(super) names: &'static [&'static str],
    pub(super) title: &'static str,
    pub syntax: Syntax,
    /// Where the servers may be, the present layout first.
    pub maps: &'static [&'static [&'static str]],
    /// Applied in this order, so that a later rule has the last word.
    pub(super) keys: &'static [(&'static str, Rule)],
    pub(super) spelling: Spelling,
    /// What the host does with an unset variable. Where that is not known, the server fails.
    pub unset: UnsetVariables,
    /// Applies what the rest of the file says about an entry.
    pub(super) adjust: Adjust,
    /// The one that the host prefers first.
    pub(super) user_files: &'static [UserFile],
    pub project_files: &'static [&'static str],
    /// Further endings of a path that give the host away.
    pub(super) also_at: &'static [&'static str],
    /// The members that a local server's entry needs besides its command, as JSON.
    pub local_entry: &'static str,
    pub forward: Forward,
}

/// What becomes of one of a host's keys.
#[derive(Clone, Copy)]
pub(super) enum Rule {
    /// It is ours under another name, which may be a dotted path.
    Rename(&'static str),
    /// It is a number in the host's unit, for these keys of ours.
    Time(&'static [&'static str], Unit),
    Convert(Convert),
    /// It asks for nothing.
    Ignore,
    /// The server works without it. The text says what is different.
    Lose(&'static str),
    /// The server would not work, or would be less confined, without it.
    Refuse(&'static str),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Seconds,
    Milliseconds,
    /// The host is unknown, or does not say.
    Unknown,
}

/// How a variable of the host's gets to a program that the host starts.
#[derive(Clone, Copy)]
pub enum Forward {
    /// Unasked.
    Inherited,
    /// In `env`, by a reference with this before and after the name.
    Reference(&'static str, &'static str),
    /// By its name in the list under this key.
    ListItem(&'static str),
    /// Not at all.
    Never,
}

impl Spec {
    /// The path of the servers in a file, if it has them.
    pub fn map_in(&self, root: &Node) -> Option<&'static [&'static str]> {
        self.maps.iter().copied().find(|path| root.find(path).is_some())
    }

    /// The host's name for one of our keys.
    pub fn name_of(&self, ours: &'static str) -> &'static str {
        let renames = |(_, rule): &&(_, Rule)| matches!(rule, Rename(to) if *to == ours);
        self.keys.iter().find(renames).map_or(ours, |(theirs, _)| theirs)
    }

    /// The host's key for a call's timeout, if it is known to have one.
    pub fn call_timeout(&self) -> Option<(&'static str, Unit)> {
        self.keys.iter().find_map(|(key, rule)| match rule {
            Time(ours, unit) if ours.contains(&"timeout") => Some((*key, *unit)),
            _ => None,
        })
    }
}

use Rule::{Convert as With, Ignore, Lose, Refuse, Rename, Time};
use Unit::{Milliseconds, Seconds};

const CALL: &[&str] = &["timeout"];
const APPROVAL: Rule = Lose("approving calls is up to the host, which will ask again");
const GOOGLE: Rule = Refuse("it logs in with Google credentials, which only Gemini CLI has");

/// Read in every file, our own too: a pasted filter that hid nothing would be a nasty surprise.
pub(super) const FILTERS: &[(&str, Rule)] = &[
    ("includeTools", Rename("tools.include")),
    ("enabledTools", Rename("tools.include")),
    ("excludeTools", Rename("tools.exclude")),
    ("disabledTools", Rename("tools.exclude")),
];

/// Read in every file but our own, unless its host has another rule for the key.
pub(super) const COMMON: &[(&str, Rule)] = &[
    ("transportType", Rename("type")),
    ("serverUrl", Rename("url")),
    ("httpUrl", With(rules::streamable_url)),
    ("timeout", Time(CALL, Unit::Unknown)),
    ("tools", With(rules::tool_list)),
    ("auth", With(rules::auth)),
    ("oauth", With(rules::oauth)),
    ("trust", With(rules::trust)),
    ("autoApprove", APPROVAL),
    ("alwaysAllow", APPROVAL),
    ("headersHelper", Refuse("its headers come from a command, which mcpmoor does not run")),
];

const USUAL: Spec = Spec {
    dialect: Dialect::Mcpmoor,
    names: &["mcpmoor"],
    title: "mcpmoor",
    syntax: Syntax::Json,
    maps: &[&["mcpServers"]],
    keys: &[],
    spelling: Spelling::Ours,
    unset: UnsetVariables::Fail,
    adjust: |_, _, _| {},
    user_files: &[],
    project_files: &[],
    also_at: &[],
    local_entry: "{}",
    forward: Forward::Inherited,
};

pub(super) static SPECS: [Spec; 14] = [
    USUAL,
    Spec {
        dialect: Dialect::ClaudeDesktop,
        names: &["claude-desktop"],
        title: "Claude Desktop",
        spelling: Spelling::Prefixed,
        user_files: &[
            (Root::Packaged("Claude_"), "Claude/claude_desktop_config.json"),
            (Root::Applications, "Claude/claude_desktop_config.json"),
        ],
        also_at: &["claude_desktop_config.json"],
        forward: Forward::Never,
        ..USUAL
    },
    Spec {
        dialect: Dialect::ClaudeCode,
        names: &["claude-code"],
        title: "Claude Code",
        spelling: Spelling::Dollar,
        unset: UnsetVariables::Keep,
        keys: &[("timeout", Time(CALL, Milliseconds))],
        adjust: switches::claude_code,
        user_files: &[
            (Root::Variable("CLAUDE_CONFIG_DIR"), ".claude.json"),
            (Root::Home, ".claude.json"),
        ],
        project_files: &[".mcp.json"],
        also_at: &["managed-mcp.json"],
        local_entry: r#"{"type": "stdio"}"#,
        ..USUAL
    },
    Spec {
        dialect: Dialect::Cursor,
        names: &["cursor"],
        title: "Cursor",
        spelling: Spelling::Dollar,
        user_files: &[(Root::Home, ".cursor/mcp.json")],
        project_files: &[".cursor/mcp.json"],
        forward: Forward::Reference("${env:", "}"),
        ..USUAL
    },
    Spec {
        dialect: Dialect::VsCode,
        names: &["vscode", "code"],
        title: "VS Code",
        spelling: Spelling::Prefixed,
        unset: UnsetVariables::Empty,
        maps: &[&["servers"], &["mcp", "servers"]],
        keys: &[
            ("sandboxEnabled", Refuse("it runs in VS Code's sandbox, and mcpmoor has none")),
            ("sandbox", Ignore),
            ("dev", Lose("mcpmoor neither watches a server's files nor debugs it")),
        ],
        adjust: switches::vs_code,
        user_files: &[
            (Root::Applications, "Code/User/mcp.json"),
            (Root::Applications, "Code - Insiders/User/mcp.json"),
            (Root::Applications, "Code/User/settings.json"),
        ],
        project_files: &[".vscode/mcp.json"],
        also_at: &[".vscode/settings.json"],
        local_entry: r#"{"type": "stdio"}"#,
        ..USUAL
    },
    Spec {
        dialect: Dialect::Codex,
        names: &["codex"],
        title: "Codex",
        spelling: Spelling::Prefixed,
        syntax: Syntax::Toml,
        maps: &[&["mcp_servers"]],
        keys: &[
            ("env_vars", With(rules::inherited_names)),
            ("http_headers", Rename("headers")),
            ("env_http_headers", With(rules::headers_from_variables)),
            ("bearer_token_env_var", With(rules::bearer_from_variable)),
            ("bearer_token", With(rules::bearer)),
            ("scopes", With(rules::scopes)),
            ("startup_timeout_ms", Time(&["connect_timeout"], Milliseconds)),
            ("startup_timeout_sec", Time(&["connect_timeout"], Seconds)),
            ("tool_timeout_sec", Time(CALL, Seconds)),
            ("tools", APPROVAL),
            ("default_tools_approval_mode", APPROVAL),
            ("required", Lose("no server's failure stops the others")),
        ],
        user_files: &[
            (Root::Variable("CODEX_HOME"), "config.toml"),
            (Root::Home, ".codex/config.toml"),
        ],
        project_files: &[".codex/config.toml"],
        forward: Forward::ListItem("env_vars"),
        ..USUAL
    },
    Spec {
        dialect: Dialect::Gemini,
        names: &["gemini", "gemini-cli"],
        title: "Gemini CLI",
        keys: &[
            ("timeout", Time(CALL, Milliseconds)),
            ("authProviderType", With(rules::auth_provider)),
            ("targetServiceAccount", GOOGLE),
        ],
        spelling: Spelling::Shell,
        unset: UnsetVariables::Keep,
        adjust: switches::gemini,
        user_files: &[(Root::Home, ".gemini/settings.json")],
        project_files: &[".gemini/settings.json"],
        also_at: &["gemini-cli/settings.json", "GeminiCli/settings.json"],
        forward: Forward::Reference("${", "}"),
        ..USUAL
    },
    Spec {
        dialect: Dialect::Windsurf,
        names: &["windsurf"],
        title: "Windsurf",
        spelling: Spelling::Prefixed,
        unset: UnsetVariables::Empty,
        user_files: &[
            (Root::Home, ".codeium/windsurf/mcp_config.json"),
            (Root::Home, ".codeium/mcp_config.json"),
        ],
        forward: Forward::Reference("${env:", "}"),
        ..USUAL
    },
    Spec {
        dialect: Dialect::Cline,
        names: &["cline"],
        title: "Cline",
        spelling: Spelling::Prefixed,
        unset: UnsetVariables::Keep,
        keys: &[
            ("timeout", Time(CALL, Seconds)),
            ("oauth", Lose("a login is not copied; run `mcpmoor login`")),
            ("remoteConfigured", Ignore),
        ],
        adjust: switches::cline,
        user_files: &[
            (Root::Home, ".cline/data/settings/cline_mcp_settings.json"),
            (
                Root::Applications,
                "Code/User/globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json",
            ),
        ],
        also_at: &["cline_mcp_settings.json"],
        local_entry: r#"{"type": "stdio"}"#,
        forward: Forward::Reference("${env:", "}"),
        ..USUAL
    },
    Spec {
        dialect: Dialect::Roo,
        names: &["roo", "roo-code"],
        title: "Roo Code",
        spelling: Spelling::Prefixed,
        unset: UnsetVariables::Keep,
        keys: &[
            ("timeout", Time(CALL, Seconds)),
            ("watchPaths", Lose("mcpmoor does not watch a server's files")),
        ],
        user_files: &[(
            Root::Applications,
            "Code/User/globalStorage/rooveterinaryinc.roo-cline/settings/mcp_settings.json",
        )],
        project_files: &[".roo/mcp.json"],
        also_at: &["mcp_settings.json"],
        forward: Forward::Reference("${env:", "}"),
        ..USUAL
    },
    Spec {
        dialect: Dialect::Zed,
        names: &["zed"],
        title: "Zed",
        spelling: Spelling::Prefixed,
        maps: &[&["context_servers"]],
        keys: &[
            ("command", With(rules::command_object)),
            ("timeout", Time(CALL, Seconds)),
            ("source", Ignore),
            ("settings", Ignore),
            ("remote", Lose("the server runs where mcpmoor does")),
        ],
        adjust: switches::zed,
        user_files: &[(Root::OnWindows, "Zed/settings.json"), (Root::Xdg, "zed/settings.json")],
        project_files: &[".zed/settings.json"],
        ..USUAL
    },
    Spec {
        dialect: Dialect::OpenCode,
        names: &["opencode"],
        title: "OpenCode",
        maps: &[&["mcp"]],
        keys: &[
            ("command", With(rules::command_list)),
            ("environment", Rename("env")),
            ("timeout", Time(&["list_timeout", "timeout"], Milliseconds)),
        ],
        spelling: Spelling::Braces,
        unset: UnsetVariables::Empty,
        adjust: switches::open_code,
        user_files: &[
            (Root::Variable("OPENCODE_CONFIG"), ""),
            (Root::Xdg, "opencode/opencode.json"),
            (Root::Xdg, "opencode/opencode.jsonc"),
            (Root::Xdg, "opencode/config.json"),
        ],
        project_files: &["opencode.json", "opencode.jsonc"],
        local_entry: r#"{"type": "local", "enabled": true}"#,
        ..USUAL
    },
    Spec {
        dialect: Dialect::Goose,
        names: &["goose"],
        title: "Goose",
        syntax: Syntax::Yaml,
        maps: &[&["extensions"]],
        keys: &[
            ("cmd", Rename("command")),
            ("uri", Rename("url")),
            ("envs", Rename("env")),
            ("env_keys", Rename("env_pass")),
            ("timeout", Time(CALL, Seconds)),
            ("available_tools", With(rules::available_tools)),
            ("bundled", Ignore),
            ("display_name", Ignore),
        ],
        // Its references depend on the entry, so this rewrites them too.
        adjust: switches::goose,
        user_files: &[
            (Root::OnWindows, "Block/goose/config/config.yaml"),
            (Root::Xdg, "goose/config.yaml"),
        ],
        local_entry: r#"{"name": "mcpmoor", "description": "", "type": "stdio", "enabled": true}"#,
        forward: Forward::ListItem("env_keys"),
        ..USUAL
    },
    Spec {
        dialect: Dialect::Hermes,
        names: &["hermes"],
        title: "Hermes",
        spelling: Spelling::Dollar,
        unset: UnsetVariables::Keep,
        syntax: Syntax::Yaml,
        maps: &[&["mcp_servers"]],
        keys: &[
            ("args", With(rules::arguments)),
            ("timeout", Time(CALL, Seconds)),
            ("tools", With(rules::include_decides)),
        ],
        adjust: switches::hermes,
        user_files: &[
            (Root::Variable("HERMES_HOME"), "config.yaml"),
            (Root::Home, ".hermes/config.yaml"),
        ],
        forward: Forward::Reference("${", "}"),
        ..USUAL
    },
];
