//! The standing GET stream, on which a server of the handshake era speaks unasked.
//!
//! It is optional. A server that does not offer it is left in peace, and one that does has it
//! reopened in the background, with no call any the wiser.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::{Cursor, Link};
use crate::transport::http::SILENCE;
use crate::transport::http::answer::Content;
use crate::transport::http::body::Body;
use crate::transport::http::refusal::Refusal;
use crate::wire::{Event, Events, Incoming, decode};

/// The first wait before reopening. It doubles with each setback.
const REOPEN_AFTER: Duration = Duration::from_millis(500);
const MAX_WAIT: Duration = Duration::from_secs(60);

/// A stream that lasts this long is a real one, even if it carries nothing.
const LASTING: Duration = Duration::from_secs(5);

/// A stream that was resumed after a break, and is then quiet for this long, is exchanged for a
/// fresh one. Servers modelled on server-everything replay, and then send nothing new.
const REPLAY_OVER: Duration = Duration::from_secs(2);

/// Tries at a stream that has never worked.
const FIRST_TRIES: u32 = 3;

struct Standing {
    link: Arc<Link>,
    cursor: Cursor,
    /// The server has granted the stream before, so a refusal now is news.
    granted: bool,
    /// A stream has lasted or carried something.
    worked: bool,
    /// Since the last stream ended, notices may have gone unheard.
    gap: bool,
    setbacks: u32,
}

pub(super) async fn listen(link: Arc<Link>) {
    let cursor = Cursor::default();
    let mut standing =
        Standing { link, cursor, granted: false, worked: false, gap: false, setbacks: 0 };
    while let Some(at_least) = standing.attempt().await
        && (standing.worked || standing.setbacks < FIRST_TRIES)
    {
        sleep(standing.wait().max(at_least)).await;
    }
    standing.link.standing.listening.store(false, Ordering::Relaxed);
}

impl Standing {
    fn wait(&self) -> Duration {
        let backoff = (REOPEN_AFTER * (1 << self.setbacks.min(8))).min(MAX_WAIT);
        backoff.max(self.cursor.retry.unwrap_or_default())
    }

    /// Opens and reads the stream once. Returns the least wait before reopening, or `None` to stop.
    async fn attempt(&mut self) -> Option<Duration> {
        // Some servers hold back the headers until they have an event to send.
        let opening = Box::pin(timeout(SILENCE, self.link.get(&self.cursor)));
        let opened = opening.await;
        let _ = self.link.standing.tried.set(());
        let answer = match opened {
            Ok(Ok(answer)) => answer,
            Ok(Err(error)) => {
                tracing::debug!(%error, "could not open the standing stream");
                return self.setback(Duration::ZERO);
            }
            Err(_) => {
                self.gap = true;
                return Some(Duration::ZERO);
            }
        };
        if !answer.status.is_success() {
            let refusal = Box::pin(Refusal::read(answer, &self.link.client)).await;
            return self.refused(refusal);
        }
        if answer.content() != Content::Events {
            return if self.worked { self.setback(Duration::ZERO) } else { None };
        }
        self.granted = true;
        if self.gap {
            self.link.inbox.missed_notices();
        }
        self.read(answer.into_body()).await;
        Some(Duration::ZERO)
    }

    fn setback(&mut self, at_least: Duration) -> Option<Duration> {
        self.gap = true;
        self.setbacks = self.setbacks.saturating_add(1);
        Some(at_least)
    }

    fn refused(&mut self, refusal: Refusal) -> Option<Duration> {
        tracing::debug!(error = %refusal.error, "the standing stream was refused");
        match refusal.status {
            // 409: the server has yet to notice that our last stream is gone.
            408 | 409 | 429 | 500 | 502..=504 => {
                self.setback(refusal.error.retry_after().unwrap_or_default())
            }
            // It may be only the place in the stream that the server has forgotten.
            _ if self.cursor.last_id.take().is_some() => self.setback(Duration::ZERO),
            _ if self.granted && refusal.ends_session(None, self.link.session.get().is_some()) => {
                self.link.expire(refusal.into_expiry());
                None
            }
            401 | 403 if self.worked => self.setback(Duration::ZERO),
            _ => None,
        }
    }

    async fn read(&mut self, mut body: Body) {
        let (opened, mut heard) = (Instant::now(), false);
        let mut events = Events::new(self.link.client.limit);
        let replaying = self.gap && self.cursor.last_id.is_some();
        let in_good_order = loop {
            match timeout(if replaying { REPLAY_OVER } else { SILENCE }, body.chunk()).await {
                Ok(Ok(Some(chunk))) => events.push(&chunk, &mut |event| heard |= self.take(event)),
                Ok(Ok(None)) => break true,
                Err(_) if replaying => {
                    (self.cursor.last_id, self.worked, self.setbacks) = (None, true, 0);
                    return;
                }
                Ok(Err(_)) | Err(_) => break false,
            }
            if events.overflow().is_some() {
                // Resuming would only bring the same event again.
                tracing::warn!("dropped an event larger than `max_message_bytes`");
                (self.cursor.last_id, self.worked) = (None, true);
                self.setback(Duration::ZERO);
                return;
            }
        };
        self.cursor.advance(&events);
        let polled = in_good_order && self.cursor.last_id.is_some() && self.cursor.retry.is_some();
        let lasted = opened.elapsed() >= LASTING;
        self.worked |= heard || lasted || polled;
        self.setbacks = if lasted || polled { 0 } else { self.setbacks.saturating_add(1) };
        self.gap = !polled;
    }

    /// Says whether the event held a message.
    fn take(&self, event: Event) -> bool {
        let mut heard = false;
        decode(event.data, self.link.client.limit, &mut |message| {
            heard |= !matches!(message, Incoming::Junk(_));
            self.link.receive_unbidden(message);
        });
        heard
    }
}
