//! A call that the server has turned into a task: polled to its end, and cancelled with the call.
//!
//! There are two designs. The stateless era has an extension, in which the server decides.
//! Revision 2025-11-25 has an experimental one, which we use only for a tool that requires it.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::rounds::{CallInProgress, MAX_ROUNDS, too_many_rounds};
use crate::error::{Delivery, ErrorKind, Result};
use crate::session::connection::RequestDefaults;
use crate::session::{Connection, Update, protocol_error};
use crate::wire::model::Progress;
use crate::wire::{self, Json, Object, RequestId, View};

const DEFAULT_POLL: Duration = Duration::from_secs(1);

/// Whatever a server suggests, we neither spin nor lose sight of the task.
const MIN_POLL: Duration = Duration::from_millis(20);
const MAX_POLL: Duration = Duration::from_secs(60);

/// Polls in a row that the transport may lose before the call fails.
const MAX_LOST_POLLS: usize = 3;

/// Follows a task of the stateless era, given the result that announced it.
pub(super) async fn follow(call: &mut CallInProgress<'_, '_, '_>, mut state: Json) -> Result<Json> {
    let mut task = RemoteTask::new(call, state.view())?;
    let (mut answered, mut rounds) = (BTreeSet::new(), 0);
    loop {
        let view = state.view();
        let status = view.text("status").unwrap_or_default();
        let is_final = matches!(&*status, "completed" | "failed" | "cancelled");
        match (&*status, view.get("result"), view.get("error")) {
            ("completed", Some(result), _) => return task.ended(Ok(state.share(result))),
            ("failed", _, Some(error)) => return task.ended(Err(wire::rpc_error(error))),
            // The announcement has no room for an outcome, so a task that is over gets one poll.
            _ if is_final && task.polls > 0 => return task.ended(Err(without_result(view))),
            _ => {}
        }
        let mut requests: Vec<_> =
            view.get("inputRequests").into_iter().flat_map(View::members).collect();
        requests.retain(|(key, _)| answered.insert(key.raw().to_owned()));
        if !requests.is_empty() {
            rounds += 1;
            if rounds > MAX_ROUNDS {
                return Err(too_many_rounds());
            }
            let params =
                task.params.clone().object("inputResponses", &call.collect_input(&requests).await?);
            call.send("tasks/update", &params).await?;
        }
        let pause = if is_final { Duration::ZERO } else { interval(view, "pollIntervalMs") };
        state = task.poll(call, view, pause).await?;
    }
}

/// Follows a task of revision 2025-11-25, given the answer to the request that asked for one.
pub(super) async fn follow_experimental(
    call: &mut CallInProgress<'_, '_, '_>,
    answer: Json,
) -> Result<Json> {
    let Some(mut state) = answer.view().get("task").map(View::to_json) else { return Ok(answer) };
    let mut task = RemoteTask::new(call, state.view())?;
    while state.view().get("status").is_some_and(|status| status.is("working")) {
        state = task.poll(call, state.view(), interval(state.view(), "pollInterval")).await?;
    }
    // This blocks until the end, and is what lets a task that needs input put its questions.
    match call.send("tasks/result", &task.params).await {
        Err(error) if error.delivery() != Delivery::Answered => Err(error),
        outcome => task.ended(outcome),
    }
}

/// A task that is running. Dropping it cancels it.
struct RemoteTask<'a> {
    connection: &'a Connection,
    defaults: &'a RequestDefaults,
    params: Object,
    /// The entry by which the router knows whose task is running between two polls.
    unfinished: Option<RequestId>,
    polls: u32,
    running: bool,
}

impl<'a> RemoteTask<'a> {
    fn new(call: &CallInProgress<'a, '_, '_>, state: View<'_>) -> Result<Self> {
        let id = state
            .text("taskId")
            .ok_or_else(|| protocol_error("announced a task with no `taskId`"))?;
        let params = Object::default().text("taskId", &id);
        let connection = &*call.session.connection;
        let handlers = call.request.handlers.filter(|_| !call.session.is_stateless());
        let unfinished = handlers.map(|it| connection.router.note_unfinished(it.client()));
        let defaults = call.defaults;
        Ok(Self { connection, defaults, params, unfinished, polls: 0, running: true })
    }

    /// Reports the present state as progress, waits, and fetches the next.
    async fn poll(
        &mut self,
        call: &mut CallInProgress<'_, '_, '_>,
        state: View<'_>,
        mut pause: Duration,
    ) -> Result<Json> {
        self.polls += 1;
        let message = state.text("statusMessage").map(String::from);
        (call.on_update)(Update::Progress(Progress::new(self.polls.into(), message)));
        let mut lost = 0;
        loop {
            call.deadline.wait_paused("waiting for its task", sleep(pause)).await?;
            call.deadline.restart(Instant::now());
            match call.send("tasks/get", &self.params).await {
                Err(error) if error.delivery() == Delivery::Answered => {
                    // The server has lost track of it, which does not say that it never ran.
                    return Err(error.with_delivery(Delivery::Unknown));
                }
                Err(error)
                    if error.kind() != ErrorKind::Timeout
                        && lost < MAX_LOST_POLLS
                        && call.session.ended().is_none() =>
                {
                    (lost, pause) = (lost + 1, pause.max(DEFAULT_POLL));
                }
                outcome => return outcome,
            }
        }
    }

    fn ended(&mut self, outcome: Result<Json>) -> Result<Json> {
        self.running = false;
        if let Some(id) = self.unfinished {
            self.connection.router.note_finished(id);
        }
        outcome
    }
}

impl Drop for RemoteTask<'_> {
    fn drop(&mut self) {
        if self.running {
            self.connection.send_and_forget(self.defaults, "tasks/cancel", &self.params);
        }
    }
}

fn interval(state: View<'_>, key: &str) -> Duration {
    let suggested =
        state.get(key).and_then(View::as_f64).map(|ms| Duration::from_millis(ms as u64));
    suggested.unwrap_or(DEFAULT_POLL).clamp(MIN_POLL, MAX_POLL)
}

fn without_result(state: View<'_>) -> crate::Error {
    let status = state.text("status").unwrap_or_default();
    let detail =
        state.text("statusMessage").map(|message| format!(": {message}")).unwrap_or_default();
    protocol_error(format!("its task ended as `{status}` with no result{detail}"))
}
