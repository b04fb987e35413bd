//! The front for one client on a pair of byte streams, one message to a line.
//!
//! A client that does not read its replies is not read from either, so it stalls only itself.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, mpsc};
use tokio::time::{sleep, timeout};

use super::dispatch::Work;
use super::hub::Hub;
use super::message::{self, Message, Parsed};
use super::outbox::{FULL_BYTES, Outbox};
use super::peer::Peer;
use super::reply::{Fault, Reply};
use crate::wire::{Frame, Lines, Object, code};

/// What a pipe holds.
const CHUNK_BYTES: usize = 64 * 1024;

/// A burst of requests from a script waits this long for room, before its rest is refused. It
/// cannot wait for ever: what would make room, a cancellation or an answer, may be behind it.
const ROOM_WAIT: Duration = Duration::from_secs(1);

/// How long the last replies have to get out.
pub(super) const LAST_WORDS: Duration = Duration::from_secs(2);

struct Connection<'a> {
    hub: &'a Arc<Hub>,
    peer: Arc<Peer>,
    written: Notify,
}

/// Serves a client until its input has ended and its requests are answered, or until a shutdown.
/// `gone` ends when it is known that nobody reads any more; it is polled once the input has ended.
pub(super) async fn serve(
    hub: &Arc<Hub>,
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin,
    gone: impl Future<Output = ()>,
) -> io::Result<()> {
    let connection = Connection { hub, peer: Peer::new(), written: Notify::new() };
    let peer = &connection.peer;
    hub.strays.open_front(Some(peer));
    let reading = async {
        // Nothing is ever sent: the channel closes when the last request has queued its reply.
        let (running, mut all_answered) = mpsc::channel(1);
        tokio::select! {
            biased;
            read = connection.read(input, running) => read?,
            _ = hub.drained.wait() => {}
        }
        peer.fall_silent();
        let patience = if hub.drained.initialized() { LAST_WORDS } else { hub.limits.drain };
        tokio::select! {
            _ = all_answered.recv() => {}
            () = sleep(patience) => {}
            () = gone => {}
        }
        io::Result::Ok(())
    };
    let mut writing = pin!(connection.write(output));
    let outcome = tokio::select! {
        biased;
        read = reading => match read {
            Ok(()) => {
                peer.close();
                let patience = if hub.closing.initialized() { LAST_WORDS } else { hub.limits.drain };
                timeout(patience, writing).await.unwrap_or(Ok(()))
            }
            Err(error) => Err(error),
        },
        written = &mut writing => written,
    };
    let is_hang_up =
        |kind| matches!(kind, io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset);
    outcome.or_else(|error| if is_hang_up(error.kind()) { Ok(()) } else { Err(error) })
}

impl Connection<'_> {
    async fn read(
        &self,
        mut input: impl AsyncRead + Unpin,
        running: mpsc::Sender<()>,
    ) -> io::Result<()> {
        let limits = &self.hub.limits;
        let (mut lines, mut frames) = (Lines::new(limits.message_bytes), Vec::new());
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        let mut is_jammed = false;
        loop {
            chunk.clear();
            let has_ended = input.read_buf(&mut chunk).await? == 0;
            lines.push(&chunk, &mut |frame| frames.push(frame));
            if has_ended {
                lines.finish(&mut |frame| frames.push(frame));
            }
            for parsed in
                frames.drain(..).filter_map(|frame| read_frame(frame, limits.message_bytes))
            {
                if matches!(parsed, Parsed::One(Message::Request(_))) {
                    is_jammed = self.peer.in_flight() >= limits.requests
                        && (is_jammed
                            || timeout(ROOM_WAIT, self.peer.fewer_than(limits.requests))
                                .await
                                .is_err());
                }
                self.caught_up().await;
                self.handle(parsed, &running);
            }
            if has_ended {
                return Ok(());
            }
        }
    }

    fn handle(&self, parsed: Parsed, running: &mpsc::Sender<()>) {
        let outbox = &self.peer.outbox;
        match self.hub.receive(parsed, Some(&self.peer), outbox) {
            Work::Nothing => {}
            Work::Reply(reply) => outbox.force(reply.text),
            // Closing the peer ends it.
            Work::Run(run) => {
                let (outbox, running) = (outbox.clone(), running.clone());
                tokio::spawn(async move {
                    run.await.into_iter().for_each(|reply| deliver(&outbox, reply));
                    drop(running);
                });
            }
        }
    }

    async fn caught_up(&self) {
        while self.peer.outbox.is_behind() {
            self.written.notified().await;
        }
    }

    /// Small messages that are ready together go out in one write.
    async fn write(&self, mut output: impl AsyncWrite + Unpin) -> io::Result<()> {
        let (outbox, mut buffer) = (&self.peer.outbox, Vec::new());
        while poll_fn(|cx| outbox.poll_ready(cx)).await {
            while buffer.len() < CHUNK_BYTES
                && let Some(message) = outbox.take()
            {
                if message.len() < CHUNK_BYTES {
                    buffer.extend_from_slice(&message);
                } else {
                    output.write_all(&buffer).await?;
                    output.write_all(&message).await?;
                    buffer.clear();
                }
                buffer.push(b'\n');
            }
            output.write_all(&buffer).await?;
            output.flush().await?;
            buffer.clear();
            self.written.notify_one();
        }
        Ok(())
    }
}

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        self.hub.strays.leave(&self.peer);
    }
}

fn read_frame(frame: Frame, limit: usize) -> Option<Parsed> {
    match frame {
        Frame::Whole(line) => (!line.trim_ascii().is_empty()).then(|| message::parse(line)),
        Frame::Oversized(skim) => Some(Parsed::One(Message::Invalid {
            id: skim.request_id().filter(|id| message::is_id(id.view())),
            fault: Fault::too_large(limit),
        })),
    }
}

fn deliver(outbox: &Outbox, Reply { text, id, .. }: Reply) {
    if !outbox.send(text) {
        let why = format!(
            "the reply was dropped, because the client has {FULL_BYTES} bytes of others to read"
        );
        let fault = Fault::new(code::INTERNAL_ERROR, why)
            .with_data(&Object::default().text("delivery", "answered"));
        outbox.force(fault.reply(id.as_ref(), false).text);
    }
}
