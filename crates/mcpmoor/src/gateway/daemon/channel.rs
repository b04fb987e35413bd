//! Lines of JSON over a connection to the daemon.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};

/// The other end is the same user's mcpmoor, which has held each server to its own limit. This one
/// only keeps a fault from taking all memory.
const LONGEST_LINE: usize = 1 << 30;

pub(super) type Input = Box<dyn AsyncRead + Send + Unpin>;

pub(super) struct Channel {
    pub(super) reader: Reader,
    pub(super) writer: Writer,
}

impl Channel {
    pub(super) fn new(
        reader: impl AsyncRead + Send + Unpin + 'static,
        writer: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Self {
        Self {
            reader: Reader::new(Box::new(reader), LONGEST_LINE),
            writer: Writer(Box::new(writer)),
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Line {
    /// With its line feed.
    Whole(Vec<u8>),
    /// The stream ended before a line feed came.
    Unfinished(Vec<u8>),
    TooLong,
    /// A broken connection has ended too.
    End,
}

pub(super) struct Reader<R = Input> {
    pub(super) stream: BufReader<R>,
    line: Vec<u8>,
    limit: usize,
    is_too_long: bool,
}

impl<R: AsyncRead + Unpin> Reader<R> {
    pub(super) fn new(stream: R, limit: usize) -> Self {
        Self { stream: BufReader::new(stream), line: Vec::new(), limit, is_too_long: false }
    }

    /// Dropping the future loses nothing.
    pub(super) async fn line(&mut self) -> Line {
        loop {
            let chunk = self.stream.fill_buf().await.unwrap_or_default();
            if chunk.is_empty() {
                let rest = std::mem::take(&mut self.line);
                return if rest.is_empty() { Line::End } else { Line::Unfinished(rest) };
            }
            let end = memchr::memchr(b'\n', chunk);
            let taken = end.map_or(chunk.len(), |at| at + 1);
            self.is_too_long |= self.line.len() + taken > self.limit;
            match self.is_too_long {
                true => self.line = Vec::new(),
                false => self.line.extend(&chunk[..taken]),
            }
            self.stream.consume(taken);
            if end.is_some() {
                return match std::mem::take(&mut self.is_too_long) {
                    true => Line::TooLong,
                    false => Line::Whole(std::mem::take(&mut self.line)),
                };
            }
        }
    }

    /// `Ok(None)` at the end. Dropping the future loses nothing.
    pub(super) async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        match self.line().await {
            Line::Whole(line) => Ok(Some(serde_json::from_slice(&line)?)),
            Line::TooLong => Err(io::ErrorKind::InvalidData.into()),
            Line::Unfinished(_) | Line::End => Ok(None),
        }
    }
}

pub(super) struct Writer(pub(super) Box<dyn AsyncWrite + Send + Unpin>);

impl Writer {
    /// The line feed goes last, so after a failure the other end has not acted on the message.
    pub(super) async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.0.write_all(&line).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn lines_are_the_same_however_the_bytes_are_split() {
        let bytes = b"one\nfar too long\n\ntwo";
        for at in 0..bytes.len() {
            let stream = tokio::io::AsyncReadExt::chain(&bytes[..at], &bytes[at..]);
            let mut reader = Reader::new(stream, 8);
            assert_eq!(reader.line().await, Line::Whole(b"one\n".into()));
            assert_eq!(reader.line().await, Line::TooLong);
            assert_eq!(reader.line().await, Line::Whole(b"\n".into()));
            assert_eq!(reader.line().await, Line::Unfinished(b"two".into()));
            assert_eq!(reader.line().await, Line::End);
        }
    }
}
