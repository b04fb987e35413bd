//! Runs a future once for all who ask for it at the same time.

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, WeakShared};
use parking_lot::Mutex;

use crate::error::Result;

type SharedWork = BoxFuture<'static, Result<()>>;

/// The work goes on for as long as anyone waits for it, and they all get its outcome.
#[derive(Default)]
pub(super) struct SingleFlight(Mutex<Option<WeakShared<SharedWork>>>);

impl SingleFlight {
    /// Joins the work under way, or else starts it.
    pub(super) fn join(&self, start: impl FnOnce() -> SharedWork) -> Shared<SharedWork> {
        let mut slot = self.0.lock();
        running(&slot).unwrap_or_else(|| {
            let work = start().shared();
            *slot = work.downgrade();
            work
        })
    }

    pub(super) fn current(&self) -> Option<Shared<SharedWork>> {
        running(&self.0.lock())
    }
}

fn running(slot: &Option<WeakShared<SharedWork>>) -> Option<Shared<SharedWork>> {
    slot.as_ref()?.upgrade().filter(|work| work.peek().is_none())
}
