//! What must hold of the parser for any input. The fuzz target and a property test share it.

#![cfg_attr(not(fuzzing), expect(unreachable_pub, reason = "exported only for fuzzing"))]

use bytes::Bytes;
use serde::de::IgnoredAny;

use super::caller::Terms;
use super::message::{self, Message, Parsed};
use super::reply::Reply;

/// Reads bytes as a client's message. Whatever they are, a reply to it, or one that repeats any
/// part of it, is valid JSON on one line.
pub fn requests(bytes: &[u8]) {
    let messages = match message::parse(Bytes::copy_from_slice(bytes)) {
        Parsed::One(message) => vec![message],
        Parsed::Batch(messages) => messages,
    };
    for message in messages {
        let reply = match message {
            Message::Request(request) => {
                assert!(request.params.view().is_object() && request.meta.view().is_object());
                assert!(!request.params.as_str().contains(['\n', '\r']));
                let terms = Terms::of_request(&request).or_else(|_| Terms::of_handshake(&request));
                Reply::to(request.id, Ok(terms.map_or(request.params, |it| it.capabilities)), false)
            }
            Message::Notification { params, .. } => Reply::to(message::empty(), Ok(params), false),
            Message::Answer { id, outcome: Ok(json) | Err(json) } => Reply::to(id, Ok(json), false),
            Message::Invalid { id, fault } => fault.reply(id.as_ref(), false),
        };
        assert!(
            serde_json::from_slice::<IgnoredAny>(&reply.text).is_ok()
                && !reply.text.contains(&b'\n')
        );
    }
}

#[cfg(test)]
#[test]
fn any_damage_to_a_request_leaves_a_sound_reply() {
    let sound = format!(
        "[{{\"jsonrpc\":\"2.0\",\n\"id\":\"\\u00e9\",\"method\":\"m\",\"params\":{{\"_meta\":{{}},\"a\":[[\"{}\"]]}}}}]",
        r#"\"{"#.repeat(60)
    );
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let mut bytes = sound.clone().into_bytes();
        for _ in 0..random.usize(..3) {
            let at = random.usize(..bytes.len());
            let pieces = [&b""[..], b"\"", b"\\", b"{", b"]", b",", b"\n", b"\xff", b"0"];
            bytes
                .splice(at..at + random.usize(..2), random.choice(pieces).unwrap().iter().copied());
        }
        requests(&bytes);
    }
}
