//! Turns the errors of the HTTP stack into ours: what failed, and how to fix it.

use std::error::Error as StdError;
use std::io;

use rustls::{AlertDescription, CertificateError};

use crate::error::{Error, ErrorKind};
use crate::transport::http::exchange::{Request, masked_url};

/// The only sign that a server closed the connection during the TLS handshake.
const HANDSHAKE_EOF: &str = "tls handshake eof";

/// A request's failure before any response.
pub(super) struct SendError(reqwest::Error);

impl SendError {
    pub(super) fn new(error: reqwest::Error) -> Self {
        Self(error.without_url())
    }

    /// Whether the server has said that it never read the request, although we wrote it.
    pub(super) fn proves_unread(&self) -> bool {
        let was_refused = self.find::<h2::Error>().is_some_and(|error| {
            // Only streams above the last one that it will serve get a graceful GOAWAY as their
            // error.
            let graceful = error.is_go_away() && error.reason() == Some(h2::Reason::NO_ERROR);
            error.is_remote() && (graceful || error.reason() == Some(h2::Reason::REFUSED_STREAM))
        });
        was_refused || self.refuses_our_certificate()
    }

    pub(super) fn is_tls(&self) -> bool {
        self.find::<rustls::Error>().is_some()
            || self.refuses_our_certificate()
            || root_cause(&self.0) == HANDSHAKE_EOF
    }

    pub(super) fn is_worth_a_new_connection(&self) -> bool {
        !self.0.is_connect() && !self.0.is_builder() && self.find::<rustls::Error>().is_none()
    }

    pub(super) fn describe(&self, request: &Request, proxy: Option<&str>, unsent: bool) -> Error {
        let mut target = masked_url(&request.url);
        if let Some(proxy) = proxy {
            target += &format!(" through the proxy {proxy}");
        }
        let cause = root_cause(&self.0);
        if !unsent {
            let message = format!("the connection to {target} broke before an answer: {cause}");
            return Error::new(ErrorKind::Disconnected, message);
        }
        let failure = |cause: &str| {
            Error::new(ErrorKind::Unavailable, format!("could not connect to {target}: {cause}"))
        };
        if self.refuses_our_certificate() {
            return failure(&format!("it wants a client certificate that it trusts ({cause})"))
                .with_hint("set `client_cert` to a certificate that the server accepts")
                .permanent();
        }
        match (self.find::<rustls::Error>(), proxy) {
            (Some(rustls::Error::InvalidCertificate(fault)), _) => {
                let (cause, hint) = certificate(fault);
                failure(&cause).with_hint(hint).permanent()
            }
            (Some(rustls::Error::InvalidMessage(_)), _) => failure("it does not speak TLS")
                .with_hint("if the server is not encrypted, write `http://` in `url`")
                .permanent(),
            (Some(error), _) => failure(&format!("TLS failed: {error}")),
            // The types of these errors are not exported, so only their text can be matched.
            (None, _) if cause == HANDSHAKE_EOF => failure("it hung up during the TLS handshake")
                .with_hint("if the server is not encrypted, write `http://` in `url`"),
            (None, Some(proxy)) if wants_login(&cause) => proxy_login(proxy),
            (None, Some(_)) if cause.ends_with("unsuccessful") => {
                failure("the proxy refused to open a tunnel").with_hint(
                    "check the proxy's user and password, and that it allows this host and port",
                )
            }
            (None, Some(_)) => failure(&cause).with_hint(
                "check that the proxy is running; `\"proxy\": false` connects without one",
            ),
            (None, None) if self.0.is_timeout() => failure("timed out")
                .with_hint("if this network needs a proxy, set `proxy` or `HTTPS_PROXY`"),
            (None, None) if self.0.is_dns() => {
                failure(&cause).with_hint("check the host's name in `url`, and the network")
            }
            (None, None) => {
                failure(&cause).with_hint("check that the server is running, and `url`'s port")
            }
        }
    }

    /// Under TLS 1.3 the server rejects our certificate only after we have begun to write.
    fn refuses_our_certificate(&self) -> bool {
        use AlertDescription::*;
        const REJECTIONS: [AlertDescription; 7] = [
            CertificateRequired,
            BadCertificate,
            UnsupportedCertificate,
            CertificateRevoked,
            CertificateExpired,
            CertificateUnknown,
            UnknownCA,
        ];
        match self.find::<rustls::Error>() {
            Some(rustls::Error::AlertReceived(alert)) => REJECTIONS.contains(alert),
            Some(_) => false,
            // HTTP/2 keeps only the text of an I/O error.
            None => self.find::<io::Error>().is_some_and(|error| {
                let words = error.to_string();
                REJECTIONS
                    .iter()
                    .any(|alert| words == rustls::Error::AlertReceived(*alert).to_string())
            }),
        }
    }

    fn find<T: StdError + 'static>(&self) -> Option<&T> {
        causes(&self.0).find_map(<dyn StdError>::downcast_ref)
    }
}

pub(super) fn proxy_login(proxy: &str) -> Error {
    Error::new(ErrorKind::Unavailable, format!("the proxy {proxy} wants a valid user and password"))
        .with_hint("write them in the proxy's URL, before the host, with `:` between and `@` after")
        .permanent()
}

pub(super) fn broken_body(error: reqwest::Error) -> Error {
    let cause = root_cause(&error.without_url());
    Error::new(ErrorKind::Disconnected, format!("the connection broke in mid-response: {cause}"))
}

fn wants_login(cause: &str) -> bool {
    ["authorization required", "credentials not accepted", "authentication"]
        .iter()
        .any(|words| cause.contains(words))
}

fn certificate(fault: &CertificateError) -> (String, &'static str) {
    use CertificateError::*;
    let trust = "if it is a private authority, set `ssl_verify` to the path of its certificate";
    match fault {
        // The last two come from a trusted issuer that has the same name and another key.
        UnknownIssuer | BadSignature | UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            ("its certificate has an unknown issuer".into(), trust)
        }
        UnsupportedSignatureAlgorithmContext { .. } => (
            "its certificate is signed with an algorithm that is not accepted".into(),
            "the server needs a new certificate",
        ),
        Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => (
            "its certificate has expired or is not valid yet".into(),
            "check this machine's clock; if that is right, the server needs a new certificate",
        ),
        NotValidForName | NotValidForNameContext { .. } => (
            format!("its certificate is for another name: {fault}"),
            "use a host name in `url` that the certificate lists",
        ),
        other => (format!("its certificate is not trusted: {other}"), trust),
    }
}

/// An error and its causes. `io::Error::source` skips the error that it wraps, so this does not.
fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}

fn root_cause(error: &reqwest::Error) -> String {
    causes(error).last().map(ToString::to_string).unwrap_or_default()
}
