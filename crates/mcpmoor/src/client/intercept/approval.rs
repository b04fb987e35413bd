//! Has the host approve each call to an untrusted server. No answer means no.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::time::timeout;

use super::{CallRequest, Intercepted, Interceptor, Next};
use crate::client::supervisor::{Subscriber, Supervisor, closed};
use crate::error::{Error, ErrorKind, Result};
use crate::session::Approval;
use crate::wire::{Json, View};

/// It asks before the call takes a place in the queue, so a person who hesitates holds up no
/// other call.
pub(crate) struct ApprovalGate {
    pub(crate) supervisor: Arc<Supervisor>,
    pub(crate) subscriber: Arc<Subscriber>,
}

impl Interceptor for ApprovalGate {
    fn intercept<'a>(&'a self, call: &'a CallRequest, next: Next<'a>) -> Intercepted<'a> {
        Box::pin(async move {
            if call.is_tool_call() && !call.is_approved.load(Ordering::Relaxed) {
                self.ask(call).await?;
                call.is_approved.store(true, Ordering::Relaxed);
            }
            next.run().await
        })
    }
}

impl ApprovalGate {
    async fn ask(&self, call: &CallRequest) -> Result<()> {
        let Supervisor { name: server, settings, .. } = &*self.supervisor;
        let (tool, arguments) = call.name().zip(arguments(&call.params())).ok_or_else(|| {
            let why = "a call to an untrusted server needs one `name` and at most one `arguments`";
            Error::new(ErrorKind::InvalidInput, why)
        })?;
        let refused = |why: &str| {
            let why = format!("the call of `{tool}` was not approved: {why}");
            Error::new(ErrorKind::ApprovalNeeded, why)
        };

        let question = Approval::new(server, tool, arguments);
        let mut handlers = call.handlers.iter().chain([&self.subscriber.handlers]);
        let Some(answer) = handlers.find_map(|handlers| handlers.approve(&question)) else {
            return Err(refused("the server is untrusted, and there is nobody to ask").with_hint(
                "call it where a person can be asked, or set `trust` to \"full\" in its entry",
            ));
        };
        let (deadline, max_wait) =
            (call.limit.deadline(server, call.label(), settings), settings.elicitation_timeout);
        let answer = tokio::select! {
            biased;
            () = self.subscriber.closed() => return Err(closed()),
            answer = deadline.wait_paused("waiting for approval", timeout(max_wait, answer)) => answer,
        };
        match answer.map_err(|late| late.with_kind(ErrorKind::ApprovalNeeded))? {
            Ok(decision) => decision.map_err(|refusal| refused(&refusal.reason)),
            Err(_) => Err(refused(&format!("no answer came within {max_wait:?}"))),
        }
    }
}

/// `None` if a server could take something else for the arguments than a person would be shown.
fn arguments(params: &Json) -> Option<Json> {
    let is_named = |key: View<'_>| key.as_str().is_some_and(|it| it.to_uppercase() == "ARGUMENTS");
    let mut given = params.view().members().filter(|(key, _)| is_named(*key));
    let arguments = given.next().map_or_else(|| Json::trusted("{}"), |(_, it)| params.share(it));
    given.next().is_none().then_some(arguments)
}
