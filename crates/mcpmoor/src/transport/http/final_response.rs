//! The response at the end of any redirects, and what its head says.

use std::sync::Arc;

use http::header::{self, HeaderName};
use http::{HeaderMap, Method, StatusCode};
use url::Url;

use super::authorizer::LoginAdvice;
use super::body::Body;
use super::exchange::masked_url;
use super::redirect::Endpoint;
use crate::error::Delivery;

pub(crate) struct FinalResponse {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Body,
    pub(crate) method: Method,
    pub(crate) url: Url,
    pub(super) proxy: Option<Arc<str>>,
    /// Where the request ended up, if its endpoint was not established yet.
    pub(super) reached: Option<Endpoint>,
    /// It answers the GET that followed a 303, and the POST before that may have run.
    pub(super) is_see_other: bool,
    /// Configured headers or tokens were dropped at a redirect to another origin.
    pub(super) lost_headers: bool,
    /// Set for a 401 or 403 that calls for a login.
    pub(super) login: Option<Box<LoginAdvice>>,
    /// What became of the request, if this turns out not to answer it.
    pub(super) delivery: Delivery,
}

/// What a response says that it holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ContentKind {
    Json,
    EventStream,
    Unstated,
    Other,
}

impl FinalResponse {
    /// Lets go of the headers, which hold on to a whole read buffer.
    pub(super) fn into_body(self) -> Body {
        self.body
    }

    pub(super) fn header(&self, name: HeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The content type without its parameters; empty if there is none.
    pub(super) fn media_type(&self) -> &str {
        let stated = self.header(header::CONTENT_TYPE).unwrap_or_default();
        stated.split([';', ',']).next().unwrap_or_default().trim()
    }

    pub(super) fn content(&self) -> ContentKind {
        match self.media_type().to_ascii_lowercase().as_str() {
            "" => ContentKind::Unstated,
            "text/event-stream" => ContentKind::EventStream,
            "application/json" | "application/json-rpc" | "text/json" => ContentKind::Json,
            other if other.ends_with("+json") => ContentKind::Json,
            _ => ContentKind::Other,
        }
    }

    /// Such as `POST https://example.com/mcp answered 404 Not Found`.
    pub(super) fn headline(&self) -> String {
        let mut text = format!("{} {}", self.method, masked_url(&self.url));
        if let Some(proxy) = &self.proxy {
            text += &format!(" (through the proxy {proxy})");
        }
        let reason = self.status.canonical_reason().unwrap_or_default();
        format!("{text} answered {} {reason}", self.status.as_u16()).trim_end().to_owned()
    }
}
