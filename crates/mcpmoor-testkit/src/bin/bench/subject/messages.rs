//! What a client of the handshake era sends.

use serde_json::{Value, json};

/// The argument of every call, which the reply of an echo tool must hold.
pub const ECHOED: &str = r#""text":"hello""#;

/// The two messages of a handshake. The id of the first is 0.
pub fn handshake() -> [Value; 2] {
    let client = json!({ "name": "bench", "version": "1.0.0" });
    let params =
        json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client });
    [
        json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params }),
        json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }),
    ]
}

pub fn list(id: u64) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/list","params":{{}}}}"#)
}

pub fn call(id: u64, tool: &str) -> String {
    format!(
        r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"{tool}","arguments":{{{ECHOED}}}}}}}"#
    )
}
