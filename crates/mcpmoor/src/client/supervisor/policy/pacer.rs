//! Spaces out the listings that change notices ask for.
//!
//! Some servers announce a change after every listing. Answering each at once would be an endless
//! loop, so the gap grows for as long as notices follow listings and nothing explains them.

use std::time::Duration;

use tokio::time::Instant;

const MIN_GAP: Duration = Duration::from_millis(100);
const MAX_GAP: Duration = Duration::from_secs(300);
const GROWTH: u32 = 4;

/// A notice this long after a listing is not its echo.
const ECHO_WINDOW: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Pacer {
    last_listing: Instant,
    gap: Duration,
}

impl Pacer {
    pub(crate) fn new(listed_at: Instant) -> Self {
        Self { last_listing: listed_at, gap: MIN_GAP }
    }

    /// A notice came while no listing was running.
    pub(crate) fn notice(&mut self, now: Instant) {
        if now - self.last_listing >= ECHO_WINDOW {
            self.gap = MIN_GAP;
        }
    }

    /// A listing ended. It is `explained` if it found a change that a call can have made.
    pub(crate) fn listed(&mut self, explained: bool, now: Instant) {
        self.last_listing = now;
        self.gap = if explained { MIN_GAP } else { (self.gap * GROWTH).min(MAX_GAP) };
    }

    pub(crate) fn next_listing(&self) -> Instant {
        self.last_listing + self.gap
    }
}
