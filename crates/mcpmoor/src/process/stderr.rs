//! Drains a server's stderr from its first byte, so that the server never blocks on it, into the
//! log and a short tail. Both hold redacted text only, wherever the reads happened to be cut.

use std::future::poll_fn;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::process::ChildStderr;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use super::log::Log;
use super::{GRACE, sys};
use crate::redact::{MASK, Secrets};

/// Holds a long stack trace, yet a hundred noisy servers cost under 2 MiB.
const TAIL_BYTES: usize = 16 * 1024;

const READ_BYTES: usize = 8 * 1024;

/// A line is redacted whole up to this length, and in pieces beyond it.
const LONGEST_LINE: usize = 16 * 1024;

/// How much of such a line waits for the next piece, so that a credential is seen whole.
const LOOKAHEAD: usize = 2 * 1024;

/// The wait for the end of a dead server's stderr, which a descendant may be holding open.
const SETTLE: Duration = Duration::from_millis(30);

/// A handle on the task that drains one pipe.
pub(super) struct Stderr {
    sink: Arc<Mutex<Sink>>,
    /// Carries no value: each side watches for the other's end to be dropped.
    link: watch::Sender<()>,
    task: AbortHandle,
}

impl Stderr {
    pub(super) fn drain(pipe: ChildStderr, log: Option<Log>, secrets: Secrets) -> Self {
        let sink =
            Sink { pipe: Some(pipe), text: Redactor::new(secrets), tail: String::new(), log };
        let sink = Arc::new(Mutex::new(sink));
        let (link, owner) = watch::channel(());
        let mut feed = Feed { sink: Arc::clone(&sink), owner };
        let task = tokio::spawn(async move {
            let Feed { sink, owner } = &mut feed;
            let copy = async {
                while poll_fn(|cx| sink.lock().poll_more(cx)).await {
                    // A flood must not keep the runtime from the server's replies.
                    tokio::task::yield_now().await;
                }
            };
            // A dropped server is still stopping, and must not meet SIGPIPE on its way out.
            let abandoned = async {
                let _ = owner.changed().await;
                sleep(2 * GRACE).await;
            };
            tokio::select! {
                () = copy => {}
                () = abandoned => {}
            }
        });
        Self { sink, link, task: task.abort_handle() }
    }

    /// Gives a server that has exited a moment for its descendants' last words to arrive.
    pub(super) async fn settle(&self) {
        let _ = timeout(SETTLE, self.link.closed()).await;
    }

    /// Ends the task, with the log complete.
    pub(super) async fn close(&self) {
        if cfg!(windows) {
            self.settle().await;
        }
        self.sink.lock().close();
        self.task.abort();
        self.settle().await;
    }

    /// The end of all that has been written so far, however far behind the task is.
    pub(super) fn tail(&self) -> String {
        let mut sink = self.sink.lock();
        sink.catch_up();
        end_of(&(sink.tail.clone() + &sink.text.peek())).to_owned()
    }
}

/// The task's side. However the task ends, the last words still reach the log.
struct Feed {
    sink: Arc<Mutex<Sink>>,
    owner: watch::Receiver<()>,
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.sink.lock().close();
    }
}

struct Sink {
    pipe: Option<ChildStderr>,
    text: Redactor,
    tail: String,
    log: Option<Log>,
}

impl Sink {
    /// Takes one read. False at the end.
    fn poll_more(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        let Some(pipe) = &mut self.pipe else { return Poll::Ready(false) };
        let mut space = [MaybeUninit::uninit(); READ_BYTES];
        let mut chunk = ReadBuf::uninit(&mut space);
        let read = ready!(Pin::new(pipe).poll_read(cx, &mut chunk));
        self.push(chunk.filled());
        Poll::Ready(read.is_ok() && !chunk.filled().is_empty())
    }

    fn catch_up(&mut self) {
        let waiting = self.pipe.as_ref().map(sys::read_waiting).unwrap_or_default();
        waiting.chunks(READ_BYTES).for_each(|chunk| self.push(chunk));
    }

    fn close(&mut self) {
        self.catch_up();
        if self.pipe.take().is_some() {
            let rest = self.text.finish();
            self.record(&rest);
        }
    }

    fn push(&mut self, bytes: &[u8]) {
        let text = self.text.push(bytes);
        self.record(&text);
    }

    fn record(&mut self, text: &str) {
        if text.is_empty() {
            return;
        }
        if let Some(log) = &mut self.log {
            log.append(text);
        }
        self.tail = end_of(&(std::mem::take(&mut self.tail) + text)).to_owned();
    }
}

fn end_of(text: &str) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(TAIL_BYTES))..]
}

/// Turns a stream of bytes into redacted text, holding back what may be the start of a secret.
struct Redactor {
    secrets: Secrets,
    held: Vec<u8>,
    /// Inside a credential too long to hold, which is dropped up to the next white space.
    skipping: bool,
    mid_line: bool,
}

