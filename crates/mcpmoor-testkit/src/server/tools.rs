//! The built-in tools.

use std::time::Duration;
use std::{env, process};

use serde_json::{Map, Value, json};

use super::Exchange;
use super::usual::{Failure, invalid};

/// Only `echo` and `add` say that they are harmless to repeat.
pub(super) fn built_in() -> Vec<Value> {
    let message = [("method", "string"), ("params?", "object")];
    let harmless = |mut tool: Value| {
        tool["annotations"] = json!({ "readOnlyHint": true, "idempotentHint": true });
        tool
    };
    vec![
        harmless(tool("echo", "Returns the text.", &[("text", "string")])),
        harmless(tool("add", "Adds two integers.", &[("a", "integer"), ("b", "integer")])),
        tool("pid", "Returns the server's process id.", &[]),
        tool("env", "Returns an environment variable.", &[("name", "string")]),
        tool("sleep", "Waits, then returns.", &[("ms", "integer")]),
        tool("fail", "Returns a tool error.", &[("text?", "string")]),
        tool("blob", "Returns a text of the given size.", &[("bytes", "integer")]),
        tool("notify", "Sends a notification to all who listen.", &message),
        tool("ask", "Asks the client and returns its answer.", &message),
    ]
}

/// An argument whose name ends in `?` is optional.
pub(super) fn tool(name: &str, description: &str, arguments: &[(&str, &str)]) -> Value {
    let properties: Map<_, _> = arguments
        .iter()
        .map(|(name, kind)| (name.trim_end_matches('?').into(), json!({ "type": kind })))
        .collect();
    let required: Vec<_> =
        arguments.iter().map(|(name, _)| name).filter(|name| !name.ends_with('?')).collect();
    json!({
        "name": name,
        "description": description,
        "inputSchema": { "type": "object", "properties": properties, "required": required },
    })
}

pub(super) fn text(text: impl Into<String>) -> Value {
    json!({ "content": [{ "type": "text", "text": text.into() }] })
}

pub(super) fn failure(message: &str) -> Value {
    let mut result = text(message);
    result["isError"] = true.into();
    result
}

impl Exchange {
    /// The script's own definition of the tool that is being called.
    pub(super) fn listed_tool(&self) -> Option<Value> {
        let called = |tools: &Vec<Value>| {
            tools.iter().find(|tool| tool["name"] == self.params()["name"]).cloned()
        };
        match self.method() {
            "tools/call" if self.server.script.fixtures => called(&self.server.fixtures.tools()),
            "tools/call" => called(self.server.script.tools.as_ref()?),
            _ => None,
        }
    }

    pub(super) async fn call_tool(&self) -> Result<Value, Failure> {
        let arguments = &self.params()["arguments"];
        let mistyped =
            |name: &str| invalid(format!("argument {name} is missing or of the wrong type"));
        let string = |name| arguments[name].as_str().ok_or_else(|| mistyped(name));
        let integer = |name| arguments[name].as_i64().ok_or_else(|| mistyped(name));
        let size = |name| arguments[name].as_u64().ok_or_else(|| mistyped(name));
        Ok(match self.params()["name"].as_str().unwrap_or_default() {
            "echo" => text(string("text")?),
            "add" => {
                let sum = integer("a")?.saturating_add(integer("b")?);
                let mut result = text(sum.to_string());
                result["structuredContent"] = json!({ "sum": sum });
                result
            }
            "pid" => text(process::id().to_string()),
            "env" => env::var(string("name")?).map_or_else(|_| failure("not set"), text),
            "sleep" => {
                let duration = Duration::from_millis(size("ms")?);
                match tokio::time::timeout(duration, self.until_cancelled()).await {
                    Ok(()) => return Err(Failure::Abandoned),
                    Err(_) => text("slept"),
                }
            }
            "fail" => failure(string("text").unwrap_or("failed")),
            "blob" => text("x".repeat(size("bytes")? as usize)),
            "notify" => {
                self.server.broadcast(string("method")?, &arguments["params"]).await;
                text("sent")
            }
            "ask" => self.ask_in_era(string("method")?, &arguments["params"]).await?,
            _ if self.listed_tool().is_some() => text(arguments.to_string()),
            name => return Err(invalid(format!("unknown tool {name}"))),
        })
    }

    async fn ask_in_era(&self, method: &str, params: &Value) -> Result<Value, Failure> {
        if !self.is_modern() {
            let response = self.ask(method, params.clone()).await?;
            return Ok(match response.get("result") {
                Some(result) => text(result.to_string()),
                None => failure(&response["error"].to_string()),
            });
        }
        let answer = &self.params()["inputResponses"]["question"];
        if !answer.is_null() && self.params()["requestState"] == "asked" {
            return Ok(text(answer.to_string()));
        }
        let params = if params.is_null() { &json!({}) } else { params };
        Ok(json!({
            "resultType": "input_required",
            "requestState": "asked",
            "inputRequests": { "question": { "method": method, "params": params } },
        }))
    }
}
