//! `mcpmoor call`

use mcpmoor_testkit::Script;
use serde_json::json;

use crate::support::{configured, run};

#[test]
fn prints_the_text_or_the_whole_result() {
    let server = Script::new().stdio();
    let sandbox = configured(json!({ "s": server.entry() }));
    let ran = run(&sandbox, &["call", "s", "add", "a=2", "b=40"]);
    assert_eq!(ran.to_string(), "exit 0\n--- stdout\n42\n");
    let ran = run(&sandbox, &["call", &server.target(), "add", "a=2", "b=40", "--json"]);
    assert_eq!(ran.json()["structuredContent"], json!({ "sum": 42 }));
}
