//! Redirects keep a request whole within its origin, and take no credential out of it.

use mcpmoor::{Delivery, ErrorKind};
use mcpmoor_testkit::{HttpRequest, On, Script, Step};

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
async fn a_redirect_within_the_origin_keeps_method_body_and_headers() {
    for script in transports_and_eras() {
        for status in [301, 302, 307, 308] {
            let redirect = Step::redirect(status, "/mcp/");
            let server = script.clone().path("/mcp/").on(On::any().path("/mcp"), [redirect]).http();
            assert_works(&connect_with(with_credentials(server.url_of("/mcp"))).await).await;
            assert!(requests(&server).iter().all(|request| configured_in(request) == CONFIGURED));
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
        }
    }
}

#[tokio::test]
async fn a_redirect_in_mid_session_takes_nothing_along_and_the_error_explains_it() {
    for script in transports() {
        let other = Script::new().on(On::any(), [Step::status(401)]).http();
        let server = script.on(On::tool("act"), [Step::redirect(307, &other.url())]).http();
        let entry = with_credentials(server.url());
        let error = act(&connect_with(entry).await).await.unwrap_err();
        assert_says(&error, &[&other.url(), "do not follow a redirect"]);
        for request in requests(&other) {
            assert_eq!(configured_in(&request), [""; 0]);
            assert_eq!((request.header("mcp-session-id"), request.query.as_str()), (None, ""));
        }
    }
}

#[tokio::test]
async fn a_call_that_is_told_to_see_other_is_not_posted_again() {
    for script in transports_and_eras() {
        let server = script.on(On::tool("act"), [Step::redirect(303, "/result")]).http();
        let error = act(&connect(&server).await).await.unwrap_err();
        assert_ne!(error.delivery(), Delivery::NotSent, "{error}");
        assert_eq!(server.transcript().calls("act").len(), 1);
        assert!(requests(&server).iter().any(|it| it.verb == "GET" && it.path == "/result"));
    }
}

#[tokio::test]
async fn a_load_balancers_cookie_goes_back_to_it_and_nowhere_else() {
    for script in transports_and_eras() {
        let sticky = Step::header("set-cookie", "node=b; Path=/; HttpOnly");
        let other = Script::new()
            .on(On::any(), [Step::header("set-cookie", "x=1"), Step::status(400)])
            .http();
        let server = script
            .on(On::tool("act"), [Step::redirect(307, &other.url())])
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
