//! What a host's interceptors see, and what they can do.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use mcpmoor::{
    CallRequest, Client, Config, Delivery, Error, ErrorKind, Fleet, Host, Intercepted, Interceptor,
    Next, ServerConfig, ToolResult,
};
use mcpmoor_testkit::{On, Sandbox, Script, Step, binary};
use parking_lot::Mutex;
use serde_json::{Value, json};

/// Records each call, and does what the `do` in its `_meta` says.
#[derive(Default)]
struct Recorder(Mutex<Vec<Value>>);

impl Interceptor for Recorder {
    fn intercept<'a>(&'a self, call: &'a CallRequest, next: Next<'a>) -> Intercepted<'a> {
        Box::pin(async move {
            let refusal = Error::new(ErrorKind::Refused, "not today").with_hint("ask tomorrow");
            let outcome = match call.meta().parse::<Value>().unwrap()["do"].as_str() {
                Some("refuse") => Err(refusal),
                Some("answer") => Ok(ToolResult::from_text("cached").json().clone()),
                Some("refuse afterwards") => next.run().await.and(Err(refusal)),
                Some("panic") => panic!("the interceptor's own bug"),
                Some("hang") => std::future::pending().await,
                _ => next.run().await,
            };
            let ending = outcome.as_ref().map_or_else(|error| error.kind().as_str(), |_| "ok");
            let (client, server) = (call.client(), call.server());
            self.0.lock().push(json!([client, call.principal(), server, call.name(), ending]));
            outcome
        })
    }
}

fn host(files: &Sandbox, recorder: &Arc<Recorder>) -> Host {
    Host::new().home(files.home()).identity("agent", "1").interceptor(Arc::clone(recorder))
}

fn config(servers: Value) -> Config {
    json!({ "mcpServers": servers }).to_string().parse().unwrap()
}

fn entry(entry: Value) -> ServerConfig {
    config(json!({ "s": entry })).get("s").unwrap().unwrap().clone()
}

#[tokio::test]
async fn each_call_is_seen_once_whether_it_is_resent_refused_or_cannot_be_routed() {
    let crash = On::tool("echo").nth(1).across_restarts();
    let server = Script::new().on(crash, [Step::Exit(1)]).stdio();
    let (mut filtered, mut untrusted) = (server.entry(), server.entry());
    filtered["tools"] = json!({ "exclude": ["add"] });
    untrusted["trust"] = json!("untrusted");
    let servers =
        json!({ "s": filtered, "u": untrusted, "gone": { "command": "/no/such/program" } });
    let (files, recorder) = (Sandbox::new(), Arc::default());
    let fleet = Fleet::start_with(config(servers), &host(&files, &recorder));

    fleet.call("s__echo", json!({ "text": "hi" })).principal("ada").await.unwrap();
    assert_eq!(server.transcript().calls("echo").len(), 2);
    let client = fleet.client("s").unwrap();
    client.read("test://greeting").await.unwrap();
    client.prompts().await.unwrap();
    client.call("add", ()).await.unwrap_err();
    for name in ["u__pid", "gone__pid", "nobody__pid"] {
        fleet.call(name, ()).await.unwrap_err();
    }
    fleet.shutdown().await;
    client.call("pid", ()).await.unwrap_err();
    let seen = json!([
        ["agent", "ada", "s", "echo", "ok"],
        ["agent", null, "s", "test://greeting", "ok"],
        ["agent", null, "s", "add", "not_found"],
        ["agent", null, "u", "pid", "approval_needed"],
        ["agent", null, "gone", "gone__pid", "unavailable"],
        ["agent", null, null, "nobody__pid", "not_found"],
        ["agent", null, "s", "pid", "closed"],
    ]);
    assert_eq!(json!(*recorder.0.lock()), seen);
}

#[tokio::test]
async fn an_interceptor_harms_only_its_own_call_and_cannot_make_delivery_untrue() {
    let (server, files) = (Script::new().stdio(), Sandbox::new());
    let host = host(&files, &Arc::default());
    let client = Client::connect_with("s", entry(server.entry()), &host).await.unwrap();
    let call = |action: &str| client.call("pid", ()).meta(json!({ "do": action }));
    let class = |error: Error| (error.kind(), error.delivery());

    assert_eq!(call("answer").await.unwrap().text(), "cached");
    let refusal = call("refuse").await.unwrap_err();
    assert_eq!(refusal.to_string(), "server `s`: not today");
    assert_eq!(class(refusal), (ErrorKind::Refused, Delivery::NotSent));
    assert_eq!(class(call("panic").await.unwrap_err()), (ErrorKind::Refused, Delivery::NotSent));
    let late = call("hang").timeout(Duration::from_millis(20)).await.unwrap_err();
    assert!(late.message().ends_with("waiting for an interceptor"), "{late}");
    assert_eq!(class(late), (ErrorKind::Timeout, Delivery::NotSent));
    assert!(server.transcript().calls("pid").is_empty());

    let afterwards = call("refuse afterwards").await.unwrap_err();
    assert_eq!(class(afterwards), (ErrorKind::Refused, Delivery::Answered));
    call("nothing").await.unwrap();
    assert_eq!(server.transcript().calls("pid").len(), 2);
    client.close().await;
}

