//! Which URLs a server may send us to. Without these rules a redirect or a login could aim our
//! requests at hosts that only this machine can reach (SSRF). Nothing here does any I/O.

use std::net::{IpAddr, Ipv4Addr};

use url::{Host, Url};

use crate::transport::http::exchange::is_loopback;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Zone {
    Public,
    Private,
    Loopback,
    /// Link-local, multicast and reserved addresses, which include clouds' metadata services.
    LinkLocal,
}

impl Zone {
    pub(super) fn of(address: IpAddr) -> Self {
        let address = match address.to_canonical() {
            IpAddr::V4(address) => return Self::of_v4(address),
            IpAddr::V6(address) => address,
        };
        let inner =
            |high, low| Self::of_v4(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)));
        match address.segments() {
            [0, 0, 0, 0, 0, 0, 0, 0 | 1] => Self::Loopback,
            // IPv4 inside IPv6: the old compatible form, NAT64 and 6to4.
            [0, 0, 0, 0, 0, 0, high, low]
            | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
            | [0x2002, high, low, ..] => inner(high, low),
            [0xfe80..=0xfebf | 0xff00..=0xffff, ..] | [0xfd00, 0xec2, ..] => Self::LinkLocal,
            [0xfc00..=0xfdff | 0xfec0..=0xfeff, ..] | [0x64, 0xff9b, 1, ..] => Self::Private,
            _ => Self::Public,
        }
    }

    fn of_v4(address: Ipv4Addr) -> Self {
        match address.octets() {
            [0 | 127, ..] => Self::Loopback,
            [169, 254, ..] | [100, 100, 100, 200] | [192, 0, 0, _] | [224..=255, ..] => {
                Self::LinkLocal
            }
            [10, ..] | [172, 16..=31, ..] | [192, 168, ..] | [100, 64..=127, ..] => Self::Private,
            _ => Self::Public,
        }
    }

    /// The zone of an IP literal or `localhost`. `None` for a name that needs a DNS look-up.
    pub(super) fn of_literal(url: &Url) -> Option<Self> {
        match url.host()? {
            Host::Ipv4(address) => Some(Self::of(address.into())),
            Host::Ipv6(address) => Some(Self::of(address.into())),
            Host::Domain(_) => is_loopback(url).then_some(Self::Loopback),
        }
    }

    /// The zone of a name. One public address makes it public.
    pub(super) fn of_all(addresses: &[IpAddr]) -> Self {
        let has = |zone: &Self| addresses.iter().any(|address| Self::of(*address) == *zone);
        let zones = [Self::Public, Self::Private, Self::Loopback, Self::LinkLocal];
        zones.into_iter().find(has).unwrap_or(Self::Public)
    }

    /// Whether a server in this zone may send us to `target`.
    pub(super) fn may_reach(self, target: Self) -> bool {
        target == Self::Public
            || target == self
            || (self, target) == (Self::Loopback, Self::Private)
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Public => "public",
            Self::Private => "private",
            Self::Loopback => "loopback",
            Self::LinkLocal => "link-local or reserved",
        }
    }
}

/// Why a URL is refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Blocked {
    NotWeb,
    NotEncrypted,
    Internal(Zone),
}

pub(super) struct AddressPolicy {
    /// The entry's URL.
    pub(super) server: Url,
    /// Hosts or `*.domain`s that the user has exempted.
    pub(super) allowed_hosts: Vec<String>,
}

impl AddressPolicy {
    pub(super) fn is_server_origin(&self, url: &Url) -> bool {
        url.origin() == self.server.origin()
    }

    /// Whether the user has named this host, in `url` or in `allow_hosts`.
    pub(super) fn is_configured(&self, host: &str) -> bool {
        self.server.host_str() == Some(host) || self.allows(host)
    }

    fn allows(&self, host: &str) -> bool {
        let plain = |name: &str| name.trim_matches(['[', ']', '.']).to_ascii_lowercase();
        let host = plain(host);
        self.allowed_hosts.iter().map(|entry| plain(entry)).any(|entry| {
            let suffix = entry.strip_prefix('*').filter(|suffix| suffix.starts_with('.'));
            suffix.map_or(entry == host, |suffix| host.ends_with(suffix))
        })
    }

    /// Checks `url`, which is in the zone `target`, for a server in `server_zone`.
    pub(super) fn check(&self, url: &Url, target: Zone, server_zone: Zone) -> Result<(), Blocked> {
        let (Some(host), "http" | "https") = (url.host_str(), url.scheme()) else {
            return Err(Blocked::NotWeb);
        };
        if self.allows(host) || self.is_server_origin(url) {
            return Ok(());
        }
        if !self.is_configured(host) && !server_zone.may_reach(target) {
            return Err(Blocked::Internal(target));
        }
        // DNS rebinding can make an https server's name look private for one look-up. That is
        // harmless as long as the target has to show a certificate, so plain http needs more proof.
        let is_surely_local =
            self.server.scheme() == "http" || Zone::of_literal(&self.server).is_some();
        let beside_plain_server = self.server.scheme() == "http" && self.is_configured(host);
        let may_be_plain = beside_plain_server || is_surely_local && target != Zone::Public;
        if url.scheme() == "https" || may_be_plain { Ok(()) } else { Err(Blocked::NotEncrypted) }
    }
}

