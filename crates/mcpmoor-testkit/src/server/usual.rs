//! What the well-behaved server answers.

use std::io;

use serde_json::{Value, json};

use super::Exchange;
use super::checks::{INVALID_PARAMS, METHOD_NOT_FOUND, Refusal};
use super::fixtures::TASKS;
use super::outlet::{EVENT_STREAM, header};
use super::session::{Listener, META_SUBSCRIPTION, notification};
use super::steps::merge;
use super::tools;

const GREETING: &str = "test://greeting";
const ITEMS: &str = "test://items/";
const NAMES: [&str; 3] = ["wind", "world", "yard"];

/// Why a request has no result.
pub(super) enum Failure {
    Refused(Refusal),
    /// The client cancelled it or left, and is owed nothing.
    Abandoned,
    /// It ends for now with this `input_required` result.
    Unfinished(Value),
}

impl From<io::Error> for Failure {
    fn from(_: io::Error) -> Self {
        Self::Abandoned
    }
}

pub(super) fn invalid(message: impl Into<String>) -> Failure {
    Failure::Refused(Refusal::new(200, INVALID_PARAMS, message))
}

pub(super) fn unknown_resource(uri: &str, modern: bool) -> Failure {
    let code = if modern { INVALID_PARAMS } else { -32002 };
    let mut refusal = Refusal::new(200, code, format!("unknown resource {uri}"));
    refusal.error["data"] = json!({ "uri": uri });
    Failure::Refused(refusal)
}

impl Exchange {
    pub(super) async fn reply_as_usual(&mut self, patch: &Value) -> io::Result<()> {
        if let Some(refusal) = &self.refusal {
            let answerable = self.is_request() || self.http.is_some();
            return if answerable {
                self.send_error(refusal.status, &refusal.error).await
            } else {
                Ok(())
            };
        }
        match self.verb() {
            Some("GET") => return self.hold_stream().await,
            Some("DELETE") => return self.end_session().await,
            _ if !self.is_request() => return Ok(()),
            _ => {}
        }
        match self.result().await {
            Ok(mut result) | Err(Failure::Unfinished(mut result)) => {
                if self.is_modern() {
                    self.modernize(&mut result);
                }
                merge(&mut result, patch);
                self.send_result(result).await
            }
            Err(Failure::Refused(refusal)) => self.send_error(refusal.status, &refusal.error).await,
            Err(Failure::Abandoned) => {
                self.outlet.begin(200, &[header("content-type", EVENT_STREAM)], &self.style).await
            }
        }
    }

    async fn result(&self) -> Result<Value, Failure> {
        let (script, params, modern) = (&self.server.script, self.params(), self.is_modern());
        if script.fixtures
            && let Some(result) = self.fixture().await?
        {
            return Ok(result);
        }
        Ok(match self.method() {
            "initialize" if !modern => json!({
                "protocolVersion": self.session.lock().revision,
                "capabilities": script.capabilities,
                "serverInfo": server_info(),
            }),
            "server/discover" if modern => {
                let mut capabilities = script.capabilities.clone();
                if script.fixtures {
                    capabilities["extensions"][TASKS] = json!({});
                }
                json!({ "supportedVersions": script.revisions, "capabilities": capabilities })
            }
            "subscriptions/listen" if modern => return Err(self.listen().await),
            "ping" | "logging/setLevel" | "resources/subscribe" | "resources/unsubscribe"
                if !modern =>
            {
                json!({})
            }
            method if method.ends_with("/list") && !params["cursor"].is_null() => {
                return Err(invalid("unknown cursor"));
            }
            "tools/list" => {
                json!({ "tools": script.tools.clone().unwrap_or_else(tools::built_in) })
            }
            "tools/call" => self.call_tool().await?,
            "resources/list" => {
                json!({ "resources": [{ "uri": GREETING, "name": "greeting", "mimeType": "text/plain" }] })
            }
            "resources/templates/list" => {
                json!({ "resourceTemplates": [{ "uriTemplate": format!("{ITEMS}{{id}}"), "name": "item" }] })
            }
            "resources/read" => read(params["uri"].as_str().unwrap_or_default(), modern)?,
            "prompts/list" => json!({ "prompts": [{
                "name": "greet",
                "description": "Asks for a greeting.",
                "arguments": [{ "name": "name", "required": true }],
            }] }),
            "prompts/get" => prompt(params)?,
            "completion/complete" => {
                let typed = params["argument"]["value"].as_str().unwrap_or_default();
                let values: Vec<_> = NAMES.iter().filter(|name| name.starts_with(typed)).collect();
                json!({ "completion": { "values": values } })
            }
            method => {
                let status = if modern { 404 } else { 200 };
                let message = format!("unknown method {method}");
                return Err(Failure::Refused(Refusal::new(status, METHOD_NOT_FOUND, message)));
            }
        })
    }

