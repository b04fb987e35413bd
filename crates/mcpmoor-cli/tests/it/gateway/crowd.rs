//! Many clients at once, none of which may get another's messages or hold another up.

use std::io::{BufRead, BufReader, Write};
use std::thread;

use mcpmoor_testkit::{On, Sandbox, Script, Step};
use serde_json::json;

use super::rig::{Client, Gate, HTTP, LEGACY, MODERN, form, initialize, text};

#[test]
fn two_clients_with_the_same_id_get_their_own_results_in_reverse_order() {
    let files = Sandbox::new();
    let wait = [Step::UntilFile(files.join("go")), Step::Reply];
    let server = Script::new().on(On::tool("echo").nth(1), wait).stdio();
    let mut gate = Gate::start(json!({ "s": server.entry() }), &HTTP);
    let [mut first, mut second] = [LEGACY; 2].map(|it| gate.client(it));
    let id = first.begin("tools/call", json!({ "name": "s__echo", "arguments": { "text": "1" } }));
    server.transcript().wait_for_blocking("tools/call");
    let reply = second.call("s__echo", json!({ "text": "2" }));
    assert_eq!((text(&reply), &reply["id"]), ("2", &json!(id)));
    files.write("go", "");
    assert_eq!(text(&first.next()), "1");
}

#[test]
fn fifty_clients_never_get_each_others_messages() {
    let (piped, modern, remote) =
        (Script::legacy().stdio(), Script::modern().stdio(), Script::legacy().http());
    let servers = json!({ "piped": piped.entry(), "modern": modern.entry(), "remote": { "url": remote.url() } });
    let gate = Gate::start(servers, &HTTP);
    let play = |seed: u64| {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut client = Client::http(gate.port, [LEGACY, MODERN][seed as usize % 2]);
        let own = format!("client {seed}.");
        let answer = |asked: &serde_json::Value| {
            assert_eq!(asked["params"]["message"], own);
            json!({ "action": "accept", "content": { "said": own } })
        };
        for _ in 0..12 {
            let server = random.choice(["piped", "modern", "remote"]).unwrap();
            match random.u8(..3) {
                0 => {
                    let reply = client.converse(
                        &format!("{server}__echo"),
                        json!({ "text": own }),
                        &answer,
                    );
                    assert_eq!(text(&reply), own);
                }
                1 => {
                    let reply = client.converse(&format!("{server}__ask"), form(&own), &answer);
                    // On a pipe nothing ties a question to its call, so it may have been refused.
                    let was_refused = server == "piped" && reply["result"]["isError"] == true;
                    assert!(was_refused || text(&reply).contains(&own), "{server}: {reply}");
                }
                _ => {
                    let call =
                        json!({ "name": format!("{server}__sleep"), "arguments": { "ms": 50 } });
                    let id = client.begin("tools/call", call);
                    client.cancel(id);
                }
            }
        }
        let is_own = |it: &serde_json::Value| it["result"].is_null() || text(it) == "slept";
        assert!(client.heard.iter().all(is_own), "{:?}", client.heard);
    };
    thread::scope(|scope| (0..50).for_each(|seed| _ = scope.spawn(move || play(seed))));
}

#[test]
fn a_question_that_crosses_a_cancellation_goes_to_nobody_else() {
    let files = Sandbox::new();
    let late =
        [Step::UntilCancelled, Step::ask("elicitation/create", form("yours?")["params"].take())];
    let server = Script::legacy()
        .on(On::tool("pid"), late)
        .on(On::tool("echo"), [Step::UntilFile(files.join("go")), Step::Reply])
        .stdio();
    let (seen, mut gate) =
        (server.transcript(), Gate::start(json!({ "s": server.entry() }), &HTTP));
    let [mut leaving, mut staying] = [LEGACY; 2].map(|it| gate.client(it));
    let id = leaving.begin("tools/call", json!({ "name": "s__pid" }));
    staying.begin("tools/call", json!({ "name": "s__echo", "arguments": { "text": "mine" } }));
    mcpmoor_testkit::eventually_blocking("both calls", || seen.received("tools/call").len() == 2);
    leaving.cancel(id);
    mcpmoor_testkit::eventually_blocking("a refusal", || {
        seen.messages().iter().any(|it| it["error"].is_object())
    });
    files.write("go", "");
    assert_eq!(text(&staying.next()), "mine");
}

