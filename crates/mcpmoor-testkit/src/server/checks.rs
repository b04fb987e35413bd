//! What a strict server refuses before it looks at the method.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::{Exchange, META_VERSION};
use crate::script::MODERN;

pub(super) const INVALID_REQUEST: i64 = -32600;
pub(super) const METHOD_NOT_FOUND: i64 = -32601;
pub(super) const INVALID_PARAMS: i64 = -32602;
const HEADER_MISMATCH: i64 = -32020;
const UNSUPPORTED_VERSION: i64 = -32022;

/// A JSON-RPC error, and the status that carries it over HTTP.
#[derive(Clone)]
pub(super) struct Refusal {
    pub(super) status: u16,
    pub(super) error: Value,
    pub(super) unknown_session: bool,
}

impl Refusal {
    pub(super) fn new(status: u16, code: i64, message: impl Into<String>) -> Self {
        let error = json!({ "code": code, "message": message.into() });
        Self { status, error, unknown_session: false }
    }

    pub(super) fn reason(&self) -> &str {
        self.error["message"].as_str().unwrap_or_default()
    }
}

fn require(holds: bool, status: u16, code: i64, message: &str) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Refusal::new(status, code, message)) }
}

/// Also finds the session that the exchange belongs to.
pub(super) fn check(exchange: &mut Exchange) -> Result<(), Refusal> {
    route(exchange)?;
    if matches!(exchange.verb(), None | Some("POST")) {
        require(
            exchange.message["jsonrpc"] == "2.0",
            400,
            INVALID_REQUEST,
            "not a JSON-RPC message",
        )?;
    }
    let handshake = exchange.method() == "initialize" && !exchange.is_modern();
    if handshake && exchange.server.script.newest_legacy().is_none() {
        return Err(unsupported(exchange, &exchange.params()["protocolVersion"]));
    }
    if exchange.server.script.http_sse.is_some() && exchange.verb() == Some("POST") {
        let query = exchange.http.as_ref().map(|http| http.query.clone()).unwrap_or_default();
        join_session(exchange, query.strip_prefix("session="))?;
    }
    if exchange.is_modern() { modern(exchange) } else { legacy(exchange) }
}

fn route(exchange: &Exchange) -> Result<(), Refusal> {
    let Some(http) = &exchange.http else { return Ok(()) };
    let script = &exchange.server.script;
    let local = ["host", "origin"].into_iter().filter_map(|name| http.header(name)).all(is_local);
    require(local || !script.fixtures, 403, INVALID_REQUEST, "foreign Host or Origin")?;
    let verbs: &[&str] = match &script.http_sse {
        Some(_) if http.path == script.path => &["GET"],
        Some(endpoint) if http.path == endpoint.accepted => &["POST"],
        None if http.path == script.path && script.newest_legacy().is_none() => &["POST"],
        None if http.path == script.path => &["POST", "GET", "DELETE"],
        _ => return Err(Refusal::new(404, INVALID_REQUEST, "no such path")),
    };
    require(verbs.contains(&http.verb.as_str()), 405, INVALID_REQUEST, "verb not allowed")?;
    let has = |name, media| http.header(name).is_some_and(|value| value.contains(media));
    let acceptable = match http.verb.as_str() {
        "GET" => has("accept", "text/event-stream"),
        "POST" if script.http_sse.is_none() => {
            has("accept", "text/event-stream") && has("accept", "application/json")
        }
        _ => true,
    };
    require(acceptable, 406, INVALID_REQUEST, "a media type is missing from Accept")?;
    let typed = http.verb != "POST" || has("content-type", "application/json");
    require(typed, 415, INVALID_REQUEST, "Content-Type is not application/json")
}

fn is_local(host_or_origin: &str) -> bool {
    let host = host_or_origin.trim_start_matches("http://").split(':').next();
    matches!(host, Some("127.0.0.1" | "localhost"))
}

fn join_session(exchange: &mut Exchange, id: Option<&str>) -> Result<(), Refusal> {
    let id = id.ok_or_else(|| Refusal::new(400, INVALID_REQUEST, "no session id"))?;
    let session = exchange.server.sessions.lock().get(id).cloned();
    exchange.session = session.ok_or_else(|| Refusal {
        unknown_session: true,
        ..Refusal::new(404, INVALID_REQUEST, "session not found")
    })?;
    Ok(())
}

