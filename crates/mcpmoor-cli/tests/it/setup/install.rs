//! `install`, and a new user's three commands.

use std::fs;

use insta::assert_snapshot;
use mcpmoor_testkit::Script;
use mcpmoor_testkit::real::{self, PythonSdk};
use serde_json::json;

use super::{Home, OWN_FILE, SAMPLES, SAVINGS, names, sample};

fn masked(home: &Home, place: &str) -> String {
    let text = home.read(place).replace(home.0.path().to_str().unwrap(), "[HOME]");
    text.replace(env!("CARGO_BIN_EXE_mcpmoor"), "[BIN]/mcpmoor")
}

#[test]
fn each_host_gets_the_gateway_in_its_own_dialect_and_gets_its_file_back() {
    let mut files = String::new();
    for sample in &SAMPLES {
        let home = Home::with(&[sample.host]);
        let backup = format!("{}.mcpmoor-backup", sample.place);
        home.succeed(&["import"]);
        home.succeed(&["install", sample.host, "--dry-run"]);
        assert!(home.read(sample.place) == sample.text && !home.0.join(&backup).exists());

        home.succeed(&["install", sample.host]);
        let installed = home.read(sample.place);
        files += &format!("=== {}\n{}\n", sample.host, masked(&home, sample.place));
        assert_eq!(names(&home.servers_of(sample.place)), ["mcpmoor"], "{}", sample.host);

        home.succeed(&["import"]);
        home.succeed(&["install", sample.host]);
        assert_eq!((home.read(sample.place), home.read(&backup)), (installed, sample.text.into()));
        assert_eq!(home.servers()["mcpmoor"], json!(null));

        home.succeed(&["install", sample.host, "--undo"]);
        assert!(
            home.read(sample.place) == sample.text && !home.0.join(&backup).exists(),
            "{}",
            sample.host
        );
    }
    assert_snapshot!(files);
}

#[test]
fn a_file_is_saved_as_it_was_found() {
    for sample in ["zed", "codex", "goose"].map(sample) {
        let home = Home::with(&[sample.host]);
        home.succeed(&["import"]);
        home.succeed(&["install", sample.host]);
        let installed = home.read(sample.place);
        for save in SAVINGS {
            let path = home.write(sample.place, save(sample.text));
            home.succeed(&["install", sample.host]);
            assert_eq!(fs::read(path).unwrap(), save(&installed), "{}", sample.host);
        }
    }
}

#[test]
fn undo_keeps_what_changed_in_the_meantime() {
    for (host, old, new) in
        [("zed", ": 16", ": 18"), ("codex", "small", "tiny"), ("hermes", "large", "huge")]
    {
        let (home, place) = (Home::with(&[host]), sample(host).place);
        let before = home.servers_of(place);
        home.succeed(&["import"]);
        home.succeed(&["install", host]);
        home.write(place, home.read(place).replacen(old, new, 1));
        home.succeed(&["install", host, "--undo"]);
        assert!(home.read(place).contains(new), "{host}");
        assert_eq!(home.servers_of(place), before, "{host}");
    }
}

#[test]
fn a_second_install_that_moves_more_servers_can_be_undone_too() {
    let (home, place) = (Home::with(&["cursor"]), sample("cursor").place);
    home.succeed(&["import"]);
    home.succeed(&["install", "cursor"]);
    home.succeed(&["--config", &format!("../{place}"), "add", "later", "--", "x"]);
    home.succeed(&["import"]);
    home.succeed(&["install", "cursor"]);
    assert_eq!(names(&home.servers_of(place)), ["mcpmoor"]);
    home.succeed(&["install", "cursor", "--undo"]);
    assert_eq!(names(&home.servers_of(place)), ["later", "notes", "tickets"]);
}

#[test]
fn odd_layouts_of_toml_and_yaml_are_edited_or_left_alone() {
    let ours = json!({ "mcpServers": { "a": { "command": "a" } } }).to_string();
    for (host, text, left) in [
        ("codex", "", &["mcpmoor"][..]),
        (
            "codex",
            "mcp_servers = { a = { command = 'a' }, b = { command = 'b' } } # kept",
            &["b", "mcpmoor"],
        ),
        (
            "codex",
            "# kept\n[mcp_servers]\na = { command = 'a' }\nb.command = 'b'",
            &["b", "mcpmoor"],
        ),
        ("codex", "# kept\n[mcp_servers.a]\ncommand = 'a'", &["mcpmoor"]),
        ("hermes", "# kept", &["mcpmoor"]),
        ("hermes", "mcp_servers: {} # kept\nmodel: x", &["mcpmoor"]),
        ("hermes", "---\nmcp_servers:\n# kept\nmodel: x", &["mcpmoor"]),
        ("hermes", "mcp_servers: {a: {command: a},\n  b: {command: b}}\n# kept", &["b", "mcpmoor"]),
        (
            "hermes",
            "mcp_servers:\n    a:\n        command: >-\n            a\n\n    # kept\n    b: {command: b}",
            &["b", "mcpmoor"],
        ),
    ] {
        let (home, place) = (Home::new(), sample(host).place);
        home.write(OWN_FILE, &ours);
        home.write(place, text);
        home.succeed(&["install", host]);
        assert_eq!(names(&home.servers_of(place)), left, "{text}");
        assert_eq!(home.read(place).contains("# kept"), text.contains("# kept"), "{text}");
    }

    let (home, place) = (Home::new(), sample("hermes").place);
    let anchored = "mcp_servers:\n  a: &a\n    command: a\nother: *a\n";
    home.write(OWN_FILE, &ours);
    home.write(place, anchored);
    assert_eq!((home.run(&["install", "hermes"]).code, home.read(place)), (2, anchored.into()));
}

