//! Lines that wait to be written.

use std::collections::VecDeque;

use mcpmoor_wire::encode;

/// Whoever fills a queue is not read from while it holds more than this.
const MAX_QUEUED_BYTES: usize = 256 * 1024;

/// Each line has a tag, which comes back when its last byte has been written.
pub(super) struct LineQueue<T = ()> {
    lines: VecDeque<(Vec<u8>, T)>,
    /// Of the first line.
    written: usize,
    bytes: usize,
}

impl<T> Default for LineQueue<T> {
    fn default() -> Self {
        Self { lines: VecDeque::new(), written: 0, bytes: 0 }
    }
}

impl<T> LineQueue<T> {
    /// Adds a message, and its line feed.
    pub(super) fn push(&mut self, message: impl Into<Vec<u8>>, tag: T) {
        let mut line = message.into();
        encode::make_one_line(&mut line);
        line.push(b'\n');
        self.bytes += line.len();
        self.lines.push_back((line, tag));
    }

    /// Puts what is left of another queue ahead of this one, of which nothing has been written.
    pub(super) fn put_first(&mut self, other: LineQueue)
    where
        T: Default,
    {
        (self.written, self.bytes) = (other.written, self.bytes + other.bytes);
        other
            .lines
            .into_iter()
            .rev()
            .for_each(|(line, ())| self.lines.push_front((line, T::default())));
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

    /// Empties it, and returns the messages.
    pub(super) fn take(&mut self) -> VecDeque<(Vec<u8>, T)> {
        let mut lines = std::mem::take(self).lines;
        lines.iter_mut().for_each(|(line, _)| _ = line.pop());
        lines
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes > MAX_QUEUED_BYTES
    }
}
