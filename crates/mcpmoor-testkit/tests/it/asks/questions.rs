use std::sync::Arc;
use std::time::Duration;

use mcpmoor::{Delivery, ElicitationReply, ErrorKind, Handlers, State};
use mcpmoor_testkit::{On, Step, eventually};
use serde_json::json;
use tokio::sync::{Barrier, Notify};

use super::{ELICIT, Pair, SAMPLE, Way, answer_of, completion, form, obliging};

#[tokio::test]
async fn one_set_of_handlers_serves_every_era_and_transport_and_outlasts_a_reconnect() {
    for way in Way::ALL {
        let pair = Pair::new(way, obliging()).await;
        for _ in 0..2 {
            let filled = json!({ "action": "accept", "content": { "name": "Ada", "age": 30 } });
            assert_eq!(pair.ask(ELICIT, form()).await, Ok(filled), "{way:?}");
            let sampled = pair.ask(SAMPLE, completion(50)).await.unwrap();
            assert_eq!(sampled["content"]["text"], "50 tokens on rain", "{way:?}");
            let roots = json!({ "roots": [{ "uri": "file:///srv/project", "name": "peer" }] });
            assert_eq!(pair.ask("roots/list", json!({})).await, Ok(roots), "{way:?}");
            pair.client.mark_dead();
        }
        // The other transport and the other era are each found by one refusal per attempt at most.
        assert!(pair.transcript.refusals().len() <= 2, "{:?}", pair.transcript.refusals());
    }
}

#[tokio::test]
async fn only_what_has_a_handler_is_offered() {
    let forms = || Handlers::new().elicitation(|_| async { Ok(ElicitationReply::cancel()) });
    let all = json!({ "sampling": { "tools": {} }, "elicitation": { "form": {}, "url": {} }, "roots": { "listChanged": true } });
    for (handlers, offered) in [
        (Handlers::new(), json!({})),
        (forms(), json!({ "elicitation": { "form": {} } })),
        (obliging().sampling_tools(true).url_elicitation(true), all),
    ] {
        let pair = Pair::new(Way::Stdio, handlers).await;
        assert_eq!(pair.transcript.received("initialize")[0].params()["capabilities"], offered);
    }

    let pair = Pair::new(Way::StatelessStdio, Handlers::new()).await;
    pair.client.call("pid", ()).await.unwrap();
    pair.client.call("pid", ()).handlers(forms()).await.unwrap();
    let offered = |call: usize| {
        pair.transcript.calls("pid")[call].params()["_meta"]["io.modelcontextprotocol/clientCapabilities"].clone()
    };
    assert_eq!([offered(0), offered(1)], [json!({}), json!({ "elicitation": { "form": {} } })]);
}

#[tokio::test]
async fn with_no_handlers_every_question_still_gets_an_answer() {
    for way in Way::ALL {
        let pair = Pair::new(way, Handlers::new()).await;
        assert!(pair.ask(ELICIT, form()).await.unwrap_err().contains("does not offer elicitation"));
        assert_eq!(pair.ask("roots/list", json!({})).await, Ok(json!({ "roots": [] })));
        assert!(
            pair.ask(SAMPLE, completion(5)).await.unwrap_err().contains("does not offer sampling")
        );
        assert!(pair.ask("weather/get", json!({})).await.unwrap_err().contains("Method not found"));
    }
}

#[tokio::test]
async fn a_panicking_or_stuck_handler_harms_nothing_else() {
    for way in [Way::Stdio, Way::StatelessHttp] {
        let entered = Arc::new(Notify::new());
        let signal = Arc::clone(&entered);
        let handlers = Handlers::new()
            .sampling(|_| async { panic!("the handler's own bug") })
            .elicitation(move |_| {
                signal.notify_one();
                std::future::pending()
            });
        let pair = Pair::new(way, handlers).await;
        assert!(pair.ask(SAMPLE, completion(5)).await.unwrap_err().contains("handler failed"));
        tokio::select! {
            answer = pair.ask(ELICIT, form()) => panic!("answered with {answer:?}"),
            result = async { entered.notified().await; pair.client.call("echo", json!({ "text": "hi" })).await } => {
                assert_eq!(result.unwrap().text(), "hi");
            }
        }
        assert_eq!((pair.client.status().state, pair.client.status().restarts), (State::Ready, 0));
    }
}

#[tokio::test]
async fn waiting_for_a_person_pauses_the_timeout_and_an_unanswered_question_is_cancelled() {
    let waits = Way::ALL.map(async |way| {
        let handlers = Handlers::new().elicitation(|_| std::future::pending());
        let limits = |entry: mcpmoor::ServerConfig| {
            entry.timeout(Duration::from_secs(3)).elicitation_timeout(Duration::from_secs(4))
        };
        let pair = Pair::with(way, way.script(), handlers, limits).await;
        assert_eq!(pair.ask(ELICIT, form()).await, Ok(json!({ "action": "cancel" })), "{way:?}");
    });
    futures_util::future::join_all(waits).await;
}

