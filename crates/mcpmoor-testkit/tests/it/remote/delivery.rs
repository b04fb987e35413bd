//! Every failure says whether the call ran, and no call runs twice.

use std::collections::BTreeSet;
use std::time::Duration;

use mcpmoor::{Delivery, ErrorKind};
use mcpmoor_testkit::{Counter, Event, On, Sandbox, Script, Step, eventually, free_port};
use serde_json::json;

use super::*;

#[tokio::test]
async fn a_call_that_is_cut_off_after_its_effect_is_unknown_and_runs_once() {
    for script in transports_and_eras() {
        for ending in [
            vec![Step::Disconnect],
            vec![Step::progress(1), Step::Disconnect],
            vec![Step::raw(r#"data: {"jsonrpc":"2.0","id":$ID,"resu"#), Step::Disconnect],
        ] {
            let files = Sandbox::new();
            let counter = Counter::at(files.join("count"));
            let steps = [vec![counter.step()], ending].concat();
            let server = script.clone().on(On::tool("act"), steps).http();
            let client = connect(&server).await;

            assert_fate(
                &act(&client).await.unwrap_err(),
                ErrorKind::Disconnected,
                Delivery::Unknown,
            );
            assert_works(&client).await;
            assert_eq!(counter.get(), 1);
        }
    }
}

#[tokio::test]
async fn a_stream_that_ends_in_good_order_without_the_answer_is_unknown() {
    let half = r#"data: {"jsonrpc":"2.0","id":$ID,"result":{"cont"#;
    for script in [
        Script::legacy().on(On::tool("act"), [Step::event_stream()]),
        Script::legacy().on(On::tool("act"), [Step::event_stream(), Step::raw(half)]),
        Script::legacy().on(On::tool("act"), [Step::http(200, "application/json", "")]),
        Script::modern().on(On::tool("act"), [Step::event_stream(), Step::raw("id: 1\n\n")]),
        Script::legacy().http_sse().on(On::tool("act"), [Step::EndStreams]),
    ] {
        let server = script.http();
        let client = connect(&server).await;
        assert_fate(&act(&client).await.unwrap_err(), ErrorKind::Disconnected, Delivery::Unknown);
        assert_works(&client).await;
        assert_eq!(server.transcript().calls("act").len(), 1);
    }
}

#[tokio::test]
async fn a_server_that_dies_in_mid_call_leaves_it_unknown_and_is_found_again() {
    for script in transports_and_eras() {
        let mut server = script.on(On::tool("act"), [Step::Silence]).http();
        let client = connect(&server).await;
        let (outcome, ()) = tokio::join!(act(&client), async {
            server.transcript().wait_for("tools/call").await;
            server.restart();
        });
        assert_eq!(outcome.unwrap_err().delivery(), Delivery::Unknown);
        assert_works(&client).await;
        assert_eq!(server.transcript().calls("act").len(), 1);
    }
}

#[tokio::test]
async fn one_broken_response_fails_no_other_call() {
    let files = Sandbox::new();
    let server = Script::legacy()
        .on(On::tool("slow"), [Step::UntilFile(files.join("go")), Step::text("slow")])
        .on(On::tool("act"), [Step::Disconnect])
        .http();
    let client = connect(&server).await;
    let (slow, ()) = tokio::join!(client.call("slow", json!({})).into_future(), async {
        server.transcript().wait_for("tools/call").await;
        act(&client).await.unwrap_err();
        files.write("go", "");
    });
    assert_eq!(slow.unwrap().text(), "slow");
    assert_eq!(handshakes(&server), 1);
}

/// The restart blocks this runtime, so nothing has read the pooled connection's end of file when
/// the next call begins.
#[tokio::test]
async fn a_pooled_connection_that_the_server_closed_fails_no_call() {
    for script in [Script::modern(), Script::legacy().without_sessions()] {
        let mut server = script.on(On::tool("act"), [Step::text("done")]).http();
        let client = connect(&server).await;
        for _ in 0..20 {
            assert_eq!(act(&client).await.unwrap(), "done");
            server.restart();
        }
        assert_eq!(server.transcript().calls("act").len(), 20);
    }
}

#[tokio::test]
async fn calls_in_a_row_share_a_few_connections() {
    for script in transports_and_eras().into_iter().chain([Script::legacy().sse_replies()]) {
        let server = script.http();
        let client = connect(&server).await;
        for _ in 0..60 {
            assert_works(&client).await;
        }
        let calls = server.transcript().calls("add");
        let used: BTreeSet<_> =
            calls.into_iter().map(|call| call.http.unwrap().connection).collect();
        assert!(used.len() <= 10, "{used:?}");
    }
}

#[tokio::test]
async fn an_error_status_shows_the_request_and_the_body_and_tells_whether_the_call_ran() {
    let long = format!("out of {} TAIL", "tea ".repeat(100));
    for script in transports_and_eras() {
        for (status, kind, delivery) in [
            (400, ErrorKind::Http, Delivery::NotSent),
            (401, ErrorKind::LoginNeeded, Delivery::NotSent),
            (403, ErrorKind::Http, Delivery::NotSent),
            (413, ErrorKind::Http, Delivery::NotSent),
            (500, ErrorKind::Http, Delivery::Unknown),
            (503, ErrorKind::Http, Delivery::Unknown),
        ] {
            let server = script
                .clone()
                .on(On::tool("act"), [Step::http(status, "text/plain", &long)])
                .http();
            let error = act(&connect(&server).await).await.unwrap_err();
            assert_fate(&error, kind, delivery);
            assert_eq!(error.http_status(), Some(status));
            let request = format!("POST {}", server.url_of("/m"));
            assert_says(&error, &[&request, &status.to_string(), "out of tea tea"]);
            assert!(!error.message().contains("TAIL"), "{error}");
            // A 401 earns one more try, with credentials that are read afresh.
            assert_eq!(server.transcript().calls("act").len(), if status == 401 { 2 } else { 1 });
        }
    }
}

#[tokio::test]
async fn a_status_that_is_not_listed_leaves_the_call_unknown_and_never_repeats_it() {
    const LISTED: [u16; 12] = [307, 308, 400, 401, 403, 404, 405, 407, 410, 413, 415, 429];
    let statuses = (300..=309).chain(400..=431).chain([451, 499, 500, 502, 503, 504, 524]);
    let cases: Vec<_> = statuses
        .filter(|status| !LISTED.contains(status))
        .flat_map(|status| ["retry-after", "x-other"].map(|header| (status, header)))
        .map(|(status, header)| (format!("{status}-{header}"), status, header))
        .collect();
    for mut script in transports_and_eras() {
        for (tool, status, header) in &cases {
            script = script.on(On::tool(tool), [Step::header(header, "0"), Step::status(*status)]);
        }
        let server = script.http();
        let client = connect(&server).await;
        for (tool, status, _) in &cases {
            let error = client.call(tool, json!({})).await.unwrap_err();
            assert_fate(&error, ErrorKind::Http, Delivery::Unknown);
            assert_eq!(error.http_status(), Some(*status));
            assert_works(&client).await;
        }
        assert_eq!(server.transcript().received("tools/call").len(), 2 * cases.len());
    }
}

#[tokio::test]
async fn one_tools_client_errors_do_not_pause_the_other_tools() {
    let server = Script::legacy().on(On::tool("act"), [Step::status(424)]).http();
    let client = connect(&server).await;
    for _ in 0..5 {
        assert_eq!(act(&client).await.unwrap_err().http_status(), Some(424));
    }
    assert_works(&client).await;
}

#[tokio::test]
async fn a_result_shows_that_the_call_ran_whatever_its_status() {
    let body = r#"{"jsonrpc":"2.0","id":$ID,"result":{"content":[{"type":"text","text":"ran"}]}}"#;
    for script in transports_and_eras() {
        for status in [403, 404, 410, 429] {
            let steps =
                [Step::header("retry-after", "0"), Step::http(status, "application/json", body)];
            let server = script.clone().on(On::tool("act"), steps).http();
            assert_eq!(act(&connect(&server).await).await.unwrap(), "ran", "{status}");
            assert_eq!(server.transcript().calls("act").len(), 1, "{status}");
        }
    }
}

#[tokio::test]
async fn an_internal_error_that_speaks_of_a_session_is_no_proof() {
    let error = json!({ "code": -32603, "message": "Upstream session expired" });
    let body = json!({ "jsonrpc": "2.0", "id": null, "error": error }).to_string();
    let step = Step::http(200, "application/json", body);
    let server = Script::legacy().on(On::tool("act"), [step]).http();
    assert_eq!(act(&connect(&server).await).await.unwrap_err().delivery(), Delivery::Unknown);
    assert_eq!(server.transcript().calls("act").len(), 1);
}

#[tokio::test]
async fn an_error_under_a_null_or_strange_id_belongs_to_its_post() {
    for (status, id) in
        [(200, "null"), (200, "\"other\""), (200, "9999"), (400, "null"), (500, "null")]
    {
        let body = format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{{"code":-7,"message":"no"}}}}"#);
        let server = Script::legacy()
            .on(On::tool("slow"), [Step::Silence])
            .on(On::tool("act"), [Step::http(status, "application/json", body)])
            .http();
        let client = connect(&server).await;
        let error = tokio::select! {
            slow = client.call("slow", json!({})).into_future() => panic!("{slow:?}"),
            error = async {
                server.transcript().wait_for("tools/call").await;
                act(&client).await.unwrap_err()
            } => error,
        };
        assert_fate(&error, ErrorKind::Rpc, Delivery::Answered);
        assert_eq!(error.rpc_code(), Some(-7));
        assert_eq!(error.http_status(), (status != 200).then_some(status));
    }
}

