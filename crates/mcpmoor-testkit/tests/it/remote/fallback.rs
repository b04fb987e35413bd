//! Finding out what a URL is: Streamable HTTP, HTTP+SSE, or no MCP server at all.

use mcpmoor::{Delivery, ErrorKind};
use mcpmoor_testkit::real::{self, PythonSdk, Transport};
use mcpmoor_testkit::{On, Script, Step, eventually};
use serde_json::json;

use super::*;

const PAGE: &str = "<!DOCTYPE html><style>h1 { color: red }</style><h1>Access denied</h1>";

#[tokio::test]
async fn real_sse_servers_are_found_by_fallback() {
    let server = real::everything_http(Transport::Sse);
    let client = connect_with(entry(server.url())).await;
    assert!(
        client.call("get-sum", json!({ "a": 2, "b": 40 })).await.unwrap().text().contains("42")
    );
    for sdk in [PythonSdk::V1, PythonSdk::V2] {
        let server = sdk.http(Transport::Sse);
        assert_works(&connect_with(entry(server.url())).await).await;
    }
}

#[tokio::test]
async fn the_fallback_is_remembered() {
    for status in [400, 404, 405, 406, 411] {
        let server = Script::legacy()
            .http_sse()
            .on(On::http("POST").path("/mcp"), [Step::status(status)])
            .on(On::tool("drop"), [Step::text(""), Step::EndStreams])
            .http();
        let client = connect(&server).await;
        client.call("drop", json!({})).await.unwrap();
        eventually("a second handshake", || handshakes(&server) == 2).await;
        assert_works(&client).await;
        let posts = server.transcript().http("POST").into_iter().filter_map(|post| post.http);
        assert_eq!(posts.filter(|post| post.path == "/mcp").count(), 1, "{status}");
    }
}

#[tokio::test]
async fn trouble_and_authorisation_cause_no_fallback() {
    for status in [401, 403, 500, 503] {
        let server =
            Script::legacy().http_sse().on(On::http("POST"), [Step::status(status)]).http();
        assert_eq!(refusal(entry(server.url())).await.http_status(), Some(status));
        assert!(server.transcript().http("GET").is_empty(), "{status}");
    }
}

#[tokio::test]
async fn when_both_transports_fail_the_error_gives_both() {
    let server = Script::legacy()
        .on(On::http("POST"), [Step::http(405, "text/plain", "no posts")])
        .on(On::http("GET"), [Step::http(404, "text/plain", "no stream")])
        .http();
    let error = refusal(entry(server.url())).await;
    assert_says(&error, &["405", "no posts", "404", "no stream", "`/mcp`"]);
}

#[tokio::test]
async fn a_web_page_is_not_an_endpoint_even_if_it_never_ends() {
    let page = [Step::http(200, "text/html; charset=utf-8", PAGE), Step::Silence];
    for script in [
        Script::new().on(On::any(), page.clone()),
        Script::new().on(On::http("POST"), [Step::status(405)]).on(On::any(), page.clone()),
    ] {
        let server = script.http();
        let error = refusal(entry(server.url_of("/"))).await;
        assert_fate(&error, ErrorKind::Protocol, Delivery::NotSent);
        assert_says(&error, &["not an MCP endpoint", "text/html", "`/mcp`"]);
        assert_eq!(server.transcript().http("POST").len(), 1);
    }
}

#[tokio::test]
async fn a_page_on_get_does_not_matter_if_post_works() {
    let server = Script::legacy().on(On::http("GET"), [Step::http(200, "text/html", PAGE)]).http();
    assert_works(&connect(&server).await).await;
    let first = server.transcript().entries().into_iter().find(|entry| entry.http.is_some());
    assert_eq!(first.unwrap().method(), Some("initialize"), "no probe comes first");
}

#[tokio::test]
async fn a_page_in_mid_session_fails_one_call_as_unknown() {
    let server = Script::legacy().on(On::tool("act"), [Step::http(200, "text/html", PAGE)]).http();
    let client = connect(&server).await;
    assert_fate(&act(&client).await.unwrap_err(), ErrorKind::Protocol, Delivery::Unknown);
    assert_works(&client).await;
}

#[tokio::test]
async fn a_firewalls_page_is_called_that_and_asks_for_no_login() {
    let server = Script::new().on(On::any(), [Step::http(403, "text/html", PAGE)]).http();
    for entry in [entry(server.url()), ServerConfig::sse(server.url())] {
        let error = refusal(entry).await;
        assert_fate(&error, ErrorKind::Http, Delivery::NotSent);
        assert_says(&error, &["403", "web page: Access denied", "firewall"]);
    }
}

#[tokio::test]
async fn an_endpoint_that_lacks_its_mount_prefix_is_tried_under_it_once() {
    let mounted = |accepted| Script::legacy().path("/mcp/sse").http_sse_at("/messages/", accepted);
    let server = mounted("/mcp/messages/").http();
    assert_works(&connect_with(ServerConfig::sse(server.url())).await).await;
    assert_eq!(server.transcript().refusals(), ["no such path"]);

    let server = mounted("/elsewhere/").http();
    let error = refusal(ServerConfig::sse(server.url())).await;
    assert_says(&error, &[&server.url_of("/messages/"), &server.url_of("/mcp/messages/")]);
}

#[tokio::test]
async fn an_endpoint_on_another_origin_is_refused() {
    let other = Script::legacy().http();
    let server = Script::legacy().http_sse_at(&other.url(), "/messages").http();
    assert_says(&refusal(entry(server.url())).await, &["another origin", &other.url()]);
    assert!(other.transcript().http("POST").is_empty());
}