#[test]
fn a_second_question_of_a_held_call_goes_to_nobody_else() {
    let files = Sandbox::new();
    let ask = |id: &str| {
        let params = form(id)["params"].take();
        Step::message(
            json!({ "jsonrpc": "2.0", "id": id, "method": "elicitation/create", "params": params }),
        )
    };
    let asks_twice = [ask("first"), Step::UntilFile(files.join("again")), ask("second")];
    let server = Script::legacy()
        .on(On::tool("pid"), asks_twice)
        .on(On::tool("echo"), [Step::UntilFile(files.join("go")), Step::Reply])
        .stdio();
    let (seen, mut gate) =
        (server.transcript(), Gate::start(json!({ "s": server.entry() }), &HTTP));
    let [mut asked, mut other] = [MODERN, LEGACY].map(|it| gate.client(it));
    assert_eq!(asked.call("s__pid", json!({}))["result"]["resultType"], "input_required");
    other.begin("tools/call", json!({ "name": "s__echo", "arguments": { "text": "mine" } }));
    mcpmoor_testkit::eventually_blocking("both calls", || seen.received("tools/call").len() == 2);
    files.write("again", "");
    mcpmoor_testkit::eventually_blocking("a refusal", || {
        seen.messages().iter().any(|it| it["id"] == "second" && it["error"].is_object())
    });
    files.write("go", "");
    assert_eq!(text(&other.next()), "mine");
}

#[test]
fn a_question_that_is_never_answered_ends_at_its_timeout_and_does_not_hold_up_others() {
    let server = Script::legacy().stdio();
    let mut entry = server.entry();
    entry["elicitation"] = json!({ "timeout": 1 });
    let mut gate = Gate::start(json!({ "s": entry }), &HTTP);
    let [mut gone, mut other] = [MODERN; 2].map(|it| gate.client(it));
    assert_eq!(gone.call("s__ask", form("a"))["result"]["resultType"], "input_required");
    mcpmoor_testkit::eventually_blocking("the other's question", || {
        let reply = other.call("s__ask", form("b"));
        reply["result"]["inputRequests"]["q1"]["params"]["message"] == "b"
    });
    mcpmoor_testkit::eventually_blocking("the timeout", || {
        server.transcript().messages().iter().any(|it| it["result"]["action"] == "cancel")
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_client_that_stops_reading_costs_little_and_holds_up_nobody() {
    use super::rig::{JSON, open};

    let report = Step::Progress { by: 1, total: None, message: Some("x".repeat(64 * 1024)) };
    let files = Sandbox::new();
    let done = mcpmoor_testkit::Counter::at(files.join("done"));
    let server = Script::legacy()
        .on(On::tool("pid"), [Step::repeat(800, [report]), done.step(), Step::Reply])
        .stdio();
    let mut entry = server.entry();
    entry["max_concurrent"] = 1.into();
    let mut gate = Gate::start(json!({ "s": entry }), &HTTP);
    let [stopped, mut other] = [LEGACY; 2].map(|it| gate.client(it));
    other.call("s__echo", json!({ "text": "" }));
    let resident = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", gate.child.id())).unwrap();
        status
            .split("VmRSS:")
            .nth(1)
            .unwrap()
            .split_whitespace()
            .next()
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    let before = resident();
    let params = json!({ "name": "s__pid", "_meta": { "progressToken": 1 } });
    let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
    let headers = [JSON, ("mcp-session-id", stopped.session.as_deref().unwrap())];
    let _unread = open(gate.port, "POST /mcp", &headers, &call.to_string());
    mcpmoor_testkit::eventually_blocking("50 MiB of progress", || done.get() == 1);
    assert_eq!(text(&other.call("s__echo", json!({ "text": "on" }))), "on");
    assert!(resident() < before + 25 * 1024, "from {before} to {} KiB", resident());
}

#[test]
fn calls_wait_for_a_client_that_is_not_reading_and_no_result_is_dropped() {
    let result = format!(r#"{{"content":[],"filler":"{}"}}"#, "x".repeat(1 << 20));
    let server = Script::legacy().on(On::tool("pid"), [Step::raw_result(result)]).stdio();
    let mut entry = server.entry();
    entry["max_concurrent"] = 1.into();
    let mut gate = Gate::start(json!({ "s": entry }), &[]);
    let call = |id| json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": { "name": "s__pid" } });
    let lines: String = (1..=80).map(|id| format!("{}\n", call(id))).collect();
    let input = format!("{}\n{lines}", initialize(LEGACY));
    gate.child.stdin.as_ref().unwrap().write_all(input.as_bytes()).unwrap();
    let sent = || server.transcript().calls("pid").len();
    mcpmoor_testkit::eventually_blocking("64 MiB of results", || sent() >= 64);

    let replies = BufReader::new(gate.child.stdout.take().unwrap()).lines().skip(1).take(80);
    for (read, reply) in replies.enumerate() {
        assert!(reply.unwrap().len() > 1 << 20);
        assert!(sent() <= read + 70, "{} were sent when {read} had been read", sent());
    }
    assert_eq!(sent(), 80);
}