#[tokio::test]
async fn a_call_that_waits_through_a_reload_meets_the_new_entrys_rules() {
    let files = Sandbox::new();
    let fails_late = [Step::UntilFile(files.join("go")), Step::Exit(1)];
    let (old, server) = (Script::new().on(On::start(), fails_late).stdio(), Script::new().stdio());
    let mut before = old.entry();
    before["connect_timeout"] = json!(600);
    let fleet = Fleet::start_with(config(json!({ "s": before })), &Host::new().home(files.home()));
    let mut call = fleet.client("s").unwrap().call("pid", ()).into_future();
    assert!((&mut call).now_or_never().is_none());

    let mut untrusted = server.entry();
    untrusted["trust"] = json!("untrusted");
    fleet.reload(config(json!({ "s": untrusted })));
    files.write("go", "");
    assert_eq!(call.await.unwrap_err().kind(), ErrorKind::ApprovalNeeded);
    assert!(server.transcript().calls("pid").is_empty());
    fleet.shutdown().await;
}

#[cfg(unix)]
#[tokio::test]
async fn a_gateways_calls_carry_the_name_of_its_client() {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

    let (server, files, recorder) = (Script::new().stdio(), Sandbox::new(), Arc::default());
    let gateway = mcpmoor::Gateway::builder(config(json!({ "s": server.entry() })));
    let gateway = gateway.host(host(&files, &recorder)).start().unwrap();
    let (ours, theirs) = tokio::net::UnixStream::pair().unwrap();
    let converse = async {
        let mut stream = BufReader::new(ours);
        let mut replies = Vec::new();
        for (name, action) in [("s__pid", "nothing"), ("s__pid", "refuse"), ("t__pid", "answer")] {
            let meta = json!({
                "io.modelcontextprotocol/protocolVersion": "2026-07-28",
                "io.modelcontextprotocol/clientCapabilities": {},
                "io.modelcontextprotocol/clientInfo": { "name": "editor", "version": "1" },
                "do": action,
            });
            let params = json!({ "name": name, "_meta": meta });
            let call =
                json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
            stream.write_all(format!("{call}\n").as_bytes()).await.unwrap();
            let mut line = String::new();
            stream.read_line(&mut line).await.unwrap();
            replies.push(serde_json::from_str::<Value>(&line).unwrap()["result"].take());
        }
        replies
    };
    let (served, replies) =
        tokio::join!(gateway.serve_socket(theirs.into_std().unwrap()), converse);
    served.unwrap();
    assert_eq!(replies[1]["_meta"]["mcpmoor/error"]["kind"], "refused");
    assert_eq!(replies[2]["content"][0]["text"], "cached");
    let seen = json!([
        ["editor", null, "s", "pid", "ok"],
        ["editor", null, "s", "pid", "refused"],
        ["editor", null, null, "t__pid", "ok"],
    ]);
    assert_eq!(json!(*recorder.0.lock()), seen);
    gateway.shutdown().await;
}

#[test]
fn the_example_refuses_one_call_and_answers_another_from_its_cache() {
    let ran = Sandbox::new().command(binary("examples/interceptor")).output().unwrap();
    let refusal = "server `notes`: only an administrator may clear notes (not_sent)";
    let said = String::from_utf8_lossy(&ran.stdout);
    assert_eq!(Vec::from_iter(said.lines()), ["Buy milk", refusal, "(from the cache)", "Buy milk"]);
}

#[tokio::test]
async fn status_events_and_errors_come_back_whole_from_their_serialised_form() {
    let crash = [Step::stderr("out of memory\n"), Step::Exit(1)];
    let (server, files) = (Script::new().on(On::tool("fail"), crash).stdio(), Sandbox::new());
    let host = Host::new().home(files.home());
    let client = Client::connect_with("s", entry(server.entry()), &host).await.unwrap();
    fn written<T: serde::Serialize + serde::de::DeserializeOwned>(value: &T) -> Value {
        let text = serde_json::to_string(value).unwrap();
        assert_eq!(
            serde_json::to_string(&serde_json::from_str::<T>(&text).unwrap()).unwrap(),
            text
        );
        serde_json::from_str(&text).unwrap()
    }
    let status = written(&client.status());
    assert_eq!((&status["state"], &status["transport"]), (&json!("ready"), &json!("stdio")));
    assert_eq!(status["info"]["revision"], client.ready().await.unwrap().revision().as_str());

    let mut events = client.events();
    let error = written(&client.call("fail", ()).await.unwrap_err());
    let fields = ["kind", "server", "delivery", "stderr"].map(|key| error[key].clone());
    assert_eq!(fields, ["disconnected", "s", "unknown", "out of memory"]);
    let event = written(&events.recv().await.unwrap());
    assert_eq!((&event["type"], &event["error"]["kind"]), (&json!("state"), &error["kind"]));
    client.close().await;
}
