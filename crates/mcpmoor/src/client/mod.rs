//! One server over time.
//!
//! ```text
//! Client --> Handle --lease--> Supervisor { Board { Machine, Session } } <-- Driver (one task)
//!    |                                                         ^
//!    +------ a call takes a ticket, and then goes straight ----+
//! ```
//!
//! [`policy`] decides, [`driver`] acts, and [`execute`] is the path of a call.

mod cache;
mod call;
mod checkup;
mod delegation;
mod driver;
mod events;
mod execute;
#[cfg(feature = "gateway")]
mod forwarding;
mod handle;
mod host;
mod intercept;
mod isolation;
mod lease;
mod limit;
#[cfg_attr(not(feature = "oauth"), path = "no_login.rs")]
mod login;
mod operations;
mod permit;
mod policy;
mod pool;
mod registry;
mod request;
mod requests;
mod restart;
mod review;
mod send;
mod state;
mod status;
mod subscriber;
mod supervisor;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

pub use self::call::Call;
pub(crate) use self::call::Options;
pub use self::checkup::{Checkup, Step};
pub(crate) use self::delegation::DELEGATE;
pub use self::delegation::{Dialer, delegating_client, misunderstanding};
pub(crate) use self::events::Broadcast;
pub use self::events::{Event, Events};
use self::handle::Handle;
pub use self::host::Host;
pub(crate) use self::intercept::{Chain, withheld};
pub use self::intercept::{Intercepted, Interceptor, Next};
pub(crate) use self::limit::TimeLimit;
use self::login::LoginAttempts;
pub use self::policy::{Resend, ResendState, is_harmless_method};
pub use self::pool::Pool;
pub use self::registry::{RegisteredServer, ServerRegistry};
pub use self::request::CallRequest;
pub(crate) use self::request::{Backpressure, CallHead, Forwarded};
pub use self::requests::Subscription;
pub(crate) use self::restart::RestartTracker;
pub use self::review::Review;
pub(crate) use self::send::CallOutcome;
pub use self::status::{State, Status};
use crate::config::ServerConfig;
use crate::error::{Error, ErrorKind, Result};
use crate::wire::model::{Listing, ServerInfo, Tool};

/// One MCP server, kept connected.
///
/// A server that crashes or hangs is started again, and calls made meanwhile wait for it. Clones
/// share the server. When the last one is dropped the server is stopped in the background;
/// [`close`](Self::close) waits for that.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> mcpmoor::Result<()> {
/// use mcpmoor::{Client, ServerConfig};
/// use serde_json::json;
///
/// let notes = Client::connect("notes", ServerConfig::stdio("python3", ["doc/notes.py"])).await?;
/// notes.call("add_note", json!({ "text": "Buy milk" })).await?;
/// assert_eq!(notes.call("list_notes", ()).await?.text(), "Buy milk");
/// notes.close().await;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Client(Arc<Handle>);

impl Client {
    /// Connects to a server. `name` stands for it in errors, events and logs.
    ///
    /// If the first attempt fails, or the future is dropped, nothing is left running.
    pub async fn connect(name: &str, server: ServerConfig) -> Result<Self> {
        Self::connect_with(name, server, &Host::new()).await
    }

    /// Like [`connect`](Self::connect), on behalf of a host. Dropping the future leaves nothing
    /// running here either.
    pub async fn connect_with(name: &str, server: ServerConfig, host: &Host) -> Result<Self> {
        let client = Self::start_with(name, server, host);
        // A lazy server whose tools are cached needs no attempt.
        if client.status().state != State::Idle
            && let Err(error) = client.ready().await
        {
            let error = client.status().last_error.unwrap_or(error);
            client.close().await;
            return Err(error);
        }
        Ok(client)
    }

    /// Starts connecting in the background and returns at once. Failed attempts are repeated.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    #[must_use = "dropping the client stops its server"]
    pub fn start(name: &str, server: ServerConfig) -> Self {
        Self::start_with(name, server, &Host::new())
    }

    /// Like [`start`](Self::start), on behalf of a host.
    #[must_use = "dropping the client stops its server"]
    pub fn start_with(name: &str, server: ServerConfig, host: &Host) -> Self {
        Self(Arc::new(Handle::new(name.into(), Ok(server), host.clone(), None)))
    }

    /// The name that it was given.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Waits for the attempt that is running, starting one if the server is idle, and returns what
    /// the server said about itself. Concurrent callers share one attempt, whose every step has
    /// its `connect_timeout`; dropping the future does not stop it. If the server needs a login and
    /// the host has a handler for that, this waits for the login too.
    pub async fn ready(&self) -> Result<ServerInfo> {
        if let Some(outcome) = Box::pin(self.0.delegate_ready()).await {
            return outcome;
        }
        let mut logins = LoginAttempts::default();
        loop {
            let lease = self.0.lease()?;
            match self.attempted(&lease).await {
                Err(error)
                    if logins.try_login(&error, &self.0.host, &lease.supervisor, None).await? => {}
                outcome => return outcome,
            }
        }
    }

