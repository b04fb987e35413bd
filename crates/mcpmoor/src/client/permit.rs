//! Admission: a place in the queue, a ready connection, and the report when the request ends.

use std::sync::Arc;

use tokio::sync::SemaphorePermit;
use tokio::time::Instant;

use super::handle::Handle;
use super::policy::{BreakerPermit, CallEffects, HealthSignal, MAX_ATTEMPT_WAIT, OPEN_FOR};
use super::state::{ServerState, closed};
use super::supervisor::Supervisor;
use crate::error::Result;
use crate::session::{Deadline, Session};

/// Leave to use a connection for one request. Dropping it reports the verdict.
pub(super) struct CallPermit<'a> {
    supervisor: &'a Supervisor,
    pub(super) session: Arc<Session>,
    breaker_permit: BreakerPermit,
    pub(super) acquired: Instant,
    pub(super) signal: HealthSignal,
    _slot: SemaphorePermit<'a>,
}

impl<'a> CallPermit<'a> {
    pub(super) async fn acquire(
        supervisor: &'a Supervisor,
        deadline: &Deadline<'_>,
    ) -> Result<Self> {
        let slot = match supervisor.slots.try_acquire() {
            Ok(slot) => slot,
            Err(_) => {
                let queue = deadline.wait("queued behind other calls", supervisor.slots.acquire());
                Box::pin(queue).await?.map_err(|_| closed())?
            }
        };
        let admit = |state: &mut ServerState, wait_until: Instant| {
            let clocks = supervisor.clocks();
            // The driver may not have seen the end yet.
            if let Some(session) = state.session.clone()
                && let Some(cause) = session.ended()
            {
                state.dropped(&session, cause, clocks.now);
            }
            let breaker_permit = state.lifecycle.admit(clocks, wait_until)?;
            Ok((
                breaker_permit,
                state.session.clone().expect("a ready machine has a session"),
                clocks.now,
            ))
        };
        let (breaker_permit, session, acquired) = match supervisor
            .with(|state| admit(state, deadline.started()))
        {
            Ok(admitted) => admitted,
            Err(_) => {
                Box::pin(Handle::wait_for(supervisor, deadline, MAX_ATTEMPT_WAIT, admit)).await?
            }
        };
        let permit = Self {
            supervisor,
            session,
            breaker_permit,
            acquired,
            signal: HealthSignal::Neutral,
            _slot: slot,
        };
        // Sending now would turn a call that certainly did not run into one that may have.
        if acquired >= deadline.at() {
            Err(deadline.expired("before it could be sent"))
        } else {
            Ok(permit)
        }
    }
}

impl Drop for CallPermit<'_> {
    fn drop(&mut self) {
        let now = Instant::now();
        let finish = |state: &mut ServerState| {
            state
                .is_current(&self.session)
                .then(|| state.lifecycle.finish(self.breaker_permit, self.signal, now))
        };
        let CallEffects { needs_health_check, opened_breaker } =
            self.supervisor.with(finish).unwrap_or_default();
        if opened_breaker {
            let (server, bound) = (&*self.supervisor.name, format!("{OPEN_FOR:?}"));
            tracing::warn!(server, operation = "breaker", state = "open", bound, "paused calls");
        }
        if needs_health_check {
            self.supervisor.wake_driver.notify_one();
        }
    }
}
