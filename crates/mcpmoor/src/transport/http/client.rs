//! The HTTP client that every request goes through. It decides which headers each origin may see,
//! and follows redirects within that rule.

use std::sync::Arc;
use std::time::Duration;

use http::header::{self, HeaderName, HeaderValue};
use http::{HeaderMap, Method, StatusCode};
use secrecy::ExposeSecret;
use url::{Origin, Url};

use super::answer::Answer;
use super::authorizer::{Authorizer, LoginAdvice, Remedy, Tried};
use super::cookies::Cookies;
use super::exchange::{Exchange, Parcel, Request, Response, is_loopback, shown};
use crate::config::{Remote, Settings};
use crate::error::{Delivery, Error, ErrorKind, Result};
use crate::redact::Secrets;
use crate::trail::{Stage, Trail};
use crate::transport::Outgoing;
use crate::wire::Revision;

pub(super) const SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");
const PROTOCOL_VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");
const USER_AGENT: &str = concat!("mcpmoor/", env!("CARGO_PKG_VERSION"));
const MOST_REDIRECTS: usize = 10;

/// Configured headers that no setting lets through to another origin.
const NEVER_ABROAD: [HeaderName; 5] =
    [header::AUTHORIZATION, header::PROXY_AUTHORIZATION, header::COOKIE, header::HOST, SESSION_ID];

/// Configured headers that would break the framing of a message.
const NEVER_SENT: [HeaderName; 2] = [header::CONTENT_LENGTH, header::TRANSFER_ENCODING];

pub(crate) struct HttpClient {
    exchange: Arc<dyn Exchange>,
    /// The origin that the configured headers belong to.
    home: Origin,
    configured: HeaderMap,
    strict: bool,
    cookies: Cookies,
    authorizer: Option<Arc<dyn Authorizer>>,
    trail: Trail,
    pub(super) secrets: Secrets,
    /// The most bytes in one body or event.
    pub(super) limit: usize,
    /// How long a request that no caller waits for may take.
    pub(super) patience: Duration,
}

/// A request, before the client has added its headers.
pub(crate) struct Ask<'a> {
    request: Request,
    session: Option<&'a Session>,
}

/// A session id, and the only origin that may see it.
pub(super) struct Session {
    pub(super) id: HeaderValue,
    pub(super) issuer: Origin,
}

impl<'a> Ask<'a> {
    pub(crate) fn new(method: Method, url: &Url, body: Option<Parcel>) -> Self {
        let headers = HeaderMap::with_capacity(8);
        Self { request: Request { method, url: url.clone(), headers, body }, session: None }
    }

    /// Posts an MCP message, whose body has been moved into `parcel`.
    pub(super) fn post(url: &Url, message: &Outgoing, parcel: &Parcel) -> Self {
        let mut ask = Self::new(Method::POST, url, Some(parcel.clone()))
            .header(header::ACCEPT, "application/json, text/event-stream")
            .header(header::CONTENT_TYPE, "application/json")
            .revision(message.revision);
        let routing = message.headers.iter().filter_map(|(name, value)| {
            Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
        });
        ask.request.headers.extend(routing);
        ask
    }

    /// Opens an event stream, or resumes one `after` an event.
    pub(super) fn listen(url: &Url, after: Option<&HeaderValue>) -> Self {
        let mut ask = Self::new(Method::GET, url, None)
            .header(header::ACCEPT, "text/event-stream")
            .header(header::CACHE_CONTROL, "no-cache");
        ask.request.headers.extend(after.map(|id| (LAST_EVENT_ID, id.clone())));
        ask
    }

    pub(crate) fn header(mut self, name: HeaderName, value: &'static str) -> Self {
        self.request.headers.insert(name, HeaderValue::from_static(value));
        self
    }

    #[cfg(feature = "oauth")]
    pub(crate) fn headers(mut self, headers: HeaderMap) -> Self {
        self.request.headers.extend(headers);
        self
    }

    pub(super) fn revision(self, revision: Option<Revision>) -> Self {
        match revision {
            Some(revision) => self.header(PROTOCOL_VERSION, revision.as_str()),
            None => self,
        }
    }

