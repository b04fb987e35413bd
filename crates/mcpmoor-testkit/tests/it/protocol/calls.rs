//! Every kind of request, and what a server may say before, in place of and after its reply.

use futures_util::future::join_all;
use mcpmoor_testkit::{On, Step};

use super::*;

#[tokio::test]
async fn resources_are_listed_read_and_completed() {
    for way in all_ways() {
        let peer = way.serve(way.script());
        let client = peer.connect().await;
        let resources = client.resources().await.unwrap();
        assert_eq!(client.read(resources[0].uri()).await.unwrap().text(), "hello");
        let templates = client.resource_templates().await.unwrap();
        let template = templates[0].uri_template();
        let completion = client.complete_resource(template, "id", "y", ()).await.unwrap();
        assert_eq!(completion.values().collect::<Vec<_>>(), ["yard"]);
        assert_eq!(
            peer.saw().received("completion/complete")[0].params()["ref"],
            json!({ "type": "ref/resource", "uri": "test://items/{id}" })
        );

        let error = client.read("test://missing").await.unwrap_err();
        assert_error(&error, ErrorKind::Rpc, Delivery::Answered, "unknown resource");
        assert_eq!(error.rpc_code(), Some(if way.stateless { -32602 } else { -32002 }));
    }
}

#[tokio::test]
async fn prompts_are_listed_filled_in_and_completed() {
    for way in all_ways() {
        let peer = way.serve(way.script());
        let client = peer.connect().await;
        let prompts = client.prompts().await.unwrap();
        let argument = prompts.find("greet").unwrap().arguments().next().unwrap();
        assert!(argument.name() == "name" && argument.is_required());

        let prompt = client.prompt("greet", json!({ "name": "wörld" })).await.unwrap();
        let message = prompt.messages().next().unwrap();
        assert_eq!((&*message.role(), &*message.text()), ("user", "Say hello to wörld."));

        let others = json!({ "tone": "warm" });
        let completion = client.complete_prompt("greet", "name", "w", &others).await.unwrap();
        assert_eq!(completion.values().collect::<Vec<_>>(), ["wind", "world"]);
        let asked = peer.saw().received("completion/complete");
        assert_eq!(asked[0].params()["context"]["arguments"], others);
    }
}

#[tokio::test]
async fn a_raw_request_passes_both_ways_and_gains_only_what_the_era_needs() {
    for way in all_ways() {
        let peer = way.serve(way.script().on(On::method("x/y"), [Step::raw_result("[1.0, 2]")]));
        let client = peer.connect().await;
        let params = json!({ "a": [null], "_meta": { "b": 1, "c": 1, "progressToken": "mine" } });
        let result = client.request("x/y", params).meta(json!({ "c": 2 })).await.unwrap();
        assert_eq!(result.as_str(), "[1.0, 2]");

        let request = peer.saw().received("x/y").remove(0);
        let meta = &request.params()["_meta"];
        assert_eq!(request.params()["a"], json!([null]));
        assert_eq!([&meta["b"], &meta["c"]], [1, 2]);
        assert_eq!(meta["progressToken"], request.message["id"]);
        assert_eq!(meta["io.modelcontextprotocol/protocolVersion"].is_string(), way.stateless);

        let error = client.request("x/unknown", ()).await.unwrap_err();
        assert_error(&error, ErrorKind::Rpc, Delivery::Answered, "-32601");
        assert_unharmed(&client).await;
    }
}

#[tokio::test]
async fn arguments_that_are_not_an_object_are_never_sent() {
    let peer = Carrier::Stdio.serve(Script::new());
    let error = peer.connect().await.call("echo", [1, 2]).await.unwrap_err();
    assert_error(&error, ErrorKind::InvalidInput, Delivery::NotSent, "must be a JSON object");
    assert!(peer.saw().calls("echo").is_empty());
}

