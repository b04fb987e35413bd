//! The core: takes a client's message, whatever carried it, and says what is to be done.

use std::sync::Arc;

use futures_util::future::{AbortRegistration, Abortable, BoxFuture, join_all};

use super::audience::{ChangeListener, MAX_WATCHES, ResourceWatch};
use super::caller::{self, Caller, MessageContext, Negotiated};
use super::directory::RouteTarget;
use super::finder;
use super::forward::ForwardedCall;
use super::hub::GatewayState;
use super::message::{self, Message, Parsed, Request};
use super::peer::ClientSession;
use super::reply::{EncodedReply, INVALID_REQUEST, RpcError, RpcResult};
use super::translate;
use crate::error::Error;
use crate::wire::model::List;
use crate::wire::{Json, View, code, meta};

/// The methods that are not passed to a bridged server when their era does not have them.
const GATEWAY_METHODS: [&str; 7] = [
    "initialize",
    "ping",
    "logging/setLevel",
    "resources/subscribe",
    "resources/unsubscribe",
    "server/discover",
    "subscriptions/listen",
];

/// What a front has to do about a message.
pub(super) enum Dispatched {
    Nothing,
    Reply(EncodedReply),
    /// To be run to its end, whether or not the client reads. There is no reply if the client
    /// cancels the request. Dropping it cancels the request too.
    Run(BoxFuture<'static, Option<EncodedReply>>),
}

/// A request's place among those in flight.
struct RequestPermit {
    gateway: Arc<GatewayState>,
    session: Option<Arc<ClientSession>>,
    id: Json,
}

impl Drop for RequestPermit {
    fn drop(&mut self) {
        self.session.iter().for_each(|session| session.end(&self.id));
        self.gateway.end_request();
    }
}

impl GatewayState {
    /// Whatever must take effect before the client's next message has done so when this returns.
    pub(super) fn receive(
        self: &Arc<Self>,
        parsed: Parsed,
        context: MessageContext<'_>,
    ) -> Dispatched {
        let batch = match parsed {
            Parsed::One(message) => return self.receive_one(message, context),
            Parsed::Batch(batch) => batch,
        };
        if context.session.and_then(|session| session.negotiated()).is_none() {
            let fault =
                RpcError::malformed(INVALID_REQUEST, "a batch needs `initialize` before it");
            return Dispatched::Reply(fault.reply(None, false));
        }
        let works: Vec<_> = batch.into_iter().map(|it| self.receive_one(it, context)).collect();
        if works.iter().all(|work| matches!(work, Dispatched::Nothing)) {
            return Dispatched::Nothing;
        }
        let replies = join_all(works.into_iter().map(|work| async {
            match work {
                Dispatched::Nothing => None,
                Dispatched::Reply(reply) => Some(reply),
                Dispatched::Run(run) => run.await,
            }
        }));
        Dispatched::Run(Box::pin(async {
            EncodedReply::batch(replies.await.into_iter().flatten())
        }))
    }

    fn receive_one(self: &Arc<Self>, message: Message, context: MessageContext<'_>) -> Dispatched {
        match (message, context.session) {
            (Message::Request(request), _) => return self.on_request(request, context),
            (Message::Invalid { id, fault }, _) => {
                return Dispatched::Reply(fault.reply(id.as_ref(), false));
            }
            (Message::Notification { method, params }, Some(session)) => {
                self.on_notification(session, &method, params.view());
            }
            (Message::Answer { id, outcome }, Some(session)) => session.answered(&id, outcome),
            (Message::Notification { .. } | Message::Answer { .. }, None) => {}
        }
        Dispatched::Nothing
    }

    fn on_notification(&self, session: &ClientSession, method: &str, params: View<'_>) {
        match method {
            "notifications/cancelled" => {
                params.get("requestId").into_iter().for_each(|id| session.cancel(id))
            }
            "notifications/initialized" if session.negotiated().is_some() => {
                self.mark_initialized(session)
            }
            "notifications/roots/list_changed" if self.clients.exclusive_client().is_some() => {
                self.routes.upstreams().iter().for_each(|upstream| upstream.client.roots_changed());
            }
            _ => {}
        }
    }

    /// From here on, a client of the handshake era may be sent things unasked.
    fn mark_initialized(&self, session: &ClientSession) {
        if session.accepts_requests.set(true).is_ok() {
            self.notifier.join(&session.listener, || {});
        }
    }

