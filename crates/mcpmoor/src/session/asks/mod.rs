//! What a server asks of us, and what it tells us.
//!
//! The eras differ only in how a question travels: as a request of the server's, or inside an
//! `input_required` result. Both end at [`Desk::answer`]. Every question gets an answer, because a
//! server that waits for one holds up the call that made it ask.

mod approval;
mod elicitation;
mod handlers;
mod listeners;
mod messages;
mod offer;
#[cfg(feature = "gateway")]
mod relay;
mod sampling;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

pub use self::approval::Approval;
use self::handlers::Answerer;
pub use self::handlers::Handlers;
use self::listeners::Listeners;
pub(crate) use self::listeners::News;
use self::messages::Action;
pub use self::messages::{
    Elicitation, ElicitationReply, LogMessage, Notification, Refusal, Root, SamplingReply,
    SamplingRequest,
};
pub(crate) use self::offer::Offer;
use crate::config::Settings;
use crate::error::{Delivery, Error, ErrorKind, Result};
use crate::redact::Secrets;
use crate::wire::{Json, Object, Revision, View, code};

/// Questions that one connection, or one `input_required` result, may have open at a time.
pub(super) const MOST_QUESTIONS: usize = 64;

/// Listing roots involves no person and no model.
const ROOTS_TIMEOUT: Duration = Duration::from_secs(30);

/// Takes one server's questions, over all its connections.
pub(crate) struct Desk {
    pub(super) server: Arc<str>,
    settings: Settings,
    /// What a connection is opened with. All hosts that share the server offer the same.
    offered: Handlers,
    /// The handlers of those hosts.
    hosts: Mutex<Vec<Handlers>>,
    rate: Mutex<sampling::Rate>,
    listeners: Listeners,
    /// The roots that the server was last told. Locked while it waits for them.
    roots: tokio::sync::Mutex<Option<Json>>,
}

impl Desk {
    pub(crate) fn new(server: Arc<str>, settings: Settings, offered: Handlers) -> Self {
        let (hosts, rate, listeners, roots) = Default::default();
        Self { server, settings, offered, hosts, rate, listeners, roots }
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

    pub(super) fn offered(&self) -> &Handlers {
        &self.offered
    }

    /// Who answers a question that belongs to no call: the host, if there is only one. Hosts that
    /// share a server have the same roots.
    pub(super) fn host_for(&self, method: &str) -> Option<Handlers> {
        match self.hosts.lock().as_slice() {
            [only] => Some(only.clone()),
            hosts => hosts.first().filter(|_| method == "roots/list").cloned(),
        }
    }

    /// The client capabilities that `handlers` amount to, within the entry's limits.
    pub(super) fn capabilities(&self, handlers: &Handlers, revision: Revision) -> Object {
        let (set, limits) = (&handlers.0, &self.settings.sampling);
        let also =
            |on: bool, key| if on { Object::default().raw(key, "{}") } else { Object::default() };
        let mut all = Object::default();
        if set.sampling.is_some() && limits.enabled {
            all = all.object(
                "sampling",
                &also(set.sampling_tools && limits.max_tool_rounds > 0, "tools"),
            );
        }
        if set.elicitation.is_some() && self.settings.elicitation {
            all = all
                .object("elicitation", &also(true, "form").and(&also(set.url_elicitation, "url")));
        }
        if set.roots.is_some() {
            all = all.raw(
                "roots",
                if revision.is_stateless() { "{}" } else { r#"{"listChanged":true}"# },
            );
        }
        all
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
    pub(crate) async fn roots_told(&self) -> Option<Json> {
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
        if requests.len() > MOST_QUESTIONS {
            return Err(failure(format!("asks more than {MOST_QUESTIONS} questions at once")));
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
    pub(super) fn news(&self, method: &str, params: Option<Json>, secrets: &Secrets) -> News {
        let (server, json) = (Arc::clone(&self.server), params_or_empty(params));
        if method != "notifications/message" {
            return News::Other(Notification { server, method: method.to_owned(), json });
        }
        let log = LogMessage { server, json };
        let text = log.text();
        let masked = secrets.redact(&text);
        tracing::debug!(server = &*self.server, level = log.level().as_str(), "logged: {masked}");
        if text == masked {
            return News::Log(log);
        }
        let json = Object::default()
            .and_members(log.json.view(), &["data"])
            .text("data", &masked)
            .to_json();
        News::Log(LogMessage { json, ..log })
    }

    /// Tells one caller's handlers or, with none, every host's.
    pub(super) fn tell(&self, caller: Option<Handlers>, news: &News) {
        let audience = caller.map_or_else(|| self.hosts.lock().clone(), |caller| vec![caller]);
        for handlers in audience.into_iter().filter(|handlers| news.concerns(handlers)) {
            self.listeners.push(handlers, news.clone());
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
        self.rate.lock().admit(limits, Instant::now())?;
        let server = Arc::clone(&self.server);
        let request =
            SamplingRequest { server, json, allowed_models: limits.allowed_models.clone() };
        let reply = self.consult(handler, request, "sampling/createMessage", limits.timeout).await;
        let SamplingReply(reply) = reply.unwrap_or_else(|| Err(too_slow(limits.timeout)))?;
        sampling::check_model(&reply, limits).map(|()| reply)
    }

    async fn elicit(&self, handlers: &Handlers, json: Json) -> Result<Json, Refusal> {
        let question = Elicitation { server: Arc::clone(&self.server), json };
        let may_ask = self.settings.elicitation
            && elicitation::is_fit_to_ask(&question, handlers.0.url_elicitation);
        let action = match handlers.0.elicitation.as_ref().filter(|_| may_ask) {
            Some(handler) => {
                let bound = self.settings.elicitation_timeout;
                let reply =
                    self.consult(handler, question.clone(), "elicitation/create", bound).await;
                reply.transpose()?.map_or(Action::Cancel, |reply| reply.0)
            }
            None => Action::Decline,
        };
        Ok(elicitation::result(&question, action))
    }

    async fn list_roots(&self, handlers: &Handlers) -> Result<Json, Refusal> {
        let roots = match &handlers.0.roots {
            Some(handler) => {
                let roots = self
                    .consult(handler, self.server.to_string(), "roots/list", ROOTS_TIMEOUT)
                    .await;
                roots.unwrap_or_else(|| Err(too_slow(ROOTS_TIMEOUT)))?
            }
            None => Vec::new(),
        };
        let roots: Vec<_> = roots.iter().map(Root::to_value).collect();
        Ok(Json::trusted(serde_json::json!({ "roots": roots }).to_string()))
    }

    /// Runs a handler. `None` if it took too long.
    async fn consult<Q, A>(
        &self,
        handler: &Answerer<Q, A>,
        question: Q,
        operation: &str,
        bound: Duration,
    ) -> Option<Result<A, Refusal>> {
        let guarded = AssertUnwindSafe(async { handler(question).await }).catch_unwind();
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
