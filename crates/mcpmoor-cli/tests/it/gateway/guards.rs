//! Who gets in, and what is refused.

use std::net::TcpListener;
use std::time::Duration;
use std::{fs, thread};

use mcpmoor::{Access, Config, Gateway, Host, ServerConfig};
use mcpmoor_testkit::{On, Sandbox, Script, Step, eventually_blocking};
use serde_json::json;

use super::rig::{Client, Gate, HTTP, JSON, LEGACY, MODERN, http, initialize, text};

#[test]
fn the_token_host_and_origin_are_checked_and_the_token_stays_here() {
    let server = Script::legacy().http();
    let gate = Gate::start(json!({ "s": { "url": server.url() } }), &["s", "--http", "0"]);
    let file = gate.sandbox.home().join("gateway-token");
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&file.metadata().unwrap()) & 0o777, 0o600);
    let token = fs::read_to_string(file).unwrap();
    let bearer = format!("Bearer {}", token.trim());
    let good = ("authorization", &*bearer);
    for (headers, status) in [
        (&[JSON][..], 401),
        (&[JSON, ("authorization", &bearer[..bearer.len() - 1])], 401),
        (&[JSON, good, ("host", "example.com")], 403),
        (&[JSON, good, ("origin", "https://example.com")], 403),
        (&[good, ("content-type", "text/plain")], 415),
        (&[JSON, good, ("origin", "http://localhost:3000")], 200),
    ] {
        assert_eq!(
            http(gate.port, "POST /mcp", headers, &initialize(LEGACY)).status,
            status,
            "{headers:?}"
        );
    }
    assert_eq!(http(gate.port, "GET /metrics", &[], "").status, 401);
    assert_eq!(
        http(gate.port, "GET /healthz", &[], "").json(),
        json!({ "status": "ok", "servers": 1, "ready": 1 })
    );
    assert!(!format!("{:?}", server.transcript().entries()).contains(token.trim()));
}

#[test]
fn a_bad_line_is_refused_and_the_connection_goes_on() {
    let mut gate = Gate::start(json!({}), &[]);
    let mut client = gate.client(LEGACY);
    let ping =
        |params: &str| format!(r#"{{"jsonrpc":"2.0","id":"x","method":"ping","params":{params}}}"#);
    for (line, id, code) in [
        ("{".to_owned(), json!(null), -32700),
        ("[]".to_owned(), json!(null), -32600),
        (r#"{"id":1,"method":"ping"}"#.to_owned(), json!(1), -32600),
        (r#"{"jsonrpc":"2.0","id":null,"method":"ping"}"#.to_owned(), json!(null), -32600),
        (ping("[]"), json!("x"), -32602),
        (
            ping(&format!(r#"{{"a":{}{}}}"#, "[".repeat(100_000), "]".repeat(100_000))),
            json!("x"),
            -32600,
        ),
        (ping(&format!(r#"{{"a":"{}"}}"#, "x".repeat(33 << 20))), json!("x"), -32600),
    ] {
        client.write(&line);
        let reply = client.next();
        assert_eq!((&reply["id"], &reply["error"]["code"]), (&id, &json!(code)), "{reply}");
    }
    assert_eq!(client.request("ping", json!({}))["result"], json!({}));
}

#[test]
fn a_stateless_request_must_agree_with_its_headers_whose_trace_context_goes_on() {
    let schema = json!({ "type": "object", "properties": { "r": { "type": "string", "x-mcp-header": "R" } } });
    let server = Script::legacy().tools([json!({ "name": "t", "inputSchema": schema })]).stdio();
    let mut gate = Gate::start(json!({ "s": server.entry() }), &HTTP);
    let params =
        json!({ "name": "s__t", "arguments": { "r": "é" }, "_meta": gate.client(MODERN).meta });
    let body =
        json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params }).to_string();
    let good = [
        JSON,
        ("traceparent", "00-ab-cd-01"),
        ("mcp-protocol-version", MODERN),
        ("mcp-method", "tools/call"),
        ("mcp-name", "s__t"),
        ("mcp-param-r", "=?base64?w6k=?="),
    ];
    for spoilt in 2..good.len() {
        let mut headers = good;
        headers[spoilt].1 = "other";
        let response = http(gate.port, "POST /mcp", &headers, &body);
        assert_eq!(
            (response.status, response.json()["error"]["code"].take()),
            (400, json!(-32020))
        );
    }
    let response = http(gate.port, "POST /mcp", &good, &body);
    assert!(response.status == 200 && response.head.contains("application/json"));
    assert_eq!(server.transcript().calls("t")[0].params()["_meta"]["traceparent"], "00-ab-cd-01");
    assert_eq!(http(gate.port, "GET /mcp", &[], "").status, 405);
}

#[test]
fn the_librarys_limits_hold_and_an_idle_session_expires() {
    let (files, server) =
        (Sandbox::new(), Script::new().on(On::tool("pid"), [Step::UntilCancelled]).http());
    let mut config = Config::new();
    config.insert("s", ServerConfig::http(server.url()));
    let builder = Gateway::builder(config).host(Host::new().home(files.home()));
    let builder = builder
        .max_sessions(2)
        .max_requests(1)
        .max_message_bytes(1000)
        .session_timeout(Duration::from_secs(3));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async { builder.start()?.serve_http(listener, Access::open()).await })
    });
    let mut busy = Client::http(port, LEGACY);
    let id = busy.begin("tools/call", json!({ "name": "s__pid" }));
    server.transcript().wait_for_blocking("tools/call");
    assert_eq!(busy.request("ping", json!({}))["error"]["data"]["delivery"], "not_sent");
    assert_eq!(http(port, "POST /mcp", &[JSON], &" ".repeat(1001)).status, 413);

    let idle = Client::http(port, LEGACY);
    let open = || http(port, "POST /mcp", &[JSON], &initialize(LEGACY)).status;
    assert_eq!(open(), 503);
    eventually_blocking("room for a session", || open() == 200);
    assert_eq!(
        http(port, "GET /mcp", &[("mcp-session-id", &idle.session.unwrap())], "").status,
        404
    );
    busy.cancel(id);
    server.transcript().wait_for_blocking("notifications/cancelled");
    assert_eq!(text(&busy.call("s__echo", json!({ "text": "on" }))), "on");
    let session = [("mcp-session-id", busy.session.as_deref().unwrap())];
    assert_eq!([(); 2].map(|()| http(port, "DELETE /mcp", &session, "").status), [200, 404]);
}

/// Elsewhere the system's own limit may be as low as the standard library's.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_crowd_that_connects_while_the_gateway_is_busy_finds_room_in_the_queue() {
    use futures_util::FutureExt;

    let files = Sandbox::new();
    let gateway =
        Gateway::builder(Config::new()).host(Host::new().home(files.home())).start().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let mut serving = Box::pin(gateway.serve_http(listener, Access::open()));
    assert!((&mut serving).now_or_never().is_none());

    // It is never polled again, so it accepts none of them.
    let connect = |_| std::net::TcpStream::connect_timeout(&address, mcpmoor_testkit::PATIENCE);
    (0..300).map(connect).collect::<Result<Vec<_>, _>>().unwrap();
}
