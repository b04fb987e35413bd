//! One set of servers for all of a user's hosts and commands.
//!
//! ```text
//! host -- relay --+                                                    +-- server
//!                 +-- socket -- daemon  -- a gateway for each client --+
//! command --------+                                                    +-- server
//! ```
//!
//! The daemon reads no configuration. Each client brings its own entries, environment and
//! directory, and a server is shared only where these come to the very same inputs.
//!
//! This crate is a part of the `mcpmoor` command, and any release may change all of it.

#![warn(missing_docs, unreachable_pub, clippy::print_stdout, clippy::print_stderr)]

mod channel;
mod paths;
mod protocol;
mod relay;
mod server;
mod status;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io;
use std::process::{Command, Stdio};
use std::time::Duration;

use futures_core::Stream;
use futures_util::future::BoxFuture;
use mcpmoor::daemon_support::{
    self, Dialer, Heartbeat, SessionSpec, Standard, Streams, delegating_client,
};
use mcpmoor::{Client, Config, GatewayBuilder, Host, ServerConfig};
use mcpmoor_wire::error::{Error, ErrorKind, Result};
use tokio::process::Child;
use tokio::time::{Instant, sleep, timeout};

use self::paths::DaemonPaths;
use self::protocol::{ControlRequest, HANDSHAKE_TIMEOUT};
use self::server::DaemonServer;
pub use self::status::{DaemonStatus, SharedServer};

/// How long a start or a stop waits. It covers the old daemon's drain and the stopping of its
/// servers.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(40);

/// How often a start or a stop checks on the daemon, which is up within a few of these.
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// How often a stop checks whether the daemon is out of file handles.
const BUSY_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Every step of an attempt has its own bound. This one is for a daemon that freezes meanwhile.
const RESTART_TIMEOUT: Duration = Duration::from_secs(600);

/// A log that has grown past this is emptied by the next daemon.
const MAX_LOG_BYTES: u64 = 1024 * 1024;

/// The process that runs servers for all of a user's hosts and commands, whether or not it is
/// running. There is at most one for each [home](Host::home).
///
/// Dropping the future of a method that asks something of the daemon only stops the waiting.
#[derive(Debug, Clone)]
pub struct Daemon {
    host: Host,
    paths: DaemonPaths,
}

impl Daemon {
    /// The daemon of a host's home. Servers are reached through it on behalf of that host.
    ///
    /// # Errors
    ///
    /// This account has no directory for our files.
    pub fn of(host: &Host) -> Result<Self> {
        let dirs = daemon_support::dirs(host).ok_or_else(|| {
            Error::new(ErrorKind::Config, "this account has no directory for the daemon")
                .with_hint("set `MCPMOOR_HOME`")
        })?;
        Ok(Self { paths: DaemonPaths::of(dirs), host: host.clone() })
    }

    /// Makes this process the daemon until `stop` ends or a client stops it, and returns once its
    /// servers are gone. With `on_demand` it also exits when it has no server and no client.
    /// Returns `false`, at once, if another process is the daemon.
    pub async fn run(&self, on_demand: bool, stop: impl Future<Output = ()>) -> Result<bool> {
        let failed = |error| self.failed("run", &error);
        // A process that checks whether the lock is taken holds it for an instant.
        let mut lock = self.paths.lock().map_err(failed)?;
        if lock.is_none() && !self.paths.is_locked() {
            sleep(POLL_INTERVAL).await;
            lock = self.paths.lock().map_err(failed)?;
        }
        let Some(lock) = lock else { return Ok(false) };
        if self.paths.log().metadata().is_ok_and(|log| log.len() > MAX_LOG_BYTES) {
            let _ = File::create(self.paths.log());
        }
        let daemon = DaemonServer::new(self.host.clone(), on_demand);
        daemon.run(&self.paths, lock, stop).await.map(|()| true).map_err(failed)
    }

