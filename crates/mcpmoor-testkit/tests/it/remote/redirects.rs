//! A redirect takes no credential and no call out of its origin, and runs no call twice.

use mcpmoor::{Delivery, ErrorKind};
use mcpmoor_testkit::{HttpRequest, On, Script, Step, eventually};

use super::*;

const CONFIGURED: [&str; 4] = ["authorization", "cookie", "x-api-key", "x-user"];

fn with_credentials(url: String) -> ServerConfig {
    entry(url)
        .header("Authorization", "Bearer top-secret")
        .header("Cookie", "who=top-secret")
        .header("X-Api-Key", "top-secret")
        .identity_header("X-User", "ann")
}

fn requests(server: &HttpServer) -> Vec<HttpRequest> {
    let requests: Vec<_> =
        server.transcript().entries().into_iter().filter_map(|it| it.http).collect();
    assert!(!requests.is_empty());
    requests
}

fn configured_in(request: &HttpRequest) -> Vec<&'static str> {
    CONFIGURED.into_iter().filter(|name| request.header(name).is_some()).collect()
}

#[tokio::test]
async fn a_redirect_while_connecting_keeps_the_headers_in_its_origin_and_is_remembered() {
    for script in transports_and_eras() {
        for status in [301, 302, 307, 308] {
            let redirect = Step::redirect(status, "/mcp/");
            let server = script.clone().path("/mcp/").on(On::any().path("/mcp"), [redirect]).http();
            assert_works(&connect_with(with_credentials(server.url_of("/mcp"))).await).await;
            assert!(requests(&server).iter().all(|request| configured_in(request) == CONFIGURED));
            let calls = server.transcript().calls("add");
            assert_eq!(calls.len(), 1, "{status}");
        }
    }
}

#[tokio::test]
async fn another_origin_sees_no_configured_header_and_keeps_its_session_to_itself() {
    for script in transports_and_eras() {
        for (strict, passed) in [(true, &[][..]), (false, &["x-api-key", "x-user"])] {
            let other = script.clone().http();
            let front = Script::new().on(On::any(), [Step::redirect(307, &other.url())]).http();
            let url = front.url_of("/mcp?key=top-secret");
            let client = connect_with(with_credentials(url).strict_redirect_headers(strict)).await;
            assert_works(&client).await;
            client.close().await;

            for request in requests(&other) {
                assert_eq!(configured_in(&request), passed);
                assert!(!strict || !format!("{request:?}").contains("top-secret"), "{request:?}");
            }
            assert!(requests(&front).iter().all(|it| it.header("mcp-session-id").is_none()));
            assert!(front.transcript().received("tools/call").is_empty());
        }
    }
}

#[tokio::test]
async fn a_login_that_a_redirect_left_behind_is_explained() {
    let other = Script::new().on(On::any(), [Step::status(401)]).http();
    let front = Script::new().on(On::any(), [Step::redirect(307, &other.url())]).http();
    let error = refusal(with_credentials(front.url())).await;
    assert_says(&error, &[&other.url(), "do not follow a redirect"]);
}

#[tokio::test]
async fn a_call_never_follows_a_redirect_to_another_origin() {
    for script in transports_and_eras() {
        for (status, delivery) in [
            (301, Delivery::Unknown),
            (302, Delivery::Unknown),
            (307, Delivery::NotSent),
            (308, Delivery::NotSent),
        ] {
            let other = Script::new().http();
            let redirect = Step::redirect(status, &other.url());
            let server = script.clone().on(On::tool("act"), [redirect]).http();
            let entry = with_credentials(server.url()).strict_redirect_headers(false);
            let client = connect_with(entry).await;
            let error = act(&client).await.unwrap_err();
            assert!(other.transcript().entries().iter().all(|it| it.http.is_none()), "{status}");
            assert_fate(&error, ErrorKind::Http, delivery);
            assert_says(&error, &[&other.url(), "`url`"]);
            assert_works(&client).await;
            assert_eq!(server.transcript().calls("act").len(), 1);
        }
    }
}

#[tokio::test]
async fn a_call_is_posted_again_within_its_origin_only_after_307_or_308() {
    for script in transports_and_eras() {
        for status in [301, 302, 307, 308] {
            // An empty reference leads to the same URL, whatever its path and query.
            let server = script
                .clone()
                .on(On::tool("act").nth(1), [Step::redirect(status, "#again")])
                .on(On::tool("act"), [Step::text("done")])
                .http();
            let outcome = act(&connect_with(with_credentials(server.url())).await).await;
            let calls = server.transcript().calls("act");
            if status < 307 {
                assert_eq!(calls.len(), 1, "{status}");
                assert_fate(&outcome.unwrap_err(), ErrorKind::Http, Delivery::Unknown);
            } else {
                assert_eq!((outcome.unwrap().as_str(), calls.len()), ("done", 2));
                assert_eq!(configured_in(calls[1].http.as_ref().unwrap()), CONFIGURED);
            }
        }
    }
}

