//! A response's body, decompressed a little at a time, so that the size cap holds whatever it
//! inflates to.

use std::io::{self, Write};
use std::time::Duration;

use bytes::{Buf, Bytes};
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};

use crate::error::{Delivery, Error, ErrorKind, Result};
use crate::wire::{Frame, FrameBuffer, too_large};

/// Holds any error that is meant to be read, and bounds what a failing server can cost.
const MAX_ERROR_BODY_BYTES: usize = 256 * 1024;

/// The status says the most, so an error's body is not worth a long wait.
const ERROR_BODY_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Body {
    source: BoxStream<'static, Result<Bytes>>,
    coding: Coding,
    /// Arrived, and not yet decoded.
    pending: Bytes,
    /// Decoded, and not yet handed out.
    peeked: Option<Bytes>,
    stated_len: Option<u64>,
    ended: bool,
}

enum Coding {
    Plain,
    Gzip(Box<MultiGzDecoder<Vec<u8>>>),
    Deflate(Box<ZlibDecoder<Vec<u8>>>),
    Unknown(String),
}

impl Body {
    pub(super) fn new(source: BoxStream<'static, Result<Bytes>>, headers: &HeaderMap) -> Self {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let coding = match text(CONTENT_ENCODING).map(str::to_ascii_lowercase).as_deref() {
            Some("gzip" | "x-gzip") => Coding::Gzip(Box::new(MultiGzDecoder::new(Vec::new()))),
            Some("deflate") => Coding::Deflate(Box::new(ZlibDecoder::new(Vec::new()))),
            Some(name @ ("br" | "zstd" | "compress")) => Coding::Unknown(name.to_owned()),
            // `identity`, or a mistake such as `utf-8`.
            _ => Coding::Plain,
        };
        let stated_len = text(CONTENT_LENGTH).and_then(|len| len.parse().ok());
        Self { source, coding, pending: Bytes::new(), peeked: None, stated_len, ended: false }
    }

    /// The next chunk, which is never empty, or `None` at the end. Cancel-safe.
    pub(super) async fn chunk(&mut self) -> Result<Option<Bytes>> {
        if let Some(chunk) = self.peeked.take() {
            return Ok(Some(chunk));
        }
        while !self.ended {
            // A few compressed bytes can keep this loop busy for long without any I/O.
            tokio::task::coop::consume_budget().await;
            if self.pending.is_empty() {
                match self.source.next().await.transpose()? {
                    Some(bytes) => self.pending = bytes,
                    None => self.ended = true,
                }
            }
            let chunk = self.decode().map_err(|fault| {
                Error::new(
                    ErrorKind::Protocol,
                    format!("its reply cannot be decompressed: {fault}"),
                )
            })?;
            if !chunk.is_empty() {
                return Ok(Some(chunk));
            }
        }
        Ok(None)
    }

    /// The first bytes, which are left to be read.
    pub(super) async fn peek(&mut self) -> Result<&[u8]> {
        self.peeked = self.chunk().await?;
        Ok(self.peeked.as_deref().unwrap_or_default())
    }

    /// All of it, unless it is longer than `limit`.
    pub(crate) async fn whole(&mut self, limit: usize) -> Result<Bytes> {
        let refusal = || too_large(limit).with_delivery(Delivery::Answered);
        if self.stated_len.is_some_and(|len| len > limit as u64) {
            return Err(refusal());
        }
        let mut buffer = FrameBuffer::new(limit);
        while buffer.overflow().is_none() {
            match self.chunk().await.map_err(|error| error.with_delivery(Delivery::Unknown))? {
                Some(chunk) => buffer.extend(&chunk),
                None => break,
            }
        }
        match buffer.take() {
            Frame::Whole(bytes) => Ok(bytes),
            Frame::Oversized(_) => Err(refusal()),
        }
    }

    /// As much of an error's body as comes promptly.
    pub(super) async fn prefix(&mut self) -> Bytes {
        let mut bytes = Vec::new();
        let read = async {
            while bytes.len() < MAX_ERROR_BODY_BYTES
                && let Ok(Some(chunk)) = self.chunk().await
            {
                bytes.extend_from_slice(&chunk);
            }
        };
        let _ = tokio::time::timeout(ERROR_BODY_TIMEOUT, read).await;
        bytes.into()
    }

    fn decode(&mut self) -> io::Result<Bytes> {
        let output = match &mut self.coding {
            _ if self.pending.is_empty() => return Ok(Bytes::new()),
            Coding::Plain => return Ok(std::mem::take(&mut self.pending)),
            Coding::Gzip(decoder) => {
                inflate(decoder, &mut self.pending).map(|()| decoder.get_mut())
            }
            Coding::Deflate(decoder) => {
                inflate(decoder, &mut self.pending).map(|()| decoder.get_mut())
            }
            Coding::Unknown(name) => Err(io::Error::other(format!("we did not ask for `{name}`"))),
        };
        Ok(std::mem::take(output?).into())
    }
}

/// One `write` stops when the decoder's own 32 KiB buffer is full, which is what bounds a step.
fn inflate(decoder: &mut impl Write, input: &mut Bytes) -> io::Result<()> {
    match decoder.write(input)? {
        // The compressed stream is over, and what follows is not part of it.
        0 => input.clear(),
        used => input.advance(used),
    }
    decoder.flush()
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::write::{GzEncoder, ZlibEncoder};
    use futures_util::stream;

    use super::*;

    fn gzip(text: &[u8]) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(text).unwrap();
        encoder.finish().unwrap()
    }

    fn body(coding: &'static str, bytes: &[u8], chunk_len: usize) -> Body {
        let chunks: Vec<_> = bytes.chunks(chunk_len).map(Bytes::copy_from_slice).map(Ok).collect();
        let headers = HeaderMap::from_iter([(CONTENT_ENCODING, coding.parse().unwrap())]);
        Body::new(stream::iter(chunks).boxed(), &headers)
    }

    #[tokio::test]
    async fn compressed_bodies_are_the_same_however_they_are_chunked() {
        let text = "some words, and some more words. ".repeat(5000);
        let mut zlib = ZlibEncoder::new(Vec::new(), Compression::default());
        zlib.write_all(text.as_bytes()).unwrap();
        let (head, tail) = text.as_bytes().split_at(1000);
        for (coding, bytes) in [
            ("gzip", gzip(text.as_bytes())),
            ("GZIP", [gzip(head), gzip(tail)].concat()),
            ("deflate", zlib.finish().unwrap()),
        ] {
            for chunk_len in [1, 2, 7, 100, usize::MAX] {
                let whole = body(coding, &bytes, chunk_len).whole(text.len()).await.unwrap();
                assert!(whole == text, "{coding} in chunks of {chunk_len}");
            }
        }
    }

    #[tokio::test]
    async fn a_bomb_inflates_in_small_steps_and_stops_at_the_limit() {
        let mut body = body("gzip", &gzip(&vec![b' '; 4 << 20]), usize::MAX);
        assert!(body.chunk().await.unwrap().unwrap().len() <= 128 * 1024);
        assert_eq!(body.whole(100_000).await.unwrap_err().kind(), ErrorKind::TooLarge);
        assert!(!body.pending.is_empty(), "the rest is never inflated");
    }

    #[tokio::test]
    async fn what_cannot_be_decoded_is_an_error() {
        for coding in ["gzip", "deflate", "br"] {
            let error = body(coding, b"this is not compressed", 100).whole(100).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Protocol, "{coding}");
        }
    }
}
