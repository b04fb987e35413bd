//! One live connection: negotiation, requests in flight, and requests from the server.
//!
//! A session knows nothing of the one before it or after it. When it ends it stays ended.

mod call;
mod connection;
mod deadline;
mod link;
mod mailbox;
mod negotiate;
mod open;
mod probe;
mod questions;
mod relay;
mod router;
mod server_requests;
mod tasks;
mod unfinished;
mod warnings;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use tokio::time::Instant;

pub(crate) use self::call::CallFailure;
use self::connection::RequestDefaults;
pub(crate) use self::connection::{Connection, InFlight, Request, RequestMode};
pub(crate) use self::deadline::{Deadline, NamedTimeout};
pub(crate) use self::link::DaemonLink;
pub use self::link::Heartbeat;
pub(crate) use self::mailbox::{RequestEvent, Update};
pub(crate) use self::negotiate::Identity;
pub(crate) use self::open::{Connector, LastNegotiated};
pub(crate) use self::router::ChangeNotices;
pub use self::server_requests::ClientCapabilities;
pub use self::server_requests::{
    Approval, Elicitation, ElicitationReply, Handlers, LogMessage, Notification, Refusal, Root,
    SamplingReply, SamplingRequest,
};
pub(crate) use self::server_requests::{ClientId, Restrictions, ServerRequestDispatcher};
pub(crate) use self::warnings::ProtocolWarnings;
use crate::error::{Delivery, Error, ErrorKind, Result};
use crate::redact::Secrets;
use crate::transport::{Destination, Inbox, TransportKind};
use crate::wire::model::{ListItem, Listing, Pages, ServerInfo};
use crate::wire::{Json, Object, TASKS_EXTENSION, code, encode};

/// All the pages of one listing may be this large together, or as large as one message may be.
const MAX_LISTING_BYTES: usize = 64 * 1024 * 1024;

static NEXT_SERIAL: AtomicU64 = AtomicU64::new(FOREIGN_SERIAL + 1);

/// Stands for a session of another process, older than any of this one.
pub(crate) const FOREIGN_SERIAL: u64 = 1;

pub(crate) struct Session {
    serial: u64,
    connection: Arc<Connection>,
    defaults: RequestDefaults,
    identity: Identity,
    info: ServerInfo,
    has_experimental_tasks: bool,
    server: String,
    secrets: Secrets,
    digest: String,
    max_listing_bytes: usize,
    /// The server met the usual keepalive with silence, and yet was alive.
    ignores_keepalive: AtomicBool,
}

impl Session {
    fn new(
        connection: Arc<Connection>,
        info: ServerInfo,
        identity: &Identity,
        to: Destination<'_>,
    ) -> Self {
        let dispatcher = &connection.router.dispatcher;
        Self {
            defaults: defaults(identity, &info, dispatcher.allowed(dispatcher.offer())),
            identity: identity.clone(),
            has_experimental_tasks: info.has_experimental_tasks(),
            serial: NEXT_SERIAL.fetch_add(1, Ordering::Relaxed),
            connection,
            info,
            server: to.server.to_owned(),
            secrets: to.resolved.secrets.clone(),
            digest: to.resolved.digest.clone(),
            max_listing_bytes: to.settings.max_message_bytes.max(MAX_LISTING_BYTES),
            ignores_keepalive: AtomicBool::new(false),
        }
    }

    /// The terms for a call with handlers of its own, where each request states its capabilities.
    fn defaults_for(&self, handlers: Option<&Handlers>) -> Option<RequestDefaults> {
        let dispatcher = &self.connection.router.dispatcher;
        let own =
            handlers.filter(|own| self.is_stateless() && !own.is(dispatcher.default_handlers()))?;
        Some(defaults(&self.identity, &self.info, dispatcher.allowed(own.offer())))
    }

    /// Whether no other client has a call here that the server may still be working on.
    pub(crate) fn is_free(&self, client: &ClientId) -> bool {
        self.connection.router.table.lock().is_free(client)
    }

    /// Sends a notification. If it cannot be sent, the connection is at its end anyway.
    pub(crate) fn notify(&self, method: &str) {
        self.connection.router.send_untracked(encode::notification(method, Object::EMPTY));
    }

    /// Whether a tool can require an experimental task.
    pub(crate) fn has_experimental_tasks(&self) -> bool {
        self.has_experimental_tasks
    }

