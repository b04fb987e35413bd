//! The further requests of a call whose first was not answered with its result.

use tokio::time::Instant;

use crate::error::{Error, Result};
use crate::session::connection::RequestDefaults;
use crate::session::{Deadline, Request, Session, Update, protocol_error};
use crate::wire::{Json, Object, View};

/// A server may ask for input any number of times, so something has to end a loop.
pub(super) const MAX_ROUNDS: usize = 16;

/// Hears what is said about a call before its result.
pub(crate) type OnUpdate<'a> = dyn FnMut(Update) + Send + 'a;

/// A call that has been answered with something other than its result.
pub(super) struct CallInProgress<'a, 'd, 'u> {
    pub(super) session: &'a Session,
    pub(super) defaults: &'a RequestDefaults,
    pub(super) request: Request<'a>,
    pub(super) deadline: &'a mut Deadline<'d>,
    pub(super) on_update: &'a mut OnUpdate<'u>,
}

impl CallInProgress<'_, '_, '_> {
    pub(super) async fn next_round(&mut self, result: View<'_>) -> Result<Object> {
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
        if let Some(state) = state {
            params = params.raw("requestState", state.raw());
        }
        Ok(params)
    }

    /// Gets the host's answers. Waiting for a person or a model does not count as silence.
    pub(super) async fn collect_input(
        &mut self,
        requests: &[(View<'_>, View<'_>)],
    ) -> Result<Object> {
        let dispatcher = &self.session.connection.router.dispatcher;
        let handlers = self.request.handlers.unwrap_or(dispatcher.default_handlers());
        let answers = dispatcher.answer_all(handlers, requests);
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
        let in_flight = self.session.connection.send(self.defaults, request)?;
        in_flight.answer(self.deadline, self.on_update).await
    }
}

pub(super) fn too_many_rounds() -> Error {
    protocol_error(format!("still asks for input after {MAX_ROUNDS} rounds"))
}
