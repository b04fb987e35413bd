//! The older HTTP+SSE transport. The server's messages come on one event stream, and each of ours
//! is a POST to the endpoint that the stream names.
//!
//! The stream is the session. It cannot be resumed, so losing it loses the connection.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::{Instant, timeout, timeout_at};
use url::Url;

use super::IDLE_TIMEOUT;
use super::body::Body;
use super::client::{HttpClient, RequestSpec};
use super::error_response::{ErrorResponse, expiry_in, not_mcp};
use super::exchange::{Payload, masked_url, without_credentials};
use super::final_response::{ContentKind, FinalResponse};
use super::redirect::Endpoint;
use super::tasks::{DRAIN_TIMEOUT, Tasks};
use crate::error::{Delivery, Error, ErrorKind, Result};
use crate::transport::{Inbox, Outgoing, Transport, TransportKind};
use crate::wire::{Frame, Incoming, ReplyTo, RequestId, SseEvent, SseParser, decode, too_large};

/// How long an event past the size cap may go on before we give up the stream that it blocks.
const SKIP_TIMEOUT: Duration = Duration::from_secs(3);

/// A response to a POST: a success, or an error status.
type Posted = Result<FinalResponse, ErrorResponse>;

pub(super) struct Sse(Arc<SseConnection>);

/// What the tasks of one connection share.
struct SseConnection {
    client: HttpClient,
    inbox: Arc<dyn Inbox>,
    tasks: Tasks,
    announced: Endpoint,
    /// Where the endpoint is if the server does not know the prefix that it is mounted under.
    prefixed: Option<Endpoint>,
    /// Whichever of the two has taken a message, after any redirects.
    endpoint: OnceLock<Endpoint>,
}

impl Sse {
    pub(super) async fn open(client: HttpClient, url: Url, inbox: Arc<dyn Inbox>) -> Result<Self> {
        let configured = Endpoint::untried(url);
        let mut response = client.fetch(RequestSpec::listen(&configured, None)).await?;
        if !response.status.is_success() {
            return Err(ErrorResponse::read(response, &client).await.error);
        }
        if !matches!(response.content(), ContentKind::EventStream | ContentKind::Unstated) {
            return Err(not_mcp(&response, &client).permanent());
        }
        let (stream, mut body) =
            (response.reached.take().unwrap_or(configured), response.into_body());
        let mut events = SseParser::new(client.limit);
        let (announced, early) = first_endpoint(&stream.url, &mut body, &mut events, client.limit)
            .await
            .map_err(|error| error.redact(&client.secrets))?;

        let prefixed = under_prefix(&stream.url, &announced).map(|url| stream.leading_to(url));
        let (announced, endpoint) = (stream.leading_to(announced), OnceLock::new());
        let tasks = Tasks::new(client.send_timeout);
        let conn = Arc::new(SseConnection { client, inbox, tasks, announced, prefixed, endpoint });
        let reader = Arc::clone(&conn);
        conn.tasks.spawn(async move {
            for event in early {
                reader.take(event);
            }
            let cause = reader.read(body, events).await.redact(&reader.client.secrets);
            let unsent = reader.tasks.abort();
            reader.inbox.lose(cause, &unsent);
        })?;
        Ok(Self(conn))
    }
}

impl Transport for Sse {
    fn kind(&self) -> TransportKind {
        TransportKind::Sse
    }

    fn send(&self, mut message: Outgoing) -> Result<()> {
        let conn = Arc::clone(&self.0);
        let Some(id) = message.id else {
            return self.0.tasks.spawn_one_way(async move { conn.notify(message).await });
        };
        let payload = Payload::new(std::mem::take(&mut message.body));
        self.0.tasks.spawn_request(id, payload.clone(), async move {
            if let Err(error) = conn.request(id, &message, &payload).await {
                conn.fail(id, error);
            }
        })
    }

    fn finish_handshake(&self, notification: Outgoing) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.0.notify(notification))
    }

    fn withdraw(&self, id: RequestId) -> Delivery {
        self.0.tasks.withdraw(id)
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.0.tasks.close())
    }
}

impl Drop for Sse {
    fn drop(&mut self) {
        self.0.tasks.abort();
    }
}

