//! Where OAuth meets a supervised server. The driver only renews tokens and watches for a login; a
//! person is asked from a caller's own task, and by nobody else.

use std::sync::Arc;

use super::cache::ToolCache;
use super::supervisor::Supervisor;
use super::{Host, State, driver};
use crate::auth::{
    Account, AccountOptions, AccountSlot, CredentialStore, FileStore, LoginPrompt, LoginReply,
    Logout, Prompter,
};
use crate::config::{Resolved, ServerConfig, Settings};
use crate::error::{Delivery, Error, ErrorKind, Result};
use crate::session::Deadline;
use crate::transport::http::Authorizer;

/// For one operation, of each kind: logins, and steps up. A server that moves to another issuer
/// needs a second login.
const MAX_LOGINS: u8 = 2;

type Advice = dyn Fn(&str) -> String + Send + Sync;

/// What a host has said about logins.
#[derive(Clone, Default)]
pub(crate) struct LoginSetup {
    store: Option<Arc<dyn CredentialStore>>,
    prompter: Option<Prompter>,
    advice: Option<Arc<Advice>>,
}

/// # OAuth
impl Host {
    /// How a person is told to log in. Without this nobody is, and a server that wants a login
    /// fails with [`ErrorKind::LoginNeeded`].
    ///
    /// The handler runs only for someone who is waiting for that server: in [`login`](Self::login),
    /// [`Client::connect`](crate::Client::connect), [`ready`](crate::Client::ready) or a call, and
    /// never in the background. Its future is dropped when the login ends. The wait is bounded by
    /// `oauth.timeout` and a call's own [`timeout`](crate::Call::timeout), and by no other setting.
    ///
    /// ```
    /// use mcpmoor::{Host, LoginPrompt, LoginReply};
    ///
    /// let host = Host::new().on_login(async |prompt| {
    ///     match prompt {
    ///         LoginPrompt::Browser { url, .. } => eprintln!("log in at {url}"),
    ///         LoginPrompt::Device { url, code, .. } => eprintln!("enter {code} at {url}"),
    ///         _ => {}
    ///     }
    ///     LoginReply::Shown
    /// });
    /// ```
    pub fn on_login<F>(mut self, handler: impl Fn(LoginPrompt) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = LoginReply> + Send + 'static,
    {
        self.login.prompter = Some(Prompter::new(handler));
        self
    }

    /// The [hint](Error::hint) for a server that needs a login, given its name. By default it says
    /// to run `mcpmoor login`.
    pub fn login_hint(mut self, hint: impl Fn(&str) -> String + Send + Sync + 'static) -> Self {
        self.login.advice = Some(Arc::new(hint));
        self
    }

    /// Where credentials are kept. The default is a [`FileStore`] among our other files, which the
    /// `mcpmoor` command shares.
    pub fn credential_store(mut self, store: impl CredentialStore) -> Self {
        self.login.store = Some(Arc::new(store));
        self
    }

    /// Logs in to a server afresh, without connecting to it. Clients that are waiting for a login,
    /// in any process, reconnect within a second. If this fails, or the future is dropped, earlier
    /// credentials stay as they were.
    ///
    /// The login belongs to this name and URL. A client under another name needs its own.
    pub async fn login(&self, name: &str, server: &ServerConfig) -> Result<()> {
        let account = self.account(name, server).await?;
        let outcome = Box::pin(account.log_in(self.login.prompter.as_ref())).await;
        outcome.map_err(|error| error.with_server(name))?;
        self.forget_tools(name, server).await;
        Ok(())
    }

    /// Gives an entry the login that is stored under its URL alone: one that `mcpmoor login URL`
    /// made, or one of an earlier release that several entries shared. The login is moved, so no
    /// other entry can have it too. If the future is dropped, it is under one name or the other.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] if there is no such login, or the entry has one of its own.
    pub async fn adopt_login(&self, name: &str, server: &ServerConfig) -> Result<()> {
        let account = self.account(name, server).await?;
        Box::pin(account.adopt()).await.map_err(|error| error.with_server(name))?;
        self.forget_tools(name, server).await;
        Ok(())
    }

    /// Deletes a server's credentials, and has its authorization server revoke them. Connected
    /// clients stop using them within five seconds. If the future is dropped they may be deleted
    /// and not revoked.
    pub async fn logout(&self, name: &str, server: &ServerConfig) -> Result<Logout> {
        let account = self.account(name, server).await?;
        self.forget_tools(name, server).await;
        Box::pin(account.log_out()).await.map_err(|error| error.with_server(name))
    }

    /// The cached tools are those that the previous account saw.
    async fn forget_tools(&self, name: &str, server: &ServerConfig) {
        if let Some(cache) = ToolCache::of(name, server, self) {
            let _ = tokio::task::spawn_blocking(move || cache.remove()).await;
        }
    }

    /// Whether an entry has the same login under both hosts, given the same profile.
    pub(super) fn shares_logins_with(&self, other: &Self) -> bool {
        match (&self.login.store, &other.login.store) {
            (Some(ours), Some(theirs)) => Arc::ptr_eq(ours, theirs),
            (None, None) => self.dirs == other.dirs,
            (Some(_), None) | (None, Some(_)) => false,
        }
    }

    async fn account(&self, name: &str, server: &ServerConfig) -> Result<Arc<Account>> {
        let resolved = driver::resolve(&name.into(), server, self).await;
        let mut resolved = resolved.map_err(|error| error.with_server(name))?;
        let account = AccountSlot::default()
            .bind(|| self.account_options(name, server.settings()), &mut resolved);
        account.ok_or_else(|| {
            let why = match server.is_remote() {
                true => "its entry has its own `Authorization` header, or sets `auth` to `none`",
                false => "it is a local server",
            };
            Error::new(ErrorKind::InvalidInput, format!("has no login: {why}")).with_server(name)
        })
    }

    fn account_options<'a>(
        &'a self,
        server: &'a str,
        settings: &'a Settings,
    ) -> AccountOptions<'a> {
        let [store, issuer_store] = ["credentials", "issuers"].map(|directory| {
            let files = self.dirs.as_ref().map(|dirs| FileStore::new(dirs.data.join(directory)));
            self.login.store.clone().or_else(|| Some(Arc::new(files?)))
        });
        let hint = match &self.login.advice {
            Some(advice) => advice(server),
            None => format!("run `mcpmoor login {}`", shell_words::quote(server)),
        };
        let (application, profile) = (&*self.identity.name, &*self.resolve_context.profile);
        AccountOptions { server, settings, application, profile, store, issuer_store, hint }
    }
}

