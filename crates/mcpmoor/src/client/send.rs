//! The one path of a call: through the interceptors, and then to whichever connection is ready.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::{Instant, timeout};

use super::Host;
use super::call::{OnProgress, Options};
use super::delegation::DelegatedWork;
use super::execute::{Operation, OperationContext};
use super::handle::Handle;
use super::intercept::{Chain, INTERCEPTING};
use super::lease::Lease;
use super::limit::TimeLimit;
use super::policy::{Resend, ResendState, is_harmless_method};
use super::request::{CallHead, CallRequest, Source};
use super::state::closed;
use crate::error::{Delivery, Error, ErrorKind, Result};
use crate::session::{CallFailure, Deadline, Handlers, Request, RequestMode, Session, Update};
use crate::wire::model::Tool;
use crate::wire::{Json, Object, meta};

/// How long a call waits for the server to take a new log level.
const LOG_LEVEL_TIMEOUT: Duration = Duration::from_secs(1);

/// How a call ended.
pub(crate) struct CallOutcome {
    pub(crate) result: Result<Json>,
    /// The caller is owed the restart notice.
    pub(crate) restarted: bool,
    /// The server that it last went to is of the stateless era.
    pub(crate) from_stateless: bool,
}

impl From<Result<Json>> for CallOutcome {
    fn from(result: Result<Json>) -> Self {
        Self { result, restarted: false, from_stateless: false }
    }
}

impl Handle {
    pub(super) async fn send(
        self: &Arc<Self>,
        call: &CallRequest,
        on_progress: Option<OnProgress>,
    ) -> CallOutcome {
        let lease = self.lease();
        // Once closed, the host's own interceptors still see the call fail.
        let passed = lease.as_ref().map_or(&self.host.interceptors, |it| &it.interceptors).clone();
        let mut sending =
            SendCall { call, on_progress, passed, restarted: false, from_stateless: false };
        let result = match lease {
            Ok(lease) if sending.passed.is_empty() => {
                self.execute_on(lease, &mut sending, call.label(), call.limit).await
            }
            Ok(lease) => Box::pin(self.intercept(lease, &mut sending)).await,
            Err(closed) => Box::pin(sending.passed.fail(call, closed)).await,
        };
        CallOutcome { result, restarted: sending.restarted, from_stateless: sending.from_stateless }
    }

    /// The call holds its lease meanwhile, so a server that is removed waits for it.
    async fn intercept(
        self: &Arc<Self>,
        lease: Arc<Lease>,
        sending: &mut SendCall<'_>,
    ) -> Result<Json> {
        let (call, chain, mut was_passed_on) = (sending.call, sending.passed.clone(), false);
        let supervisor = Arc::clone(&lease.supervisor);
        let send = async {
            was_passed_on = true;
            self.execute_on(lease, sending, call.label(), call.limit.restarted(Instant::now()))
                .await
        };
        let give_up = async {
            let deadline = call.limit.deadline(&self.name, call.label(), &supervisor.settings);
            deadline
                .wait_paused(INTERCEPTING, self.subscriber.closed())
                .await
                .err()
                .unwrap_or_else(closed)
        };
        let result = chain.run(call, send, give_up).await;
        if !was_passed_on {
            supervisor.with(|state| state.counts.add(result.is_ok(), call.limit.elapsed()));
        }
        result
    }
}

impl Host {
    /// Shows this host's interceptors a call that cannot be routed. Unless one of them answers it,
    /// it fails with `error`.
    pub(crate) async fn intercept_unrouted(
        &self,
        mut head: CallHead,
        params: Object,
        mut options: Options,
        error: Error,
    ) -> Result<Json> {
        head.server = error.server().map(Arc::from);
        let call = CallRequest::new(head, params, Source::Typed, &mut options)?;
        self.interceptors.fail(&call, error).await
    }
}

/// A call that is being sent.
struct SendCall<'a> {
    call: &'a CallRequest,
    on_progress: Option<OnProgress>,
    /// The interceptors that it has been through.
    passed: Chain,
    restarted: bool,
    from_stateless: bool,
}

