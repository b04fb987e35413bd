//! Logging in and out. One login runs at a time for a server, over all calls and processes, and
//! nothing is stored until it has succeeded.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::context::AuthContext;
use super::migration::Reason;
use super::prompt::{LoginPrompt, Prompter};
use super::record::Record;
use super::scope::Scopes;
use super::store_key::Lock;
use super::token::Caller;
use super::web::{Web, parse_url};
use super::{flows, login_failed};
use crate::error::{Error, ErrorKind, Result};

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

/// `known` is the login that is not good enough. Any later one will do, whoever makes it.
pub(super) async fn log_in(
    context: &AuthContext,
    prompter: &Prompter,
    keeps_client: bool,
    known: &str,
) -> Result<()> {
    let attempt = async {
        let _turn = turn(context, prompter).await?;
        if context.vault.has_login_after(known).await? {
            return Ok(());
        }
        let record = authorize(context, prompter, keeps_client).await?;
        let lock = context.vault.lock().await?;
        // A person takes minutes, in which a later mcpmoor may have stored its own format.
        context.vault.check_format().await?;
        context.vault.save(&lock, record).await
    };
    let bound = context.oauth.timeout;
    let outcome = timeout(bound, Box::pin(attempt)).await.unwrap_or_else(|_| {
        let hint = format!("{}; `oauth.timeout` sets the wait", context.login_hint);
        Err(login_failed(format!("nobody finished its login within {bound:?}")).with_hint(hint))
    });
    outcome.map_err(|error| {
        let lacks_hint = error.kind() == ErrorKind::LoginNeeded && error.hint().is_none();
        let error = if lacks_hint { error.with_hint(&context.login_hint) } else { error };
        error.redact(&context.secrets)
    })
}

async fn turn(context: &AuthContext, prompter: &Prompter) -> Result<Lock> {
    if let Some(turn) = context.vault.try_lock_login().await? {
        return Ok(turn);
    }
    let queue = async {
        loop {
            sleep(QUEUE_POLL).await;
            if let Some(turn) = context.vault.try_lock_login().await? {
                return Ok(turn);
            }
        }
    };
    prompter.during(LoginPrompt::Elsewhere { server: context.name.clone() }, queue, |_| None).await
}

async fn authorize(
    context: &AuthContext,
    prompter: &Prompter,
    keeps_client: bool,
) -> Result<Record> {
    let (held, challenge) = (context.vault.held(), context.challenge.lock().clone());
    let earlier = held.as_ref().map(|held| &held.record);
    let (web, challenge) = (&Web::new(context).await?, challenge.as_ref());
    let login = flows::Login { web, prompter, challenge, earlier, keeps_client };
    let denial = match login.run().await {
        Ok(record) => return Ok(record),
        Err(denial) => denial,
    };
    // Neither may be left to fail every later login too.
    match denial.code.as_str() {
        "invalid_scope" => context.vault.amend(|it| it.wanted = Scopes::default()).await?,
        "invalid_client" if keeps_client => {
            let retire = |record: &mut Record| {
                if let Some(registration) = &mut record.client.registration {
                    registration.expires_at = Some(0);
                }
            };
            context.vault.amend(retire).await?;
        }
        _ => {}
    }
    Err(denial.error)
}

/// Makes the login that is stored under the URL alone this entry's.
pub(super) async fn adopt(context: &AuthContext) -> Result<()> {
    if context.vault.migration.run(Reason::Adopt).await? {
        return Ok(());
    }
    Err(match context.vault.reload().await? {
        Some(_) => Error::new(ErrorKind::InvalidInput, "has a login of its own already")
            .with_hint("log out first, if that is the wrong account"),
        None => Error::new(ErrorKind::InvalidInput, "its URL has no login to adopt")
            .with_hint(&context.login_hint),
    })
}

/// Deletes the credentials, and then has them revoked.
pub(super) async fn log_out(context: &AuthContext) -> Result<Logout> {
    context.vault.migration.run(Reason::Logout).await?;
    let lock = context.vault.lock().await?;
    context.vault.check_format().await?;
    let held = context.vault.reload().await;
    context.vault.remove(&lock).await?;
    drop(lock);
    let revoked = match held {
        Ok(Some(held)) if held.record.tokens.is_some() => revoke(context, &held.record).await,
        Ok(_) => return Ok(Logout::NotLoggedIn),
        Err(error) => Err(error),
    };
    Ok(match revoked {
        Ok(()) => Logout::Revoked,
        Err(error) => Logout::Forgotten(error.with_server(&context.name).redact(&context.secrets)),
    })
}

async fn revoke(context: &AuthContext, record: &Record) -> Result<()> {
    let endpoint = record.revocation_endpoint.as_deref().and_then(parse_url).ok_or_else(|| {
        Error::new(ErrorKind::Unavailable, "its authorization server offers no revocation")
    })?;
    let web = &Web::new(context).await?;
    let caller = Caller { web, issuer: &record.issuer, client: &record.client, proof_key: None };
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