impl SseConnection {
    async fn post(&self, message: &Outgoing, payload: &Payload) -> Result<Posted> {
        if let Some(endpoint) = self.endpoint.get() {
            return self.post_to(endpoint, message, payload).await;
        }
        match (self.post_to(&self.announced, message, payload).await?, &self.prefixed) {
            (Err(first), Some(prefixed))
                if matches!(first.status, 404 | 405)
                    && first.error.delivery() == Delivery::NotSent =>
            {
                Ok(self.post_to(prefixed, message, payload).await?.map_err(|mut second| {
                    let first = first.error.message();
                    second.error = second.error.reword(|second| format!("{first}; {second}"));
                    second
                }))
            }
            (outcome, _) => Ok(outcome),
        }
    }

    async fn post_to(
        &self,
        endpoint: &Endpoint,
        message: &Outgoing,
        payload: &Payload,
    ) -> Result<Posted> {
        let mut response = self.client.fetch(RequestSpec::post(endpoint, message, payload)).await?;
        if !response.status.is_success() {
            return Ok(Err(ErrorResponse::read(response, &self.client).await));
        }
        if let Some(reached) = response.reached.take() {
            self.endpoint.get_or_init(|| reached);
        }
        Ok(Ok(response))
    }

    async fn notify(&self, mut message: Outgoing) -> Result<()> {
        let payload = Payload::new(std::mem::take(&mut message.body));
        let mut response = self.post(&message, &payload).await?.map_err(|refusal| refusal.error)?;
        let _ = timeout(DRAIN_TIMEOUT, response.body.prefix()).await;
        Ok(())
    }

    /// Posts a request. After `Ok`, its answer has come or is for the stream to bring.
    async fn request(&self, id: RequestId, message: &Outgoing, payload: &Payload) -> Result<()> {
        let posted = self.post(message, payload).await.inspect_err(|error| {
            if error.kind() == ErrorKind::Unavailable {
                self.inbox.retire(error.clone());
            }
        });
        match posted? {
            // A few servers answer in the response, as they would over Streamable HTTP.
            Ok(mut response) if response.content() == ContentKind::Json => {
                let Ok(body) = response.body.whole(self.client.limit).await else { return Ok(()) };
                decode(Frame::Whole(body), self.client.limit, &mut |message| {
                    // Others acknowledge with something that only looks like a reply.
                    if let Incoming::Reply(reply) = &message
                        && reply.to == ReplyTo::Id(id)
                        && response.status == http::StatusCode::OK
                    {
                        self.deliver(message);
                    }
                });
            }
            Ok(mut response) => drop(response.body.prefix().await),
            Err(refusal) if message.revision.is_some() && refusal.ends_session(Some(id), true) => {
                let cause = refusal.into_expiry();
                self.inbox.retire(cause.clone());
                return Err(cause);
            }
            Err(refusal) => {
                let otherwise = refusal.error.clone();
                if !self.inbox.receive(Incoming::Reply(refusal.into_reply()?), Some(id)) {
                    return Err(otherwise);
                }
                self.tasks.finish(id);
            }
        }
        Ok(())
    }

    fn fail(&self, id: RequestId, error: Error) {
        self.inbox.fail(id, error.redact(&self.client.secrets));
        self.tasks.finish(id);
    }

    /// Reads the stream for as long as it lasts, and returns why it ended.
    async fn read(&self, mut body: Body, mut events: SseParser) -> Error {
        loop {
            match timeout(IDLE_TIMEOUT, body.chunk()).await {
                Ok(Ok(Some(chunk))) => events.push(&chunk, &mut |event| self.take(event)),
                Ok(Ok(None)) => {
                    return Error::new(ErrorKind::Disconnected, "its event stream ended");
                }
                Ok(Err(error)) => return error,
                // A call has its own deadline, and is withdrawn when that passes.
                Err(_) if self.tasks.has_requests() => {}
                Err(_) => {
                    let message = format!("its event stream was silent for {IDLE_TIMEOUT:?}");
                    return Error::new(ErrorKind::Disconnected, message);
                }
            }
            if let Err(error) = self.skip_overflow(&mut body, &mut events).await {
                return error;
            }
        }
    }

    /// Reads to the end of an event that has passed the cap. Its id may come last, and every
    /// other answer is waiting behind it.
    async fn skip_overflow(&self, body: &mut Body, events: &mut SseParser) -> Result<()> {
        if events.overflow().is_none() {
            return Ok(());
        }
        let deadline = Instant::now() + SKIP_TIMEOUT;
        while let Some(oversized) = events.overflow() {
            let next = timeout_at(deadline, body.chunk()).await;
            if let (Ok(Ok(Some(chunk))), true) = (next, Instant::now() < deadline) {
                events.push(&chunk, &mut |event| self.take(event));
                continue;
            }
            let cause = too_large(self.client.limit);
            if let Some(ReplyTo::Id(id)) = oversized.reply_to() {
                self.inbox.retire(cause.clone().with_kind(ErrorKind::Disconnected));
                self.fail(id, cause.clone().with_delivery(Delivery::Answered));
                return Err(cause.with_kind(ErrorKind::Disconnected));
            }
            return Err(cause);
        }
        Ok(())
    }

