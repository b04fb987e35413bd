//! What passes between a server and a client during one call: progress, logs and questions.
//!
//! A client of the handshake era is asked at once. For a stateless one the questions wait here
//! until [`rounds`](super::rounds) hands them out.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce, oneshot};

use super::caller::{Caller, Negotiated};
use super::outbox::ClientOutbox;
use super::peer::ClientSession;
use super::{message, reply, seal, translate};
use crate::session::{
    Approval, ClientCapabilities, Elicitation, ElicitationReply, Handlers, LogMessage, Refusal,
    Root, SamplingReply, SamplingRequest,
};
use crate::wire::model::Progress;
use crate::wire::{Json, Object, View, code};

/// Whoever a server's questions go to.
pub(super) trait ServerRequestSink: Send + Sync + 'static {
    fn ask(
        &self,
        server_request: ServerRequest<'_>,
    ) -> impl Future<Output = Result<Json, Refusal>> + Send;
    fn log(&self, log: &LogMessage);
}

#[derive(Clone, Copy)]
pub(super) struct ServerRequest<'a> {
    pub(super) server: &'a str,
    pub(super) method: &'static str,
    pub(super) params: &'a Json,
}

pub(super) struct Backchannel {
    /// Each round of a held call comes with a request of its own.
    caller: Mutex<Caller>,
    /// Whether logs name their server, which the client could not tell otherwise.
    is_merged: bool,
    state: Mutex<BackchannelState>,
    asked: Notify,
    abandoned: SetOnce<()>,
}

#[derive(Default)]
struct BackchannelState {
    server_requests: Vec<InputRequest>,
    count: u64,
    /// A question came from the server, which therefore has the call.
    server_has_asked: bool,
    /// Capabilities for want of which a question was refused.
    missing_capability: Option<&'static str>,
}

struct InputRequest {
    key: String,
    entry: Object,
    answer: oneshot::Sender<Json>,
}

impl Backchannel {
    pub(super) fn new(caller: Caller, is_merged: bool) -> Arc<Self> {
        let (caller, state) = (Mutex::new(caller), Mutex::default());
        Arc::new(Self { caller, is_merged, state, asked: Notify::new(), abandoned: SetOnce::new() })
    }

    pub(super) fn progress(&self, Progress { done, total, message, .. }: Progress) {
        let caller = self.caller.lock();
        let Some(token) = &caller.progress_token else { return };
        let params = Object::default().raw("progressToken", token.as_str());
        // Unlike serde_json, `to_string` keeps a whole number whole.
        let params = params.raw("progress", &done.to_string());
        let params = total.iter().fold(params, |params, it| params.raw("total", &it.to_string()));
        let params = message.iter().fold(params, |params, it| params.text("message", it));
        caller.outbox.send_droppable(reply::notification("notifications/progress", &params));
    }

    /// Notes that the client no longer wants the call, which ends its questions.
    pub(super) fn abandon(&self) {
        let _ = self.abandoned.set(());
    }

    /// What the client can answer.
    pub(super) fn offer(&self) -> ClientCapabilities {
        self.caller.lock().negotiated.offer()
    }

    pub(super) fn missing_capability(&self) -> Option<&'static str> {
        self.state.lock().missing_capability
    }

    pub(super) fn server_has_asked(&self) -> bool {
        self.state.lock().server_has_asked
    }

    /// Waits until there are questions for a stateless client, and gives them as `inputRequests`.
    pub(super) async fn server_requests(&self) -> Object {
        loop {
            let asked = self.asked.notified();
            if !self.entries().is_empty() {
                // Questions that were sent together should go out together.
                tokio::task::yield_now().await;
                let entries = self.entries();
                if !entries.is_empty() {
                    return entries;
                }
            }
            asked.await;
        }
    }

    /// Notes that the request is over, so that nothing more may be sent about it.
    pub(super) fn pause(&self) {
        let mut caller = self.caller.lock();
        caller.outbox = ClientOutbox::default();
        caller.outbox.close();
    }

    /// Goes on under a new request. A question that it does not answer will be asked again.
    pub(super) fn resume(&self, caller: Caller, responses: Option<View<'_>>) {
        *self.caller.lock() = caller;
        let answer = |open: &InputRequest| responses?.get(&open.key).filter(|it| it.is_object());
        for open in self.state.lock().server_requests.extract_if(.., |open| answer(open).is_some())
        {
            let given = answer(&open).map_or_else(message::empty, View::to_json);
            let _ = open.answer.send(given);
        }
    }

    /// Has the client's user approve a call to an untrusted server, by a form with no fields.
    pub(super) async fn approve(self: Arc<Self>, call: Approval) -> Result<(), Refusal> {
        let form = Object::default().text("message", &call.to_string());
        let params = form.raw("requestedSchema", r#"{"type":"object","properties":{}}"#).to_json();
        let server_request =
            ServerRequest { server: call.server(), method: "elicitation/create", params: &params };
        if self
            .caller
            .lock()
            .negotiated
            .missing_capability(server_request.method, params.view())
            .is_some()
        {
            return Err(Refusal::new(
                "the server is untrusted, and this client cannot ask its user (it offers no elicitation)",
            ));
        }
        match self.ask_client(server_request).await?.view().text("action").as_deref() {
            Some("accept") => Ok(()),
            _ => Err(Refusal::new("the user declined it")),
        }
    }

    fn entries(&self) -> Object {
        let server_requests = &mut self.state.lock().server_requests;
        server_requests.retain(|open| !open.answer.is_closed());
        server_requests
            .iter()
            .fold(Object::default(), |all, open| all.object(&open.key, &open.entry))
    }

    async fn wait_for_round(&self, server_request: ServerRequest<'_>) -> Result<Json, Refusal> {
        let (answer, answered) = oneshot::channel();
        {
            let mut state = self.state.lock();
            state.count += 1;
            let (key, entry) = (
                format!("q{}", state.count),
                input_request(server_request.method, server_request.params.view()),
            );
            state.server_requests.push(InputRequest { key, entry, answer });
        }
        self.asked.notify_waiters();
        answered.await.map_err(|_| gone())
    }

    async fn ask_client(&self, server_request: ServerRequest<'_>) -> Result<Json, Refusal> {
        let Caller { session, negotiated, outbox, .. } = self.caller.lock().clone();
        if let Some(needed) =
            negotiated.missing_capability(server_request.method, server_request.params.view())
        {
            self.state.lock().missing_capability = Some(needed);
            return Err(unanswerable(server_request));
        }
        let answer = async {
            match session.filter(|_| !negotiated.revision.is_stateless()) {
                Some(session) => ask_directly(&session, &outbox, server_request).await,
                None => self.wait_for_round(server_request).await,
            }
        };
        tokio::select! {
            biased;
            _ = self.abandoned.wait() => Err(gone()),
            answer = answer => answer,
        }
    }
}

