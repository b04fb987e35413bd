//! Reads what a client sends. Towards servers we are lenient; a client that is wrong is told so.
//!
//! A message that comes out of here is valid JSON on one line, so any part of it can be passed on
//! as it stands.

use std::borrow::Cow;

use bytes::Bytes;
use bytestring::ByteString;
use memchr::memchr2;

use super::reply::{EncodedReply, INVALID_REQUEST, PARSE_ERROR, RpcError, RpcResult};
use super::{caller, greeting, seal, translate};
use crate::error::{Delivery, Error};
use crate::session::ClientCapabilities;
use crate::wire::{self, Json, Revision, View, code, meta};

const KEYS: [&str; 6] = ["jsonrpc", "id", "method", "params", "result", "error"];

/// Below the 128 levels at which common parsers give up, and far beyond any real arguments.
const MAX_DEPTH: usize = 100;

const MAX_BATCH_MESSAGES: usize = 100;

/// An id is kept for as long as its request runs.
const MAX_ID_BYTES: usize = 1024;

/// One line or one HTTP body.
#[derive(Debug)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Parsed {
    One(Message),
    Batch(Vec<Message>),
}

/// A client's message.
#[derive(Debug)]
#[expect(missing_docs, reason = "the names are those of JSON-RPC")]
pub enum Message {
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
    /// One that is to be refused.
    Invalid {
        id: Option<Json>,
        fault: RpcError,
    },
}

/// A client's request.
#[derive(Debug, Clone)]
pub struct Request {
    /// As it was written.
    pub id: Json,
    /// Any string.
    pub method: String,
    /// Always an object.
    pub params: Json,
    /// The `_meta` of the parameters; always an object.
    pub(super) meta: Json,
}

impl Message {
    /// `None` for any other kind of message.
    pub fn as_request(&self) -> Option<&Request> {
        if let Self::Request(request) = self { Some(request) } else { None }
    }
}

impl Request {
    /// What its client can answer, if it says.
    pub fn declared_offer(&self) -> Option<ClientCapabilities> {
        let stated = || self.meta.view().get(meta::CLIENT_CAPABILITIES);
        self.params.view().get("capabilities").or_else(stated).map(ClientCapabilities::declared_in)
    }

    /// Whether it goes on with a call that an earlier request began.
    pub fn is_later_round(&self) -> bool {
        ["inputResponses", "requestState"].iter().any(|key| self.params.view().get(key).is_some())
    }

    /// The same, if a server has seen that call.
    pub fn follows_server_round(&self) -> bool {
        self.is_later_round() && seal::follows_server_round(self.params.view())
    }

    /// What its client gets if it fails. If any round of a call reached the server, the call is
    /// never reported as not sent.
    pub(super) fn failure(&self, mut error: Error, revision: Revision) -> RpcResult {
        if error.delivery() == Delivery::NotSent && self.follows_server_round() {
            error = error.with_delivery(Delivery::Unknown);
        }
        translate::failure(&error, &self.method, revision)
    }

    /// The whole reply to it, if it fails before it reaches a gateway.
    pub fn failure_reply(&self, error: Error) -> Bytes {
        let is_stateless = caller::is_stateless_request(self, true);
        let revision =
            if is_stateless { Revision::NEWEST_STATELESS } else { Revision::NEWEST_HANDSHAKE };
        let mut outcome = self.failure(error, revision);
        if is_stateless {
            let identity = greeting::identity("mcpmoor", env!("CARGO_PKG_VERSION"));
            outcome =
                outcome.map(|it| translate::for_stateless(it.view(), &self.method, &identity));
        }
        EncodedReply::to(self.id.clone(), outcome, is_stateless).text
    }

    pub(super) fn text(&self, key: &str) -> Result<Cow<'_, str>, RpcError> {
        let missing = || RpcError::invalid(format!("`{}` needs a string `{key}`", self.method));
        self.params.view().text(key).ok_or_else(missing)
    }
}

pub(super) fn parse(bytes: Bytes) -> Parsed {
    let parsed = ByteString::try_from(bytes).map_err(|it| it.to_string()).and_then(parse_text);
    parsed.unwrap_or_else(|why| {
        let fault = RpcError::malformed(PARSE_ERROR, format!("the message is not JSON: {why}"));
        Parsed::One(Message::Invalid { id: None, fault })
    })
}

