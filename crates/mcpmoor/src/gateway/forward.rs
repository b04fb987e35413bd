//! A request on its way to the server that it is for, and the answer on its way back.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::sync::watch;

use super::caller::Caller;
use super::conversation::{self, Conversation};
use super::directory::Located;
use super::hub::Hub;
use super::message::Request;
use super::reply::{Fault, NO_SUCH_RESOURCE, Outcome, VISITS_REQUIRED};
use super::rounds::{Running, Turn};
use super::seal::{Scope, Stage};
use super::{restarts, translate, uris};
use crate::client::{CallHead, CallOutcome, Forwarded, Options, RestartTracker, TimeLimit};
use crate::error::Error;
use crate::session::{ClientCapabilities, Handlers, Notification};
use crate::wire::{Json, Object, View, code, meta};

/// What we write ourselves, or leave out. Tasks are followed to their end here, so none is asked for.
const OUR_PARAMS: [&str; 4] = ["_meta", "inputResponses", "requestState", "task"];

pub(super) struct Forward<'a> {
    hub: &'a Hub,
    request: &'a Request,
    caller: &'a Caller,
    target: Located,
}

impl<'a> Forward<'a> {
    pub(super) fn new(
        hub: &'a Hub,
        request: &'a Request,
        caller: &'a Caller,
        target: Located,
    ) -> Self {
        Self { hub, request, caller, target }
    }

    /// `naming` is the key and the JSON value of the member that names the target for its server.
    pub(super) async fn run(self, naming: Option<(&str, &str)>) -> Outcome {
        self.target.shelf.was_called.store(true, Ordering::Relaxed);
        self.hub.strays.note_call(self.caller.peer.as_ref());
        let outcome = self.converse(naming).await;
        self.hub.strays.note_call(self.caller.peer.as_ref());
        outcome
    }

    async fn converse(&self, naming: Option<(&str, &str)>) -> Outcome {
        let mut running = match self.begin(naming) {
            Ok(running) => running,
            Err(outcome) => return outcome,
        };
        let CallOutcome { result, restarted, from_stateless } =
            match running.next(self.caller.is_stateless()).await {
                Turn::Ended(outcome) => outcome,
                Turn::Asks(questions) => return self.hold(running, &questions),
            };
        // We told the server that it could ask, so it is for us to say why the call failed.
        if self.caller.is_stateless()
            && let Some(needed) = running.conversation.lacking()
            && result.as_ref().map_or(true, translate::is_tool_error)
        {
            return Err(Fault::missing_capability(needed));
        }
        match result {
            Ok(result) => self.adapt(result, from_stateless, restarted),
            Err(error) => self
                .adapt_error(&error, from_stateless)
                .unwrap_or_else(|| self.request.failure(error, self.caller.terms.revision)),
        }
    }

    /// Keeps a call open while a stateless client answers its questions.
    fn hold(&self, running: Running, questions: &Object) -> Outcome {
        let has_reached_server =
            running.conversation.server_has_asked() || self.request.follows_server_round();
        let stage = if has_reached_server { Stage::Held } else { Stage::Approving };
        Ok(self.input_required(questions, &stage(self.hub.held.hold(running)?)))
    }

    /// Starts the call or takes it up again.
    fn begin(&self, naming: Option<(&str, &str)>) -> Result<Running, Outcome> {
        let mut round = None;
        if self.caller.is_stateless() {
            let params = self.request.params.view();
            let responses = params.get("inputResponses");
            let stage =
                params.get("requestState").map(|state| self.hub.seal.open(state, self.scope()));
            let given = responses
                .iter()
                .fold(Object::default(), |all, it| all.raw("inputResponses", it.raw()));
            round = Some(match stage.transpose().map_err(Err)? {
                None => given,
                Some(Stage::Relayed(state)) => given.raw("requestState", &state),
                Some(Stage::Visiting) if were_declined(responses) => return Err(self.declined()),
                Some(Stage::Visiting) => Object::default(),
                Some(Stage::Held(number) | Stage::Approving(number)) => {
                    let running = self.hub.held.take(number).map_err(Err)?;
                    running.conversation.resume(self.caller.clone(), responses);
                    return Ok(running);
                }
            });
        }
        Ok(self.start(naming, round))
    }

    fn start(&self, naming: Option<(&str, &str)>, round: Option<Object>) -> Running {
        let Self { hub, request, caller, target } = self;
        let conversation =
            Conversation::new(Caller::clone(caller), hub.directory.bridged().is_none());
        let mut options = hub.call_options(&conversation, caller, None);
        options.meta = Some(Ok(own_meta(request)));
        let forwarded = Forwarded {
            round,
            capabilities: caller.terms.capabilities.clone(),
            log_level: caller.terms.log_level,
            backpressure: caller.asides.backpressure(),
            restarts: self.restart_tracker(),
        };
        let head = call_head(request, caller, naming.map(|_| &*target.name));
        let client = target.shelf.client.clone();
        Running::new(
            conversation,
            Box::pin(client.forward(head, self.params(naming), forwarded, options)),
        )
    }

    fn restart_tracker(&self) -> Arc<RestartTracker> {
        let shelf = &self.target.shelf;
        let Some(peer) = &self.caller.peer else {
            return shelf.restarts.of_program(&self.caller.terms.client);
        };
        peer.restarts.get_or(shelf.name(), || match &self.hub.hosted {
            Some(hosted) => hosted.restart_tracker(shelf.name(), &peer.outbox),
            None => RestartTracker::default(),
        })
    }

