//! An entry made concrete for one attempt. These values hold secrets, so they have no `Debug`, and
//! are never stored or printed.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use secrecy::SecretString;
use url::Url;

use super::{OAuthSettings, Untrusted};
use crate::redact::Secrets;

/// The inputs of one attempt.
pub(crate) struct Resolved {
    pub(crate) target: Target,
    pub(crate) secrets: Secrets,
    /// Equal only for equal inputs; a connection is shared only between equal digests.
    pub(crate) digest: String,
}

pub(crate) enum Target {
    Local(Launch),
    Remote(Box<Remote>),
}

/// How to start a local server.
#[derive(Clone)]
pub(crate) struct Launch {
    /// A name to look up on the child's PATH, or a path.
    pub(crate) command: String,
    pub(crate) args: Vec<String>,
    /// The child's whole environment: it inherits nothing else.
    pub(crate) env: BTreeMap<OsString, OsString>,
    /// Absolute.
    pub(crate) cwd: PathBuf,
    pub(crate) malware_check: bool,
    /// The `MCPMOOR_OSV_URL` of the host, or else of this process.
    pub(crate) osv_url: Option<String>,
    pub(crate) kill_detached: bool,
    /// Set if `cwd` is in a workspace from which no code or settings may be taken.
    pub(crate) untrusted: Option<Untrusted>,
}

/// How to reach a remote server.
#[derive(Clone)]
pub(crate) struct Remote {
    /// http or https, with a host. Credentials written in it have become a header.
    pub(crate) url: Url,
    /// The entry asks for the older HTTP+SSE transport.
    pub(crate) sse: bool,
    /// Configured, live-endpoint and identity headers, each name once, all valid in HTTP.
    pub(crate) headers: Vec<(String, SecretString)>,
    pub(crate) strict_redirect_headers: bool,
    pub(crate) verify: Verify,
    pub(crate) client_cert: Option<ClientCert>,
    pub(crate) proxy: Proxy,
    /// `None` if the entry has no use for OAuth.
    pub(crate) oauth: Option<Arc<OAuthSettings>>,
}

/// Which certificate authorities to believe.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Verify {
    System,
    /// The system's, and the host's `SSL_CERT_FILE` where that is not this process's.
    SystemAnd(PathBuf),
    Bundle(PathBuf),
    Off,
}

#[derive(Clone)]
pub(crate) struct ClientCert {
    pub(crate) cert: PathBuf,
    /// `None` if the key is in the certificate's file.
    pub(crate) key: Option<PathBuf>,
    pub(crate) passphrase: Option<SecretString>,
}

#[derive(Clone)]
pub(crate) enum Proxy {
    /// Whatever these variables of the host's, or the system's settings, say.
    Ambient(BTreeMap<String, String>),
    Direct,
    /// The `proxy` key, as written but for its variables.
    Named(SecretString),
}
