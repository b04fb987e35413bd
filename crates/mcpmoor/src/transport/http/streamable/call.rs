//! One request, from its POST to its answer, through any resumptions of its stream.

use std::sync::atomic::Ordering;
use std::time::Duration;

use http::StatusCode;
use tokio::time::{sleep, timeout};

use super::{Cursor, Link, has_sessions};
use crate::error::{Delivery, Error, ErrorKind, Result};
use crate::transport::Outgoing;
use crate::transport::http::answer::{Answer, Content};
use crate::transport::http::body::Body;
use crate::transport::http::exchange::Parcel;
use crate::transport::http::refusal::{Refusal, expiry_in, not_a_reply, not_mcp};
use crate::wire::{
    Event, Events, Frame, Incoming, OversizedMessage, Reply, ReplyTo, RequestId, Revision, decode,
    too_large,
};

/// Resumptions in a row that may come to nothing. With the waits between them, a server that is
/// gone is given up on in under two seconds.
const FRUITLESS_RESUMPTIONS: u32 = 3;

/// The first wait before resuming, if the server names none. It doubles.
const RESUME_AFTER: Duration = Duration::from_millis(200);

/// Keeps `retry: 0` from becoming a busy loop.
const MIN_RETRY: Duration = Duration::from_millis(20);

/// A resumed stream that is quiet for this long is resumed again, which loses nothing. Servers
/// modelled on server-everything replay what they have stored, and then send nothing new.
const FIRST_QUIET: Duration = Duration::from_secs(2);

/// Less than the 15 s between the comments with which those servers keep such a stream alive.
const MAX_QUIET: Duration = Duration::from_secs(10);

pub(super) struct Call<'a> {
    link: &'a Link,
    id: RequestId,
    revision: Option<Revision>,
    /// The server has shown that it is working on the request.
    begun: bool,
    /// How long the stream may be quiet, once it has been resumed.
    quiet: Option<Duration>,
    /// `Ok` once the inbox has the answer.
    outcome: Option<Result<()>>,
}

/// Why we stopped reading a response that did not break.
#[derive(PartialEq, Eq)]
enum Pause {
    Over,
    Quiet,
}

impl<'a> Call<'a> {
    pub(super) fn new(link: &'a Link, id: RequestId, revision: Option<Revision>) -> Self {
        Self { link, id, revision, begun: false, quiet: None, outcome: None }
    }

    pub(super) async fn run(mut self, message: &Outgoing, parcel: &Parcel) {
        if let Err(error) = self.exchange(message, parcel).await {
            self.link.inbox.fail(self.id, error.redact(&self.link.client.secrets));
            self.link.flights.settle(self.id);
        }
    }

    async fn exchange(&mut self, message: &Outgoing, parcel: &Parcel) -> Result<()> {
        let link = self.link;
        let posted = link.post(message, parcel).await;
        let mut answer = posted.inspect_err(|error| link.retire_if_unreachable(error))?;
        self.begun = answer.is_see_other;
        if !answer.status.is_success() {
            return self.refused(Refusal::read(answer, &link.client).await);
        }
        let is_empty = matches!(answer.status, StatusCode::ACCEPTED | StatusCode::NO_CONTENT);
        match answer.content() {
            Content::Events => self.follow(answer.into_body()).await,
            Content::Json => self.read_json(answer).await,
            Content::Other if is_empty && link.speaks_mcp.load(Ordering::Relaxed) => {
                self.unanswered(&answer)
            }
            Content::Other => Err(self.not_mcp(&answer)),
            Content::Unstated => match answer.body.peek().await.map_err(cut_off)?.trim_ascii() {
                [] | [b'{' | b'[', ..] => self.read_json(answer).await,
                [b'<', ..] => Err(self.not_mcp(&answer)),
                _ => self.follow(answer.into_body()).await,
            },
        }
    }

