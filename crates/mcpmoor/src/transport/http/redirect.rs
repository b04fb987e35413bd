//! Which redirects are followed, and what a request takes along. Nothing here does any I/O.
//!
//! A connection's first request finds out where the server is: it may be redirected anywhere that
//! the address rules allow, and the connection stays with the URL where it ends. Later messages hold
//! the user's data and may have effects. They keep to that origin, and are posted again only on
//! proof that they did not run.

use http::{Method, StatusCode, header};
use url::Url;

use super::exchange::{Request, Response, masked_url, without_credentials};
use super::status::proves_not_run;
use crate::error::{Error, ErrorKind, Result};

/// Where a connection sends its requests.
#[derive(Clone)]
pub(super) struct Endpoint {
    pub(super) url: Url,
    /// The way here led through another origin than the entry's. That origin chose this URL, so it
    /// gets no credentials even if it is on the entry's origin again.
    pub(super) left_origin: bool,
    /// A request has been answered here, so the connection looks no further.
    pub(super) is_established: bool,
}

impl Endpoint {
    /// A URL that nothing has been sent to yet.
    pub(super) fn untried(url: Url) -> Self {
        Self { url, left_origin: false, is_established: false }
    }

    /// A URL that this endpoint has named.
    pub(super) fn leading_to(&self, url: Url) -> Self {
        Self { left_origin: self.left_origin, ..Self::untried(url) }
    }
}

/// The `Location` of a response that is a redirect.
pub(super) fn location(response: &Response) -> Option<String> {
    let redirects = matches!(response.status.as_u16(), 301..=303 | 307 | 308);
    let location = response.headers.get(header::LOCATION).filter(|_| redirects)?;
    Some(String::from_utf8_lossy(location.as_bytes()).into_owned())
}

/// Points `request` at a redirect's target, or says why it may not go there.
pub(super) fn follow(
    request: &mut Request,
    status: StatusCode,
    location: &str,
    is_established: bool,
) -> Result<()> {
    let to = next_url(&request.url, location)?;
    if status == StatusCode::SEE_OTHER {
        // The request has run, and its result lies elsewhere.
        (request.method, request.body) = (Method::GET, None);
    } else if is_established && request.body.is_some() {
        let refusal = |why: &str| {
            let (from, to) = (masked_url(&request.url), masked_url(&to));
            let message = format!("POST {from} answered {status}, a redirect to {to}; {why}");
            Error::new(ErrorKind::Http, message)
        };
        if !proves_not_run(status) {
            return Err(refusal("that can follow a run, so the request is not posted again")
                .with_hint(
                    "check whether it took effect before you repeat it; if the server has moved, \
                     set `url` to its new address",
                ));
        } else if to.origin() != request.url.origin() {
            return Err(refusal("a request does not follow a redirect to another origin")
                .with_hint("if you trust that address, set `url` to it"));
        }
    }
    request.url = to;
    Ok(())
}

/// Where a redirect leads, if we may go there.
fn next_url(from: &Url, location: &str) -> Result<Url> {
    let refusal = |to: &str| {
        Error::new(ErrorKind::Http, format!("{} redirects to {to}", masked_url(from))).permanent()
    };
    let to = from.join(location).map_err(|_| refusal("something that is not a URL"))?;
    match (from.scheme(), to.scheme()) {
        ("https", "http") => Err(refusal(&format!("{}, which is not encrypted", masked_url(&to)))
            .with_hint(
                "a server behind a proxy often does this over a trailing slash; set `url` to the \
                 new path, with https",
            )),
        (_, "http" | "https") => Ok(without_credentials(to)),
        (_, scheme) => Err(refusal(&format!("a `{scheme}:` URL"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(from: &str, location: &str) -> Result<String> {
        next_url(&Url::parse(from).unwrap(), location).map(String::from)
    }

    #[test]
    fn a_redirect_is_resolved_and_loses_credentials_written_in_it() {
        assert_eq!(resolve("http://a.test/x/mcp", "mcp/").unwrap(), "http://a.test/x/mcp/");
        assert_eq!(resolve("http://a.test/", "https://u:p@b.test/").unwrap(), "https://b.test/");
    }

    #[test]
    fn a_redirect_never_leaves_https_or_the_web() {
        for location in ["http://a.test/mcp/", "file:///etc/hosts", "ws://a.test/", "https://["] {
            assert!(resolve("https://a.test/mcp", location).unwrap_err().is_permanent());
        }
    }
}
