//! Every era of client with every era of server, on both fronts.

use mcpmoor_testkit::{On, Script, Step, Transcript, eventually_blocking};
use serde_json::{Value, json};

use super::rig::{Client, Gate, HTTP, LEGACY, MODERN, form, text};

fn in_every_pairing(script: impl Fn(Script) -> Script, test: impl Fn(&mut Client, &Transcript)) {
    for (era, base) in [(LEGACY, Script::legacy()), (MODERN, Script::modern())] {
        for (front, revision) in
            [&HTTP[..0], &HTTP].into_iter().flat_map(|it| [(it, LEGACY), (it, MODERN)])
        {
            println!("a client of {revision} on {front:?}, and a server of {era}");
            let (server, protocol) =
                (script(base.clone()).stdio(), if era == MODERN { era } else { "legacy" });
            let mut entry = server.entry();
            entry["protocol"] = protocol.into();
            let mut gate = Gate::start(json!({ "s": entry }), front);
            test(&mut gate.client(revision), server.transcript());
            assert_eq!(server.transcript().refusals(), [""; 0]);
        }
    }
}

#[test]
fn questions_are_put_and_answered() {
    let sampling = json!({ "method": "sampling/createMessage", "params": { "messages": [], "maxTokens": 9000 } });
    let sampled =
        json!({ "role": "assistant", "model": "m", "content": { "type": "text", "text": "t" } });
    let cases = [
        (form("Name?"), json!({ "action": "accept", "content": { "said": "x" } })),
        (sampling, sampled),
        (
            json!({ "method": "roots/list" }),
            json!({ "roots": [{ "uri": "file:///a", "name": "a" }] }),
        ),
    ];
    in_every_pairing(
        |it| it,
        |client, _| {
            for (question, answer) in &cases {
                let reply = client.converse("s__ask", question.clone(), &|asked| {
                    assert_eq!(asked["method"], question["method"]);
                    assert!(asked["params"]["maxTokens"].as_u64().is_none_or(|it| it == 4096));
                    answer.clone()
                });
                assert_eq!(serde_json::from_str::<Value>(text(&reply)).unwrap(), *answer);
            }
        },
    );
}

#[test]
fn progress_logs_and_trace_context_pass() {
    let log =
        |level| Step::notify("notifications/message", json!({ "level": level, "data": level }));
    let steps = [Step::progress(1), log("debug"), log("error"), Step::Reply];
    in_every_pairing(
        |it| it.on(On::tool("pid"), steps.clone()),
        |client, seen| {
            client.meta["progressToken"] = "mine".into();
            client.meta["traceparent"] = "00-ab-cd-01".into();
            match client.revision {
                MODERN => client.meta["io.modelcontextprotocol/logLevel"] = "warning".into(),
                _ => _ = client.request("logging/setLevel", json!({ "level": "warning" })),
            }
            let reply = client.call("s__pid", json!({}));
            assert_eq!(reply["result"]["resultType"].is_string(), client.revision == MODERN);
            assert_eq!(client.hears("progress"), json!({ "progressToken": "mine", "progress": 1 }));
            assert_eq!(
                client.hears("message"),
                json!({ "level": "error", "data": "error", "logger": "s" })
            );
            let meta = seen.calls("pid")[0].params()["_meta"].clone();
            assert!(meta["traceparent"] == "00-ab-cd-01" && meta["progressToken"] != "mine");
            let set =
                seen.received("logging/setLevel").pop().map(|it| it.params()["level"].clone());
            assert_eq!(set.unwrap_or(meta["io.modelcontextprotocol/logLevel"].clone()), "warning");
        },
    );
}

#[test]
fn a_cancellation_reaches_the_server() {
    in_every_pairing(
        |it| it.on(On::tool("pid"), [Step::UntilCancelled]),
        |client, seen| {
            let id = client.begin("tools/call", json!({ "name": "s__pid" }));
            let theirs = seen.wait_for_blocking("tools/call").message["id"].clone();
            client.cancel(id);
            assert_eq!(
                seen.wait_for_blocking("notifications/cancelled").params()["requestId"],
                theirs
            );
            assert_eq!(text(&client.call("s__echo", json!({ "text": "on" }))), "on");
            assert!(client.heard.iter().all(|message| message["id"] != id));
        },
    );
}

#[test]
fn changes_to_resources_and_tools_are_announced() {
    let later = [Step::Patched(
        json!({ "tools": [{ "name": "new", "inputSchema": { "type": "object" } }] }),
    )];
    in_every_pairing(
        |it| it.on(On::method("tools/list").after(1), later.clone()),
        |client, seen| {
            client.listen(&["test://greeting"]);
            let updated = json!({ "method": "notifications/resources/updated", "params": { "uri": "test://greeting" } });
            client.call("s__notify", updated);
            let notice = client.hears("resources/updated");
            assert_eq!(notice["uri"], "test://greeting");
            assert_eq!(notice["_meta"].is_object(), client.revision == MODERN);

            client.call("s__notify", json!({ "method": "notifications/tools/list_changed" }));
            eventually_blocking("a second listing", || seen.received("tools/list").len() > 1);
            client.hears("tools/list_changed");
            assert_eq!(client.list("tools/list", "tools", "name"), ["s__new"]);
        },
    );
}

