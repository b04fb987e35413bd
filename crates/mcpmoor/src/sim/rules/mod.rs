//! One scripted story for each rule of supervision in which time matters.

mod calls;
mod connecting;
mod fleet;
mod health;
mod isolation;
mod keeping;
mod listing;
mod telemetry;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, sleep};

use super::millis;
use super::platform::Sim;
use super::server::{Arguments, CHARGE, Era, Server, Wire};
use crate::{
    Call, Client, Delivery, Error, ErrorKind, Event, Events, ServerConfig, State, ToolResult,
};

const CALL: &str = "tools/call";
const LIST: &str = "tools/list";

const EVERY_KIND: [(Wire, Era); 5] = [
    (Wire::Stdio, Era::Handshake),
    (Wire::Stdio, Era::Stateless),
    (Wire::Http, Era::Handshake),
    (Wire::Http, Era::Stateless),
    (Wire::Sse, Era::Handshake),
];

/// A world with one server, named `s`.
struct Rig {
    sim: Arc<Sim>,
    server: Arc<Server>,
}

impl Rig {
    fn new(wire: Wire, era: Era) -> Self {
        let sim = Sim::new(0, false);
        Self { server: sim.server("s", wire, era), sim }
    }

    fn local() -> Self {
        Self::new(Wire::Stdio, Era::Handshake)
    }

    fn remote() -> Self {
        Self::new(Wire::Http, Era::Handshake)
    }

    fn start(&self, adjust: impl FnOnce(ServerConfig) -> ServerConfig) -> Client {
        Client::start_with("s", adjust(self.server.entry()), &self.sim.host())
    }

    async fn connect(&self, adjust: impl FnOnce(ServerConfig) -> ServerConfig) -> Client {
        let client = self.start(adjust);
        client.ready().await.unwrap();
        client
    }

    fn starts(&self) -> usize {
        self.server.state().starts.len()
    }

    fn runs(&self) -> usize {
        self.server.state().runs.len()
    }

    fn open(&self) -> usize {
        self.server.state().open
    }

    /// The seconds from each start to the next.
    fn gaps(&self) -> Vec<f64> {
        self.server.state().starts.windows(2).map(|it| (it[1] - it[0]).as_secs_f64()).collect()
    }

    /// Kills the server, and lets the client see that.
    async fn crash(&self) {
        self.server.crash();
        settle().await;
    }
}

fn usual(entry: ServerConfig) -> ServerConfig {
    entry
}

fn charge(client: &Client) -> Call<ToolResult> {
    client.call(CHARGE, Arguments::default())
}

/// Lets every task run until it waits for a timer.
async fn settle() {
    sleep(millis(1)).await;
}

async fn timed<T>(future: impl IntoFuture<Output = T>) -> (T, Duration) {
    let began = Instant::now();
    (future.await, began.elapsed())
}

fn class(error: &Error) -> (ErrorKind, Delivery) {
    (error.kind(), error.delivery())
}

fn drain(events: &mut Events) -> Vec<Event> {
    std::iter::from_fn(|| events.recv().now_or_never().flatten()).collect()
}

fn states(events: &mut Events) -> Vec<State> {
    let state = |event| if let Event::State { state, .. } = event { Some(state) } else { None };
    drain(events).into_iter().filter_map(state).collect()
}

fn tool_changes(events: &mut Events) -> usize {
    drain(events).iter().filter(|event| matches!(event, Event::ToolsChanged { .. })).count()
}

#[track_caller]
fn assert_jittered(gaps: &[f64], nominal: &[f64]) {
    let fits = |(gap, nominal): (&f64, &f64)| (gap - nominal).abs() <= nominal * 0.2 + 0.005;
    assert!(gaps.len() == nominal.len() && gaps.iter().zip(nominal).all(fits), "{gaps:?}");
}
