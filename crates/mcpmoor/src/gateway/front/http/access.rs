//! Who may use the HTTP front: the bearer token, and the checks that keep web pages out.

use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::{fmt, fs};

use subtle::ConstantTimeEq;

use crate::client::Host;
use crate::error::{Error, ErrorKind, Result};
use crate::gateway::message::random_token;
use crate::store;

/// The file holds the token and nothing else, so that a shell can read it. So its version is in
/// the token, which begins `mcpmoor1_`.
const TOKEN_VERSION: u32 = 1;

/// Who may use a gateway over HTTP.
///
/// Whatever is chosen here, a request is refused unless its `Host`, and its `Origin` if it has one,
/// name this machine's loopback or an [allowed host](Self::allow_host). A listener that is not on
/// loopback also takes any IP address as the `Host`.
///
/// ```
/// use mcpmoor::{Access, Host};
///
/// # let home = tempfile::tempdir()?;
/// let host = Host::new().home(home.path());
/// let access = Access::stored_token(&host)?.allow_host("mcp.example.com");
/// println!("clients find the token in {}", access.token_file().unwrap().display());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Access {
    token: Option<String>,
    file: Option<PathBuf>,
    hosts: Vec<String>,
}

impl Access {
    /// Clients must send `Authorization: Bearer <token>`.
    pub fn token(token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..Self::open() }
    }

    /// The same, with the token in [a file](Self::token_file) among the host's data. It is made on
    /// first use, readable by its owner alone.
    pub fn stored_token(host: &Host) -> Result<Self> {
        let failure = |why| Error::new(ErrorKind::Config, why);
        let Some(path) = host.dirs.as_ref().map(|dirs| dirs.data.join("gateway-token")) else {
            let why = "this account has no directory for the gateway's token".to_owned();
            return Err(failure(why).with_hint("set `MCPMOOR_HOME`"));
        };
        let fresh = format!("mcpmoor{TOKEN_VERSION}_{}\n", random_token()?);
        let stored = read_or_create(&path, &fresh)
            .map_err(|error| failure(format!("cannot use {}: {error}", path.display())))?;
        if let Some(version) = version_of(&stored).filter(|version| *version > TOKEN_VERSION) {
            let format = store::newer_format(version, TOKEN_VERSION);
            return Err(
                failure(format!("{} has {format}", path.display())).with_hint(store::UPGRADE)
            );
        }
        if !is_token(stored.trim()) {
            let error = failure(format!("{} does not hold a token", path.display()));
            return Err(error.with_hint("delete it, and a new one is made"));
        }
        Ok(Self { file: Some(path), ..Self::token(stored.trim()) })
    }

    /// Every program on this machine may use the gateway. For a listener on loopback only.
    pub fn open() -> Self {
        Self { token: None, file: None, hosts: Vec::new() }
    }

    /// Accepts a host name, such as that of a reverse proxy, in `Host` and `Origin`. Default: none.
    #[must_use]
    pub fn allow_host(mut self, name: impl Into<String>) -> Self {
        let name = name.into();
        let name = name.split_once("://").map_or(name.as_str(), |(_, rest)| rest);
        self.hosts.push(without_port(name.trim_end_matches('/')).to_owned());
        self
    }

    /// Where a [stored token](Self::stored_token) is.
    pub fn token_file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// The principal of an admitted client. All who have the token count as one.
    pub(super) fn principal(&self) -> Option<&Arc<str>> {
        static DEFAULT: LazyLock<Arc<str>> = LazyLock::new(|| "default".into());
        self.token.as_ref().map(|_| &*DEFAULT)
    }

    /// Whether it can guard a listener at this address. [`Gateway::serve_http`](crate::Gateway::serve_http)
    /// asks this too, but by then the servers have started.
    ///
    /// # Errors
    ///
    /// It is [open](Self::open) and the address is not on loopback, or its token cannot be sent.
    pub fn check(&self, address: SocketAddr) -> Result<()> {
        let refuse = |why: &str, hint| Err(Error::new(ErrorKind::Config, why).with_hint(hint));
        match &self.token {
            None if !address.ip().to_canonical().is_loopback() => refuse(
                &format!("{address} is not a loopback address, so clients must authenticate"),
                "listen on 127.0.0.1, or use a token",
            ),
            Some(token) if !is_token(token) => refuse(
                "the gateway's token cannot be sent in a header",
                "use one or more printable ASCII characters, with no space",
            ),
            _ => Ok(()),
        }
    }

    pub(super) fn admits(&self, authorization: Option<&str>) -> bool {
        let Some(token) = &self.token else { return true };
        authorization.and_then(|value| value.split_once(' ')).is_some_and(|(scheme, given)| {
            scheme.eq_ignore_ascii_case("bearer")
                && bool::from(given.trim().as_bytes().ct_eq(token.as_bytes()))
        })
    }

    /// Blocks DNS rebinding. Such a page sends its own name as `Host`, and never an IP address.
    pub(super) fn allows_host(&self, authority: &str, listening_on: IpAddr) -> bool {
        let name = without_port(authority);
        self.is_allowed_name(name)
            || (!listening_on.is_loopback() && name.parse::<IpAddr>().is_ok())
    }

    pub(super) fn allows_origin(&self, origin: &str) -> bool {
        let authority = origin.strip_prefix("http://").or_else(|| origin.strip_prefix("https://"));
        authority.is_some_and(|authority| self.is_allowed_name(without_port(authority)))
    }

    fn is_allowed_name(&self, name: &str) -> bool {
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|address: IpAddr| address.to_canonical().is_loopback())
            || self.hosts.iter().any(|host| host.eq_ignore_ascii_case(name))
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("Access");
        debug
            .field("open", &self.token.is_none())
            .field("hosts", &self.hosts)
            .finish_non_exhaustive()
    }
}