#[test]
fn errors_keep_their_code_and_data_and_speak_the_clients_era() {
    let error = json!({ "code": 7, "message": "no", "data": { "why": [1] } });
    in_every_pairing(
        |it| it.on(On::tool("pid"), [Step::Error(error.clone())]),
        |client, _| {
            assert_eq!(client.call("s__pid", json!({}))["error"], error);
            let missing = client.request("resources/read", json!({ "uri": "test://none" }));
            assert_eq!(
                missing["error"]["code"],
                if client.revision == MODERN { -32602 } else { -32002 }
            );
            assert_eq!(client.call("s__none", json!({}))["error"]["code"], -32602);
        },
    );
}

#[test]
fn a_state_is_good_only_for_its_own_request_and_a_lacking_capability_is_named() {
    for script in [Script::legacy(), Script::modern()] {
        let server = script.stdio();
        let mut gate = Gate::start(json!({ "s": server.entry() }), &HTTP);
        let mut client = gate.client(MODERN);
        let state = client.call("s__ask", form("a"))["result"]["requestState"].take();
        let state = state.as_str().unwrap();
        for (arguments, state) in
            [(form("b"), state), (form("a"), &state[1..]), (form("a"), "asked")]
        {
            let params = json!({ "name": "s__ask", "arguments": arguments, "requestState": state });
            assert_eq!(client.request("tools/call", params)["error"]["code"], -32602);
        }
        let params = json!({ "name": "s__ask", "arguments": form("a"), "requestState": state });
        let mut again = client.request("tools/call", params.clone())["result"].take();
        let key = again["inputRequests"]
            .as_object()
            .expect("it is asked again")
            .keys()
            .next()
            .unwrap()
            .clone();
        let mut params = params;
        params["requestState"] = again["requestState"].take();
        params["inputResponses"] = json!({ key: { "action": "decline" } });
        assert_eq!(text(&client.request("tools/call", params)), r#"{"action":"decline"}"#);

        client.meta["io.modelcontextprotocol/clientCapabilities"] = json!({});
        let refused = client.call("s__ask", json!({ "method": "roots/list" }));
        assert_eq!(refused["error"]["code"], -32021);
        assert_eq!(refused["error"]["data"]["requiredCapabilities"], json!({ "roots": {} }));
    }
}

#[test]
fn a_required_visit_becomes_a_round() {
    let visit = json!({ "mode": "url", "message": "m", "url": "https://example.com/", "elicitationId": "e" });
    let error = json!({ "code": -32042, "message": "visit", "data": { "elicitations": [visit] } });
    let server = Script::legacy().on(On::tool("echo").nth(1), [Step::Error(error)]).stdio();
    let mut gate = Gate::start(json!({ "s": server.entry() }), &[]);
    let reply = gate.client(MODERN).converse("s__echo", json!({ "text": "in" }), &|asked| {
        assert_eq!(
            asked["params"],
            json!({ "mode": "url", "message": "m", "url": "https://example.com/" })
        );
        json!({ "action": "accept" })
    });
    assert_eq!(text(&reply), "in");
}

#[test]
fn an_old_client_gets_batches_and_no_content_that_it_does_not_know() {
    let link = json!({ "content": [{ "type": "resource_link", "uri": "test://a", "name": "a" }] });
    let server = Script::new().on(On::tool("pid"), [Step::Result(link)]).stdio();
    let mut gate = Gate::start(json!({ "s": server.entry() }), &HTTP);
    let mut client = gate.client("2025-03-26");
    client.send(&json!([
        { "jsonrpc": "2.0", "id": "a", "method": "tools/call", "params": { "name": "s__pid" } },
        { "jsonrpc": "2.0", "id": "b", "method": "ping" },
    ]));
    let replies = client.next();
    assert_eq!((text(&replies[0]), &replies[1]["id"]), ("test://a", &json!("b")));
}

#[test]
fn only_a_client_that_has_the_gateway_to_itself_gives_a_starting_server_its_roots() {
    for front in [&HTTP[..0], &HTTP] {
        let asks = [Step::ask("roots/list", json!({}))];
        let server = Script::legacy().on(On::method("notifications/initialized"), asks).stdio();
        let mut gate = Gate::start(json!({ "s": server.entry() }), front);
        let mut client = gate.client(LEGACY);
        if front.is_empty() {
            let id = client.next()["id"].take();
            client.send(&json!({ "jsonrpc": "2.0", "id": id, "result": { "roots": [{ "uri": "file:///a" }] } }));
        }
        let answer =
            || server.transcript().messages().into_iter().find(|it| it["method"].is_null());
        eventually_blocking("an answer", || answer().is_some());
        assert_eq!(answer().unwrap()["result"]["roots"][0]["uri"] == "file:///a", front.is_empty());
    }
}
