//! Where replies go: stdout, or one HTTP response. Every write is flushed before it returns.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::{Mutex, oneshot};

pub(super) const EVENT_STREAM: &str = "text/event-stream";
pub(super) const JSON: &str = "application/json";

/// Long enough that the reader usually sees each piece by itself.
const CHUNK_PAUSE: Duration = Duration::from_millis(1);

pub(super) type Writer = Box<dyn AsyncWrite + Send + Unpin>;

/// How a rule wants its output written.
#[derive(Default)]
pub(super) struct Style {
    pub(super) frame: Option<String>,
    pub(super) chunks: Option<usize>,
    pub(super) headers: Vec<(String, String)>,
}

#[derive(Clone)]
pub(super) struct Outlet(Arc<Mutex<Wire>>);

struct Wire {
    /// Gone once the response has ended or the connection was dropped.
    writer: Option<Writer>,
    state: State,
    /// Hands the socket back for the connection's next request.
    reuse: Option<oneshot::Sender<Writer>>,
}

#[derive(Clone, Copy)]
enum State {
    Lines,
    /// An HTTP response that has not begun, and the media type that it would have.
    Fresh(&'static str),
    Body {
        events: bool,
        chunked: bool,
    },
}

impl Outlet {
    pub(super) fn lines(writer: Writer) -> Self {
        Self(Arc::new(Mutex::new(Wire { writer: Some(writer), state: State::Lines, reuse: None })))
    }

    /// The receiver gets the socket when the response ends, and an error if it is dropped instead.
    pub(super) fn response(
        writer: Writer,
        media: &'static str,
    ) -> (Self, oneshot::Receiver<Writer>) {
        let (reuse, reused) = oneshot::channel();
        let wire = Wire { writer: Some(writer), state: State::Fresh(media), reuse: Some(reuse) };
        (Self(Arc::new(Mutex::new(wire))), reused)
    }

    /// Sends a message that may be a whole HTTP body, as it always is with an error status.
    pub(super) async fn answer(
        &self,
        status: u16,
        message: &[u8],
        style: &Style,
    ) -> io::Result<()> {
        let mut wire = self.0.lock().await;
        if !matches!(wire.state, State::Fresh(media) if media == JSON || status != 200) {
            return wire.message(message, style).await;
        }
        let body = frame(style.frame.as_deref().unwrap_or("$MESSAGE"), message);
        let headers =
            [header("content-type", JSON), header("content-length", &body.len().to_string())];
        wire.begin(status, &headers, style).await?;
        wire.body(&body, style).await?;
        wire.finish().await
    }

    /// Sends a message that others will follow, which over HTTP takes an event stream.
    pub(super) async fn aside(&self, message: &[u8], style: &Style) -> io::Result<()> {
        self.0.lock().await.message(message, style).await
    }

    pub(super) async fn raw(&self, bytes: &[u8], style: &Style) -> io::Result<()> {
        let mut wire = self.0.lock().await;
        if let State::Fresh(media) = wire.state {
            wire.begin(200, &[header("content-type", media)], style).await?;
        }
        wire.body(bytes, style).await
    }

    /// Does nothing on stdio, or when the response has begun.
    pub(super) async fn begin(
        &self,
        status: u16,
        headers: &[(String, String)],
        style: &Style,
    ) -> io::Result<()> {
        self.0.lock().await.begin(status, headers, style).await
    }

    /// Ends an HTTP response that has begun.
    pub(super) async fn finish(&self) -> io::Result<()> {
        self.0.lock().await.finish().await
    }

    pub(super) async fn disconnect(&self) {
        let mut wire = self.0.lock().await;
        (wire.writer, wire.reuse) = (None, None);
    }
}

impl Wire {
    async fn begin(
        &mut self,
        status: u16,
        headers: &[(String, String)],
        style: &Style,
    ) -> io::Result<()> {
        let State::Fresh(_) = self.state else { return Ok(()) };
        let reason =
            http::StatusCode::from_u16(status).ok().and_then(|code| code.canonical_reason());
        let mut head = format!("HTTP/1.1 {status} {}\r\n", reason.unwrap_or("Unknown"));
        let (mut events, mut chunked) = (false, !matches!(status, 204 | 304));
        for (name, value) in headers.iter().chain(&style.headers) {
            events |= name.eq_ignore_ascii_case("content-type") && value.starts_with(EVENT_STREAM);
            chunked &= !name.eq_ignore_ascii_case("content-length");
            head += &format!("{name}: {value}\r\n");
        }
        head += if chunked { "transfer-encoding: chunked\r\n\r\n" } else { "\r\n" };
        self.state = State::Body { events, chunked };
        self.write(head.as_bytes()).await
    }

    async fn message(&mut self, message: &[u8], style: &Style) -> io::Result<()> {
        self.begin(200, &[header("content-type", EVENT_STREAM)], style).await?;
        let usual = match self.state {
            State::Body { events: true, .. } => "event: message\ndata: $MESSAGE\n\n",
            State::Lines | State::Fresh(_) | State::Body { .. } => "$MESSAGE\n",
        };
        self.body(&frame(style.frame.as_deref().unwrap_or(usual), message), style).await
    }

    async fn body(&mut self, bytes: &[u8], style: &Style) -> io::Result<()> {
        for piece in bytes.chunks(style.chunks.unwrap_or(usize::MAX).max(1)) {
            if let State::Body { chunked: true, .. } = self.state {
                let size = format!("{:x}\r\n", piece.len());
                self.write(&[size.as_bytes(), piece, b"\r\n"].concat()).await?;
            } else {
                self.write(piece).await?;
            }
            if style.chunks.is_some() {
                tokio::time::sleep(CHUNK_PAUSE).await;
            }
        }
        Ok(())
    }

    async fn finish(&mut self) -> io::Result<()> {
        let State::Body { chunked, .. } = self.state else { return Ok(()) };
        if chunked {
            self.write(b"0\r\n\r\n").await?;
        }
        if let (Some(reuse), Some(writer)) = (self.reuse.take(), self.writer.take()) {
            let _ = reuse.send(writer);
        }
        Ok(())
    }

    async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let writer = self.writer.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        writer.write_all(bytes).await?;
        writer.flush().await
    }
}

pub(super) fn header(name: &str, value: &str) -> (String, String) {
    (name.into(), value.into())
}

fn frame(template: &str, message: &[u8]) -> Vec<u8> {
    let template = template.replace("$LENGTH", &message.len().to_string());
    template.split("$MESSAGE").map(str::as_bytes).collect::<Vec<_>>().join(message)
}
