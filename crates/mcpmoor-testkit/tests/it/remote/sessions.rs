//! Sessions: their headers, their end, and recovery when a server forgets one.

use futures_util::future::join_all;
use mcpmoor::{Delivery, ErrorKind};
use mcpmoor_testkit::real::{self, PythonSdk, Transport};
use mcpmoor_testkit::{Counter, On, Sandbox, Script, Step, eventually};
use serde_json::json;

use super::*;

fn anonymous_error(status: u16, message: &str) -> Step {
    let error =
        json!({ "jsonrpc": "2.0", "id": null, "error": { "code": -32000, "message": message } });
    Step::http(status, "application/json", error.to_string())
}

#[tokio::test]
async fn a_forgotten_session_costs_all_callers_one_handshake_and_one_resend() {
    for shape in [
        Step::status(404),
        anonymous_error(400, "Bad Request: No valid session ID provided"),
        anonymous_error(400, "Bad Request: Server not initialized"),
        anonymous_error(200, "Session expired"),
        Step::http(401, "text/plain", "Session not found"),
    ] {
        let files = Sandbox::new();
        let counter = Counter::at(files.join("count"));
        let server = Script::legacy()
            .on(On::unknown_session(), [shape.clone()])
            .on(On::tool("forget"), [Step::ForgetSessions, Step::text("")])
            .on(On::tool("act"), [counter.step(), Step::text("done")])
            .http();
        let client = connect(&server).await;
        client.call("forget", json!({})).await.unwrap();

        for outcome in join_all((0..8).map(|_| act(&client))).await {
            assert_eq!(outcome.unwrap(), "done", "{shape:?}");
        }
        assert_eq!((counter.get(), handshakes(&server)), (8, 2), "{shape:?}");
        client.close().await;
        assert_eq!(server.transcript().http("DELETE").len(), 1, "only the live session is ended");
    }
}

#[tokio::test]
async fn a_server_that_refuses_every_session_gets_the_call_twice_and_no_more() {
    for script in transports() {
        let server = script.on(On::tool("act"), [Step::status(404)]).http();
        let error = act(&connect(&server).await).await.unwrap_err();
        assert_fate(&error, ErrorKind::Disconnected, Delivery::NotSent);
        assert_eq!(server.transcript().calls("act").len(), 2);
    }
}

#[tokio::test]
async fn a_tools_own_words_about_a_session_cause_no_resend() {
    for script in transports() {
        let server = script
            .on(On::tool("act").nth(1), [Step::error(-32000, "Session not found")])
            .on(On::tool("act").nth(2), [Step::tool_error("Invalid session: expired")])
            .http();
        let client = connect(&server).await;
        assert_fate(&act(&client).await.unwrap_err(), ErrorKind::Rpc, Delivery::Answered);
        assert_eq!(act(&client).await.unwrap(), "Invalid session: expired");
        assert_eq!((server.transcript().calls("act").len(), handshakes(&server)), (2, 1));
    }
}

#[tokio::test]
async fn a_session_error_after_signs_of_work_is_not_a_reason_to_resend() {
    let late = Step::error(-32600, "Server not initialized");
    let work = Step::notify("notifications/message", json!({ "level": "info", "data": "working" }));
    let server = Script::legacy().on(On::tool("act"), [work, late]).http();
    let client = connect(&server).await;
    assert_eq!(act(&client).await.unwrap_err().delivery(), Delivery::Unknown);
    assert_works(&client).await;
    assert_eq!((server.transcript().calls("act").len(), handshakes(&server)), (1, 2));
}

#[tokio::test]
async fn a_new_sse_stream_gets_a_new_handshake_before_any_call() {
    let script =
        Script::legacy().http_sse().on(On::tool("drop"), [Step::text(""), Step::EndStreams]);
    let server = script.http();
    let client = connect_with(ServerConfig::sse(server.url())).await;
    client.call("drop", json!({})).await.unwrap();
    eventually("a second stream", || server.transcript().http("GET").len() == 2).await;
    assert_works(&client).await;
    assert_eq!(handshakes(&server), 2);
    assert_eq!(server.transcript().refusals(), [""; 0]);
}

#[tokio::test]
async fn any_success_acknowledges_a_notification() {
    for script in transports() {
        for step in [Step::status(204), Step::status(200), Step::http(200, "text/html", "<p>ok")] {
            let server = script.clone().on(On::method("notifications/initialized"), [step]).http();
            assert_works(&connect(&server).await).await;
        }
    }
}

