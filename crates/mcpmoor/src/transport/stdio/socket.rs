//! Another mcpmoor at the other end of a socket, in place of a child process.

use std::future::{pending, ready};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};

use super::{ServerInput, Stdio, StdioPeer};
use crate::error::Error;
use crate::transport::Inbox;

/// The limit on a line between two processes of one user's mcpmoor. Each server has been held to
/// its own limit by then, so this one only keeps a fault from taking all memory.
pub const MAX_DAEMON_LINE_BYTES: usize = 1 << 30;

/// What is read and what is written.
pub type Streams = (Box<dyn AsyncRead + Send + Unpin>, Box<dyn AsyncWrite + Send + Unpin>);

impl Stdio {
    pub(crate) fn over((reader, writer): Streams, inbox: Arc<dyn Inbox>) -> Self {
        Self::new(writer, reader, Arc::new(Socket), MAX_DAEMON_LINE_BYTES, inbox)
    }
}

impl ServerInput for Box<dyn AsyncWrite + Send + Unpin> {
    fn unread(&self) -> Option<u64> {
        None
    }
}

struct Socket;

impl StdioPeer for Socket {
    fn pid(&self) -> Option<u32> {
        None
    }

    fn exited(&self) -> BoxFuture<'_, String> {
        Box::pin(pending())
    }

    fn explain(&self, error: Error) -> BoxFuture<'_, Error> {
        Box::pin(ready(error))
    }

    fn diagnose(&self, error: Error) -> BoxFuture<'_, Error> {
        self.explain(error)
    }

    fn stop(&self) -> BoxFuture<'_, ()> {
        Box::pin(ready(()))
    }
}