impl Redactor {
    fn new(secrets: Secrets) -> Self {
        Self { secrets, held: Vec::new(), skipping: false, mid_line: false }
    }

    /// Returns the text that has become safe to pass on.
    fn push(&mut self, mut bytes: &[u8]) -> String {
        if self.skipping {
            let Some(end) = bytes.iter().position(u8::is_ascii_whitespace) else {
                return String::new();
            };
            (bytes, self.skipping) = (&bytes[end..], false);
        }
        self.held.extend_from_slice(bytes);

        let lines = memchr::memrchr(b'\n', &self.held).map_or(0, |at| at + 1);
        // A private key is one secret of many lines.
        let mut text = self.release(self.secrets.cut_before(&self.held, lines));
        if self.held.len() > LONGEST_LINE {
            text += &self.release_piece();
        }
        if self.held.is_empty() {
            self.held = Vec::new();
        }
        if !text.is_empty() {
            self.mid_line = !text.ends_with('\n');
        }
        text
    }

    /// Cuts an overlong line at a place where cutting makes no difference to what is masked.
    fn release_piece(&mut self) -> String {
        let whole = self.redact(&self.held);
        for step in 1..LONGEST_LINE / LOOKAHEAD {
            let mut cut = self.held.len() - step * LOOKAHEAD;
            // Not inside a character: UTF-8 has three continuation bytes at most.
            cut -= (0..3).take_while(|back| self.held[cut - back] & 0xC0 == 0x80).count();
            let cut = self.secrets.cut_before(&self.held, cut);
            let (front, back) = self.held.split_at(cut);
            let front = self.redact(front);
            if whole.strip_prefix(&front).is_some_and(|rest| rest == self.redact(back)) {
                self.held.drain(..cut);
                return front;
            }
        }
        self.skipping = whole.ends_with(MASK);
        self.release(self.secrets.cut_before(&self.held, self.held.len()))
    }

    fn release(&mut self, length: usize) -> String {
        let text = self.redact(&self.held[..length]);
        self.held.drain(..length);
        text
    }

    /// The unfinished line. If it stops well inside a secret, that part is masked too.
    fn peek(&self) -> String {
        match self.secrets.cut_before(&self.held, self.held.len()) {
            cut if self.held.len() - cut > MASK.len() => self.redact(&self.held[..cut]) + MASK,
            _ => self.redact(&self.held),
        }
    }

    /// The rest, ending in a line feed so that the next run's header starts a line.
    fn finish(&mut self) -> String {
        let rest = self.peek();
        self.held = Vec::new();
        if rest.is_empty() && !self.mid_line { rest } else { rest + "\n" }
    }

    fn redact(&self, bytes: &[u8]) -> String {
        self.secrets.redact(&String::from_utf8_lossy(bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redactor() -> Redactor {
        let secrets = Secrets::default();
        secrets.add("hunter2hunter2");
        secrets.add("BEGIN\nkey material\nEND");
        Redactor::new(secrets)
    }

    fn stream<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> String {
        let mut redactor = redactor();
        let mut text = String::new();
        for chunk in chunks {
            text += &redactor.push(chunk);
            assert!(redactor.held.len() <= LONGEST_LINE);
        }
        text + &redactor.finish()
    }

    #[test]
    fn any_split_of_the_bytes_masks_the_same() {
        let text =
            "é hunter2hunter2\nBEGIN\nkey material\nEND\nBEGIN\nno\nBearer abc1 end".as_bytes();
        let expected = "é ***\n***\nBEGIN\nno\nBearer *** end\n";
        for at in 0..text.len() {
            assert_eq!(stream([&text[..at], &text[at..]]), expected, "split at {at}");
        }
        assert_eq!(stream(text.chunks(1)), expected);
    }

    #[test]
    fn a_line_that_never_ends_is_masked_in_bounded_memory() {
        let text = "é hunter2hunter2 and token=abcdef, \"password\": \"a b\" ".repeat(1500);
        let expected = redactor().redact(text.as_bytes()) + "\n";
        for size in [1000, 4099, READ_BYTES] {
            assert!(stream(text.as_bytes().chunks(size)) == expected, "in chunks of {size}");
        }
    }

    #[test]
    fn a_credential_longer_than_the_buffer_is_masked_to_its_end() {
        let text = format!("token={} next\n", "A".repeat(5 * LONGEST_LINE));
        assert_eq!(stream(text.as_bytes().chunks(READ_BYTES)), "token=*** next\n");
    }

    #[test]
    fn a_server_that_dies_inside_a_secret_does_not_leave_half_of_it() {
        assert_eq!(stream([&b"key hunter2hun"[..]]), "key ***\n");
    }
}
