//! Requests from servers, answered by one set of handlers in both eras and on every transport.

mod limits;
mod listening;
mod questions;
mod real;
mod tasks;

use std::any::Any;

use mcpmoor::{Client, ElicitationReply, Handlers, Result, Root, SamplingReply, ServerConfig};
use mcpmoor_testkit::{Script, Transcript};
use serde_json::{Value, json};

use crate::support::{Home, local};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Way {
    Stdio,
    Http,
    Sse,
    StatelessStdio,
    StatelessHttp,
}

impl Way {
    const ALL: [Self; 5] =
        [Self::Stdio, Self::Http, Self::Sse, Self::StatelessStdio, Self::StatelessHttp];
    const STATELESS: [Self; 2] = [Self::StatelessStdio, Self::StatelessHttp];

    fn script(self) -> Script {
        if Self::STATELESS.contains(&self) { Script::modern() } else { Script::legacy() }
    }
}

/// A connected client, and what its server has seen.
struct Pair {
    client: Client,
    transcript: Transcript,
    _keep: Box<dyn Any>,
}

impl Pair {
    async fn new(way: Way, handlers: Handlers) -> Self {
        Self::with(way, way.script(), handlers, |entry| entry).await
    }

    async fn with(
        way: Way,
        script: Script,
        handlers: Handlers,
        adjust: impl FnOnce(ServerConfig) -> ServerConfig,
    ) -> Self {
        let (entry, transcript, server): (_, _, Box<dyn Any>) = match way {
            Way::Stdio | Way::StatelessStdio => {
                let server = script.stdio();
                (local(&server), server.transcript().clone(), Box::new(server))
            }
            Way::Http | Way::StatelessHttp | Way::Sse => {
                let server = if way == Way::Sse { script.http_sse() } else { script }.http();
                (ServerConfig::http(server.url()), server.transcript().clone(), Box::new(server))
            }
        };
        let mut home = Home::new();
        home.host = home.host.handlers(handlers);
        let client = home.connect(adjust(entry)).await.unwrap();
        Self { client, transcript, _keep: Box::new((server, home)) }
    }

    /// Has the server ask, and returns the answer that it got, or the words of the refusal.
    async fn ask(&self, method: &str, params: Value) -> Result<Value, String> {
        answer_of(self.client.call("ask", json!({ "method": method, "params": params })).await)
    }
}

fn answer_of(outcome: Result<mcpmoor::ToolResult>) -> Result<Value, String> {
    match outcome {
        Ok(result) if result.is_error() => Err(result.text()),
        Ok(result) => Ok(serde_json::from_str(&result.text()).unwrap()),
        Err(error) => Err(error.to_string()),
    }
}

/// The same handlers for every test, scripted or real.
fn obliging() -> Handlers {
    Handlers::new()
        .elicitation(|_| async { ElicitationReply::accept(json!({ "name": "Ada" })) })
        .sampling(|request| async move {
            let asked = request.messages().last().unwrap().text();
            Ok(SamplingReply::text(
                "small-1",
                &format!("{} tokens on {asked}", request.max_tokens()),
            ))
        })
        .roots(|server| async { Ok(vec![Root::new("file:///srv/project").named(server)]) })
}

fn form() -> Value {
    json!({ "message": "Who?", "requestedSchema": { "type": "object", "properties": {
        "name": { "type": "string", "default": "nobody" },
        "age": { "type": "integer", "default": 30 },
        "town": { "type": "string" },
    } } })
}

fn completion(max_tokens: u64) -> Value {
    json!({ "messages": [{ "role": "user", "content": { "type": "text", "text": "rain" } }], "maxTokens": max_tokens })
}

const ELICIT: &str = "elicitation/create";
const SAMPLE: &str = "sampling/createMessage";
