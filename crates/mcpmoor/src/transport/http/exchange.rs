//! The interface between MCP and the network, and the proof that a request was not sent.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use http::{HeaderMap, Method, StatusCode};
use parking_lot::Mutex;
use url::{Host, Position, Url};

use crate::error::{Delivery, Result};
use crate::redact::MASK;

/// Carries one request to one URL. It follows no redirect and decodes nothing.
pub(crate) trait Exchange: Send + Sync {
    /// Fails with kind `Unavailable` if it could not connect, and `Disconnected` if the connection
    /// broke. The error's delivery is ignored, because the request's [`Payload`] tracks that.
    fn send<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Result<Response>>;
}

pub(crate) struct Request {
    pub(crate) method: Method,
    pub(crate) url: Url,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Option<Payload>,
}

impl Request {
    /// See [`Payload::mark_not_run`].
    pub(super) fn mark_not_run(&self) {
        if let Some(body) = &self.body {
            body.mark_not_run();
        }
    }
}

pub(crate) struct Response {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    /// Dropping it closes the response.
    pub(crate) body: BoxStream<'static, Result<Bytes>>,
    /// The proxy that it came through, which may have generated it.
    pub(crate) proxy: Option<Arc<str>>,
}

/// A request's body, which knows whether a connection has taken it. No server can run a call
/// whose body it lacks, so a body that was not taken, and no longer can be, was not sent.
#[derive(Clone)]
pub(crate) struct Payload(Arc<Mutex<SendState>>);

struct SendState {
    /// `None` once it has been withdrawn.
    bytes: Option<Bytes>,
    /// The number of the only attempt that may still take the bytes.
    attempt: u32,
    taken: bool,
}

/// One attempt to write a [`Payload`] to a connection.
pub(crate) struct SendAttempt {
    payload: Payload,
    number: u32,
    len: usize,
}

impl Payload {
    pub(crate) fn new(bytes: impl Into<Bytes>) -> Self {
        Self(Arc::new(Mutex::new(SendState {
            bytes: Some(bytes.into()),
            attempt: 0,
            taken: false,
        })))
    }

    /// Begins an attempt, which ends any earlier one. `None` if the payload was withdrawn.
    pub(crate) fn attempt(&self) -> Option<SendAttempt> {
        let mut state = self.0.lock();
        state.attempt += 1;
        let len = state.bytes.as_ref()?.len();
        Some(SendAttempt { payload: self.clone(), number: state.attempt, len })
    }

    /// Ends the current attempt, and says whether the bytes may have been sent.
    pub(crate) fn end_attempt(&self) -> Delivery {
        let mut state = self.0.lock();
        state.attempt += 1;
        if state.taken { Delivery::Unknown } else { Delivery::NotSent }
    }

    /// Records that the server has said that it did not run the request.
    pub(crate) fn mark_not_run(&self) {
        let mut state = self.0.lock();
        state.attempt += 1;
        state.taken = false;
    }

    /// Like [`end_attempt`](Self::end_attempt), and allows no further attempt.
    pub(crate) fn withdraw(&self) -> Delivery {
        self.0.lock().bytes = None;
        self.end_attempt()
    }
}

impl SendAttempt {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The bytes to write, unless the attempt has ended. From here on the request may run.
    pub(crate) fn take(self) -> Option<Bytes> {
        let mut state = self.payload.0.lock();
        let bytes = state.bytes.clone().filter(|_| state.attempt == self.number)?;
        state.taken = true;
        Some(bytes)
    }
}

/// A URL for a message: no credentials, and no values in its query, where keys and session ids
/// travel under any name.
pub(crate) fn masked_url(url: &Url) -> String {
    let mut text =
        format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPath]);
    for (index, pair) in url.query().into_iter().flat_map(|query| query.split('&')).enumerate() {
        text.push(if index == 0 { '?' } else { '&' });
        text.extend(pair.find('=').map(|sign| &pair[..=sign]));
        text.push_str(MASK);
    }
    text
}

/// A URL without its user name and password.
pub(crate) fn without_credentials(mut url: Url) -> Url {
    // These fail only on a URL that cannot have credentials.
    let _ = (url.set_username(""), url.set_password(None));
    url
}

/// Whether a URL names this machine.
pub(crate) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
        Some(Host::Ipv6(address)) => {
            address.to_canonical().is_loopback() || address.is_unspecified()
        }
        Some(Host::Domain(name)) => {
            name.trim_end_matches('.').rsplit('.').next() == Some("localhost")
        }
        None => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parcel_that_was_called_not_sent_can_never_be_taken() {
        for end in [Payload::end_attempt, Payload::withdraw] {
            let payload = Payload::new("call");
            let attempt = payload.attempt().unwrap();
            assert_eq!(end(&payload), Delivery::NotSent);
            assert_eq!(attempt.take(), None);
        }
    }

    #[test]
    fn a_taken_parcel_is_unknown_until_the_server_turns_it_away() {
        let payload = Payload::new("call");
        let (stale, attempt) = (payload.attempt().unwrap(), payload.attempt().unwrap());
        assert_eq!(stale.take(), None);
        assert_eq!(attempt.take().unwrap(), "call");
        assert_eq!(payload.end_attempt(), Delivery::Unknown);
        payload.mark_not_run();
        assert_eq!(payload.withdraw(), Delivery::NotSent);
        assert!(payload.attempt().is_none());
    }

    #[test]
    fn a_shown_url_has_no_credentials_and_no_query_values() {
        let url = Url::parse("https://ann:pw@example.com:8443/mcp?k=abc&bare#part").unwrap();
        assert_eq!(masked_url(&url), "https://example.com:8443/mcp?k=***&***");
    }

    #[test]
    fn loopback_is_known_in_every_spelling() {
        let is = |host: &str| is_loopback(&Url::parse(&format!("http://{host}/")).unwrap());
        for host in ["LOCALHOST.", "a.localhost", "127.9.9.9", "0x7f.1", "[::ffff:127.0.0.1]"] {
            assert!(is(host), "{host}");
        }
        for host in ["localhost.example.com", "notlocalhost", "128.0.0.1", "[::2]"] {
            assert!(!is(host), "{host}");
        }
    }
}
