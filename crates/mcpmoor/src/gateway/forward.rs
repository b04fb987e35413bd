//! A request on its way to the server that it is for, and the answer on its way back.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::sync::watch;

use super::caller::Caller;
use super::conversation::{self, Backchannel};
use super::directory::RouteTarget;
use super::hub::GatewayState;
use super::message::Request;
use super::reply::{RESOURCE_NOT_FOUND, RpcError, RpcResult, URL_ELICITATION_REQUIRED};
use super::rounds::{ActiveCall, CallStep};
use super::seal::{RoundState, SignedScope};
use super::{restarts, translate, uris};
use crate::client::{CallHead, CallOutcome, Forwarded, Options, RestartTracker, TimeLimit};
use crate::error::Error;
use crate::session::{ClientCapabilities, Handlers, Notification};
use crate::wire::{Json, Object, View, code, meta};

/// What we write ourselves, or leave out. Tasks are followed to their end here, so none is asked for.
const GATEWAY_PARAMS: [&str; 4] = ["_meta", "inputResponses", "requestState", "task"];

pub(super) struct ForwardedCall<'a> {
    gateway: &'a GatewayState,
    request: &'a Request,
    caller: &'a Caller,
    target: RouteTarget,
}

impl<'a> ForwardedCall<'a> {
    pub(super) fn new(
        gateway: &'a GatewayState,
        request: &'a Request,
        caller: &'a Caller,
        target: RouteTarget,
    ) -> Self {
        Self { gateway, request, caller, target }
    }

    /// `name_member` is the key and the JSON value of the member that names the target for its server.
    pub(super) async fn run(self, name_member: Option<(&str, &str)>) -> RpcResult {
        self.target.upstream.was_called.store(true, Ordering::Relaxed);
        self.gateway.clients.note_call(self.caller.session.as_ref());
        let outcome = self.run_round(name_member).await;
        self.gateway.clients.note_call(self.caller.session.as_ref());
        outcome
    }

    async fn run_round(&self, name_member: Option<(&str, &str)>) -> RpcResult {
        let mut active = match self.begin(name_member) {
            Ok(active) => active,
            Err(outcome) => return outcome,
        };
        let CallOutcome { result, restarted, from_stateless } = match active
            .next(self.caller.is_stateless())
            .await
        {
            CallStep::Ended(outcome) => outcome,
            CallStep::InputRequired(server_requests) => return self.hold(active, &server_requests),
        };
        // We told the server that it could ask, so it is for us to say why the call failed.
        if self.caller.is_stateless()
            && let Some(needed) = active.backchannel.missing_capability()
            && result.as_ref().map_or(true, translate::is_tool_error)
        {
            return Err(RpcError::missing_capability(needed));
        }
        match result {
            Ok(result) => self.adapt(result, from_stateless, restarted),
            Err(error) => self
                .adapt_error(&error, from_stateless)
                .unwrap_or_else(|| self.request.failure(error, self.caller.negotiated.revision)),
        }
    }

    /// Keeps a call open while a stateless client answers its questions.
    fn hold(&self, active: ActiveCall, server_requests: &Object) -> RpcResult {
        let has_reached_server =
            active.backchannel.server_has_asked() || self.request.follows_server_round();
        let round_state = if has_reached_server { RoundState::Held } else { RoundState::Approving };
        Ok(self.input_required(server_requests, &round_state(self.gateway.held.hold(active)?)))
    }

    /// Starts the call or takes it up again.
    fn begin(&self, name_member: Option<(&str, &str)>) -> Result<ActiveCall, RpcResult> {
        let mut round = None;
        if self.caller.is_stateless() {
            let params = self.request.params.view();
            let responses = params.get("inputResponses");
            let round_state = params
                .get("requestState")
                .map(|state| self.gateway.signer.verify(state, self.scope()));
            let given = responses
                .iter()
                .fold(Object::default(), |all, it| all.raw("inputResponses", it.raw()));
            round = Some(match round_state.transpose().map_err(Err)? {
                None => given,
                Some(RoundState::Relayed(state)) => given.raw("requestState", &state),
                Some(RoundState::AwaitingUrls) if were_declined(responses) => {
                    return Err(self.declined());
                }
                Some(RoundState::AwaitingUrls) => Object::default(),
                Some(RoundState::Held(number) | RoundState::Approving(number)) => {
                    let active = self.gateway.held.take(number).map_err(Err)?;
                    active.backchannel.resume(self.caller.clone(), responses);
                    return Ok(active);
                }
            });
        }
        Ok(self.start(name_member, round))
    }

