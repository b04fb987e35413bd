//! What a server asks of us, and what it tells us.
//!
//! The eras differ only in how a question travels: as a request of the server's, or inside an
//! `input_required` result. Both end at [`ServerRequestDispatcher::answer`]. Every question gets an answer, because a
//! server that waits for one holds up the call that made it ask.

mod approval;
mod elicitation;
mod handlers;
mod messages;
mod notifications;
mod offer;
mod relay;
mod sampling;
mod sharing;

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

pub use self::approval::Approval;
pub use self::handlers::Handlers;
use self::handlers::RequestHandler;
use self::messages::ElicitationAction;
pub use self::messages::{
    Elicitation, ElicitationReply, LogMessage, Notification, Refusal, Root, SamplingReply,
    SamplingRequest,
};
use self::notifications::NotificationQueue;
pub(crate) use self::notifications::ServerNotification;
pub use self::offer::ClientCapabilities;
pub(crate) use self::sharing::{ClientId, Restrictions, Sharing};
use crate::config::Settings;
use crate::error::{Delivery, Error, ErrorKind, Result};
use crate::redact::Secrets;
use crate::wire::{Json, Object, View, code};

/// Questions that one connection, or one `input_required` result, may have open at a time.
pub(super) const MAX_OPEN_REQUESTS: usize = 64;

/// Listing roots involves no person and no model.
const ROOTS_TIMEOUT: Duration = Duration::from_secs(30);

/// How long a handshake waits for a gateway's client to say what it can answer. A host sends its
/// first request as soon as it has started the gateway.
const OFFER_TIMEOUT: Duration = Duration::from_secs(1);

/// Takes one server's questions, over all its connections.
pub(crate) struct ServerRequestDispatcher {
    pub(super) server: Arc<str>,
    settings: Settings,
    /// Those of the host that started the server.
    default_handlers: Handlers,
    /// What every connection is opened with, once that is settled.
    offer: OnceLock<ClientCapabilities>,
    pub(crate) sharing: Sharing,
    /// The handlers of the hosts that share the server.
    hosts: Mutex<Vec<Handlers>>,
    sampling_rate: Mutex<sampling::SamplingRate>,
    notifications: NotificationQueue,
    /// The roots that the server was last told. Locked while it waits for them.
    roots: tokio::sync::Mutex<Option<Json>>,
}

impl ServerRequestDispatcher {
    pub(crate) fn new(server: Arc<str>, settings: Settings, default_handlers: Handlers) -> Self {
        let (offer, sharing, hosts, sampling_rate, notifications, roots) = Default::default();
        let dispatcher = Self {
            server,
            settings,
            default_handlers,
            offer,
            sharing,
            hosts,
            sampling_rate,
            notifications,
            roots,
        };
        if dispatcher.default_handlers.declared().is_some() {
            dispatcher.offer.get_or_init(|| dispatcher.default_handlers.offer());
        }
        dispatcher
    }

    pub(crate) fn set_hosts(&self, hosts: impl Iterator<Item = Handlers>) {
        let mut distinct = Vec::<Handlers>::new();
        for host in hosts {
            if !distinct.iter().any(|known| known.is(&host)) {
                distinct.push(host);
            }
        }
        *self.hosts.lock() = distinct;
    }

    pub(crate) fn default_handlers(&self) -> &Handlers {
        &self.default_handlers
    }

    /// What the server has been offered, or would be now.
    pub(crate) fn offer(&self) -> ClientCapabilities {
        self.offer.get().copied().unwrap_or_else(|| self.default_handlers.offer())
    }

    /// Settles what the server is offered, after a short wait for a client that has yet to say.
    pub(super) async fn settle_offer(&self) {
        if let (None, Some(mut declared)) =
            (self.offer.get(), self.default_handlers.0.declared.clone())
        {
            let _ = timeout(OFFER_TIMEOUT, declared.wait_for(Option::is_some)).await;
        }
        self.offer.get_or_init(|| self.default_handlers.offer());
    }

    /// Who answers a question that belongs to no call: the host, if there is only one. Hosts that
    /// share a server have the same roots.
    pub(super) fn host_for(&self, method: &str) -> Option<Handlers> {
        match self.hosts.lock().as_slice() {
            [only] => Some(only.clone()),
            hosts => hosts.first().filter(|_| method == "roots/list").cloned(),
        }
    }

