//! Has the host approve each call to an untrusted server. No answer means no.

use tokio::time::{Instant, timeout};

use super::board::closed;
use super::handle::Handle;
use super::pool::Lease;
use crate::error::{Error, ErrorKind, Result};
use crate::session::{Approval, Deadline, Handlers};
use crate::wire::{Json, View};

/// A `tools/call` that is yet to be approved.
pub(super) struct Proposal {
    pub(super) tool: Option<String>,
    pub(super) params: Json,
    /// The call's own, which come before the host's.
    pub(super) handlers: Option<Handlers>,
}

impl Handle {
    /// Asks before the call takes a place in the queue, so that a person who hesitates holds up
    /// no other call.
    pub(super) async fn approve(
        &self,
        lease: &Lease,
        call: Proposal,
        deadline: &mut Deadline<'_>,
    ) -> Result<()> {
        // Nobody is asked about a call that the lock is already known to refuse.
        if lease.supervisor.tools().is_some() {
            lease.admit_pinned(call.tool.as_deref())?;
        }
        let (tool, arguments) =
            call.tool.as_deref().zip(arguments(&call.params)).ok_or_else(|| {
                let why =
                    "a call to an untrusted server needs one `name` and at most one `arguments`";
                Error::new(ErrorKind::InvalidInput, why)
            })?;
        let refused = |why: &str| {
            Error::new(
                ErrorKind::ApprovalNeeded,
                format!("the call of `{tool}` was not approved: {why}"),
            )
        };

        let question = Approval::new(&self.name, tool, arguments);
        let mut handlers = call.handlers.iter().chain([&self.tenant.handlers]);
        let Some(answer) = handlers.find_map(|handlers| handlers.approve(&question)) else {
            return Err(refused("the server is untrusted, and there is nobody to ask")
                .with_hint("call it where a person can be asked"));
        };
        let patience = lease.supervisor.settings.elicitation_timeout;
        let answer = tokio::select! {
            biased;
            () = self.closed() => return Err(closed()),
            answer = deadline.wait_paused("waiting for approval", timeout(patience, answer)) => answer,
        };
        deadline.restart(Instant::now());
        match answer.map_err(|late| late.with_kind(ErrorKind::ApprovalNeeded))? {
            Ok(verdict) => verdict.map_err(|refusal| refused(&refusal.reason)),
            Err(_) => Err(refused(&format!("no answer came within {patience:?}"))),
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
