//! A request that can be adjusted before it is awaited.

use std::fmt;
use std::pin::Pin;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::Serialize;
use tokio::time::Instant;

use crate::error::Result;
use crate::session::Handlers;
use crate::wire::model::Progress;
use crate::wire::{Json, encode};

/// A request to a server. Nothing is sent until it is awaited.
///
/// Dropping the future cancels this request at the server, and nothing else. It borrows nothing,
/// so it can be moved to another task.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = mcpmoor::ServerConfig::stdio("python3", ["doc/notes.py"]);
/// # let notes = mcpmoor::Client::connect("notes", server).await?;
/// use std::time::Duration;
///
/// let call = notes
///     .call("add_note", serde_json::json!({ "text": "Buy milk" }))
///     .timeout(Duration::from_secs(30))
///     .on_progress(|progress| eprintln!("{} done", progress.done));
/// let result = tokio::spawn(call.into_future()).await??;
/// assert_eq!(result.text(), "saved as note 1");
/// # notes.close().await;
/// # Ok(()) }
/// ```
#[must_use = "a call does nothing until it is awaited"]
pub struct Call<T> {
    run: Box<dyn FnOnce(Options) -> BoxFuture<'static, Result<T>> + Send>,
    timeout: Option<Duration>,
    extras: Extras,
}

pub(crate) struct Options {
    pub(crate) limit: Limit,
    pub(super) extras: Extras,
}

/// When a call began, and its caller's own bound.
#[derive(Clone, Copy)]
pub(crate) struct Limit {
    pub(super) started: Instant,
    pub(super) timeout: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Extras {
    pub(super) on_progress: Option<Box<dyn FnMut(Progress) + Send>>,
    pub(super) meta: Option<Result<Json>>,
    pub(super) handlers: Option<Handlers>,
}

impl<T> Call<T> {
    pub(crate) fn new<F>(run: impl FnOnce(Options) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        Self {
            run: Box::new(|options| Box::pin(run(options))),
            timeout: None,
            extras: Extras::default(),
        }
    }

    /// Runs it as the last part of another call, under that call's options.
    pub(crate) fn run(self, options: Options) -> BoxFuture<'static, Result<T>> {
        (self.run)(options)
    }

    /// Bounds the whole call: queueing, connecting, sending and waiting. It takes the place of the
    /// entry's `timeout` and `max_timeout`, and progress does not extend it.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Reports the server's progress. It is called from the task that awaits the call; if it is
    /// slow, some reports are skipped.
    pub fn on_progress(mut self, report: impl FnMut(Progress) + Send + 'static) -> Self {
        self.extras.on_progress = Some(Box::new(report));
        self
    }

    /// Handlers for this call alone, in place of the host's: for a host with many conversations.
    /// Its logs and notifications are heard in the task that awaits it, ahead of its result.
    ///
    /// A server of the handshake era asks only for what the host's own handlers offered. On stdio
    /// it does not say which call a question is about, so one that could be about calls with
    /// different handlers is refused. From then on each set of handlers gets its own process.
    pub fn handlers(mut self, handlers: Handlers) -> Self {
        self.extras.handlers = Some(handlers);
        self
    }

    /// Adds an object's members to the request's `_meta`, such as `traceparent`. The keys that the
    /// protocol has us fill in are ignored. Listings take none.
    pub fn meta(mut self, meta: impl Serialize) -> Self {
        self.extras.meta = Some(encode::object_of(&meta, "`_meta`"));
        self
    }
}

impl<T> IntoFuture for Call<T> {
    type Output = Result<T>;
    type IntoFuture = Pin<Box<dyn Future<Output = Result<T>> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        let limit = Limit { started: Instant::now(), timeout: self.timeout };
        (self.run)(Options { limit, extras: self.extras })
    }
}

impl<T> fmt::Debug for Call<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