    /// The naming member is written once and by us. Some parsers take the last of two, or ignore
    /// case, and would then run a tool that no filter has seen.
    fn params(&self, naming: Option<(&str, &str)>) -> Object {
        let params = self.request.params.view();
        let is_ours = |key: &str| {
            let mut ours = OUR_PARAMS.into_iter().chain(naming.map(|(key, _)| key));
            ours.any(|name| key.eq_ignore_ascii_case(name))
        };
        let all = Object::with_capacity(params.raw().len());
        let all = naming.iter().fold(all, |all, (key, value)| all.raw(key, value));
        let theirs =
            params.members().filter(|(key, _)| key.as_str().is_some_and(|it| !is_ours(&it)));
        theirs.fold(all, |all, (key, value)| all.member(key, value))
    }

    fn scope(&self) -> Scope<'_> {
        Scope {
            caller: self.caller.peer.as_ref().map_or(0, |peer| peer.id.number()),
            server: self.target.shelf.name(),
            method: &self.request.method,
            subject: &self.target.name,
            arguments: self.request.params.view().get("arguments"),
        }
    }

    fn input_required(&self, questions: &Object, stage: &Stage) -> Json {
        let result = Object::default()
            .text("resultType", "input_required")
            .object("inputRequests", questions);
        result.text("requestState", &self.hub.seal.close(stage, self.scope())).to_json()
    }

    fn declined(&self) -> Outcome {
        let why = "the user did not agree to visit the page that the server requires";
        match self.request.method.as_str() {
            "tools/call" => Ok(translate::tool_error(why)),
            _ => Err(Fault::new(code::INTERNAL_ERROR, why)),
        }
    }

    fn adapt(&self, mut result: Json, from_stateless: bool, restarted: bool) -> Outcome {
        let (server, revision) = (self.target.shelf.name(), self.caller.terms.revision);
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
                let uri = self.hub.directory.link(&self.target.shelf, &block.text("uri")?)?;
                Some(translate::with_text(block, "uri", &uri))
            });
        }
        if restarted {
            result = translate::with_last_text(result.view(), &restarts::notice(server));
        }
        Ok(translate::for_older(result, revision))
    }

    /// Passes on a stateless server's questions, with its state inside ours.
    fn relay_round(&self, result: Json) -> Outcome {
        let view = result.view();
        for (_, entry) in view.get("inputRequests").into_iter().flat_map(View::members) {
            let (method, params) = (entry.text("method").unwrap_or_default(), entry.get("params"));
            if let Some(needed) = self.caller.terms.lacks_for(&method, params.unwrap_or(entry)) {
                return Err(Fault::missing_capability(needed));
            }
        }
        let Some(state) = view.get("requestState") else { return Ok(result) };
        let sealed = self
            .hub
            .seal
            .close(&Stage::Relayed(state.raw().replace(['\n', '\r'], " ")), self.scope());
        Ok(translate::with_text(view, "requestState", &sealed))
    }

    /// The errors that mean something else in the client's era.
    fn adapt_error(&self, error: &Error, from_stateless: bool) -> Option<Outcome> {
        let Caller { peer, terms, .. } = self.caller;
        let is_read = self.request.method == "resources/read";
        match error.rpc_code()? {
            code::INVALID_PARAMS if is_read && from_stateless && !self.caller.is_stateless() => {
                let fault =
                    translate::failure(error, &self.request.method, terms.revision).err()?;
                Some(Err(fault.with_code(NO_SUCH_RESOURCE)))
            }
            VISITS_REQUIRED => {
                let data = error.rpc_data().and_then(|data| Json::checked(data).ok());
                let visits: Vec<_> =
                    data.iter().flat_map(|it| it.view().list("elicitations")).collect();
                if self.caller.is_stateless() {
                    return Some(self.ask_for_visits(&visits, error));
                }
                for visit in visits {
                    peer.as_ref()?.note_visit(self.target.shelf.name(), visit);
                }
                None
            }
            _ => None,
        }
    }

    fn ask_for_visits(&self, visits: &[View<'_>], error: &Error) -> Outcome {
        const METHOD: &str = "elicitation/create";
        let mut questions = Object::default();
        for (visit, number) in visits.iter().zip(1..) {
            if let Some(needed) = self.caller.terms.lacks_for(METHOD, *visit) {
                return Err(Fault::missing_capability(needed));
            }
            questions = questions
                .object(&format!("q{number}"), &conversation::input_request(METHOD, *visit));
        }
        if questions.is_empty() {
            return Err(Fault::new(code::INTERNAL_ERROR, error.to_string()));
        }
        Ok(self.input_required(&questions, &Stage::Visiting))
    }
}

impl Hub {
    /// The options of a call whose progress, logs and questions go to `conversation`. `offer` is
    /// what its client can answer, if that is not what the client declared.
    pub(super) fn call_options(
        &self,
        conversation: &Arc<Conversation>,
        caller: &Caller,
        offer: Option<ClientCapabilities>,
    ) -> Options {
        let (strays, respondent) = (Arc::clone(&self.strays), Arc::clone(conversation));
        // A stateless request over HTTP is a client of its own.
        let client = caller.peer.as_ref().map(|peer| peer.id.clone());
        let handlers = Handlers::deferred(move || {
            let (_, declared) = watch::channel(Some(offer.unwrap_or_else(|| respondent.offer())));
            conversation::handlers(&respondent)
                .approval(move |call| Arc::clone(&respondent).approve(call))
                .notifications(move |notification: Notification| strays.notify(&notification))
                .on_behalf_of(client.unwrap_or_default(), declared)
        });
        let reporter = Arc::clone(conversation);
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
    ) -> Outcome {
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
        answer.or_else(|error| request.failure(error, caller.terms.revision))
    }
}

fn call_head(request: &Request, caller: &Caller, name: Option<&str>) -> CallHead {
    let (client, method) = (Arc::clone(&caller.terms.client), Cow::Owned(request.method.clone()));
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
