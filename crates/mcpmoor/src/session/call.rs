//! One call from its first request to its result, through rounds of input and tasks.

use tokio::time::Instant;

use super::connection::{Request, RequestDefaults};
use super::{Deadline, Session, Update, tasks};
use crate::error::{Delivery, Error, ErrorKind, Result};
use crate::wire::{Json, Object, View};

/// A server may ask for input any number of times, so something has to end a loop.
pub(super) const MAX_ROUNDS: usize = 16;

/// Hears what is said about a call before its result.
pub(crate) type OnUpdate<'a> = dyn FnMut(Update) + Send + 'a;

/// The failure of a call, and whether the call got beyond its first request.
pub(crate) struct CallFailure {
    pub(crate) error: Error,
    /// The server has acted on it already, so it must not start over.
    pub(crate) is_midway: bool,
}

impl From<Error> for CallFailure {
    fn from(error: Error) -> Self {
        Self { error, is_midway: false }
    }
}

impl CallFailure {
    /// Delivery speaks of the whole call, whatever became of the request that failed.
    pub(super) fn midway(error: Error) -> Self {
        let unsent = error.delivery() == Delivery::NotSent;
        Self {
            error: if unsent { error.with_delivery(Delivery::Unknown) } else { error },
            is_midway: true,
        }
    }
}

/// A call that has been answered with something other than its result.
pub(super) struct CallInProgress<'a, 'd, 'u> {
    pub(super) session: &'a Session,
    pub(super) defaults: &'a RequestDefaults,
    pub(super) request: Request<'a>,
    pub(super) deadline: &'a mut Deadline<'d>,
    pub(super) on_update: &'a mut OnUpdate<'u>,
}

impl Session {
    pub(crate) async fn call(
        &self,
        request: Request<'_>,
        deadline: &mut Deadline<'_>,
        on_update: &mut OnUpdate<'_>,
    ) -> Result<Json, CallFailure> {
        let own_defaults = self.defaults_for(request.handlers);
        let defaults = own_defaults.as_ref().unwrap_or(&self.defaults);
        // The TypeScript SDK drops a question if the standing stream is not open yet, and the call
        // that asked it hangs.
        if let Some(listening) = self.connection.transport.until_listening()
            && self.takes_server_requests()
        {
            deadline.wait("waiting for the server's stream", listening).await?;
        }
        let result = self.connection.send(defaults, request)?.answer(deadline, on_update).await?;
        if !request.as_task && (!self.is_stateless() || is_complete(&result)) {
            return Ok(result);
        }
        let call = CallInProgress { session: self, defaults, request, deadline, on_update };
        Box::pin(call.finish(result)).await.map_err(CallFailure::midway)
    }

    fn takes_server_requests(&self) -> bool {
        let dispatcher = &self.connection.router.dispatcher;
        !dispatcher.allowed(dispatcher.offer()).is_empty()
    }
}

impl CallInProgress<'_, '_, '_> {
    pub(super) async fn finish(mut self, mut result: Json) -> Result<Json> {
        if self.request.as_task {
            return tasks::follow_experimental(&mut self, result).await;
        }
        for round in 0.. {
            match result.view().text("resultType").as_deref() {
                None | Some("complete") => break,
                Some("task") => return tasks::follow(&mut self, result.clone()).await,
                Some("input_required") if round < MAX_ROUNDS => {}
                Some("input_required") => return Err(too_many_rounds()),
                Some(other) => {
                    return Err(protocol_error(format!(
                        "sent a result of the unknown type `{other}`"
                    )));
                }
            }
            let params = self.next_round(result.view()).await?;
            result = self.send(self.request.method, &params).await?;
        }
        Ok(result)
    }

    async fn next_round(&mut self, result: View<'_>) -> Result<Object> {
        let requests: Vec<_> =
            result.get("inputRequests").into_iter().flat_map(View::members).collect();
        let state = result.get("requestState").filter(|state| state.as_str().is_some());
        if requests.is_empty() && state.is_none() {
            return Err(protocol_error("says that input is required, but not which"));
        }
        let original = self.request.params.to_json();
        let mut params =
            Object::default().and_members(original.view(), &["inputResponses", "requestState"]);
        if !requests.is_empty() {
            params = params.object("inputResponses", &self.collect_input(&requests).await?);
        }
        Ok(state.into_iter().fold(params, |params, state| params.raw("requestState", state.raw())))
    }

    /// Gets the host's answers. Waiting for a person or a model does not count as silence.
    pub(super) async fn collect_input(
        &mut self,
        requests: &[(View<'_>, View<'_>)],
    ) -> Result<Object> {
        let dispatcher = &self.session.connection.router.dispatcher;
        let answers = dispatcher
            .answer_all(self.request.handlers.unwrap_or(dispatcher.default_handlers()), requests);
        let answers = self.deadline.wait_paused("waiting for the host's answer", answers).await?;
        self.deadline.restart(Instant::now());
        answers
    }

    /// Sends another request on the call's behalf.
    pub(super) async fn send(&mut self, method: &str, params: &Object) -> Result<Json> {
        self.deadline.restart(Instant::now());
        let param_headers =
            if method == self.request.method { self.request.param_headers } else { &[] };
        let request = Request { method, params, param_headers, ..self.request };
        self.session
            .connection
            .send(self.defaults, request)?
            .answer(self.deadline, self.on_update)
            .await
    }
}

fn is_complete(result: &Json) -> bool {
    result.view().get("resultType").is_none_or(|kind| kind.is("complete"))
}

pub(super) fn protocol_error(why: impl AsRef<str>) -> Error {
    Error::new(ErrorKind::Protocol, why).with_delivery(Delivery::Answered)
}

pub(super) fn too_many_rounds() -> Error {
    protocol_error(format!("still asks for input after {MAX_ROUNDS} rounds"))
}
