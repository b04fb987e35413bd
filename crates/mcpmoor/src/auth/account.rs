//! One entry's standing with its server: what each request carries, and what a refusal means.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::header::AUTHORIZATION;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::challenge::Challenge;
use super::dpop::{self, Nonce};
use super::flight::Flight;
use super::issuer_pin::IssuerPin;
use super::jose;
use super::migration::Migration;
use super::store::CredentialStore;
use super::store_key::StoreKey;
use super::vault::{Held, Vault};
use crate::config::{OAuthFlow, OAuthSettings, Remote, Settings};
use crate::error::{ErrorKind, Result};
use crate::redact::Secrets;
use crate::store::fingerprint;
use crate::transport::http::{Authorizer, LoginAdvice, Remedy, Request, Tried};

/// After a failed renewal, a token that still works is used for this long before the next try.
const RENEWAL_PAUSE: Duration = Duration::from_secs(5);

/// A nonce may be wanted for the first token of a request, and again for its replacement.
const MAX_NONCES: u8 = 2;

/// On whose behalf an account is kept.
pub(crate) struct AccountOptions<'a> {
    pub(crate) server: &'a str,
    pub(crate) settings: &'a Settings,
    pub(crate) application: &'a str,
    pub(crate) profile: &'a str,
    pub(crate) store: Option<Arc<dyn CredentialStore>>,
    /// Where the issuer that a server first named is remembered.
    pub(crate) issuer_store: Option<Arc<dyn CredentialStore>>,
    /// What to tell someone who has to log in.
    pub(crate) hint: String,
}

pub(crate) struct Account {
    pub(super) this: Weak<Self>,
    pub(super) name: String,
    pub(super) client_name: String,
    pub(super) login_hint: String,
    pub(super) remote: Remote,
    pub(super) oauth: Arc<OAuthSettings>,
    pub(super) settings: Settings,
    pub(super) secrets: Secrets,
    pub(super) vault: Vault,
    pub(super) issuer_pin: Option<Arc<IssuerPin>>,
    pub(super) standing: Mutex<Standing>,
    pub(super) renewal: Flight,
    pub(super) login: Flight,
    pub(super) issuer_nonce: Nonce,
    server_nonce: Nonce,
}

/// What the server has told us.
#[derive(Default)]
pub(super) struct Standing {
    /// Its latest challenge.
    pub(super) challenge: Option<Challenge>,
    /// Set when a person's login would mend its latest refusal.
    pub(super) demand: Option<Demand>,
    /// The login whose credentials it last refused; empty if there were none.
    pub(super) refused_login: Option<String>,
    renewal_failed: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Demand {
    Login,
    StepUp,
}

impl Account {
    /// `None` if the entry has no use for OAuth.
    pub(crate) fn new(
        options: AccountOptions<'_>,
        remote: &Remote,
        secrets: &Secrets,
    ) -> Option<Arc<Self>> {
        let oauth = remote.oauth.clone()?;
        let (store, role) = match oauth.flow {
            None | Some(OAuthFlow::Browser | OAuthFlow::Device) => (options.store, None),
            Some(OAuthFlow::ClientCredentials) => (options.store, Some([&oauth.scope])),
            // An enterprise or workload token depends on an assertion that keeps changing.
            Some(_) => (None, None),
        };
        let issuer_pin =
            IssuerPin::of(options.issuer_store, options.profile, remote, &oauth).map(Arc::new);
        // Stored logins are found by these keys, so they can never change.
        let client = serde_json::json!([oauth.client_id, oauth.issuer, role]).to_string();
        let parts = [options.profile, remote.url.as_str(), &client, options.server];
        let [url_key, entry_key] = [&parts[..3], &parts]
            .map(|parts| StoreKey { store: store.clone(), key: fingerprint(parts) });
        let (stored, migration) = if oauth.login_owner.is_bare_url() {
            (url_key, None)
        } else {
            let (is_ambiguous, pin) = (oauth.login_owner.is_one_of_several(), issuer_pin.clone());
            (entry_key, Some(Migration::new(options.server, url_key, is_ambiguous, pin)))
        };
        Some(Arc::new_cyclic(|this| Self {
            this: this.clone(),
            name: options.server.to_owned(),
            client_name: oauth.client_name.as_deref().unwrap_or(options.application).to_owned(),
            login_hint: options.hint,
            remote: remote.clone(),
            oauth,
            settings: options.settings.clone(),
            secrets: secrets.clone(),
            vault: Vault::new(stored, migration, secrets.clone()),
            issuer_pin,
            standing: Mutex::default(),
            renewal: Flight::default(),
            login: Flight::default(),
            issuer_nonce: Nonce::default(),
            server_nonce: Nonce::default(),
        }))
    }