#[tokio::test]
async fn a_server_that_moves_in_mid_session_is_found_by_a_new_connection() {
    for status in [301, 302, 307, 308] {
        let other = Script::legacy().http();
        let moved = [Step::redirect(status, &other.url())];
        let server = Script::legacy()
            .on(On::method("initialize").after(1), moved.clone())
            .on(On::method("tools/list").after(1), moved.clone())
            .on(On::method("tools/call"), moved.clone())
            .on(On::method("ping"), moved)
            .http();
        let client = connect(&server).await;
        act(&client).await.unwrap_err();
        eventually("a handshake at the new address", || handshakes(&other) == 1).await;
        assert_works(&client).await;
        assert!(other.transcript().calls("act").is_empty());
    }
}

#[tokio::test]
async fn a_call_that_is_told_to_see_other_is_not_posted_again() {
    let anonymous = r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32020,"message":"no"}}"#;
    for script in transports_and_eras() {
        for result in [Step::status(404), Step::http(400, "application/json", anonymous)] {
            let server = script
                .clone()
                .on(On::tool("act"), [Step::redirect(303, "/result")])
                .on(On::http("GET").path("/result"), [result])
                .http();
            let client = connect(&server).await;
            assert_fate(&act(&client).await.unwrap_err(), ErrorKind::Http, Delivery::Unknown);
            assert_works(&client).await;
            assert_eq!(
                (server.transcript().calls("act").len(), handshakes(&server).max(1)),
                (1, 1)
            );
            assert!(requests(&server).iter().any(|it| it.verb == "GET" && it.path == "/result"));
        }
    }
}

#[tokio::test]
async fn a_result_on_another_origin_is_fetched_with_nothing_of_the_call() {
    let properties = json!({ "account": { "type": "string", "x-mcp-header": "Account" } });
    let tool =
        json!({ "name": "act", "inputSchema": { "type": "object", "properties": properties } });
    for script in transports_and_eras() {
        let other = Script::new().on(On::any(), [Step::status(500)]).http();
        let redirect = Step::redirect(303, &other.url());
        let server = script.tools([tool.clone()]).on(On::tool("act"), [redirect]).http();
        let client = connect_with(with_credentials(server.url())).await;
        let error = client.call("act", json!({ "account": "top-secret" })).await.unwrap_err();
        assert_eq!(error.delivery(), Delivery::Unknown);
        for request in requests(&other) {
            assert!(!format!("{request:?}").contains("top-secret"), "{request:?}");
            let named = ["mcp-name", "mcp-session-id"].map(|name| request.header(name));
            assert_eq!((request.verb.as_str(), named), ("GET", [None, None]));
        }
    }
}

#[tokio::test]
async fn another_origin_is_not_told_where_a_stream_broke() {
    let other = Script::new().on(On::any(), [Step::status(400)]).http();
    let server = Script::legacy()
        .on(On::tool("act"), [Step::event_stream(), Step::raw("id: a\n\n"), Step::Disconnect])
        .on(On::http("GET").header("last-event-id", "a"), [Step::redirect(307, &other.url())])
        .http();
    assert_eq!(act(&connect(&server).await).await.unwrap_err().delivery(), Delivery::Unknown);
    assert_eq!(requests(&other)[0].header("last-event-id"), None);
}

#[tokio::test]
async fn a_load_balancers_cookie_goes_back_to_it_and_nowhere_else() {
    for script in transports_and_eras() {
        let sticky = Step::header("set-cookie", "node=b; Path=/; HttpOnly");
        let other = Script::new()
            .on(On::any(), [Step::header("set-cookie", "x=1"), Step::status(400)])
            .http();
        let server = script
            .on(On::tool("act"), [Step::redirect(303, &other.url())])
            .on(On::any(), [sticky, Step::Reply])
            .http();
        let client = connect(&server).await;
        act(&client).await.unwrap_err();
        assert_works(&client).await;
        assert_eq!(requests(&other)[0].header("cookie"), None);
        assert_eq!(server.transcript().calls("add")[0].header("cookie"), Some("node=b"));
    }
}

#[tokio::test]
async fn a_loop_of_redirects_ends_after_ten() {
    let server = Script::legacy().on(On::tool("act"), [Step::redirect(307, "/mcp")]).http();
    let error = act(&connect(&server).await).await.unwrap_err();
    assert_fate(&error, ErrorKind::Http, Delivery::NotSent);
    assert_eq!(server.transcript().calls("act").len(), 11);
}
