//! A real child process at the other end of the pipes.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::process::ChildStdin;

use super::{ServerInput, Stdio, StdioPeer};
use crate::error::{Error, Result};
use crate::process::{self, Process, Spawn, Spawned};
use crate::transport::Inbox;

impl Stdio {
    /// Starts a server. `limit` bounds one line of its output.
    pub(crate) async fn spawn(
        spawn: Spawn<'_>,
        limit: usize,
        inbox: Arc<dyn Inbox>,
    ) -> Result<Self> {
        let Spawned { stdin, stdout, process } = process::spawn(spawn).await?;
        Ok(Self::new(stdin, stdout, Arc::new(process), limit, inbox))
    }
}

impl ServerInput for ChildStdin {
    fn unread(&self) -> Option<u64> {
        process::unread_input(self)
    }
}

impl StdioPeer for Process {
    fn pid(&self) -> Option<u32> {
        Some(self.pid())
    }

    fn exited(&self) -> BoxFuture<'_, String> {
        Box::pin(async { self.exited().await.to_string() })
    }

    fn explain(&self, error: Error) -> BoxFuture<'_, Error> {
        Box::pin(self.explain(error))
    }

    fn diagnose(&self, error: Error) -> BoxFuture<'_, Error> {
        Box::pin(self.explain_start(error))
    }

    fn stop(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.stop())
    }
}