    async fn attempted(&self, lease: &lease::Lease) -> Result<ServerInfo> {
        let since = Instant::now();
        let ready = lease.supervisor.granted(|state| {
            state.lifecycle.demand(Instant::now(), since)?;
            Ok(state.session.as_ref().expect("a ready machine has a session").info().clone())
        });
        ready.await.map_err(|error| error.with_server(self.name()))
    }

    /// The server as it is now. This never waits or connects.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> mcpmoor::Result<()> {
    /// # let server = mcpmoor::ServerConfig::stdio("python3", ["doc/notes.py"]);
    /// # let notes = mcpmoor::Client::connect("notes", server).await?;
    /// use mcpmoor::State;
    ///
    /// let status = notes.status();
    /// assert_eq!((status.state, status.tools, status.restarts), (State::Ready, 3, 0));
    /// assert_eq!(status.info.unwrap().version().unwrap(), "1.0");
    /// # notes.close().await;
    /// # Ok(()) }
    /// ```
    pub fn status(&self) -> Status {
        self.0.delegated_status().unwrap_or_else(|| self.0.status())
    }

    /// The changes from now on. To miss nothing, subscribe first and read the status second.
    pub fn events(&self) -> Events {
        self.0.subscriber.events.subscribe()
    }

    /// Starts an attempt now, if the server is idle, backing off, parked or waiting for a login.
    pub fn reconnect(&self) {
        if let Ok(lease) = self.0.lease() {
            lease.supervisor.with(|state| state.lifecycle.wake());
        }
    }

    /// Tells the server that the [roots](crate::Handlers::roots) have changed. A stateless server
    /// needs no telling: it asks whenever it wants them.
    pub fn roots_changed(&self) {
        self.0.subscriber.roots.forget();
        for lease in self.0.leases() {
            let session = lease.supervisor.with(|state| state.session.clone());
            if let Some(session) = session.filter(|session| !session.is_stateless()) {
                session.notify("notifications/roots/list_changed");
            }
        }
    }

    /// Replaces the connection, for a host that knows it to be dead. Calls in flight are cut off.
    pub fn mark_dead(&self) {
        let cause = Error::new(ErrorKind::Disconnected, "the host marked its connection as dead");
        for lease in self.0.leases() {
            lease.supervisor.with(|state| {
                if state.session.is_some() {
                    state.lifecycle.replace(Instant::now());
                    state.lost(cause.clone());
                }
            });
        }
    }

    /// Stops the server, for all clones, and returns when nothing of it is left: after 15 s at
    /// most. Calls that are queued or in flight fail. Dropping the future does not stop the
    /// closing.
    pub async fn close(&self) {
        self.0.close().await;
    }
}

/// What a fleet needs of its members.
impl Client {
    pub(crate) fn member(
        name: &str,
        entry: Result<ServerConfig>,
        host: &Host,
        fleet: &Arc<Broadcast>,
    ) -> Self {
        Self(Arc::new(Handle::new(name.into(), entry, host.clone(), Some(Arc::clone(fleet)))))
    }

    pub(crate) fn reconfigure(&self, entry: Result<ServerConfig>) {
        self.0.reconfigure(entry);
    }

    pub(crate) fn release(&self) {
        self.0.release();
    }

    pub(crate) fn begin_closing(&self) {
        self.0.begin_closing();
    }

    pub(crate) fn is_gone(&self) -> bool {
        self.0.is_gone()
    }

    /// The tools as they are, after waiting for a first attempt that is younger than `max_wait`.
    pub(crate) async fn first_tools(&self, max_wait: Duration) -> Option<Listing<Tool>> {
        let supervisor = Arc::clone(&self.0.lease().ok()?.supervisor);
        let settled = supervisor.until(|state| {
            (state.tools.is_some() || state.lifecycle.state() != State::Connecting).then_some(())
        });
        let until = supervisor.created + max_wait;
        if Instant::now() < until && timeout_at(until, settled).await.is_err() {
            let (server, bound) = (self.name(), format!("{max_wait:?}"));
            tracing::info!(server, operation = "tools", bound, "timed out, and goes on connecting");
        }
        let lease = self.0.lease().ok()?;
        Some(lease.visible(lease.supervisor.fresh_tools()?))
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("name", &self.name())
            .field("state", &self.status().state)
            .finish()
    }
}
