//! The path of one operation: a place in the queue, a connection, the request, and perhaps a
//! resend. All of it runs in the caller's own task, under one deadline.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::{Instant, timeout};

use super::handle::Handle;
use super::lease::Lease;
use super::limit::{OperationLabel, TimeLimit};
use super::login::LoginAttempts;
use super::permit::CallPermit;
use super::policy::{HealthSignal, NotReady, Resend, ResendState};
use super::request::CallRequest;
use super::state::{ServerState, closed};
use super::supervisor::Supervisor;
use crate::error::{Delivery, Error, ErrorKind, Result};
use crate::session::{CallFailure, Deadline, Session};
use crate::transport::TransportKind;

/// Something that a caller wants done on whichever connection is ready.
pub(super) trait Operation: Send {
    type Output: Send;

    fn run(
        &mut self,
        on: OperationContext<'_>,
        deadline: &mut Deadline<'_>,
    ) -> impl Future<Output = Result<Self::Output, CallFailure>> + Send;

    /// Has the daemon do it, for a client whose server runs there. `None` leaves it to this process.
    fn delegate(
        &mut self,
        _: &Handle,
        _: TimeLimit,
        _: &mut ResendState,
    ) -> impl Future<Output = Option<Result<Self::Output>>> + Send {
        let why = "subscriptions and logs are not to be had through the daemon";
        std::future::ready(Some(Err(Error::new(ErrorKind::InvalidInput, why))))
    }

    /// Whether running it twice does no harm.
    fn is_harmless(&self, lease: &Lease) -> bool;

    /// Whether its success means that the server answered. It may need no request at all.
    fn needs_answer(&self, session: &Session) -> bool;

    /// Its request, if it is a call.
    fn call(&self) -> Option<&CallRequest> {
        None
    }

    /// The checks that it still has to pass under this lease, if any.
    fn recheck(&mut self, _: &Lease) -> Option<BoxFuture<'_, Result<()>>> {
        None
    }
}

#[derive(Clone, Copy)]
pub(super) struct OperationContext<'a> {
    pub(super) handle: &'a Handle,
    pub(super) supervisor: &'a Supervisor,
    pub(super) session: &'a Session,
}

/// `Ok(None)` means that nothing was sent, and the operation is to start over, perhaps on another
/// supervisor. A failure comes with the session that it happened on.
type SendResult<T> = Result<Option<T>, (CallFailure, Option<Arc<Session>>)>;

impl Handle {
    pub(super) async fn execute<O: Operation>(
        self: &Arc<Self>,
        operation: &mut O,
        label: OperationLabel<'_>,
        limit: TimeLimit,
    ) -> Result<O::Output> {
        self.execute_on(self.lease()?, operation, label, limit).await
    }

    /// The same, starting from a lease that was taken earlier.
    pub(super) async fn execute_on<O: Operation>(
        self: &Arc<Self>,
        mut lease: Arc<Lease>,
        operation: &mut O,
        label: OperationLabel<'_>,
        limit: TimeLimit,
    ) -> Result<O::Output> {
        let settings = &lease.supervisor.settings;
        let (mut deadline, due) =
            (limit.deadline(&self.name, label, settings), limit.due(label, settings));
        let (mut resend_state, mut logins) = (ResendState::default(), LoginAttempts::default());
        let outcome = loop {
            if let Some(checks) = operation.recheck(&lease) {
                if let Err(refusal) = checks.await {
                    break Err(refusal);
                }
                deadline.restart(Instant::now());
            }
            if self.delegation().is_some()
                && let Some(outcome) =
                    Box::pin(operation.delegate(self, limit, &mut resend_state)).await
            {
                return outcome;
            }
            if lease.supervisor.dispatcher.sharing.is_restricted()
                && let Some(call) = operation.call()
            {
                match self.lease_for(call.caller(self)) {
                    Ok(own) => lease = own,
                    Err(error) => break Err(error),
                }
            }
            let (failed, session) =
                match self.try_until_closed(&lease, operation, &mut deadline, due).await {
                    Ok(Some(output)) => break Ok(output),
                    Ok(None) => match self.lease() {
                        Ok(present) => {
                            lease = present;
                            continue;
                        }
                        Err(error) => break Err(error),
                    },
                    Err(failure) => failure,
                };
            if !failed.is_midway {
                let login = logins.try_login(
                    &failed.error,
                    &self.host,
                    &lease.supervisor,
                    Some(&mut deadline),
                );
                match Box::pin(login).await {
                    Ok(true) => continue,
                    Ok(false) => {}
                    Err(error) => break Err(error),
                }
            }
            let Some(session) = session else {
                match self.share_after_all(&lease, &failed.error).then(|| self.lease()) {
                    Some(Ok(shared)) => lease = shared,
                    Some(Err(_)) | None => break Err(failed.error),
                }
                continue;
            };
            let resend = if failed.is_midway {
                Resend::No
            } else {
                resend_state.decide(&failed.error, || operation.is_harmless(&lease))
            };
            let prepared = self.prepare_resend(resend, &lease.supervisor, &session, &mut deadline);
            if !Box::pin(prepared).await {
                break Err(failed.error.redact(session.secrets()));
            }
            tracing::debug!(server = &*self.name, operation = label.method, "sending again");
            lease = self.lease().unwrap_or(lease);
        };
        let elapsed = deadline.started().elapsed();
        lease.supervisor.with(|state| state.counts.add(outcome.is_ok(), elapsed));
        let call = label.subject.unwrap_or(label.method);
        outcome.map_err(|error| resend_state.conclude(error, call).with_server(&self.name))
    }