    fn modernize(&self, result: &mut Value) {
        if result["resultType"].is_null() {
            result["resultType"] = "complete".into();
        }
        result["_meta"]["io.modelcontextprotocol/serverInfo"] = server_info();
        let method = self.method();
        if method.ends_with("/list") || matches!(method, "server/discover" | "resources/read") {
            merge(result, &json!({ "ttlMs": 0, "cacheScope": "private" }));
        }
    }

    async fn listen(&self) -> Failure {
        let filter = &self.params()["notifications"];
        if !filter.is_object() {
            return invalid("listen needs a filter");
        }
        // Listening comes first, so that nothing after the acknowledgement can be missed.
        self.server.listeners.lock().push(Listener {
            id: self.id().clone(),
            filter: filter.clone(),
            outlet: self.outlet.clone(),
            cancelled: self.cancelled.clone(),
        });
        let params = json!({ "notifications": filter, "_meta": { META_SUBSCRIPTION: self.id() } });
        let acknowledgement = notification("notifications/subscriptions/acknowledged", params);
        if self.send_aside(&acknowledgement).await.is_ok() {
            self.until_cancelled().await;
        }
        Failure::Abandoned
    }

    /// Serves a GET: the standing stream, which on HTTP+SSE is also the session.
    async fn hold_stream(&mut self) -> io::Result<()> {
        let resumed = self.header("last-event-id");
        if let Some(rest) = resumed.and_then(|id| self.server.fixtures.unsent.lock().remove(id)) {
            self.outlet.begin(200, &[header("content-type", EVENT_STREAM)], &self.style).await?;
            return self.outlet.raw(rest.as_bytes(), &self.style).await;
        }
        let mut opening = String::from(": open\n\n");
        let mut own_session = None;
        if let Some(endpoint) = &self.server.script.http_sse {
            let (id, session) = self.server.open_session();
            opening = format!("event: endpoint\ndata: {}?session={id}\n\n", endpoint.announced);
            self.session = session;
            own_session = Some(id);
        }
        self.session.lock().stream = Some(self.outlet.clone());
        self.outlet.begin(200, &[header("content-type", EVENT_STREAM)], &self.style).await?;
        self.outlet.raw(opening.as_bytes(), &self.style).await?;
        self.until_cancelled().await;
        if let Some(id) = own_session {
            self.server.sessions.lock().remove(&id);
        }
        Ok(())
    }

    async fn end_session(&self) -> io::Result<()> {
        self.server.sessions.lock().remove(self.header("mcp-session-id").unwrap_or_default());
        let stream = self.session.lock().stream.take();
        if let Some(stream) = stream {
            let _ = stream.finish().await;
        }
        self.outlet.begin(200, &[], &self.style).await
    }
}

fn server_info() -> Value {
    json!({ "name": "scripted-server", "version": "1.0.0" })
}

fn read(uri: &str, modern: bool) -> Result<Value, Failure> {
    let text = match uri.strip_prefix(ITEMS) {
        Some(id) => format!("item {id}"),
        None if uri == GREETING => "hello".into(),
        None => return Err(unknown_resource(uri, modern)),
    };
    Ok(json!({ "contents": [{ "uri": uri, "mimeType": "text/plain", "text": text }] }))
}

fn prompt(params: &Value) -> Result<Value, Failure> {
    if params["name"] != "greet" {
        return Err(invalid(format!("unknown prompt {}", params["name"])));
    }
    let name = params["arguments"]["name"].as_str().ok_or_else(|| invalid("greet needs a name"))?;
    let content = json!({ "type": "text", "text": format!("Say hello to {name}.") });
    Ok(json!({ "messages": [{ "role": "user", "content": content }] }))
}
