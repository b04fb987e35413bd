//! Where OAuth meets a supervised server. The driver only renews tokens and watches for a login; a
//! person is asked from a caller's own task, and by nobody else.

use std::sync::Arc;

use super::context::LoginSetup;
use super::{Supervisor, closed};
use crate::auth::{Account, Prompter};
use crate::client::State;
use crate::config::Resolved;
use crate::error::{Delivery, Error, ErrorKind, Result};
use crate::session::Deadline;
use crate::transport::http::Authorizer;

/// For one operation, of each kind: logins, and steps up. A server that moves to another issuer
/// needs a second login.
const MAX_LOGINS: u8 = 2;

/// Finds who signs an attempt's requests, and has the attempt mask their secrets.
pub(super) fn authorize(
    supervisor: &Supervisor,
    mut resolved: Resolved,
) -> (Resolved, Option<Arc<dyn Authorizer>>) {
    let Supervisor { name, settings, host, credentials, .. } = supervisor;
    let account = credentials.bind(|| host.account_options(name, settings), &mut resolved);
    (resolved, account.map(|account| account as _))
}

/// Returns when a server that was waiting for a login has been woken by one.
pub(super) async fn woken_by_login(supervisor: &Supervisor) {
    let is_waiting = supervisor.with(|state| state.lifecycle.state() == State::LoginNeeded);
    match supervisor.credentials.account().filter(|_| is_waiting && !supervisor.host.on_demand) {
        Some(account) => Box::pin(account.next_login()).await,
        None => std::future::pending().await,
    }
    supervisor.with(|state| state.lifecycle.wake());
}

pub(super) async fn finish_renewal(supervisor: &Supervisor) {
    if let Some(account) = supervisor.credentials.account() {
        account.finish_renewal().await;
    }
}

/// The logins of one operation.
#[derive(Default)]
pub(crate) struct LoginAttempts {
    logins: u8,
    steps_up: u8,
}

impl LoginAttempts {
    /// Has the host's user log in, if `error` calls for that, and says whether they did.
    pub(crate) async fn try_login(
        &mut self,
        error: &Error,
        setup: &LoginSetup,
        supervisor: &Supervisor,
        deadline: Option<&mut Deadline<'_>>,
    ) -> Result<bool> {
        let count =
            if error.http_status() == Some(403) { &mut self.steps_up } else { &mut self.logins };
        let needs_login = error.kind() == ErrorKind::LoginNeeded
            && error.delivery() == Delivery::NotSent
            && *count < MAX_LOGINS;
        let account = supervisor.credentials.account().filter(|it| needs_login && it.wants_login());
        let Some((account, prompter)) = account.zip(setup.prompter.as_ref()) else {
            return Ok(false);
        };
        *count += 1;
        let login = Box::pin(log_in(supervisor, &account, prompter));
        match deadline {
            Some(deadline) => deadline.wait_for_person("waiting for a login", login).await?,
            None => login.await,
        }
        .map(|()| true)
    }
}

async fn log_in(
    supervisor: &Supervisor,
    account: &Arc<Account>,
    prompter: &Prompter,
) -> Result<()> {
    let outcome = tokio::select! {
        outcome = account.log_in_for_challenge(prompter) => outcome,
        () = supervisor.closed() => return Err(closed()),
    };
    let outcome = outcome.map_err(|error| error.with_server(&supervisor.name));
    // An attempt that began before the login may yet fail for the lack of it.
    let settled = supervisor.until(|state| {
        let is_attempting =
            matches!(state.lifecycle.state(), State::Connecting | State::Reconnecting)
                && state.lifecycle.next_attempt().is_none();
        (!is_attempting).then(|| match &outcome {
            Ok(()) => state.lifecycle.wake(),
            Err(error) if state.session.is_none() => state.last_error = Some(error.clone()),
            Err(_) => {}
        })
    });
    settled.await;
    outcome
}
