//! When a rule applies.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::transcript::HttpRequest;

/// The occasions on which a rule applies: every time, unless a method such as [`On::nth`] says less.
///
/// A request that the strict server refuses (for a forgotten session, say) never reaches its
/// method, so rules that name a method or tool neither apply to it nor count it. The openers,
/// `initialize` and `server/discover`, are exempt, so that their refusal can be scripted.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct On {
    start: bool,
    unknown_session: bool,
    method: Option<String>,
    params: Option<Value>,
    verb: Option<String>,
    path: Option<String>,
    headers: Vec<(String, Option<String>)>,
    skip: u64,
    take: Option<u64>,
    pub(crate) across_restarts: bool,
}

/// Something that happened to the server.
pub(crate) enum Occasion<'a> {
    Start,
    Arrival {
        message: &'a Value,
        http: Option<&'a HttpRequest>,
        refused: bool,
        unknown_session: bool,
    },
}

impl On {
    /// Every message and HTTP request.
    pub fn any() -> Self {
        Self::default()
    }

    /// The server's start. It reads nothing until the steps are done.
    pub fn start() -> Self {
        Self { start: true, ..Self::default() }
    }

    /// A request or notification.
    pub fn method(method: &str) -> Self {
        Self { method: Some(method.into()), ..Self::default() }
    }

    /// A call of this tool, listed or not.
    pub fn tool(name: &str) -> Self {
        Self::method("tools/call").params(json!({ "name": name }))
    }

    /// An HTTP request with this verb.
    pub fn http(verb: &str) -> Self {
        Self { verb: Some(verb.into()), ..Self::default() }
    }

    /// An HTTP request that names a session which the server does not know.
    pub fn unknown_session() -> Self {
        Self { unknown_session: true, ..Self::default() }
    }

    /// Only when the params include these, at any depth. `null` stands for an absent member.
    pub fn params(mut self, params: Value) -> Self {
        match (&mut self.params, params) {
            (Some(Value::Object(known)), Value::Object(more)) => known.extend(more),
            (slot, params) => *slot = Some(params),
        }
        self
    }

    /// Only for the page behind this cursor.
    pub fn cursor(self, cursor: &str) -> Self {
        self.params(json!({ "cursor": cursor }))
    }

    /// Only at this HTTP path.
    pub fn path(self, path: &str) -> Self {
        Self { path: Some(path.into()), ..self }
    }

    /// Only when the HTTP header has this value.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), Some(value.into())));
        self
    }

    /// Only when the HTTP header is absent.
    pub fn without_header(mut self, name: &str) -> Self {
        self.headers.push((name.into(), None));
        self
    }

    /// Only the `n`th time, counting from 1.
    pub fn nth(self, n: u64) -> Self {
        self.after(n.checked_sub(1).expect("occasions are counted from 1")).first(1)
    }

    /// Only the first `n` times.
    pub fn first(self, n: u64) -> Self {
        Self { take: Some(n), ..self }
    }

    /// Only once it has happened `n` times.
    pub fn after(self, n: u64) -> Self {
        Self { skip: n, ..self }
    }

    /// Counts over all of the server's lives, instead of anew in each.
    pub fn across_restarts(self) -> Self {
        Self { across_restarts: true, ..self }
    }

    pub(crate) fn is_due(&self, count: u64) -> bool {
        count > self.skip && self.take.is_none_or(|take| count - self.skip <= take)
    }

    pub(crate) fn matches(&self, occasion: &Occasion<'_>) -> bool {
        let &Occasion::Arrival { message, http, refused, unknown_session } = occasion else {
            return self.start;
        };
        let reaches = |method: &str| {
            message["method"] == method
                && (!refused || matches!(method, "initialize" | "server/discover"))
        };
        !self.start
            && (unknown_session || !self.unknown_session)
            && self.method.as_deref().is_none_or(reaches)
            && self.params.as_ref().is_none_or(|params| includes(&message["params"], params))
            && self.verb.as_ref().is_none_or(|verb| http.is_some_and(|http| http.verb == *verb))
            && self.path.as_ref().is_none_or(|path| http.is_some_and(|http| http.path == *path))
            && self
                .headers
                .iter()
                .all(|(name, value)| http.and_then(|http| http.header(name)) == value.as_deref())
    }
}

fn includes(whole: &Value, part: &Value) -> bool {
    match part {
        Value::Object(members) => members.iter().all(|(key, value)| includes(&whole[key], value)),
        _ => whole == part,
    }
}
