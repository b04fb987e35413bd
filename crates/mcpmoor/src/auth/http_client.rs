//! OAuth's requests, made with the server's own HTTP settings and checked at every hop.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, Method, StatusCode};
use serde_json::{Map, Value};
use tokio::time::timeout;
use url::{Origin, Url};

use super::challenge::Challenge;
use super::context::AuthContext;
use super::{REQUEST_TIMEOUT, violation};
use crate::config::Remote;
use crate::error::{Delivery, Error, ErrorKind, Result};
use crate::transport::http::{
    CheckedResolver, Exchange, FinalResponse, HttpClient, Network, Payload, Request,
    RequestPurpose, RequestSpec, Response, masked_url, without_credentials,
};

/// Metadata and tokens come to a few kilobytes.
const MAX_BODY_BYTES: usize = 1024 * 1024;

const MAX_EXCERPT_CHARS: usize = 300;

pub(super) const FORM: &str = "application/x-www-form-urlencoded";
pub(super) const JSON: &str = "application/json";

pub(super) struct AuthHttp<'a> {
    pub(super) context: &'a AuthContext,
    remote: Remote,
    network: Arc<Network>,
}

/// Keeps a request that holds credentials from being redirected to another origin.
struct SameOriginOnly {
    network: Arc<Network>,
    origin: Origin,
}

impl Exchange for SameOriginOnly {
    fn send<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Result<Response>> {
        if request.url.origin() == self.origin {
            return self.network.send(request);
        }
        let to = masked_url(&request.url);
        let why = format!("its authorization server redirects credentials to another origin, {to}");
        Box::pin(std::future::ready(Err(violation(why))))
    }
}

pub(super) struct AuthReply {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
    url: Url,
}

/// A JSON object from a server, read leniently: a field of the wrong type counts as absent.
#[derive(Default)]
pub(super) struct JsonFields(pub(super) Map<String, Value>);

impl<'a> AuthHttp<'a> {
    pub(super) async fn new(context: &'a AuthContext) -> Result<Self> {
        Self::allowing(context, None).await
    }

    /// Also allows a host that the user named in the entry, whatever its address.
    pub(super) async fn allowing(context: &'a AuthContext, host: Option<&str>) -> Result<Self> {
        // The entry's headers must not go to an authorization server on another origin.
        let remote = Remote { strict_redirect_headers: true, ..context.remote.clone() };
        let resolver = CheckedResolver::new(&remote, host, RequestPurpose::Login);
        let network = Network::new(&remote, resolver, REQUEST_TIMEOUT, &context.secrets).await?;
        Ok(Self { context, remote, network: Arc::new(network) })
    }

    /// Checks a URL that a person is to be sent to.
    pub(super) async fn check_url(&self, url: &Url) -> Result<()> {
        self.network.resolver().check(url).await
    }

    pub(super) async fn get(&self, url: &Url) -> Result<AuthReply> {
        self.exchange(url, RequestSpec::new(Method::GET, url, None), None).await
    }

    pub(super) async fn post(
        &self,
        url: &Url,
        content_type: &'static str,
        body: String,
        headers: HeaderMap,
    ) -> Result<AuthReply> {
        let spec = RequestSpec::new(Method::POST, url, Some(Payload::new(body)));
        let spec = spec.header(CONTENT_TYPE, content_type).headers(headers);
        self.exchange(url, spec, Some(url.origin())).await
    }

    /// Sends the server a request without credentials. Returns its challenge, if it answers 401.
    pub(super) async fn probe(&self) -> Result<Option<Challenge>> {
        const PING: &str = r#"{"jsonrpc":"2.0","id":0,"method":"ping"}"#;
        let url = &self.remote.url;
        let spec = if self.remote.sse {
            RequestSpec::new(Method::GET, url, None)
        } else {
            RequestSpec::new(Method::POST, url, Some(Payload::new(PING))).header(CONTENT_TYPE, JSON)
        };
        let spec = spec.header(ACCEPT, "application/json, text/event-stream");
        let response = self.bounded(url, self.fetch(spec, None)).await?;
        Ok((response.status == StatusCode::UNAUTHORIZED).then(|| Challenge::of(&response.headers)))
    }

