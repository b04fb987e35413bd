//! The tasks of one connection, and the requests that it has yet to account for.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::exchange::Parcel;
use crate::error::{Delivery, Error, ErrorKind, Result};
use crate::wire::RequestId;

/// Notifications and answers that may wait their turn. A server that asks faster than it takes
/// our answers loses the excess.
const NOTES_QUEUED: u32 = 1024;

/// Notifications and answers on the wire at once. Each may need a connection of its own.
const NOTES_AT_ONCE: usize = 16;

/// Lets a last cancellation out without holding up an exit.
const NOTES_GRACE: Duration = Duration::from_secs(1);

/// Time for a response that has told us all we need to end, so that its connection is used again.
pub(super) const LINGER: Duration = Duration::from_millis(250);

pub(super) struct Flights {
    state: Mutex<State>,
    /// A caller's future may be dropped, and so cancel its request, outside any runtime.
    runtime: Handle,
    queue: Arc<Semaphore>,
    wire: Arc<Semaphore>,
    /// How long sending one notification or response may take.
    patience: Duration,
}

#[derive(Default)]
struct State {
    closed: bool,
    requests: BTreeMap<RequestId, Flight>,
    tasks: JoinSet<()>,
}

struct Flight {
    parcel: Parcel,
    task: AbortHandle,
    /// Dropping it leaves the task [`LINGER`] to finish.
    _open: oneshot::Sender<()>,
}

impl Flights {
    pub(super) fn new(patience: Duration) -> Self {
        Self {
            state: Mutex::default(),
            runtime: Handle::current(),
            queue: Arc::new(Semaphore::new(NOTES_QUEUED as usize)),
            wire: Arc::new(Semaphore::new(NOTES_AT_ONCE)),
            patience,
        }
    }

    /// Runs a task for as long as the connection lasts.
    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> Result<()> {
        self.state.lock().spawn(task, &self.runtime).map(drop)
    }

    /// Runs the task that carries a request, which is open until it is settled or withdrawn.
    pub(super) fn request(
        &self,
        id: RequestId,
        parcel: Parcel,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> Result<()> {
        let (_open, settled) = oneshot::channel();
        let task = Box::pin(task);
        let bounded = async move {
            tokio::select! {
                biased;
                () = task => {}
                () = settled.then(|_| sleep(LINGER)) => {}
            }
        };
        let mut state = self.state.lock();
        let task = state.spawn(bounded, &self.runtime)?;
        state.requests.insert(id, Flight { parcel, task, _open });
        Ok(())
    }

    /// Runs the task that carries a notification or an answer.
    pub(super) fn note(
        &self,
        task: impl Future<Output = Result<()>> + Send + 'static,
    ) -> Result<()> {
        let place = Arc::clone(&self.queue).try_acquire_owned().map_err(|_| {
            Error::new(ErrorKind::Unavailable, "is not taking our notifications and answers")
        })?;
        let (wire, patience) = (Arc::clone(&self.wire), self.patience);
        self.spawn(async move {
            let (_place, _turn) = (place, wire.acquire().await);
            match timeout(patience, task).await {
                Ok(Ok(())) => {}
                Ok(Err(error)) => tracing::debug!(%error, "a notification or answer was lost"),
                Err(_) => tracing::debug!("a notification or answer was never acknowledged"),
            }
        })
    }

    /// Forgets a request whose fate has been told, and gives its task a moment to finish.
    pub(super) fn settle(&self, id: RequestId) {
        self.state.lock().requests.remove(&id);
    }

    /// Forgets the one open request, if there is just one and it has been posted.
    pub(super) fn settle_sole(&self) {
        let mut state = self.state.lock();
        if state.requests.len() == 1 && state.requests.values().all(|it| it.task.is_finished()) {
            state.requests.clear();
        }
    }

    pub(super) fn withdraw(&self, id: RequestId) -> Delivery {
        let Some(Flight { parcel, task, .. }) = self.state.lock().requests.remove(&id) else {
            return Delivery::Unknown;
        };
        task.abort();
        parcel.withdraw()
    }

    pub(super) fn has_requests(&self) -> bool {
        !self.state.lock().requests.is_empty()
    }

    /// Takes no more work and stops all that there is. Returns the requests that were not sent.
    pub(super) fn abort(&self) -> Vec<RequestId> {
        let mut state = self.state.lock();
        state.closed = true;
        state.tasks.abort_all();
        let requests = std::mem::take(&mut state.requests).into_iter();
        let unsent = requests.filter(|(_, flight)| flight.parcel.withdraw() == Delivery::NotSent);
        unsent.map(|(id, _)| id).collect()
    }

    /// Gives notifications a moment to go out, and returns when every task has ended.
    pub(super) async fn close(&self) {
        self.state.lock().closed = true;
        let _ = timeout(NOTES_GRACE, self.queue.acquire_many(NOTES_QUEUED)).await;
        self.abort();
        let mut tasks = std::mem::take(&mut self.state.lock().tasks);
        tasks.shutdown().await;
    }
}

impl State {
    fn spawn(
        &mut self,
        task: impl Future<Output = ()> + Send + 'static,
        runtime: &Handle,
    ) -> Result<AbortHandle> {
        if self.closed {
            return Err(Error::new(ErrorKind::Disconnected, "the connection has ended"));
        }
        while self.tasks.try_join_next().is_some() {}
        Ok(self.tasks.spawn_on(task, runtime))
    }
}
