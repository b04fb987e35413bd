//! What a scripted server does, as plain data that can be handed to another process.

mod step;
mod trigger;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use step::{Data, Step};
pub(crate) use trigger::Occasion;
pub use trigger::On;

/// Every published revision, oldest first.
pub const REVISIONS: [&str; 5] = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", MODERN];

/// The first revision without a handshake. Revisions are dates, so they compare as text.
pub(crate) const MODERN: &str = "2026-07-28";

/// A server's whole behaviour. See the [crate's documentation](crate) for an example.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct Script {
    pub(crate) revisions: Vec<String>,
    pub(crate) capabilities: Value,
    pub(crate) tools: Option<Vec<Value>>,
    pub(crate) fixtures: bool,
    pub(crate) path: String,
    pub(crate) sse_replies: bool,
    pub(crate) sessions: bool,
    pub(crate) http_sse: Option<Endpoint>,
    pub(crate) before_each: Vec<Step>,
    pub(crate) rules: Vec<Rule>,
    pub(crate) transcript: Option<PathBuf>,
}

/// Where clients of the HTTP+SSE transport are told to POST, and where they really must.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Endpoint {
    pub(crate) announced: String,
    pub(crate) accepted: String,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Rule {
    pub(crate) on: On,
    pub(crate) steps: Vec<Step>,
}

impl Default for Script {
    fn default() -> Self {
        Self {
            revisions: REVISIONS.map(String::from).into(),
            capabilities: json!({
                "tools": { "listChanged": true },
                "prompts": { "listChanged": true },
                "resources": { "listChanged": true, "subscribe": true },
                "completions": {},
                "logging": {},
            }),
            tools: None,
            fixtures: false,
            path: "/mcp".into(),
            sse_replies: false,
            sessions: true,
            http_sse: None,
            before_each: Vec::new(),
            rules: Vec::new(),
            transcript: None,
        }
    }
}

impl Script {
    /// A server of both eras.
    pub fn new() -> Self {
        Self::default()
    }

    /// A server of the four revisions that have a handshake.
    pub fn legacy() -> Self {
        Self::speaking(REVISIONS.into_iter().filter(|revision| *revision < MODERN))
    }

    /// A server of 2026-07-28 alone.
    pub fn modern() -> Self {
        Self::speaking([MODERN])
    }

    /// A server of exactly these revisions.
    pub fn speaking<'a>(revisions: impl IntoIterator<Item = &'a str>) -> Self {
        Self { revisions: revisions.into_iter().map(String::from).collect(), ..Self::default() }
    }

    /// Adds a rule. Of the rules that are due, the one added first replaces the usual reply.
    pub fn on(mut self, on: On, steps: impl IntoIterator<Item = Step>) -> Self {
        self.rules.push(Rule { on, steps: steps.into_iter().collect() });
        self
    }

    /// Takes these steps ahead of every reply, usual or scripted. It suits [`Step::frame`],
    /// [`Step::Chunks`] and noise.
    pub fn before_each(mut self, steps: impl IntoIterator<Item = Step>) -> Self {
        self.before_each.extend(steps);
        self
    }

    /// Advertises these capabilities instead of all.
    pub fn capabilities(self, capabilities: Value) -> Self {
        Self { capabilities, ..self }
    }

    /// Lists these tools, exactly as given, instead of the built-in ones, which can still be
    /// called. Calling a listed tool returns its arguments as JSON text.
    pub fn tools(self, tools: impl IntoIterator<Item = Value>) -> Self {
        Self { tools: Some(tools.into_iter().collect()), ..self }
    }

    /// Offers what the official conformance suite expects, instead of the built-in tools, prompts
    /// and resources. Over HTTP it also refuses a foreign `Host` or `Origin`.
    pub fn fixtures(self) -> Self {
        Self { fixtures: true, ..self }
    }

    /// Serves HTTP at this path instead of `/mcp`.
    pub fn path(self, path: &str) -> Self {
        Self { path: path.into(), ..self }
    }

    /// Answers every POSTed request with an event stream. Otherwise a reply is a JSON body, unless
    /// a notification or a question comes before it.
    pub fn sse_replies(self) -> Self {
        Self { sse_replies: true, ..self }
    }

    /// Issues no `Mcp-Session-Id`.
    pub fn without_sessions(self) -> Self {
        Self { sessions: false, ..self }
    }

    /// Speaks the older HTTP+SSE transport instead of Streamable HTTP.
    pub fn http_sse(self) -> Self {
        self.http_sse_at("/messages", "/messages")
    }

    /// Speaks HTTP+SSE, announcing one endpoint and accepting POSTs at a path that may differ.
    pub fn http_sse_at(self, announced: &str, accepted: &str) -> Self {
        let endpoint = Endpoint { announced: announced.into(), accepted: accepted.into() };
        Self { http_sse: Some(endpoint), ..self }
    }
}

impl Script {
    pub(crate) fn serves(&self, revision: &str) -> bool {
        self.revisions.iter().any(|served| served == revision)
    }

    pub(crate) fn serves_modern(&self) -> bool {
        self.revisions.iter().any(|served| served.as_str() >= MODERN)
    }

    pub(crate) fn newest_legacy(&self) -> Option<&str> {
        self.revisions.iter().map(String::as_str).filter(|served| *served < MODERN).max()
    }
}
