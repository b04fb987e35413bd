//! What every OAuth step for one configured server needs: its settings and its stored credentials.

use std::sync::Arc;

use parking_lot::Mutex;

use super::cache::CredentialCache;
use super::challenge::Challenge;
use super::dpop::Nonce;
use super::issuer_pin::IssuerPin;
use super::migration::Migration;
use super::store::CredentialStore;
use super::store_key::StoreKey;
use crate::config::{OAuthFlow, OAuthSettings, Remote, Settings};
use crate::redact::Secrets;
use crate::store::fingerprint;

/// What the host supplies for an account.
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

pub(super) struct AuthContext {
    pub(super) name: String,
    pub(super) client_name: String,
    pub(super) login_hint: String,
    pub(super) remote: Remote,
    pub(super) oauth: Arc<OAuthSettings>,
    pub(super) settings: Settings,
    pub(super) secrets: Secrets,
    pub(super) cache: CredentialCache,
    pub(super) issuer_pin: Option<IssuerPin>,
    /// The server's latest `WWW-Authenticate` challenge.
    pub(super) challenge: Mutex<Option<Challenge>>,
    pub(super) issuer_nonce: Nonce,
}

impl AuthContext {
    /// `None` if the entry does not use OAuth.
    pub(super) fn new(
        options: AccountOptions<'_>,
        remote: &Remote,
        secrets: &Secrets,
    ) -> Option<Self> {
        let oauth = remote.oauth.clone()?;
        let (store, role) = match oauth.flow {
            None | Some(OAuthFlow::Browser | OAuthFlow::Device) => (options.store, None),
            Some(OAuthFlow::ClientCredentials) => (options.store, Some([&oauth.scope])),
            // An enterprise or workload token depends on an assertion that keeps changing.
            Some(_) => (None, None),
        };
        let issuer_pin = IssuerPin::of(options.issuer_store, options.profile, remote, &oauth);
        // Stored logins are found by these keys, so they can never change.
        let client = serde_json::json!([oauth.client_id, oauth.issuer, role]).to_string();
        let parts = [options.profile, remote.url.as_str(), &client, options.server];
        let [url_key, entry_key] = [&parts[..3], &parts]
            .map(|parts| StoreKey { store: store.clone(), key: fingerprint(parts) });
        // A bare URL's login is stored under the URL already, so it has no key to migrate from.
        let (own_key, url_key) = match oauth.login_owner.is_bare_url() {
            true => (url_key, StoreKey::default()),
            false => (entry_key, url_key),
        };
        let migration = Migration {
            server: options.server.to_owned(),
            own_key: own_key.clone(),
            url_key,
            is_ambiguous: oauth.login_owner.is_one_of_several(),
            issuer_pin: issuer_pin.clone(),
        };
        Some(Self {
            name: options.server.to_owned(),
            client_name: oauth.client_name.as_deref().unwrap_or(options.application).to_owned(),
            login_hint: options.hint,
            remote: remote.clone(),
            oauth,
            settings: options.settings.clone(),
            secrets: secrets.clone(),
            cache: CredentialCache::new(own_key, migration, secrets.clone()),
            issuer_pin,
            challenge: Mutex::default(),
            issuer_nonce: Nonce::default(),
        })
    }

    /// Whether the flow gets tokens without the user.
    pub(super) fn is_machine(&self) -> bool {
        self.oauth.flow.is_some_and(|flow| !matches!(flow, OAuthFlow::Browser | OAuthFlow::Device))
    }
}
