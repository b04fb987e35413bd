//! The things that a rule can do.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// One action of a rule. Steps run in order, while other requests are being served.
///
/// A request gets no answer unless a step gives one. An HTTP response that has begun ends with the
/// last step, so put [`Step::Silence`] last to hold it open.
///
/// In messages and raw bytes, `$ID` stands for the request's id and `$TOKEN` for its progress
/// token, both as JSON. Quotes directly around either are dropped, so they also work in `json!`.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    /// Does what the well-behaved server would.
    Reply,
    /// Like `Reply`, with this JSON merge patch applied to the result: `null` removes a member.
    Patched(Value),
    /// Answers with exactly this result.
    Result(Value),
    /// Answers with exactly this error object.
    Error(Value),
    /// Sends these bytes, valid or not, framed as one message.
    Message(Data),
    /// Writes these bytes with no framing, to stdout or the HTTP body.
    Raw(Data),
    /// Writes this many bytes of `x` with no framing. `None` never ends.
    Filler(Option<u64>),
    /// Frames later messages with this template of `$MESSAGE` and its `$LENGTH`.
    Frame(String),
    /// Splits later writes into pieces of this size, with a short pause after each.
    Chunks(usize),
    /// Writes to stderr, adding no newline.
    Stderr(Data),

    /// Reports progress, `by` further than the last report, if the request has a progress token.
    Progress { by: u64, total: Option<u64>, message: Option<String> },
    /// Sends a notification ahead of the reply, on the same stream.
    Notify { method: String, params: Value },
    /// Sends a notification on every standing stream (on stdio, stdout after a handshake) and to
    /// every `subscriptions/listen` that asked for it. Resource updates go to subscribers only.
    Broadcast { method: String, params: Value },
    /// Sends the client a request and waits for the answer, which goes into the transcript.
    Ask { method: String, params: Value },

    /// Waits for this many milliseconds.
    Delay(u64),
    /// Waits until the client cancels this request.
    UntilCancelled,
    /// Waits until this file exists, so that the test chooses the moment.
    UntilFile(PathBuf),
    /// Waits for ever.
    Silence,
    /// Takes these steps this many times.
    Repeat(u64, Vec<Step>),

    /// Adds 1 to the [`Counter`](crate::Counter) in this file.
    Count(PathBuf),
    /// Stops reading stdin, or the bodies of HTTP requests.
    StopReading,
    /// Undoes `StopReading`.
    ResumeReading,
    /// Exits with this code. A server on a thread closes its port and its connections.
    Exit(u8),
    /// Drops the connection that the reply would use, with no proper end. On stdio, closes stdout.
    Disconnect,
    /// Ends every standing HTTP stream, and every `subscriptions/listen` without a result.
    EndStreams,
    /// Forgets every HTTP session.
    ForgetSessions,

    /// Adds a header to the HTTP response, which must not have begun.
    Header(String, String),
    /// Begins the HTTP response with this status, then writes `body`. Later steps may add to it.
    /// On HTTP+SSE, a rule that has this step answers the POST itself and leaves the stream alone.
    Http { status: u16, headers: Vec<(String, String)>, body: Data },
}

impl Step {
    /// Answers with a tool result of one text.
    pub fn text(text: &str) -> Self {
        Self::Result(json!({ "content": [{ "type": "text", "text": text }] }))
    }

    /// Answers with a tool result that has `isError`.
    pub fn tool_error(text: &str) -> Self {
        Self::Result(json!({ "content": [{ "type": "text", "text": text }], "isError": true }))
    }

    /// Answers with a JSON-RPC error.
    pub fn error(code: i64, message: &str) -> Self {
        Self::Error(json!({ "code": code, "message": message }))
    }

    /// Answers with a result that no `Value` can hold, such as bad UTF-8 or a huge integer.
    pub fn raw_result(result: impl AsRef<[u8]>) -> Self {
        Self::Message(Data::new(
            [br#"{"jsonrpc":"2.0","id":$ID,"result":"#, result.as_ref(), b"}"].concat(),
        ))
    }

    /// Sends any JSON as a message.
    pub fn message(message: Value) -> Self {
        Self::Message(Data::Text(message.to_string()))
    }

    /// See [`Step::Raw`].
    pub fn raw(bytes: impl AsRef<[u8]>) -> Self {
        Self::Raw(Data::new(bytes))
    }

    /// See [`Step::Frame`]; for example `"Content-Length: $LENGTH\r\n\r\n$MESSAGE"`.
    pub fn frame(template: &str) -> Self {
        Self::Frame(template.into())
    }

    /// See [`Step::Stderr`].
    pub fn stderr(bytes: impl AsRef<[u8]>) -> Self {
        Self::Stderr(Data::new(bytes))
    }

    /// See [`Step::Progress`].
    pub fn progress(by: u64) -> Self {
        Self::Progress { by, total: None, message: None }
    }

    /// See [`Step::Notify`].
    pub fn notify(method: &str, params: Value) -> Self {
        Self::Notify { method: method.into(), params }
    }

    /// See [`Step::Broadcast`].
    pub fn broadcast(method: &str, params: Value) -> Self {
        Self::Broadcast { method: method.into(), params }
    }

    /// See [`Step::Ask`].
    pub fn ask(method: &str, params: Value) -> Self {
        Self::Ask { method: method.into(), params }
    }

    /// See [`Step::Delay`].
    pub fn delay(duration: Duration) -> Self {
        Self::Delay(duration.as_millis().try_into().unwrap_or(u64::MAX))
    }

    /// See [`Step::Repeat`].
    pub fn repeat(times: u64, steps: impl IntoIterator<Item = Self>) -> Self {
        Self::Repeat(times, steps.into_iter().collect())
    }

    /// See [`Step::Header`].
    pub fn header(name: &str, value: &str) -> Self {
        Self::Header(name.into(), value.into())
    }

    /// An HTTP response with no body.
    pub fn status(status: u16) -> Self {
        Self::Http { status, headers: Vec::new(), body: Data::new("") }
    }

    /// An HTTP response with a body.
    pub fn http(status: u16, content_type: &str, body: impl AsRef<[u8]>) -> Self {
        let headers = vec![("content-type".into(), content_type.into())];
        Self::Http { status, headers, body: Data::new(body) }
    }

    /// An HTTP redirect.
    pub fn redirect(status: u16, location: &str) -> Self {
        let headers = vec![("location".into(), location.into())];
        Self::Http { status, headers, body: Data::new("") }
    }

    /// Begins an event stream, on which later messages travel as events.
    pub fn event_stream() -> Self {
        Self::http(200, "text/event-stream", "")
    }
}

/// Any bytes. In a script's JSON they are a string, or an array of numbers.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(untagged)]
pub enum Data {
    Text(String),
    Bytes(Vec<u8>),
}

impl Data {
    /// Keeps the bytes as text where they are UTF-8.
    pub fn new(bytes: impl AsRef<[u8]>) -> Self {
        String::from_utf8(bytes.as_ref().into())
            .map_or_else(|error| Self::Bytes(error.into_bytes()), Self::Text)
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
        }
    }
}
