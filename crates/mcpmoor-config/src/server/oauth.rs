//! An entry's `auth` and `oauth` keys, as they are written.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};

use super::settings::MAX_DURATION;

/// How a token is obtained. It serialises as the value of an entry's `oauth.flow` key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
#[serde(rename_all = "snake_case")]
pub enum OAuthFlow {
    /// A person logs in with a browser that can come back to this machine.
    Browser,
    /// A person enters a code on any device.
    Device,
    /// No person: the client shows its own secret, or signs with its own key.
    ClientCredentials,
    /// No person: a company's identity provider exchanges the user's ID token for a grant.
    Enterprise,
    /// No person: a workload shows the JWT that its platform gave it.
    Workload,
}

/// One server's OAuth settings, for [`ServerConfig::oauth`]. Most servers need none.
///
/// Each method sets the key of the same name under `oauth`. Strings and paths may hold variables.
/// A setting that names no default is unset.
#[derive(Clone, Default, PartialEq, Eq)]
#[must_use]
pub struct OAuth {
    /// By the name of the key, which starts with `oauth.`.
    pub(crate) texts: BTreeMap<&'static str, String>,
    pub(crate) assertion_file: Option<PathBuf>,
    pub(crate) flow: Option<OAuthFlow>,
    pub(crate) redirect_port: Option<u16>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) allow_hosts: Vec<String>,
    pub(crate) dpop: Option<bool>,
}

/// Whom a login is stored for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum LoginOwner {
    /// The entry, by its name and URL.
    #[default]
    Entry,
    /// The same, for one of several entries with the same URL and client. None of them can be
    /// assumed to own a login that was stored without a name.
    OneOfSeveral,
    /// A URL that was given in place of an entry, and whose name is made up.
    BareUrl,
}

impl LoginOwner {
    pub fn is_bare_url(self) -> bool {
        self == Self::BareUrl
    }

    pub fn is_one_of_several(self) -> bool {
        self == Self::OneOfSeveral
    }
}

#[derive(Clone, Default, Eq, Serialize, Deserialize)]
pub(crate) struct AuthKeys {
    pub(crate) mode: AuthMode,
    pub(crate) login_owner: LoginOwner,
}

/// An entry means the same whatever other entries its configuration has.
impl PartialEq for AuthKeys {
    fn eq(&self, other: &Self) -> bool {
        self.mode == other.mode && self.login_owner.is_bare_url() == other.login_owner.is_bare_url()
    }
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum AuthMode {
    /// OAuth, if the server asks for it.
    #[default]
    Automatic,
    Configured(
        #[serde(serialize_with = "Fields::serialize", deserialize_with = "boxed")] Box<OAuth>,
    ),
    None,
}

/// How the settings are sent to the daemon. They hold secrets, so [`OAuth`] has no `Serialize`.
#[derive(Serialize, Deserialize)]
#[serde(remote = "OAuth")]
struct Fields {
    #[serde(deserialize_with = "known_texts")]
    texts: Texts,
    assertion_file: Option<PathBuf>,
    flow: Option<OAuthFlow>,
    redirect_port: Option<u16>,
    timeout: Option<Duration>,
    allow_hosts: Vec<String>,
    dpop: Option<bool>,
}

type Texts = BTreeMap<&'static str, String>;

fn boxed<'de, D: Deserializer<'de>>(from: D) -> Result<Box<OAuth>, D::Error> {
    Fields::deserialize(from).map(Box::new)
}

fn known_texts<'de, D: Deserializer<'de>>(from: D) -> Result<Texts, D::Error> {
    let mut texts = BTreeMap::<String, String>::deserialize(from)?;
    Ok(OAuth::TEXT_KEYS.iter().filter_map(|key| Some((*key, texts.remove(*key)?))).collect())
}

macro_rules! text_keys {
    ($($(#[$doc:meta])+ $name:ident,)+) => {
        impl OAuth {
            pub(crate) const TEXT_KEYS: &[&str] = &[$(concat!("oauth.", stringify!($name))),+];
            $(
            $(#[$doc])+
            pub fn $name(mut self, value: impl Into<String>) -> Self {
                self.texts.insert(concat!("oauth.", stringify!($name)), value.into());
                self
            }
        )+}
    };
}

text_keys! {
    /// A client that was registered by hand. By default we register one ourselves.
    client_id,
    /// That client's secret. It is never stored.
    client_secret,
    /// That client's key, for signed JWTs: PEM text, or the path of a PEM file.
    private_key,
    /// The `kid` of those JWTs.
    key_id,
    /// `none`, `client_secret_basic`, `client_secret_post` or `private_key_jwt`. By default it
    /// follows from the credentials, and from what the authorization server takes.
    token_endpoint_auth_method,
    /// The name that a consent page shows. Default: that of `Host::identity`.
    client_name,
    /// The https URL of a client ID metadata document, for servers that take one as a client's id.
    client_metadata_url,
    /// The only authorization server to use. Without it, a secret, key or assertion goes to the
    /// first one that the server names, which is remembered, and to no other.
    issuer,
    /// Scopes, separated by spaces, in place of those that the server suggests.
    scope,
    /// The exact URI that the browser comes back to. Default: `http://127.0.0.1:PORT/callback`.
    redirect_uri,
    /// The workload's JWT, or the user's ID token for [`OAuthFlow::Enterprise`].
    assertion,
    /// The identity provider of [`OAuthFlow::Enterprise`].
    idp_issuer,
    /// Its token endpoint. Default: the one in its metadata.
    idp_token_endpoint,
    /// Our client at the identity provider.
    idp_client_id,
    /// That client's secret.
    idp_client_secret,
}

impl OAuth {
    /// Default: the browser, or the device flow if the authorization server has no other.
    pub fn flow(self, flow: OAuthFlow) -> Self {
        Self { flow: Some(flow), ..self }
    }

    /// A file that holds the [`assertion`](Self::assertion). It is read afresh for every token.
    pub fn assertion_file(self, path: impl Into<PathBuf>) -> Self {
        Self { assertion_file: Some(path.into()), ..self }
    }

    /// The loopback port that the browser comes back to, if it is free. Default: any.
    pub fn redirect_port(self, port: u16) -> Self {
        Self { redirect_port: Some(port), ..self }
    }

    /// How long a person has to log in. Default: 300 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout.min(MAX_DURATION)), ..self }
    }

    /// Hosts, or `*.domain`s, that a login may use though they are private or lack https. The
    /// server can then make us send requests there.
    pub fn allow_hosts(mut self, hosts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.allow_hosts.extend(hosts.into_iter().map(Into::into));
        self
    }

    /// Whether tokens are bound to a key. Default: if both the server and its authorization server
    /// say that they take such tokens.
    pub fn dpop(self, dpop: bool) -> Self {
        Self { dpop: Some(dpop), ..self }
    }
}

impl fmt::Debug for OAuth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("OAuth");
        debug.field("flow", &self.flow).field("keys", &self.texts.keys()).finish_non_exhaustive()
    }
}

impl AuthKeys {
    /// The files that it names.
    pub(crate) fn paths(&self) -> impl Iterator<Item = &std::path::Path> {
        let AuthMode::Configured(oauth) = &self.mode else {
            return [None, None].into_iter().flatten();
        };
        let key = oauth.texts.get("oauth.private_key").filter(|key| !is_pem(key));
        [key.map(AsRef::as_ref), oauth.assertion_file.as_deref()].into_iter().flatten()
    }
}

pub(crate) fn is_pem(text: &str) -> bool {
    text.contains("-----BEGIN ")
}
