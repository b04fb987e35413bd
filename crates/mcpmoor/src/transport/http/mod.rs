//! Streamable HTTP and the older HTTP+SSE, over one HTTP client.

use std::sync::Arc;

use super::{Inbox, Transport};
use crate::config::{Remote, Settings};
use crate::error::{Error, ErrorKind, Result};
use crate::redact::Secrets;

/// What opening a connection takes.
pub(crate) struct Dial<'a> {
    pub(crate) remote: &'a Remote,
    /// Use HTTP+SSE, because the entry says so or Streamable HTTP was refused.
    pub(crate) sse: bool,
    pub(crate) settings: &'a Settings,
    pub(crate) secrets: &'a Secrets,
}

pub(crate) async fn open(_dial: Dial<'_>, _inbox: Arc<dyn Inbox>) -> Result<Arc<dyn Transport>> {
    Err(Error::new(ErrorKind::Unavailable, "remote servers are not supported yet").permanent())
}
