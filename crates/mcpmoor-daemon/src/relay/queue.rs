//! Lines that wait to be written.

use std::collections::VecDeque;

use mcpmoor_wire::encode;

/// The side that fills a queue is not read from while the queue holds more than this.
const MAX_QUEUED_BYTES: usize = 256 * 1024;

#[derive(Default)]
pub(super) struct LineQueue {
    /// Each with the ids of the host's requests in it.
    pub(super) lines: VecDeque<(Vec<u8>, Vec<String>)>,
    /// How much of the first line has been written.
    written: usize,
    bytes: usize,
}

impl LineQueue {
    pub(super) fn push(&mut self, message: impl Into<Vec<u8>>) {
        self.push_requests(message, Vec::new());
    }

    /// Adds a message, and its line feed.
    pub(super) fn push_requests(&mut self, message: impl Into<Vec<u8>>, ids: Vec<String>) {
        let mut line = message.into();
        encode::make_one_line(&mut line);
        line.push(b'\n');
        self.bytes += line.len();
        self.lines.push_back((line, ids));
    }

    /// Adds the lines of a queue of which nothing has been written.
    pub(super) fn append(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.lines.extend(other.lines);
    }

    /// What is to be written next.
    pub(super) fn front(&self) -> Option<&[u8]> {
        self.lines.front().map(|(line, _)| &line[self.written..])
    }

    /// Records written bytes. If they end a line, returns the ids of the requests in it.
    pub(super) fn advance(&mut self, count: usize) -> Option<Vec<String>> {
        self.written += count;
        let (line, ids) = self.lines.pop_front_if(|(line, _)| line.len() == self.written)?;
        (self.written, self.bytes) = (0, self.bytes - line.len());
        Some(ids)
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes > MAX_QUEUED_BYTES
    }
}
