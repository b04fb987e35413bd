//! A command's client whose server runs in the daemon.
//!
//! Its own supervisor stays idle and holds the tools that the daemon reports, so interceptors still
//! run here. It takes over for good when the daemon is gone or a person has to log in.

mod message;
#[cfg(feature = "gateway")]
mod serve;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

pub(crate) use self::message::DELEGATE;
pub(super) use self::message::DelegatedWork;
pub use self::message::misunderstanding;
use self::message::{DelegatedOutput, DelegatedReply, DelegatedRequest};
use super::handle::Handle;
use super::limit::TimeLimit;
use super::state::{KnownTools, closed};
use super::{Client, Host, Status};
use crate::config::{MAX_DURATION, ServerConfig};
use crate::error::{Delivery, Error, ErrorKind, Result};
use crate::session::DaemonLink;
use crate::transport::stdio::Streams;
use crate::wire::model::{ListItem, Listing, Progress, ServerInfo};
use crate::wire::{Json, Object, code, encode};

/// The daemon keeps the caller's bound, since only it knows whether the request has left. This is
/// how long its word may take to arrive.
const REPLY_GRACE: Duration = Duration::from_secs(1);

/// Opens a session with the daemon for one server.
pub trait Dialer: Send + Sync {
    /// `Ok(None)` if no daemon is running.
    fn dial(&self) -> BoxFuture<'_, Result<Option<Streams>>>;
}

pub(crate) struct Delegation {
    dialer: Box<dyn Dialer>,
    link: OnceCell<Option<DaemonLink>>,
    is_over: AtomicBool,
    has_tools: AtomicBool,
    status: Mutex<Option<Status>>,
}

/// A client whose server runs in the daemon for as long as `dialer` reaches one.
pub fn delegating_client(
    name: &str,
    entry: ServerConfig,
    host: &Host,
    dialer: impl Dialer + 'static,
) -> Client {
    let (link, is_over, has_tools, status) = Default::default();
    let delegation = Delegation { dialer: Box::new(dialer), link, is_over, has_tools, status };
    Client::start_with(
        name,
        entry,
        &Host { delegation: Some(Arc::new(delegation)), ..host.clone() },
    )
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
        match self.delegate_connect(true, TimeLimit::start(None)).await? {
            // It can have dropped again already.
            Ok(()) => Some(self.delegated_status()?.info.ok_or_else(|| {
                Error::new(ErrorKind::Unavailable, "is not connected").with_server(&self.name)
            })),
            Err(error) => Some(Err(error)),
        }
    }

    /// Gives our own supervisor the daemon's tools, once.
    pub(super) async fn delegate_tools(&self, limit: TimeLimit) -> Option<Result<()>> {
        match self.delegation()?.has_tools.load(Ordering::Relaxed) {
            true => Some(Ok(())),
            false => self.delegate_connect(false, limit).await,
        }
    }

    pub(super) async fn delegate_list<T: ListItem>(
        &self,
        limit: TimeLimit,
    ) -> Option<Result<Listing<T>>> {
        let work = DelegatedWork::List(T::LIST.method().to_owned());
        Some(
            self.delegate(work, limit, |_| true, &mut drop)
                .await?
                .and_then(DelegatedOutput::listing),
        )
    }

    /// Gives the result, and whether the restart notice is owed.
    pub(super) async fn delegate_call(
        &self,
        work: DelegatedWork,
        limit: TimeLimit,
        may_resend: impl FnOnce(&Error) -> bool,
        on_progress: &mut (dyn FnMut(Progress) + Send),
    ) -> Option<Result<(Json, bool)>> {
        let may_resend = |error: &Error| {
            self.own_restarts.note_loss();
            may_resend(error)
        };
        Some(
            self.delegate(work, limit, may_resend, on_progress)
                .await?
                .and_then(DelegatedOutput::result),
        )
    }

    async fn delegate_connect(&self, wake: bool, limit: TimeLimit) -> Option<Result<()>> {
        let delegation = self.delegation()?;
        let done =
            self.delegate(DelegatedWork::Connect { wake }, limit, |_| true, &mut drop).await?;
        let keep = |listing| {
            let tools = KnownTools::new(listing, limit.started, None);
            self.lease()?.supervisor.with(|state| state.set_tools(Some(tools)));
            delegation.has_tools.store(true, Ordering::Relaxed);
            Ok(())
        };
        let unsent = |error: Error| error.with_delivery(Delivery::NotSent);
        Some(done.and_then(DelegatedOutput::listing).and_then(keep).map_err(unsent))
    }

    /// `may_resend` is asked if the daemon ends first.
    async fn delegate(
        &self,
        work: DelegatedWork,
        limit: TimeLimit,
        may_resend: impl FnOnce(&Error) -> bool,
        on_progress: &mut (dyn FnMut(Progress) + Send),
    ) -> Option<Result<DelegatedOutput>> {
        let delegation = self.delegation()?;
        let reply = tokio::select! {
            reply = self.ask_daemon(delegation, work, limit, on_progress) => reply,
            () = self.subscriber.closed() => Err(closed().with_delivery(Delivery::Unknown)),
        };
        let needs_a_person = |error: &Error| {
            (error.kind(), error.delivery()) == (ErrorKind::LoginNeeded, Delivery::NotSent)
        };
        match reply {
            Ok(None) => {}
            Ok(Some(DelegatedReply { outcome: Err(error), .. })) if needs_a_person(&error) => {}
            Ok(Some(DelegatedReply { outcome, status })) => {
                *delegation.status.lock() = Some(status);
                return Some(outcome);
            }
            Err(error) => {
                if error.kind() != ErrorKind::Disconnected || !may_resend(&error) {
                    return Some(Err(error.with_server(&self.name)));
                }
            }
        }
        delegation.is_over.store(true, Ordering::Relaxed);
        None
    }

    /// `Ok(None)` if no daemon is running, or it is stopping.
    async fn ask_daemon(
        &self,
        delegation: &Delegation,
        work: DelegatedWork,
        limit: TimeLimit,
        on_progress: &mut (dyn FnMut(Progress) + Send),
    ) -> Result<Option<DelegatedReply>> {
        let lease = self.lease()?;
        let open = async || {
            let streams = delegation.dialer.dial().await?;
            Ok::<_, Error>(
                streams.map(|streams| DaemonLink::open(streams, &lease.supervisor.dispatcher)),
            )
        };
        let link = limit.within(&self.name, "connect", delegation.link.get_or_try_init(open));
        let Some(link) = link.await?? else { return Ok(None) };

        let timeout = limit.timeout.map(|whole| whole.saturating_sub(limit.elapsed()));
        let params =
            encode::object_of(&DelegatedRequest { work, timeout }, "a request to the daemon")?;
        let params = Object::default().and_members(params.view(), &[]);
        let bound = timeout.unwrap_or(MAX_DURATION).saturating_add(REPLY_GRACE);
        match link.request(DELEGATE, &params, &self.subscriber.handlers, bound, on_progress).await {
            Ok(reply) => reply.parse().map(Some).map_err(|_| misunderstood()),
            Err(error) if error.rpc_code() == Some(code::BUSY) => Ok(None),
            Err(error) if error.kind() == ErrorKind::Disconnected => {
                let why = "the daemon ended; the request may or may not have run";
                let hint = "check whether it took effect before you repeat it";
                Err(error.reword(|_| why.to_owned()).with_hint(hint))
            }
            Err(error) if error.kind() == ErrorKind::Timeout => Err(error),
            Err(_) => Err(misunderstood()),
        }
    }
}

fn misunderstood() -> Error {
    misunderstanding().with_delivery(Delivery::Unknown)
}
