//! What a server of the handshake era is offered, and whom it may ask, on stdio.

use mcpmoor_testkit::{On, Sandbox, Script, Step, Transcript, eventually_blocking};
use serde_json::{Value, json};

use super::rig::{Client, Gate, HTTP, LEGACY, MODERN, form, text};

fn accept(_: &Value) -> Value {
    json!({ "action": "accept", "content": {} })
}

fn pid(client: &mut Client) -> String {
    text(&client.call("s__pid", json!({}))).to_owned()
}

fn offers(seen: &Transcript) -> Vec<Value> {
    seen.received("initialize").iter().map(|it| it.params()["capabilities"].clone()).collect()
}

/// Starts a call that stays in flight until `go` is written.
fn occupy(client: &mut Client, seen: &Transcript) {
    let before = seen.calls("echo").len();
    client.begin("tools/call", json!({ "name": "s__echo", "arguments": { "text": "mine" } }));
    eventually_blocking("the long call", || seen.calls("echo").len() > before);
}

fn slow_echo(files: &Sandbox) -> Script {
    Script::legacy().on(On::tool("echo"), [Step::UntilFile(files.join("go")), Step::Reply])
}

#[test]
fn a_late_question_about_a_cancelled_call_goes_to_nobody_else() {
    for revision in [LEGACY, MODERN] {
        let files = Sandbox::new();
        let question = Step::ask("elicitation/create", form("secret")["params"].take());
        let late = [Step::UntilFile(files.join("ask")), question];
        let server = slow_echo(&files).on(On::tool("add"), late).stdio();
        let (seen, mut gate) =
            (server.transcript(), Gate::start(json!({ "s": server.entry() }), &HTTP));
        let [mut leaving, mut staying] = [revision, LEGACY].map(|it| gate.client(it));
        let id = leaving.begin("tools/call", json!({ "name": "s__add" }));
        seen.wait_for_blocking("tools/call");
        leaving.cancel(id);
        seen.wait_for_blocking("notifications/cancelled");
        // By its answer to this, the server has dealt with all that came before.
        pid(&mut staying);
        occupy(&mut staying, seen);
        files.write("ask", "");
        gate.says("refused its `elicitation/create`");
        files.write("go", "");
        assert_eq!(text(&staying.next()), "mine");
    }
}

#[test]
fn after_one_refusal_each_client_has_its_own_process() {
    for revision in [LEGACY, MODERN] {
        let files = Sandbox::new();
        let server = slow_echo(&files).stdio();
        let (seen, mut gate) =
            (server.transcript(), Gate::start(json!({ "s": server.entry() }), &HTTP));
        let [mut busy, mut asked, mut third] = [LEGACY, revision, LEGACY].map(|it| gate.client(it));
        let first = pid(&mut busy);
        assert_eq!(pid(&mut asked), first);
        occupy(&mut busy, seen);
        assert!(text(&asked.converse("s__ask", form("one"), &accept)).contains("several clients"));
        gate.says("each client gets its own process");

        for _ in 0..3 {
            assert!(text(&asked.converse("s__ask", form("two"), &accept)).contains("accept"));
        }
        assert_eq!(seen.starts().len(), 2);
        files.write("go", "");
        assert_eq!(text(&busy.next()), "mine");
        assert_eq!(pid(&mut busy), first);
        assert!(pid(&mut third) != first && pid(&mut asked) != first);
        assert!(revision == MODERN || pid(&mut third) != pid(&mut asked));
    }
}

#[test]
fn a_server_that_cannot_run_twice_is_shared_after_all() {
    let files = Sandbox::new();
    let locked = [Step::stderr("the database is locked\n"), Step::Exit(1)];
    let server = slow_echo(&files).on(On::start().after(1).across_restarts(), locked).stdio();
    let mut gate = Gate::start(json!({ "s": server.entry() }), &HTTP);
    let [mut busy, mut asked] = [LEGACY; 2].map(|it| gate.client(it));
    let first = pid(&mut busy);
    occupy(&mut busy, server.transcript());
    assert!(text(&asked.converse("s__ask", form("one"), &accept)).contains("several clients"));
    assert_eq!(pid(&mut asked), first);
    gate.says("clients share it after all");
}

#[test]
fn a_server_is_offered_what_the_only_client_offers() {
    let forms = json!({ "elicitation": { "form": {} } });
    let cases = [
        (json!({}), json!({})),
        (json!({ "elicitation": {} }), forms),
        (json!({ "elicitation": { "url": {} } }), json!({ "elicitation": { "url": {} } })),
        (json!({ "sampling": {} }), json!({ "sampling": {} })),
    ];
    for revision in [LEGACY, MODERN] {
        for (declared, offered) in cases.clone() {
            let server = Script::legacy().stdio();
            let mut gate = Gate::start(json!({ "s": server.entry() }), &[]);
            pid(&mut gate.client_offering(revision, declared));
            assert_eq!(offers(server.transcript()).last(), Some(&offered));
        }
    }
}

#[test]
fn a_client_that_is_slow_to_say_what_it_offers_gets_the_same() {
    let server = Script::legacy().stdio();
    let mut gate = Gate::start(json!({ "s": server.entry() }), &[]);
    server.transcript().wait_for_blocking("tools/list");
    let reply = gate.client_offering(LEGACY, json!({})).call("s__pid", json!({}));
    assert_eq!(offers(server.transcript())[1], json!({}));
    assert_eq!(text(&reply), server.transcript().starts()[1].to_string());
    assert_eq!(reply["result"]["content"].as_array().unwrap().len(), 1, "no restart notice");
}

#[test]
fn no_answer_is_made_up_for_a_client_that_cannot_be_asked() {
    for args in [&[][..], &HTTP] {
        let server = Script::legacy().stdio();
        let mut gate = Gate::start(json!({ "s": server.entry() }), args);
        let reply = gate.client_offering(LEGACY, json!({})).call("s__ask", form("sure?"));
        assert!(text(&reply).contains("-32601"), "{reply}");
    }
}

#[test]
fn a_client_that_was_asked_what_it_cannot_answer_gets_a_process_that_knows() {
    let server = Script::legacy().stdio();
    let mut gate = Gate::start(json!({ "s": server.entry() }), &HTTP);
    let mut able = gate.client(LEGACY);
    let [mut unable, mut alike] = [(); 2].map(|()| gate.client_offering(LEGACY, json!({})));
    let first = pid(&mut unable);
    assert_eq!(unable.call("s__ask", form("sure?"))["result"]["isError"], true);

    let second = pid(&mut unable);
    assert_eq!((pid(&mut able), pid(&mut alike)), (first.clone(), second.clone()));
    assert_ne!(first, second);
    assert_eq!(offers(server.transcript())[1], json!({ "roots": { "listChanged": true } }));
}