    fn on_request(self: &Arc<Self>, request: Request, context: MessageContext<'_>) -> Dispatched {
        let session = context.session;
        let handshake = session.and_then(|session| session.negotiated());
        let is_stateless = caller::is_stateless_request(&request, handshake.is_some());
        let admitted =
            self.negotiate(&request, session, handshake, is_stateless).and_then(|negotiated| {
                let (admitted, cancellation) =
                    self.admit(&request.id, session).map_err(|fault| {
                        let is_later_round = request.follows_server_round();
                        if is_later_round { fault.after_server_round() } else { fault }
                    })?;
                Ok((Caller::new(context, negotiated, &request), admitted, cancellation))
            });
        let (caller, admitted, cancellation) = match admitted {
            Ok(admitted) => admitted,
            Err(fault) => return Dispatched::Reply(fault.reply(Some(&request.id), is_stateless)),
        };
        Dispatched::Run(Box::pin(async move {
            let gateway = &*admitted.gateway;
            let answer = gateway.answer(&request, &caller);
            let mut outcome = match cancellation {
                Some(cancellation) => Abortable::new(answer, cancellation).await.ok()?,
                None => answer.await,
            };
            if is_stateless {
                let identity = gateway.identity.lock().clone();
                outcome = outcome
                    .map(|it| translate::for_stateless(it.view(), &request.method, &identity));
            }
            Some(EncodedReply::to(request.id, outcome, is_stateless))
        }))
    }

    fn negotiate(
        &self,
        request: &Request,
        session: Option<&Arc<ClientSession>>,
        handshake: Option<Negotiated>,
        is_stateless: bool,
    ) -> Result<Negotiated, RpcError> {
        if is_stateless {
            // A client may probe with `server/discover`, and shake hands after all.
            if let Some(session) =
                session.filter(|_| handshake.is_none() && request.method != "server/discover")
            {
                let _ = session.accepts_requests.set(false);
            }
            let negotiated = Negotiated::of_request(request)?;
            // Each request states its own capabilities, so servers are offered all that any has.
            if session.is_some() {
                self.update_offer(|known| Some(known.unwrap_or_default() | negotiated.offer()));
            }
            return Ok(negotiated);
        }
        match (request.method.as_str(), session, handshake) {
            ("initialize", Some(session), _) => {
                let negotiated = Negotiated::of_handshake(request)?;
                session.set_negotiated(negotiated.clone());
                self.update_offer(|_| Some(negotiated.offer()));
                Ok(negotiated)
            }
            (method, Some(_), handshake) if method == "ping" || self.is_daemon_method(method) => {
                Ok(handshake.unwrap_or_else(Negotiated::before_handshake))
            }
            (_, Some(session), Some(negotiated)) => {
                // Some clients never say `notifications/initialized`.
                if !session.accepts_requests.initialized() {
                    self.mark_initialized(session);
                }
                Ok(negotiated)
            }
            _ => Err(caller::missing_meta(meta::PROTOCOL_VERSION)),
        }
    }

    fn admit(
        self: &Arc<Self>,
        id: &Json,
        session: Option<&Arc<ClientSession>>,
    ) -> Result<(RequestPermit, Option<AbortRegistration>), RpcError> {
        self.begin_request()?;
        let mut admitted =
            RequestPermit { gateway: Arc::clone(self), session: None, id: id.clone() };
        let cancellation =
            session.map(|session| session.begin(id, self.limits.requests)).transpose()?;
        admitted.session = session.cloned();
        Ok((admitted, cancellation))
    }

    async fn answer(&self, request: &Request, caller: &Caller) -> RpcResult {
        // Calls are the hot path, and the state of all the others would weigh down its future.
        if request.method != "tools/call" {
            return Box::pin(self.answer_other(request, caller)).await;
        }
        if request.params.view().get("arguments").is_some_and(|it| !it.is_object()) {
            return Err(RpcError::invalid("`arguments` must be an object"));
        }
        match (&self.tool_search, &*request.text("name")?) {
            (Some(tool_search), finder::SEARCH_TOOL) => {
                Box::pin(self.search_tools(tool_search, request)).await
            }
            (Some(_), finder::CALL_TOOL) => Box::pin(self.call_tool(request, caller)).await,
            (_, name) => {
                self.forward(request, caller, "name", name, self.routes.tool(name).await).await
            }
        }
    }

