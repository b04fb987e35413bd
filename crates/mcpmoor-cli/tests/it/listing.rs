//! `tools`, `resources`, `read`, `prompts` and `prompt`.

use insta::assert_snapshot;
use mcpmoor_testkit::{On, Sandbox, Script, Step};
use serde_json::json;

use crate::support::{configured, mcpmoor, run};

#[test]
fn a_pipe_gets_one_line_for_each_item() {
    let server = Script::new().stdio();
    let sandbox = configured(json!({ "s": server.entry() }));
    let runs = ["tools", "resources", "prompts"].map(|list| run(&sandbox, &[list]).to_string());
    assert_snapshot!(runs.join("\n"));
}

#[test]
fn failed_servers_take_nothing_from_the_others() {
    let tool = json!({ "name": "t", "inputSchema": { "type": "object" }, "x-own": 1 });
    let good = Script::new().tools([tool.clone()]).stdio();
    let dead = Script::new().on(On::start(), [Step::Exit(1)]).stdio();
    let sandbox = configured(json!({
        "a": dead.entry(),
        "b": { "url": "ftp://localhost" },
        "c": { "command": "unused", "enabled": false },
        "d": good.entry(),
    }));
    let ran = run(&sandbox, &["tools", "--json"]);
    let servers = &ran.json()["servers"];
    assert_eq!(ran.code, 3, "{ran}");
    assert_eq!(servers[0]["error"]["kind"], "unavailable");
    assert_eq!(servers[1]["error"]["kind"], "config");
    assert_eq!(servers[2], json!({ "name": "c", "state": "disabled", "tools": [] }));
    assert_eq!(servers[3], json!({ "name": "d", "state": "ready", "tools": [tool] }));

    assert_eq!(run(&sandbox, &["tools", "b"]).code, 2);
    assert_eq!(run(&sandbox, &["tools", "d"]).code, 0);
    assert_eq!(dead.transcript().starts().len(), 1, "only the named server is started");
    assert_eq!(run(&sandbox, &["resources", "a"]).code, 3);
    assert_eq!(dead.transcript().starts().len(), 2, "two lists share one attempt");
}

#[test]
fn servers_start_side_by_side() {
    let files = Sandbox::new();
    let meet = |own: &str, other: &str| {
        let steps = [Step::Count(files.join(own)), Step::UntilFile(files.join(other))];
        Script::new().on(On::start(), steps).stdio()
    };
    let (a, b) = (meet("a", "b"), meet("b", "a"));
    assert_eq!(run(&files, &["tools", &a.target(), &b.target()]).code, 0);
}

#[test]
fn a_lazy_server_lists_from_its_cache_and_starts_for_a_call() {
    let server = Script::new().stdio();
    let mut entry = server.entry();
    entry["lazy"] = true.into();
    let sandbox = configured(json!({ "s": entry }));
    assert_eq!(run(&sandbox, &["tools"]).stdout, run(&sandbox, &["tools"]).stdout);
    assert_eq!(run(&sandbox, &["tools", "--json"]).json()["servers"][0]["state"], "idle");
    assert_eq!(server.transcript().starts().len(), 1);
    assert_eq!(run(&sandbox, &["call", "s", "add", "a=1", "b=2"]).stdout, "3\n");
}

#[test]
fn faulty_tools_and_keys_are_warnings() {
    let tools = [json!({ "name": "bare" }), json!({ "description": "nameless" })];
    let server = Script::new().tools(tools).stdio();
    let mut entry = server.entry();
    entry["timeuot"] = 5.into();
    let sandbox = Sandbox::new();
    sandbox.write("c.json", json!({ "mcpServers": { "s": entry } }).to_string());
    assert_snapshot!(run(&sandbox, &["tools", "--config", "c.json"]));
}

#[test]
fn read_makes_a_true_copy_in_a_pipe() {
    let blob = json!({ "contents": [{ "uri": "x://b", "blob": "AP8K" }] });
    let on = On::method("resources/read").params(json!({ "uri": "x://b" }));
    let server = Script::legacy().on(on, [Step::Result(blob.clone())]).stdio();
    let sandbox = configured(json!({ "s": server.entry() }));
    assert_eq!(mcpmoor(&sandbox, &["read", "s", "x://b"]).output().unwrap().stdout, b"\0\xff\n");
    assert_eq!(run(&sandbox, &["read", "s", "x://b", "--json"]).json(), blob);
    let runs = ["test://greeting", "test://none"].map(|uri| run(&sandbox, &["read", "s", uri]));
    assert_snapshot!(runs.map(|ran| ran.to_string()).join("\n"));
}

#[test]
fn prompt_prints_its_message_or_says_what_is_wrong() {
    let server = Script::new().stdio();
    let sandbox = configured(json!({ "s": server.entry() }));
    let runs = [["greet", "name=42"], ["gret", "name=you"], ["greet", "nmae=you"]]
        .map(|[prompt, argument]| run(&sandbox, &["prompt", "s", prompt, argument]).to_string());
    assert_snapshot!(runs.join("\n"));
}