    /// The part of an offer that the entry's limits allow.
    pub(super) fn allowed(&self, mut offer: ClientCapabilities) -> ClientCapabilities {
        let Settings { sampling, elicitation, .. } = &self.settings;
        if !sampling.enabled {
            offer -= ClientCapabilities::SAMPLING | ClientCapabilities::SAMPLING_TOOLS;
        }
        if sampling.max_tool_rounds == 0 {
            offer -= ClientCapabilities::SAMPLING_TOOLS;
        }
        if !elicitation {
            offer -= ClientCapabilities::FORM_ELICITATION | ClientCapabilities::URL_ELICITATION;
        }
        offer
    }

    /// Records a request that is refused only because the server is shared, and keeps clients
    /// apart as `restrictions` says.
    pub(super) fn record_refusal(&self, method: &str, why: &str, restrictions: Restrictions) {
        let server = &*self.server;
        self.sharing.count_refusal();
        if restrictions != Restrictions::default() && self.sharing.restrict(restrictions) {
            let who = if restrictions.exclusive { "each client" } else { "such a client" };
            tracing::warn!(
                server,
                "refused its `{method}`: {why}; from now on {who} gets its own process"
            );
        } else {
            tracing::info!(server, "refused its `{method}`: {why}");
        }
    }

    /// Answers one question. It always ends, and never panics.
    pub(crate) async fn answer(
        &self,
        handlers: &Handlers,
        method: &str,
        params: Json,
    ) -> Result<Json, Refusal> {
        match method {
            "sampling/createMessage" => self.sample(handlers, &params).await,
            "elicitation/create" => self.elicit(handlers, params).await,
            "roots/list" => {
                let mut told = self.roots.lock().await;
                let roots = self.list_roots(handlers).await;
                *told = Some(roots.clone().unwrap_or_else(|_| no_roots()));
                roots
            }
            _ => Err(Refusal::coded(code::METHOD_NOT_FOUND, "Method not found")),
        }
    }

    /// `None` unless the server has asked for roots.
    pub(crate) async fn reported_roots(&self) -> Option<Json> {
        self.roots.lock().await.clone()
    }

    /// What these handlers would tell it.
    pub(crate) async fn roots_of(&self, handlers: &Handlers) -> Json {
        self.list_roots(handlers).await.unwrap_or_else(|_| no_roots())
    }

