//! The person who is asked about each call to an untrusted server.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::{millis, secs};
use crate::{Handlers, Refusal};

/// The entry's `elicitation.timeout`. Some answers come later than this.
pub(super) const APPROVAL_TIMEOUT: Duration = secs(3);

#[derive(Debug, Clone, Copy)]
pub(super) enum Approver {
    Approves(Duration),
    Declines(Duration),
    NeverAnswers,
    /// The call has no handler for approval.
    Absent,
}

/// What came of asking about one call.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Approvals {
    pub(super) asked: usize,
    pub(super) granted: bool,
}

impl Approver {
    pub(super) fn random(random: &mut Rng) -> Self {
        let delay = if random.bool() { Duration::ZERO } else { millis(random.u64(..4000)) };
        match random.u8(..8) {
            0 => Self::Declines(delay),
            1 => Self::NeverAnswers,
            2 => Self::Absent,
            _ => Self::Approves(delay),
        }
    }

    pub(super) fn handlers(self, record: Arc<Mutex<Approvals>>) -> Handlers {
        if let Self::Absent = self {
            return Handlers::new();
        }
        Handlers::new().approval(move |_| {
            record.lock().asked += 1;
            self.answer(Arc::clone(&record))
        })
    }

    async fn answer(self, record: Arc<Mutex<Approvals>>) -> Result<(), Refusal> {
        match self {
            Self::Approves(delay) => {
                sleep(delay).await;
                record.lock().granted = true;
                Ok(())
            }
            Self::Declines(delay) => {
                sleep(delay).await;
                Err(Refusal::new("no"))
            }
            Self::NeverAnswers | Self::Absent => pending().await,
        }
    }
}