#[cfg(test)]
mod tests {
    use super::Blocked::{Internal, NotEncrypted, NotWeb};
    use super::Zone::{LinkLocal, Loopback, Private, Public};
    use super::*;

    fn policy(server: &str, allowed: &[&str]) -> AddressPolicy {
        let allowed_hosts = allowed.iter().map(|host| (*host).to_owned()).collect();
        AddressPolicy { server: server.parse().unwrap(), allowed_hosts }
    }

    /// Takes every name for public.
    fn check(policy: &AddressPolicy, url: &str) -> Result<(), Blocked> {
        let (url, zone) = (url.parse().unwrap(), |url| Zone::of_literal(url).unwrap_or(Public));
        policy.check(&url, zone(&url), zone(&policy.server))
    }

    #[test]
    fn a_public_server_cannot_send_us_inside_in_any_spelling() {
        let policy = policy("https://mcp.example/mcp", &[]);
        for (zone, hosts) in [
            (Loopback, "localhost a.localhost. 127.1 0x7f000001 0177.0.0.1 2130706433 0.0.0.0"),
            (Loopback, "[::1] [::] [::ffff:127.0.0.1] [::127.0.0.1] [2002:7f00:1::]"),
            (Private, "10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 100.64.0.1 012.0.0.1"),
            (Private, "[fc00::1] [fd12::1] [::ffff:10.0.0.1] [64:ff9b::10.0.0.1]"),
            (LinkLocal, "169.254.0.1 0xa9fe0001 [fe80::1] [::ffff:169.254.0.1] 224.0.0.1"),
        ] {
            for host in hosts.split(' ') {
                assert_eq!(
                    check(&policy, &format!("https://{host}/")),
                    Err(Internal(zone)),
                    "{host}"
                );
            }
        }
        for host in ["as.example", "172.32.0.1", "203.0.113.7", "[2001:db8::1]"] {
            assert_eq!(check(&policy, &format!("https://{host}/")), Ok(()), "{host}");
        }
    }

    #[test]
    fn plain_http_is_for_where_the_server_itself_is() {
        for (server, url, verdict) in [
            ("https://mcp.example", "http://as.example", Err(NotEncrypted)),
            ("https://mcp.example", "http://mcp.example", Err(NotEncrypted)),
            ("http://mcp.example", "http://mcp.example:81", Ok(())),
            ("http://mcp.example", "http://as.example", Err(NotEncrypted)),
            ("http://localhost:1", "http://127.0.0.1:2", Ok(())),
            ("http://localhost:1", "http://10.0.0.1", Ok(())),
            ("http://localhost:1", "http://as.example", Err(NotEncrypted)),
            ("http://localhost:1", "http://169.254.0.1", Err(Internal(LinkLocal))),
            ("https://10.0.0.1", "http://10.0.0.2", Ok(())),
            ("https://10.0.0.1", "https://localhost", Err(Internal(Loopback))),
            ("http://localhost:1", "file:///etc/hosts", Err(NotWeb)),
            ("http://localhost:1", "javascript:alert(1)", Err(NotWeb)),
        ] {
            assert_eq!(check(&policy(server, &[]), url), verdict, "{server} to {url}");
        }
    }

    #[test]
    fn a_name_that_only_resolves_privately_earns_no_plain_http() {
        let policy = policy("https://mcp.corp", &[]);
        let check = |url: &str| policy.check(&url.parse().unwrap(), Private, Private);
        assert_eq!(check("https://as.corp"), Ok(()));
        assert_eq!(check("http://as.corp"), Err(NotEncrypted));
        assert_eq!(Zone::of_all(&[[10, 0, 0, 1].into(), [203, 0, 113, 7].into()]), Public);
    }

    #[test]
    fn allowed_hosts_are_exempt_and_no_others() {
        let policy = policy("https://mcp.example", &["10.0.0.1", "*.Corp", "fd12::1"]);
        for url in ["http://10.0.0.1:8", "http://sso.corp", "https://[fd12::1]"] {
            assert_eq!(check(&policy, url), Ok(()), "{url}");
        }
        for url in ["https://10.0.0.2", "http://notcorp", "ftp://sso.corp"] {
            assert!(check(&policy, url).is_err(), "{url}");
        }
    }
}