impl Operation for SendCall<'_> {
    type Output = Json;

    async fn run(
        &mut self,
        on: OperationContext<'_>,
        deadline: &mut Deadline<'_>,
    ) -> Result<Json, CallFailure> {
        let OperationContext { handle, supervisor, session } = on;
        let (call, is_raw) = (self.call, matches!(self.call.source, Source::Raw));
        let (forwarded, is_stateless) = (call.forwarded(), session.is_stateless());
        self.from_stateless = is_stateless;
        let log_level = match forwarded {
            Some(forwarded) => forwarded.log_level,
            None => is_stateless.then(|| *handle.subscriber.log_level.lock()).flatten(),
        };
        let mut meta = Cow::Borrowed(&call.meta);
        match log_level {
            Some(level) if is_stateless => {
                meta = Cow::Owned(call.meta.clone().text(meta::LOG_LEVEL, level.as_str()));
            }
            Some(_) => {
                _ = Box::pin(timeout(LOG_LEVEL_TIMEOUT, supervisor.desired_state_applied())).await
            }
            None => {}
        }

        let needs_definition = session.carries_headers() || session.has_experimental_tasks();
        let tools = call.tool().filter(|_| needs_definition).and_then(|_| supervisor.tools());
        let tool = tools.as_ref().zip(call.tool()).and_then(|(tools, name)| tools.find(name));
        let as_task =
            !is_raw && session.has_experimental_tasks() && tool.is_some_and(Tool::requires_task);
        let params = match (is_stateless, as_task) {
            (true, _) => call.params_with_round(),
            (false, true) => Cow::Owned(call.params.clone().raw("task", "{}")),
            (false, false) => Cow::Borrowed(&call.params),
        };
        let handlers = call.caller(handle);
        let request = Request {
            method: call.method(),
            params: &params,
            meta: &meta,
            param_headers: tool.map_or(&[], Tool::param_headers),
            mode: match (&call.handlers, &self.on_progress) {
                (Some(_), _) => RequestMode::WithNotifications,
                (None, Some(_)) => RequestMode::WithProgress,
                (None, None) => RequestMode::KeptAlive,
            },
            handlers: Some(handlers),
            as_task,
        };
        let mut on_update = |update| match (update, &mut self.on_progress) {
            (Update::Progress(progress), Some(report)) => report(progress),
            (Update::Notification(notification), _) => notification.deliver(handlers),
            (Update::Progress(_) | Update::Acknowledged(_), _) => {}
        };
        let restarts = forwarded.map_or_else(|| handle.restarts(supervisor), |it| &it.restarts);
        restarts.sending(session.serial());
        let json = match forwarded.filter(|_| is_stateless) {
            Some(forwarded) => {
                let (capabilities, takes_rounds) =
                    (forwarded.capabilities.view(), forwarded.round.is_some());
                let relayed =
                    session.relay(request, capabilities, takes_rounds, deadline, &mut on_update);
                Box::pin(relayed).await?
            }
            None => session.call(request, deadline, &mut on_update).await?,
        };
        if is_raw {
            return Ok(json);
        }
        let json = as_object(json, call.method(), session)?;
        let asks_for_input =
            || json.view().get("resultType").is_some_and(|it| it.is("input_required"));
        // Only a tool's final result can carry the notice, and a stateless remote server has
        // nothing to lose.
        self.restarted = call.is_tool_call()
            && !(is_stateless && forwarded.is_some() && asks_for_input())
            && restarts.take_restart(session.serial())
            && supervisor.settings.restart_notice
            && !session.carries_headers();
        Ok(json)
    }

    /// A reload may have changed the filter, the lock or the trust while the call was waiting.
    fn recheck(&mut self, lease: &Lease) -> Option<BoxFuture<'_, Result<()>>> {
        (!lease.interceptors.is(&self.passed)).then(|| {
            self.passed = lease.interceptors.clone();
            let (guards, call) = (lease.guards.clone(), self.call);
            Box::pin(async move { guards.check(call).await }) as _
        })
    }

    async fn delegate(
        &mut self,
        handle: &Handle,
        _: TimeLimit,
        resend_state: &mut ResendState,
    ) -> Option<Result<Json>> {
        let (call, is_harmless) = (self.call, self.is_harmless(&*handle.lease().ok()?));
        let may_resend = |error: &Error| resend_state.decide(error, || is_harmless) != Resend::No;
        let mut report = |progress| self.on_progress.as_mut().map_or((), |report| report(progress));
        let answer =
            handle.delegate_call(DelegatedWork::call(call), call.limit, may_resend, &mut report);
        Some(answer.await?.map(|(json, restarted)| {
            self.restarted = restarted;
            json
        }))
    }

    fn is_harmless(&self, lease: &Lease) -> bool {
        self.call.round().is_none()
            && match self.call.tool() {
                Some(tool) => lease.is_repeatable(tool),
                None => is_harmless_method(self.call.method()),
            }
    }

    fn needs_answer(&self, _: &Session) -> bool {
        true
    }

    fn call(&self) -> Option<&CallRequest> {
        Some(self.call)
    }
}

impl CallRequest {
    /// Who answers the server's requests about it.
    pub(super) fn caller<'a>(&'a self, handle: &'a Handle) -> &'a Handlers {
        self.handlers.as_ref().unwrap_or(&handle.subscriber.handlers)
    }
}

fn as_object(json: Json, method: &str, session: &Session) -> Result<Json> {
    match json.view() {
        view if view.is_object() => Ok(json),
        view if view.is_null() => Ok(Json::trusted("{}")),
        _ => {
            let sent = session.secrets().excerpt(json.as_str(), 200);
            let why = format!("its result for `{method}` is not an object: {sent}");
            Err(Error::new(ErrorKind::Protocol, why).with_delivery(Delivery::Answered))
        }
    }
}
