//! The agent example, against a stand-in for a model's API.

use std::sync::Arc;

use axum::Router;
use axum::routing::post;
use mcpmoor::Provider;
use mcpmoor_testkit::{Sandbox, Script, binary};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::rules;

/// Asks for five calls, and then repeats the first result.
fn reply(request: &Value) -> Value {
    let calls = [
        ("s__add", r#"{"a": 2, "b": 3}"#),
        ("s__blob", r#"{"bytes": 100000}"#),
        ("s__fail", ""),
        ("s__add", "{"),
        ("s__imagined", "{}"),
    ];
    let call = |((name, arguments), id): ((&str, &str), u8)| json!({ "id": id.to_string(), "type": "function", "function": { "name": name, "arguments": arguments } });
    let message = match request["messages"].get(2) {
        None => {
            json!({ "role": "assistant", "tool_calls": Value::from_iter(calls.into_iter().zip(0..).map(call)) })
        }
        Some(result) => json!({ "role": "assistant", "content": result["content"] }),
    };
    json!({ "choices": [{ "message": message }] })
}

#[tokio::test]
async fn the_agent_runs_a_models_calls_and_tells_it_of_every_outcome() {
    let requests = Arc::new(Mutex::new(Vec::<Value>::new()));
    let seen = Arc::clone(&requests);
    let complete = move |body: String| async move {
        let request = serde_json::from_str(&body).unwrap();
        let reply = reply(&request).to_string();
        seen.lock().push(request);
        reply
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let base = format!("http://{}/v1", listener.local_addr().unwrap());
    let api = Router::new().route("/v1/chat/completions", post(complete));
    tokio::spawn(axum::serve(listener, api).into_future());

    let (files, server) = (Sandbox::new(), Script::new().http());
    let config = json!({ "mcpServers": { "s": { "url": server.url() } } });
    let mut agent = files.command(binary("examples/agent"));
    agent.arg(files.write("mcp.json", config.to_string())).args(["any-model", "What is 2 + 3?"]);
    agent.env("OPENAI_BASE_URL", base).env("NO_PROXY", "127.0.0.1").env_remove("OPENAI_API_KEY");
    let ran = tokio::process::Command::from(agent).output().await.unwrap();
    assert_eq!(String::from_utf8_lossy(&ran.stdout), "5\n", "{ran:?}");

    let [first, second] = &requests.lock()[..] else { panic!("not two turns") };
    assert!(
        rules::check(Provider::OpenAi, &first["tools"]).iter().any(|(name, _)| *name == "s__add")
    );
    let result = |id: usize| {
        assert_eq!(second["messages"][2 + id]["tool_call_id"], id.to_string());
        second["messages"][2 + id]["content"].as_str().unwrap()
    };
    assert!(result(1).len() <= 20_000 && result(1).contains("of 100000 bytes left out"));
    assert!(result(2).starts_with("Failed: "));
    assert!(result(3).starts_with("Not run: the arguments are not JSON"));
    assert!(result(4).starts_with("Not run: ") && result(4).contains("no tool is named"));
    assert_eq!(server.transcript().calls("add").len(), 1);
}
