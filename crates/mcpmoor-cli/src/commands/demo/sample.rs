//! The sample server: a harbour office, in as little MCP as will do.

use std::io::{self, Write};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::blocking::blocking;
use crate::failure::{Exit, Result};

/// A slow tool takes this many steps, each long enough to be seen.
const STEPS: u32 = 8;
const STEP: Duration = Duration::from_millis(60);

const TOOLS: &str = r#"[
    {"name": "quote", "description": "Price a stay at the quay.",
     "annotations": {"readOnlyHint": true},
     "inputSchema": {"type": "object", "required": ["metres", "nights"],
        "properties": {"metres": {"type": "number"}, "nights": {"type": "integer"}}}},
    {"name": "find_berth", "description": "Look for a free berth. Read-only.",
     "annotations": {"readOnlyHint": true},
     "inputSchema": {"type": "object", "required": ["metres"],
        "properties": {"metres": {"type": "number"}}}},
    {"name": "book", "description": "Book a berth and charge for it.",
     "inputSchema": {"type": "object", "required": ["berth"],
        "properties": {"berth": {"type": "string"}}}}
]"#;

/// Serves until the end of its input.
pub async fn serve() -> Result<Exit> {
    // An error here means that the client closed the pipe, which is the normal way to stop.
    let _ = blocking(answer_all).await;
    Ok(Exit::Success)
}

fn answer_all() -> io::Result<()> {
    loop {
        let request = receive()?;
        let (Some(id), Some(method)) = (request.get("id"), request["method"].as_str()) else {
            continue;
        };
        let result = match method {
            "initialize" => json!({
                "protocolVersion": "2025-06-18",
                "capabilities": { "tools": {} },
                "serverInfo": { "name": "harbour", "version": env!("CARGO_PKG_VERSION") },
            }),
            "ping" => json!({}),
            "tools/list" => json!({ "tools": serde_json::from_str::<Value>(TOOLS)? }),
            "tools/call" => call(&request["params"])?,
            _ => {
                let error = json!({ "code": -32601, "message": "method not found" });
                send(&json!({ "jsonrpc": "2.0", "id": id, "error": error }))?;
                continue;
            }
        };
        send(&json!({ "jsonrpc": "2.0", "id": id, "result": result }))?;
    }
}

fn call(params: &Value) -> io::Result<Value> {
    let arguments = &params["arguments"];
    let (metres, nights) = (arguments["metres"].as_f64(), arguments["nights"].as_u64());
    let text = match (params["name"].as_str(), metres, nights, arguments["berth"].as_str()) {
        (Some("quote"), Some(metres), Some(nights), _) => {
            Some(format!("{nights} nights for {metres} m: €{:.2}", metres * nights as f64 * 2.5))
        }
        (Some("find_berth"), Some(metres), ..) => {
            work(params, "walking the quay")?;
            Some(format!("berth {} is free", if metres <= 15.0 { "B7" } else { "A1" }))
        }
        (Some("book"), _, _, Some(berth)) => {
            work(params, "charging the card")?;
            Some(format!("berth {berth} is booked"))
        }
        _ => None,
    };
    let words = text.as_deref().unwrap_or("no such tool, or an argument is missing");
    Ok(json!({ "content": [{ "type": "text", "text": words }], "isError": text.is_none() }))
}

/// Simulates slow work and reports progress. It waits for a ping's answer after each step, so that it
/// never runs ahead of a client on a busy machine.
fn work(params: &Value, doing: &str) -> io::Result<()> {
    let Some(token) = params["_meta"].get("progressToken") else { return Ok(()) };
    for step in 1..=STEPS {
        thread::sleep(STEP);
        let progress =
            json!({ "progressToken": token, "progress": step, "total": STEPS, "message": doing });
        send(&json!({ "jsonrpc": "2.0", "method": "notifications/progress", "params": progress }))?;
        send(&json!({ "jsonrpc": "2.0", "id": step, "method": "ping" }))?;
        while receive()?.get("method").is_some() {}
    }
    Ok(())
}

fn receive() -> io::Result<Value> {
    let line = io::stdin().lines().next().ok_or(io::ErrorKind::UnexpectedEof)??;
    Ok(serde_json::from_str(&line).unwrap_or_default())
}

fn send(message: &Value) -> io::Result<()> {
    writeln!(io::stdout(), "{message}")
}
