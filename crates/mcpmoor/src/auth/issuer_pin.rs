//! Remembers the first issuer that a server named, so that it cannot later direct a configured
//! secret, key or assertion to another.
//!
//! The pin is stored apart from any login. It outlasts a logout, and holds for every entry with
//! the same URL and client, whatever its name, flow or scope.

use std::sync::Arc;

use serde_json::{Value, json};

use super::misconfigured;
use super::store::CredentialStore;
use super::store_key::StoreKey;
use crate::config::{OAuthSettings, Remote};
use crate::error::{Error, ErrorKind, Result};
use crate::store::{self, fingerprint};

const VERSION: u64 = 1;

const NAME_THE_ISSUER: &str = "name the authorization server in `oauth.issuer`";

#[derive(Clone)]
pub(super) struct IssuerPin(StoreKey);

impl IssuerPin {
    /// `None` if the entry names its issuer, or has nothing secret to send to one.
    pub(super) fn of(
        store: Option<Arc<dyn CredentialStore>>,
        profile: &str,
        remote: &Remote,
        oauth: &OAuthSettings,
    ) -> Option<Self> {
        let has_secret = oauth.client_secret.is_some()
            || oauth.private_key.is_some()
            || oauth.assertion.is_some();
        (has_secret && oauth.issuer.is_none()).then(|| {
            // Stored pins are found by this, so it can never change.
            let client = json!([oauth.client_id, oauth.client_metadata_url]).to_string();
            let key = fingerprint([profile, remote.url.as_str(), &client]) + "-issuer";
            Self(StoreKey { store, key })
        })
    }

    /// A damaged pin is an error: taking it for none would let the server choose again.
    pub(super) async fn load(&self) -> Result<Option<String>> {
        let Some(text) = self.0.load().await.map_err(not_remembered)? else { return Ok(None) };
        let json = serde_json::from_str::<Value>(&text).unwrap_or_default();
        match (json["version"].as_u64(), json["issuer"].as_str()) {
            (Some(version), _) if version > VERSION => {
                let format = store::newer_format(version, VERSION);
                Err(misconfigured(format!("the record of its issuer has {format}"))
                    .with_hint(store::UPGRADE))
            }
            (_, Some(issuer)) => Ok(Some(issuer.to_owned())),
            (_, None) => {
                Err(misconfigured("the record of its issuer is damaged").with_hint(NAME_THE_ISSUER))
            }
        }
    }

    /// Returns the pinned issuer, which is `issuer` if there was none.
    pub(super) async fn get_or_set(&self, issuer: &str) -> Result<String> {
        if let Some(pinned) = self.load().await? {
            return Ok(pinned);
        }
        let lock = self.0.lock().await.map_err(not_remembered)?;
        if let Some(pinned) = self.load().await? {
            return Ok(pinned);
        }
        let text = json!({ "version": VERSION, "issuer": issuer }).to_string();
        if !self.0.save(&lock, text).await.map_err(not_remembered)? {
            let cause = "this account has no directory for our files";
            return Err(not_remembered(Error::new(ErrorKind::Config, cause).permanent()));
        }
        Ok(issuer.to_owned())
    }
}

fn not_remembered(error: Error) -> Error {
    let rule = "no secret is sent to an issuer that cannot be remembered";
    error.reword(|cause| format!("{rule}: {cause}")).with_hint(NAME_THE_ISSUER)
}
