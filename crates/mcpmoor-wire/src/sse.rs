//! Splits a byte stream into server-sent events, whatever its line ends and however it is chunked.

use std::time::Duration;

use memchr::{memchr, memchr2};

use super::{Frame, FrameBuffer, OversizedMessage};

/// For a field's name, and for any value but `data`. An id has to fit in a request header.
const MAX_FIELD_BYTES: usize = 8 * 1024;

/// An event that has data.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SseEvent {
    /// `message` unless the event names itself.
    pub name: String,
    pub data: Frame,
}

#[derive(Debug)]
pub struct SseParser {
    reading: FieldState,
    after_cr: bool,
    at_start: bool,
    /// The line so far, unless it is a `data` line: those go straight into `data`.
    field: Vec<u8>,
    data: FrameBuffer,
    has_data: bool,
    name: String,
    /// Becomes `last_id` only when its event is whole; otherwise a resumption would skip it.
    next_id: Option<String>,
    last_id: Option<String>,
    retry: Option<Duration>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum FieldState {
    Name,
    /// Just after `data:`, where one space is dropped.
    DataStart,
    Data,
    OtherValue,
}

impl SseParser {
    /// `limit` bounds the data of one event.
    pub fn new(limit: usize) -> Self {
        Self {
            reading: FieldState::Name,
            after_cr: false,
            at_start: true,
            field: Vec::new(),
            data: FrameBuffer::new(limit),
            has_data: false,
            name: String::new(),
            next_id: None,
            last_id: None,
            retry: None,
        }
    }

    pub fn push(&mut self, mut chunk: &[u8], emit: &mut impl FnMut(SseEvent)) {
        while let Some((&first, rest)) = chunk.split_first() {
            if std::mem::take(&mut self.after_cr) && first == b'\n' {
                chunk = rest;
                continue;
            }
            let Some(end) = memchr2(b'\n', b'\r', chunk) else { return self.extend_line(chunk) };
            self.extend_line(&chunk[..end]);
            self.end_line(emit);
            self.after_cr = chunk[end] == b'\r';
            chunk = &chunk[end + 1..];
        }
    }

    /// The data of an event that the stream ended in the middle of. Some servers leave out the
    /// last blank line, so it may be a whole message all the same.
    pub fn unfinished(&mut self) -> Option<Frame> {
        (!self.data.is_empty()).then(|| self.data.take())
    }

    /// What is known of the unfinished event, once it has passed the limit.
    pub fn overflow(&self) -> Option<&OversizedMessage> {
        self.data.overflow()
    }

    /// Where to resume the stream.
    pub fn last_id(&self) -> Option<&str> {
        self.last_id.as_deref().filter(|id| !id.is_empty())
    }

    /// How long the server wants us to wait before resuming.
    pub fn retry(&self) -> Option<Duration> {
        self.retry
    }

    fn extend_line(&mut self, mut bytes: &[u8]) {
        if self.reading == FieldState::Name {
            let Some(colon) = memchr(b':', bytes) else { return self.extend_field(bytes) };
            self.extend_field(&bytes[..colon]);
            self.end_name();
            bytes = &bytes[colon..];
            if self.reading == FieldState::DataStart {
                bytes = &bytes[1..];
            }
        }
        if self.reading == FieldState::DataStart && !bytes.is_empty() {
            bytes = bytes.strip_prefix(b" ").unwrap_or(bytes);
            self.reading = FieldState::Data;
        }
        match self.reading {
            FieldState::Data => self.data.extend(bytes),
            FieldState::OtherValue => self.extend_field(bytes),
            FieldState::Name | FieldState::DataStart => {}
        }
    }

    fn extend_field(&mut self, bytes: &[u8]) {
        self.field.extend_from_slice(&bytes[..bytes.len().min(MAX_FIELD_BYTES - self.field.len())]);
    }

    fn end_name(&mut self) {
        if std::mem::take(&mut self.at_start) && self.field.starts_with("\u{feff}".as_bytes()) {
            self.field.drain(..3);
        }
        self.reading =
            if self.field == b"data" { FieldState::DataStart } else { FieldState::OtherValue };
        if self.reading == FieldState::DataStart && std::mem::replace(&mut self.has_data, true) {
            self.data.extend(b"\n");
        }
    }

    fn end_line(&mut self, emit: &mut impl FnMut(SseEvent)) {
        if self.reading == FieldState::Name {
            self.end_name();
        }
        if self.field.is_empty() {
            self.end_event(emit);
        } else if self.reading == FieldState::OtherValue && self.field.len() < MAX_FIELD_BYTES {
            self.set_field();
        }
        self.field.clear();
        self.reading = FieldState::Name;
    }

    fn set_field(&mut self) {
        let line = String::from_utf8_lossy(&self.field);
        let (name, value) = line.split_once(':').unwrap_or((&line, ""));
        let value = value.strip_prefix(' ').unwrap_or(value);
        match name {
            "event" => self.name = value.to_owned(),
            "id" if !value.contains('\0') => self.next_id = Some(value.to_owned()),
            "retry" => self.retry = value.parse().ok().map(Duration::from_millis).or(self.retry),
            _ => {}
        }
    }

    fn end_event(&mut self, emit: &mut impl FnMut(SseEvent)) {
        if let Some(id) = self.next_id.take() {
            self.last_id = Some(id);
        }
        self.has_data = false;
        let name = std::mem::take(&mut self.name);
        if !self.data.is_empty() {
            let name = if name.is_empty() { "message".to_owned() } else { name };
            emit(SseEvent { name, data: self.data.take() });
        }
    }
}