    /// Answers the entries of an `inputRequests` side by side, as an `inputResponses`. That form
    /// has no way to refuse an entry, so a refusal fails the call.
    pub(super) async fn answer_all(
        &self,
        handlers: &Handlers,
        requests: &[(View<'_>, View<'_>)],
    ) -> Result<Object> {
        let failure =
            |why: String| Error::new(ErrorKind::Protocol, why).with_delivery(Delivery::Answered);
        if requests.len() > MAX_OPEN_REQUESTS {
            return Err(failure(format!("asks more than {MAX_OPEN_REQUESTS} questions at once")));
        }
        let answer = async |request: View<'_>| {
            let method = request.text("method").unwrap_or_default();
            let params = params_or_empty(request.get("params").map(View::to_json));
            let answer = self.answer(handlers, &method, params).await;
            answer.map_err(|refusal| {
                failure(format!("needs `{method}`, which was refused: {refusal}"))
            })
        };
        let mut pending = Vec::new();
        for (_, request) in requests {
            pending.push(answer(*request));
        }
        let answers = try_join_all(pending).await?;
        Ok(requests
            .iter()
            .zip(&answers)
            .fold(Object::default(), |all, ((key, _), it)| all.member(*key, it.view())))
    }

    /// Wraps a notification for the handlers.
    pub(super) fn notification(
        &self,
        method: &str,
        params: Option<Json>,
        secrets: &Secrets,
    ) -> ServerNotification {
        let (server, json) = (Arc::clone(&self.server), params_or_empty(params));
        if method != "notifications/message" {
            return ServerNotification::Other(Notification {
                server,
                method: method.to_owned(),
                json,
            });
        }
        let log = LogMessage { server, json };
        let text = log.text();
        let masked = secrets.redact(&text);
        tracing::debug!(server = &*self.server, level = log.level().as_str(), "logged: {masked}");
        if text == masked {
            return ServerNotification::Log(log);
        }
        let json = Object::default()
            .and_members(log.json.view(), &["data"])
            .text("data", &masked)
            .to_json();
        ServerNotification::Log(LogMessage { json, ..log })
    }

    /// Tells one caller's handlers or, with none, every host's.
    pub(super) fn deliver(&self, caller: Option<Handlers>, notification: &ServerNotification) {
        let recipients = caller.map_or_else(|| self.hosts.lock().clone(), |caller| vec![caller]);
        for handlers in
            recipients.into_iter().filter(|handlers| notification.has_handler_in(handlers))
        {
            self.notifications.push(handlers, notification.clone());
        }
    }

    async fn sample(&self, handlers: &Handlers, params: &Json) -> Result<Json, Refusal> {
        let limits = &self.settings.sampling;
        let Some(handler) = handlers.0.sampling.as_ref().filter(|_| limits.enabled) else {
            return Err(Refusal::coded(
                code::METHOD_NOT_FOUND,
                "this client does not offer sampling",
            ));
        };
        if params.view().get("tools").is_some() && !handlers.0.sampling_tools {
            return Err(Refusal::coded(
                code::INVALID_PARAMS,
                "this client does not offer tools in sampling",
            ));
        }
        let json = sampling::limit(params, limits)?;
        self.sampling_rate.lock().admit(limits, Instant::now())?;
        let server = Arc::clone(&self.server);
        let request =
            SamplingRequest { server, json, allowed_models: limits.allowed_models.clone() };
        let reply =
            self.run_handler(handler, request, "sampling/createMessage", limits.timeout).await;
        let SamplingReply(reply) = reply.unwrap_or_else(|| Err(too_slow(limits.timeout)))?;
        sampling::check_model(&reply, limits).map(|()| reply)
    }

    /// Accepting and declining are a person's answers, so what nobody was shown gets an error.
    async fn elicit(&self, handlers: &Handlers, json: Json) -> Result<Json, Refusal> {
        let Some(handler) = handlers.0.elicitation.as_ref().filter(|_| self.settings.elicitation)
        else {
            return Err(Refusal::coded(
                code::METHOD_NOT_FOUND,
                "this client does not offer elicitation",
            ));
        };
        let request = Elicitation { server: Arc::clone(&self.server), json };
        if !elicitation::is_supported(&request, handlers.0.url_elicitation) {
            return Err(Refusal::coded(
                code::INVALID_PARAMS,
                "this client does not offer that mode of elicitation, or that kind of URL",
            ));
        }
        let bound = self.settings.elicitation_timeout;
        let reply = self.run_handler(handler, request.clone(), "elicitation/create", bound).await;
        Ok(elicitation::result(
            &request,
            reply.transpose()?.map_or(ElicitationAction::Cancel, |it| it.0),
        ))
    }

    async fn list_roots(&self, handlers: &Handlers) -> Result<Json, Refusal> {
        let roots = match &handlers.0.roots {
            Some(handler) => {
                let roots = self
                    .run_handler(handler, self.server.to_string(), "roots/list", ROOTS_TIMEOUT)
                    .await;
                roots.unwrap_or_else(|| Err(too_slow(ROOTS_TIMEOUT)))?
            }
            None => Vec::new(),
        };
        let roots: Vec<_> = roots.iter().map(Root::to_value).collect();
        Ok(Json::trusted(serde_json::json!({ "roots": roots }).to_string()))
    }

    /// Runs a handler. `None` if it took too long.
    async fn run_handler<Q, A>(
        &self,
        handler: &RequestHandler<Q, A>,
        request: Q,
        operation: &str,
        bound: Duration,
    ) -> Option<Result<A, Refusal>> {
        let guarded = AssertUnwindSafe(async { handler(request).await }).catch_unwind();
        let Ok(outcome) = timeout(bound, guarded).await else {
            let (server, bound) = (&*self.server, format!("{bound:?}"));
            tracing::info!(server, operation, bound, "timed out waiting for the host's answer");
            return None;
        };
        Some(outcome.unwrap_or_else(|_| {
            Err(Refusal::coded(code::INTERNAL_ERROR, "the host's handler failed"))
        }))
    }
}

pub(super) fn params_or_empty(params: Option<Json>) -> Json {
    params.filter(|params| params.view().is_object()).unwrap_or_else(|| Json::trusted("{}"))
}

fn no_roots() -> Json {
    Json::trusted(r#"{"roots":[]}"#)
}

fn too_slow(bound: Duration) -> Refusal {
    Refusal::coded(code::INTERNAL_ERROR, format!("the host did not answer within {bound:?}"))
}