    pub(super) fn session(self, session: Option<&'a Session>) -> Self {
        Self { session, ..self }
    }
}

impl HttpClient {
    pub(crate) fn new(
        exchange: Arc<dyn Exchange>,
        remote: &Remote,
        settings: &Settings,
        secrets: &Secrets,
    ) -> Result<Self> {
        let mut configured = HeaderMap::new();
        for (name, value) in &remote.headers {
            let header = HeaderName::try_from(name).ok().zip(value.expose_secret().parse().ok());
            let (name, mut value): (_, HeaderValue) = header.ok_or_else(|| {
                Error::new(ErrorKind::Config, format!("the header `{name}` is not valid in HTTP"))
                    .permanent()
            })?;
            value.set_sensitive(true);
            if !NEVER_SENT.contains(&name) {
                configured.insert(name, value);
            }
        }
        Ok(Self {
            exchange,
            home: remote.url.origin(),
            configured,
            strict: remote.strict_redirect_headers,
            cookies: Cookies::default(),
            authorizer: None,
            trail: Trail::current(),
            secrets: secrets.clone(),
            limit: settings.max_message_bytes,
            patience: settings.connect_timeout,
        })
    }

    pub(super) fn authorized_by(self, authorizer: Option<Arc<dyn Authorizer>>) -> Self {
        Self { authorizer, ..self }
    }

    /// Sends a request and follows its redirects. An error's delivery is exact.
    pub(crate) async fn fetch(&self, ask: Ask<'_>) -> Result<Answer> {
        let parcel = ask.request.body.clone();
        let delivery = || parcel.as_ref().map_or(Delivery::NotSent, Parcel::recall);
        let Ask { mut request, session } = ask;
        let own_headers = std::mem::take(&mut request.headers);
        // Once abroad, always abroad: another origin must not aim our credentials, even at home.
        let mut abroad = false;
        for _ in 0..=MOST_REDIRECTS {
            let origin = request.url.origin();
            abroad |= origin != self.home;
            let session = session.filter(|session| session.issuer == origin);
            request.headers = self.headers(&request, own_headers.clone(), abroad, session);

            let failed = |error: Error| error.with_delivery(delivery()).redact(&self.secrets);
            let authorizer = self.authorizer.as_deref().filter(|_| !abroad);
            let (response, login) = self.send(&mut request, authorizer).await.map_err(failed)?;
            let (status, method) = (response.status.as_u16(), request.method.as_str());
            tracing::trace!(method, url = %self.secrets.redact(&shown(&request.url)), status, "http");

            if !abroad {
                self.cookies.take_from(&response.headers);
            }

            let location = location(&response);
            let not_run = response.status.is_client_error() || location.is_some() && status != 303;
            if not_run && let Some(parcel) = &request.body {
                parcel.turned_away();
            }
            let Some(location) = location else {
                // A server may answer before it has read all of the body, so the offer stays open
                // unless the request has failed.
                let open = response.status.is_success() && parcel.is_some();
                let delivery = if open { Delivery::Unknown } else { delivery() };
                let lost_headers =
                    abroad && (!self.configured.is_empty() || self.authorizer.is_some());
                return Ok(Answer {
                    login,
                    ..Answer::new(request, response, lost_headers, delivery)
                });
            };
            request.url = next_url(&request.url, &location)
                .map_err(|error| failed(error.with_http_status(status)))?;
            // "See other" means that the request has run, and its result lies elsewhere.
            if response.status == StatusCode::SEE_OTHER {
                (request.method, request.body) = (Method::GET, None);
            }
        }
        let message =
            format!("redirected more than {MOST_REDIRECTS} times, last to {}", shown(&request.url));
        Err(Error::new(ErrorKind::Http, message)
            .with_hint("the redirects may form a loop; set `url` to the server's final address")
            .with_delivery(delivery())
            .redact(&self.secrets))
    }