    /// Waits for whatever `ask` needs of the machine, as long as an attempt is running or near.
    pub(super) async fn wait_for<R>(
        supervisor: &Supervisor,
        deadline: &Deadline<'_>,
        max_wait: Duration,
        mut ask: impl FnMut(&mut ServerState, Instant) -> Result<R, NotReady>,
    ) -> Result<R> {
        let wait_until = (Instant::now() + max_wait).min(deadline.at());
        let granted = supervisor.granted(|state| ask(state, wait_until));
        deadline.wait("waiting for the server to connect", granted).await.unwrap_or_else(
            |timeout| {
                Err(match supervisor.with(|state| state.last_error.clone()) {
                    Some(cause) => timeout
                        .reword(|timeout| format!("{timeout}; before that: {}", cause.message())),
                    None => timeout,
                })
            },
        )
    }

    /// A server that is shared runs on when this client closes, so the client ends its own calls.
    async fn try_until_closed<O: Operation>(
        &self,
        lease: &Arc<Lease>,
        operation: &mut O,
        deadline: &mut Deadline<'_>,
        due: Option<Duration>,
    ) -> SendResult<O::Output> {
        let mut delivery = Delivery::NotSent;
        {
            let mut tried = pin!(self.try_once(lease, operation, deadline, due, &mut delivery));
            tokio::select! {
                biased;
                () = self.subscriber.closed(), if lease.supervisor.host.pool.is_some() => {}
                tried = &mut tried => return tried,
            }
        }
        Err((closed().with_delivery(delivery).into(), None))
    }

    /// `if_dropped` is kept at what can be said of the request should the future be dropped.
    async fn try_once<O: Operation>(
        &self,
        lease: &Arc<Lease>,
        operation: &mut O,
        deadline: &mut Deadline<'_>,
        due: Option<Duration>,
        if_dropped: &mut Delivery,
    ) -> SendResult<O::Output> {
        let supervisor = &*lease.supervisor;
        let mut permit = match CallPermit::acquire(supervisor, deadline).await {
            Ok(permit) => permit,
            Err(error) if error.kind() != ErrorKind::Timeout && self.has_left(lease) => {
                return Ok(None);
            }
            Err(error) => return Err((error.into(), None)),
        };
        // Both may have changed while the call was queued.
        if operation.call().is_some_and(|call| !self.may_use(lease, call.caller(self))) {
            return Ok(None);
        }
        let forwarded = operation.call().and_then(CallRequest::forwarded);
        if let Some(room) = forwarded.and_then(|it| it.backpressure.until_room()) {
            drop(permit);
            let waited = deadline.wait("waiting for the client to read earlier results", room);
            return Box::pin(waited).await.map(|()| None).map_err(|error| (error.into(), None));
        }
        if lease.verified.is_some() {
            let verified = deadline
                .wait("waiting for the host's secrets", self.verify(lease, &permit.session))
                .await;
            if !verified.flatten().map_err(|error| (error.into(), None))? {
                return Ok(None);
            }
        }
        if self.doubts_roots(supervisor, &permit.session) {
            let verified = self.verify_roots(lease, &permit.session);
            let verified = Box::pin(deadline.wait("waiting for the host's roots", verified)).await;
            if !verified.map_err(|error| (error.into(), None))? {
                return Ok(None);
            }
        }
        // Only now is the listing that of the connection which would get the call.
        if let Some((lock, call)) = lease.lock.as_ref().zip(operation.call()) {
            lock.check(call).map_err(|error| (error.into(), None))?;
        }
        // A tenth is lost without much harm; more than that, and a timeout is not the server's fault.
        let had_full_time =
            due.is_some_and(|due| deadline.at() - permit.acquired >= due - due / 10);
        // Many hosts bound a call by dropping it, and theirs is the only sign that a server hangs.
        (permit.signal, *if_dropped) = (HealthSignal::Doubtful, Delivery::Unknown);
        let session = &*permit.session;
        let outcome =
            operation.run(OperationContext { handle: self, supervisor, session }, deadline).await;
        let forwarded = operation.call().and_then(CallRequest::forwarded);
        let restarts = forwarded.map_or_else(|| self.restarts(supervisor), |it| &it.restarts);
        match outcome {
            Ok(output) => {
                permit.signal = HealthSignal::Neutral;
                if operation.needs_answer(session) {
                    restarts.note_use(session.serial());
                    permit.signal = HealthSignal::Answered;
                }
                Ok(Some(output))
            }
            Err(failed) => {
                if failed.error.delivery() != Delivery::NotSent {
                    restarts.note_use(session.serial());
                }
                // Opening it again resolves the entry afresh, and so picks up a rotated credential.
                // A 403 is about this call alone.
                if failed.error.kind() == ErrorKind::LoginNeeded
                    && failed.error.http_status() != Some(403)
                    && session.transport() != TransportKind::Stdio
                {
                    session.retire(failed.error.clone());
                }
                permit.signal = HealthSignal::of(&failed.error, had_full_time);
                Err((failed, Some(Arc::clone(&permit.session))))
            }
        }
    }

    /// Does what has to come before a resend, and says whether the resend is on.
    async fn prepare_resend(
        &self,
        resend: Resend,
        supervisor: &Supervisor,
        session: &Session,
        deadline: &mut Deadline<'_>,
    ) -> bool {
        match resend {
            Resend::After(delay) if Instant::now() + delay < deadline.at() => {
                if !delay.is_zero() {
                    let _ = timeout(delay, self.subscriber.closed()).await;
                }
                true
            }
            // Whether this listing differs says nothing: another call's may have come first.
            Resend::AfterListing if session.carries_headers() => {
                let asked = Instant::now();
                let listing = session.list(deadline).await;
                listing.map(|listing| supervisor.listed_tools(session, &listing, asked)).is_ok()
            }
            Resend::No | Resend::After(_) | Resend::AfterListing => false,
        }
    }
}