    fn refused(&mut self, refusal: Refusal) -> Result<()> {
        let named = self.link.session_for(self.revision).is_some();
        if has_sessions(self.revision) && refusal.ends_session(Some(self.id), named) {
            return Err(self.link.expire(refusal.into_expiry()));
        }
        let otherwise = refusal.error.clone();
        self.deliver(Incoming::Reply(refusal.into_reply()?));
        self.outcome.take().unwrap_or(Err(otherwise))
    }

    fn not_mcp(&self, answer: &Answer) -> Error {
        let error = not_mcp(answer, &self.link.client);
        if self.link.speaks_mcp.load(Ordering::Relaxed) {
            let hint = "a proxy or a network's login page may be answering in the server's place";
            error.with_delivery(Delivery::Unknown).with_hint(hint)
        } else {
            error.permanent()
        }
    }

    /// A success with nothing in it. Some servers go on to answer on the standing stream.
    fn unanswered(&self, answer: &Answer) -> Result<()> {
        if answer.status == StatusCode::ACCEPTED
            && self.link.standing.listening.load(Ordering::Relaxed)
        {
            return Ok(());
        }
        let message = format!("{} without a reply", answer.headline());
        let error = Error::new(ErrorKind::Disconnected, message).with_delivery(Delivery::Unknown);
        Err(error.with_http_status(answer.status.as_u16()))
    }

    async fn read_json(&mut self, mut answer: Answer) -> Result<()> {
        let client = &self.link.client;
        let body = answer.body.whole(client.limit).await?;
        if body.trim_ascii().is_empty() {
            return self.unanswered(&answer);
        }
        decode(Frame::Whole(body.clone()), client.limit, &mut |message| self.take(message));
        self.outcome.take().unwrap_or_else(|| Err(not_a_reply(&answer, &body, client)))
    }

    /// Reads the request's stream, and those that resume it, until there is an outcome.
    async fn follow(&mut self, mut body: Body) -> Result<()> {
        let (mut cursor, mut fruitless) = (Cursor::default(), 0);
        loop {
            let mut events = Events::new(self.link.client.limit);
            let end = self.read_events(&mut body, &mut events).await;
            if let Some(outcome) = self.outcome.clone() {
                if outcome.is_ok() {
                    self.drain(&mut body, &mut events).await;
                }
                return outcome;
            }
            drop(body);
            // A server that names a wait and then ends the stream in good order is being polled.
            let progressed = cursor.advance(&events)
                || end.as_ref().is_ok_and(|pause| *pause == Pause::Quiet || cursor.retry.is_some());
            fruitless = if progressed { 0 } else { fruitless + 1 };
            let cause = cut_off(end.err().unwrap_or_else(|| {
                Error::new(ErrorKind::Disconnected, "its stream ended before the answer came")
            }));
            let stateless = self.revision.is_some_and(Revision::is_stateless);
            if stateless || cursor.last_id.is_none() || cause.kind() != ErrorKind::Disconnected {
                return Err(cause);
            }
            self.begun = true;
            self.quiet = Some(self.quiet.map_or(FIRST_QUIET, |quiet| MAX_QUIET.min(quiet * 2)));
            body = self.resume(&cursor, &mut fruitless).await.map_err(|why| {
                cause.reword(|cause| format!("{cause}; resuming failed: {}", why.message()))
            })?;
        }
    }

    async fn resume(&self, cursor: &Cursor, fruitless: &mut u32) -> Result<Body> {
        let link = self.link;
        let mut failure = Error::new(ErrorKind::Disconnected, "it had nothing more to send");
        while *fruitless < FRUITLESS_RESUMPTIONS {
            let wait = cursor.retry.unwrap_or(RESUME_AFTER * (1 << *fruitless));
            sleep(wait.max(MIN_RETRY)).await;
            *fruitless += 1;
            failure = match link.get(cursor).await {
                Err(error) => error,
                Ok(answer) if !answer.status.is_success() => {
                    let refusal = Refusal::read(answer, &link.client).await;
                    if refusal.ends_session(None, link.session.get().is_some()) {
                        return Err(link.expire(refusal.into_expiry()));
                    } else if !matches!(refusal.status, 409 | 429 | 502..=504) {
                        return Err(refusal.error);
                    }
                    refusal.error
                }
                Ok(answer) if answer.content() == Content::Events => {
                    *fruitless -= 1;
                    return Ok(answer.body);
                }
                Ok(answer) => return Err(not_mcp(&answer, &link.client)),
            };
        }
        link.retire_if_unreachable(&failure);
        Err(failure)
    }