/// `None` for a token that a person chose.
fn version_of(token: &str) -> Option<u32> {
    token.strip_prefix("mcpmoor")?.split_once('_')?.0.parse().ok()
}

fn is_token(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic())
}

fn without_port(authority: &str) -> &str {
    let is_port = |(_, port): &(&str, &str)| port.bytes().all(|byte| byte.is_ascii_digit());
    let host = authority.rsplit_once(':').filter(is_port).map_or(authority, |(host, _)| host);
    host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host)
}

/// Of gateways that start together, one makes the file and all read the same.
fn read_or_create(path: &Path, fresh: &str) -> io::Result<String> {
    if !path.try_exists()? {
        let directory = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
        store::create_private_dir(directory)?;
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(fresh.as_bytes())?;
        file.as_file().sync_all()?;
        match file.persist_noclobber(path) {
            Err(lost) if lost.error.kind() != io::ErrorKind::AlreadyExists => {
                return Err(lost.error);
            }
            _ => {}
        }
    }
    fs::read_to_string(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_may_be_open() {
        let check = |access: Access, address: &str| access.check(address.parse().unwrap()).is_ok();
        assert!(check(Access::open(), "127.0.0.1:1") && check(Access::open(), "[::1]:1"));
        assert!(!check(Access::open(), "0.0.0.0:1") && !check(Access::open(), "192.0.2.1:1"));
        assert!(check(Access::token("t"), "0.0.0.0:1") && !check(Access::token(""), "127.0.0.1:1"));
    }

    #[test]
    fn names_that_only_look_local_are_refused() {
        let access = Access::open().allow_host("https://MCP.example.com:8443/");
        let [loopback, any] = ["127.0.0.1", "0.0.0.0"].map(|address| address.parse().unwrap());
        for host in
            ["localhost", "LOCALHOST:80", "127.0.0.1:9", "[::1]:9", "[::1]", "mcp.example.com"]
        {
            assert!(access.allows_host(host, loopback), "{host}");
            assert!(access.allows_origin(&format!("http://{host}")), "{host}");
        }
        for host in
            ["", "localhost.example.com", "127.0.0.1.example.com", "localhost:1@example.com"]
        {
            assert!(!access.allows_host(host, any), "{host}");
            assert!(!access.allows_origin(&format!("http://{host}")), "{host}");
        }
        assert!(
            access.allows_host("192.0.2.1:9", any) && !access.allows_host("192.0.2.1:9", loopback)
        );
        assert!(!access.allows_origin("null") && !access.allows_origin("http://192.0.2.1"));
    }
}
