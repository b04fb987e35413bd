//! The hosts that are reached without a proxy: `NO_PROXY`, and the system's lists of exceptions.

use std::net::IpAddr;

use ipnet::IpNet;
use url::{Host, Url};

pub(super) struct Bypass(Vec<BypassRule>);

struct BypassRule {
    hosts: Hosts,
    port: Option<u16>,
}

enum Hosts {
    /// A name and everything under it.
    Domain(String),
    Network(IpNet),
    /// A name or address with `*` in it, such as `*`, `10.*` or `build-*.corp`.
    Pattern(globset::GlobMatcher),
    /// Names without a dot, which Windows writes as `<local>`.
    Undotted,
}

impl Bypass {
    /// An entry that means nothing matches nothing.
    pub(super) fn parse(list: &str) -> Self {
        let list = list.to_ascii_lowercase();
        let entries = list.split(|c: char| c == ',' || c == ';' || c.is_whitespace());
        Self(entries.filter_map(BypassRule::parse).collect())
    }

    pub(super) fn covers(&self, url: &Url) -> bool {
        let address = match url.host() {
            Some(Host::Ipv4(address)) => Some(IpAddr::from(address)),
            Some(Host::Ipv6(address)) => Some(address.to_canonical()),
            Some(Host::Domain(_)) | None => None,
        };
        let name = url.host_str().unwrap_or_default().trim_end_matches('.');
        let on_port =
            |rule: &&BypassRule| rule.port.is_none() || rule.port == url.port_or_known_default();
        self.0.iter().filter(on_port).any(|rule| match &rule.hosts {
            Hosts::Domain(domain) => name
                .strip_suffix(domain)
                .is_some_and(|rest| address.is_none() && (rest.is_empty() || rest.ends_with('.'))),
            Hosts::Network(network) => address.is_some_and(|address| network.contains(&address)),
            Hosts::Pattern(pattern) => pattern.is_match(name),
            Hosts::Undotted => address.is_none() && !name.contains('.'),
        })
    }
}

impl BypassRule {
    fn parse(entry: &str) -> Option<Self> {
        let entry = entry.split_once("://").map_or(entry, |(_, rest)| rest).trim_end_matches('/');
        let (host, port) = match entry.rsplit_once(':') {
            Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
                (host, Some(port.parse().ok()?))
            }
            _ => (entry, None),
        };
        let host = host.replace(['[', ']'], "");
        let domain = host.trim_start_matches("*.").trim_matches('.');
        let hosts = match network(&host) {
            Some(network) => Hosts::Network(network),
            None if domain.is_empty() => return None,
            None if domain == "<local>" => Hosts::Undotted,
            None if domain.contains('*') => {
                Hosts::Pattern(globset::Glob::new(&host).ok()?.compile_matcher())
            }
            None => Hosts::Domain(domain.to_owned()),
        };
        Some(Self { hosts, port })
    }
}

/// An address or a range. macOS leaves out a range's trailing zeros, as in `169.254/16`.
fn network(text: &str) -> Option<IpNet> {
    let Some((address, bits)) = text.split_once('/') else {
        return text.parse::<IpAddr>().ok().map(IpNet::from);
    };
    let missing =
        if address.contains(':') { 0 } else { 4_usize.saturating_sub(address.split('.').count()) };
    format!("{address}{}/{bits}", ".0".repeat(missing)).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_covers_its_hosts_and_no_others() {
        for (list, covered, not_covered) in [
            ("a.test", "A.test", "ba.test"),
            ("x, .a.test", "b.a.test.", "a.test.b"),
            ("*.A.test", "a.test", "aa.test"),
            ("a.test:8443", "b.a.test:8443", "a.test"),
            ("a.test:443", "a.test", "a.test:444"),
            ("https://a.test/", "a.test", "b.test"),
            ("192.0.2.7", "192.0.2.7:99", "192.0.2.70"),
            ("192.0.2.0/25", "[::ffff:192.0.2.127]", "192.0.2.128"),
            ("198.51/16", "198.51.100.1", "198.52.0.1"),
            ("2001:db8::1", "[2001:db8::1]", "[2001:db8::2]"),
            ("[2001:db8::1]:8443", "[2001:db8::1]:8443", "[2001:db8::1]"),
            ("2001:db8::/32", "[2001:db8:5::1]", "[2001:db9::1]"),
            ("192.0.*;<local>", "192.0.2.1", "192.1.2.1"),
            ("192.0.*;<local>", "intranet", "intranet.test"),
            ("*:8443", "a.test:8443", "a.test"),
            (",, . a:b 2.7 a.test", "a.test", "192.0.2.7"),
        ] {
            let covers =
                |host| Bypass::parse(list).covers(&Url::parse(&format!("https://{host}")).unwrap());
            assert!(covers(covered), "{list} covers {covered}");
            assert!(!covers(not_covered), "{list} does not cover {not_covered}");
        }
        assert!(Bypass::parse("*").covers(&Url::parse("http://[2001:db8::1]").unwrap()));
    }
}