    /// Returns when there is an outcome, or the response has ended or gone quiet.
    async fn read_events(&mut self, body: &mut Body, events: &mut Events) -> Result<Pause> {
        while self.outcome.is_none() {
            let next = match self.quiet {
                Some(quiet) => timeout(quiet, body.chunk()).await.ok(),
                None => Some(body.chunk().await),
            };
            let Some(next) = next else { return Ok(Pause::Quiet) };
            let Some(chunk) = next? else {
                self.take_unfinished(events);
                break;
            };
            events.push(&chunk, &mut |event| self.take_event(event));
            if let Some(skim) = events.overflow() {
                self.overflow(skim);
            }
        }
        Ok(Pause::Over)
    }

    /// Reads on after the answer, for as long as a settled request's task is left to run.
    async fn drain(&mut self, body: &mut Body, events: &mut Events) {
        while let Ok(Some(chunk)) = body.chunk().await {
            events.push(&chunk, &mut |event| self.take_event(event));
        }
    }

    fn take_event(&mut self, event: Event) {
        match event.data {
            _ if event.name == "endpoint" && self.revision.is_none() => {
                let error = Error::new(ErrorKind::Protocol, "speaks the older HTTP+SSE transport")
                    .with_hint("set `transport` to `sse` for this server");
                self.outcome.get_or_insert(Err(error.permanent()));
            }
            Frame::Oversized(skim) => self.overflow(&skim),
            frame => decode(frame, self.link.client.limit, &mut |message| self.take(message)),
        }
    }

    /// A last event without its blank line counts if it is whole. Half of one is a broken stream.
    fn take_unfinished(&mut self, events: &mut Events) {
        let Some(frame) = events.unfinished() else { return };
        decode(frame, self.link.client.limit, &mut |message| match &message {
            Incoming::Reply(reply)
                if reply.outcome.as_ref().is_err_and(|error| error.kind() != ErrorKind::Rpc) => {}
            _ => self.take(message),
        });
    }

    fn overflow(&mut self, skim: &OversizedMessage) {
        let delivery = skim.reply_to().map_or(Delivery::Unknown, |_| Delivery::Answered);
        self.outcome.get_or_insert(Err(too_large(self.link.client.limit).with_delivery(delivery)));
    }

    fn take(&mut self, message: Incoming) {
        match &message {
            // Some servers replay the events of every stream on any that is resumed.
            Incoming::Reply(Reply { to: ReplyTo::Id(id), .. })
                if self.quiet.is_some() && *id != self.id =>
            {
                return self.link.receive_unbidden(message);
            }
            Incoming::Reply(reply) if self.outcome.is_none() && has_sessions(self.revision) => {
                if let Some(cause) = expiry_in(reply) {
                    let delivery = if self.begun { Delivery::Unknown } else { cause.delivery() };
                    self.outcome = Some(Err(self.link.expire(cause).with_delivery(delivery)));
                    return;
                }
            }
            Incoming::Request { .. } | Incoming::Notification { .. } => self.begun = true,
            Incoming::Reply(_) | Incoming::Embedded(_) | Incoming::Junk(_) => {}
        }
        self.deliver(message);
    }

    fn deliver(&mut self, message: Incoming) {
        if matches!(message, Incoming::Reply(_)) {
            self.link.speaks_mcp.store(true, Ordering::Relaxed);
        }
        if self.link.inbox.receive(message, self.outcome.is_none().then_some(self.id)) {
            self.link.flights.settle(self.id);
            self.outcome = Some(Ok(()));
        }
    }
}

fn cut_off(error: Error) -> Error {
    error.with_delivery(Delivery::Unknown)
}