    /// Whether tokens are had without a person.
    pub(super) fn is_machine(&self) -> bool {
        self.oauth.flow.is_some_and(|flow| !matches!(flow, OAuthFlow::Browser | OAuthFlow::Device))
    }

    /// The credentials to send, renewed first if their time has come.
    async fn fresh(&self) -> Result<Option<Arc<Held>>> {
        let Some(held) = self.vault.current().await else { return Ok(None) };
        let now = jose::now();
        let Some(tokens) = held.record.tokens.as_ref().filter(|tokens| tokens.is_due(now)) else {
            return Ok(Some(held));
        };
        let (can_renew, is_pausing) = {
            let standing = self.standing.lock();
            let knows_way = self.is_machine() && standing.challenge.is_some();
            let is_pausing = standing.renewal_failed.is_some_and(|at| at.elapsed() < RENEWAL_PAUSE);
            (knows_way || tokens.refresh_token.is_some(), is_pausing)
        };
        if !can_renew || is_pausing && !tokens.has_expired(now) {
            return Ok(Some(held));
        }
        if let Err(error) = self.renew(held.header.clone()).await {
            self.standing.lock().renewal_failed = Some(Instant::now());
            // When a login is needed the request goes anyway: the server's refusal says where.
            if tokens.has_expired(now) && error.kind() != ErrorKind::LoginNeeded {
                return Err(error);
            }
        }
        Ok(self.vault.held())
    }

    async fn unauthorized(
        &self,
        request: &Request,
        challenge: Challenge,
        tried: &mut Tried,
    ) -> Result<Remedy> {
        let sent = request.headers.get(AUTHORIZATION);
        let names_metadata = challenge.resource_metadata.is_some();
        self.standing.lock().challenge = Some(challenge);
        let held = self.vault.reload().await?;
        let header = held.as_ref().and_then(|held| held.header.as_ref());
        if header.is_some() && header != sent && !std::mem::replace(&mut tried.newer_token, true) {
            return Ok(Remedy::Resend);
        }

        let is_hopeless = header == sent && held.as_ref().is_some_and(|held| held.is_untried());
        let can_renew = self.is_machine()
            || held.as_ref().is_some_and(|held| held.record.refresh_token().is_some());
        let mut cause = None;
        if can_renew && !is_hopeless && !std::mem::replace(&mut tried.renewal, true) {
            match self.renew(sent.cloned()).await {
                Ok(()) => return Ok(Remedy::Resend),
                Err(error) if error.kind() != ErrorKind::LoginNeeded || self.is_machine() => {
                    return Err(error);
                }
                Err(error) => cause = Some(error.message().to_owned()),
            }
        }

        let hint = if is_hopeless || self.is_machine() {
            "it refuses a token that its authorization server has just issued; check `url` and \
             `oauth.scope`"
                .to_owned()
        } else if held.is_none() && self.vault.can_adopt().await {
            cause = Some("the login that is stored for its URL may be another account".to_owned());
            format!("{}; `mcpmoor login` with `--adopt` takes the stored one", self.login_hint)
        } else if names_metadata || held.is_some() || self.oauth.is_explicit {
            self.login_hint.clone()
        } else {
            format!("{}, or give it an API key as `Authorization` in `headers`", self.login_hint)
        };
        self.note_refusal(held.as_deref(), (!is_hopeless).then_some(Demand::Login));
        Ok(Remedy::Login(LoginAdvice { cause, hint }))
    }

