//! Calls to an untrusted server.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use mcpmoor::{Config, Delivery, ErrorKind, Handlers, Refusal};
use mcpmoor_testkit::{On, Script, Step};
use parking_lot::Mutex;
use serde_json::json;

use crate::support::{Home, local};

fn approving() -> Handlers {
    Handlers::new().approval(|_| async { Ok(()) })
}

#[tokio::test]
async fn each_call_is_put_to_the_host_and_only_an_approved_one_is_sent() {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&asked);
    let handlers = Handlers::new().approval(move |call| {
        log.lock().push(call.to_string());
        async move { if call.tool() == "echo" { Ok(()) } else { Err(Refusal::new("not today")) } }
    });
    let (mut home, server) = (Home::new(), Script::new().stdio());
    home.host = home.host.handlers(handlers);
    let client = home.connect(local(&server).trusted(false)).await.unwrap();

    assert_eq!(
        client.call("echo", json!({ "text": "a\u{202e}" })).await.unwrap().text(),
        "a\u{202e}"
    );
    let error = client.request("tools/call", json!({ "name": "pid" })).await.unwrap_err();
    assert_eq!((error.kind(), error.delivery()), (ErrorKind::ApprovalNeeded, Delivery::NotSent));
    assert_eq!(error.message(), "the call of `pid` was not approved: not today");
    let ambiguous = json!({ "name": "echo", "arguments": {}, "Arguments": { "text": "b" } });
    let error = client.request("tools/call", ambiguous).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    client.read("test://greeting").await.unwrap();
    client.call("pid", ()).handlers(approving()).await.unwrap();

    let expected = [
        r#"Call `echo` on the untrusted server `peer` with {"text":"a\u202e"}?"#,
        "Call `pid` on the untrusted server `peer` with {}?",
    ];
    assert_eq!(*asked.lock(), expected);
    assert_eq!(server.transcript().received("tools/call").len(), 2);
    client.close().await;
}

#[tokio::test]
async fn no_answer_means_no() {
    let (home, server) = (Home::new(), Script::new().stdio());
    let entry = local(&server).trusted(false).elicitation_timeout(Duration::from_millis(20));
    let client = home.connect(entry).await.unwrap();
    for (handlers, why) in [
        (Handlers::new(), "there is nobody to ask"),
        (Handlers::new().approval(|_| pending()), "no answer came within 20ms"),
        (Handlers::new().approval(|_| async { panic!("on purpose") }), "handler failed"),
    ] {
        let error = client.call("pid", ()).handlers(handlers).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::ApprovalNeeded && error.message().ends_with(why),
            "{error}"
        );
    }
    assert!(server.transcript().received("tools/call").is_empty());
    client.close().await;
}

#[tokio::test]
async fn a_call_that_waits_for_a_person_holds_up_no_other_and_ends_with_the_client() {
    let (home, server) = (Home::new(), Script::new().stdio());
    let client = home.connect(local(&server).trusted(false).max_concurrent(1)).await.unwrap();
    let waiting = client.call("pid", ()).handlers(Handlers::new().approval(|_| pending()));
    let (waited, ()) = tokio::join!(biased; waiting.into_future(), async {
        client.call("pid", ()).handlers(approving()).await.unwrap();
        client.close().await;
    });
    assert_eq!(waited.unwrap_err().kind(), ErrorKind::Closed);
}

#[tokio::test]
async fn only_the_entry_can_say_that_an_untrusted_tool_is_safe_to_repeat() {
    for (repeatable, calls) in [(None, 1), (Some("echo"), 2)] {
        let crash = On::tool("echo").nth(1).across_restarts();
        let (home, server) = (Home::new(), Script::new().on(crash, [Step::Exit(1)]).stdio());
        let client =
            home.connect(local(&server).trusted(false).repeatable(repeatable)).await.unwrap();
        assert!(client.tools().await.unwrap().find("echo").unwrap().is_read_only());
        let outcome = client.call("echo", json!({ "text": "a" })).handlers(approving()).await;
        assert_eq!(
            outcome.err().map(|error| error.delivery()),
            (calls == 1).then_some(Delivery::Unknown)
        );
        assert_eq!(server.transcript().calls("echo").len(), calls);
        client.close().await;
    }
}

#[test]
fn any_trust_but_full_is_none() {
    for (trust, is_trusted, warnings) in [
        (json!("full"), true, 0),
        (json!("untrusted"), false, 0),
        (json!("ful"), false, 1),
        (json!(true), false, 1),
    ] {
        let text = json!({ "mcpServers": { "s": { "command": "s", "trust": trust } } }).to_string();
        let config: Config = text.parse().unwrap();
        let entry = config.get("s").unwrap().unwrap();
        assert_eq!(*entry, entry.clone().trusted(is_trusted), "{trust}");
        assert_eq!(config.warnings().len(), warnings, "{trust}");
    }
}
