//! The things that a caller can ask of a connection.

use std::borrow::Cow;
use std::marker::PhantomData;

use tokio::time::Instant;

use super::approval::Proposal;
use super::call::{Extras, Limit};
use super::errand::Task;
use super::execute::{Context, Operation};
use super::handle::Handle;
use super::policy::{History, Resend};
use super::pool::Lease;
use crate::error::{Delivery, Error, ErrorKind, Result};
use crate::session::{Deadline, Failed, Handlers, Mode, Request, Session, Update};
use crate::wire::model::{List, Listed, Listing, Progress, Tool};
use crate::wire::{Json, Object, meta};

const OUR_META: [&str; 4] =
    ["progressToken", meta::PROTOCOL_VERSION, meta::CLIENT_CAPABILITIES, meta::CLIENT_INFO];

/// Methods, besides the lists, that only read.
const READS: [&str; 5] =
    ["resources/read", "prompts/get", "completion/complete", "ping", "server/discover"];

/// One request and its result.
pub(super) struct Ask<'a> {
    pub(super) method: &'a str,
    subject: Option<&'a str>,
    /// The tool, if this calls one.
    pub(super) tool: Option<&'a str>,
    pub(super) params: Object,
    pub(super) meta: Object,
    pub(super) on_progress: Option<Box<dyn FnMut(Progress) + Send>>,
    handlers: Option<Handlers>,
    /// Any JSON will do for a result, not only an object.
    raw: bool,
}

pub(super) struct Answer {
    pub(super) json: Json,
    pub(super) restarted: bool,
}

impl<'a> Ask<'a> {
    pub(super) fn new(
        method: &'a str,
        subject: Option<&'a str>,
        params: Object,
        extras: Extras,
    ) -> Result<Self> {
        let meta = match extras.meta {
            Some(meta) => Object::default().and_members(meta?.view(), &OUR_META),
            None => Object::default(),
        };
        let tool = subject.filter(|_| method == "tools/call");
        Ok(Self {
            method,
            subject,
            tool,
            params,
            meta,
            on_progress: extras.on_progress,
            handlers: extras.handlers,
            raw: false,
        })
    }

    pub(super) fn proposal(&self) -> Proposal {
        let (tool, params) = (self.tool.map(str::to_owned), self.params.to_json());
        Proposal { tool, params, handlers: self.handlers.clone() }
    }

    /// A request whose parameters, `_meta` and all, are the caller's.
    pub(super) fn raw(
        method: &'a str,
        subject: Option<&'a str>,
        params: &Json,
        extras: Extras,
    ) -> Result<Self> {
        let mut ask = Self::new(
            method,
            subject,
            Object::default().and_members(params.view(), &["_meta"]),
            extras,
        )?;
        if let Some(own) = params.view().get("_meta") {
            let added = ask.meta.to_json();
            let added: Vec<_> =
                added.view().members().filter_map(|(key, _)| key.as_str()).collect();
            let taken: Vec<_> = added.iter().map(|key| &**key).chain(OUR_META).collect();
            ask.meta = ask.meta.and_members(own, &taken);
        }
        Ok(Self { raw: true, ..ask })
    }
}

