//! Waits for a server to be connected, logging in on the way if that is what it needs.

use crate::client::State;
use crate::client::handle::Handle;
use crate::client::request::{OperationLabel, TimeLimit};
use crate::client::supervisor::LoginAttempts;
use crate::client::supervisor::policy::NotReady;
use crate::error::{Error, ErrorKind, Result};
use crate::wire::model::{List, Listing, ServerInfo, Tool};

/// See [`Client::ready`](crate::Client::ready).
pub(crate) async fn ready(handle: &Handle) -> Result<ServerInfo> {
    let named = |error: Error| error.with_server(&handle.name);
    let (mut logins, setup) = (LoginAttempts::default(), &handle.host.login);
    loop {
        let lease = handle.lease()?;
        if let Some(delegator) = handle.delegator(&lease, TimeLimit::start(None))
            && Box::pin(delegator.connect(true)).await.transpose()?.is_some()
        {
            // It can have dropped again already.
            let dropped = || named(Error::new(ErrorKind::Unavailable, "is not connected"));
            return handle.status().info.ok_or_else(dropped);
        }
        match lease.supervisor.wait_for_attempt().await.map_err(named) {
            Err(error) if logins.try_login(&error, setup, &lease.supervisor, None).await? => {}
            outcome => return outcome,
        }
    }
}

/// Waits for one attempt, and fails with that attempt's own error. An idle server, such as a lazy
/// one whose tools are cached, is started only if `wake` is set.
pub(crate) async fn attempt_once(handle: &Handle, wake: bool) -> Result<()> {
    if !wake && handle.status().state == State::Idle {
        return Ok(());
    }
    ready(handle).await.map(drop).map_err(|error| handle.status().last_error.unwrap_or(error))
}

/// See [`Client::tools`](crate::Client::tools).
pub(crate) async fn tools(handle: &Handle, limit: TimeLimit) -> Result<Listing<Tool>> {
    let lease = handle.lease()?;
    if let Some(delegator) = handle.delegator(&lease, limit).filter(|it| !it.delegation.has_tools())
    {
        Box::pin(delegator.connect(false)).await.transpose()?;
    }
    let supervisor = &*lease.supervisor;
    if let Some(tools) = supervisor.fresh_tools() {
        return lease.screened(tools);
    }
    let label = OperationLabel::request(List::Tools.method(), None);
    let mut deadline = limit.deadline(&handle.name, label, &supervisor.settings);
    let (mut logins, setup) = (LoginAttempts::default(), &handle.host.login);
    let listed = Box::pin(async {
        loop {
            let listed = supervisor.wait_for(&deadline, |state, wait_until| {
                state.lifecycle.demand(supervisor.clocks().now, wait_until)?;
                state.tools.as_ref().map(|tools| tools.listing.clone()).ok_or(NotReady::Wait)
            });
            let listed = listed.await;
            match listed {
                Err(error)
                    if logins.try_login(&error, setup, supervisor, Some(&mut deadline)).await? => {}
                outcome => return lease.screened(outcome?),
            }
        }
    });
    listed.await.map_err(|error| error.with_server(&handle.name))
}