#[tokio::test]
async fn many_calls_are_in_flight_at_once_and_each_gets_its_own_result() {
    for way in all_ways() {
        let gate = Home::new();
        let held = [Step::UntilFile(gate.files.join("open")), Step::Reply];
        let peer = way.serve(way.script().on(On::tool("echo").first(64), held));
        let client = peer.connect().await;
        let call = |n: u32| client.call("echo", json!({ "text": n.to_string() })).into_future();
        let (results, ()) = tokio::join!(join_all((0..150).map(call)), async {
            peer.until_called("echo", 64).await;
            assert_eq!(peer.saw().calls("echo").len(), 64);
            gate.files.write("open", "");
        });
        for (n, result) in results.into_iter().enumerate() {
            assert_eq!(result.unwrap().text(), n.to_string());
        }
        assert_eq!(peer.saw().calls("echo").len(), 150);
    }
}

fn anonymous_error() -> Step {
    let error = json!({ "code": -32700, "message": "cannot parse that" });
    Step::message(json!({ "jsonrpc": "2.0", "id": null, "error": error }))
}

fn stray_reply() -> Step {
    Step::message(json!({ "jsonrpc": "2.0", "id": 4711, "result": { "content": [] } }))
}

#[tokio::test]
async fn an_error_without_an_id_belongs_to_the_only_call_that_it_can_be_about() {
    for way in all_ways() {
        let peer = way.serve(way.script().on(On::tool("odd"), [anonymous_error()]));
        let client = peer.connect().await;
        let error = client.call("odd", ()).await.unwrap_err();
        assert_error(&error, ErrorKind::Rpc, Delivery::Answered, "cannot parse that");
        assert_unharmed(&client).await;
    }
}

#[tokio::test]
async fn a_stray_reply_is_never_guessed_at_among_several_calls() {
    for way in all_ways() {
        let gate = Home::new();
        let wait = [Step::UntilFile(gate.files.join("open")), Step::text("mine")];
        let script = way.script().on(On::tool("wait"), wait);
        let peer = way.serve(script.on(On::tool("odd"), [anonymous_error()]));
        let client = peer.connect().await;
        let bystander = tokio::spawn(client.call("wait", ()).into_future());
        peer.until_called("wait", 1).await;

        if way.carrier == Carrier::Stdio {
            let error = times_out_after_an_echo(&client).await;
            assert_error(&error, ErrorKind::Timeout, Delivery::Unknown, "id null (cannot parse");
        } else {
            assert_eq!(client.call("odd", ()).await.unwrap_err().rpc_code(), Some(-32700));
        }
        gate.files.write("open", "");
        assert_eq!(bystander.await.unwrap().unwrap().text(), "mine");
    }
}

#[tokio::test]
async fn a_timeout_mentions_a_reply_to_an_id_that_was_never_sent() {
    for way in stdio_ways() {
        let peer = way.serve(way.script().on(On::tool("odd"), [stray_reply()]));
        let error = times_out_after_an_echo(&peer.connect().await).await;
        assert_error(&error, ErrorKind::Timeout, Delivery::Unknown, "a reply with id 4711");
    }
}

/// Calls `odd`, and lets its deadline pass once the server has answered a later call.
async fn times_out_after_an_echo(client: &Client) -> Error {
    let limit = Duration::from_secs(100);
    let (outcome, ()) = tokio::join!(biased; client.call("odd", ()).timeout(limit), async {
        assert_unharmed(client).await;
        leap(limit).await;
    });
    outcome.unwrap_err()
}

#[tokio::test]
async fn what_comes_after_a_cancellation_or_a_result_is_ignored() {
    for way in all_ways() {
        let late = [Step::UntilCancelled, Step::progress(1), Step::text("late")];
        let chatty =
            [Step::progress(1), Step::text("first"), Step::progress(1), Step::text("again")];
        let peer =
            way.serve(way.script().on(On::tool("late"), late).on(On::tool("chatty"), chatty));
        let client = peer.connect().await;
        tokio::select! {
            outcome = client.call("late", ()) => panic!("{outcome:?}"),
            () = peer.until_called("late", 1) => {}
        }
        peer.until_cancelled(way, "late").await;

        let (report, reports) = std::sync::mpsc::channel();
        let call = client.call("chatty", ()).on_progress(move |it| report.send(it.done).unwrap());
        assert_eq!(call.await.unwrap().text(), "first");
        assert_unharmed(&client).await;
        assert_eq!(reports.try_iter().collect::<Vec<_>>(), [1.0]);
        assert_eq!(peer.saw().starts().len(), 1);
    }
}