impl Supervisor {
    /// Finds who signs an attempt's requests, and has the attempt mask their secrets.
    pub(super) fn authorize(
        &self,
        mut resolved: Resolved,
    ) -> (Resolved, Option<Arc<dyn Authorizer>>) {
        let account = self
            .credentials
            .bind(|| self.host.account_options(&self.name, &self.settings), &mut resolved);
        (resolved, account.map(|account| account as _))
    }

    /// Returns when a server that was waiting for a login has been woken by one.
    pub(super) async fn woken_by_login(&self) {
        let is_waiting = self.with(|state| state.lifecycle.state() == State::LoginNeeded);
        match self.credentials.account().filter(|_| is_waiting && !self.host.on_demand) {
            Some(account) => Box::pin(account.next_login()).await,
            None => std::future::pending().await,
        }
        self.with(|state| state.lifecycle.wake());
    }

    pub(super) async fn finish_renewal(&self) {
        if let Some(account) = self.credentials.account() {
            account.finish_renewal().await;
        }
    }
}

/// The logins of one operation.
#[derive(Default)]
pub(super) struct LoginAttempts {
    logins: u8,
    steps_up: u8,
}

impl LoginAttempts {
    /// Has the host's user log in, if that would mend `error`, and says whether they did.
    pub(super) async fn try_login(
        &mut self,
        error: &Error,
        host: &Host,
        supervisor: &Supervisor,
        deadline: Option<&mut Deadline<'_>>,
    ) -> Result<bool> {
        let count =
            if error.http_status() == Some(403) { &mut self.steps_up } else { &mut self.logins };
        let is_mendable = error.kind() == ErrorKind::LoginNeeded
            && error.delivery() == Delivery::NotSent
            && *count < MAX_LOGINS;
        let account = supervisor.credentials.account().filter(|it| is_mendable && it.wants_login());
        let Some((account, prompter)) = account.zip(host.login.prompter.as_ref()) else {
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
        () = supervisor.closed() => return Err(super::state::closed()),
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
