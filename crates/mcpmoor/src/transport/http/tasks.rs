//! The tasks of one HTTP connection, and the requests whose outcome is not reported yet.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::exchange::Payload;
use crate::error::{Delivery, Error, ErrorKind, Result};
use crate::wire::RequestId;

/// One-way messages (notifications and responses) that may be queued. A server that sends requests
/// faster than it accepts our responses loses the excess.
const MAX_ONE_WAY_QUEUED: u32 = 1024;

/// One-way messages being posted at once. Each may need a TCP connection of its own.
const MAX_ONE_WAY_ACTIVE: usize = 16;

/// At close, lets a last cancellation go out without delaying an exit for long.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// How long the rest of a response is read after its reply, so that its connection can be reused.
pub(super) const DRAIN_TIMEOUT: Duration = Duration::from_millis(250);

pub(super) struct Tasks {
    state: Mutex<TasksState>,
    /// A caller's future may be dropped, and so cancel its request, outside any runtime.
    runtime: Handle,
    queue: Arc<Semaphore>,
    active: Arc<Semaphore>,
    /// How long sending one notification or response may take.
    send_timeout: Duration,
}

#[derive(Default)]
struct TasksState {
    closed: bool,
    requests: BTreeMap<RequestId, RequestTask>,
    tasks: JoinSet<()>,
}

struct RequestTask {
    payload: Payload,
    task: AbortHandle,
    /// Dropping it leaves the task [`DRAIN_TIMEOUT`] to finish.
    _open: oneshot::Sender<()>,
}

impl Tasks {
    pub(super) fn new(send_timeout: Duration) -> Self {
        Self {
            state: Mutex::default(),
            runtime: Handle::current(),
            queue: Arc::new(Semaphore::new(MAX_ONE_WAY_QUEUED as usize)),
            active: Arc::new(Semaphore::new(MAX_ONE_WAY_ACTIVE)),
            send_timeout,
        }
    }

    /// Runs a task for as long as the connection lasts.
    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> Result<()> {
        self.state.lock().spawn(task, &self.runtime).map(drop)
    }

    /// Runs the task that sends a request, which is open until it is finished or withdrawn.
    pub(super) fn spawn_request(
        &self,
        id: RequestId,
        payload: Payload,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> Result<()> {
        let (_open, finished) = oneshot::channel();
        let task = Box::pin(task);
        let bounded = async move {
            tokio::select! {
                biased;
                () = task => {}
                () = finished.then(|_| sleep(DRAIN_TIMEOUT)) => {}
            }
        };
        let mut state = self.state.lock();
        let task = state.spawn(bounded, &self.runtime)?;
        state.requests.insert(id, RequestTask { payload, task, _open });
        Ok(())
    }

    /// Runs the task that sends a notification or a response.
    pub(super) fn spawn_one_way(
        &self,
        task: impl Future<Output = Result<()>> + Send + 'static,
    ) -> Result<()> {
        let queued = Arc::clone(&self.queue).try_acquire_owned().map_err(|_| {
            Error::new(ErrorKind::Unavailable, "is not taking our notifications and answers")
        })?;
        let (active, send_timeout) = (Arc::clone(&self.active), self.send_timeout);
        self.spawn(async move {
            let (_queued, _active) = (queued, active.acquire().await);
            match timeout(send_timeout, task).await {
                Ok(Ok(())) => {}
                Ok(Err(error)) => tracing::debug!(%error, "a notification or answer was lost"),
                Err(_) => tracing::debug!("a notification or answer was never acknowledged"),
            }
        })
    }

    /// Forgets a request whose outcome is reported, and gives its task a moment to finish.
    pub(super) fn finish(&self, id: RequestId) {
        self.state.lock().requests.remove(&id);
    }

    /// Forgets the one open request, if there is just one and it has been posted.
    pub(super) fn finish_sole(&self) {
        let mut state = self.state.lock();
        if state.requests.len() == 1 && state.requests.values().all(|it| it.task.is_finished()) {
            state.requests.clear();
        }
    }

    pub(super) fn withdraw(&self, id: RequestId) -> Delivery {
        let Some(RequestTask { payload, task, .. }) = self.state.lock().requests.remove(&id) else {
            return Delivery::Unknown;
        };
        task.abort();
        payload.withdraw()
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
        let unsent =
            requests.filter(|(_, request)| request.payload.withdraw() == Delivery::NotSent);
        unsent.map(|(id, _)| id).collect()
    }

    /// Gives notifications a moment to go out, and returns when every task has ended.
    pub(super) async fn close(&self) {
        self.state.lock().closed = true;
        let _ = timeout(FLUSH_TIMEOUT, self.queue.acquire_many(MAX_ONE_WAY_QUEUED)).await;
        self.abort();
        let mut tasks = std::mem::take(&mut self.state.lock().tasks);
        tasks.shutdown().await;
    }
}

impl TasksState {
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
