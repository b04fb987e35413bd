//! A request that another client made, and that a gateway passes on.
//!
//! It takes the same path as any call, with its queue, deadline, filter and resend rule. Only the
//! capabilities and the log level are that client's, and not the host's.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::Client;
use super::call::{Extras, Limit};
use super::execute::{Backpressure, Context, Label, Operation};
use super::handle::Handle;
use super::operations::{Answer, Ask};
use super::pool::{Lease, Placement};
use crate::error::{Error, Result};
use crate::session::{Deadline, Failed, Handlers, Mode, Request, Restrictions, Session, Update};
use crate::wire::model::{Listing, LogLevel, Progress, Tool};
use crate::wire::{Json, Object, meta};

/// How long a call waits for the server to take a new log level.
const LOG_LEVEL_WAIT: Duration = Duration::from_secs(1);

pub(crate) struct Relay {
    pub(crate) method: String,
    /// The tool, prompt or resource.
    pub(crate) subject: Option<String>,
    pub(crate) params: Object,
    pub(crate) meta: Object,
    /// Set if the client takes `input_required` results itself: its answers, and the server's state.
    pub(crate) round: Option<Object>,
    pub(crate) capabilities: Json,
    pub(crate) log_level: Option<LogLevel>,
    pub(crate) handlers: Handlers,
    pub(crate) on_progress: Box<dyn FnMut(Progress) + Send>,
    pub(crate) backpressure: Arc<dyn Backpressure>,
}

pub(crate) struct Relayed {
    pub(crate) outcome: Result<Json>,
    /// The era of the server.
    pub(crate) is_stateless: bool,
    /// The serial number of the session, if the client is to be told of a later one.
    pub(crate) serial: Option<u64>,
}

impl Relayed {
    pub(crate) fn failed(error: Error) -> Self {
        Self { outcome: Err(error), is_stateless: false, serial: None }
    }
}

impl Client {
    pub(crate) async fn relay(self, relay: Relay) -> Relayed {
        let Relay {
            method,
            subject,
            params,
            meta,
            round,
            capabilities,
            log_level,
            handlers,
            on_progress,
            backpressure,
        } = relay;
        let extras =
            Extras { on_progress: Some(on_progress), meta: None, handlers: Some(handlers.clone()) };
        let mut ask = match Ask::new(&method, subject.as_deref(), params, extras) {
            Ok(ask) => ask,
            Err(error) => return Relayed::failed(error),
        };
        ask.meta = meta;
        log_level.into_iter().for_each(|level| self.lower_log_level(level));

        let mut seen = Seen::default();
        let operation = Relaying {
            ask,
            round,
            capabilities,
            log_level,
            handlers,
            backpressure,
            seen: &mut seen,
        };
        let label = Label { method: &method, subject: subject.as_deref(), is_listing: false };
        let answer = self
            .0
            .execute(operation, label, Limit { started: Instant::now(), timeout: None })
            .await;
        Relayed {
            outcome: answer.map(|answer| answer.json),
            is_stateless: seen.is_stateless,
            serial: seen.serial,
        }
    }

    /// Makes sure that a server of the handshake era logs from this level up. Clients share the
    /// server, so the level never rises again.
    pub(crate) fn lower_log_level(&self, level: LogLevel) {
        let mut present = self.0.tenant.log_level.lock();
        if present.is_none_or(|present| level < present) {
            *present = Some(level);
            drop(present);
            self.0.wishes_changed();
        }
    }

    /// Brings the server in line with what the gateway's clients have now declared. One that
    /// `holds_state` from earlier calls is kept, and a client that it was offered too little for
    /// gets another.
    pub(crate) fn offer_changed(&self, holds_state: bool) {
        let Ok(lease) = self.0.lease() else { return };
        let desk = &lease.supervisor.desk;
        if desk.offer() == self.0.tenant.handlers.offer() {
            return;
        }
        if !holds_state {
            let digest = self.0.shareable_digest(&lease);
            self.0.relocate(&lease, lease.entry.clone(), digest, Placement::Shared);
        } else if !self.status().info.is_some_and(|info| info.revision().is_stateless()) {
            desk.sharing.restrict(Restrictions::default());
        }
    }

