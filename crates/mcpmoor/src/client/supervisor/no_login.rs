//! What stands in for logins in a build without OAuth.

use super::Supervisor;
use super::context::LoginSetup;
use crate::error::{Error, Result};
use crate::session::Deadline;
#[cfg(feature = "http")]
use crate::{config::Resolved, transport::http::Authorizer};

#[cfg(feature = "http")]
pub(super) fn authorize(
    _: &Supervisor,
    resolved: Resolved,
) -> (Resolved, Option<std::sync::Arc<dyn Authorizer>>) {
    (resolved, None)
}

pub(super) async fn woken_by_login(_: &Supervisor) {
    std::future::pending().await
}

pub(super) async fn finish_renewal(_: &Supervisor) {}

#[derive(Default)]
pub(crate) struct LoginAttempts(());

impl LoginAttempts {
    pub(crate) async fn try_login(
        &mut self,
        _: &Error,
        _: &LoginSetup,
        _: &Supervisor,
        _: Option<&mut Deadline<'_>>,
    ) -> Result<bool> {
        Ok(false)
    }
}