    fn start(&self, name_member: Option<(&str, &str)>, round: Option<Object>) -> ActiveCall {
        let Self { gateway, request, caller, target } = self;
        let backchannel =
            Backchannel::new(Caller::clone(caller), gateway.routes.bridged().is_none());
        let mut options = gateway.call_options(&backchannel, caller, None);
        options.meta = Some(Ok(own_meta(request)));
        let forwarded = Forwarded {
            round,
            capabilities: caller.negotiated.capabilities.clone(),
            log_level: caller.negotiated.log_level,
            backpressure: caller.outbox.backpressure(),
            restarts: self.restart_tracker(),
        };
        let head = call_head(request, caller, name_member.map(|_| &*target.name));
        let client = target.upstream.client.clone();
        ActiveCall::new(
            backchannel,
            Box::pin(client.forward(head, self.params(name_member), forwarded, options)),
        )
    }

    fn restart_tracker(&self) -> Arc<RestartTracker> {
        let upstream = &self.target.upstream;
        let Some(session) = &self.caller.session else {
            return upstream.restarts.for_client_name(&self.caller.negotiated.client);
        };
        session.restarts.get_or(upstream.name(), || match &self.gateway.daemon_client {
            Some(daemon_client) => daemon_client.restart_tracker(upstream.name(), &session.outbox),
            None => RestartTracker::default(),
        })
    }

    /// The naming member is written once and by us. Some parsers take the last of two, or ignore
    /// case, and would then run a tool that no filter has seen.
    fn params(&self, name_member: Option<(&str, &str)>) -> Object {
        let params = self.request.params.view();
        let is_ours = |key: &str| {
            let mut ours = GATEWAY_PARAMS.into_iter().chain(name_member.map(|(key, _)| key));
            ours.any(|name| key.eq_ignore_ascii_case(name))
        };
        let all = Object::with_capacity(params.raw().len());
        let all = name_member.iter().fold(all, |all, (key, value)| all.raw(key, value));
        let theirs =
            params.members().filter(|(key, _)| key.as_str().is_some_and(|it| !is_ours(&it)));
        theirs.fold(all, |all, (key, value)| all.member(key, value))
    }

    fn scope(&self) -> SignedScope<'_> {
        SignedScope {
            caller: self.caller.session.as_ref().map_or(0, |session| session.id.number()),
            server: self.target.upstream.name(),
            method: &self.request.method,
            subject: &self.target.name,
            arguments: self.request.params.view().get("arguments"),
        }
    }

    fn input_required(&self, server_requests: &Object, round_state: &RoundState) -> Json {
        let result = Object::default()
            .text("resultType", "input_required")
            .object("inputRequests", server_requests);
        result.text("requestState", &self.gateway.signer.sign(round_state, self.scope())).to_json()
    }

    fn declined(&self) -> RpcResult {
        let why = "the user did not agree to visit the page that the server requires";
        match self.request.method.as_str() {
            "tools/call" => Ok(translate::tool_error(why)),
            _ => Err(RpcError::new(code::INTERNAL_ERROR, why)),
        }
    }

    fn adapt(&self, mut result: Json, from_stateless: bool, restarted: bool) -> RpcResult {
        let (server, revision) = (self.target.upstream.name(), self.caller.negotiated.revision);
        if from_stateless && revision.is_stateless() {
            if result.view().get("resultType").is_some_and(|kind| kind.is("input_required")) {
                return self.relay_round(result);
            }
        } else if from_stateless {
            result = translate::from_stateless(result.view());
        }
        if self.target.is_qualified {
            let qualified = |part: View<'_>| {
                Some(translate::with_text(part, "uri", &uris::qualify(server, &part.text("uri")?)))
            };
            result = translate::edit_items(result.view(), "contents", qualified).unwrap_or(result);
        }
        if result.as_str().contains("resource_link") {
            result = translate::edit_blocks(result, |block| {
                block.get("type").filter(|kind| kind.is("resource_link"))?;
                let uri = self.gateway.routes.link(&self.target.upstream, &block.text("uri")?)?;
                Some(translate::with_text(block, "uri", &uri))
            });
        }
        if restarted {
            result = translate::with_text_appended(result.view(), &restarts::notice(server));
        }
        Ok(translate::downgrade_content(result, revision))
    }

    /// Passes on a stateless server's questions, with its state inside ours.
    fn relay_round(&self, result: Json) -> RpcResult {
        let view = result.view();
        for (_, entry) in view.get("inputRequests").into_iter().flat_map(View::members) {
            let (method, params) = (entry.text("method").unwrap_or_default(), entry.get("params"));
            if let Some(needed) =
                self.caller.negotiated.missing_capability(&method, params.unwrap_or(entry))
            {
                return Err(RpcError::missing_capability(needed));
            }
        }
        let Some(state) = view.get("requestState") else { return Ok(result) };
        let signed = self
            .gateway
            .signer
            .sign(&RoundState::Relayed(state.raw().replace(['\n', '\r'], " ")), self.scope());
        Ok(translate::with_text(view, "requestState", &signed))
    }

    /// The errors that mean something else in the client's era.
    fn adapt_error(&self, error: &Error, from_stateless: bool) -> Option<RpcResult> {
        let Caller { session, negotiated, .. } = self.caller;
        let is_read = self.request.method == "resources/read";
        match error.rpc_code()? {
            code::INVALID_PARAMS if is_read && from_stateless && !self.caller.is_stateless() => {
                let fault =
                    translate::failure(error, &self.request.method, negotiated.revision).err()?;
                Some(Err(fault.with_code(RESOURCE_NOT_FOUND)))
            }
            URL_ELICITATION_REQUIRED => {
                let data = error.rpc_data().and_then(|data| Json::checked(data).ok());
                let url_elicitations: Vec<_> =
                    data.iter().flat_map(|it| it.view().list("elicitations")).collect();
                if self.caller.is_stateless() {
                    return Some(self.ask_to_open_urls(&url_elicitations, error));
                }
                for elicitation in url_elicitations {
                    session
                        .as_ref()?
                        .record_url_elicitation(self.target.upstream.name(), elicitation);
                }
                None
            }
            _ => None,
        }
    }

    fn ask_to_open_urls(&self, url_elicitations: &[View<'_>], error: &Error) -> RpcResult {
        const METHOD: &str = "elicitation/create";
        let mut server_requests = Object::default();
        for (elicitation, number) in url_elicitations.iter().zip(1..) {
            if let Some(needed) = self.caller.negotiated.missing_capability(METHOD, *elicitation) {
                return Err(RpcError::missing_capability(needed));
            }
            server_requests = server_requests
                .object(&format!("q{number}"), &conversation::input_request(METHOD, *elicitation));
        }
        if server_requests.is_empty() {
            return Err(RpcError::new(code::INTERNAL_ERROR, error.to_string()));
        }
        Ok(self.input_required(&server_requests, &RoundState::AwaitingUrls))
    }
}

