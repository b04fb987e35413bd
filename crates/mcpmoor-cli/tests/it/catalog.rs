//! `tools --format`, `search`, `lock`, and approval.

use mcpmoor_testkit::{On, Script, Step};
use serde_json::json;

use crate::support::{configured, run};

#[test]
fn tools_are_printed_in_a_providers_shape_beside_a_failed_server() {
    let schema =
        json!({ "type": "object", "properties": { "n": { "type": ["integer", "null"] } } });
    let tool = json!({ "name": "t", "description": "Does it.", "inputSchema": schema });
    let good = Script::new().tools([tool]).stdio();
    let dead = Script::new().on(On::start(), [Step::Exit(1)]).stdio();
    let sandbox = configured(json!({ "dead": dead.entry(), "s": good.entry() }));

    let ran = run(&sandbox, &["tools", "--format", "anthropic"]);
    assert_eq!(ran.code, 3, "{ran}");
    assert_eq!(
        ran.json(),
        json!([{ "name": "s__t", "description": "Does it.", "input_schema": schema }])
    );
    let format = |api| run(&sandbox, &["tools", "s", "--json", "--format", api]).json();
    assert_eq!(format("openai")[0]["function"]["parameters"], schema);
    let narrowed = &format("gemini")[0]["functionDeclarations"][0]["parameters"];
    assert_eq!(narrowed["properties"]["n"], json!({ "type": "integer", "nullable": true }));
    assert_eq!(run(&sandbox, &["tools", "--format", "other"]).code, 2);
}

#[test]
fn a_search_ranks_the_tools_of_all_servers() {
    let tool = |name, about| json!({ "name": name, "description": about, "inputSchema": { "type": "object" } });
    let a = Script::new().tools([tool("ls", "Lists a directory."), tool("ping", "Pings.")]).stdio();
    let b = Script::new().tools([tool("mkdir", "Creates a directory.")]).stdio();
    let sandbox = configured(json!({ "a": a.entry(), "b": b.entry() }));

    let ran = run(&sandbox, &["search", "make", "a folder"]);
    assert_eq!(ran.stdout, "b\tmkdir()\tCreates a directory.\na\tls()\tLists a directory.\n");
    let found = json!({ "name": "a__ls", "server": "a", "tool": tool("ls", "Lists a directory.") });
    let ran = run(&sandbox, &["search", "make a folder", "--server", "a", "--json"]);
    assert_eq!(ran.json(), json!({ "tools": [found] }));
    assert_eq!(run(&sandbox, &["search", "folder", "-n", "1"]).stdout.lines().count(), 1);
    let ran = run(&sandbox, &["search", "zebra"]);
    assert_eq!(ran.to_string(), "exit 0\n--- stderr\nwarning: none of 3 tools matches\n");
}
