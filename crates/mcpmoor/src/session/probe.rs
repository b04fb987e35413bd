//! Finds out whether a quiet server is still there.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::sleep;

use super::{Deadline, NamedTimeout, Session};
use crate::error::{Error, ErrorKind, Result};
use crate::transport::TransportKind;
use crate::wire::Object;
use crate::wire::model::List;

/// Long enough for a loaded machine or a slow network, which must not be taken for death.
const PROBE_TIMEOUT: Duration = Duration::from_secs(30);

/// How long a probe that calls are waiting for gives the keepalive, before it also asks for a list.
const URGENT_KEEPALIVE_TIMEOUT: Duration = Duration::from_millis(500);

impl Session {
    /// A [probe](Self::probe) that calls are waiting for, as they do after the machine has slept.
    pub(crate) async fn probe_urgently(&self, busy_allowance: Duration) -> Result<()> {
        let listed = async {
            sleep(URGENT_KEEPALIVE_TIMEOUT).await;
            self.ask(self.any_list().method(), PROBE_TIMEOUT).await
        };
        tokio::select! {
            biased;
            outcome = self.probe(busy_allowance) => outcome,
            Ok(()) = listed => Ok(()),
        }
    }

    /// Asks for a sign of life. Any reply is one, even an error. Many servers ignore `ping`, so
    /// silence is confirmed with a listing, which has been answered before.
    ///
    /// A child that is busy with an abandoned call answers nothing until it is done. It gets
    /// `busy_allowance` on top, so that we do not kill it in the middle of a write.
    pub(crate) async fn probe(&self, busy_allowance: Duration) -> Result<()> {
        let has_abandoned = &self.connection.has_abandoned;
        let may_be_busy =
            has_abandoned.load(Ordering::Relaxed) && self.transport() == TransportKind::Stdio;
        let keepalive = if self.is_stateless() { "server/discover" } else { "ping" };

        if self.ignores_keepalive.load(Ordering::Relaxed)
            || self.ask(keepalive, PROBE_TIMEOUT).await.is_err()
        {
            let wait = if may_be_busy { PROBE_TIMEOUT + busy_allowance } else { PROBE_TIMEOUT };
            self.ask(self.any_list().method(), wait).await?;
            // A busy server was silent to everything, which says nothing about the keepalive.
            self.ignores_keepalive.fetch_or(!may_be_busy, Ordering::Relaxed);
        }
        has_abandoned.store(false, Ordering::Relaxed);
        Ok(())
    }

    fn any_list(&self) -> List {
        List::ALL.into_iter().find(|list| self.info.offers(*list)).unwrap_or(List::Tools)
    }

    async fn ask(&self, method: &str, wait: Duration) -> Result<()> {
        let mut deadline = Deadline::new(&self.server, method, NamedTimeout::fixed(wait));
        match self.request(method, Object::EMPTY, &mut deadline).await {
            Err(error) if !is_sign_of_life(&error) => Err(error),
            _ => Ok(()),
        }
    }
}

/// A 5xx may come from a proxy with nothing behind it. A redirect that was not followed means that
/// the server has moved, and only a new connection can go there.
fn is_sign_of_life(error: &Error) -> bool {
    match error.kind() {
        ErrorKind::Rpc | ErrorKind::Protocol | ErrorKind::TooLarge => true,
        ErrorKind::Http => matches!(error.http_status(), Some(400..500)),
        _ => false,
    }
}
