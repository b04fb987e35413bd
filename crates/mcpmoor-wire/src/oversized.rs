//! Finds the id of a message that cannot be parsed, because it is too large to keep or is not valid
//! JSON. Then its call can fail at once instead of at its deadline.

use memchr::memchr2;

use super::{Json, ReplyTo};

/// Longer than any key that we look for and any id that we send.
const MAX_TOKEN_BYTES: usize = 32;

/// Follows the top level of a JSON object in constant memory.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct OversizedMessage {
    depth: usize,
    in_string: bool,
    escaped: bool,
    finished: bool,
    /// The top-level key or value being read.
    token: Vec<u8>,
    token_is_id: bool,
    written_id: Option<Json>,
    has_version: bool,
    has_outcome: bool,
    has_method: bool,
    has_foreign_key: bool,
}

impl OversizedMessage {
    pub fn feed(&mut self, mut bytes: &[u8]) {
        while !self.finished {
            if self.in_string && !self.escaped && !self.keeps_token() {
                bytes = &bytes[memchr2(b'"', b'\\', bytes).unwrap_or(bytes.len())..];
            }
            let Some((&byte, rest)) = bytes.split_first() else { return };
            self.step(byte);
            bytes = rest;
        }
    }

    /// Whom the message answers, if what has been seen so far looks like a reply.
    pub fn reply_to(&self) -> Option<ReplyTo> {
        let is_rpc = self.has_version || !self.has_foreign_key;
        (is_rpc && self.has_outcome && !self.has_method)
            .then(|| self.written_id.as_ref().map_or(ReplyTo::Nobody, |id| ReplyTo::of(id.view())))
    }

    /// Whether it names neither JSON-RPC nor an id, as a log line that begins with `error` does.
    pub(super) fn may_be_log(&self) -> bool {
        !self.has_version && self.written_id.is_none()
    }

    /// The id of the message, if what has been seen so far looks like a request.
    pub fn request_id(&self) -> Option<Json> {
        self.written_id.clone().filter(|_| self.has_method)
    }

    fn keeps_token(&self) -> bool {
        self.depth == 1 && self.token.len() < MAX_TOKEN_BYTES
    }

    fn step(&mut self, byte: u8) {
        if self.in_string {
            self.in_string = self.escaped || byte != b'"';
            self.escaped = !self.escaped && byte == b'\\';
            return self.keep(byte);
        }
        match (self.depth, byte) {
            (_, b' ' | b'\t' | b'\r' | b'\n') => {}
            (0, b'{') | (1.., b'{' | b'[') => self.depth += 1,
            (0, _) => self.finished = true,
            (1, b':') => self.end_key(),
            (1, b',' | b'}') => {
                self.end_value();
                self.finished = byte == b'}';
            }
            (2.., b'}' | b']') => self.depth -= 1,
            _ => {
                self.in_string = byte == b'"';
                self.keep(byte);
            }
        }
    }

    fn keep(&mut self, byte: u8) {
        if self.keeps_token() {
            self.token.push(byte);
        }
    }

    fn end_key(&mut self) {
        self.token_is_id = false;
        match self.token.as_slice() {
            b"\"id\"" => self.token_is_id = true,
            b"\"jsonrpc\"" => self.has_version = true,
            b"\"result\"" | b"\"error\"" => self.has_outcome = true,
            b"\"method\"" => self.has_method = true,
            // After the outcome, a stray quote inside it can make anything look like a key.
            _ => self.has_foreign_key |= !self.has_outcome,
        }
        self.token.clear();
    }

    fn end_value(&mut self) {
        if std::mem::take(&mut self.token_is_id) {
            let id = Json::checked(&String::from_utf8_lossy(&self.token));
            self.written_id = id.ok();
        }
        self.token.clear();
    }
}
