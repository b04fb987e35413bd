//! A proxy or platform in front of a remote server, which answers in the server's place.

use bytes::Bytes;
use fastrand::Rng;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use url::Url;

use crate::transport::http::Response;

/// A host that no message may be posted to.
pub(super) const OTHER_HOST: &str = "elsewhere.test";

/// Where a 303 leads.
pub(super) const RESULT_PATH: &str = "/result";

/// The statuses that the manual lists as proof that a request did not run. Any other may come after
/// the server has run it. They are written out here, so that the client's list is checked too.
const REFUSALS: [u16; 12] = [307, 308, 400, 401, 403, 404, 405, 407, 410, 413, 415, 429];

/// Drawn more often than the rest, because clients are tempted to act on them.
const COMMON: [u16; 12] = [202, 301, 302, 303, 408, 409, 422, 424, 500, 502, 503, 504];

/// What the front end does with one request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct FrontEnd {
    status: u16,
    /// It passed the request on before it answered.
    pub(super) forwards: bool,
    retry_after: Option<u64>,
    /// Its body reads like a server's that has forgotten the session.
    blames_session: bool,
    /// It redirects a call to [`OTHER_HOST`].
    leaves_origin: bool,
}

impl FrontEnd {
    /// Passes the request on, and then answers with nothing but this status.
    pub(super) fn after_running(status: u16) -> Self {
        let (blames_session, leaves_origin) = (false, false);
        Self { status, forwards: true, retry_after: None, blames_session, leaves_origin }
    }

    pub(super) fn random(random: &mut Rng) -> Self {
        let status = match random.u8(..4) {
            0 => random.choice(REFUSALS).unwrap(),
            1 | 2 => random.choice(COMMON).unwrap(),
            _ => random.u16(200..600),
        };
        Self {
            status,
            forwards: !REFUSALS.contains(&status) && random.u8(..4) > 0,
            retry_after: random.bool().then(|| random.u64(..3)),
            blames_session: random.u8(..4) == 0,
            leaves_origin: random.u8(..3) == 0,
        }
    }

    pub(super) fn response(self, url: &Url, is_call: bool) -> Response {
        let mut headers = HeaderMap::new();
        headers.extend(self.retry_after.map(|seconds| (header::RETRY_AFTER, seconds.into())));
        if (300..400).contains(&self.status) {
            let mut location = url.clone();
            if self.status == 303 {
                location.set_path(RESULT_PATH);
            }
            if self.leaves_origin && is_call {
                location.set_host(Some(OTHER_HOST)).unwrap();
            }
            headers.insert(header::LOCATION, HeaderValue::from_str(location.as_str()).unwrap());
        }
        let words = self.blames_session.then(|| Ok(Bytes::from("Session not found")));
        let status = StatusCode::from_u16(self.status).unwrap();
        Response { status, headers, body: stream::iter(words).boxed(), proxy: None }
    }
}