fn parse_text(text: ByteString) -> Result<Parsed, String> {
    let unmarked = text.trim_start_matches('\u{feff}');
    let (fields, value) = EnvelopeFields::of(unmarked).ok_or_else(|| wire::fault(unmarked))?;
    // In valid JSON a line break can only stand between tokens.
    if memchr2(b'\n', b'\r', value.raw().as_bytes()).is_some() {
        return parse_text(value.raw().replace(['\n', '\r'], " ").into());
    }
    if !value.is_array() {
        return Ok(Parsed::One(read(&text, fields)));
    }
    let items = value
        .items()
        .take(MAX_BATCH_MESSAGES + 1)
        .filter_map(|item| EnvelopeFields::of(item.raw()));
    let batch: Vec<_> = items.map(|(fields, _)| read(&text, fields)).collect();
    Ok(match batch.len() {
        1..=MAX_BATCH_MESSAGES => Parsed::Batch(batch),
        _ => Parsed::One(invalid(
            None,
            format!("a batch holds from 1 to {MAX_BATCH_MESSAGES} messages"),
        )),
    })
}

/// The top level of what may be a message.
#[derive(Default)]
struct EnvelopeFields<'a> {
    /// In the order of [`KEYS`].
    values: [Option<View<'a>>; KEYS.len()],
    repeated: Option<&'static str>,
    depth: usize,
}

impl<'a> EnvelopeFields<'a> {
    /// `None` if the text is not JSON.
    fn of(text: &'a str) -> Option<(Self, View<'a>)> {
        let mut fields = Self::default();
        let found = wire::scan_whole(text, |key, value| {
            if let Some(at) = KEYS.iter().position(|name| key.is(name))
                && fields.values[at].replace(value).is_some()
            {
                fields.repeated.get_or_insert(KEYS[at]);
            }
        })?;
        Some((Self { depth: found.depth, ..fields }, found.value))
    }
}

/// `text` is what the fields are parts of.
fn read(text: &ByteString, fields: EnvelopeFields<'_>) -> Message {
    if let Some(key) = fields.repeated {
        return invalid(None, format!("the message has `{key}` twice"));
    }
    let share = |part: View<'_>| Json::trusted(text.slice_ref(part.raw()));
    let [version, written_id, method, params, result, error] = fields.values;
    let id = written_id.filter(|id| is_id(*id)).map(share);
    if !version.is_some_and(|version| version.is("2.0")) {
        return invalid(id, r#"a message is an object with `"jsonrpc": "2.0"`"#);
    }
    let too_deep = (fields.depth > MAX_DEPTH)
        .then(|| format!("the message is nested more than {MAX_DEPTH} levels deep"));
    let Some(method) = method else {
        let outcome = match (result, error.filter(|error| !error.is_null()), too_deep) {
            (None, None, _) => return invalid(id, "the message has no `method`"),
            // An answer's id is ours, and a refusal under it would be taken for a reply.
            (_, _, Some(why)) => return invalid(None, why),
            (_, Some(error), None) => Err(share(error)),
            (Some(result), None, None) => Ok(share(result)),
        };
        return Message::Answer { id: id.unwrap_or_else(|| Json::trusted("null")), outcome };
    };
    if let Some(why) = too_deep {
        return invalid(id, why);
    }
    if written_id.is_some() && id.is_none() {
        return invalid(
            None,
            format!("an `id` is an integer, or a string of up to {MAX_ID_BYTES} bytes"),
        );
    }
    let Some(method) = method.as_str().map(String::from) else {
        return invalid(id, "`method` must be a string");
    };
    let object = |value: Option<View<'_>>| match value.filter(|value| !value.is_null()) {
        Some(value) => value.is_object().then(|| share(value)),
        None => Some(empty()),
    };
    match (id, object(params), object(params.and_then(|params| params.get("_meta")))) {
        (Some(id), Some(params), Some(meta)) => {
            Message::Request(Request { id, method, params, meta })
        }
        (None, Some(params), _) => Message::Notification { method, params },
        (id, ..) => {
            let why = "`params` and its `_meta` must be objects";
            Message::Invalid { id, fault: RpcError::malformed(code::INVALID_PARAMS, why) }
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
    text.len() <= MAX_ID_BYTES && (text.starts_with('"') || is_integer(text))
}

fn invalid(id: Option<Json>, why: impl Into<String>) -> Message {
    Message::Invalid { id, fault: RpcError::malformed(INVALID_REQUEST, why) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::error::ErrorKind;
    use crate::gateway::seal::{RoundState, SignedScope, StateSigner};

    #[test]
    fn a_later_round_that_fails_is_not_sent_only_if_the_call_awaited_approval() {
        let scope =
            SignedScope { caller: 0, server: "shop", method: "", subject: "pay", arguments: None };
        for (round_state, verdict) in
            [(RoundState::Approving(1), "did not run"), (RoundState::Held(1), "may have run")]
        {
            let params =
                json!({ "requestState": StateSigner::new().unwrap().sign(&round_state, scope) });
            let method = "tools/call".to_owned();
            let request =
                Request { id: json!(1).into(), method, params: params.into(), meta: empty() };
            let reply = request.failure_reply(Error::new(ErrorKind::Unavailable, "no daemon"));
            assert!(str::from_utf8(&reply).unwrap().contains(verdict), "{round_state:?}");
        }
    }
}
