//! The cookies that a server's own origin sets, kept for one connection and never stored.
//!
//! A load balancer uses them to send each request to the machine that holds the session. They go
//! back to that origin alone, whatever `Domain` and `Path` they name.

use std::collections::BTreeMap;
use std::time::SystemTime;

use http::header::SET_COOKIE;
use http::{HeaderMap, HeaderValue};
use parking_lot::Mutex;

/// Servers refuse a request whose headers pass 8 KiB.
const MAX_JAR_BYTES: usize = 4096;

#[derive(Default)]
pub(super) struct Cookies(Mutex<BTreeMap<String, String>>);

impl Cookies {
    pub(super) fn take_from(&self, response: &HeaderMap) {
        for line in response.get_all(SET_COOKIE).iter().filter_map(|line| line.to_str().ok()) {
            let (cookie, attributes) = line.split_once(';').unwrap_or((line, ""));
            let Some((name, value)) = pair(cookie) else { continue };
            let mut jar = self.0.lock();
            jar.remove(name);
            let used: usize = jar.iter().map(|(name, value)| name.len() + value.len() + 3).sum();
            if !has_expired(attributes) && used + cookie.len() <= MAX_JAR_BYTES {
                jar.insert(name.to_owned(), value.to_owned());
            }
        }
    }

    /// The `Cookie` header, unless the jar has nothing to add. A configured cookie wins.
    pub(super) fn header(&self, configured: Option<&HeaderValue>) -> Option<HeaderValue> {
        let jar = self.0.lock();
        if jar.is_empty() {
            return None;
        }
        let configured = configured.map_or(Ok(""), HeaderValue::to_str).ok()?;
        let mut cookies: Vec<_> = configured.split(';').filter_map(pair).collect();
        for (name, value) in jar.iter() {
            if cookies.iter().all(|(known, _)| known != name) {
                cookies.push((name, value));
            }
        }
        let cookies: Vec<_> =
            cookies.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let mut header = HeaderValue::try_from(cookies.join("; ")).ok()?;
        header.set_sensitive(true);
        Some(header)
    }
}

fn pair(text: &str) -> Option<(&str, &str)> {
    let (name, value) = text.split_once('=')?;
    Some((name.trim(), value.trim())).filter(|(name, _)| !name.is_empty())
}

/// Whether the server is deleting the cookie.
fn has_expired(attributes: &str) -> bool {
    let attribute = |wanted: &str| {
        let mut pairs = attributes.split(';').filter_map(pair);
        pairs.find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value)
    };
    match attribute("max-age").and_then(|age| age.parse::<i64>().ok()) {
        Some(seconds) => seconds <= 0,
        None => attribute("expires")
            .and_then(|date| httpdate::parse_http_date(&date.replace('-', " ")).ok())
            .is_some_and(|end| end <= SystemTime::now()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(lines: &[&str], configured: Option<&'static str>) -> Option<HeaderValue> {
        let cookies = Cookies::default();
        cookies.take_from(&lines.iter().map(|line| (SET_COOKIE, line.parse().unwrap())).collect());
        cookies.header(configured.map(HeaderValue::from_static).as_ref())
    }

    #[test]
    fn cookies_are_replaced_deleted_and_outranked() {
        assert_eq!(after(&["a=1; Path=/", "b=x==", "a=2", "junk"], None).unwrap(), "a=2; b=x==");
        assert_eq!(after(&["a=1", "a=; Max-Age=0"], None), None);
        assert_eq!(after(&["a=1", "a=; expires=Thu, 01-Jan-1970 00:00:01 GMT"], None), None);
        assert_eq!(after(&["a=1", "b=2"], Some("b=mine")).unwrap(), "b=mine; a=1");
    }

    #[test]
    fn the_jar_has_a_limit() {
        let lines: Vec<_> = (0..1000).map(|n| format!("cookie{n}=value")).collect();
        let header = after(&lines.iter().map(String::as_str).collect::<Vec<_>>(), None).unwrap();
        assert!((MAX_JAR_BYTES - 100..=MAX_JAR_BYTES).contains(&header.len()), "{}", header.len());
    }
}
