//! Admission: a place in the queue, a ready connection, and the report when the request ends.

use std::sync::Arc;

use tokio::sync::SemaphorePermit;
use tokio::time::Instant;

use super::board::{Board, closed};
use super::handle::Handle;
use super::policy::{Aftermath, OPEN_FOR, PATIENCE, Pass, Verdict};
use super::supervisor::Supervisor;
use crate::error::Result;
use crate::session::{Deadline, Session};

/// Leave to use a connection for one request. Dropping it reports the verdict.
pub(super) struct Ticket<'a> {
    supervisor: &'a Supervisor,
    pub(super) session: Arc<Session>,
    pass: Pass,
    pub(super) taken: Instant,
    pub(super) verdict: Verdict,
    _slot: SemaphorePermit<'a>,
}

impl<'a> Ticket<'a> {
    pub(super) async fn take(supervisor: &'a Supervisor, deadline: &Deadline<'_>) -> Result<Self> {
        let slot = match supervisor.slots.try_acquire() {
            Ok(slot) => slot,
            Err(_) => {
                let queue = deadline.wait("queued behind other calls", supervisor.slots.acquire());
                Box::pin(queue).await?.map_err(|_| closed())?
            }
        };
        let admit = |board: &mut Board, wait_until: Instant| {
            let clocks = supervisor.clocks();
            // The driver may not have seen the end yet.
            if let Some(session) = board.session.clone()
                && let Some(cause) = session.ended()
            {
                board.dropped(&session, cause, clocks.now);
            }
            let pass = board.machine.admit(clocks, wait_until)?;
            Ok((pass, board.session.clone().expect("a ready machine has a session"), clocks.now))
        };
        let (pass, session, taken) = match supervisor.with(|board| admit(board, deadline.started()))
        {
            Ok(admitted) => admitted,
            Err(_) => Box::pin(Handle::wait_for(supervisor, deadline, PATIENCE, admit)).await?,
        };
        let ticket =
            Self { supervisor, session, pass, taken, verdict: Verdict::Neutral, _slot: slot };
        // Sending now would turn a call that certainly did not run into one that may have.
        if taken >= deadline.at() {
            Err(deadline.expired("before it could be sent"))
        } else {
            Ok(ticket)
        }
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let now = Instant::now();
        let finish = |board: &mut Board| {
            board
                .is_current(&self.session)
                .then(|| board.machine.finish(self.pass, self.verdict, now))
        };
        let Aftermath { needs_care, opened_breaker } =
            self.supervisor.with(finish).unwrap_or_default();
        if opened_breaker {
            let (server, bound) = (&*self.supervisor.name, format!("{OPEN_FOR:?}"));
            tracing::warn!(server, operation = "breaker", state = "open", bound, "paused calls");
        }
        if needs_care {
            self.supervisor.nudge.notify_one();
        }
    }
}
