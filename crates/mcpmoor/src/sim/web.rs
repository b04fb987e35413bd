//! A server at a URL, in the place of the network under the real HTTP transports.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::fault::Fault;
use super::front_end::{FrontEnd, OTHER_HOST, RESULT_PATH};
use super::server::{Act, ActSender, Era, Message, Server, Wire};
use crate::transport::http::{Exchange, Request, Response};
use crate::{Error, ErrorKind, Result};

const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");

type Acts = mpsc::UnboundedReceiver<Act>;

/// What a remote server holds between requests.
#[derive(Default)]
pub(super) struct SimulatedSite {
    last_number: u64,
    /// With the one stream of each, on HTTP+SSE.
    pub(super) sessions: BTreeMap<u64, Option<ActSender>>,
    /// Streams that were cut and can be resumed, by the id of their only event that has one.
    cut: BTreeMap<u64, Acts>,
    /// Work goes on when its client leaves.
    work: JoinSet<()>,
    paths: Vec<Weak<Path>>,
}

impl SimulatedSite {
    pub(super) fn restart(&mut self) {
        self.sessions.clear();
        self.cut.clear();
        self.stop_work();
    }

    pub(super) fn stop_work(&mut self) {
        self.work.abort_all();
    }

    pub(super) fn freeze(&self, time: Duration) {
        self.paths.iter().filter_map(Weak::upgrade).for_each(|path| path.freeze(time));
    }

    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }
}

/// The way from one HTTP client to the server.
struct Path {
    frozen_until: Mutex<Option<Instant>>,
}

impl Path {
    fn freeze(&self, time: Duration) {
        *self.frozen_until.lock() = Some(Instant::now() + time);
    }

    async fn clear(&self) {
        let until = self.frozen_until.lock().filter(|until| *until > Instant::now());
        if let Some(until) = until {
            sleep_until(until).await;
        }
    }
}

/// One HTTP client's link. Its responses share it, so it is open until they too are dropped.
struct Link {
    server: Arc<Server>,
    path: Arc<Path>,
}

pub(super) fn connect(server: Arc<Server>) -> Arc<dyn Exchange> {
    let path = Arc::new(Path { frozen_until: Mutex::default() });
    server.state().open += 1;
    server.state().site.paths.push(Arc::downgrade(&path));
    Arc::new(Arc::new(Link { server, path }))
}

impl Drop for Link {
    fn drop(&mut self) {
        self.server.state().open -= 1;
    }
}

impl Exchange for Arc<Link> {
    fn send<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Result<Response>> {
        Box::pin(async move {
            match request.method {
                Method::POST => self.post(request).await,
                _ if request.url.path() == RESULT_PATH => {
                    let front_end = FrontEnd::random(&mut self.server.state().random);
                    Ok(front_end.response(&request.url, false))
                }
                _ => {
                    self.path.clear().await;
                    Ok(self.get_or_delete(request))
                }
            }
        })
    }
}

impl Link {
    async fn post(self: &Arc<Self>, request: &Request) -> Result<Response> {
        let server = &self.server;
        let attempt = request.body.as_ref().unwrap().attempt().ok_or_else(broken)?;
        // The body cannot be looked at without taking it, so a fault that comes before that is
        // drawn for any POST at all.
        let early = server.draw("POST");
        server.note(|| format!("is posted to: {early:?}"));
        match early {
            Some(Fault::Unreachable) => return Err(Error::new(ErrorKind::Unavailable, "no route")),
            Some(Fault::Stale { taken: false }) => return Err(broken()),
            Some(Fault::SlowToConnect(time)) => sleep(time).await,
            _ => {}
        }
        let body = attempt.take().ok_or_else(broken)?;
        self.path.clear().await;
        let Some(message) = server.parse(&body) else { return Ok(empty(400)) };
        if request.url.host_str() == Some(OTHER_HOST) {
            server.state().complaints.push(format!("{message:?} went to another origin"));
        }
        if server.wire == Wire::Sse && request.url.query().is_none() {
            return Ok(empty(405));
        }
        let opens = server.wire == Wire::Http && message.method == "initialize";
        let stream = match self.session(request) {
            Some(stream) => stream,
            None if opens || server.era == Era::Stateless => None,
            None if message.method == "server/discover" => return Ok(empty(400)),
            None => return Ok(empty(404)),
        };
        let fault = server.draw(&message.method);
        match fault {
            Some(Fault::Stale { .. } | Fault::Unreachable) => return Err(broken()),
            Some(Fault::FrontEnd(front_end)) => {
                if front_end.forwards {
                    self.answer(&message, fault, stream).await?;
                }
                return Ok(front_end.response(&request.url, message.method == "tools/call"));
            }
            Some(Fault::Throttle(seconds)) => {
                return Ok(with(empty(429), header::RETRY_AFTER, seconds.into()));
            }
            Some(Fault::ForgetSessions) if !opens && server.era == Era::Handshake => {
                server.state().site.sessions.clear();
                return Ok(empty(404));
            }
            _ => {}
        }
        let response = self.answer(&message, fault, stream).await?;
        if !opens || server.era == Era::Stateless {
            return Ok(response);
        }
        Ok(with(response, SESSION, self.open_session(None).into()))
    }

