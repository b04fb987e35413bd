//! Responses: plain JSON where there is only a reply, and an event stream where there is more.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use hyper::StatusCode;
use hyper::body::{Frame, SizeHint};
use hyper::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{Instant, Sleep, sleep};

use super::sessions::Session;
use crate::gateway::outbox::Outbox;
use crate::gateway::reply::{Fault, INVALID_REQUEST, Reply};

/// How long a response may be silent. Proxies and clients give up on one after 30 s or more.
pub(super) const KEEPALIVE: Duration = Duration::from_secs(15);

pub(super) type Response = hyper::Response<Body>;

pub(super) enum Body {
    Whole(Option<Bytes>),
    Events(Box<Events>),
}

pub(super) struct Events {
    source: Source,
    keepalive: Pin<Box<Sleep>>,
}

pub(super) enum Source {
    Request(Exchange),
    /// A session's standing stream, until another takes its place.
    Standing {
        session: Arc<Session>,
        replaced: oneshot::Receiver<Infallible>,
        is_open: bool,
    },
}

/// A request that is running, and what is said about it.
pub(super) struct Exchange {
    asides: Outbox,
    stage: Stage,
    /// In the handshake era a lost connection is no cancellation.
    session: Option<Arc<Session>>,
}

enum Stage {
    Running(JoinHandle<Option<Reply>>),
    Ended(Option<Reply>),
}

impl Exchange {
    /// It runs as a task of its own, so that a client which does not read holds nothing at a server.
    pub(super) fn start(
        run: impl Future<Output = Option<Reply>> + Send + 'static,
        asides: Outbox,
        session: Option<Arc<Session>>,
    ) -> Self {
        Self { asides, stage: Stage::Running(tokio::spawn(run)), session }
    }

    /// Waits until there is something to send, and says whether that is the reply alone.
    pub(super) fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        if let Stage::Running(task) = &mut self.stage
            && let Poll::Ready(reply) = task.poll_unpin(cx)
        {
            self.stage = Stage::Ended(reply.ok().flatten());
        }
        match (self.asides.poll_ready(cx), &self.stage) {
            (Poll::Ready(true), _) => Poll::Ready(false),
            (_, Stage::Ended(_)) => Poll::Ready(true),
            (_, Stage::Running(_)) => Poll::Pending,
        }
    }

    /// `None` if the request is still running or was cancelled, or the reply has been taken.
    pub(super) fn take_reply(&mut self) -> Option<Reply> {
        match &mut self.stage {
            Stage::Ended(reply) => reply.take(),
            Stage::Running(_) => None,
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.asides.close();
        match (&self.session, &self.stage) {
            (Some(session), _) => session.touch(),
            (None, Stage::Running(task)) => task.abort(),
            (None, Stage::Ended(_)) => {}
        }
    }
}

impl Source {
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        Poll::Ready(match self {
            Self::Request(exchange) => match ready!(exchange.poll_ready(cx)) {
                true => exchange.take_reply().map(|reply| event(&reply.text)),
                false => exchange.asides.take().map(|message| event(&message)),
            },
            // Some clients and proxies wait for the first byte of the body.
            Self::Standing { is_open: is_open @ false, .. } => {
                *is_open = true;
                Some(COMMENT)
            }
            Self::Standing { session, replaced, .. } => {
                if replaced.poll_unpin(cx).is_ready() {
                    return Poll::Ready(None);
                }
                ready!(session.peer.outbox.poll_ready(cx));
                session.peer.outbox.take().map(|message| event(&message))
            }
        })
    }
}

const COMMENT: Bytes = Bytes::from_static(b":\n\n");

fn event(message: &[u8]) -> Bytes {
    [b"event: message\ndata: ", message, b"\n\n"].concat().into()
}

impl Drop for Events {
    fn drop(&mut self) {
        if let Source::Standing { session, .. } = &self.source {
            session.touch();
        }
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let bytes = match &mut *self {
            Self::Whole(bytes) => bytes.take(),
            Self::Events(events) => match events.source.poll_next(cx) {
                Poll::Ready(bytes) => bytes,
                Poll::Pending => {
                    ready!(events.keepalive.as_mut().poll(cx));
                    events.keepalive.as_mut().reset(Instant::now() + KEEPALIVE);
                    Some(COMMENT)
                }
            },
        };
        Poll::Ready(bytes.map(|bytes| Ok(Frame::data(bytes))))
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Whole(None))
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.as_ref().map_or(0, Bytes::len) as u64),
            Self::Events(_) => SizeHint::default(),
        }
    }
}

pub(super) fn empty(status: StatusCode) -> Response {
    let mut response = Response::new(Body::Whole(None));
    *response.status_mut() = status;
    response
}

pub(super) fn whole(status: u16, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Body::Whole(Some(body.into())));
    *response.status_mut() = StatusCode::from_u16(status).expect("our statuses are valid");
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    if matches!(status, 429 | 503) {
        response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response
}

pub(super) fn json(reply: Reply) -> Response {
    whole(reply.status, "application/json", reply.text)
}

/// The refusal of an HTTP request as such.
pub(super) fn refusal(status: u16, why: impl Into<String>) -> Response {
    json(Fault::new(INVALID_REQUEST, why).with_status(status).reply(None, false))
}

pub(super) fn events(source: Source) -> Response {
    let events = Events { source, keepalive: Box::pin(sleep(KEEPALIVE)) };
    let mut response = Response::new(Body::Events(Box::new(events)));
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}
