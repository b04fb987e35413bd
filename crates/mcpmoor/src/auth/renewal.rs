//! New tokens without a person. However many calls and processes find a token stale, one of them
//! renews it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use http::HeaderValue;
use tokio::time::{Instant, timeout};

use super::record::{Record, Tokens};
use super::store_key::Lock;
use super::token::{Caller, Denial};
use super::vault::Held;
use super::web::{Web, parse_url};
use super::{Account, flows, jose, login_failed};
use crate::error::{Error, ErrorKind, Result};

/// How long closing waits for a renewal. A healthy one takes a fraction of this.
const LAST_WAIT: Duration = Duration::from_secs(5);

impl Account {
    /// Replaces the token that was sent as `stale`, unless someone else already has.
    pub(super) async fn renew(&self, stale: Option<HeaderValue>) -> Result<()> {
        let this = self.this.upgrade().expect("an account lives in an `Arc`");
        let mut is_ours = false;
        let renewal = self.renewal.join(|| {
            is_ours = true;
            async move { this.renew_now(stale).await.map_err(|it| it.redact(&this.secrets)) }
                .boxed()
        });
        if is_ours {
            // The issuer may have spent the refresh token, so its answer has to be saved even if
            // every caller gives up. Each step has a deadline, and `finish_renewal` waits for the end.
            tokio::spawn(renewal.clone());
        }
        renewal.await
    }

    /// Lets a renewal that is under way finish, before the process may exit.
    pub(crate) async fn finish_renewal(&self) {
        if let Some(renewal) = self.renewal.current() {
            let _ = timeout(LAST_WAIT, renewal).await;
        }
    }

    async fn renew_now(&self, stale: Option<HeaderValue>) -> Result<()> {
        let lock = self.vault.lock().await;
        let held = self.vault.reload().await?;
        if held.as_ref().is_some_and(|held| supersedes(held, stale.as_ref())) {
            return Ok(());
        }
        if !self.is_machine() {
            return self.refresh(&lock?, held).await;
        }
        let challenge = self.standing.lock().challenge.clone().unwrap_or_default();
        let earlier = held.as_ref().map(|held| &held.record);
        let record = flows::machine(&Web::new(self).await?, &challenge, earlier).await?;
        match lock {
            Ok(lock) => self.keep(&lock, record).await,
            // A machine has nothing to lose, and often a read-only disk.
            Err(_) => self.vault.hold(Some(record), Some(Instant::now())),
        }
        Ok(())
    }

    async fn refresh(&self, lock: &Lock, held: Option<Arc<Held>>) -> Result<()> {
        let Some(held) = held.filter(|held| held.record.refresh_token().is_some()) else {
            return Err(login_failed("its login has ended"));
        };
        let mut record = held.record.clone();
        let denial = match self.spend_refresh_token(&held).await {
            Ok(mut tokens) => {
                tokens.refresh_token =
                    tokens.refresh_token.or_else(|| record.refresh_token().map(str::to_owned));
                self.keep(lock, Record { tokens: Some(tokens), ..record }).await;
                tracing::debug!(server = self.name, operation = "refresh", "renewed its token");
                return Ok(());
            }
            Err(denial) => denial,
        };
        match (denial.code(), &mut record.client.registration) {
            ("invalid_grant", _) => self.keep(lock, Record { tokens: None, ..record }).await,
            // A configured client's secret may only be mistyped, and its tokens good.
            ("invalid_client", Some(_)) => self.vault.remove(lock).await?,
            _ => {}
        }
        let error = denial.error.reword(|cause| format!("could not renew its login: {cause}"));
        tracing::info!(
            server = self.name,
            operation = "refresh",
            cause = error.message(),
            "failed"
        );
        Err(error)
    }

    async fn spend_refresh_token(&self, held: &Held) -> Result<Tokens, Denial> {
        let Held { record, proof_key, .. } = held;
        let endpoint = parse_url(&record.token_endpoint).ok_or_else(|| {
            Error::new(ErrorKind::LoginNeeded, "its stored credentials are damaged")
        })?;
        let web = &Web::new(self).await?;
        let (issuer, client, proof_key) = (&*record.issuer, &record.client, proof_key.as_ref());
        let fields = [
            ("grant_type", Some("refresh_token")),
            ("refresh_token", record.refresh_token()),
            ("resource", Some(&*record.resource)),
        ];
        Caller { web, issuer, client, proof_key }.tokens(&endpoint, &fields).await
    }

    async fn keep(&self, lock: &Lock, record: Record) {
        if let Err(error) = self.vault.save(lock, record).await {
            let (server, cause) = (&self.name, error.message());
            tracing::warn!(server, "{cause}; they will last only as long as this process");
        }
    }
}

/// Whether `held` is a good token other than the stale one.
fn supersedes(held: &Held, stale: Option<&HeaderValue>) -> bool {
    held.header.as_ref() != stale
        && held.record.tokens.as_ref().is_some_and(|tokens| !tokens.has_expired(jose::now()))
}