#[tokio::test]
async fn headers_follow_the_negotiation_and_the_entry() {
    let server = Script::speaking(["2025-06-18"]).http();
    let entry = entry(server.url())
        .header("X-Team", "blue")
        .header("Accept", "text/plain")
        .identity_header_from_profile("X-User");
    let client = connect_with(entry).await;
    eventually("the standing stream", || !server.transcript().http("GET").is_empty()).await;
    client.close().await;

    assert_eq!(server.transcript().refusals(), [""; 0]);
    let requests = ["POST", "GET", "DELETE"].map(|verb| server.transcript().http(verb));
    assert_eq!(requests[2].len(), 1);
    for request in requests.concat() {
        let opens = request.method() == Some("initialize");
        assert_eq!(request.header("mcp-protocol-version"), (!opens).then_some("2025-06-18"));
        assert_eq!(request.header("mcp-session-id").is_none(), opens);
        assert_eq!(request.header("x-team"), Some("blue"));
        assert_eq!(request.header("x-user"), Some("default"));
        assert!(request.header("user-agent").unwrap().starts_with("mcpmoor/"));
    }
}

#[tokio::test]
async fn a_configured_version_and_user_agent_win() {
    let server = Script::legacy().without_sessions().http();
    let entry =
        entry(server.url()).header("MCP-Protocol-Version", "2025-03-26").header("User-Agent", "me");
    assert_works(&connect_with(entry).await).await;
    for post in server.transcript().http("POST") {
        assert_eq!(post.header("mcp-protocol-version"), Some("2025-03-26"));
        assert_eq!(post.header("user-agent"), Some("me"));
    }
}

#[tokio::test]
async fn the_stateless_era_has_no_session_no_get_and_no_delete() {
    let server = Script::modern().before_each([Step::header("mcp-session-id", "stray")]).http();
    let client = connect(&server).await;
    assert_works(&client).await;
    client.close().await;
    for request in server.transcript().entries().into_iter().filter_map(|entry| entry.http) {
        assert_eq!((request.verb.as_str(), request.header("mcp-session-id")), ("POST", None));
    }
}

#[tokio::test]
async fn a_server_that_ignores_delete_does_not_hold_up_closing() {
    let server = Script::legacy().on(On::http("DELETE"), [Step::Silence]).http();
    let client = connect(&server).await;
    tokio::time::timeout(PATIENCE, client.close()).await.unwrap();
    eventually("the DELETE", || server.transcript().http("DELETE").len() == 1).await;
}

#[tokio::test]
async fn a_live_endpoint_is_read_again_for_each_attempt() {
    let files = Sandbox::new();
    let publish = |server: &HttpServer, token: &str| {
        let live = json!({ "http": server.url_of(""), "token": token, "pid": std::process::id() });
        files.write("live.json", live.to_string())
    };
    let (mut first, second, unused) =
        (Script::new().http(), Script::new().http(), Script::new().http());
    let entry = entry(unused.url()).live_endpoint(files.join("live.json"));
    assert_says(&refusal(entry.clone()).await, &["no live endpoint"]);

    publish(&first, "first-token");
    let client = connect_with(entry).await;
    assert_works(&client).await;
    publish(&second, "second-token");
    first.stop();
    assert_works(&client).await;

    for (server, bearer) in [(&first, "Bearer first-token"), (&second, "Bearer second-token")] {
        assert_eq!(server.transcript().calls("add")[0].header("authorization"), Some(bearer));
    }
    assert!(unused.transcript().http("POST").is_empty());
}

#[tokio::test]
async fn real_servers_are_found_again_after_a_restart() {
    for (mut server, arguments) in [
        (real::everything_http(Transport::Streamable), json!({ "message": "again" })),
        (PythonSdk::V1.http(Transport::Streamable), json!({ "text": "again" })),
    ] {
        let client = connect_with(entry(server.url())).await;
        client.call("echo", &arguments).await.unwrap();
        server.restart();
        let result = client.call("echo", &arguments).await.unwrap();
        assert!(result.text().contains("again") && result.server_restarted(), "{result:?}");
    }
}

#[tokio::test]
async fn a_new_session_gets_the_old_ones_subscriptions_and_log_level() {
    let script = Script::legacy().on(On::tool("forget"), [Step::ForgetSessions, Step::text("")]);
    let server = script.http();
    let client = connect(&server).await;
    let _subscription = client.subscribe("test://greeting").await.unwrap();
    client.set_log_level(mcpmoor::LogLevel::Debug).await.unwrap();
    client.call("forget", json!({})).await.unwrap();
    assert_works(&client).await;
    for method in ["resources/subscribe", "logging/setLevel"] {
        eventually(method, || server.transcript().received(method).len() == 2).await;
        let sent = server.transcript().received(method);
        assert_ne!(sent[0].header("mcp-session-id"), sent[1].header("mcp-session-id"));
    }
}
