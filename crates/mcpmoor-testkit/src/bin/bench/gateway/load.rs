//! One session of the handshake era that keeps calls in flight, each on its own connection, and
//! checks every reply.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use mcpmoor_testkit::PATIENCE;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::http::Connection;
use super::{ECHOED, call, handshake};

#[derive(Clone, Copy)]
pub enum Dialect {
    Streamable,
    /// HTTP+SSE, where all replies come on one stream.
    Sse,
}

/// Who waits for the reply with each id.
type Waiting = Arc<Mutex<HashMap<u64, oneshot::Sender<String>>>>;

pub struct Load(Arc<Session>);

struct Session {
    port: u16,
    tool: &'static str,
    path: String,
    headers: String,
    stream: Option<Waiting>,
    calls: AtomicU64,
}

impl Load {
    /// Returns once the gateway has started and answered a call.
    pub async fn connect(port: u16, dialect: Dialect, tool: &'static str) -> Self {
        let started = Instant::now();
        loop {
            match timeout(PATIENCE, Session::open(port, dialect, tool)).await.expect("a reply") {
                Ok(session) => return Self(Arc::new(session)),
                Err(error) => assert!(started.elapsed() < PATIENCE, "no call succeeds: {error}"),
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// All that have been made.
    pub fn calls(&self) -> u64 {
        self.0.calls.load(Ordering::Relaxed)
    }

    pub async fn run(&self, in_flight: usize, time: Duration) {
        let (end, mut callers) = (Instant::now() + time, JoinSet::new());
        for _ in 0..in_flight {
            let session = Arc::clone(&self.0);
            callers.spawn(async move {
                let mut connection = Connection::open(session.port).await.expect("a connection");
                while Instant::now() < end {
                    session.call(&mut connection).await.expect("the echo");
                }
            });
        }
        timeout(time + PATIENCE, callers.join_all()).await.expect("every call is answered");
    }
}

impl Session {
    async fn open(port: u16, dialect: Dialect, tool: &'static str) -> io::Result<Self> {
        let (path, stream) = match dialect {
            Dialect::Streamable => ("/mcp".into(), None),
            Dialect::Sse => {
                let (mut stream, waiting) = (Connection::open(port).await?, Waiting::default());
                stream.get("/mcp").await?;
                let endpoint = stream.next_data().await?;
                tokio::spawn(hand_out(stream, Arc::clone(&waiting)));
                (endpoint, Some(waiting))
            }
        };
        let (headers, calls) = Default::default();
        let mut session = Self { port, tool, path, headers, stream, calls };
        let mut connection = Connection::open(port).await?;
        let [initialize, initialized] = handshake().map(|message| message.to_string());
        session.request(&mut connection, 0, &initialize, "serverInfo").await?;
        if session.stream.is_none() {
            let id = &connection.session;
            session.headers =
                format!("mcp-session-id: {id}\r\nmcp-protocol-version: 2025-11-25\r\n");
        }
        connection.post(&session.path, &session.headers, &initialized).await?;
        session.call(&mut connection).await?;
        Ok(session)
    }

    async fn call(&self, connection: &mut Connection) -> io::Result<()> {
        let id = self.calls.fetch_add(1, Ordering::Relaxed) + 1;
        self.request(connection, id, &call(id, self.tool), ECHOED).await
    }

    async fn request(
        &self,
        connection: &mut Connection,
        id: u64,
        json: &str,
        expected: &str,
    ) -> io::Result<()> {
        let check = |reply: &str| {
            if reply.contains(expected) { Ok(()) } else { Err(io::Error::other(reply)) }
        };
        let Some(waiting) = &self.stream else {
            return check(connection.post(&self.path, &self.headers, json).await?);
        };
        let (sender, reply) = oneshot::channel();
        waiting.lock().insert(id, sender);
        connection.post(&self.path, &self.headers, json).await?;
        check(&reply.await.map_err(io::Error::other)?)
    }
}

async fn hand_out(mut stream: Connection, waiting: Waiting) {
    #[derive(Deserialize)]
    struct Reply {
        id: u64,
    }

    while let Ok(data) = stream.next_data().await {
        let reply = serde_json::from_str::<Reply>(&data).ok();
        if let Some(caller) = reply.and_then(|reply| waiting.lock().remove(&reply.id)) {
            let _ = caller.send(data);
        }
    }
    waiting.lock().clear();
}