#[test]
fn a_host_that_would_not_use_the_gateway_keeps_its_servers() {
    let (home, place) = (Home::new(), sample("gemini").place);
    let text = r#"{"mcp": {"allowed": ["a"]}, "mcpServers": {"a": {"command": "a"}}}"#;
    home.write(place, text);
    home.succeed(&["import"]);
    assert!(home.run(&["install", "gemini"]).stderr.contains("`mcp.allowed`"));
    assert_eq!(home.read(place), text);
}

#[test]
fn a_host_is_given_no_arguments_that_the_gateway_would_refuse() {
    let (home, place) = (Home::with(&["cursor"]), sample("cursor").place);
    let before = home.read(place);
    for (words, said) in [(&["--bogus"][..], "'--bogus'"), (&["--http", "8931"], "`--http`")] {
        let refused = home.run(&[&["install", "cursor", "--"], words].concat());
        assert!(refused.code == 2 && refused.stderr.contains(said), "{refused}");
        assert_eq!(home.read(place), before);
    }
}

#[test]
fn it_shows_the_change_and_warns_of_variables() {
    let home = Home::with(&["claude-desktop"]);
    home.succeed(&["import"]);
    home.succeed(&["remove", "My files/v1.2"]);
    home.succeed(&["add", "tickets", "https://a.test/mcp", "-H", "X-Key: ${TICKETS_KEY}"]);
    let runs = [
        &["install", "claude-desktop"][..],
        &["install", "claude-desktop", "--undo"],
        &["install", "emacs"],
    ]
    .map(|args| {
        let mut command = home.command(args);
        command.envs(
            ["GITHUB_TOKEN", "AWS_PROFILE", "TICKETS_KEY", "EDITOR"].map(|name| (name, "hunter2")),
        );
        home.finish(command).to_string()
    });
    assert_snapshot!(runs.join("\n"));
}

#[test]
fn a_gateway_leaves_out_its_own_entry() {
    let (home, server) = (Home::new(), Script::new().stdio());
    let (binary, file) = (env!("CARGO_BIN_EXE_mcpmoor"), home.0.join("servers.json"));
    let serve = format!("{binary} serve --config {}", file.display());
    home.write(
        "servers.json",
        json!({ "mcpServers": {
            "plain": { "command": binary, "args": ["serve", "--config", file] },
            "s": server.entry(),
        }})
        .to_string(),
    );
    let tools = home
        .succeed(&[
            "tools",
            &format!("stdio:MCPMOOR_HOME={} {serve}", home.0.home().display()),
            "--json",
        ])
        .json();
    let tools = tools["servers"][0]["tools"].as_array().unwrap();
    assert!(
        !tools.is_empty()
            && tools.iter().all(|tool| tool["name"].as_str().unwrap().starts_with("s__"))
    );
    assert!(
        home.succeed(&["logs", &format!("stdio:{serve}")])
            .stdout
            .contains("server `plain` is this gateway")
    );
}

/// Starts what a Claude Desktop file names, with the Python SDK, and calls a tool.
const DESKTOP: &str = r#"
import asyncio, json, sys
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

async def main():
    (entry,) = json.load(open(sys.argv[1]))["mcpServers"].values()
    async with stdio_client(StdioServerParameters(**entry)) as pipes, ClientSession(*pipes) as session:
        await session.initialize()
        result = await session.call_tool("time__get_current_time", {"timezone": "UTC"})
        print(result.isError, result.content[0].text)

asyncio.run(main())
"#;

#[test]
fn a_new_user_gets_from_a_claude_desktop_file_to_a_working_gateway() {
    let (home, place) = (Home::new(), sample("claude-desktop").place);
    let servers =
        json!({ "time": real::time().entry(), "broken": { "command": "no-such-program" } });
    let file =
        home.write(place, json!({ "globalShortcut": "F1", "mcpServers": servers }).to_string());
    let as_new_user = |args: &[&str]| {
        let mut command = home.command(args);
        command.env_remove("MCPMOOR_HOME");
        home.finish(command)
    };
    assert_eq!(as_new_user(&["import"]).code, 0);
    let doctor = as_new_user(&["doctor"]);
    assert!(
        doctor.code == 1 && doctor.stdout.ends_with("2 servers: 1 ready, 1 failed\n"),
        "{doctor}"
    );
    assert_eq!(as_new_user(&["install", "claude-desktop"]).code, 0);

    let mut desktop = PythonSdk::V1.python().command();
    home.confine(&mut desktop);
    desktop.args(["-c", DESKTOP]).arg(file);
    let called = home.finish(desktop);
    assert!(
        called.stdout.starts_with("False") && called.stdout.contains("day_of_week"),
        "{called}"
    );
}
