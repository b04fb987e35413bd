//! The few messages that a relay makes itself, and what it reads in the others.

use crate::error::{Delivery, Error};
use crate::session::Offer;
use crate::wire::{Json, Object, View, code, encode, meta};

pub(super) fn line(mut message: Vec<u8>) -> Vec<u8> {
    message.push(b'\n');
    message
}

pub(super) fn line_of(message: &Json) -> Vec<u8> {
    line(message.as_str().into())
}

/// A line as JSON, for the record only: the bytes that are passed on are the original ones.
pub(super) fn read(line: &[u8]) -> Option<Json> {
    Json::checked(String::from_utf8_lossy(line).trim()).ok()
}

/// The messages of a batch, or the one message.
pub(super) fn each(json: &Json) -> Vec<Json> {
    match json.view().is_array() {
        true => json.view().items().map(|item| json.share(item)).collect(),
        false => vec![json.clone()],
    }
}

/// The same for every spelling of one id.
pub(super) fn key(id: View<'_>) -> String {
    id.as_str().map_or_else(|| id.raw().to_owned(), |text| format!("\"{text}"))
}

pub(super) fn param<'a>(message: &'a Json, name: &str) -> Option<View<'a>> {
    message.view().get("params")?.get(name)
}

/// What the host can answer, if this request says.
pub(super) fn offer(request: &Json) -> Option<Offer> {
    let stateless = || param(request, "_meta")?.get(meta::CLIENT_CAPABILITIES);
    param(request, "capabilities").or_else(stateless).map(Offer::declared_in)
}

pub(super) fn says_not_sent(reply: &Json) -> bool {
    let reply = reply.view();
    let of_tool = || reply.get("result")?.get("_meta")?.get("mcpmoor/error");
    let failure = reply.get("error").and_then(|it| it.get("data")).or_else(of_tool);
    failure.and_then(|it| it.get("delivery")).is_some_and(|it| it.is(Delivery::NotSent.as_str()))
}

pub(super) fn cancellation(id: &Json) -> Vec<u8> {
    let params = Object::default().raw("requestId", id.as_str()).text("reason", "the daemon ended");
    line(encode::notification("notifications/cancelled", &params))
}

/// The reply to a request that no daemon answered. A model reads a tool's, so that is a tool error.
pub(super) fn failure(request: &Json, error: &Error) -> Vec<u8> {
    let id = request.view().get("id").map_or("null", View::raw);
    let outcome = match error.delivery() {
        Delivery::NotSent => "The request was not sent, so it is safe to repeat.",
        Delivery::Answered | Delivery::Unknown => {
            "The request may or may not have run. Check whether it took effect before you repeat it."
        }
    };
    let hint = error.hint().map(|hint| format!(" Hint: {hint}.")).unwrap_or_default();
    let why = format!("mcpmoor: {error}. {outcome}{hint}");
    let reply = Object::default().text("jsonrpc", "2.0").raw("id", id);
    let reply = if request.view().get("method").is_some_and(|it| it.is("tools/call")) {
        let block = Object::default().text("type", "text").text("text", &why).to_json();
        let mut result =
            Object::default().raw("content", &format!("[{block}]")).raw("isError", "true");
        if param(request, "_meta").and_then(|it| it.get(meta::PROTOCOL_VERSION)).is_some() {
            result = result.text("resultType", "complete");
        }
        reply.object("result", &result)
    } else {
        let data = Object::default().text("delivery", error.delivery().as_str());
        let fault = Object::default().number("code", code::INTERNAL_ERROR).text("message", &why);
        reply.object("error", &fault.object("data", &data))
    };
    line_of(&reply.to_json())
}
