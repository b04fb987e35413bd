//! Reads what a client sends. Towards servers we are lenient; a client that is wrong is told so.
//!
//! A message that comes out of here is valid JSON on one line, so any part of it can be passed on
//! as it stands.

use bytes::Bytes;
use bytestring::ByteString;
use memchr::memchr2;
use serde_json::value::RawValue;

use super::reply::{Fault, INVALID_REQUEST, PARSE_ERROR};
use crate::wire::{Json, View, code};

/// Below the 128 levels at which common parsers give up, and far beyond any real arguments.
const DEEPEST: usize = 100;

const LARGEST_BATCH: usize = 100;

/// An id is kept for as long as its request runs.
const LONGEST_ID: usize = 1024;

#[derive(Debug)]
pub(super) enum Parsed {
    One(Message),
    Batch(Vec<Message>),
}

#[derive(Debug)]
pub(super) enum Message {
    Request(Request),
    Notification {
        method: String,
        params: Json,
    },
    /// The result or the error for one of our questions.
    Answer {
        id: Json,
        outcome: Result<Json, Json>,
    },
    Invalid {
        id: Option<Json>,
        fault: Fault,
    },
}

#[derive(Debug)]
pub(super) struct Request {
    pub(super) id: Json,
    pub(super) method: String,
    /// Always an object.
    pub(super) params: Json,
    /// The `_meta` of the parameters; always an object.
    pub(super) meta: Json,
}

impl Request {
    pub(super) fn text(&self, key: &str) -> Result<String, Fault> {
        let missing = || Fault::invalid(format!("`{}` needs a string `{key}`", self.method));
        self.params.view().text(key).map(String::from).ok_or_else(missing)
    }
}

pub(super) fn parse(bytes: Bytes) -> Parsed {
    let json = match checked(bytes) {
        Ok(json) => json,
        Err(why) => {
            let fault = Fault::malformed(PARSE_ERROR, format!("the message is not JSON: {why}"));
            return Parsed::One(Message::Invalid { id: None, fault });
        }
    };
    if !json.view().is_array() {
        return Parsed::One(read(&json, json.view()));
    }
    let batch: Vec<_> =
        json.view().items().take(LARGEST_BATCH + 1).map(|item| read(&json, item)).collect();
    if (1..=LARGEST_BATCH).contains(&batch.len()) {
        return Parsed::Batch(batch);
    }
    Parsed::One(invalid(None, format!("a batch holds from 1 to {LARGEST_BATCH} messages")))
}

fn checked(bytes: Bytes) -> Result<Json, String> {
    let text = ByteString::try_from(bytes).map_err(|error| error.to_string())?;
    let value = serde_json::from_str::<&RawValue>(text.trim_start_matches('\u{feff}'));
    let value = value.map_err(|error| error.to_string())?.get();
    // In valid JSON a line break can only stand between tokens.
    Ok(match memchr2(b'\n', b'\r', value.as_bytes()) {
        Some(_) => Json::trusted(value.replace(['\n', '\r'], " ")),
        None => Json::trusted(text.slice_ref(value)),
    })
}

fn read(whole: &Json, message: View<'_>) -> Message {
    const KEYS: [&str; 6] = ["jsonrpc", "id", "method", "params", "result", "error"];
    let mut fields = [None; KEYS.len()];
    for (key, value) in message.members() {
        let Some(at) = KEYS.iter().position(|name| key.is(name)) else { continue };
        if fields[at].replace(value).is_some() {
            return invalid(None, format!("the message has `{}` twice", KEYS[at]));
        }
    }
    let [version, written_id, method, params, result, error] = fields;
    let id = written_id.filter(|id| is_id(*id)).map(View::to_json);
    if !version.is_some_and(|version| version.is("2.0")) {
        return invalid(id, r#"a message is an object with `"jsonrpc": "2.0"`"#);
    }
    let too_deep = is_deeper(message.raw(), DEEPEST)
        .then(|| format!("the message is nested more than {DEEPEST} levels deep"));
    let Some(method) = method else {
        let outcome = match (result, error.filter(|error| !error.is_null()), too_deep) {
            (None, None, _) => return invalid(id, "the message has no `method`"),
            // An answer's id is ours, and a refusal under it would be taken for a reply.
            (_, _, Some(why)) => return invalid(None, why),
            (_, Some(error), None) => Err(whole.share(error)),
            (Some(result), None, None) => Ok(whole.share(result)),
        };
        return Message::Answer { id: id.unwrap_or_else(|| Json::trusted("null")), outcome };
    };
    if let Some(why) = too_deep {
        return invalid(id, why);
    }
    if written_id.is_some() && id.is_none() {
        return invalid(
            None,
            format!("an `id` is an integer, or a string of up to {LONGEST_ID} bytes"),
        );
    }
    let Some(method) = method.as_str().map(String::from) else {
        return invalid(id, "`method` must be a string");
    };
    let object = |value: Option<View<'_>>| match value.filter(|value| !value.is_null()) {
        Some(value) => value.is_object().then(|| whole.share(value)),
        None => Some(empty()),
    };
    match (id, object(params), object(params.and_then(|params| params.get("_meta")))) {
        (Some(id), Some(params), Some(meta)) => {
            Message::Request(Request { id, method, params, meta })
        }
        (None, Some(params), _) => Message::Notification { method, params },
        (id, ..) => {
            let why = "`params` and its `_meta` must be objects";
            Message::Invalid { id, fault: Fault::malformed(code::INVALID_PARAMS, why) }
        }
    }
}

pub(super) fn empty() -> Json {
    Json::trusted(ByteString::from_static("{}"))
}

/// Whether a value can be an id or a progress token.
pub(super) fn is_id(value: View<'_>) -> bool {
    let is_integer = |text: &str| text.bytes().all(|byte| byte == b'-' || byte.is_ascii_digit());
    let text = value.raw();
    text.len() <= LONGEST_ID && (text.starts_with('"') || is_integer(text))
}

fn invalid(id: Option<Json>, why: impl Into<String>) -> Message {
    Message::Invalid { id, fault: Fault::malformed(INVALID_REQUEST, why) }
}

/// `json` must be valid.
fn is_deeper(json: &str, limit: usize) -> bool {
    let (mut rest, mut depth) = (json.as_bytes(), 0);
    // Each level takes two brackets, so most messages are too short to need a look.
    if rest.len() <= 2 * limit {
        return false;
    }
    while let Some((byte, after)) = rest.split_first() {
        rest = after;
        match byte {
            b'{' | b'[' if depth == limit => return true,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            b'"' => {
                while let Some(at) = memchr2(b'"', b'\\', rest) {
                    let is_end = rest[at] == b'"';
                    rest = rest.get(at + if is_end { 1 } else { 2 }..).unwrap_or_default();
                    if is_end {
                        break;
                    }
                }
            }
            _ => {}
        }
    }
    false
}
