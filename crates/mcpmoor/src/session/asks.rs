//! What a server asks of us. Every request gets an answer, because a server that waits for one
//! holds up the call that made it ask.

use crate::error::{Delivery, Error, ErrorKind, Result};
use crate::wire::{Json, Object, View, code, encode};

/// The answer to a request of the handshake era, as a whole message.
pub(super) fn reply(id: &Json, method: &str) -> Vec<u8> {
    match answer(method) {
        Some(result) => encode::result(id, &result),
        None => encode::error(id, code::METHOD_NOT_FOUND, "Method not found"),
    }
}

/// The members to add to a stateless request whose result was `input_required`.
pub(super) fn next_round(result: View<'_>) -> Result<Object> {
    let unusable =
        |why: String| Error::new(ErrorKind::Protocol, why).with_delivery(Delivery::Answered);
    let mut responses = Object::default();
    for (key, request) in result.get("inputRequests").into_iter().flat_map(View::members) {
        let method = request.text("method").unwrap_or_default();
        let response = answer(&method).ok_or_else(|| {
            unusable(format!("needs `{method}`, which this client does not offer"))
        })?;
        responses = responses.object_at(key, &response);
    }
    let mut round = Object::default();
    if !responses.is_empty() {
        round = round.object("inputResponses", &responses);
    }
    if let Some(state) = result.get("requestState").filter(|state| state.as_str().is_some()) {
        round = round.raw("requestState", state.raw());
    }
    if round.is_empty() {
        return Err(unusable("says that input is required, but not which".to_owned()));
    }
    Ok(round)
}

fn answer(method: &str) -> Option<Object> {
    match method {
        "ping" => Some(Object::default()),
        "roots/list" => Some(Object::default().raw("roots", "[]")),
        "elicitation/create" => Some(Object::default().text("action", "decline")),
        _ => None,
    }
}