#[tokio::test]
async fn a_question_that_the_server_withdraws_drops_its_handler() {
    let question = json!({ "jsonrpc": "2.0", "id": "q", "method": ELICIT, "params": form() });
    let script = Way::Stdio.script().on(On::tool("pid"), [Step::message(question), Step::Reply]);
    let token = Arc::new(());
    let watched = Arc::downgrade(&token);
    let handlers = Handlers::new().elicitation(move |_| {
        let held = watched.upgrade();
        async move {
            let _held = held;
            std::future::pending().await
        }
    });
    let pair = Pair::with(Way::Stdio, script, handlers, |entry| entry).await;
    pair.client.call("pid", ()).await.unwrap();
    eventually("the handler runs", || Arc::strong_count(&token) == 2).await;
    let withdrawal = json!({ "method": "notifications/cancelled", "params": { "requestId": "q" } });
    pair.client.call("notify", withdrawal).await.unwrap();
    eventually("the handler is dropped", || Arc::strong_count(&token) == 1).await;
    assert!(pair.transcript.messages().iter().all(|message| message["id"] != "q"));
}

#[tokio::test]
async fn a_question_reaches_the_handlers_of_its_own_call() {
    for way in [Way::Http, Way::StatelessHttp, Way::StatelessStdio] {
        let (pair, both_asked) = (Pair::new(way, obliging()).await, Arc::new(Barrier::new(2)));
        let ask_as = async |name: &'static str| {
            let both_asked = Arc::clone(&both_asked);
            let own = Handlers::new().elicitation(move |_| {
                let both_asked = Arc::clone(&both_asked);
                async move {
                    both_asked.wait().await;
                    ElicitationReply::accept(json!({ "name": name }))
                }
            });
            let call = pair.client.call("ask", json!({ "method": ELICIT, "params": form() }));
            answer_of(call.handlers(own).await).unwrap()["content"]["name"].clone()
        };
        assert_eq!(
            tokio::join!(ask_as("one"), ask_as("two")),
            (json!("one"), json!("two")),
            "{way:?}"
        );
    }
}

#[tokio::test]
async fn a_question_that_could_be_for_either_of_two_callers_is_refused_once() {
    let script = Way::Stdio.script().on(On::tool("pid"), [Step::Silence]);
    let pair = Pair::with(Way::Stdio, script, obliging(), |entry| entry).await;
    let other = tokio::spawn(pair.client.call("pid", ()).handlers(obliging()).into_future());
    pair.transcript.wait_for("tools/call").await;
    assert!(pair.ask(ELICIT, form()).await.unwrap_err().contains("several clients"));
    assert_eq!(pair.ask(ELICIT, form()).await.unwrap()["action"], "accept");
    assert_eq!((pair.transcript.starts().len(), pair.client.status().refused_requests), (2, 1));
    other.abort();
    assert!(other.await.is_err());
    pair.client.close().await;
    assert!(!pair.transcript.starts().into_iter().any(mcpmoor_testkit::is_alive));
}

#[tokio::test]
async fn only_a_web_url_is_shown_and_only_to_a_host_that_takes_them() {
    let visit =
        |url| json!({ "mode": "url", "message": "Log in", "url": url, "elicitationId": "e" });
    for (takes_urls, url, action) in [
        (true, "https://example.com/login", Some("accept")),
        (true, "file:///etc/passwd", None),
        (false, "https://example.com/login", None),
    ] {
        let pair = Pair::new(Way::Stdio, obliging().url_elicitation(takes_urls)).await;
        assert_eq!(
            pair.ask(ELICIT, visit(url)).await.ok(),
            action.map(|it| json!({ "action": it }))
        );
    }
}

#[tokio::test]
async fn rounds_of_input_end_after_sixteen() {
    let again = json!({ "resultType": "input_required", "inputRequests": { "q": { "method": "roots/list" } } });
    let script = Way::StatelessStdio.script().on(On::tool("pid"), [Step::Result(again)]);
    let pair = Pair::with(Way::StatelessStdio, script, obliging(), |entry| entry).await;
    let error = pair.client.call("pid", ()).await.unwrap_err();
    assert_eq!((error.kind(), error.delivery()), (ErrorKind::Protocol, Delivery::Answered));
    assert_eq!(pair.transcript.calls("pid").len(), 17);
}

#[tokio::test]
async fn a_change_of_roots_is_announced_only_in_the_handshake_era() {
    for (way, announcements) in [(Way::Stdio, 1), (Way::StatelessStdio, 0)] {
        let pair = Pair::new(way, obliging()).await;
        pair.client.roots_changed();
        pair.client.call("pid", ()).await.unwrap();
        assert_eq!(
            pair.transcript.received("notifications/roots/list_changed").len(),
            announcements
        );
    }
}
