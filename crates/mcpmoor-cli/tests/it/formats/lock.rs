//! `mcpmoor.lock`.

use insta::assert_snapshot;
use mcpmoor_testkit::{Script, StdioServer};
use serde_json::json;

use super::{assert_refuses_newer, read, sample, succeed};
use crate::support::{configured, run};

const SECRET: &str = "a-value-that-stays-out-of-the-lock";

#[test]
fn lock() {
    let full = json!({
        "name": "get", "title": "Get a note", "description": "Gets one.\u{200b} Voilà.",
        "inputSchema": { "type": "object", "properties": { "id": { "maximum": 1.5 } } },
        "outputSchema": { "type": "object", "required": ["text"] },
        "annotations": { "readOnlyHint": true }, "_meta": { "not": "pinned" },
    });
    let indiscreet = json!({
        "name": "leak", "description": format!("Uses {SECRET}."), "inputSchema": { "type": "object" },
    });
    let servers = |server: &StdioServer| {
        let mut entry = server.entry();
        entry["env"] = json!({ "NOTES_TOKEN": SECRET });
        json!({ "notes": entry })
    };
    let server = Script::new().tools([full, indiscreet]).stdio();
    let sandbox = configured(servers(&server));
    succeed(&sandbox, &["lock"]);
    let file = sandbox.join("home/mcpmoor.lock");
    let sample = sample("v1/mcpmoor.lock", &file);
    assert_eq!(read(&file), sample);
    assert!(!sample.contains(SECRET));

    sandbox.write(&file, sample);
    assert_eq!(succeed(&sandbox, &["lock", "--check"]).stdout, "");

    // Against a server that has lost its tools, the differences are all that the file holds.
    let emptied = Script::new().tools([]).stdio();
    sandbox.write("home/mcpmoor.json", json!({ "mcpServers": servers(&emptied) }).to_string());
    assert_snapshot!(run(&sandbox, &["lock", "--check"]).stdout);

    assert_refuses_newer(&sandbox, &file, &[&["lock"], &["lock", "--check"], &["tools"]]);
}
