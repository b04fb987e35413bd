//! Logging in and out. One login runs at a time for a server, over all calls and processes, and
//! nothing is stored until it has succeeded.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use http::StatusCode;
use tokio::time::{sleep, timeout};

use super::account::{Demand, login_of};
use super::challenge::Challenge;
use super::migration::Reason;
use super::prompt::{LoginPrompt, Prompter};
use super::record::Record;
use super::scope::Scopes;
use super::store_key::Lock;
use super::token::Caller;
use super::web::{Web, parse_url};
use super::{Account, flows, login_failed};
use crate::error::{Error, ErrorKind, Result};

/// How often a server that waits for a login looks at the store. A look is one small read.
const WATCH_EVERY: Duration = Duration::from_secs(1);

const QUEUE_POLL: Duration = Duration::from_millis(100);

/// What [`Host::logout`](crate::Host::logout) did.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Logout {
    /// There were no credentials.
    NotLoggedIn,
    /// The authorization server has revoked the tokens, and they are deleted.
    Revoked,
    /// The tokens are deleted, but may work until they expire. The error says why they were not
    /// revoked.
    Forgotten(Error),
}

/// What a login is for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Occasion {
    Demanded(Demand),
    /// The user asked for it.
    Asked,
}

impl Account {
    /// Whether a person's login would mend the server's latest refusal.
    pub(crate) fn wants_login(&self) -> bool {
        self.standing.lock().demand.is_some()
    }

    /// Meets the server's demand, or waits for the caller who is already doing so.
    pub(crate) async fn log_in_for_challenge(self: &Arc<Self>, prompter: &Prompter) -> Result<()> {
        let (this, prompter) = (Arc::clone(self), prompter.clone());
        let work = async move {
            let (demand, refused) = {
                let standing = this.standing.lock();
                (standing.demand, standing.refused_login.clone().unwrap_or_default())
            };
            let Some(demand) = demand else { return Ok(()) };
            this.log_in_once(&prompter, Occasion::Demanded(demand), &refused).await
        };
        self.login.join(|| work.boxed()).await
    }

    /// Logs in, whether or not there are credentials already.
    pub(crate) async fn log_in(&self, prompter: Option<&Prompter>) -> Result<()> {
        let held = self.vault.reload().await?;
        let (status, headers) = Web::new(self).await?.knock().await?;
        self.standing.lock().challenge =
            (status == StatusCode::UNAUTHORIZED).then(|| Challenge::of(&headers));
        if self.is_machine() {
            return self.renew(held.and_then(|held| held.header.clone())).await;
        }
        let prompter = prompter.ok_or_else(|| {
            Error::new(ErrorKind::InvalidInput, "its login needs a person, and the host has none")
                .with_hint("give the host a handler with `Host::on_login`")
        })?;
        self.log_in_once(prompter, Occasion::Asked, &login_of(held.as_deref())).await
    }

    /// Returns when another login than the one that the server refused has been stored.
    pub(crate) async fn next_login(&self) {
        let Some(refused) = self.standing.lock().refused_login.clone() else {
            return std::future::pending().await;
        };
        while !self.has_login_after(&refused).await.unwrap_or(false) {
            sleep(WATCH_EVERY).await;
        }
        // One login wakes the server once, whatever comes of the attempt.
        self.standing.lock().refused_login = None;
    }

    async fn has_login_after(&self, known: &str) -> Result<bool> {
        let held = self.vault.reload().await?;
        Ok(held.is_some_and(|held| held.header.is_some() && held.record.login != known))
    }

    /// `known` is the login that is not good enough. Any later one will do, whoever makes it.
    async fn log_in_once(
        &self,
        prompter: &Prompter,
        occasion: Occasion,
        known: &str,
    ) -> Result<()> {
        let attempt = async {
            let _turn = self.turn(prompter).await?;
            if self.has_login_after(known).await? {
                return Ok(());
            }
            let record = self.authorize(prompter, occasion).await?;
            let lock = self.vault.lock().await?;
            // A person takes minutes, in which a later mcpmoor may have stored its own format.
            self.vault.check_format().await?;
            self.vault.save(&lock, record).await
        };
        let bound = self.oauth.timeout;
        let outcome = timeout(bound, Box::pin(attempt)).await.unwrap_or_else(|_| {
            let hint = format!("{}; `oauth.timeout` sets the wait", self.login_hint);
            Err(login_failed(format!("nobody finished its login within {bound:?}")).with_hint(hint))
        });
        outcome.map_err(|error| {
            let lacks_hint = error.kind() == ErrorKind::LoginNeeded && error.hint().is_none();
            let error = if lacks_hint { error.with_hint(&self.login_hint) } else { error };
            error.redact(&self.secrets)
        })
    }