    /// One hop, sent again for as long as the authorizer has a remedy for its refusal.
    async fn send(
        &self,
        request: &mut Request,
        authorizer: Option<&dyn Authorizer>,
    ) -> Result<(Response, Option<Box<LoginAdvice>>)> {
        let Some(authorizer) = authorizer else {
            return Ok((self.exchange.send(request).await?, None));
        };
        let mut tried = Tried::default();
        loop {
            self.trail.detour(Stage::Login, authorizer.sign(request)).await?;
            let response = self.exchange.send(request).await?;
            if !matches!(response.status.as_u16(), 401 | 403) {
                authorizer.admitted(request, &response.headers);
                return Ok((response, None));
            }
            request.body.iter().for_each(Parcel::turned_away);
            let remedy =
                authorizer.refused(request, response.status, &response.headers, &mut tried);
            match self.trail.detour(Stage::Login, remedy).await? {
                Remedy::Resend => _ = request.headers.remove(header::AUTHORIZATION),
                Remedy::Login(advice) => return Ok((response, Some(Box::new(advice)))),
                Remedy::None => return Ok((response, None)),
            }
        }
    }

    fn headers(
        &self,
        request: &Request,
        mut headers: HeaderMap,
        abroad: bool,
        session: Option<&Session>,
    ) -> HeaderMap {
        if request.body.is_none() {
            headers.remove(header::CONTENT_TYPE);
        }
        for (name, value) in &self.configured {
            let allowed = !abroad || !self.strict && !NEVER_ABROAD.contains(name);
            if allowed && (name == PROTOCOL_VERSION || !headers.contains_key(name)) {
                headers.insert(name, value.clone());
            }
        }
        if !abroad && let Some(cookies) = self.cookies.header(headers.get(header::COOKIE)) {
            headers.insert(header::COOKIE, cookies);
        }
        headers.extend(session.map(|session| (SESSION_ID, session.id.clone())));
        headers.entry(header::USER_AGENT).or_insert(HeaderValue::from_static(USER_AGENT));
        // Compression only costs on this machine, and a standing stream would hold a decoder's
        // window for as long as it lasts.
        let worthwhile = request.body.is_some() && !is_loopback(&request.url);
        let coding = HeaderValue::from_static(if worthwhile { "gzip" } else { "identity" });
        headers.entry(header::ACCEPT_ENCODING).or_insert(coding);
        headers
    }
}

fn location(response: &Response) -> Option<String> {
    let redirects = matches!(response.status.as_u16(), 301..=303 | 307 | 308);
    let location = response.headers.get(header::LOCATION).filter(|_| redirects)?;
    Some(String::from_utf8_lossy(location.as_bytes()).into_owned())
}

/// Where a redirect leads, if we may go there.
fn next_url(from: &Url, location: &str) -> Result<Url> {
    let refusal = |to: &str| {
        Error::new(ErrorKind::Http, format!("{} redirects to {to}", shown(from))).permanent()
    };
    let mut to = from.join(location).map_err(|_| refusal("something that is not a URL"))?;
    match (from.scheme(), to.scheme()) {
        ("https", "http") => Err(refusal(&format!("{}, which is not encrypted", shown(&to)))
            .with_hint(
                "a server behind a proxy often does this over a trailing slash; set `url` to the \
                 new path, with https",
            )),
        (_, "http" | "https") => {
            // Neither can fail on a URL that has a host.
            let _ = (to.set_username(""), to.set_password(None));
            Ok(to)
        }
        (_, scheme) => Err(refusal(&format!("a `{scheme}:` URL"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn follow(from: &str, location: &str) -> Result<String> {
        next_url(&Url::parse(from).unwrap(), location).map(String::from)
    }

    #[test]
    fn a_redirect_is_resolved_and_loses_credentials_written_in_it() {
        assert_eq!(follow("http://a.test/x/mcp", "mcp/").unwrap(), "http://a.test/x/mcp/");
        assert_eq!(follow("http://a.test/", "https://u:p@b.test/").unwrap(), "https://b.test/");
    }

    #[test]
    fn a_redirect_never_leaves_https_or_the_web() {
        for location in ["http://a.test/mcp/", "file:///etc/hosts", "ws://a.test/", "https://["] {
            assert!(follow("https://a.test/mcp", location).unwrap_err().is_permanent());
        }
    }
}