    async fn answer_other(&self, request: &Request, caller: &Caller) -> RpcResult {
        let (method, revision) = (request.method.as_str(), caller.negotiated.revision);
        if let Some(list) = List::ALL.into_iter().find(|list| list.method() == method) {
            return match request.params.view().get("cursor") {
                Some(_) => {
                    Err(RpcError::invalid("unknown cursor: the whole list is on its first page"))
                }
                None if list == List::Tools && self.tool_search.is_some() => {
                    Ok(self.search_listing())
                }
                None => Ok(self.routes.list(list, revision).await),
            };
        }
        let session = caller.session.as_deref().filter(|_| !caller.is_stateless());
        match (method, session) {
            ("initialize", Some(_)) | ("server/discover", None) => self.describe(revision).await,
            ("ping", Some(_)) => Ok(message::empty()),
            (method, Some(_)) if self.is_daemon_method(method) => {
                self.answer_daemon_method(request, caller).await
            }
            ("prompts/get", _) => {
                let name = request.text("name")?;
                self.forward(request, caller, "name", &name, self.routes.prompt(&name).await).await
            }
            ("resources/read", _) => {
                let uri = request.text("uri")?;
                let outcome = self
                    .forward(request, caller, "uri", &uri, self.routes.resource(&uri).await)
                    .await;
                outcome.map_err(|fault| fault.about_resource(&uri))
            }
            ("completion/complete", _) => self.complete(request, caller).await,
            ("logging/setLevel", Some(session)) => self.set_log_level(request, session),
            ("resources/subscribe", Some(session)) => {
                let uri = request.text("uri")?;
                match self.watch(&uri).await {
                    Ok(watch) => session.listener.watch(&uri, watch).map(|()| message::empty()),
                    Err(error) => translate::failure(&error, method, revision),
                }
            }
            ("resources/unsubscribe", Some(session)) => {
                session.listener.unwatch(&request.text("uri")?);
                Ok(message::empty())
            }
            ("subscriptions/listen", None) => self.listen(request, caller).await,
            _ => match self.routes.bridge() {
                Some(upstream)
                    if !GATEWAY_METHODS.contains(&method) && !method.starts_with("tasks/") =>
                {
                    ForwardedCall::new(self, request, caller, RouteTarget::new(&upstream, ""))
                        .run(None)
                        .await
                }
                _ => Err(RpcError::new(code::METHOD_NOT_FOUND, "Method not found")),
            },
        }
    }

    /// Passes a request to its `target`, which the client named `name` under `key`.
    pub(super) async fn forward(
        &self,
        request: &Request,
        caller: &Caller,
        key: &str,
        name: &str,
        target: Result<RouteTarget, Error>,
    ) -> RpcResult {
        match target {
            Ok(target) => {
                let name = target.quoted();
                ForwardedCall::new(self, request, caller, target).run(Some((key, &name))).await
            }
            Err(error) => Box::pin(self.fail_unrouted(request, caller, name, error)).await,
        }
    }

    async fn complete(&self, request: &Request, caller: &Caller) -> RpcResult {
        let invalid = || RpcError::invalid("`ref` must name a prompt or a resource template");
        let reference = request.params.view().get("ref").ok_or_else(invalid)?;
        let name = |key| reference.text(key).ok_or_else(invalid);
        let (key, target) = match reference.text("type").as_deref() {
            Some("ref/prompt") => ("name", self.routes.prompt(&name("name")?).await),
            Some("ref/resource") => ("uri", self.routes.resource(&name("uri")?).await),
            _ => return Err(invalid()),
        };
        let target = match target {
            Ok(target) => target,
            Err(error) => return self.fail_unrouted(request, caller, &name(key)?, error).await,
        };
        let reference = translate::with_text(reference, key, &target.name);
        match ForwardedCall::new(self, request, caller, target)
            .run(Some(("ref", reference.as_str())))
            .await
        {
            // The merged view offers completion on behalf of servers that have none.
            Err(fault)
                if fault.code == code::METHOD_NOT_FOUND && self.routes.bridged().is_none() =>
            {
                Ok(Json::trusted(r#"{"completion":{"values":[]}}"#))
            }
            outcome => outcome,
        }
    }

    /// The servers are told in the background.
    fn set_log_level(&self, request: &Request, session: &ClientSession) -> RpcResult {
        let params = request.params.view();
        let level = caller::log_level(params.get("level").unwrap_or(params))?;
        session.set_log_level(level);
        self.routes.upstreams().iter().for_each(|upstream| upstream.client.lower_log_level(level));
        Ok(message::empty())
    }

    async fn watch(&self, uri: &str) -> Result<ResourceWatch, Error> {
        ResourceWatch::begin(self.routes.resource(uri).await?).await
    }

    async fn listen(&self, request: &Request, caller: &Caller) -> RpcResult {
        let filter = request.params.view().get("notifications").filter(|it| it.is_object());
        let filter =
            filter.ok_or_else(|| RpcError::invalid("`notifications` must be an object"))?;
        let listener =
            Arc::new(ChangeListener::of_listen(caller.outbox.clone(), &request.id, filter));
        let uris: Vec<_> = filter
            .list("resourceSubscriptions")
            .filter_map(View::as_str)
            .take(MAX_WATCHES)
            .collect();
        // One that cannot be watched is left out of the acknowledgement.
        for (uri, watch) in uris.iter().zip(join_all(uris.iter().map(|uri| self.watch(uri))).await)
        {
            watch.into_iter().try_for_each(|watch| listener.watch(uri, watch))?;
        }
        self.notifier.join(&listener, || listener.acknowledge(filter));
        let input_ended = async {
            match &caller.session {
                Some(session) => session.input_ended.wait().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            _ = self.closing.wait() => {}
            _ = input_ended => {}
        }
        Ok(listener.final_result())
    }
}
