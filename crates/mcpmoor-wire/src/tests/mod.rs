mod decoding;
mod framing;
mod properties;
mod tools;

use super::{Frame, Incoming, Json, decode};

const LIMIT: usize = 128;

fn json(text: &str) -> Json {
    Json::checked(text).unwrap()
}

/// What a frame decodes to, one short line for each message.
fn decoded(frame: Frame) -> Vec<String> {
    let mut seen = Vec::new();
    decode(frame, LIMIT, &mut |message| {
        seen.push(match message {
            Incoming::Reply(reply) => match reply.outcome {
                Ok(result) => format!("{} = {result}", reply.to),
                Err(error) => format!("{} ! {}", reply.to, error.kind().as_str()),
            },
            Incoming::Embedded(reply) => format!("{} embedded", reply.to),
            Incoming::Request { id, method, .. } => format!("{id} asks {method}"),
            Incoming::Notification { method, .. } => format!("says {method}"),
            Incoming::Junk(_) => "junk".to_owned(),
        });
    });
    seen
}
