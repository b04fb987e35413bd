//! Lines that wait to be written.

use std::collections::VecDeque;

use bytes::Bytes;

/// Whoever fills a queue is not read from while it holds more than this.
const FULL_BYTES: usize = 256 * 1024;

/// Each line has a tag, which comes back when its last byte has been written.
pub(super) struct Queue<T = ()> {
    lines: VecDeque<(Bytes, T)>,
    /// Of the first line.
    written: usize,
    bytes: usize,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { lines: VecDeque::new(), written: 0, bytes: 0 }
    }
}

impl<T> Queue<T> {
    pub(super) fn push(&mut self, line: impl Into<Bytes>, tag: T) {
        let line = line.into();
        self.bytes += line.len();
        self.lines.push_back((line, tag));
    }

    /// What is to be written next.
    pub(super) fn front(&self) -> Option<&[u8]> {
        self.lines.front().map(|(line, _)| &line[self.written..])
    }

    pub(super) fn advance(&mut self, count: usize) -> Option<T> {
        self.written += count;
        let (line, tag) = self.lines.pop_front_if(|(line, _)| line.len() == self.written)?;
        (self.written, self.bytes) = (0, self.bytes - line.len());
        Some(tag)
    }

    /// Empties it.
    pub(super) fn take(&mut self) -> VecDeque<(Bytes, T)> {
        std::mem::take(self).lines
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes > FULL_BYTES
    }
}
