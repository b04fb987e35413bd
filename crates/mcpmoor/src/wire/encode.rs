//! Writes JSON-RPC messages. Every message is one line of compact JSON, without its line feed.

use memchr::memchr2;
use serde::Serialize;

use super::{Json, RequestId, View};
use crate::error::{Error, ErrorKind, Result};

/// The members of a JSON object under construction, without the braces.
#[derive(Debug, Clone, Default)]
pub(crate) struct Object(Vec<u8>);

impl Object {
    pub(crate) fn with_capacity(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes))
    }

    /// Adds a member. `key` is one of our own, and needs no escaping.
    pub(crate) fn text(mut self, key: &str, value: &str) -> Self {
        self.key(key);
        write(&mut self.0, value);
        self
    }

    pub(crate) fn number(mut self, key: &str, value: impl Into<serde_json::Number>) -> Self {
        self.key(key);
        write(&mut self.0, &value.into());
        self
    }

    /// Adds a member whose value is JSON text on one line.
    pub(crate) fn raw(mut self, key: &str, value: &str) -> Self {
        self.key(key);
        self.0.extend_from_slice(value.as_bytes());
        self
    }

    pub(crate) fn object(mut self, key: &str, value: &Self) -> Self {
        self.key(key);
        value.write_to(&mut self.0);
        self
    }

    /// Adds a member of another object, as it was written.
    pub(crate) fn member(mut self, key: View<'_>, value: View<'_>) -> Self {
        self.separate();
        self.0.extend([key.raw(), ":", value.raw()].iter().flat_map(|part| part.as_bytes()));
        self
    }

    /// Adds all the members of another object.
    pub(crate) fn and(mut self, other: &Self) -> Self {
        if !other.is_empty() {
            self.separate();
            self.0.extend_from_slice(&other.0);
        }
        self
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn to_json(&self) -> Json {
        Json::trusted(format!("{{{}}}", String::from_utf8_lossy(&self.0)))
    }

    fn separate(&mut self) {
        if !self.is_empty() {
            self.0.push(b',');
        }
    }

    fn key(&mut self, key: &str) {
        self.separate();
        self.0.push(b'"');
        self.0.extend_from_slice(key.as_bytes());
        self.0.extend_from_slice(b"\":");
    }

    fn write_to(&self, out: &mut Vec<u8>) {
        out.push(b'{');
        out.extend_from_slice(&self.0);
        out.push(b'}');
    }
}

/// A caller's value as a JSON object on one line. Null, as `()` gives, is the empty object.
pub(crate) fn object_of(value: &impl Serialize, what: &str) -> Result<Json> {
    let invalid = |why: &str| Error::new(ErrorKind::InvalidInput, format!("the {what} {why}"));
    let mut text = serde_json::to_string(value)
        .map_err(|fault| invalid(&format!("cannot be written as JSON: {fault}")))?;
    // Raw JSON may be pretty-printed. In valid JSON a line break can only stand between tokens.
    if memchr2(b'\n', b'\r', text.as_bytes()).is_some() {
        text = text.replace(['\n', '\r'], " ");
    }
    match text.as_bytes().first() {
        Some(b'{') => Ok(Json::trusted(text)),
        Some(b'n') => Ok(Json::trusted("{}")),
        _ => Err(invalid("must be a JSON object")),
    }
}

/// A request. `meta` holds the members of its `_meta`, in as many parts as is handy.
pub(crate) fn request(id: RequestId, method: &str, params: &Object, meta: &[&Object]) -> Vec<u8> {
    let meta = meta.iter().filter(|part| !part.is_empty());
    let size = params.0.len() + meta.clone().map(|part| part.0.len() + 1).sum::<usize>();
    let mut out = start(method.len() + size);
    out.extend_from_slice(b"\"id\":");
    write(&mut out, &id);
    out.extend_from_slice(b",\"method\":");
    write(&mut out, method);
    out.extend_from_slice(b",\"params\":{");
    out.extend_from_slice(&params.0);
    let mut closing: &[u8] = b"}}";
    let mut before: &[u8] = if params.is_empty() { b"\"_meta\":{" } else { b",\"_meta\":{" };
    for part in meta {
        out.extend_from_slice(before);
        out.extend_from_slice(&part.0);
        (before, closing) = (b",", b"}}}");
    }
    out.extend_from_slice(closing);
    out
}

pub(crate) fn notification(method: &str, params: &Object) -> Vec<u8> {
    let members = Object::default().text("method", method);
    message(&if params.is_empty() { members } else { members.object("params", params) })
}

/// The answer to a server's request.
pub(crate) fn result(id: &Json, result: &Object) -> Vec<u8> {
    message(&answer_to(id).object("result", result))
}

/// The refusal of a server's request.
pub(crate) fn error(id: &Json, code: i64, text: &str) -> Vec<u8> {
    let error = Object::default().number("code", code).text("message", text);
    message(&answer_to(id).object("error", &error))
}

/// An id is a string or a number, unless the server is wrong; then it may span lines.
fn answer_to(id: &Json) -> Object {
    Object::default().raw("id", &id.as_str().replace(['\n', '\r'], " "))
}

fn message(members: &Object) -> Vec<u8> {
    let mut out = start(members.0.len());
    out.extend_from_slice(&members.0);
    out.push(b'}');
    out
}

/// Leaves room for the rest of the envelope and a line feed, so that the buffer never moves.
fn start(content: usize) -> Vec<u8> {
    let mut out = Vec::with_capacity(content + 96);
    out.extend_from_slice(b"{\"jsonrpc\":\"2.0\",");
    out
}

fn write(out: &mut Vec<u8>, scalar: &(impl Serialize + ?Sized)) {
    serde_json::to_writer(out, scalar).expect("writing a string or a number to memory cannot fail");
}
