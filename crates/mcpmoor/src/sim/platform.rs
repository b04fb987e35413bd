//! The servers of one story, its clock and its randomness.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::server::{Era, Server, Start, Wire};
use super::{pipes, web};
use crate::config::Target;
use crate::transport::{Destination, Inbox, Platform, Transport, http};
use crate::{Error, ErrorKind, Host, Result};

pub(super) struct Sim {
    pub(super) log: Arc<Log>,
    servers: Mutex<Vec<Arc<Server>>>,
    random: Mutex<Rng>,
    slept: Mutex<Duration>,
}

/// A timeline of the story, kept only on request: writing it takes longer than playing it.
pub(super) struct Log {
    began: Instant,
    lines: Option<Mutex<Vec<String>>>,
}

impl Log {
    pub(super) fn now(&self) -> Duration {
        self.began.elapsed()
    }

    pub(super) fn note(&self, line: impl FnOnce() -> String) {
        if let Some(lines) = &self.lines {
            lines.lock().push(format!("{:9.3} {}", self.now().as_secs_f64(), line()));
        }
    }

    pub(super) fn text(&self) -> String {
        self.lines.as_ref().map(|lines| lines.lock().join("\n")).unwrap_or_default()
    }
}

impl Sim {
    pub(super) fn new(seed: u64, logged: bool) -> Arc<Self> {
        Arc::new(Self {
            log: Arc::new(Log { began: Instant::now(), lines: logged.then(Mutex::default) }),
            servers: Mutex::default(),
            random: Mutex::new(Rng::with_seed(seed)),
            slept: Mutex::default(),
        })
    }

    /// Adds a server, which behaves until it is told otherwise.
    pub(super) fn server(&self, name: &str, wire: Wire, era: Era) -> Arc<Server> {
        let server = Server::new(name, wire, era, self.random.lock().fork(), &self.log);
        self.servers.lock().push(Arc::clone(&server));
        server
    }

    /// A host that lives in this world, and has no files.
    pub(super) fn host(self: &Arc<Self>) -> Host {
        let host = Host::new().environment([("PATH", "/bin")]);
        Host { platform: Arc::clone(self) as Arc<dyn Platform>, dirs: None, ..host }
    }

    /// Moves the time of day alone, as a machine's sleep does.
    pub(super) fn suspend(&self, time: Duration) {
        *self.slept.lock() += time;
    }
}

impl Platform for Sim {
    fn open<'a>(
        &'a self,
        to: Destination<'a>,
        inbox: Arc<dyn Inbox>,
    ) -> BoxFuture<'a, Result<Arc<dyn Transport>>> {
        let server = self.servers.lock().iter().find(|server| server.name == to.server).cloned();
        let server = server.expect("every entry names a server of the story");
        let start = {
            let mut state = server.state();
            state.starts.push(self.log.now());
            state.start
        };
        server.note(|| format!("is opened: {start:?}"));
        Box::pin(async move {
            match start {
                Start::Prompt => {}
                Start::Slow(time) => sleep(time).await,
                Start::Refused => return Err(Error::new(ErrorKind::Unavailable, "refused")),
                Start::Missing => {
                    return Err(Error::new(ErrorKind::Unavailable, "is missing").permanent());
                }
            }
            let Target::Remote(remote) = &to.resolved.target else {
                return Ok(pipes::spawn(server, to.settings.max_message_bytes, inbox));
            };
            let secrets = &to.resolved.secrets;
            let options =
                http::ConnectOptions { remote, sse: to.sse, settings: to.settings, secrets };
            http::open_over(web::connect(server), options, None, inbox).await
        })
    }

    fn wall_clock(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + self.log.now() + *self.slept.lock()
    }

    fn random_seed(&self) -> u64 {
        self.random.lock().u64(..)
    }
}
