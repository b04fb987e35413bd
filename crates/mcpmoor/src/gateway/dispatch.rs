//! The core: takes a client's message, whatever carried it, and says what is to be done.

use std::sync::Arc;

use futures_util::future::{AbortRegistration, Abortable, BoxFuture, join_all};

use super::audience::{Listener, MAX_WATCHES, Watch};
use super::caller::{self, Caller, Sender, Terms};
use super::directory::Located;
use super::finder;
use super::forward::Forward;
use super::hub::Hub;
use super::message::{self, Message, Parsed, Request};
use super::peer::Peer;
use super::reply::{Fault, INVALID_REQUEST, Outcome, Reply};
use super::translate;
use crate::error::Error;
use crate::wire::model::List;
use crate::wire::{Json, View, code, meta};

/// The methods that are not passed to a bridged server when their era does not have them.
const OURS_ALONE: [&str; 7] = [
    "initialize",
    "ping",
    "logging/setLevel",
    "resources/subscribe",
    "resources/unsubscribe",
    "server/discover",
    "subscriptions/listen",
];

/// What a front has to do about a message.
pub(super) enum Work {
    Nothing,
    Reply(Reply),
    /// To be run to its end, whether or not the client reads. There is no reply if the client
    /// cancels the request. Dropping it cancels the request too.
    Run(BoxFuture<'static, Option<Reply>>),
}

/// A request's place among those in flight.
struct Admitted {
    hub: Arc<Hub>,
    peer: Option<Arc<Peer>>,
    id: Json,
}

impl Drop for Admitted {
    fn drop(&mut self) {
        self.peer.iter().for_each(|peer| peer.end(&self.id));
        self.hub.end_request();
    }
}

impl Hub {
    /// Whatever must take effect before the client's next message has done so when this returns.
    pub(super) fn receive(self: &Arc<Self>, parsed: Parsed, sender: Sender<'_>) -> Work {
        let batch = match parsed {
            Parsed::One(message) => return self.receive_one(message, sender),
            Parsed::Batch(batch) => batch,
        };
        if sender.peer.and_then(|peer| peer.terms()).is_none() {
            let fault = Fault::malformed(INVALID_REQUEST, "a batch needs `initialize` before it");
            return Work::Reply(fault.reply(None, false));
        }
        let works: Vec<_> = batch.into_iter().map(|it| self.receive_one(it, sender)).collect();
        if works.iter().all(|work| matches!(work, Work::Nothing)) {
            return Work::Nothing;
        }
        let replies = join_all(works.into_iter().map(|work| async {
            match work {
                Work::Nothing => None,
                Work::Reply(reply) => Some(reply),
                Work::Run(run) => run.await,
            }
        }));
        Work::Run(Box::pin(async { Reply::batch(replies.await.into_iter().flatten()) }))
    }

    fn receive_one(self: &Arc<Self>, message: Message, sender: Sender<'_>) -> Work {
        match (message, sender.peer) {
            (Message::Request(request), _) => return self.on_request(request, sender),
            (Message::Invalid { id, fault }, _) => {
                return Work::Reply(fault.reply(id.as_ref(), false));
            }
            (Message::Notification { method, params }, Some(peer)) => {
                self.on_notification(peer, &method, params.view());
            }
            (Message::Answer { id, outcome }, Some(peer)) => peer.answered(&id, outcome),
            (Message::Notification { .. } | Message::Answer { .. }, None) => {}
        }
        Work::Nothing
    }

    fn on_notification(&self, peer: &Peer, method: &str, params: View<'_>) {
        match method {
            "notifications/cancelled" => {
                params.get("requestId").into_iter().for_each(|id| peer.cancel(id))
            }
            "notifications/initialized" if peer.terms().is_some() => self.welcome(peer),
            "notifications/roots/list_changed" if self.strays.owner().is_some() => {
                self.directory.shelves().iter().for_each(|shelf| shelf.client.roots_changed());
            }
            _ => {}
        }
    }

    /// From here on, a client of the handshake era may be sent things unasked.
    fn welcome(&self, peer: &Peer) {
        if peer.can_be_asked.set(true).is_ok() {
            self.audience.join(&peer.listener, || {});
        }
    }

