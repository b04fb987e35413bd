//! Checks each requested URL, and each address that is dialled, against an [`AddressPolicy`].

use std::io;
use std::net::SocketAddr;

use parking_lot::Mutex;
use tokio::sync::OnceCell;
use url::Url;

use super::policy::{AddressPolicy, Blocked, Zone};
use crate::config::Remote;
use crate::error::{Error, ErrorKind, Result};

/// What the requests are for, which decides how a refusal is worded.
#[derive(Clone, Copy)]
pub(crate) enum RequestPurpose {
    /// MCP itself, where only a redirect leads away from the entry's URL.
    Mcp,
    #[cfg(feature = "oauth")]
    Login,
}

pub(crate) struct CheckedResolver {
    policy: AddressPolicy,
    purpose: RequestPurpose,
    /// The server's own zone, looked up only if it matters.
    server_zone: OnceCell<Zone>,
    /// The host whose look-up was last refused, and its zone. The HTTP client reports only that
    /// the look-up failed.
    refused: Mutex<Option<(String, Zone)>>,
}

impl CheckedResolver {
    /// `also_allowed` is a host that is exempt besides those in `oauth.allow_hosts`.
    pub(crate) fn new(
        remote: &Remote,
        also_allowed: Option<&str>,
        purpose: RequestPurpose,
    ) -> Self {
        let configured = remote.oauth.iter().flat_map(|it| it.allow_hosts.clone());
        let allowed_hosts = configured.chain(also_allowed.map(str::to_owned)).collect();
        let policy = AddressPolicy { server: remote.url.clone(), allowed_hosts };
        Self { policy, purpose, server_zone: OnceCell::new(), refused: Mutex::default() }
    }

    /// Checks what can be known of a URL before it is dialled.
    pub(crate) async fn check(&self, url: &Url) -> Result<()> {
        if self.policy.is_server_origin(url) {
            return Ok(());
        }
        // An https name is checked later, in `resolve`, by the very addresses that are dialled.
        let is_judged_later = url.scheme() != "http" && Zone::of_literal(url).is_none();
        let target = if is_judged_later { Zone::Public } else { zone_of(url).await };
        let server_zone = if target == Zone::Public { target } else { self.server_zone().await };
        let host = url.host_str().unwrap_or_default();
        self.policy.check(url, target, server_zone).map_err(|reason| self.error(host, reason))
    }

    /// The addresses of `host` that may be dialled.
    pub(crate) async fn resolve(&self, host: &str) -> io::Result<Vec<SocketAddr>> {
        let mut addresses = look_up(host).await?;
        let is_public = |address: &SocketAddr| Zone::of(address.ip()) == Zone::Public;
        if self.policy.is_configured(host) || addresses.iter().all(is_public) {
            return Ok(addresses);
        }
        let (zone, server_zone) = (zone_of_all(&addresses), self.server_zone().await);
        addresses.retain(|address| server_zone.may_reach(Zone::of(address.ip())));
        if addresses.is_empty() {
            *self.refused.lock() = Some((host.to_owned(), zone));
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(addresses)
    }

    /// Why a request to `url` failed, if [`resolve`](Self::resolve) has just refused its host.
    pub(crate) fn take_refusal(&self, url: &Url) -> Option<Error> {
        let refused = self.refused.lock().take_if(|(host, _)| url.host_str() == Some(host));
        refused.map(|(host, zone)| self.error(&host, Blocked::Internal(zone)))
    }

    async fn server_zone(&self) -> Zone {
        *self.server_zone.get_or_init(|| zone_of(&self.policy.server)).await
    }

    fn error(&self, host: &str, reason: Blocked) -> Error {
        let (subject, hint) = match self.purpose {
            RequestPurpose::Mcp => {
                ("redirect", "if you trust that host, set `url` to it".to_owned())
            }
            #[cfg(feature = "oauth")]
            RequestPurpose::Login => {
                ("login", format!("if you trust that host, add \"{host}\" to `oauth.allow_hosts`"))
            }
        };
        let leads_to = |place: &str| {
            Error::new(ErrorKind::Protocol, format!("its {subject} leads to {place}")).permanent()
        };
        let cause = match reason {
            Blocked::NotWeb => return leads_to("a URL that is not http or https"),
            Blocked::NotEncrypted => "without https".to_owned(),
            Blocked::Internal(zone) => format!("at a {} address", zone.name()),
        };
        leads_to(&format!("`{host}`, {cause}")).with_hint(hint)
    }
}

/// Socket addresses, because a link-local IPv6 address is of no use without its scope.
async fn look_up(host: &str) -> io::Result<Vec<SocketAddr>> {
    Ok(tokio::net::lookup_host((host, 0)).await?.collect())
}

fn zone_of_all(addresses: &[SocketAddr]) -> Zone {
    Zone::of_all(&Vec::from_iter(addresses.iter().map(SocketAddr::ip)))
}

/// A name that cannot be looked up counts as public, which is the zone with the fewest rights.
async fn zone_of(url: &Url) -> Zone {
    match Zone::of_literal(url) {
        Some(zone) => zone,
        None => zone_of_all(&look_up(url.host_str().unwrap_or_default()).await.unwrap_or_default()),
    }
}
