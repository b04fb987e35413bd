//! Holds every hop of a login's requests, and every address that it dials, to the [`Guard`].

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use url::{Origin, Url};

use super::guard::{Guard, Objection, Zone};
use super::violation;
use crate::error::{Error, Result};
use crate::transport::http::{Exchange, Lookup, Network, Request, Response, shown};

/// The hops of one request.
pub(super) struct Hops {
    pub(super) network: Arc<Network>,
    pub(super) warden: Arc<Warden>,
    /// The only origin that may see the request.
    pub(super) confined: Option<Origin>,
}

impl Exchange for Hops {
    fn send<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Result<Response>> {
        Box::pin(async move {
            if self.confined.as_ref().is_some_and(|origin| *origin != request.url.origin()) {
                let to = shown(&request.url);
                return Err(violation(format!(
                    "its authorization server redirects credentials to another origin, {to}"
                )));
            }
            self.warden.vet(&request.url).await?;
            let response = self.network.send(request).await;
            response.map_err(|error| self.warden.refusal.lock().take().unwrap_or(error))
        })
    }
}

/// Gives the [`Guard`] the addresses that it needs.
pub(super) struct Warden {
    guard: Guard,
    /// The server's own zone, looked up only if it matters.
    home: OnceCell<Zone>,
    /// Why the last look-up was refused. The HTTP client keeps only an error's words.
    refusal: Mutex<Option<Error>>,
}

impl Warden {
    pub(super) fn new(guard: Guard) -> Self {
        Self { guard, home: OnceCell::new(), refusal: Mutex::default() }
    }

    pub(super) async fn vet(&self, url: &Url) -> Result<()> {
        // An https name is judged when it is dialled, by the very addresses that are dialled.
        let is_judged_later = url.scheme() != "http" && Zone::written(url).is_none();
        let target = if is_judged_later { Zone::Public } else { zone_of(url).await };
        let home = if target == Zone::Public { target } else { self.home().await };
        let host = url.host_str().unwrap_or_default();
        self.guard.judge(url, target, home).map_err(|objection| refusal(host, objection))
    }

    async fn home(&self) -> Zone {
        *self.home.get_or_init(|| zone_of(&self.guard.server)).await
    }
}

impl Lookup for Warden {
    fn addresses<'a>(&'a self, host: &'a str) -> BoxFuture<'a, io::Result<Vec<IpAddr>>> {
        Box::pin(async move {
            let mut addresses = look_up(host).await?;
            let is_public = |address: &IpAddr| Zone::of(*address) == Zone::Public;
            if self.guard.knows(host) || addresses.iter().all(is_public) {
                return Ok(addresses);
            }
            let (zone, home) = (Zone::of_all(&addresses), self.home().await);
            addresses.retain(|address| home.may_reach(Zone::of(*address)));
            if addresses.is_empty() {
                *self.refusal.lock() = Some(refusal(host, Objection::Inside(zone)));
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            Ok(addresses)
        })
    }
}

async fn look_up(host: &str) -> io::Result<Vec<IpAddr>> {
    Ok(tokio::net::lookup_host((host, 0)).await?.map(|address| address.ip()).collect())
}

/// A name that cannot be looked up counts as public, which earns it nothing.
async fn zone_of(url: &Url) -> Zone {
    match Zone::written(url) {
        Some(zone) => zone,
        None => {
            Zone::of_all(&look_up(url.host_str().unwrap_or_default()).await.unwrap_or_default())
        }
    }
}

fn refusal(host: &str, objection: Objection) -> Error {
    let cause = match objection {
        Objection::NotWeb => {
            return violation("its login leads to a URL that is not http or https");
        }
        Objection::NotEncrypted => "without https".to_owned(),
        Objection::Inside(zone) => format!("at a {} address", zone.name()),
    };
    violation(format!("its login leads to `{host}`, {cause}"))
        .with_hint(format!("if you trust that host, add \"{host}\" to `oauth.allow_hosts`"))
}
