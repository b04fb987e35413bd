use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use mcpmoor_testkit::{Event, On, Script, Step, eventually_blocking};
use serde_json::{Value, json};

use super::{call, initialize, initialized, modern};

pub(super) fn send(
    port: u16,
    verb_and_path: &str,
    headers: &str,
    body: &str,
) -> BufReader<TcpStream> {
    let mut socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
    let request = format!(
        "{verb_and_path} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nConnection: close\r\n\
         Accept: application/json, text/event-stream\r\nContent-Type: application/json\r\n\
         Content-Length: {}\r\n{headers}\r\n{body}",
        body.len()
    );
    socket.write_all(request.as_bytes()).unwrap();
    BufReader::new(socket)
}

/// The whole response, head and body.
pub(super) fn fetch(port: u16, verb_and_path: &str, headers: &str, body: &str) -> String {
    let mut response = String::new();
    send(port, verb_and_path, headers, body).read_to_string(&mut response).unwrap();
    response
}

fn post(port: u16, headers: &str, message: &Value) -> String {
    fetch(port, "POST /mcp", headers, &message.to_string())
}

fn status(response: &str) -> &str {
    response.split(' ').nth(1).unwrap_or("none")
}

pub(super) fn line_with(stream: &mut BufReader<TcpStream>, text: &str) -> String {
    stream.lines().map(Result::unwrap).find(|line| line.contains(text)).unwrap()
}

/// Returns the headers that the session's requests need.
fn open_session(port: u16) -> String {
    let response = post(port, "", &initialize("2025-11-25"));
    let id = response.lines().find(|line| line.starts_with("mcp-session-id")).unwrap();
    let headers = format!("{id}\r\nMCP-Protocol-Version: 2025-11-25\r\n");
    assert_eq!(status(&post(port, &headers, &initialized())), "202");
    headers
}

fn modern_headers(tool: &str) -> String {
    format!("MCP-Protocol-Version: 2026-07-28\r\nMcp-Method: tools/call\r\nMcp-Name: {tool}\r\n")
}

#[test]
fn a_session_is_required_and_is_lost_in_a_restart() {
    for mut server in [Script::legacy().http(), Script::legacy().http_process()] {
        let (port, pid) = (server.port(), call(1, "pid", json!({})));
        let session = open_session(port);
        assert_eq!(status(&post(port, &session, &pid)), "200");
        assert_eq!(status(&post(port, "", &pid)), "400");
        assert_eq!(status(&post(port, &session.replace("2025-11-25", "2025-06-18"), &pid)), "400");

        server.stop();
        TcpStream::connect(("127.0.0.1", port)).unwrap_err();
        server.restart();
        assert_eq!(status(&post(port, &session, &pid)), "404");
        assert_eq!(server.transcript().starts().len(), 2);
    }
}

#[test]
fn a_refused_call_does_not_reach_its_rule() {
    let server = Script::legacy()
        .on(On::tool("pid"), [Step::ForgetSessions, Step::Reply])
        .on(On::unknown_session(), [Step::http(401, "text/plain", "Session not found")])
        .http();
    let session = open_session(server.port());
    assert_eq!(status(&post(server.port(), &session, &call(1, "pid", json!({})))), "200");
    assert_eq!(status(&post(server.port(), &session, &call(2, "pid", json!({})))), "401");
}

#[test]
fn the_standing_stream_carries_broadcasts_until_the_session_is_deleted() {
    let server = Script::legacy().http();
    let session = open_session(server.port());
    let mut stream = send(server.port(), "GET /mcp", &session, "");
    line_with(&mut stream, "text/event-stream");
    post(server.port(), &session, &call(1, "notify", json!({ "method": "news" })));
    assert_eq!(line_with(&mut stream, "data:"), r#"data: {"jsonrpc":"2.0","method":"news"}"#);

    assert_eq!(status(&fetch(server.port(), "DELETE /mcp", &session, "")), "200");
    assert_eq!(status(&fetch(server.port(), "GET /mcp", &session, "")), "404");
}

#[test]
fn modern_headers_must_mirror_the_body() {
    let region = json!({ "type": "string", "x-mcp-header": "Region" });
    let tool = json!({ "name": "ship", "inputSchema": { "type": "object", "properties": { "region": region } } });
    let server = Script::modern().tools([tool]).http();
    let ship = modern(call(1, "ship", json!({ "region": "é" })));
    let right = modern_headers("ship") + "Mcp-Param-Region: =?base64?w6k=?=\r\n";

    assert_eq!(status(&post(server.port(), &right, &ship)), "200");
    for wrong in [
        modern_headers("ship"),
        right.replace("ship", "other"),
        right.replace("=?base64?w6k=?=", "é"),
    ] {
        let response = post(server.port(), &wrong, &ship);
        assert!(status(&response) == "400" && response.contains("-32020"), "{response}");
    }
}

#[test]
fn a_response_can_be_dropped_cut_short_or_left_by_the_client() {
    let server = Script::modern()
        .on(On::tool("pid").nth(1), [Step::Disconnect])
        .on(On::tool("pid").nth(2), [Step::event_stream(), Step::Disconnect])
        .on(On::tool("pid").nth(3), [Step::event_stream()])
        .on(On::tool("pid").nth(4), [])
        .http();
    let (headers, pid) = (modern_headers("pid"), modern(call(1, "pid", json!({}))));
    assert_eq!(post(server.port(), &headers, &pid), "");
    assert!(post(server.port(), &headers, &pid).ends_with("chunked\r\n\r\n"));
    assert!(post(server.port(), &headers, &pid).ends_with("\r\n0\r\n\r\n"));

    drop(send(server.port(), "POST /mcp", &headers, &pid.to_string()));
    eventually_blocking("the server to see the client leave", || {
        server.transcript().entries().iter().any(|entry| entry.event == Event::Closed)
    });
}

#[test]
fn the_older_transport_answers_on_its_stream() {
    let server =
        Script::legacy().path("/mcp/sse").http_sse_at("/messages/", "/mcp/messages/").http();
    let mut stream = send(server.port(), "GET /mcp/sse", "", "");
    let endpoint = line_with(&mut stream, "data:").replace("data: ", "");
    let hello = initialize("2024-11-05").to_string();

    assert_eq!(status(&fetch(server.port(), "POST /mcp/sse", "", &hello)), "405");
    assert_eq!(status(&fetch(server.port(), &format!("POST {endpoint}"), "", &hello)), "404");
    assert_eq!(status(&fetch(server.port(), &format!("POST /mcp{endpoint}"), "", &hello)), "202");
    assert!(line_with(&mut stream, "data:").contains(r#""protocolVersion":"2024-11-05""#));
}