    async fn answer(
        self: &Arc<Self>,
        message: &Message,
        fault: Option<Fault>,
        stream: Option<ActSender>,
    ) -> Result<Response> {
        let server = &self.server;
        let (outlet, mut acts) = mpsc::unbounded_channel();
        let is_accepted = stream.is_some() || message.id.is_none();
        let work = server.take(message, fault, stream.unwrap_or(outlet));
        server.state().site.work.spawn(work);
        if is_accepted {
            return Ok(empty(202));
        }
        if fault.is_none()
            && message.method != "subscriptions/listen"
            && server.state().random.bool()
        {
            let Some(Act::Reply(reply)) = acts.recv().await else { return Err(broken()) };
            return Ok(content("application/json", stream::iter([Ok(reply.into())]).boxed()));
        }
        let mut state = server.state();
        let resumable = server.era == Era::Handshake && state.random.u8(..4) > 0;
        let id = resumable.then(|| state.site.next_number());
        Ok(self.events(id.map(|id| format!("id: {id}\ndata:\n\n")), id, acts))
    }

    fn get_or_delete(self: &Arc<Self>, request: &Request) -> Response {
        let server = &self.server;
        server.hear(request.method.as_str());
        let (outlet, acts) = mpsc::unbounded_channel();
        if server.wire == Wire::Sse {
            server.state().listeners.push(outlet.clone());
            let session = self.open_session(Some(outlet));
            return self.events(
                Some(format!("event: endpoint\ndata: /m?{session}\n\n")),
                None,
                acts,
            );
        } else if server.era == Era::Stateless {
            return empty(405);
        } else if self.session(request).is_none() {
            return empty(404);
        }
        let mut state = server.state();
        if request.method == Method::DELETE {
            state.site.sessions.remove(&number(request, "mcp-session-id").unwrap());
            empty(200)
        } else if let Some(id) = number(request, "last-event-id") {
            let rest = state.site.cut.remove(&id);
            rest.map_or_else(|| empty(400), |rest| self.events(None, Some(id), rest))
        } else if state.stands {
            state.listeners.push(outlet);
            self.events(None, None, acts)
        } else {
            empty(405)
        }
    }

    fn open_session(&self, stream: Option<ActSender>) -> u64 {
        let site = &mut self.server.state().site;
        let session = site.next_number();
        site.sessions.insert(session, stream);
        session
    }

    fn session(&self, request: &Request) -> Option<Option<ActSender>> {
        let in_url = request.url.query().map(|query| query.parse().unwrap());
        let session = in_url.or_else(|| number(request, "mcp-session-id"))?;
        self.server.state().site.sessions.get(&session).cloned()
    }

    /// An event stream. One with an `id` can be resumed after a cut.
    fn events(self: &Arc<Self>, opening: Option<String>, id: Option<u64>, acts: Acts) -> Response {
        let rest = stream::unfold(Some((Arc::clone(self), acts)), move |open| async move {
            let (link, mut acts) = open?;
            let act = acts.recv().await?;
            link.path.clear().await;
            let text = match act {
                Act::Reply(message) | Act::Notify(message) => format!("data: {message}\n\n"),
                Act::Fragment(text) => format!("data: {text}"),
                Act::Freeze(time) => {
                    link.path.freeze(time);
                    ":\n".to_owned()
                }
                Act::Cut => {
                    link.server.state().site.cut.extend(id.map(|id| (id, acts)));
                    return Some((Err(broken()), None));
                }
                Act::Crash => {
                    link.server.crash();
                    return Some((Err(broken()), None));
                }
            };
            Some((Ok(text.into()), Some((link, acts))))
        });
        let opening = stream::iter(opening.map(|text| Ok(text.into())));
        content("text/event-stream", opening.chain(rest.fuse()).boxed())
    }
}

fn number(request: &Request, header: &str) -> Option<u64> {
    request.headers.get(header).map(|value| value.to_str().unwrap().parse().unwrap())
}

fn broken() -> Error {
    Error::new(ErrorKind::Disconnected, "the connection broke")
}

fn empty(status: u16) -> Response {
    let status = StatusCode::from_u16(status).unwrap();
    Response { status, headers: HeaderMap::new(), body: stream::empty().boxed(), proxy: None }
}

fn content(media_type: &'static str, body: BoxStream<'static, Result<Bytes>>) -> Response {
    with(
        Response { body, ..empty(200) },
        header::CONTENT_TYPE,
        HeaderValue::from_static(media_type),
    )
}

fn with(mut response: Response, name: HeaderName, value: HeaderValue) -> Response {
    response.headers.insert(name, value);
    response
}
