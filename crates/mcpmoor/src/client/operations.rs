//! What a client asks of a connection besides [calls](super::send): lists and subscriptions.

use std::marker::PhantomData;

use tokio::time::Instant;

use super::execute::{Operation, OperationContext};
use super::handle::Handle;
use super::lease::Lease;
use super::limit::TimeLimit;
use super::policy::ResendState;
use crate::error::{Error, ErrorKind, Result};
use crate::session::{CallFailure, Deadline, Session};
use crate::wire::model::{List, ListItem, Listing, Tool};

/// All pages of the tools, which then replace those on the board.
pub(super) struct ListTools;

impl Operation for ListTools {
    type Output = Listing<Tool>;

    async fn run(
        &mut self,
        on: OperationContext<'_>,
        deadline: &mut Deadline<'_>,
    ) -> Result<Listing<Tool>, CallFailure> {
        let asked = Instant::now();
        let listing = on.session.list(deadline).await?;
        on.supervisor.listed_tools(on.session, &listing, asked);
        Ok(listing)
    }

    async fn delegate(
        &mut self,
        handle: &Handle,
        limit: TimeLimit,
        _: &mut ResendState,
    ) -> Option<Result<Listing<Tool>>> {
        handle.delegate_list(limit).await
    }

    fn is_harmless(&self, _: &Lease) -> bool {
        true
    }

    fn needs_answer(&self, session: &Session) -> bool {
        session.info().offers(List::Tools)
    }
}

/// All pages of any other list.
pub(super) struct ListOf<T>(pub(super) PhantomData<T>);

impl<T: ListItem> Operation for ListOf<T> {
    type Output = Listing<T>;

    async fn run(
        &mut self,
        on: OperationContext<'_>,
        deadline: &mut Deadline<'_>,
    ) -> Result<Listing<T>, CallFailure> {
        let listing = on.session.list(deadline).await?;
        on.supervisor.listed(on.session, &listing, false);
        Ok(listing)
    }

    async fn delegate(
        &mut self,
        handle: &Handle,
        limit: TimeLimit,
        _: &mut ResendState,
    ) -> Option<Result<Listing<T>>> {
        handle.delegate_list(limit).await
    }

    fn is_harmless(&self, _: &Lease) -> bool {
        true
    }

    fn needs_answer(&self, session: &Session) -> bool {
        session.info().offers(T::LIST)
    }
}

/// Has the driver tell the server of a changed subscription or log level, and waits for that.
pub(super) struct ApplyDesiredState<'a> {
    /// The resource whose subscription must have been accepted.
    pub(super) uri: Option<&'a str>,
}

impl Operation for ApplyDesiredState<'_> {
    type Output = ();

    async fn run(
        &mut self,
        on: OperationContext<'_>,
        deadline: &mut Deadline<'_>,
    ) -> Result<(), CallFailure> {
        on.handle.desired_state_changed();
        let version = on.supervisor.with(|state| state.desired.version);
        let applied = on.supervisor.until(|state| {
            if !state.is_current(on.session) {
                return Some(Err(Error::new(ErrorKind::Disconnected, "its connection dropped")));
            }
            let refusal = self.uri.and_then(|uri| state.desired.refused.get(uri));
            (state.desired.applied >= version).then(|| refusal.cloned().map_or(Ok(()), Err))
        });
        Ok(deadline.wait("waiting for the answer", applied).await??)
    }

    fn needs_answer(&self, _: &Session) -> bool {
        false
    }

    fn is_harmless(&self, _: &Lease) -> bool {
        true
    }
}
