//! A request that can be adjusted before it is awaited.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::Serialize;

use super::time_limit::TimeLimit;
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
    on_progress: Option<OnProgress>,
    meta: Option<Result<Json>>,
    handlers: Option<Handlers>,
    principal: Option<Arc<str>>,
}

pub(crate) type OnProgress = Box<dyn FnMut(Progress) + Send>;

/// What a caller has chosen for a call that has begun.
pub(crate) struct Options {
    pub(crate) limit: TimeLimit,
    pub(crate) on_progress: Option<OnProgress>,
    pub(crate) meta: Option<Result<Json>>,
    pub(crate) handlers: Option<Handlers>,
    pub(crate) principal: Option<Arc<str>>,
}

impl<T> Call<T> {
    pub(crate) fn new<F>(run: impl FnOnce(Options) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let (timeout, on_progress, meta, handlers, principal) = Default::default();
        let run = Box::new(|options| Box::pin(run(options)) as _);
        Self { run, timeout, on_progress, meta, handlers, principal }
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
        self.on_progress = Some(Box::new(report));
        self
    }

    /// Handlers for this call alone, in place of the host's: for a host with many conversations.
    /// Its logs and notifications are heard in the task that awaits it, ahead of its result.
    ///
    /// A server of the handshake era asks only for what the host's own handlers offered. On stdio
    /// it does not say which call a question is about, so one that could be about calls with
    /// different handlers is refused. From then on each set of handlers gets its own process.
    pub fn handlers(mut self, handlers: Handlers) -> Self {
        self.handlers = Some(handlers);
        self
    }

    /// Adds an object's members to the request's `_meta`, such as `traceparent`. The keys that the
    /// protocol has us fill in are ignored. Listings take none.
    pub fn meta(mut self, meta: impl Serialize) -> Self {
        self.meta = Some(encode::object_of(&meta, "`_meta`"));
        self
    }

    /// Says on whose authority the call is made, for a host that serves several people.
    /// [Interceptors](crate::Interceptor) see it, and servers do not.
    pub fn principal(mut self, name: &str) -> Self {
        self.principal = Some(name.into());
        self
    }
}

impl<T> IntoFuture for Call<T> {
    type Output = Result<T>;
    type IntoFuture = Pin<Box<dyn Future<Output = Result<T>> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { run, timeout, on_progress, meta, handlers, principal } = self;
        run(Options { limit: TimeLimit::start(timeout), on_progress, meta, handlers, principal })
    }
}

impl<T> fmt::Debug for Call<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