    /// Makes sure that a daemon is running, and returns once it answers. `launch` gives a command
    /// that [runs](Self::run) one, or starts one and exits. Unless `on_demand` is set, a daemon that
    /// was started on demand now stays.
    pub async fn start(
        &self,
        on_demand: bool,
        launch: impl Fn() -> Command,
    ) -> Result<DaemonStatus> {
        let (mut child, mut give_up) = (None::<Child>, None);
        loop {
            let status = self.query_status(!on_demand).await?;
            let exit = child.as_mut().and_then(|child| child.try_wait().ok().flatten());
            match (status, exit) {
                // If another daemon has won the lock, our child must have exited before we return.
                (Some(status), _)
                    if child.as_ref().and_then(Child::id).is_none_or(|pid| pid == status.pid()) =>
                {
                    return Ok(status);
                }
                (None, Some(exit)) if !exit.success() => return Err(self.did_not_start()),
                (_, Some(_)) => child = None,
                (None, None) if child.is_none() && !self.paths.is_locked() => {
                    let mut command = launch();
                    // Each client brings its own. Ours must not switch the check off for the others.
                    if on_demand {
                        command.env_remove("MCPMOOR_OSV_URL");
                    }
                    child = Some(self.spawn(command).map_err(|it| self.failed("start", &it))?);
                }
                (_, None) => {}
            }
            if Instant::now() >= *give_up.get_or_insert_with(|| Instant::now() + HANDOVER_TIMEOUT) {
                return Err(Heartbeat::silent_for(HANDOVER_TIMEOUT));
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// `None` if it is not running. This starts nothing.
    pub async fn status(&self) -> Result<Option<DaemonStatus>> {
        self.query_status(false).await
    }

    /// Stops it, whatever its version, and returns when it and its servers are gone. Calls in flight
    /// get 10 s to finish. Returns whether it was running.
    pub async fn stop(&self) -> Result<bool> {
        // A daemon that is out of file handles cannot accept us, and SIGTERM stops it in the same
        // way.
        let terminated = async {
            loop {
                sleep(BUSY_POLL_INTERVAL).await;
                if self.paths.is_busy() && paths::terminate(&self.paths).await {
                    return;
                }
            }
        };
        let was_running = tokio::select! {
            reply = protocol::ask::<()>(&self.paths, &ControlRequest::Stop, HANDSHAKE_TIMEOUT) => reply?.is_some(),
            () = terminated => true,
        };
        let gone = async {
            // One that answers again is a successor.
            while self.paths.is_locked()
                && (self.paths.is_busy()
                    || !matches!(paths::connect(&self.paths).await, Ok(Some(_))))
            {
                sleep(POLL_INTERVAL).await;
            }
        };
        timeout(HANDOVER_TIMEOUT, gone)
            .await
            .map_err(|_| Heartbeat::silent_for(HANDOVER_TIMEOUT))?;
        Ok(was_running)
    }

    /// Restarts its servers of this name, or only the one with this [id](SharedServer::id), and
    /// returns them as their attempts left them. Calls in flight are cut off. `None` if the daemon
    /// is not running.
    pub async fn restart(
        &self,
        server: &str,
        id: Option<u64>,
    ) -> Result<Option<Vec<SharedServer>>> {
        let purpose = ControlRequest::Restart { server: server.to_owned(), id };
        let reply = protocol::ask(&self.paths, &purpose, RESTART_TIMEOUT).await?;
        Ok(reply.map(|(servers, _)| servers))
    }

    /// A client for a program that does one thing and exits. If the daemon is running, the server
    /// runs there and keeps its state for the next such program; otherwise this is
    /// [`Client::start_with`].
    ///
    /// Through the daemon it lists, calls and reads, with progress and elicitation. It gets no
    /// events, logs or subscriptions, and its status is that of its last request.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn client(&self, name: &str, server: ServerConfig) -> Client {
        let spec =
            self.paths.is_locked().then(|| SessionSpec::for_command(&self.host, name, &server));
        match spec.flatten() {
            Some(spec) => {
                let dialer = CommandDialer { paths: self.paths.clone(), spec };
                delegating_client(name, server, &self.host, dialer)
            }
            None => Client::start_with(name, server, &self.host),
        }
    }

    /// Serves one client on this process's stdin and stdout, as
    /// [`Gateway::serve_stdio`](mcpmoor::Gateway::serve_stdio) does, from a gateway in the daemon.
    /// Each of `reloads` replaces its configuration, and `stop` acts as the end of input.
    ///
    /// Whenever there is no daemon, one is [started](Self::start) on demand with `launch`, and the
    /// client's session is restored there. Dropping the future cancels the client's calls.
    pub async fn serve_stdio(
        &self,
        gateway: GatewayBuilder,
        reloads: impl Stream<Item = Config>,
        launch: impl Fn() -> Command,
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        let unusable = |error| {
            Error::new(ErrorKind::Unavailable, format!("cannot serve on stdin and stdout: {error}"))
        };
        let standard = Standard::borrow().map_err(unusable)?;
        let streams = standard.streams().map_err(unusable)?;
        relay::run(self, gateway, streams, reloads, &launch, stop).await
    }

    async fn query_status(&self, stay: bool) -> Result<Option<DaemonStatus>> {
        let reply =
            protocol::ask(&self.paths, &ControlRequest::Status { stay }, HANDSHAKE_TIMEOUT).await?;
        Ok(reply.map(|(status, _)| status))
    }

    /// The daemon gets none of our streams and not our directory, or it would keep them in use.
    fn spawn(&self, command: Command) -> io::Result<Child> {
        self.paths.create()?;
        let log = File::options().create(true).append(true).open(self.paths.log())?;
        let mut command = tokio::process::Command::from(command);
        if let Some(dirs) = daemon_support::dirs(&self.host).filter(|dirs| dirs.config == dirs.data)
        {
            command.env("MCPMOOR_HOME", &dirs.data);
        }
        command.current_dir(&self.paths.0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
        paths::detach(&mut command);
        command.spawn()
    }

    fn did_not_start(&self) -> Error {
        let log = std::fs::read(self.paths.log()).unwrap_or_default();
        let tail = String::from_utf8_lossy(&log[log.len().saturating_sub(1024)..]);
        Error::new(ErrorKind::Unavailable, "the daemon did not start").with_stderr(&tail)
    }

    fn failed(&self, to: &str, error: &io::Error) -> Error {
        let at = self.paths.0.display();
        Error::new(ErrorKind::Unavailable, format!("cannot {to} the daemon in {at}: {error}"))
            .with_hint("check that directory's owner and permissions, or set `MCPMOOR_HOME`")
    }
}

struct CommandDialer {
    paths: DaemonPaths,
    spec: SessionSpec,
}

impl Dialer for CommandDialer {
    fn dial(&self) -> BoxFuture<'_, Result<Option<Streams>>> {
        Box::pin(async {
            let opened = protocol::open_session(&self.paths, self.spec.clone(), Vec::new()).await?;
            Ok(opened.map(|(_, channel)| channel.into_streams()))
        })
    }
}