#[tokio::test]
async fn json_that_is_no_reply_is_not_taken_for_one() {
    let body = r#"{"error":"temporarily_unavailable"}"#;
    for (status, kind, delivery) in [
        (200, ErrorKind::Protocol, Delivery::Answered),
        (400, ErrorKind::Http, Delivery::NotSent),
        (502, ErrorKind::Http, Delivery::Unknown),
    ] {
        let step = Step::http(status, "application/json", body);
        let server = Script::legacy().on(On::tool("act"), [step]).http();
        let error = act(&connect(&server).await).await.unwrap_err();
        assert_fate(&error, kind, delivery);
        assert_says(&error, &["temporarily_unavailable"]);
    }
}

#[tokio::test]
async fn retry_after_delays_a_refused_call_and_never_repeats_one_that_may_have_run() {
    for script in transports_and_eras() {
        let server = script
            .on(On::tool("act").nth(1), [Step::header("retry-after", "0"), Step::status(429)])
            .on(On::tool("act").nth(2), [Step::text("done")])
            .on(On::tool("act").nth(3), [Step::header("retry-after", "0"), Step::status(503)])
            .on(On::tool("act"), [Step::header("retry-after", "86400"), Step::status(429)])
            .http();
        let client = connect(&server).await;
        assert_eq!(act(&client).await.unwrap(), "done");
        assert_fate(&act(&client).await.unwrap_err(), ErrorKind::Http, Delivery::Unknown);
        assert_fate(&act(&client).await.unwrap_err(), ErrorKind::Http, Delivery::NotSent);
        assert_eq!(server.transcript().calls("act").len(), 4);
    }
}

