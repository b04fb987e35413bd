//! A pool of connections for each origin, kept only while it is in use.
//!
//! A request written to a connection just as the server closes it has an unknown outcome, and no
//! client can mend that afterwards. So we let go of an idle connection before servers do.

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
const KEEP_HTTP1: Duration = Duration::from_secs(4);

/// HTTP/2 says which requests a closing connection did not read, so there is no race to avoid.
/// Load balancers forget a silent connection after a minute.
const KEEP_HTTP2: Duration = Duration::from_secs(50);

/// Quiet time on an HTTP/2 connection with open streams before it is pinged. When the server behind
/// it dies, nginx 1.22 can hold back a stream's reset until our next frame.
const PING_AFTER: Duration = Duration::from_secs(10);

/// Generous, because a ping may queue behind an upload, and giving up cuts off every call.
const PING_PATIENCE: Duration = Duration::from_secs(60);

/// Redirects can lead to any number of origins; the oldest makes room.
const MAX_ORIGINS: usize = 8;

struct Resolver(Arc<CheckedResolver>);

impl dns::Resolve for Resolver {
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
    lanes: Arc<Mutex<Vec<Lane>>>,
}

#[derive(Clone)]
pub(super) struct Pool {
    pub(super) client: reqwest::Client,
    /// The proxy that it goes through, as it may be shown.
    pub(super) proxy: Option<Arc<str>>,
}

/// What we have and know for one origin.
struct Lane {
    origin: Origin,
    keep: Duration,
    last_used: Instant,
    /// The pool, and the task that drops it once it is idle. Dropping the set aborts that task.
    open: Option<(Pool, JoinSet<()>)>,
}

impl Pools {
    pub(super) fn new(
        resolver: CheckedResolver,
        tls: rustls::ClientConfig,
        proxies: Proxies,
        connect_timeout: Duration,
    ) -> Self {
        Self { resolver: Arc::new(resolver), tls, proxies, connect_timeout, lanes: Arc::default() }
    }

    pub(super) fn get(&self, url: &Url) -> Result<Pool> {
        let (origin, now) = (url.origin(), Instant::now());
        let mut lanes = self.lanes.lock();
        let index = lanes.iter().position(|lane| lane.origin == origin).unwrap_or_else(|| {
            if lanes.len() == MAX_ORIGINS {
                lanes.remove(0);
            }
            lanes.push(Lane { origin, keep: KEEP_HTTP1, last_used: now, open: None });
            lanes.len() - 1
        });
        let lane = &mut lanes[index];
        lane.last_used = now;
        if let Some((pool, _)) = &lane.open {
            return Ok(pool.clone());
        }
        let pool = self.build(url, lane.keep)?;
        let mut task = JoinSet::new();
        task.spawn(sweep(Arc::downgrade(&self.lanes), lane.origin.clone(), lane.keep));
        lane.open = Some((pool.clone(), task));
        Ok(pool)
    }

    /// Lets go of an origin's idle connections. Responses that are being read go on.
    pub(super) fn discard(&self, url: &Url) {
        self.update(url, |lane| lane.open = None);
    }

    /// Lets an origin's next pool keep its connection for longer.
    pub(super) fn note_multiplexed(&self, url: &Url) {
        self.update(url, |lane| lane.keep = KEEP_HTTP2);
    }

    fn update(&self, url: &Url, change: impl FnOnce(&mut Lane)) {
        let origin = url.origin();
        if let Some(lane) = self.lanes.lock().iter_mut().find(|lane| lane.origin == origin) {
            change(lane);
        }
    }

    fn build(&self, url: &Url, keep: Duration) -> Result<Pool> {
        let route = self.proxies.route(url)?;
        let mut builder = reqwest::Client::builder()
            .tls_backend_preconfigured(self.tls.clone())
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(self.connect_timeout)
            .pool_idle_timeout(keep)
            .http2_keep_alive_interval(PING_AFTER)
            .http2_keep_alive_timeout(PING_PATIENCE)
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
            builder = builder.dns_resolver(Arc::new(Resolver(Arc::clone(&self.resolver))));
        }
        let client = builder.build().map_err(|error| {
            Error::new(ErrorKind::Unavailable, format!("could not set up HTTP: {error}"))
        })?;
        Ok(Pool { client, proxy: route.map(|route| Arc::clone(&route.name)) })
    }
}

/// Drops an unused pool, and with it reqwest's timer, which would otherwise tick for ever.
async fn sweep(lanes: Weak<Mutex<Vec<Lane>>>, origin: Origin, keep: Duration) {
    let mut due = Instant::now() + keep;
    loop {
        sleep_until(due).await;
        let Some(lanes) = lanes.upgrade() else { return };
        let mut lanes = lanes.lock();
        let Some(lane) = lanes.iter_mut().find(|lane| lane.origin == origin) else { return };
        due = lane.last_used + keep;
        if due <= Instant::now() {
            lane.open = None;
            return;
        }
    }
}
