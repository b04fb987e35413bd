//! The one task that owns a server's connections. It decides nothing: it asks the machine what to
//! do, does it, and reports back. Calls do not pass through it.

mod attempt;
mod serve;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

pub(super) use self::attempt::resolve;
use super::policy::DriverAction;
use super::state::closed;
use super::supervisor::Supervisor;
use crate::error::Error;
use crate::session::{Connection, LastNegotiated, Session};

/// Stopping a process takes 4 s at worst and ending a session a few. Longer means that something
/// is stuck, and must not hold up a shutdown.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) struct Driver {
    supervisor: Arc<Supervisor>,
    last: LastNegotiated,
    /// Remote connections that have been replaced, and are finishing their calls or saying goodbye.
    retiring: JoinSet<()>,
}

/// How an attempt, and the life of its connection, came to an end.
enum ConnectionEnd {
    /// Nothing more is to be expected of the connection.
    Dead(Error),
    /// It takes no new calls, but those in flight may still be answered.
    Retired(Arc<Session>),
}

impl Driver {
    pub(super) fn new(supervisor: Arc<Supervisor>) -> Self {
        Self { supervisor, last: LastNegotiated::default(), retiring: JoinSet::new() }
    }

    pub(super) async fn run(mut self) {
        loop {
            match self.supervisor.with(|state| state.lifecycle.next_action(Instant::now())) {
                DriverAction::Connect => self.connect().await,
                DriverAction::Sleep { until } => tokio::select! {
                    biased;
                    () = self.supervisor.wake_driver.notified() => {}
                    () = sleep_until_some(until) => {}
                    () = self.supervisor.woken_by_login() => {}
                },
                DriverAction::Close => break,
            }
        }
        let left = async { while self.retiring.join_next().await.is_some() {} };
        tokio::join!(left, self.supervisor.finish_renewal());
    }

    async fn connect(&mut self) {
        let supervisor = &self.supervisor;
        let mut connection = None;
        let ending = tokio::select! {
            biased;
            () = supervisor.closed() => ConnectionEnd::Dead(closed()),
            ending = attempt::run(supervisor, &mut self.last, &mut connection) => ending,
        };
        let Some(connection) = connection else { return };
        let is_local = connection.is_local();
        let disposal = dispose(Arc::clone(supervisor), connection, ending);
        if is_local {
            // Its successor may need the port or the lock that it holds.
            disposal.await;
        } else {
            while self.retiring.try_join_next().is_some() {}
            self.retiring.spawn(disposal);
        }
    }
}

/// Also when the runtime drops the task: nobody is left waiting for a driver that is gone.
impl Drop for Driver {
    fn drop(&mut self) {
        self.supervisor.finish();
    }
}

async fn dispose(supervisor: Arc<Supervisor>, connection: Arc<Connection>, ending: ConnectionEnd) {
    let cause = match ending {
        ConnectionEnd::Dead(cause) => cause,
        ConnectionEnd::Retired(session) => {
            // Each call in flight has a deadline of its own.
            tokio::select! {
                biased;
                () = supervisor.closed() => {}
                () = session.drained() => {}
            }
            closed()
        }
    };
    connection.abandon(&cause);
    if timeout(CLOSE_TIMEOUT, connection.close()).await.is_err() {
        let (server, bound) = (&*supervisor.name, format!("{CLOSE_TIMEOUT:?}"));
        tracing::warn!(
            server,
            operation = "close",
            bound,
            "abandoned a connection that would not close"
        );
    }
}

/// Waits until a time, or for ever.
async fn sleep_until_some(at: Option<Instant>) {
    match at {
        Some(at) => sleep_until(at).await,
        None => std::future::pending().await,
    }
}