    async fn exchange(
        &self,
        url: &Url,
        spec: RequestSpec<'_>,
        origin: Option<Origin>,
    ) -> Result<AuthReply> {
        self.bounded(url, async {
            let mut response = self.fetch(spec.header(ACCEPT, JSON), origin).await?;
            let body = match response.body.whole(MAX_BODY_BYTES).await {
                Err(error) if error.kind() == ErrorKind::TooLarge => Bytes::new(),
                body => body?,
            };
            Ok(AuthReply {
                status: response.status,
                headers: response.headers,
                body,
                url: response.url,
            })
        })
        .await
    }

    async fn fetch(&self, spec: RequestSpec<'_>, origin: Option<Origin>) -> Result<FinalResponse> {
        let AuthContext { settings, secrets, .. } = self.context;
        let network = Arc::clone(&self.network);
        let exchange: Arc<dyn Exchange> = match origin {
            Some(origin) => Arc::new(SameOriginOnly { network, origin }),
            None => network,
        };
        HttpClient::new(exchange, &self.remote, settings, secrets)?.fetch(spec).await
    }

    /// Applies the timeout. Whatever became of this request, the caller's MCP request was not sent.
    async fn bounded<T>(&self, url: &Url, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = timeout(REQUEST_TIMEOUT, work).await.unwrap_or_else(|_| {
            let message = format!("{} did not answer within {REQUEST_TIMEOUT:?}", masked_url(url));
            Err(Error::new(ErrorKind::Unavailable, message))
        });
        outcome.map_err(|error| {
            let kind = if error.is_permanent() { error.kind() } else { ErrorKind::Unavailable };
            error.with_kind(kind).with_delivery(Delivery::NotSent)
        })
    }

    /// Such as `https://as.example/token answered 503: try later`.
    pub(super) fn describe(&self, reply: &AuthReply) -> String {
        let headline = format!("{} answered {}", masked_url(&reply.url), reply.status.as_u16());
        let document = reply.document().unwrap_or_default();
        let words = match (document.text("error"), document.text("error_description")) {
            (Some(code), Some(description)) => format!("{code} ({description})"),
            (Some(code), None) => code.to_owned(),
            // A success may hold tokens under names that we do not know.
            (None, _) if reply.status.is_success() || reply.body.starts_with(b"<") => String::new(),
            (None, _) => String::from_utf8_lossy(&reply.body).into_owned(),
        };
        match self.excerpt(&words) {
            words if words.is_empty() => headline,
            words => format!("{headline}: {words}"),
        }
    }

    pub(super) fn excerpt(&self, text: &str) -> String {
        self.context.secrets.excerpt(text, MAX_EXCERPT_CHARS)
    }
}

impl AuthReply {
    pub(super) fn document(&self) -> Option<JsonFields> {
        serde_json::from_slice(&self.body).ok().map(JsonFields)
    }

    /// Whether the status reports a transient failure.
    pub(super) fn is_outage(&self) -> bool {
        matches!(self.status.as_u16(), 408 | 429 | 500 | 502..)
    }
}

impl JsonFields {
    pub(super) fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.as_str().filter(|text| !text.is_empty())
    }

    pub(super) fn url(&self, name: &str) -> Option<Url> {
        parse_url(self.text(name)?)
    }

    pub(super) fn flag(&self, name: &str) -> bool {
        self.0.get(name) == Some(&Value::Bool(true))
    }

    /// Some servers write numbers as strings.
    pub(super) fn seconds(&self, name: &str) -> Option<u64> {
        let value = self.0.get(name)?;
        let number = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
        (number >= 1.0).then_some(number as u64)
    }

    pub(super) fn list(&self, name: &str) -> Vec<&str> {
        let items = self.0.get(name).and_then(Value::as_array);
        items.into_iter().flatten().filter_map(Value::as_str).collect()
    }
}

/// A URL that a server supplied, without the credentials that could disguise its host.
pub(super) fn parse_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().map(without_credentials)
}
