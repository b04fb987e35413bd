//! A command's side of an [errand](super::errand).
//!
//! Its own supervisor lies dormant, and holds the tools that the daemon reports, so that whatever
//! is the client's own business is still decided here. It takes over for good when the daemon is
//! gone or a person has to log in.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::board::{Tools, closed};
use super::call::Limit;
use super::errand::{Errand, Outcome, Report, Task, garbled, json};
use super::handle::Handle;
use super::operations::Answer;
use super::{Client, Host, Status};
use crate::config::ServerConfig;
use crate::error::{Delivery, Error, ErrorKind, Result};
use crate::session::{Desk, Handlers};
use crate::wire::model::{Listed, Listing, Progress, ServerInfo};

/// The way to the daemon, which lies above this module.
pub(crate) trait Courier: Send + Sync {
    /// `Ok(None)` if no daemon is running. Dropping the future cancels the errand.
    fn carry<'a>(
        &'a self,
        errand: Errand,
        audience: Audience<'a>,
    ) -> BoxFuture<'a, Result<Option<Report>>>;
}

/// Who hears from the server while an errand is under way.
pub(crate) struct Audience<'a> {
    pub(crate) on_progress: &'a mut (dyn FnMut(Progress) + Send),
    pub(crate) desk: &'a Desk,
    pub(crate) handlers: &'a Handlers,
}

pub(crate) struct Delegation {
    courier: Box<dyn Courier>,
    is_over: AtomicBool,
    has_tools: AtomicBool,
    status: Mutex<Option<Status>>,
}

impl Client {
    pub(crate) fn delegating(
        name: &str,
        entry: ServerConfig,
        host: &Host,
        courier: impl Courier + 'static,
    ) -> Self {
        let (is_over, has_tools, status) = Default::default();
        let delegation = Delegation { courier: Box::new(courier), is_over, has_tools, status };
        Self::start_with(
            name,
            entry,
            &Host { delegation: Some(Arc::new(delegation)), ..host.clone() },
        )
    }
}

/// Each operation gives `None` if this process has to do it after all.
impl Handle {
    pub(super) fn delegation(&self) -> Option<&Delegation> {
        self.host.delegation.as_deref().filter(|it| !it.is_over.load(Ordering::Relaxed))
    }

    pub(super) fn delegated_status(&self) -> Option<Status> {
        self.delegation()?.status.lock().clone().filter(|_| self.lease().is_ok())
    }

    pub(super) async fn delegate_ready(&self) -> Option<Result<ServerInfo>> {
        let limit = Limit { started: Instant::now(), timeout: None };
        match self.delegate_connect(true, limit).await? {
            // It can have dropped again already.
            Ok(()) => Some(self.delegated_status()?.info.ok_or_else(|| {
                Error::new(ErrorKind::Unavailable, "is not connected").with_server(&self.name)
            })),
            Err(error) => Some(Err(error)),
        }
    }

    /// Puts the daemon's tools on our own board, once.
    pub(super) async fn delegate_tools(&self, limit: Limit) -> Option<Result<()>> {
        match self.delegation()?.has_tools.load(Ordering::Relaxed) {
            true => Some(Ok(())),
            false => self.delegate_connect(false, limit).await,
        }
    }

    pub(super) async fn delegate_list<T: Listed>(
        &self,
        limit: Limit,
    ) -> Option<Result<Listing<T>>> {
        let task = Task::List(T::LIST.method().to_owned());
        Some(
            self.delegate(task, limit, |_| true, None, &mut drop).await?.and_then(Outcome::listing),
        )
    }

    /// Any outcome but a listing.
    pub(super) async fn delegate_ask(
        &self,
        task: Task,
        limit: Limit,
        may_resend: impl FnOnce(&Error) -> bool,
        handlers: Option<&Handlers>,
        on_progress: &mut (dyn FnMut(Progress) + Send),
    ) -> Option<Result<Answer>> {
        let outcome = self.delegate(task, limit, may_resend, handlers, on_progress).await?;
        Some(outcome.and_then(|outcome| match outcome {
            Outcome::Answer { json: text, restarted } => {
                let json = json(&text).map_err(|error| error.with_delivery(Delivery::Answered))?;
                Ok(Answer { json, restarted })
            }
            Outcome::Listing(_) => Err(garbled().with_delivery(Delivery::Unknown)),
        }))
    }

    async fn delegate_connect(&self, wake: bool, limit: Limit) -> Option<Result<()>> {
        let delegation = self.delegation()?;
        let outcome =
            self.delegate(Task::Connect { wake }, limit, |_| true, None, &mut drop).await?;
        let keep = |listing| {
            let tools = Tools::new(listing, limit.started, None);
            self.lease()?.supervisor.with(|board| board.set_tools(Some(tools)));
            delegation.has_tools.store(true, Ordering::Relaxed);
            Ok(())
        };
        let unsent = |error: Error| error.with_delivery(Delivery::NotSent);
        Some(outcome.and_then(Outcome::listing).and_then(keep).map_err(unsent))
    }

    async fn delegate(
        &self,
        task: Task,
        limit: Limit,
        may_resend: impl FnOnce(&Error) -> bool,
        handlers: Option<&Handlers>,
        on_progress: &mut (dyn FnMut(Progress) + Send),
    ) -> Option<Result<Outcome>> {
        let (delegation, lease) = (self.delegation()?, self.lease().ok()?);
        let is_call = matches!(task, Task::Ask { .. });
        let timeout = limit.timeout.map(|whole| whole.saturating_sub(limit.started.elapsed()));
        let handlers = handlers.unwrap_or(&self.tenant.handlers);
        let audience = Audience { on_progress, desk: &lease.supervisor.desk, handlers };
        let carried = tokio::select! {
            carried = delegation.courier.carry(Errand { task, timeout }, audience) => carried,
            () = self.closed() => Err(closed().with_delivery(Delivery::Unknown)),
        };
        let needs_a_person = |error: &Error| {
            (error.kind(), error.delivery()) == (ErrorKind::LoginNeeded, Delivery::NotSent)
        };
        match carried {
            Ok(Some(Report { outcome: Err(error), .. })) if needs_a_person(&error.0) => {}
            Ok(Some(Report { outcome, status })) => {
                *delegation.status.lock() = Some(status);
                return Some(outcome.map_err(|error| error.0));
            }
            Ok(None) => {}
            Err(error) => {
                if error.kind() != ErrorKind::Disconnected || !may_resend(&error) {
                    return Some(Err(error.with_server(&self.name)));
                }
                if is_call {
                    self.owe_restart_notice();
                }
            }
        }
        delegation.is_over.store(true, Ordering::Relaxed);
        None
    }
}

impl Outcome {
    fn listing<T: Listed>(self) -> Result<Listing<T>> {
        match self {
            Self::Listing(packed) => packed.unpack().ok_or_else(garbled),
            Self::Answer { .. } => Err(garbled()),
        }
    }
}
