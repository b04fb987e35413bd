//! Holds to an entry's limits the questions that a gateway passes on without answering them.

use tokio::sync::watch;
use tokio::time::Instant;

use super::handlers::HandlerSet;
use super::{
    ClientCapabilities, ClientId, Elicitation, Handlers, MAX_OPEN_REQUESTS, Refusal,
    ServerRequestDispatcher, elicitation, params_or_empty, sampling,
};
use crate::error::{Delivery, Error, ErrorKind, Result};
use crate::wire::{Json, Object, View};

impl Handlers {
    /// Handlers that are made when they are first needed. Each relayed call has its own, and few
    /// calls lead to a question or a log.
    pub(crate) fn deferred(make: impl FnOnce() -> Self + Send + 'static) -> Self {
        Self::made_by(|| HandlerSet::clone(&make().0))
    }

    /// The same handlers for the same client, which approve every call without asking.
    pub(crate) fn approving_all(self) -> Self {
        let client = self.client().clone();
        self.approval(|_| async { Ok(()) }).with(|set| set.client = client)
    }

    /// Says which client they pass requests on to, and where to learn what it can answer.
    pub(crate) fn on_behalf_of(
        self,
        client: ClientId,
        declared: watch::Receiver<Option<ClientCapabilities>>,
    ) -> Self {
        self.with(|set| (set.client, set.declared) = (client, Some(declared)))
    }
}

impl ServerRequestDispatcher {
    /// A client's capabilities, without its extensions and what the entry switches off.
    pub(in crate::session) fn permitted(&self, capabilities: View<'_>) -> Object {
        let mut except = vec!["extensions", "tasks"];
        except.extend((!self.settings.sampling.enabled).then_some("sampling"));
        except.extend((!self.settings.elicitation).then_some("elicitation"));
        Object::default().and_members(capabilities, &except)
    }

    /// An `input_required` result as the client may see it.
    pub(in crate::session) fn screen_input_requests(&self, result: &Json) -> Result<Json> {
        let failure =
            |why: String| Error::new(ErrorKind::Protocol, why).with_delivery(Delivery::Answered);
        let Some(requests) = result.view().get("inputRequests") else { return Ok(result.clone()) };
        if requests.members().count() > MAX_OPEN_REQUESTS {
            return Err(failure(format!("asks more than {MAX_OPEN_REQUESTS} questions at once")));
        }
        let mut screened = Object::default();
        for (key, request) in requests.members() {
            let method = request.text("method").unwrap_or_default();
            let params = params_or_empty(request.get("params").map(View::to_json));
            let limited = self.screen(&method, params);
            let limited = limited
                .map_err(|why| failure(format!("needs `{method}`, which was refused: {why}")))?;
            let request = request.to_json();
            let request =
                limited.map_or(request.clone(), |params| request.with_member("params", &params));
            screened = screened.member(key, request.view());
        }
        Ok(result.with_member("inputRequests", &screened.to_json()))
    }

    /// Refuses a request that carries the reply of a model which is not allowed.
    pub(in crate::session) fn screen_input_responses(&self, params: &Object) -> Result<()> {
        let limits = &self.settings.sampling;
        if limits.allowed_models.is_empty() {
            return Ok(());
        }
        let params = params.to_json();
        let answers = params.view().get("inputResponses").into_iter().flat_map(View::members);
        answers
            .filter(|(_, answer)| answer.get("role").is_some())
            .try_for_each(|(_, reply)| sampling::check_model(&params.share(reply), limits))
            .map_err(|why| Error::new(ErrorKind::InvalidInput, why.reason))
    }

    /// The parameters of a question, if they have to change.
    fn screen(&self, method: &str, params: Json) -> Result<Option<Json>, Refusal> {
        let limits = &self.settings.sampling;
        match method {
            "sampling/createMessage" if limits.enabled => {
                let limited = sampling::limit(&params, limits)?;
                self.sampling_rate.lock().admit(limits, Instant::now()).map(|()| Some(limited))
            }
            "elicitation/create" if self.settings.elicitation => {
                let request = Elicitation { server: self.server.clone(), json: params };
                let is_supported = elicitation::is_supported(&request, true);
                is_supported
                    .then_some(None)
                    .ok_or_else(|| Refusal::new("it is neither a form nor a web page"))
            }
            "sampling/createMessage" | "elicitation/create" => {
                Err(Refusal::new("its entry switches that off"))
            }
            _ => Ok(None),
        }
    }
}
