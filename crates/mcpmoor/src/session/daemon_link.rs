//! An MCP connection from a command to the daemon.
//!
//! It is an ordinary connection, so progress, the server's requests and cancellation travel as
//! they do from any server.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::connection::{Connection, Request, RequestDefaults};
use super::{
    ClientCapabilities, Deadline, Handlers, NamedTimeout, RequestMode, ServerRequestDispatcher,
    Update,
};
use crate::error::{Delivery, Error, ErrorKind, Result};
use crate::transport::stdio::Streams;
use crate::wire::model::Progress;
use crate::wire::{Json, Object, Revision};

/// Tells a frozen daemon from one that is waiting for a server.
///
/// The deadlines of calls are kept in the daemon, and would freeze with it. So a client that waits
/// sends a `ping` at each [interval](Self::INTERVAL). It counts the silent intervals and does not
/// time them, so that a pause of the client itself counts as one at most.
#[derive(Debug, Default)]
pub struct Heartbeat {
    silent_intervals: u32,
}

impl Heartbeat {
    /// How often [`tick`](Self::tick) is to be called.
    pub const INTERVAL: Duration = Duration::from_secs(5);
    const MAX_SILENT_INTERVALS: u32 = 6;

    /// Notes a sign of life.
    pub fn heard(&mut self) {
        self.silent_intervals = 0;
    }

    /// Notes the end of an interval, and fails if the daemon is frozen.
    pub fn tick(&mut self) -> Result<()> {
        self.silent_intervals += 1;
        match self.silent_intervals < Self::MAX_SILENT_INTERVALS {
            true => Ok(()),
            false => Err(Self::silent_for(Self::INTERVAL * Self::MAX_SILENT_INTERVALS)),
        }
    }

    /// The error for a daemon that has said nothing for this long.
    pub fn silent_for(time: Duration) -> Error {
        Error::new(ErrorKind::Timeout, format!("the daemon did not answer within {time:.0?}"))
            .with_hint(
                "if `mcpmoor daemon stop` does not end it, kill the process `mcpmoor daemon run`",
            )
    }
}

pub(crate) struct DaemonLink(Connection);

impl DaemonLink {
    /// Every capability is declared, so that whatever a server asks gets the answer that
    /// `dispatcher` would give it without a daemon. Requests need not wait for the reply to the
    /// handshake.
    pub(crate) fn open(streams: Streams, dispatcher: &Arc<ServerRequestDispatcher>) -> Self {
        let (connection, revision) =
            (Connection::over(streams, dispatcher), Revision::NEWEST_HANDSHAKE);
        let params = Object::default()
            .text("protocolVersion", revision.as_str())
            .object("capabilities", &ClientCapabilities::all().to_capabilities(revision));
        connection.send_and_forget(&defaults(), "initialize", &params);
        Self(connection)
    }

    /// Dropping the future cancels the request.
    pub(crate) async fn request(
        &self,
        method: &str,
        params: &Object,
        handlers: &Handlers,
        bound: Duration,
        on_progress: &mut (dyn FnMut(Progress) + Send),
    ) -> Result<Json> {
        let request = Request {
            mode: RequestMode::WithProgress,
            handlers: Some(handlers),
            ..Request::plain(method, params)
        };
        let mut deadline =
            Deadline::new(&self.0.router.dispatcher.server, method, NamedTimeout::fixed(bound));
        let mut on_update = |update| {
            if let Update::Progress(progress) = update {
                on_progress(progress);
            }
        };
        tokio::select! {
            biased;
            reply = self.0.send(&defaults(), request)?.answer(&mut deadline, &mut on_update) => reply,
            frozen = self.until_frozen() => Err(frozen.with_delivery(Delivery::Unknown)),
        }
    }

    async fn until_frozen(&self) -> Error {
        let mut heartbeat = Heartbeat::default();
        loop {
            let last_heard = self.0.router.last_heard();
            sleep(Heartbeat::INTERVAL).await;
            if self.0.router.last_heard() > last_heard {
                heartbeat.heard();
            }
            if let Err(frozen) = heartbeat.tick() {
                return frozen;
            }
            self.0.send_and_forget(&defaults(), "ping", Object::EMPTY);
        }
    }
}

fn defaults() -> RequestDefaults {
    RequestDefaults { revision: Some(Revision::NEWEST_HANDSHAKE), meta: Object::default() }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncWriteExt, DuplexStream};
    use tokio::time::{Instant, advance};

    use super::*;
    use crate::config::{MAX_DURATION, Settings};

    /// The outcome of one request, while `daemon` does as it pleases with the other end.
    async fn request_to(daemon: impl AsyncFnOnce(&mut DuplexStream)) -> Result<Json> {
        let ((ours, mut theirs), handlers) = (tokio::io::duplex(1 << 16), Handlers::new());
        let (reader, writer) = tokio::io::split(ours);
        let dispatcher =
            Arc::new(ServerRequestDispatcher::new("s".into(), Settings::LOCAL, handlers.clone()));
        let link = DaemonLink::open((Box::new(reader), Box::new(writer)), &dispatcher);
        let request =
            async { link.request("work", Object::EMPTY, &handlers, MAX_DURATION, &mut drop).await };
        tokio::join!(request, daemon(&mut theirs)).0
    }

    async fn reply(stream: &mut DuplexStream) {
        stream.write_all(b"{\"jsonrpc\":\"2.0\",\"id\":2,\"result\":{}}\n").await.unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn a_daemon_is_given_up_after_30_silent_seconds() {
        let began = Instant::now();
        let error = request_to(async |_| {}).await.unwrap_err();
        let class = (error.kind(), error.delivery(), began.elapsed().as_secs());
        assert_eq!(class, (ErrorKind::Timeout, Delivery::Unknown, 30));
    }

    #[tokio::test(start_paused = true)]
    async fn a_shorter_freeze_or_a_pause_of_both_ends_costs_nothing() {
        let thaws = async |stream: &mut DuplexStream| {
            sleep(Duration::from_secs(20)).await;
            reply(stream).await;
        };
        request_to(thaws).await.unwrap();

        let wakes_with_us = async |stream: &mut DuplexStream| {
            advance(Duration::from_secs(3500)).await;
            sleep(Duration::from_secs(1)).await;
            reply(stream).await;
        };
        request_to(wakes_with_us).await.unwrap();
    }
}