#[tokio::test]
async fn a_server_that_is_down_was_sent_nothing() {
    let url = format!("http://127.0.0.1:{}/mcp", free_port());
    let error = refusal(entry(&url)).await;
    assert_fate(&error, ErrorKind::Unavailable, Delivery::NotSent);
    assert_says(&error, &["could not connect", &url, "refused"]);

    let mut server = Script::legacy().http();
    let client = connect(&server).await;
    server.stop();
    let call = client.call("act", json!({})).timeout(Duration::from_millis(500));
    assert_eq!(call.await.unwrap_err().delivery(), Delivery::NotSent);
}

#[tokio::test]
async fn giving_up_closes_the_response_and_in_the_handshake_era_says_so() {
    for (script, notices) in [(Script::modern(), 0), (Script::legacy(), 1)] {
        let server = script.on(On::tool("act"), [Step::event_stream(), Step::Silence]).http();
        let (client, transcript) = (connect(&server).await, server.transcript());
        tokio::select! {
            outcome = act(&client) => panic!("{outcome:?}"),
            _ = transcript.wait_for("tools/call") => {}
        }
        eventually("the response to be closed", || {
            let entries = transcript.entries();
            entries.iter().any(|it| it.event == Event::Closed && it.method() == Some("tools/call"))
        })
        .await;
        client.close().await;
        // Closing may also cancel the probe that follows an abandoned call.
        let call = transcript.calls("act").remove(0);
        let mut cancelled = transcript.received("notifications/cancelled");
        cancelled.retain(|notice| notice.params()["requestId"] == call.message["id"]);
        assert_eq!(cancelled.len(), notices);
    }
}