impl Operation for Ask<'_> {
    type Output = Answer;

    async fn run(
        &mut self,
        on: Context<'_>,
        deadline: &mut Deadline<'_>,
    ) -> Result<Answer, Failed> {
        let Context { handle, supervisor, session } = on;
        let tools = self
            .tool
            .filter(|_| session.carries_headers() || session.has_experimental_tasks())
            .and_then(|_| supervisor.tools());
        let tool = tools.as_ref().zip(self.tool).and_then(|(tools, name)| tools.find(name));
        let level = session.is_stateless().then(|| *handle.tenant.log_level.lock()).flatten();
        let meta = match level {
            Some(level) => Cow::Owned(self.meta.clone().text(meta::LOG_LEVEL, level.as_str())),
            None => Cow::Borrowed(&self.meta),
        };
        let as_task =
            !self.raw && session.has_experimental_tasks() && tool.is_some_and(Tool::requires_task);
        let with_task = as_task.then(|| self.params.clone().raw("task", "{}"));
        let handlers = self.handlers.as_ref().unwrap_or(&handle.tenant.handlers);
        let request = Request {
            method: self.method,
            params: with_task.as_ref().unwrap_or(&self.params),
            meta: &meta,
            param_headers: tool.map_or(&[], Tool::param_headers),
            mode: match (&self.handlers, &self.on_progress) {
                (Some(_), _) => Mode::Attended,
                (None, Some(_)) => Mode::Watched,
                (None, None) => Mode::Long,
            },
            handlers: Some(handlers),
            as_task,
        };
        let mut on_update = |update| match (update, &mut self.on_progress) {
            (Update::Progress(progress), Some(report)) => report(progress),
            (Update::News(news), _) => news.tell(handlers),
            (Update::Progress(_) | Update::Acknowledged(_), _) => {}
        };
        let mut json = session.call(request, deadline, &mut on_update).await?;
        if json.view().is_null() && !self.raw {
            json = Json::trusted("{}");
        }
        if !json.view().is_object() && !self.raw {
            let sent = session.secrets().excerpt(json.as_str(), 200);
            let error = Error::new(
                ErrorKind::Protocol,
                format!("its result for `{}` is not an object: {sent}", self.method),
            );
            return Err(error.with_delivery(Delivery::Answered).into());
        }
        // Only a tool's result can carry the notice, and a stateless remote server has nothing to lose.
        let restarted = self.tool.is_some()
            && !self.raw
            && handle.take_restart(supervisor, session)
            && supervisor.settings.restart_notice
            && !session.carries_headers();
        Ok(Answer { json, restarted })
    }

    fn tool_call(&self) -> Option<&Ask<'_>> {
        (self.method == "tools/call").then_some(self)
    }

    fn caller<'a>(&'a self, handle: &'a Handle) -> Option<&'a Handlers> {
        Some(self.handlers.as_ref().unwrap_or(&handle.tenant.handlers))
    }

    async fn delegate(
        &mut self,
        handle: &Handle,
        limit: Limit,
        history: &mut History,
    ) -> Option<Result<Answer>> {
        let is_harmless = self.is_harmless(&*handle.lease().ok()?);
        let task = Task::Ask {
            method: self.method.to_owned(),
            subject: self.subject.map(str::to_owned),
            params: self.params.to_json().to_string(),
            meta: self.meta.to_json().to_string(),
            raw: self.raw,
        };
        let mut report = |progress| self.on_progress.as_mut().map_or((), |report| report(progress));
        let may_resend = |error: &Error| history.decide(error, || is_harmless) != Resend::No;
        handle.delegate_ask(task, limit, may_resend, self.handlers.as_ref(), &mut report).await
    }

    fn is_harmless(&self, lease: &Lease) -> bool {
        let Some(name) = self.tool else {
            return READS.contains(&self.method)
                || List::ALL.iter().any(|list| list.method() == self.method);
        };
        let is_marked =
            |tool: &Tool| !lease.is_untrusted() && (tool.is_read_only() || tool.is_idempotent());
        lease.entry.as_ref().is_ok_and(|entry| entry.is_repeatable(name))
            || lease.supervisor.tools().is_some_and(|tools| tools.find(name).is_some_and(is_marked))
    }

    fn needs_answer(&self, _: &Session) -> bool {
        true
    }
}

/// All pages of the tools, which then replace those on the board.
pub(super) struct ListTools;

impl Operation for ListTools {
    type Output = Listing<Tool>;

    async fn run(
        &mut self,
        on: Context<'_>,
        deadline: &mut Deadline<'_>,
    ) -> Result<Listing<Tool>, Failed> {
        let asked = Instant::now();
        let listing = on.session.list(deadline).await?;
        on.supervisor.listed_tools(on.session, &listing, asked);
        Ok(listing)
    }

    async fn delegate(
        &mut self,
        handle: &Handle,
        limit: Limit,
        _: &mut History,
    ) -> Option<Result<Listing<Tool>>> {
        handle.delegate_list(limit).await
    }

    fn is_harmless(&self, _: &Lease) -> bool {
        true
    }

    fn needs_answer(&self, session: &Session) -> bool {
        session.info().offers(List::Tools)
    }
}

/// All pages of any other list.
pub(super) struct ListOf<T>(pub(super) PhantomData<T>);

impl<T: Listed> Operation for ListOf<T> {
    type Output = Listing<T>;

    async fn run(
        &mut self,
        on: Context<'_>,
        deadline: &mut Deadline<'_>,
    ) -> Result<Listing<T>, Failed> {
        let listing = on.session.list(deadline).await?;
        on.supervisor.listed(on.session, &listing, false);
        Ok(listing)
    }

    async fn delegate(
        &mut self,
        handle: &Handle,
        limit: Limit,
        _: &mut History,
    ) -> Option<Result<Listing<T>>> {
        handle.delegate_list(limit).await
    }

    fn is_harmless(&self, _: &Lease) -> bool {
        true
    }

    fn needs_answer(&self, session: &Session) -> bool {
        session.info().offers(T::LIST)
    }
}

/// Has the driver tell the server of a changed subscription or log level, and waits for that.
pub(super) struct Wish<'a> {
    /// The resource whose subscription must have been accepted.
    pub(super) uri: Option<&'a str>,
}

impl Operation for Wish<'_> {
    type Output = ();

    async fn run(&mut self, on: Context<'_>, deadline: &mut Deadline<'_>) -> Result<(), Failed> {
        on.handle.wishes_changed();
        let version = on.supervisor.with(|board| board.wishes.version);
        let told = on.supervisor.until(|board| {
            if !board.is_current(on.session) {
                return Some(Err(Error::new(ErrorKind::Disconnected, "its connection dropped")));
            }
            let refusal = self.uri.and_then(|uri| board.wishes.refused.get(uri));
            (board.wishes.told >= version).then(|| refusal.cloned().map_or(Ok(()), Err))
        });
        Ok(deadline.wait("waiting for the answer", told).await??)
    }

    fn needs_answer(&self, _: &Session) -> bool {
        false
    }

    fn is_harmless(&self, _: &Lease) -> bool {
        true
    }
}
