//! Uses any subject in the same way, one request at a time. The caller sets the deadlines, and must
//! send nothing more after one has passed.

use std::io;
use std::time::{Duration, Instant};

use mcpmoor_testkit::PATIENCE;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::time::{sleep, timeout};

use super::http::Connection;
use super::messages::{self, ECHOED};
use super::session::holds;
use super::{Door, Endpoint, Running, Session, Subject};

/// Node.js closes a connection that has been idle for 5 s, which must not pass for a failed call.
const REUSE_WITHIN: Duration = Duration::from_secs(1);

pub struct Driver {
    pub subject: Subject,
    pub process: Running,
    link: Link,
    last_id: u64,
}

enum Link {
    Pipes(Pipes),
    Http(Remote),
}

impl Driver {
    /// Returns without waiting for the subject to be ready.
    pub fn start(subject: Subject, servers: Value) -> Self {
        let (mut process, door) = subject.start(servers);
        let link = match door {
            Door::Lines => Link::Pipes(Pipes::of(&mut process, false)),
            Door::Stdio => Link::Pipes(Pipes::of(&mut process, true)),
            Door::Http(endpoint) => Link::Http(Remote { endpoint, session: None, idle: None }),
        };
        Self { subject, process, link, last_id: 0 }
    }

    /// `None` unless it serves HTTP.
    pub fn endpoint(&self) -> Option<Endpoint> {
        match &self.link {
            Link::Pipes(_) => None,
            Link::Http(remote) => Some(remote.endpoint),
        }
    }

    /// Calls a tool. Any reply but the echo is an error.
    pub async fn call(&mut self, server: &str, tool: &str) -> io::Result<()> {
        let tool = self.subject.tool(server, tool);
        holds(&self.request(|id| messages::call(id, &tool)).await?, ECHOED)
    }

    /// Returns once a call of the server's `echo` has succeeded, and panics if none does.
    pub async fn prove(&mut self, server: &str) {
        let started = Instant::now();
        while let Err(error) = timeout(PATIENCE, self.call(server, "echo")).await.expect("a reply")
        {
            let name = self.subject.name();
            assert!(started.elapsed() < PATIENCE, "{name} fails with a healthy server: {error}");
            self.forget_session();
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Lists the tools until the listing has each of these servers' `echo`, and returns it.
    pub async fn until_listed(&mut self, servers: &[&str], pause: Duration) -> String {
        let tools: Vec<_> = servers.iter().map(|name| self.subject.tool(name, "echo")).collect();
        loop {
            match self.request(messages::list).await {
                Ok(listing) if tools.iter().all(|tool| listing.contains(tool)) => return listing,
                _ => sleep(pause).await,
            }
        }
    }

    /// Makes the next request open a new HTTP session. Returns whether there was one.
    pub fn forget_session(&mut self) -> bool {
        match &mut self.link {
            Link::Pipes(_) => false,
            Link::Http(remote) => remote.session.take().is_some(),
        }
    }

    /// Asks the subject to stop, by the end of its input or else with SIGTERM, and waits for that.
    pub fn stop(self) {
        let Self { mut process, link, .. } = self;
        if let Link::Http(_) = link {
            kill_process(Pid::from_child(&process.child), Signal::TERM).expect("it is running");
        }
        drop(link);
        assert!(process.child.wait().expect("it ends").success(), "it stops cleanly");
    }

    async fn request(&mut self, message: impl Fn(u64) -> String) -> io::Result<String> {
        self.last_id += 1;
        let json = message(self.last_id);
        match &mut self.link {
            Link::Pipes(pipes) => pipes.request(&json).await,
            Link::Http(remote) => remote.request(self.last_id, &json).await,
        }
    }
}

struct Pipes {
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
    needs_handshake: bool,
}

impl Pipes {
    fn of(process: &mut Running, needs_handshake: bool) -> Self {
        let input = ChildStdin::from_std(process.child.stdin.take().expect("stdin is piped"));
        let output = ChildStdout::from_std(process.child.stdout.take().expect("stdout is piped"));
        let output = BufReader::new(output.expect("a pipe")).lines();
        Self { input: input.expect("a pipe"), output, needs_handshake }
    }

    async fn request(&mut self, json: &str) -> io::Result<String> {
        if std::mem::take(&mut self.needs_handshake) {
            let [initialize, initialized] = messages::handshake();
            self.send(&initialize.to_string()).await?;
            holds(&self.reply().await?, "serverInfo")?;
            self.send(&initialized.to_string()).await?;
        }
        self.send(json).await?;
        self.reply().await
    }

    async fn send(&mut self, json: &str) -> io::Result<()> {
        self.input.write_all(format!("{json}\n").as_bytes()).await
    }

    async fn reply(&mut self) -> io::Result<String> {
        loop {
            let line = self.output.next_line().await?.ok_or(io::ErrorKind::UnexpectedEof)?;
            if !line.contains(r#""method":"notifications/"#) {
                return Ok(line);
            }
        }
    }
}

struct Remote {
    endpoint: Endpoint,
    session: Option<Session>,
    idle: Option<(Connection, Instant)>,
}

impl Remote {
    async fn request(&mut self, id: u64, json: &str) -> io::Result<String> {
        let session = match &mut self.session {
            Some(session) => session,
            none => none.insert(Session::open(self.endpoint).await?.0),
        };
        let mut connection = match self.idle.take() {
            Some((connection, since)) if since.elapsed() < REUSE_WITHIN => connection,
            _ => session.connect().await?,
        };
        let reply = session.request(&mut connection, id, json).await?.into_owned();
        self.idle = Some((connection, Instant::now()));
        Ok(reply)
    }
}
