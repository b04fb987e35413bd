//! How the HTTP client reaches whoever has a server's tokens.

use futures_util::future::BoxFuture;
use http::{HeaderMap, StatusCode};

use super::exchange::Request;
use crate::error::Result;

/// It sees only requests to the server's own origin, and never waits for a person.
pub(crate) trait Authorizer: Send + Sync {
    /// Adds credentials to a request, if there are any.
    fn sign<'a>(&'a self, request: &'a mut Request) -> BoxFuture<'a, Result<()>>;

    /// Hears of a response that is neither 401 nor 403.
    fn on_accepted(&self, request: &Request, headers: &HeaderMap);

    /// Meets a 401 or a 403. It keeps count in `retries`, so that resending ends.
    fn on_rejected<'a>(
        &'a self,
        request: &'a Request,
        status: StatusCode,
        headers: &'a HeaderMap,
        retries: &'a mut AuthRetries,
    ) -> BoxFuture<'a, Result<AuthAction>>;
}

/// What has been done for one request so far.
#[derive(Default)]
pub(crate) struct AuthRetries {
    pub(crate) nonces: u8,
    /// A token that someone else had got meanwhile.
    pub(crate) newer_token: bool,
    pub(crate) renewal: bool,
    pub(crate) step_up: bool,
}

pub(crate) enum AuthAction {
    /// Sign the request afresh, and send it again.
    Resend,
    /// The refusal stands until someone logs in.
    Login(LoginAdvice),
    /// The refusal stands.
    None,
}

pub(crate) struct LoginAdvice {
    /// What the response itself does not tell.
    pub(crate) cause: Option<String>,
    pub(crate) hint: String,
}