impl GatewayState {
    /// The options of a call whose progress, logs and questions go to `backchannel`. `offer` is
    /// what its client can answer, if that is not what the client declared.
    pub(super) fn call_options(
        &self,
        backchannel: &Arc<Backchannel>,
        caller: &Caller,
        offer: Option<ClientCapabilities>,
    ) -> Options {
        let (clients, sink) = (Arc::clone(&self.clients), Arc::clone(backchannel));
        // A stateless request over HTTP is a client of its own.
        let client = caller.session.as_ref().map(|session| session.id.clone());
        let handlers = Handlers::deferred(move || {
            let (_, declared) = watch::channel(Some(offer.unwrap_or_else(|| sink.offer())));
            conversation::handlers(&sink)
                .approval(move |call| Arc::clone(&sink).approve(call))
                .notifications(move |notification: Notification| clients.notify(&notification))
                .on_behalf_of(client.unwrap_or_default(), declared)
        });
        let reporter = Arc::clone(backchannel);
        Options {
            limit: TimeLimit::start(None),
            on_progress: Some(Box::new(move |progress| reporter.progress(progress))),
            meta: None,
            handlers: Some(handlers),
            principal: caller.principal.clone(),
        }
    }

    /// Fails a call whose `name` leads to no server that can take it, unless an interceptor answers.
    pub(super) async fn fail_unrouted(
        &self,
        request: &Request,
        caller: &Caller,
        name: &str,
        error: Error,
    ) -> RpcResult {
        let options = Options {
            limit: TimeLimit::start(None),
            on_progress: None,
            meta: Some(Ok(own_meta(request))),
            handlers: None,
            principal: caller.principal.clone(),
        };
        let params = translate::without(request.params.view(), &["_meta"]);
        let head = call_head(request, caller, Some(name));
        let answer = self.host.intercept_unrouted(head, params, options, error).await;
        answer.or_else(|error| request.failure(error, caller.negotiated.revision))
    }
}

fn call_head(request: &Request, caller: &Caller, name: Option<&str>) -> CallHead {
    let (client, method) =
        (Arc::clone(&caller.negotiated.client), Cow::Owned(request.method.clone()));
    CallHead { client, server: None, method, name: name.map(str::to_owned) }
}

fn own_meta(request: &Request) -> Json {
    translate::without(request.meta.view(), &[meta::LOG_LEVEL]).to_json()
}

fn were_declined(responses: Option<View<'_>>) -> bool {
    let is_refusal = |action: View<'_>| !action.is("accept");
    responses
        .into_iter()
        .flat_map(View::members)
        .any(|(_, it)| it.get("action").is_some_and(is_refusal))
}
