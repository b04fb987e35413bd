//! The real network: connections, TLS and proxies. It repeats a request only with proof that the
//! first try did not reach the server.

mod bypass;
mod errors;
mod identity;
mod pools;
mod proxy;
mod system_proxy;
mod tls;

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use http::StatusCode;
use http_body::{Frame, SizeHint};

use self::pools::{PooledClient, Pools};
use self::proxy::Proxies;
use super::address::CheckedResolver;
use super::exchange::{Exchange, Request, Response, SendAttempt, is_loopback};
use crate::config::{Remote, Verify};
use crate::error::{Delivery, Error, ErrorKind, Result};
use crate::redact::Secrets;
use crate::trace::{ConnectStage, ConnectTrace};

/// A pooled connection may be stale, and a server that is shutting down may turn away the next.
const MAX_TRIES: usize = 3;

pub(crate) struct Network {
    pools: Pools,
    /// Records the stages of the first connection.
    pub(super) trace: ConnectTrace,
}

impl Network {
    /// Fails, before anything is dialled, on a certificate file or a proxy that cannot be used.
    /// `resolver` checks every URL, and looks up every name that is dialled without a proxy.
    pub(crate) async fn new(
        remote: &Remote,
        resolver: CheckedResolver,
        connect_timeout: Duration,
        secrets: &Secrets,
    ) -> Result<Self> {
        let local = is_loopback(&remote.url) && remote.url.scheme() == "http";
        let reads_files = remote.client_cert.is_some()
            || matches!(remote.verify, Verify::Bundle(_) | Verify::SystemAnd(_));
        let (remote, shared) = (remote.clone(), secrets.clone());
        let prepare = move || {
            let proxies = Proxies::new(&remote.proxy, &shared);
            proxies.route(&remote.url)?;
            Ok(Pools::new(resolver, tls::config(&remote)?, proxies, connect_timeout))
        };
        let pools = if local && !reads_files {
            prepare()
        } else {
            tokio::task::spawn_blocking(prepare).await.unwrap_or_else(|_| {
                Err(Error::new(ErrorKind::Unavailable, "setting up TLS was interrupted"))
            })
        };
        let pools = pools.map_err(|error| error.redact(secrets))?;
        Ok(Self { pools, trace: ConnectTrace::default() })
    }

    pub(crate) fn resolver(&self) -> &CheckedResolver {
        &self.pools.resolver
    }

    async fn checked_exchange(&self, request: &Request) -> Result<Response> {
        let resolver = self.resolver();
        resolver.check(&request.url).await?;
        let response = self.exchange(request).await;
        response.map_err(|error| resolver.take_refusal(&request.url).unwrap_or(error))
    }

    async fn exchange(&self, request: &Request) -> Result<Response> {
        // Yielding lets the I/O driver notice connections that the server has closed. A host that
        // kept the runtime busy since its last call would otherwise write to one of them.
        tokio::task::yield_now().await;
        let mut tries = 0;
        loop {
            tries += 1;
            let pool = self.pools.get(&request.url)?;
            self.trace.describe(ConnectStage::Tls, || route(request, &pool));
            let error = match pool.client.execute(outgoing(request, &self.trace)?).await {
                Ok(response) => return self.incoming(request, &pool, response),
                Err(error) => error,
            };
            let failure = errors::SendError::new(error);
            if failure.proves_unread() {
                request.mark_not_run();
            }
            let unsent =
                request.body.as_ref().is_none_or(|body| body.end_attempt() == Delivery::NotSent);
            if !unsent || tries == MAX_TRIES || !failure.is_worth_a_new_connection() {
                if unsent && (failure.is_tls() || pool.proxy.is_some()) {
                    self.trace.enter(ConnectStage::Tls);
                }
                return Err(failure.describe(request, pool.proxy.as_deref(), unsent));
            }
            self.pools.discard(&request.url);
        }
    }

    fn incoming(
        &self,
        request: &Request,
        pool: &PooledClient,
        mut response: reqwest::Response,
    ) -> Result<Response> {
        self.trace.advance(ConnectStage::Address, ConnectStage::Negotiation);
        if response.version() == http::Version::HTTP_2 {
            self.pools.note_multiplexed(&request.url);
        }
        let (status, proxy) = (response.status(), pool.proxy.clone());
        if let Some(proxy) = proxy.as_ref().filter(|_| is_proxy_challenge(&response)) {
            request.mark_not_run();
            self.trace.enter(ConnectStage::Tls);
            return Err(errors::proxy_login(proxy));
        }
        let headers = std::mem::take(response.headers_mut());
        let body = response.bytes_stream().map(|chunk| chunk.map_err(errors::broken_body)).boxed();
        Ok(Response { status, headers, body, proxy })
    }
}

impl Exchange for Network {
    fn send<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Result<Response>> {
        Box::pin(self.checked_exchange(request))
    }
}

/// tinyproxy answers a wrong password with 401, as if it were the server.
fn is_proxy_challenge(response: &reqwest::Response) -> bool {
    let challenge = response.headers().get(http::header::WWW_AUTHENTICATE);
    let from_tinyproxy = challenge.is_some_and(|it| it == r#"Basic realm="Tinyproxy""#);
    response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED
        || response.status() == StatusCode::UNAUTHORIZED && from_tinyproxy
}

fn route(request: &Request, pool: &PooledClient) -> String {
    let security = if request.url.scheme() == "https" { "encrypted" } else { "not encrypted" };
    match &pool.proxy {
        Some(proxy) => format!("{security}, through the proxy {proxy}"),
        None => format!("{security}, no proxy"),
    }
}

fn outgoing(request: &Request, trace: &ConnectTrace) -> Result<reqwest::Request> {
    let mut outgoing = reqwest::Request::new(request.method.clone(), request.url.clone());
    *outgoing.headers_mut() = request.headers.clone();
    if let Some(payload) = &request.body {
        let attempt = payload.attempt().ok_or_else(|| Error::new(ErrorKind::Closed, WITHDRAWN))?;
        *outgoing.body_mut() = Some(reqwest::Body::wrap(AttemptBody(Some(attempt), trace.clone())));
    }
    Ok(outgoing)
}

const WITHDRAWN: &str = "the request was withdrawn";

/// A body that is taken only when a connection is ready to write it.
struct AttemptBody(Option<SendAttempt>, ConnectTrace);

impl http_body::Body for AttemptBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        self.1.advance(ConnectStage::Address, ConnectStage::Negotiation);
        let take = |attempt: SendAttempt| attempt.take().ok_or_else(|| io::Error::other(WITHDRAWN));
        Poll::Ready(self.0.take().map(|attempt| take(attempt).map(Frame::data)))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.as_ref().map_or(0, SendAttempt::len) as u64)
    }
}
