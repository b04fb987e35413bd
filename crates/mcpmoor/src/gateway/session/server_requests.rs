//! Takes a server's requests (sampling, elicitation, roots) and its logs to a client.

use std::sync::Arc;

use super::client::ClientSession;
use super::outbox::ClientOutbox;
use crate::gateway::message::{Negotiated, empty_object, random_token, reply, translate};
use crate::session::{
    Elicitation, ElicitationReply, Handlers, LogMessage, Refusal, Root, SamplingReply,
    SamplingRequest,
};
use crate::wire::{Json, Object, View, code};

/// Where a server's requests and logs go: to the client of one call, or to the only client.
pub(crate) trait ServerRequestSink: Send + Sync + 'static {
    fn ask(&self, request: ServerRequest<'_>)
    -> impl Future<Output = Result<Json, Refusal>> + Send;
    fn log(&self, log: &LogMessage);
}

#[derive(Clone, Copy)]
pub(crate) struct ServerRequest<'a> {
    pub(crate) server: &'a str,
    pub(crate) method: &'static str,
    pub(crate) params: &'a Json,
}

/// Handlers that pass everything to `sink`, which refuses what its client cannot do.
pub(crate) fn handlers_for(sink: &Arc<impl ServerRequestSink>) -> Handlers {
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
    let (server, method, params) = (request.server(), "sampling/createMessage", request.json());
    SamplingReply::json(client.ask(ServerRequest { server, method, params }).await?)
}

async fn elicit(
    client: Arc<impl ServerRequestSink>,
    request: Elicitation,
) -> Result<ElicitationReply, Refusal> {
    let (server, method, params) = (request.server(), "elicitation/create", request.json());
    ElicitationReply::read(&client.ask(ServerRequest { server, method, params }).await?)
}

async fn list_roots(
    client: Arc<impl ServerRequestSink>,
    server: String,
) -> Result<Vec<Root>, Refusal> {
    let request = ServerRequest { server: &server, method: "roots/list", params: &empty_object() };
    let answer = client.ask(request).await?;
    let root = |root: View<'_>| {
        let unnamed = Root::new(root.text("uri")?);
        Some(if let Some(name) = root.text("name") { unnamed.named(name) } else { unnamed })
    };
    Ok(answer.view().list("roots").filter_map(root).collect())
}

/// Sends a server's request to a client of the handshake era, as a JSON-RPC request.
pub(crate) async fn ask_directly(
    session: &ClientSession,
    stream: &ClientOutbox,
    request: ServerRequest<'_>,
) -> Result<Json, Refusal> {
    let mut params = request.params.clone();
    let view = request.params.view();
    // The stateless era has no `elicitationId`, and revision 2025-11-25 requires one for a URL.
    if view.get("mode").is_some_and(|mode| mode.is("url")) && view.get("elicitationId").is_none() {
        let id = random_token()
            .map_err(|error| Refusal::coded(code::INTERNAL_ERROR, error.message()))?;
        params = translate::without(view, &["elicitationId"]).text("elicitationId", &id).to_json();
    }
    session.record_url_elicitation(request.server, view);
    session.ask(stream, request.method, &params).await
}

/// An entry of `inputRequests`.
pub(crate) fn input_request(method: &str, params: View<'_>) -> Object {
    Object::default()
        .text("method", method)
        .object("params", &translate::without(params, &["elicitationId"]))
}

/// The error for a client that cannot be asked this. No answer is made up for it: a server takes a
/// declined form for a person's decision, and no roots may mean that it can work nowhere.
pub(crate) fn unanswerable(request: ServerRequest<'_>) -> Refusal {
    Refusal::coded(code::METHOD_NOT_FOUND, format!("no client can answer `{}`", request.method))
}

pub(crate) fn send_log(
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
