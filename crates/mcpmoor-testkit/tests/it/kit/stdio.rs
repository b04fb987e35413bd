use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Stdio};

use mcpmoor_testkit::{
    CommandLine, Counter, On, REVISIONS, Sandbox, Script, Step, binary, eventually_blocking,
    is_alive,
};
use serde_json::{Value, json};

use super::{call, initialize, initialized, modern, request};
use crate::schema::Schema;

pub(super) struct Peer {
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Peer {
    fn start(server: &CommandLine) -> Self {
        let mut child =
            server.command().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { stdout: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub(super) fn greet(server: &CommandLine) -> Self {
        let mut peer = Self::start(server);
        assert_eq!(peer.ask(initialize("2025-11-25"))["result"]["protocolVersion"], "2025-11-25");
        peer.send(initialized());
        peer
    }

    fn send(&mut self, message: Value) {
        self.child.stdin.as_ref().unwrap().write_all(format!("{message}\n").as_bytes()).unwrap();
    }

    fn line(&mut self) -> Vec<u8> {
        let mut line = Vec::new();
        self.stdout.read_until(b'\n', &mut line).unwrap();
        line
    }

    pub(super) fn receive(&mut self) -> Value {
        serde_json::from_slice(&self.line()).unwrap()
    }

    pub(super) fn ask(&mut self, message: Value) -> Value {
        self.send(message);
        self.receive()
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn usual_results_fit_the_schema_of_each_revision() {
    let completion = json!({
        "ref": { "type": "ref/prompt", "name": "greet" },
        "argument": { "name": "name", "value": "w" },
    });
    let requests = [
        ("tools/list", json!({}), "ListToolsResult"),
        ("tools/call", json!({ "name": "pid" }), "CallToolResult"),
        ("resources/list", json!({}), "ListResourcesResult"),
        ("resources/templates/list", json!({}), "ListResourceTemplatesResult"),
        ("resources/read", json!({ "uri": "test://items/7" }), "ReadResourceResult"),
        ("prompts/list", json!({}), "ListPromptsResult"),
        (
            "prompts/get",
            json!({ "name": "greet", "arguments": { "name": "x" } }),
            "GetPromptResult",
        ),
        ("completion/complete", completion, "CompleteResult"),
    ];
    for revision in REVISIONS {
        let Some(schema) = Schema::load(revision) else { return };
        let server = Script::speaking([revision]).stdio();
        let mut peer = Peer::start(&server);
        let is_modern = revision == "2026-07-28";
        if is_modern {
            let reply = peer.ask(modern(request(0, "server/discover", json!({}))));
            schema.check("DiscoverResult", &reply["result"]).unwrap();
        } else {
            let reply = peer.ask(initialize("2025-11-25"));
            assert_eq!(reply["result"]["protocolVersion"], revision);
            schema.check("InitializeResult", &reply["result"]).unwrap();
            peer.send(initialized());
        }
        for (method, params, definition) in requests.clone() {
            let request = request(1, method, params);
            let reply = peer.ask(if is_modern { modern(request) } else { request });
            schema.check(definition, &reply["result"]).unwrap();
        }
    }
}

#[test]
fn a_request_of_the_wrong_era_is_refused() {
    let (old, new) = (Script::legacy().stdio(), Script::modern().stdio());
    assert_eq!(Peer::start(&old).ask(modern(call(1, "pid", json!({}))))["error"]["code"], -32602);
    assert_eq!(old.transcript().refusals(), ["the session is not initialized"]);

    let mut peer = Peer::start(&new);
    assert_eq!(
        peer.ask(initialize("2025-11-25"))["error"]["data"]["supported"],
        json!(["2026-07-28"])
    );
    assert_eq!(peer.ask(call(1, "pid", json!({})))["error"]["code"], -32602);
}

#[test]
fn a_rule_counts_across_restarts_when_asked() {
    let files = Sandbox::new();
    let counter = Counter::at(files.join("runs"));
    let crash = [counter.step(), Step::Exit(3)];
    let server = Script::new().on(On::tool("pid").first(1).across_restarts(), crash).stdio();

    let mut first = Peer::greet(&server);
    first.send(call(1, "pid", json!({})));
    eventually_blocking("the unreaped server to count as dead", || !is_alive(first.child.id()));
    assert_eq!(first.child.wait().unwrap().code(), Some(3));

    let mut second = Peer::greet(&server);
    let reply = second.ask(call(1, "pid", json!({})));
    assert_eq!(reply["result"]["content"][0]["text"], second.child.id().to_string());
    assert!(is_alive(second.child.id()));
    assert_eq!(server.transcript().starts(), [first.child.id(), second.child.id()]);
    assert_eq!(counter.get(), 1);
}

#[test]
fn any_bytes_can_be_framed_in_any_way() {
    let framed =
        [Step::frame("$LENGTH $MESSAGE\r\n"), Step::Chunks(5), Step::raw_result(b"\"\xBD\"")];
    let server = Script::new()
        .on(On::tool("odd"), framed)
        .on(On::tool("long"), [Step::raw("$ID"), Step::Filler(Some(100_000)), Step::Disconnect])
        .stdio();
    let mut peer = Peer::greet(&server);
    peer.send(call(7, "odd", json!({})));
    assert_eq!(peer.line(), b"37 {\"jsonrpc\":\"2.0\",\"id\":7,\"result\":\"\xBD\"}\r\n");

    peer.send(call(8, "long", json!({})));
    let mut rest = String::new();
    peer.stdout.read_to_string(&mut rest).unwrap();
    assert_eq!(rest, format!("8{}", "x".repeat(100_000)));
    assert!(is_alive(peer.child.id()));
}

#[test]
fn a_call_can_wait_for_an_answer_and_a_cancellation_while_others_are_served() {
    let steps = [
        Step::progress(1),
        Step::ask("ping", Value::Null),
        Step::UntilCancelled,
        Step::text("late"),
    ];
    let server = Script::new().on(On::tool("slow"), steps).stdio();
    let mut peer = Peer::greet(&server);
    let question = peer.ask(call(1, "slow", json!({})));
    assert_eq!(question["method"], "ping", "there is no progress without a token");
    peer.send(json!({ "jsonrpc": "2.0", "id": question["id"], "result": {} }));
    assert_eq!(peer.ask(call(2, "pid", json!({})))["id"], 2);

    let cancel = json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": 1 } });
    assert_eq!(peer.ask(cancel)["result"]["content"][0]["text"], "late");

    let with_token =
        request(3, "tools/call", json!({ "name": "slow", "_meta": { "progressToken": "t" } }));
    assert_eq!(peer.ask(with_token)["params"], json!({ "progressToken": "t", "progress": 1 }));
}

#[test]
fn a_listener_hears_only_what_it_asked_for() {
    let changed =
        |list: &str| Step::broadcast(&format!("notifications/{list}/list_changed"), Value::Null);
    let server =
        Script::modern().on(On::tool("change"), [changed("prompts"), changed("tools")]).stdio();
    let mut peer = Peer::start(&server);
    let listen = request(
        5,
        "subscriptions/listen",
        json!({ "notifications": { "toolsListChanged": true } }),
    );
    assert_eq!(peer.ask(modern(listen))["method"], "notifications/subscriptions/acknowledged");

    let news = peer.ask(modern(call(6, "change", json!({}))));
    assert_eq!(news["method"], "notifications/tools/list_changed");
    assert_eq!(news["params"]["_meta"]["io.modelcontextprotocol/subscriptionId"], 5);
}

#[test]
fn a_server_that_stops_reading_takes_nothing_in_until_it_resumes() {
    let files = Sandbox::new();
    let deaf = [
        Step::StopReading,
        Step::Reply,
        Step::UntilFile(files.join("go")),
        Step::notify("resuming", Value::Null),
        Step::ResumeReading,
    ];
    let server = Script::new().on(On::method("ping"), deaf).stdio();
    let mut peer = Peer::greet(&server);
    peer.ask(request(1, "ping", json!({})));
    peer.send(call(2, "pid", json!({})));
    files.write("go", "");
    assert_eq!(peer.receive()["method"], "resuming");
    assert_eq!(peer.receive()["id"], 2);
}

#[test]
fn the_echo_server_is_not_misled_by_what_strings_and_nested_objects_hold() {
    let mut peer = Peer::greet(&CommandLine::new(binary("echo-server")));
    let text = r#"é "id":9}, \"#;
    let reply = peer.ask(call(1, "echo", json!({ "a": { "id": 2, "text": ["}"] }, "text": text })));
    assert_eq!(reply["id"], 1);
    assert_eq!(reply["result"]["content"][0]["text"], text);

    let reply = peer.ask(call(2, "blob", json!({ "bytes": 300_000 })));
    assert_eq!(reply["result"]["content"][0]["text"], "x".repeat(300_000));
    assert_eq!(peer.ask(call(3, "echo", json!({})))["error"]["code"], -32602);
    assert_eq!(peer.ask(request(4, "server/discover", json!({})))["error"]["code"], -32601);
}
