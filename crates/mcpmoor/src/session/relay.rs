//! A request on behalf of a gateway's client, under that client's capabilities.

use super::call::{CallInProgress, OnUpdate};
use super::{CallFailure, Deadline, Request, Session};
use crate::wire::{Json, Object, TASKS_EXTENSION, View};

impl Session {
    /// Like [`call`](Self::call), for a stateless server. If `takes_rounds`, an `input_required`
    /// result is returned, held to the entry's limits; a task is followed either way.
    pub(crate) async fn relay(
        &self,
        request: Request<'_>,
        capabilities: View<'_>,
        takes_rounds: bool,
        deadline: &mut Deadline<'_>,
        on_update: &mut OnUpdate<'_>,
    ) -> Result<Json, CallFailure> {
        let dispatcher = &self.connection.router.dispatcher;
        let extensions = capabilities.get("extensions").filter(|_| takes_rounds);
        let mut extensions = extensions
            .iter()
            .fold(Object::default(), |all, it| all.and_members(*it, &[TASKS_EXTENSION]));
        if self.info.has_extension(TASKS_EXTENSION) {
            extensions = extensions.raw(TASKS_EXTENSION, "{}");
        }
        let mut offered = dispatcher.permitted(capabilities);
        if !extensions.is_empty() {
            offered = offered.object("extensions", &extensions);
        }
        let defaults = &self.identity.defaults(self.info.revision(), &offered);
        if takes_rounds {
            dispatcher.screen_input_responses(request.params)?;
        }
        let result = self.connection.send(defaults, request)?.answer(deadline, on_update).await?;
        match result.view().text("resultType").as_deref() {
            None | Some("complete") => Ok(result),
            Some("input_required") if takes_rounds => {
                dispatcher.screen_input_requests(&result).map_err(CallFailure::midway)
            }
            Some(_) => {
                let call = CallInProgress { session: self, defaults, request, deadline, on_update };
                Box::pin(call.finish(result)).await.map_err(CallFailure::midway)
            }
        }
    }
}
