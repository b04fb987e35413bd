//! New tokens without a person. However many calls and processes find a token stale, one of them
//! renews it.

use std::sync::Arc;

use http::HeaderValue;
use tokio::time::Instant;

use super::context::AuthContext;
use super::record::{Record, Tokens};
use super::store_key::Lock;
use super::token::{Caller, Denial};
use super::vault::Held;
use super::web::{Web, parse_url};
use super::{flows, jose, login_failed};
use crate::error::Result;

/// Replaces the token that was sent as `stale`, unless someone else already has.
pub(super) async fn renew(context: &AuthContext, stale: Option<HeaderValue>) -> Result<()> {
    let lock = context.vault.lock().await;
    let held = context.vault.reload().await?;
    if held.as_ref().is_some_and(|held| supersedes(held, stale.as_ref())) {
        return Ok(());
    }
    if !context.is_machine() {
        return refresh(context, &lock?, held).await;
    }
    let challenge = context.challenge.lock().clone().unwrap_or_default();
    let earlier = held.as_ref().map(|held| &held.record);
    let record = flows::machine(&Web::new(context).await?, &challenge, earlier).await?;
    match lock {
        Ok(lock) => keep(context, &lock, record).await,
        // A machine has nothing to lose, and often a read-only disk.
        Err(_) => context.vault.hold(Some(record), Some(Instant::now())),
    }
    Ok(())
}

async fn refresh(context: &AuthContext, lock: &Lock, held: Option<Arc<Held>>) -> Result<()> {
    let Some(held) = held.filter(|held| held.record.refresh_token().is_some()) else {
        return Err(login_failed("its login has ended"));
    };
    let mut record = held.record.clone();
    let denial = match spend_refresh_token(context, &held).await {
        Ok(mut tokens) => {
            tokens.refresh_token =
                tokens.refresh_token.or_else(|| record.refresh_token().map(str::to_owned));
            keep(context, lock, Record { tokens: Some(tokens), ..record }).await;
            tracing::debug!(server = context.name, operation = "refresh", "renewed its token");
            return Ok(());
        }
        Err(denial) => denial,
    };
    match (denial.code.as_str(), &mut record.client.registration) {
        ("invalid_grant", _) => keep(context, lock, Record { tokens: None, ..record }).await,
        // A configured client's secret may only be mistyped, and its tokens good.
        ("invalid_client", Some(_)) => context.vault.remove(lock).await?,
        _ => {}
    }
    let error = denial.error.reword(|cause| format!("could not renew its login: {cause}"));
    tracing::info!(server = context.name, operation = "refresh", cause = error.message(), "failed");
    Err(error)
}

async fn spend_refresh_token(context: &AuthContext, held: &Held) -> Result<Tokens, Denial> {
    let Held { record, proof_key, .. } = held;
    let endpoint = parse_url(&record.token_endpoint)
        .ok_or_else(|| login_failed("its stored credentials are damaged"))?;
    let web = &Web::new(context).await?;
    let (issuer, client, proof_key) = (&*record.issuer, &record.client, proof_key.as_ref());
    let fields = [
        ("grant_type", Some("refresh_token")),
        ("refresh_token", record.refresh_token()),
        ("resource", Some(&*record.resource)),
    ];
    Caller { web, issuer, client, proof_key }.tokens(&endpoint, &fields).await
}

async fn keep(context: &AuthContext, lock: &Lock, record: Record) {
    if let Err(error) = context.vault.save(lock, record).await {
        let (server, cause) = (&context.name, error.message());
        tracing::warn!(server, "{cause}; they will last only as long as this process");
    }
}

/// Whether `held` is a good token other than the stale one.
fn supersedes(held: &Held, stale: Option<&HeaderValue>) -> bool {
    held.header.as_ref() != stale
        && held.record.tokens.as_ref().is_some_and(|tokens| !tokens.has_expired(jose::now()))
}