    /// Sends one request and waits for its result.
    pub(crate) async fn request(
        &self,
        method: &str,
        params: &Object,
        deadline: &mut Deadline<'_>,
    ) -> Result<Json> {
        self.connection.request(&self.defaults, Request::plain(method, params), deadline).await
    }

    pub(crate) fn send(&self, request: Request<'_>) -> Result<InFlight<'_>> {
        self.connection.send(&self.defaults, request)
    }

    /// Fetches every page of a list. A list that the server does not have is empty.
    pub(crate) async fn list<T: ListItem>(
        &self,
        deadline: &mut Deadline<'_>,
    ) -> Result<Listing<T>> {
        let answered = |kind, why: String| Error::new(kind, why).with_delivery(Delivery::Answered);
        let mut pages = Pages::new(self.carries_headers());
        let (mut cursor, mut bytes) = (None::<String>, 0);
        while self.info.offers(T::LIST) {
            let params =
                cursor.iter().fold(Object::default(), |params, at| params.text("cursor", at));
            let page = match self.request(T::LIST.method(), &params, deadline).await {
                Ok(page) if page.view().is_null() => break,
                Ok(page) => page,
                Err(error)
                    if error.rpc_code() == Some(code::METHOD_NOT_FOUND) && cursor.is_none() =>
                {
                    break;
                }
                // Servers whose language has no null for strings end with "", and then refuse it.
                Err(error) if error.kind() == ErrorKind::Rpc && cursor.as_deref() == Some("") => {
                    break;
                }
                Err(error) => return Err(error),
            };
            bytes += page.as_str().len();
            if bytes > self.max_listing_bytes {
                let (method, limit) = (T::LIST.method(), self.max_listing_bytes);
                let why = format!("the pages of `{method}` come to more than {limit} bytes");
                return Err(
                    answered(ErrorKind::TooLarge, why).with_hint("raise `max_message_bytes`")
                );
            }
            cursor = pages.add(&page).map_err(|why| answered(ErrorKind::Protocol, why))?;
            if cursor.is_none() {
                break;
            }
        }
        Ok(pages.finish())
    }

    /// Higher for each session that this process opens, and never 0.
    pub(crate) fn serial(&self) -> u64 {
        self.serial
    }

    pub(crate) fn info(&self) -> &ServerInfo {
        &self.info
    }

    pub(crate) fn is_stateless(&self) -> bool {
        self.info.revision().is_stateless()
    }

    pub(crate) fn carries_headers(&self) -> bool {
        self.connection.carries_headers(self.defaults.revision)
    }

    pub(crate) fn transport(&self) -> TransportKind {
        self.connection.transport.kind()
    }

    pub(crate) fn pid(&self) -> Option<u32> {
        self.connection.transport.pid()
    }

    pub(crate) fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    /// The digest of the inputs that it was opened with.
    pub(crate) fn digest(&self) -> &str {
        &self.digest
    }

    pub(crate) fn connection(&self) -> &Arc<Connection> {
        &self.connection
    }

    pub(crate) fn warnings(&self) -> ProtocolWarnings {
        self.connection.router.warnings()
    }

    /// When the server last sent a message of any kind.
    pub(crate) fn last_heard(&self) -> Instant {
        self.connection.router.last_heard()
    }

    /// Why it takes no more requests, once that is so.
    pub(crate) fn ended(&self) -> Option<Error> {
        self.connection.router.ended()
    }

    /// Takes no more requests; those in flight go on.
    pub(crate) fn retire(&self, cause: Error) {
        self.connection.router.retire(cause);
    }

    /// Waits until there may be notices, or the session may have ended. For one waiter.
    pub(crate) async fn changed(&self) {
        self.connection.router.changed().await;
    }

    pub(crate) fn take_notices(&self) -> ChangeNotices {
        self.connection.router.take_notices()
    }

    /// Notes that the stream which carries notices was down for a while.
    pub(crate) fn missed_notices(&self) {
        self.connection.router.missed_notices();
    }

    /// Waits until a retired session has no request in flight.
    pub(crate) async fn drained(&self) {
        while !self.connection.router.in_flight().is_empty() {
            self.changed().await;
        }
    }
}

fn defaults(identity: &Identity, info: &ServerInfo, offer: ClientCapabilities) -> RequestDefaults {
    let mut capabilities = offer.to_capabilities(info.revision());
    if info.has_extension(TASKS_EXTENSION) {
        capabilities =
            capabilities.object("extensions", &Object::default().raw(TASKS_EXTENSION, "{}"));
    }
    identity.defaults(info.revision(), &capabilities)
}