fn legacy(exchange: &mut Exchange) -> Result<(), Refusal> {
    let script = &exchange.server.script;
    let streamable = exchange.http.is_some() && script.http_sse.is_none();
    let sessionless = streamable && !script.sessions;
    let session_id = exchange.header("mcp-session-id").map(String::from);
    if exchange.method() == "initialize" {
        require(session_id.is_none(), 400, INVALID_REQUEST, "initialize names a session")?;
        let params = exchange.params();
        let complete = params["protocolVersion"].is_string()
            && params["capabilities"].is_object()
            && params["clientInfo"]["name"].is_string();
        return require(complete, 200, INVALID_PARAMS, "initialize lacks a required param");
    }
    if streamable && !sessionless {
        join_session(exchange, session_id.as_deref())?;
    }
    let session = exchange.session.lock();
    if streamable {
        let agreed = session.revision.as_deref();
        let fits = match exchange.header("mcp-protocol-version") {
            Some(named) if sessionless => named < MODERN && exchange.server.script.serves(named),
            Some(named) => Some(named) == agreed,
            None => agreed.is_none_or(|agreed| agreed < "2025-06-18"),
        };
        require(fits, 400, INVALID_REQUEST, "MCP-Protocol-Version is not the agreed version")?;
    }
    let in_order =
        sessionless || session.initialized || !exchange.is_request() || exchange.method() == "ping";
    require(in_order, 200, INVALID_PARAMS, "the session is not initialized")
}

fn modern(exchange: &Exchange) -> Result<(), Refusal> {
    if !exchange.is_request() {
        return Ok(());
    }
    let params = exchange.params();
    let version = &params["_meta"][META_VERSION];
    let capabilities = &params["_meta"]["io.modelcontextprotocol/clientCapabilities"];
    let complete = version.is_string() && capabilities.is_object();
    require(complete, 400, INVALID_PARAMS, "_meta lacks a required key")?;
    if exchange.http.is_some() && exchange.server.script.http_sse.is_none() {
        mirrored(exchange, "MCP-Protocol-Version", version)?;
        mirrored(exchange, "Mcp-Method", &exchange.message["method"])?;
        match exchange.method() {
            "tools/call" | "prompts/get" => mirrored(exchange, "Mcp-Name", &params["name"])?,
            "resources/read" => mirrored(exchange, "Mcp-Name", &params["uri"])?,
            "tasks/get" | "tasks/update" | "tasks/cancel" => {
                mirrored(exchange, "Mcp-Name", &params["taskId"])?;
            }
            _ => {}
        }
        if let Some(tool) = exchange.listed_tool() {
            mirrored_arguments(exchange, &tool["inputSchema"], &params["arguments"])?;
        }
    }
    match version.as_str() {
        Some(version) if version >= MODERN && exchange.server.script.serves(version) => Ok(()),
        _ => Err(unsupported(exchange, version)),
    }
}

fn unsupported(exchange: &Exchange, requested: &Value) -> Refusal {
    let mut refusal = Refusal::new(400, UNSUPPORTED_VERSION, "unsupported protocol version");
    refusal.error["data"] =
        json!({ "supported": exchange.server.script.revisions, "requested": requested });
    refusal
}

fn mirrored_arguments(
    exchange: &Exchange,
    schema: &Value,
    arguments: &Value,
) -> Result<(), Refusal> {
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        if let Some(header) = property["x-mcp-header"].as_str() {
            mirrored(exchange, &format!("Mcp-Param-{header}"), &arguments[name])?;
        }
        mirrored_arguments(exchange, property, &arguments[name])?;
    }
    Ok(())
}

/// Requires that a header says what the body says, and is absent where the body is silent.
fn mirrored(exchange: &Exchange, name: &str, value: &Value) -> Result<(), Refusal> {
    let agrees = match (exchange.header(name).map(decode), value) {
        (None, value) => value.is_null(),
        (Some(None), _) | (Some(_), Value::Null) => false,
        (Some(Some(header)), Value::String(text)) => header == *text,
        (Some(Some(header)), Value::Number(number)) => header.parse().ok() == number.as_f64(),
        (Some(Some(header)), other) => header.parse::<Value>().is_ok_and(|header| header == *other),
    };
    require(agrees, 400, HEADER_MISMATCH, &format!("{name} disagrees with the body"))
}

fn decode(header: &str) -> Option<String> {
    match header.strip_prefix("=?base64?").and_then(|rest| rest.strip_suffix("?=")) {
        Some(encoded) => String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok(),
        None => header.is_ascii().then(|| header.into()),
    }
}