    fn take(&self, event: SseEvent) {
        if event.name != "endpoint" {
            decode(event.data, self.client.limit, &mut |message| self.deliver(message));
        }
    }

    fn deliver(&self, message: Incoming) {
        let (Incoming::Reply(reply) | Incoming::Embedded(reply)) = &message else {
            self.inbox.receive(message, None);
            return;
        };
        match (&reply.to, expiry_in(reply)) {
            (&ReplyTo::Id(id), Some(cause)) => {
                self.inbox.retire(cause.clone().redact(&self.client.secrets));
                self.fail(id, cause);
            }
            (&ReplyTo::Id(id), None) => {
                self.inbox.receive(message, None);
                self.tasks.finish(id);
            }
            // The inbox may attribute an error without an id to the only open request.
            (ReplyTo::Nobody | ReplyTo::Foreign(_), _) => {
                self.tasks.finish_sole();
                self.inbox.receive(message, None);
            }
        }
    }
}

/// Reads up to the `endpoint` event. Returns its URL, and the events that arrived along with it.
async fn first_endpoint(
    stream: &Url,
    body: &mut Body,
    events: &mut SseParser,
    limit: usize,
) -> Result<(Url, Vec<SseEvent>)> {
    let mut seen = Vec::new();
    while let Some(chunk) = body.chunk().await? {
        events.push(&chunk, &mut |event| {
            if event.name == "endpoint" || !seen.is_empty() {
                seen.push(event);
            }
        });
        match seen.first().map(|event| &event.data) {
            Some(Frame::Whole(data)) => {
                return Ok((endpoint_url(stream, &String::from_utf8_lossy(data))?, seen));
            }
            None if events.overflow().is_none() => {}
            Some(Frame::Oversized(_)) | None => return Err(too_large(limit)),
        }
    }
    let message =
        format!("the event stream at {} ended without naming an endpoint", masked_url(stream));
    Err(Error::new(ErrorKind::Disconnected, message))
}

/// An endpoint on another origin would be handed our calls, so it is refused.
fn endpoint_url(stream: &Url, announced: &str) -> Result<Url> {
    let refusal = |what: &str| {
        let message = format!("the event stream at {} names {what}", masked_url(stream));
        Error::new(ErrorKind::Protocol, message).permanent()
    };
    let url =
        stream.join(announced.trim()).map_err(|_| refusal("an endpoint that is not a URL"))?;
    if url.origin() != stream.origin() {
        return Err(refusal(&format!("an endpoint on another origin, {}", masked_url(&url)))
            .with_hint(
                "use the same scheme, host and port in `url`, or have the server name a path",
            ));
    }
    Ok(without_credentials(url))
}

/// The endpoint under the stream's own directory, unless it is there already.
fn under_prefix(stream: &Url, endpoint: &Url) -> Option<Url> {
    let (prefix, _) = stream.path().trim_end_matches('/').rsplit_once('/')?;
    if endpoint.path().starts_with(&format!("{prefix}/")) {
        return None;
    }
    let mut url = endpoint.clone();
    url.set_path(&format!("{prefix}{}", endpoint.path()));
    Some(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_must_be_on_the_streams_origin() {
        let stream = Url::parse("https://a.test/x/sse").unwrap();
        assert_eq!(endpoint_url(&stream, " m?s=1\n").unwrap().as_str(), "https://a.test/x/m?s=1");
        for other in ["//b.test/m", "http://a.test/m", "https://a.test:444/m", "file:///m"] {
            assert!(endpoint_url(&stream, other).unwrap_err().is_permanent(), "{other}");
        }
    }

    #[test]
    fn the_prefix_is_the_streams_directory() {
        let prefixed = |stream: &str, endpoint: &str| {
            let stream = Url::parse("http://a.test").unwrap().join(stream).unwrap();
            under_prefix(&stream, &stream.join(endpoint).unwrap()).map(String::from)
        };
        assert_eq!(prefixed("/a/b/sse/", "/m/?s=1").unwrap(), "http://a.test/a/b/m/?s=1");
        assert_eq!(prefixed("/sse", "/m"), None);
        assert_eq!(prefixed("/a/sse", "/a/m"), None);
    }
}
