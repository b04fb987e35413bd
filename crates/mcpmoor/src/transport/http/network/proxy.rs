//! Which proxy a request goes through. One that is set but unusable is an error, never a reason
//! to connect directly.

use std::sync::{Arc, OnceLock};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use secrecy::ExposeSecret;
use url::{Position, Url};

use super::bypass::Bypass;
use super::system_proxy::{self, SystemProxy};
use crate::config::Proxy;
use crate::error::{Error, ErrorKind, Result};
use crate::redact::Secrets;
use crate::transport::http::exchange::is_loopback;

const SCHEMES: [&str; 6] = ["http", "https", "socks4", "socks4a", "socks5", "socks5h"];

/// The proxies of one connection.
pub(super) enum Proxies {
    Direct,
    /// The entry's own, which every request goes through.
    Named(Result<ProxyRoute>),
    Ambient {
        environment: Box<ProxyRules>,
        /// Read when a request first gets past the environment.
        system: OnceLock<Box<ProxyRules>>,
        secrets: Secrets,
    },
}

pub(super) struct ProxyRoute {
    pub(super) proxy: reqwest::Proxy,
    /// Its address, without credentials.
    pub(super) name: Arc<str>,
}

pub(super) struct ProxyRules {
    http: Option<Result<ProxyRoute>>,
    https: Option<Result<ProxyRoute>>,
    bypass: Bypass,
}

impl Proxies {
    pub(super) fn new(setting: &Proxy, secrets: &Secrets) -> Self {
        match setting {
            Proxy::Direct => Self::Direct,
            Proxy::Named(url) => {
                Self::Named(ProxyRoute::parse("`proxy`", url.expose_secret(), secrets))
            }
            Proxy::Ambient(variables) => {
                let read = |name: &str| variables.get(name).cloned();
                let environment = Box::new(ProxyRules::of_environment(read, secrets));
                Self::Ambient { environment, system: OnceLock::new(), secrets: secrets.clone() }
            }
        }
    }

    pub(super) fn route(&self, url: &Url) -> Result<Option<&ProxyRoute>> {
        let route = match self {
            Self::Direct => None,
            Self::Named(route) => Some(route),
            Self::Ambient { environment, .. }
                if is_loopback(url) || environment.bypass.covers(url) =>
            {
                None
            }
            Self::Ambient { environment, system, secrets } => {
                environment.for_scheme(url).or_else(|| {
                    let read = || Box::new(ProxyRules::of_system(system_proxy::read(), secrets));
                    let system = system.get_or_init(read);
                    system.for_scheme(url).filter(|_| !system.bypass.covers(url))
                })
            }
        };
        route.map(|route| route.as_ref().map_err(Error::clone)).transpose()
    }
}

impl ProxyRules {
    fn of_environment(read: impl Fn(&str) -> Option<String>, secrets: &Secrets) -> Self {
        // Under CGI, `HTTP_PROXY` is whatever a visitor sent in a `Proxy` header.
        let is_trusted = |name: &str| name != "HTTP_PROXY" || read("REQUEST_METHOD").is_none();
        let first = |names: &[&'static str]| {
            let mut set = names.iter().filter(|name| is_trusted(name));
            set.find_map(|name| Some((*name, read(name).filter(|text| !text.trim().is_empty())?)))
        };
        let route = |names| first(names).map(|(name, url)| ProxyRoute::parse(name, &url, secrets));
        Self {
            http: route(&["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"]),
            https: route(&["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"]),
            bypass: Bypass::parse(
                &["no_proxy", "NO_PROXY"].map(&read).map(Option::unwrap_or_default).join(","),
            ),
        }
    }

    fn of_system(system: SystemProxy, secrets: &Secrets) -> Self {
        let route = |url: Option<String>| {
            let url = url.or_else(|| system.socks.clone())?;
            Some(ProxyRoute::parse("the system's settings", &url, secrets))
        };
        let bypass = Bypass::parse(&system.bypass);
        Self { http: route(system.http), https: route(system.https), bypass }
    }

    fn for_scheme(&self, url: &Url) -> Option<&Result<ProxyRoute>> {
        if url.scheme() == "https" { self.https.as_ref() } else { self.http.as_ref() }
    }
}

