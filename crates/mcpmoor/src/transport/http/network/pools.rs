//! A pool of connections for each origin, kept only while it is in use.
//!
//! A request written to a connection just as the server closes it has an unknown outcome. So we
//! close an idle connection before servers do.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::dns;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use url::{Origin, Url};

use super::proxy::Proxies;
use crate::error::{Error, ErrorKind, Result};
use crate::transport::http::address::CheckedResolver;

/// Node, uvicorn and Apache close an idle connection after five seconds.
const HTTP1_IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// HTTP/2 says which requests a closing connection did not read, so there is no race to avoid.
/// Load balancers forget a silent connection after a minute.
const HTTP2_IDLE_TIMEOUT: Duration = Duration::from_secs(50);

/// Quiet time on an HTTP/2 connection with open streams before it is pinged. When the server behind
/// it dies, nginx 1.22 can hold back a stream's reset until our next frame.
const PING_INTERVAL: Duration = Duration::from_secs(10);

/// Generous, because a ping may queue behind an upload, and giving up cuts off every call.
const PING_TIMEOUT: Duration = Duration::from_secs(60);

/// Redirects can lead to any number of origins; the oldest makes room.
const MAX_ORIGINS: usize = 8;

struct DnsAdapter(Arc<CheckedResolver>);

impl dns::Resolve for DnsAdapter {
    fn resolve(&self, name: dns::Name) -> dns::Resolving {
        let resolver = Arc::clone(&self.0);
        Box::pin(async move {
            let addresses = resolver.resolve(name.as_str()).await?.into_iter();
            Ok(Box::new(addresses) as dns::Addrs)
        })
    }
}

pub(super) struct Pools {
    pub(super) resolver: Arc<CheckedResolver>,
    tls: rustls::ClientConfig,
    proxies: Proxies,
    connect_timeout: Duration,
    origins: Arc<Mutex<Vec<OriginPool>>>,
}

#[derive(Clone)]
pub(super) struct PooledClient {
    pub(super) client: reqwest::Client,
    /// The proxy that it goes through, as it may be shown.
    pub(super) proxy: Option<Arc<str>>,
}

/// One origin's pool, and the settings that outlast it.
struct OriginPool {
    origin: Origin,
    max_idle: Duration,
    last_used: Instant,
    /// The pool, and the task that drops it once it is idle. Dropping the set aborts that task.
    open: Option<(PooledClient, JoinSet<()>)>,
}

impl Pools {
    pub(super) fn new(
        resolver: CheckedResolver,
        tls: rustls::ClientConfig,
        proxies: Proxies,
        connect_timeout: Duration,
    ) -> Self {
        Self {
            resolver: Arc::new(resolver),
            tls,
            proxies,
            connect_timeout,
            origins: Arc::default(),
        }
    }

    pub(super) fn get(&self, url: &Url) -> Result<PooledClient> {
        let (origin, now) = (url.origin(), Instant::now());
        let mut origins = self.origins.lock();
        let index = origins.iter().position(|entry| entry.origin == origin).unwrap_or_else(|| {
            if origins.len() == MAX_ORIGINS {
                origins.remove(0);
            }
            origins.push(OriginPool {
                origin,
                max_idle: HTTP1_IDLE_TIMEOUT,
                last_used: now,
                open: None,
            });
            origins.len() - 1
        });
        let entry = &mut origins[index];
        entry.last_used = now;
        if let Some((pool, _)) = &entry.open {
            return Ok(pool.clone());
        }
        let pool = self.build(url, entry.max_idle)?;
        let mut task = JoinSet::new();
        task.spawn(expire(Arc::downgrade(&self.origins), entry.origin.clone(), entry.max_idle));
        entry.open = Some((pool.clone(), task));
        Ok(pool)
    }

    /// Lets go of an origin's idle connections. Responses that are being read go on.
    pub(super) fn discard(&self, url: &Url) {
        self.update(url, |entry| entry.open = None);
    }

    /// Lets an origin's next pool keep its connection for longer.
    pub(super) fn note_multiplexed(&self, url: &Url) {
        self.update(url, |entry| entry.max_idle = HTTP2_IDLE_TIMEOUT);
    }

    fn update(&self, url: &Url, change: impl FnOnce(&mut OriginPool)) {
        let origin = url.origin();
        if let Some(entry) = self.origins.lock().iter_mut().find(|entry| entry.origin == origin) {
            change(entry);
        }
    }

    fn build(&self, url: &Url, max_idle: Duration) -> Result<PooledClient> {
        let route = self.proxies.route(url)?;
        let mut builder = reqwest::Client::builder()
            .tls_backend_preconfigured(self.tls.clone())
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(self.connect_timeout)
            .pool_idle_timeout(max_idle)
            .http2_keep_alive_interval(PING_INTERVAL)
            .http2_keep_alive_timeout(PING_TIMEOUT)
            // A host may have turned these features on, and their output has no cap.
            .no_gzip()
            .no_deflate()
            .no_brotli()
            .no_zstd()
            .no_proxy();
        if let Some(route) = route {
            builder = builder.proxy(route.proxy.clone());
            // A proxy that reads our requests may close after each response without saying so, as
            // tinyproxy does, and the next request would race with that.
            if url.scheme() == "http" && route.name.starts_with("http") {
                builder = builder.pool_max_idle_per_host(0);
            }
        } else {
            builder = builder.dns_resolver(Arc::new(DnsAdapter(Arc::clone(&self.resolver))));
        }
        let client = builder.build().map_err(|error| {
            Error::new(ErrorKind::Unavailable, format!("could not set up HTTP: {error}"))
        })?;
        Ok(PooledClient { client, proxy: route.map(|route| Arc::clone(&route.name)) })
    }
}

/// Drops an unused pool, and with it reqwest's timer, which would otherwise tick for ever.
async fn expire(origins: Weak<Mutex<Vec<OriginPool>>>, origin: Origin, max_idle: Duration) {
    let mut due = Instant::now() + max_idle;
    loop {
        sleep_until(due).await;
        let Some(origins) = origins.upgrade() else { return };
        let mut origins = origins.lock();
        let Some(entry) = origins.iter_mut().find(|entry| entry.origin == origin) else { return };
        due = entry.last_used + max_idle;
        if due <= Instant::now() {
            entry.open = None;
            return;
        }
    }
}
