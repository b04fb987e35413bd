//! What stands in for logins in a build without OAuth.

use super::Host;
use super::supervisor::Supervisor;
use crate::error::{Error, Result};
use crate::session::Deadline;
#[cfg(feature = "http")]
use crate::{config::Resolved, transport::http::Authorizer};

impl Host {
    pub(super) fn shares_logins_with(&self, _: &Self) -> bool {
        true
    }
}

impl Supervisor {
    #[cfg(feature = "http")]
    pub(super) fn authorize(
        &self,
        resolved: Resolved,
    ) -> (Resolved, Option<std::sync::Arc<dyn Authorizer>>) {
        (resolved, None)
    }

    pub(super) async fn woken_by_login(&self) {
        std::future::pending().await
    }

    pub(super) async fn finish_renewal(&self) {}
}

#[derive(Default)]
pub(super) struct LoginAttempts(());

impl LoginAttempts {
    pub(super) async fn try_login(
        &mut self,
        _: &Error,
        _: &Host,
        _: &Supervisor,
        _: Option<&mut Deadline<'_>>,
    ) -> Result<bool> {
        Ok(false)
    }
}