#[tokio::test]
async fn every_request_that_a_server_makes_in_mid_call_is_answered() {
    for way in all_ways().filter(|way| !way.stateless) {
        let asks = ["ping", "roots/list", "x/unknown"].map(|method| Step::ask(method, json!({})));
        let peer =
            way.serve(way.script().on(On::tool("echo"), [&asks[..], &[Step::Reply]].concat()));
        assert_unharmed(&peer.connect().await).await;

        let answers = peer.answers();
        assert_eq!(answers[0], json!({ "jsonrpc": "2.0", "id": "ask-1", "result": {} }));
        assert_eq!(answers[1]["result"], json!({ "roots": [] }));
        assert_eq!(answers[2]["error"]["code"], -32601);
    }
}

#[tokio::test]
async fn a_servers_own_id_is_not_confused_with_ours() {
    for way in all_ways().filter(|way| !way.stateless) {
        let ping = json!({ "jsonrpc": "2.0", "id": "$ID", "method": "ping", "result": null });
        let cancel = Step::notify("notifications/cancelled", json!({ "requestId": "$ID" }));
        let peer = way
            .serve(way.script().on(On::tool("echo"), [cancel, Step::message(ping), Step::Reply]));
        let client = peer.connect().await;
        assert_unharmed(&client).await;
        eventually("the answer", || !peer.answers().is_empty()).await;
        assert_eq!(peer.answers()[0]["id"], peer.saw().calls("echo")[0].message["id"]);
    }
}

fn needs_input(state: &str) -> Step {
    Step::Result(json!({ "resultType": "input_required", "requestState": state }))
}

#[tokio::test]
async fn a_round_of_input_repeats_the_request_with_the_answers_and_the_state() {
    for way in all_ways().filter(|way| way.stateless) {
        let peer =
            way.serve(way.script().on(On::method("resources/read").nth(1), [needs_input("é\n\"")]));
        let client = peer.connect().await;
        let result = client.call("ask", json!({ "method": "roots/list" })).await.unwrap();
        assert_eq!(result.text(), r#"{"roots":[]}"#);
        let rounds = peer.saw().calls("ask");
        assert_ne!(rounds[0].message["id"], rounds[1].message["id"]);
        assert_eq!(rounds[0].params()["arguments"], rounds[1].params()["arguments"]);

        assert_eq!(client.read("test://greeting").await.unwrap().text(), "hello");
        let rounds = peer.saw().received("resources/read");
        assert_eq!(rounds[0].params().get("requestState"), None);
        assert_eq!(rounds[1].params()["requestState"], "é\n\"");
        assert_eq!(rounds[1].params().get("inputResponses"), None);
    }
}

#[tokio::test]
async fn a_result_that_cannot_be_continued_fails_as_answered() {
    for way in all_ways().filter(|way| way.stateless) {
        let script = way
            .script()
            .on(On::tool("forever"), [needs_input("again")])
            .on(On::tool("vague"), [Step::Result(json!({ "resultType": "input_required" }))])
            .on(On::tool("novel"), [Step::Result(json!({ "resultType": "hologram" }))]);
        let peer = way.serve(script);
        let client = peer.connect().await;
        for (tool, words, requests) in [
            ("forever", "16 rounds", 17),
            ("vague", "not which", 1),
            ("novel", "hologram", 1),
            ("ask", "x/unknown", 1),
        ] {
            let error = client.call(tool, json!({ "method": "x/unknown" })).await.unwrap_err();
            assert_error(&error, ErrorKind::Protocol, Delivery::Answered, words);
            assert_eq!(peer.saw().calls(tool).len(), requests);
        }
    }
}

#[tokio::test]
async fn a_harmless_call_that_is_cut_off_in_a_later_round_does_not_start_over() {
    for way in all_ways().filter(|way| way.stateless) {
        let script = way.script().on(On::tool("echo").nth(1), [needs_input("begun")]);
        let peer = way.serve(script.on(On::tool("echo"), [Step::Disconnect]));
        let error = peer.connect().await.call("echo", json!({ "text": "" })).await.unwrap_err();
        assert_eq!(error.delivery(), Delivery::Unknown, "{error:?}");
        assert_eq!(peer.saw().calls("echo").len(), 2);
    }
}
