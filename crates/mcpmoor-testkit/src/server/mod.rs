//! The server that runs a [`Script`].
//!
//! A transport turns what arrives into an [`Exchange`], `checks` decides whether a strict server
//! would refuse it, the rules choose the steps, and `steps` takes them. `usual` is the well-behaved
//! reply. Each server has a single-threaded runtime, whose end stops all of its tasks.

mod checks;
mod fixtures;
mod http;
mod outlet;
mod session;
mod stdio;
mod steps;
mod tools;
mod usual;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{oneshot, watch};

use self::checks::Refusal;
use self::fixtures::Fixtures;
use self::outlet::{Outlet, Style};
use self::session::{Listener, Session};
use crate::script::{Occasion, Script, Step};
use crate::support::Counter;
use crate::transcript::{Entry, Event, HttpRequest, Transcript};

const META_VERSION: &str = "io.modelcontextprotocol/protocolVersion";

/// Serves this process's stdin and stdout until input ends or the script exits, with this code.
pub fn serve_stdio(script: Script) -> io::Result<u8> {
    let server = Server::new(script);
    server.run(stdio::serve(&server))
}

/// Serves HTTP on the calling thread until `stop` is ready or the script exits, with this code.
pub fn serve_http(
    script: Script,
    listener: std::net::TcpListener,
    stop: impl Future,
) -> io::Result<u8> {
    let server = Server::new(script);
    server.run(async {
        tokio::select! {
            result = http::serve(&server, listener) => result,
            _ = stop => Ok(()),
        }
    })
}

struct Server {
    script: Script,
    /// How often each rule has matched in this life.
    matches: Vec<AtomicU64>,
    sessions: Mutex<HashMap<String, Arc<Session>>>,
    /// The session of stdio, and of HTTP requests that need none.
    shared: Arc<Session>,
    listeners: Mutex<Vec<Listener>>,
    questions: Mutex<HashMap<String, oneshot::Sender<Value>>>,
    questions_asked: AtomicU64,
    fixtures: Fixtures,
    reading: watch::Sender<bool>,
    exit: watch::Sender<Option<u8>>,
}

/// One arrival, with all that is needed to answer it.
struct Exchange {
    server: Arc<Server>,
    session: Arc<Session>,
    /// Null for the server's start, and for an HTTP request with no body.
    message: Value,
    http: Option<HttpRequest>,
    refusal: Option<Refusal>,
    outlet: Outlet,
    style: Style,
    progress: u64,
    cancelled: watch::Sender<bool>,
}

impl Server {
    fn new(script: Script) -> Arc<Self> {
        Arc::new(Self {
            matches: script.rules.iter().map(|_| AtomicU64::new(0)).collect(),
            script,
            sessions: Mutex::default(),
            shared: Arc::default(),
            listeners: Mutex::default(),
            questions: Mutex::default(),
            questions_asked: AtomicU64::new(0),
            fixtures: Fixtures::default(),
            reading: watch::Sender::new(true),
            exit: watch::Sender::new(None),
        })
    }

    fn run(&self, serve: impl Future<Output = io::Result<()>>) -> io::Result<u8> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let mut exit = self.exit.subscribe();
        let code = runtime.block_on(async {
            tokio::select! {
                biased;
                _ = exit.changed() => Ok(self.exit.borrow().unwrap_or(0)),
                result = serve => result.map(|()| 0),
            }
        });
        // A read of stdin cannot be interrupted, so it is not waited for.
        runtime.shutdown_background();
        code
    }

    async fn start(self: &Arc<Self>, outlet: Outlet) {
        self.record(&Entry::new(Event::Started, Value::Null, None));
        if let Some(steps) = self.rule_for(&Occasion::Start) {
            let _ = Exchange::new(self, Value::Null, None, outlet).take_all(steps).await;
        }
    }

    fn record(&self, entry: &Entry) {
        if let Some(path) = &self.script.transcript {
            // This fails only when the test is over and has deleted its files.
            let _ = Transcript::at(path).append(entry);
        }
    }

    /// Counts the occasion for every rule that matches it, and picks the first that is due.
    fn rule_for(&self, occasion: &Occasion<'_>) -> Option<&[Step]> {
        let mut chosen = None;
        for (index, rule) in self.script.rules.iter().enumerate() {
            if !rule.on.matches(occasion) {
                continue;
            }
            let count = if rule.on.across_restarts {
                let beside = self.script.transcript.as_ref();
                let beside = beside.expect("counting across restarts needs a transcript");
                let counter = Counter::at(beside.with_extension(format!("rule{index}")));
                counter.add(1).expect("the transcript's directory is writable")
            } else {
                self.matches[index].fetch_add(1, Ordering::Relaxed) + 1
            };
            if rule.on.is_due(count) {
                chosen.get_or_insert(rule.steps.as_slice());
            }
        }
        chosen
    }

    async fn until_reading(&self) {
        let _ = self.reading.subscribe().wait_for(|reading| *reading).await;
    }
}

impl Exchange {
    fn new(
        server: &Arc<Server>,
        message: Value,
        http: Option<HttpRequest>,
        outlet: Outlet,
    ) -> Self {
        Self {
            server: server.clone(),
            session: server.shared.clone(),
            message,
            http,
            refusal: None,
            outlet,
            style: Style::default(),
            progress: 0,
            cancelled: watch::Sender::new(false),
        }
    }

    /// Checks and records the arrival, and returns the steps that it earns.
    fn admit(&mut self) -> Vec<Step> {
        self.refusal = checks::check(self).err();
        let mut entry = Entry::new(Event::Received, self.message.clone(), self.http.clone());
        entry.refusal = self.refusal.as_ref().map(|refusal| refusal.reason().into());
        self.server.record(&entry);
        if self.refusal.is_none() {
            self.keep_books();
        }
        let rule = self.server.rule_for(&Occasion::Arrival {
            message: &self.message,
            http: self.http.as_ref(),
            refused: self.refusal.is_some(),
            unknown_session: self.refusal.as_ref().is_some_and(|refusal| refusal.unknown_session),
        });
        let prelude = if self.is_request() { &self.server.script.before_each[..] } else { &[] };
        [prelude, rule.unwrap_or(&[Step::Reply])].concat()
    }

    fn method(&self) -> &str {
        self.message["method"].as_str().unwrap_or_default()
    }

    fn params(&self) -> &Value {
        &self.message["params"]
    }

    fn id(&self) -> &Value {
        &self.message["id"]
    }

    fn is_request(&self) -> bool {
        !self.method().is_empty() && !self.id().is_null()
    }

    /// Whether the message is served under the rules of 2026-07-28.
    fn is_modern(&self) -> bool {
        let script = &self.server.script;
        script.serves_modern()
            && match self.method() {
                _ if !self.params()["_meta"][META_VERSION].is_null() => true,
                "initialize" => false,
                method => method == "server/discover" || script.newest_legacy().is_none(),
            }
    }

    fn verb(&self) -> Option<&str> {
        self.http.as_ref().map(|http| http.verb.as_str())
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.http.as_ref()?.header(name)
    }

    async fn until_cancelled(&self) {
        let _ = self.cancelled.subscribe().wait_for(|cancelled| *cancelled).await;
    }
}

/// Input that is not JSON becomes a string, which the transcript can show and the checks refuse.
fn parse(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes).into())
}
