//! Reads a byte stream as a client's messages, one to a line.

use std::collections::VecDeque;
use std::io;

use tokio::io::{AsyncRead, AsyncReadExt};

use super::parse::{Message, Parsed, is_id, parse_message};
use super::reply::RpcError;
use crate::wire::{Frame, Lines};

/// The capacity of a pipe on Linux.
pub(crate) const CHUNK_BYTES: usize = 64 * 1024;

/// Gives the lines of a stream one at a time.
#[derive(Debug)]
pub struct FrameReader<R> {
    input: R,
    lines: Lines,
    chunk: Vec<u8>,
    ready: VecDeque<Frame>,
    takes_unfinished_line: bool,
    has_ended: bool,
}

impl<R: AsyncRead + Unpin> FrameReader<R> {
    /// `limit` bounds one line.
    pub fn new(input: R, limit: usize) -> Self {
        Self {
            input,
            lines: Lines::new(limit),
            chunk: Vec::with_capacity(CHUNK_BYTES),
            ready: VecDeque::new(),
            takes_unfinished_line: true,
            has_ended: false,
        }
    }

    /// Drops a last line that has no line feed, for a writer that may be killed in mid-line.
    #[must_use]
    pub fn whole_lines_only(self) -> Self {
        Self { takes_unfinished_line: false, ..self }
    }

    /// `Ok(None)` at the end. Dropping the future loses nothing.
    pub async fn next(&mut self) -> io::Result<Option<Frame>> {
        while self.ready.is_empty() && !self.has_ended {
            self.chunk.clear();
            self.has_ended = self.input.read_buf(&mut self.chunk).await? == 0;
            let mut keep = |frame| self.ready.push_back(frame);
            self.lines.push(&self.chunk, &mut keep);
            if self.has_ended && self.takes_unfinished_line {
                self.lines.finish(&mut keep);
            }
        }
        Ok(self.ready.pop_front())
    }
}

/// `None` for a blank line. A line over the limit is refused under its id, if that can be found.
pub fn read_frame(frame: Frame, limit: usize) -> Option<Parsed> {
    match frame {
        Frame::Whole(line) => (!line.trim_ascii().is_empty()).then(|| parse_message(line)),
        Frame::Oversized(skim) => Some(Parsed::One(Message::Invalid {
            id: skim.request_id().filter(|id| is_id(id.view())),
            error: RpcError::too_large(limit),
        })),
    }
}