    async fn lacks_scope(
        &self,
        request: &Request,
        challenge: Challenge,
        tried: &mut Tried,
    ) -> Result<Remedy> {
        let (sent, demanded) = (request.headers.get(AUTHORIZATION), challenge.scope.clone());
        self.standing.lock().challenge = Some(challenge);
        let held = self.vault.reload().await?;
        let record = held.as_ref().map(|held| &held.record);
        if record.is_some_and(|record| record.requested.covers(&demanded)) {
            // Either there is a better token by now, or asking again would get the same answer.
            let is_outdated = held.as_ref().is_some_and(|held| held.header.as_ref() != sent);
            let resend = is_outdated && !std::mem::replace(&mut tried.newer_token, true);
            return Ok(if resend { Remedy::Resend } else { Remedy::None });
        }
        // Stored for a login in another process. One in this process has the challenge.
        if record.is_some_and(|record| !record.wanted.covers(&demanded)) {
            let _ = self.vault.amend(|it| it.wanted = it.requested.union(&demanded)).await;
        }
        if self.is_machine() {
            if std::mem::replace(&mut tried.step_up, true) {
                return Ok(Remedy::None);
            }
            return self.renew(sent.cloned()).await.map(|()| Remedy::Resend);
        }
        self.note_refusal(held.as_deref(), Some(Demand::StepUp));
        let cause =
            format!("it wants the scope `{}`", self.secrets.excerpt(&demanded.to_string(), 200));
        Ok(Remedy::Login(LoginAdvice { cause: Some(cause), hint: self.login_hint.clone() }))
    }

    fn note_refusal(&self, held: Option<&Held>, demand: Option<Demand>) {
        let mut standing = self.standing.lock();
        standing.refused_login = Some(login_of(held));
        standing.demand = demand.filter(|_| !self.is_machine());
    }

    fn note_accepted(&self, request: &Request) {
        if let Some(sent) = request.headers.get(AUTHORIZATION)
            && let Some(held) = self.vault.held().filter(|held| held.header.as_ref() == Some(sent))
        {
            held.note_accepted();
        }
    }
}

/// Which login some credentials came from; empty for none.
pub(super) fn login_of(held: Option<&Held>) -> String {
    held.map(|held| held.record.login.clone()).unwrap_or_default()
}

impl Authorizer for Account {
    fn sign<'a>(&'a self, request: &'a mut Request) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let Some(held) = self.fresh().await? else { return Ok(()) };
            let (Some(header), Some(tokens)) = (&held.header, &held.record.tokens) else {
                return Ok(());
            };
            request.headers.insert(AUTHORIZATION, header.clone());
            if let Some(key) = held.proof_key.as_ref().filter(|_| tokens.is_bound) {
                let token = Some(tokens.access_token.as_str());
                let proof = key.prove(&request.method, &request.url, token, &self.server_nonce)?;
                request.headers.insert(dpop::PROOF, proof);
            }
            Ok(())
        })
    }

    fn admitted(&self, request: &Request, headers: &HeaderMap) {
        if request.headers.contains_key(dpop::PROOF) {
            self.server_nonce.take_from(headers);
        }
        self.note_accepted(request);
    }

    fn refused<'a>(
        &'a self,
        request: &'a Request,
        status: StatusCode,
        headers: &'a HeaderMap,
        tried: &'a mut Tried,
    ) -> BoxFuture<'a, Result<Remedy>> {
        Box::pin(async move {
            let challenge = Challenge::of(headers);
            let has_nonce = self.server_nonce.take_from(headers);
            if has_nonce && challenge.has_error(dpop::NONCE_ERROR) && tried.nonces < MAX_NONCES {
                tried.nonces += 1;
                Ok(Remedy::Resend)
            } else if challenge.has_error("insufficient_scope") && status == StatusCode::FORBIDDEN {
                self.note_accepted(request);
                self.lacks_scope(request, challenge, tried).await
            } else if status == StatusCode::UNAUTHORIZED
                && (challenge.may_be_oauth() || self.oauth.is_explicit)
            {
                self.unauthorized(request, challenge, tried).await
            } else {
                Ok(Remedy::None)
            }
        })
    }
}