    async fn turn(&self, prompter: &Prompter) -> Result<Lock> {
        if let Some(turn) = self.vault.try_lock_login().await? {
            return Ok(turn);
        }
        let queue = async {
            loop {
                sleep(QUEUE_POLL).await;
                if let Some(turn) = self.vault.try_lock_login().await? {
                    return Ok(turn);
                }
            }
        };
        prompter.during(LoginPrompt::Elsewhere { server: self.name.clone() }, queue, |_| None).await
    }

    async fn authorize(&self, prompter: &Prompter, occasion: Occasion) -> Result<Record> {
        let (held, challenge) = (self.vault.held(), self.standing.lock().challenge.clone());
        let earlier = held.as_ref().map(|held| &held.record);
        let login = flows::Login {
            web: &Web::new(self).await?,
            prompter,
            challenge: challenge.as_ref(),
            earlier,
            // An issuer that has forgotten a client tells only the browser, and a registration may
            // be tied to its first scopes. So only a plain repeat of a login keeps it.
            keeps_client: occasion == Occasion::Demanded(Demand::Login),
        };
        let denial = match login.run().await {
            Ok(record) => return Ok(record),
            Err(denial) => denial,
        };
        // Neither may be left to fail every later login too.
        match denial.code() {
            "invalid_scope" => self.vault.amend(|it| it.wanted = Scopes::default()).await?,
            "invalid_client" if login.keeps_client => {
                let retire = |record: &mut Record| {
                    record.client.registration.iter_mut().for_each(|it| it.expires_at = Some(0));
                };
                self.vault.amend(retire).await?;
            }
            _ => {}
        }
        Err(denial.error)
    }

    /// Makes the login that is stored under the URL alone this entry's.
    pub(crate) async fn adopt(&self) -> Result<()> {
        if self.vault.take_url_login(Reason::Adopt).await? {
            return Ok(());
        }
        Err(match self.vault.reload().await? {
            Some(_) => Error::new(ErrorKind::InvalidInput, "has a login of its own already")
                .with_hint("log out first, if that is the wrong account"),
            None => Error::new(ErrorKind::InvalidInput, "its URL has no login to adopt")
                .with_hint(&self.login_hint),
        })
    }

    /// Deletes the credentials, and then has them revoked.
    pub(crate) async fn log_out(&self) -> Result<Logout> {
        self.vault.take_url_login(Reason::Logout).await?;
        let lock = self.vault.lock().await?;
        self.vault.check_format().await?;
        let held = self.vault.reload().await;
        self.vault.remove(&lock).await?;
        drop(lock);
        let revoked = match held {
            Ok(Some(held)) if held.record.tokens.is_some() => self.revoke(&held.record).await,
            Ok(_) => return Ok(Logout::NotLoggedIn),
            Err(error) => Err(error),
        };
        Ok(match revoked {
            Ok(()) => Logout::Revoked,
            Err(error) => Logout::Forgotten(error.with_server(&self.name).redact(&self.secrets)),
        })
    }

    async fn revoke(&self, record: &Record) -> Result<()> {
        let endpoint =
            record.revocation_endpoint.as_deref().and_then(parse_url).ok_or_else(|| {
                Error::new(ErrorKind::Unavailable, "its authorization server offers no revocation")
            })?;
        let web = &Web::new(self).await?;
        let caller =
            Caller { web, issuer: &record.issuer, client: &record.client, proof_key: None };
        let revoke = async |kind, token| {
            caller.post(&endpoint, &[("token", token), ("token_type_hint", Some(kind))]).await
        };
        let access = record.tokens.as_ref().map(|tokens| &*tokens.access_token);
        if record.refresh_token().is_none() {
            return Ok(revoke("access_token", access).await.map(drop)?);
        }
        revoke("refresh_token", record.refresh_token()).await?;
        // Many issuers cannot revoke an access token, and the others have just done so.
        let _ = revoke("access_token", access).await;
        Ok(())
    }
}