    fn on_request(self: &Arc<Self>, request: Request, sender: Sender<'_>) -> Work {
        let peer = sender.peer;
        let agreed = peer.and_then(|peer| peer.terms());
        let is_stateless = caller::stands_alone(&request, agreed.is_some());
        let admitted = self.terms_of(&request, peer, agreed, is_stateless).and_then(|terms| {
            let (admitted, cancellation) = self.admit(&request.id, peer).map_err(|fault| {
                let is_later_round = request.follows_server_round();
                if is_later_round { fault.after_server_round() } else { fault }
            })?;
            Ok((Caller::new(sender, terms, &request), admitted, cancellation))
        });
        let (caller, admitted, cancellation) = match admitted {
            Ok(admitted) => admitted,
            Err(fault) => return Work::Reply(fault.reply(Some(&request.id), is_stateless)),
        };
        Work::Run(Box::pin(async move {
            let hub = &*admitted.hub;
            let answer = hub.answer(&request, &caller);
            let mut outcome = match cancellation {
                Some(cancellation) => Abortable::new(answer, cancellation).await.ok()?,
                None => answer.await,
            };
            if is_stateless {
                let identity = hub.identity.lock().clone();
                outcome = outcome
                    .map(|it| translate::for_stateless(it.view(), &request.method, &identity));
            }
            Some(Reply::to(request.id, outcome, is_stateless))
        }))
    }

    fn terms_of(
        &self,
        request: &Request,
        peer: Option<&Arc<Peer>>,
        agreed: Option<Terms>,
        is_stateless: bool,
    ) -> Result<Terms, Fault> {
        if is_stateless {
            // A client may probe with `server/discover`, and shake hands after all.
            if let Some(peer) =
                peer.filter(|_| agreed.is_none() && request.method != "server/discover")
            {
                let _ = peer.can_be_asked.set(false);
            }
            let terms = Terms::of_request(request)?;
            // Each request states its own capabilities, so servers are offered all that any has.
            if peer.is_some() {
                self.update_offer(|known| Some(known.unwrap_or_default() | terms.offer()));
            }
            return Ok(terms);
        }
        match (request.method.as_str(), peer, agreed) {
            ("initialize", Some(peer), _) => {
                let terms = Terms::of_handshake(request)?;
                peer.agree(terms.clone());
                self.update_offer(|_| Some(terms.offer()));
                Ok(terms)
            }
            (method, Some(_), agreed) if method == "ping" || self.takes_itself(method) => {
                Ok(agreed.unwrap_or_else(Terms::before_handshake))
            }
            (_, Some(peer), Some(terms)) => {
                // Some clients never say `notifications/initialized`.
                if !peer.can_be_asked.initialized() {
                    self.welcome(peer);
                }
                Ok(terms)
            }
            _ => Err(caller::lacks(meta::PROTOCOL_VERSION)),
        }
    }

    fn admit(
        self: &Arc<Self>,
        id: &Json,
        peer: Option<&Arc<Peer>>,
    ) -> Result<(Admitted, Option<AbortRegistration>), Fault> {
        self.begin_request()?;
        let mut admitted = Admitted { hub: Arc::clone(self), peer: None, id: id.clone() };
        let cancellation = peer.map(|peer| peer.begin(id, self.limits.requests)).transpose()?;
        admitted.peer = peer.cloned();
        Ok((admitted, cancellation))
    }

    async fn answer(&self, request: &Request, caller: &Caller) -> Outcome {
        // Calls are the hot path, and the state of all the others would weigh down its future.
        if request.method != "tools/call" {
            return Box::pin(self.answer_other(request, caller)).await;
        }
        if request.params.view().get("arguments").is_some_and(|it| !it.is_object()) {
            return Err(Fault::invalid("`arguments` must be an object"));
        }
        match (&self.finder, &*request.text("name")?) {
            (Some(finder), finder::SEARCH) => Box::pin(self.search_tools(finder, request)).await,
            (Some(_), finder::CALL) => Box::pin(self.call_tool(request, caller)).await,
            (_, name) => {
                self.forward(request, caller, "name", name, self.directory.tool(name).await).await
            }
        }
    }

