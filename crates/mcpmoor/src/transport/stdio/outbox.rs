//! The lines waiting to go to a server, and the record of which of them it can have read.
//!
//! A line that has been started is always finished before anything else is written, even when its
//! caller has gone: anything appended to half a line would corrupt both.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use tokio::io::AsyncWrite;

use super::peer::ServerInput;
use crate::error::{Delivery, Error, ErrorKind, Result};
use crate::wire::RequestId;

/// Requests are limited by `max_concurrent`, and leave the queue with their callers. This limits
/// the other lines, for a server that keeps sending requests but has stopped reading.
const MAX_OTHER_LINES: usize = 16 * 1024;

/// Lines in one system call.
const MAX_BATCH_LINES: usize = 64;

/// A long burst goes out in parts, so that the server works on one while we prepare the next.
const BURST_FLUSH_LINES: usize = 32;

/// How many written requests are remembered. An older one counts as read, which is the safe side.
const MAX_RECENT_REQUESTS: usize = 256;

pub(super) struct Outbox {
    /// After it is closed, the cause.
    input: Result<Box<dyn ServerInput>>,
    queue: VecDeque<QueuedLine>,
    other_lines: usize,
    /// How much of the first line has been written.
    started: usize,
    written: u64,
    /// For recent requests, the value of `written` at which their JSON was complete.
    recent: VecDeque<(RequestId, u64)>,
    /// Whether a caller has written since the pump last ran.
    in_burst: bool,
    pump: Option<Waker>,
}

struct QueuedLine {
    id: Option<RequestId>,
    bytes: Vec<u8>,
}

impl Outbox {
    pub(super) fn new(input: Box<dyn ServerInput>) -> Self {
        Self {
            input: Ok(input),
            queue: VecDeque::new(),
            other_lines: 0,
            started: 0,
            written: 0,
            recent: VecDeque::new(),
            in_burst: false,
            pump: None,
        }
    }

    /// Takes a message. A lone one is written here and now, which saves waking the pump; the rest
    /// of a burst waits for the pump, which writes it all at once.
    pub(super) fn push(&mut self, id: Option<RequestId>, mut bytes: Vec<u8>) -> Result<()> {
        if let Err(cause) = &self.input {
            return Err(cause.clone());
        }
        if id.is_none() && self.other_lines == MAX_OTHER_LINES {
            return Err(Error::new(ErrorKind::Unavailable, "is not reading its input"));
        }
        self.other_lines += usize::from(id.is_none());
        bytes.push(b'\n');
        self.queue.push_back(QueuedLine { id, bytes });
        let is_lone = self.queue.len() == 1 && !std::mem::replace(&mut self.in_burst, true);
        if is_lone || self.queue.len() == BURST_FLUSH_LINES {
            self.write_now();
        }
        if !self.queue.is_empty()
            && let Some(pump) = self.pump.take()
        {
            pump.wake();
        }
        Ok(())
    }

    pub(super) fn withdraw(&mut self, id: RequestId) -> Delivery {
        match self.queue.iter().position(|line| line.id == Some(id)) {
            Some(position) if position > 0 || self.started == 0 => {
                self.queue.remove(position);
                Delivery::NotSent
            }
            _ => Delivery::Unknown,
        }
    }

    /// Writes lines as they come. It is ready only when writing has failed.
    pub(super) fn poll_failure(&mut self, cx: &mut Context<'_>) -> Poll<io::Error> {
        self.in_burst = false;
        if !self.pump.as_ref().is_some_and(|pump| pump.will_wake(cx.waker())) {
            self.pump = Some(cx.waker().clone());
        }
        ready!(self.poll_write(cx)).err().map_or(Poll::Pending, Poll::Ready)
    }

    /// Closes the server's input after a last try at what is waiting.
    pub(super) fn finish(&mut self, cause: Error) {
        self.write_now();
        self.close(cause);
    }

    /// Closes the server's input, and returns the requests that it provably never read.
    pub(super) fn close(&mut self, cause: Error) -> Vec<RequestId> {
        let Ok(input) = &self.input else { return Vec::new() };
        let read = self.written.saturating_sub(input.unread().unwrap_or(0));
        self.input = Err(cause);

        // A server may take a last line that lacks only its line feed.
        let mut end = self.written - self.started as u64;
        let queued = self.queue.drain(..).filter_map(|line| {
            end += line.bytes.len() as u64;
            Some((line.id?, end - 1))
        });
        let unread = self.recent.drain(..).chain(queued).filter(|(_, complete)| *complete > read);
        unread.map(|(id, _)| id).collect()
    }

    /// Writes what the pipe takes at once. A failure recurs in the pump, which reports it.
    fn write_now(&mut self) {
        let _ = self.poll_write(&mut Context::from_waker(Waker::noop()));
    }

    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while let (Ok(input), Some(first)) = (&mut self.input, self.queue.front()) {
            let (input, first) = (Pin::new(input), &first.bytes[self.started..]);
            let count = if self.queue.len() == 1 {
                ready!(input.poll_write(cx, first))?
            } else {
                let mut slices = [IoSlice::new(first); MAX_BATCH_LINES];
                for (slice, line) in slices.iter_mut().zip(&self.queue).skip(1) {
                    *slice = IoSlice::new(&line.bytes);
                }
                ready!(
                    input.poll_write_vectored(cx, &slices[..self.queue.len().min(MAX_BATCH_LINES)])
                )?
            };
            if count == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.advance(count);
        }
        Poll::Ready(Ok(()))
    }

    fn advance(&mut self, count: usize) {
        self.written += count as u64;
        self.started += count;
        while let Some(line) = self.queue.pop_front_if(|line| line.bytes.len() <= self.started) {
            self.started -= line.bytes.len();
            match line.id {
                Some(id) => {
                    if self.recent.len() == MAX_RECENT_REQUESTS {
                        self.recent.pop_front();
                    }
                    self.recent.push_back((id, self.written - self.started as u64 - 1));
                }
                None => self.other_lines -= 1,
            }
        }
    }
}

#[cfg(test)]
mod tests;