impl ProxyRoute {
    /// `source` names the setting, for an error.
    fn parse(source: &str, text: &str, secrets: &Secrets) -> Result<Self> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("http", text.trim()));
        // Cut at the last `@` by hand: a password with a stray `/` or `#` makes a URL parser take
        // a part of it for the host.
        let (login, address) = rest.rsplit_once('@').unwrap_or(("", rest));
        let unusable = |problem: &str| {
            let message = format!("the proxy {scheme}://{address} from {source} {problem}");
            Error::new(ErrorKind::Config, message)
                .with_hint("write it as http://host:port or socks5://host:port")
                .permanent()
        };
        // With plain `socks`, the proxy looks names up: behind one, we often cannot.
        let lower = scheme.to_ascii_lowercase();
        let protocol = if lower == "socks" { "socks5h" } else { &lower };
        if !SCHEMES.contains(&protocol) {
            return Err(unusable("is of a kind that we do not speak"));
        }
        let mut url = Url::parse(&format!("{protocol}://{address}"))
            .ok()
            .filter(|url| url.host_str().is_some_and(|host| !host.is_empty()))
            .ok_or_else(|| unusable("is not a valid URL"))?;
        let name = format!("{lower}://{}", &url[Position::BeforeHost..Position::AfterPort]).into();
        if !login.is_empty() {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            let plain = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy();
            secrets.add(&plain(if password.is_empty() { user } else { password }));
            secrets.add(&BASE64_STANDARD.encode(format!("{}:{}", plain(user), plain(password))));
            // Neither can fail on a URL that has a host.
            let _ = (url.set_username(user), url.set_password(Some(password)));
        }
        let proxy = reqwest::Proxy::all(url).map_err(|_| unusable("is not a valid URL"))?;
        Ok(Self { proxy, name })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route(variables: &[(&str, &str)], system: SystemProxy, url: &str) -> Result<String> {
        let read = |name: &str| Some(variables.iter().find(|(set, _)| *set == name)?.1.to_owned());
        let secrets = Secrets::default();
        let environment = Box::new(ProxyRules::of_environment(read, &secrets));
        let system = Box::new(ProxyRules::of_system(system, &secrets)).into();
        let proxies = Proxies::Ambient { environment, system, secrets };
        let route = proxies.route(&Url::parse(url).unwrap())?;
        Ok(route.map_or("direct", |route| &route.name).to_owned())
    }

    #[test]
    fn the_environment_is_read_by_scheme_and_in_either_case() {
        let via = |variables, url| route(variables, SystemProxy::default(), url).unwrap();
        let all = [("HTTPS_PROXY", "s:1"), ("http_proxy", "p:2"), ("ALL_PROXY", "socks://a:3")];
        assert_eq!(via(&all, "https://x.test"), "http://s:1");
        assert_eq!(via(&all, "http://x.test"), "http://p:2");
        assert_eq!(via(&all[1..], "https://x.test"), "socks://a:3");
        assert_eq!(via(&all[1..2], "https://x.test"), "direct");
        assert_eq!(via(&all, "http://localhost:3000"), "direct");
        assert_eq!(
            via(&[("https_proxy", ""), ("HTTPS_PROXY", "s:1")], "https://x.test"),
            "http://s:1"
        );
        assert_eq!(via(&[("all_proxy", "s:1"), ("NO_PROXY", ".test")], "http://x.test"), "direct");
        assert_eq!(
            via(&[("HTTP_PROXY", "s:1"), ("REQUEST_METHOD", "GET")], "http://x.test"),
            "direct"
        );
    }

    #[test]
    fn the_system_comes_after_the_environment_with_its_own_exceptions() {
        let system = || SystemProxy {
            https: Some("sys:1".into()),
            bypass: "*.corp.test".into(),
            ..SystemProxy::default()
        };
        let via = |variables, url| route(variables, system(), url).unwrap();
        assert_eq!(via(&[], "https://x.test"), "http://sys:1");
        assert_eq!(via(&[], "https://a.corp.test"), "direct");
        assert_eq!(via(&[("no_proxy", "x.test")], "https://x.test"), "direct");
        assert_eq!(via(&[("https_proxy", "env:2")], "https://x.test"), "http://env:2");
    }

    #[test]
    fn an_unusable_proxy_is_named_without_its_password_and_only_when_needed() {
        for proxy in ["ftp://ann:hun/ter#2@p:21", "http://ann:hun/ter#2@p:port", "ann:hun/ter#2@"] {
            let via = |url| route(&[("HTTPS_PROXY", proxy)], SystemProxy::default(), url);
            let error = via("https://x.test").unwrap_err();
            assert!(
                error.message().contains("from HTTPS_PROXY") && error.is_permanent(),
                "{error}"
            );
            assert!(
                !error.message().contains("hun") && !error.message().contains("ter#"),
                "{error}"
            );
            assert_eq!(via("https://127.0.0.1").unwrap(), "direct");
        }
    }
}