    async fn answer_other(&self, request: &Request, caller: &Caller) -> Outcome {
        let (method, revision) = (request.method.as_str(), caller.terms.revision);
        if let Some(list) = List::ALL.into_iter().find(|list| list.method() == method) {
            return match request.params.view().get("cursor") {
                Some(_) => {
                    Err(Fault::invalid("unknown cursor: the whole list is on its first page"))
                }
                None if list == List::Tools && self.finder.is_some() => Ok(self.search_listing()),
                None => Ok(self.directory.list(list, revision).await),
            };
        }
        let session = caller.peer.as_deref().filter(|_| !caller.is_stateless());
        match (method, session) {
            ("initialize", Some(_)) | ("server/discover", None) => self.greet(revision).await,
            ("ping", Some(_)) => Ok(message::empty()),
            (method, Some(_)) if self.takes_itself(method) => {
                self.answer_hosted(request, caller).await
            }
            ("prompts/get", _) => {
                let name = request.text("name")?;
                self.forward(request, caller, "name", &name, self.directory.prompt(&name).await)
                    .await
            }
            ("resources/read", _) => {
                let uri = request.text("uri")?;
                let outcome = self
                    .forward(request, caller, "uri", &uri, self.directory.resource(&uri).await)
                    .await;
                outcome.map_err(|fault| fault.about_resource(&uri))
            }
            ("completion/complete", _) => self.complete(request, caller).await,
            ("logging/setLevel", Some(peer)) => self.set_log_level(request, peer),
            ("resources/subscribe", Some(peer)) => {
                let uri = request.text("uri")?;
                match self.watch(&uri).await {
                    Ok(watch) => peer.listener.watch(&uri, watch).map(|()| message::empty()),
                    Err(error) => translate::failure(&error, method, revision),
                }
            }
            ("resources/unsubscribe", Some(peer)) => {
                peer.listener.unwatch(&request.text("uri")?);
                Ok(message::empty())
            }
            ("subscriptions/listen", None) => self.listen(request, caller).await,
            _ => match self.directory.bridge() {
                Some(shelf) if !OURS_ALONE.contains(&method) && !method.starts_with("tasks/") => {
                    Forward::new(self, request, caller, Located::new(&shelf, "")).run(None).await
                }
                _ => Err(Fault::new(code::METHOD_NOT_FOUND, "Method not found")),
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
        target: Result<Located, Error>,
    ) -> Outcome {
        match target {
            Ok(target) => {
                let name = target.quoted();
                Forward::new(self, request, caller, target).run(Some((key, &name))).await
            }
            Err(error) => Box::pin(self.fail_unrouted(request, caller, name, error)).await,
        }
    }

    async fn complete(&self, request: &Request, caller: &Caller) -> Outcome {
        let invalid = || Fault::invalid("`ref` must name a prompt or a resource template");
        let reference = request.params.view().get("ref").ok_or_else(invalid)?;
        let name = |key| reference.text(key).ok_or_else(invalid);
        let (key, target) = match reference.text("type").as_deref() {
            Some("ref/prompt") => ("name", self.directory.prompt(&name("name")?).await),
            Some("ref/resource") => ("uri", self.directory.resource(&name("uri")?).await),
            _ => return Err(invalid()),
        };
        let target = match target {
            Ok(target) => target,
            Err(error) => return self.fail_unrouted(request, caller, &name(key)?, error).await,
        };
        let reference = translate::with_text(reference, key, &target.name);
        match Forward::new(self, request, caller, target)
            .run(Some(("ref", reference.as_str())))
            .await
        {
            // The merged view offers completion on behalf of servers that have none.
            Err(fault)
                if fault.code == code::METHOD_NOT_FOUND && self.directory.bridged().is_none() =>
            {
                Ok(Json::trusted(r#"{"completion":{"values":[]}}"#))
            }
            outcome => outcome,
        }
    }

    /// The servers are told in the background.
    fn set_log_level(&self, request: &Request, peer: &Peer) -> Outcome {
        let params = request.params.view();
        let level = caller::log_level(params.get("level").unwrap_or(params))?;
        peer.set_log_level(level);
        self.directory.shelves().iter().for_each(|shelf| shelf.client.lower_log_level(level));
        Ok(message::empty())
    }

    async fn watch(&self, uri: &str) -> Result<Watch, Error> {
        Watch::begin(self.directory.resource(uri).await?).await
    }

    async fn listen(&self, request: &Request, caller: &Caller) -> Outcome {
        let filter = request.params.view().get("notifications").filter(|it| it.is_object());
        let filter = filter.ok_or_else(|| Fault::invalid("`notifications` must be an object"))?;
        let listener = Arc::new(Listener::of_listen(caller.asides.clone(), &request.id, filter));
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
        self.audience.join(&listener, || listener.acknowledge(filter));
        let silent = async {
            match &caller.peer {
                Some(peer) => peer.silent.wait().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            _ = self.closing.wait() => {}
            _ = silent => {}
        }
        Ok(listener.farewell())
    }
}