impl ServerRequestSink for Backchannel {
    async fn ask(&self, server_request: ServerRequest<'_>) -> Result<Json, Refusal> {
        self.state.lock().server_has_asked = true;
        self.ask_client(server_request).await
    }

    fn log(&self, log: &LogMessage) {
        let caller = self.caller.lock();
        send_log(&caller.outbox, &caller.negotiated, log, self.is_merged);
    }
}

/// Handlers that take everything to a respondent, which refuses what its client cannot do.
pub(super) fn handlers(sink: &Arc<impl ServerRequestSink>) -> Handlers {
    let [sampler, asker, rooter, logger] = [(); 4].map(|()| Arc::clone(sink));
    Handlers::new()
        .sampling(move |request| sample(Arc::clone(&sampler), request))
        .sampling_tools(true)
        .elicitation(move |request| elicit(Arc::clone(&asker), request))
        .url_elicitation(true)
        .roots(move |server| list_roots(Arc::clone(&rooter), server))
        .logs(move |log| logger.log(&log))
}

async fn sample(
    client: Arc<impl ServerRequestSink>,
    request: SamplingRequest,
) -> Result<SamplingReply, Refusal> {
    let (server, params) = (request.server(), request.json());
    SamplingReply::json(
        client.ask(ServerRequest { server, method: "sampling/createMessage", params }).await?,
    )
}

async fn elicit(
    client: Arc<impl ServerRequestSink>,
    request: Elicitation,
) -> Result<ElicitationReply, Refusal> {
    let (server, params) = (request.server(), request.json());
    let answer = client.ask(ServerRequest { server, method: "elicitation/create", params }).await?;
    ElicitationReply::read(&answer)
}

async fn list_roots(
    client: Arc<impl ServerRequestSink>,
    server: String,
) -> Result<Vec<Root>, Refusal> {
    let server_request =
        ServerRequest { server: &server, method: "roots/list", params: &message::empty() };
    let answer = client.ask(server_request).await?;
    let root = |root: View<'_>| {
        Some(root.text("name").into_iter().fold(Root::new(root.text("uri")?), Root::named))
    };
    Ok(answer.view().list("roots").filter_map(root).collect())
}

/// Sends a question as a request of ours.
pub(super) async fn ask_directly(
    session: &ClientSession,
    stream: &ClientOutbox,
    server_request: ServerRequest<'_>,
) -> Result<Json, Refusal> {
    let mut params = server_request.params.clone();
    let view = server_request.params.view();
    // The stateless era has no id for a visit, and revision 2025-11-25 requires one.
    if view.get("mode").is_some_and(|mode| mode.is("url")) && view.get("elicitationId").is_none() {
        let id = seal::random_token()
            .map_err(|error| Refusal::coded(code::INTERNAL_ERROR, error.message()))?;
        params = translate::without(view, &["elicitationId"]).text("elicitationId", &id).to_json();
    }
    session.record_url_elicitation(server_request.server, view);
    session.ask(stream, server_request.method, &params).await
}

/// An entry of `inputRequests`.
pub(super) fn input_request(method: &str, params: View<'_>) -> Object {
    Object::default()
        .text("method", method)
        .object("params", &translate::without(params, &["elicitationId"]))
}

/// The error for a client that cannot be asked this. No answer is made up for it: a server takes a
/// declined form for a person's decision, and no roots may mean that it can work nowhere.
pub(super) fn unanswerable(server_request: ServerRequest<'_>) -> Refusal {
    Refusal::coded(
        code::METHOD_NOT_FOUND,
        format!("no client can answer `{}`", server_request.method),
    )
}

pub(super) fn send_log(
    outbox: &ClientOutbox,
    negotiated: &Negotiated,
    log: &LogMessage,
    names_server: bool,
) {
    if !negotiated.wants_log(log.level()) {
        return;
    }
    let params = match (names_server, log.logger()) {
        (true, logger) => {
            let logger = logger.map(|logger| format!("/{logger}")).unwrap_or_default();
            translate::without(log.json().view(), &["logger"])
                .text("logger", &format!("{}{logger}", log.server()))
        }
        (false, _) => translate::without(log.json().view(), &[]),
    };
    outbox.send_droppable(reply::notification("notifications/message", &params));
}

fn gone() -> Refusal {
    Refusal::coded(code::INTERNAL_ERROR, "the client has given up on the call")
}