    /// The tools as they are, with no waiting.
    pub(crate) fn known_tools(&self) -> Option<Listing<Tool>> {
        let lease = self.0.lease().ok()?;
        Some(lease.visible(lease.supervisor.fresh_tools()?))
    }

    /// Whether a call of this tool may be sent again after a lost connection.
    pub(crate) fn is_repeatable(&self, tool: &str) -> bool {
        let call = Ask::new("tools/call", Some(tool), Object::default(), Extras::default());
        call.is_ok_and(|call| self.0.lease().is_ok_and(|lease| call.is_harmless(&lease)))
    }

    /// Whether both are clones of one client.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

struct Relaying<'a> {
    ask: Ask<'a>,
    round: Option<Object>,
    capabilities: Json,
    log_level: Option<LogLevel>,
    handlers: Handlers,
    backpressure: Arc<dyn Backpressure>,
    seen: &'a mut Seen,
}

/// What is known of the session that the request last went to.
#[derive(Default)]
struct Seen {
    is_stateless: bool,
    serial: Option<u64>,
}

impl Operation for Relaying<'_> {
    type Output = Answer;

    async fn run(
        &mut self,
        on: Context<'_>,
        deadline: &mut Deadline<'_>,
    ) -> Result<Answer, Failed> {
        let Context { supervisor, session, .. } = on;
        let has_state = self.ask.tool.is_some()
            && supervisor.settings.restart_notice
            && !session.carries_headers();
        *self.seen = Seen {
            is_stateless: session.is_stateless(),
            serial: has_state.then(|| session.serial()),
        };
        if session.is_stateless() {
            return Box::pin(self.run_stateless(on, deadline)).await;
        }
        if self.log_level.is_some() {
            let told =
                supervisor.until(|board| (board.wishes.told >= board.wishes.version).then_some(()));
            let _ = timeout(LOG_LEVEL_WAIT, told).await;
        }
        self.ask.run(on, deadline).await
    }

    fn is_harmless(&self, lease: &Lease) -> bool {
        self.round.as_ref().is_none_or(Object::is_empty) && self.ask.is_harmless(lease)
    }

    fn tool_call(&self) -> Option<&Ask<'_>> {
        self.ask.tool_call()
    }

    fn caller<'a>(&'a self, _: &'a Handle) -> Option<&'a Handlers> {
        Some(&self.handlers)
    }

    fn backpressure(&self) -> Option<&dyn Backpressure> {
        Some(&*self.backpressure)
    }

    fn needs_answer(&self, _: &Session) -> bool {
        true
    }
}

impl Relaying<'_> {
    async fn run_stateless(
        &mut self,
        on: Context<'_>,
        deadline: &mut Deadline<'_>,
    ) -> Result<Answer, Failed> {
        let Self { ask, round, capabilities, log_level, handlers, .. } = self;
        let tools = on.supervisor.tools().filter(|_| on.session.carries_headers());
        let tool = tools.as_ref().zip(ask.tool).and_then(|(tools, name)| tools.find(name));
        let with_round =
            round.as_ref().filter(|it| !it.is_empty()).map(|it| ask.params.clone().and(it));
        let meta = log_level
            .iter()
            .fold(ask.meta.clone(), |all, it| all.text(meta::LOG_LEVEL, it.as_str()));
        let request = Request {
            meta: &meta,
            param_headers: tool.map_or(&[], Tool::param_headers),
            mode: Mode::Attended,
            handlers: Some(handlers),
            ..Request::plain(ask.method, with_round.as_ref().unwrap_or(&ask.params))
        };
        let mut on_update = |update| match (update, &mut ask.on_progress) {
            (Update::Progress(progress), Some(report)) => report(progress),
            (Update::News(news), _) => news.tell(handlers),
            (Update::Progress(_) | Update::Acknowledged(_), _) => {}
        };
        let json = on
            .session
            .relay(request, capabilities.view(), round.is_some(), deadline, &mut on_update)
            .await?;
        Ok(Answer { json, restarted: false })
    }
}
