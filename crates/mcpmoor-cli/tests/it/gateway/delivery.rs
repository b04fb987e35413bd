//! What a client is told of a call that failed: whether the server can have run it.

use mcpmoor_testkit::{On, Script, Step, eventually_blocking};
use serde_json::{Value, json};

use super::rig::{Client, Gate, HTTP, LEGACY, MODERN, form, text};

fn delivery(reply: &Value) -> &str {
    let delivery = reply["result"]["_meta"]["mcpmoor/error"]["delivery"].as_str();
    delivery.unwrap_or_else(|| panic!("no delivery in {reply}"))
}

fn untrusted(mut entry: Value) -> Value {
    entry["trust"] = "untrusted".into();
    entry
}

/// The parameters of a call's next round, with one answer to every question of `reply`.
fn next_round(tool: &str, arguments: Value, reply: &Value, action: &str) -> Value {
    let questions = reply["result"]["inputRequests"].as_object().expect("questions");
    let answers: Value = questions.keys().map(|key| (key, json!({ "action": action }))).collect();
    let state = &reply["result"]["requestState"];
    json!({ "name": tool, "arguments": arguments, "inputResponses": answers, "requestState": state })
}

/// Agrees to every question but the approval that comes `nth`, counting from 1.
fn decline_approval(client: &mut Client, tool: &str, arguments: Value, nth: u32) -> Value {
    let approvals = std::cell::Cell::new(0);
    client.converse(tool, arguments, &|question| {
        let is_approval = question["params"]["message"].as_str().unwrap().contains("untrusted");
        approvals.set(approvals.get() + u32::from(is_approval));
        json!({ "action": if is_approval && approvals.get() == nth { "decline" } else { "accept" } })
    })
}

#[test]
fn a_call_that_is_not_approved_was_not_sent() {
    for script in [Script::legacy(), Script::modern()] {
        for (front, revision) in [(&HTTP[..0], LEGACY), (&HTTP[..0], MODERN), (&HTTP, MODERN)] {
            let server = script.clone().stdio();
            let mut gate = Gate::start(json!({ "s": untrusted(server.entry()) }), front);
            let mut client = gate.client(revision);
            for answer in [json!({ "action": "decline" }), json!({ "action": "cancel" }), json!({})]
            {
                let reply = client.converse("s__pid", json!({}), &|_| answer.clone());
                assert_eq!(delivery(&reply), "not_sent", "{revision} {answer}");
                assert!(text(&reply).contains("The call did not run."), "{reply}");
            }
            assert!(server.transcript().received("tools/call").is_empty());
        }
    }
}

#[test]
fn a_call_whose_approval_comes_too_late_was_not_sent() {
    let server = Script::legacy().stdio();
    let mut entry = untrusted(server.entry());
    entry["elicitation"] = json!({ "timeout": 0.05 });
    let mut gate = Gate::start(json!({ "s": entry }), &[]);
    let mut client = gate.client(MODERN);
    let mut reply = client.call("s__pid", json!({}));
    // A round that brings no answer is asked again, for as long as the question is open.
    eventually_blocking("the approval to time out", || {
        if reply["result"]["isError"] != true {
            let state = &reply["result"]["requestState"];
            reply =
                client.request("tools/call", json!({ "name": "s__pid", "requestState": state }));
        }
        reply["result"]["isError"] == true
    });
    assert_eq!(delivery(&reply), "not_sent");
    assert!(text(&reply).contains("no answer came"), "{reply}");
}

#[test]
fn a_call_that_is_declined_after_the_server_saw_a_round_is_unknown() {
    let visit = json!({ "mode": "url", "message": "m", "url": "https://example.com/", "elicitationId": "e" });
    let error = json!({ "code": -32042, "message": "visit", "data": { "elicitations": [visit] } });
    for script in [Script::modern(), Script::legacy().on(On::tool("ask"), [Step::Error(error)])] {
        let server = script.stdio();
        let mut gate = Gate::start(json!({ "s": untrusted(server.entry()) }), &[]);
        let reply = decline_approval(&mut gate.client(MODERN), "s__ask", form("Name?"), 2);
        assert_eq!(delivery(&reply), "unknown");
        assert_eq!(server.transcript().calls("ask").len(), 1);
    }
}

#[test]
fn a_round_that_finds_its_server_down_was_not_sent_only_if_the_server_saw_no_earlier_one() {
    for (is_trusted, action, expected) in
        [(true, "accept", "unknown"), (false, "accept", "not_sent"), (false, "decline", "not_sent")]
    {
        // A 401 to a call and to each new connection withdraws the server's tools.
        let server = Script::modern()
            .on(On::tool("pid"), [Step::status(401)])
            .on(On::method("server/discover").after(1), [Step::status(401)])
            .http();
        let entry = json!({ "url": server.url(), "auth": "none", "protocol": "stateless" });
        let entry = if is_trusted { entry } else { untrusted(entry) };
        let mut gate = Gate::start(json!({ "s": entry }), &[]);
        let mut client = gate.client(MODERN);
        let asked = client.call("s__ask", form("Name?"));
        client.converse("s__pid", json!({}), &|_| json!({ "action": "accept" }));

        let reply =
            client.request("tools/call", next_round("s__ask", form("Name?"), &asked, action));
        assert_eq!(delivery(&reply), expected, "{reply}");
        assert_eq!(server.transcript().calls("ask").len(), usize::from(is_trusted));
    }
}

#[test]
fn a_later_round_that_the_gateway_is_too_busy_for_is_unknown() {
    const REQUEST_LIMIT: usize = 1024;
    let server = Script::modern().on(On::tool("pid"), [Step::Silence]).stdio();
    let mut gate = Gate::start(json!({ "s": server.entry() }), &[]);
    let mut client = gate.client(MODERN);
    let asked = client.call("s__ask", form("Name?"));
    for _ in 0..REQUEST_LIMIT {
        client.begin("tools/call", json!({ "name": "s__pid" }));
    }
    let first = client.call("s__ask", form("Name?"));
    let later = client.request("tools/call", next_round("s__ask", form("Name?"), &asked, "accept"));
    let deliveries = [&first, &later].map(|reply| &reply["error"]["data"]["delivery"]);
    assert_eq!(deliveries, ["not_sent", "unknown"]);
}

#[test]
fn a_status_that_can_follow_a_run_is_unknown_and_the_call_is_not_repeated() {
    for step in [Step::status(424), Step::status(408), Step::redirect(302, "/mcp")] {
        let steps = [Step::header("retry-after", "0"), step];
        let server = Script::legacy().on(On::tool("pid"), steps).http();
        let mut gate = Gate::start(json!({ "s": { "url": server.url() } }), &[]);
        assert_eq!(delivery(&gate.client(LEGACY).call("s__pid", json!({}))), "unknown");
        assert_eq!(server.transcript().calls("pid").len(), 1);
    }
}
