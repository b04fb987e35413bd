//! Counts of what passes through, in Prometheus's text format.

use std::fmt::{Display, Write};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::hub::Hub;
use crate::client::{State, Status};

/// In seconds: from a local echo to a call that waits for a person.
const BUCKETS: [f64; 12] = [0.001, 0.005, 0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0];

const STATES: [State; 8] = [
    State::Disabled,
    State::Idle,
    State::Connecting,
    State::Ready,
    State::Reconnecting,
    State::LoginNeeded,
    State::Parked,
    State::Closed,
];

/// How a request to a server ended.
#[derive(Clone, Copy)]
pub(super) enum Verdict {
    Ok,
    /// A result with `isError`.
    ToolError,
    /// A JSON-RPC error.
    Error,
    /// The server was unavailable, too slow, or cut off.
    Failed,
    Cancelled,
}

const VERDICTS: [&str; 5] = ["ok", "tool_error", "error", "failed", "cancelled"];

/// One server's requests.
#[derive(Default)]
pub(super) struct Tally(Mutex<Counts>);

#[derive(Clone, Default)]
struct Counts {
    verdicts: [u64; VERDICTS.len()],
    buckets: [u64; BUCKETS.len()],
    seconds: f64,
}

/// A request in flight. Dropping it counts it.
pub(super) struct Timing<'a> {
    tally: &'a Tally,
    began: Instant,
    pub(super) verdict: Verdict,
}

impl Tally {
    pub(super) fn begin(&self, began: Instant) -> Timing<'_> {
        Timing { tally: self, began, verdict: Verdict::Cancelled }
    }
}

impl Drop for Timing<'_> {
    fn drop(&mut self) {
        let seconds = self.began.elapsed().as_secs_f64();
        let mut counts = self.tally.0.lock();
        counts.verdicts[self.verdict as usize] += 1;
        counts.seconds += seconds;
        if let Some(bucket) = BUCKETS.iter().position(|bound| seconds <= *bound) {
            counts.buckets[bucket] += 1;
        }
    }
}

pub(super) fn render(hub: &Hub) -> String {
    let servers: Vec<(String, Status, Counts)> = hub
        .directory
        .shelves()
        .iter()
        .map(|shelf| {
            (server_label(shelf.name()), shelf.client.status(), shelf.tally.0.lock().clone())
        })
        .collect();
    let mut page = Page::default();

    page.family("calls_total", "counter", "Requests passed to a server, by how they ended.");
    for (server, _, counts) in &servers {
        for (verdict, count) in VERDICTS.iter().zip(counts.verdicts) {
            page.sample(format_args!("{{{server},outcome=\"{verdict}\"}}"), count);
        }
    }
    page.family("call_duration_seconds", "histogram", "How long those requests took.");
    for (server, _, counts) in &servers {
        let (mut below, all) = (0, counts.verdicts.iter().sum::<u64>());
        for (bound, count) in BUCKETS.iter().zip(counts.buckets) {
            below += count;
            page.sample(format_args!("_bucket{{{server},le=\"{bound}\"}}"), below);
        }
        page.sample(format_args!("_bucket{{{server},le=\"+Inf\"}}"), all);
        page.sample(format_args!("_sum{{{server}}}"), counts.seconds);
        page.sample(format_args!("_count{{{server}}}"), all);
    }
    page.family("server_restarts_total", "counter", "Lost connections that were replaced.");
    for (server, status, _) in &servers {
        page.sample(format_args!("{{{server}}}"), status.restarts);
    }
    page.family("server_state", "gauge", "1 for the state that a server is in.");
    for (server, status, _) in &servers {
        for state in STATES {
            page.sample(
                format_args!("{{{server},state=\"{state}\"}}"),
                u8::from(state == status.state),
            );
        }
    }
    page.family("server_tools", "gauge", "Tools that a server has listed.");
    for (server, status, _) in &servers {
        page.sample(format_args!("{{{server}}}"), status.tools);
    }
    for (name, help, value) in [
        ("sessions", "Sessions and connections of clients.", hub.strays.count()),
        ("requests_in_flight", "Requests that are being served.", hub.in_flight()),
        ("held_calls", "Calls that wait for a stateless client's input.", hub.held.count()),
    ] {
        page.family(name, "gauge", help);
        page.sample("", value);
    }
    page.text
}

#[derive(Default)]
struct Page {
    text: String,
    family: &'static str,
}

impl Page {
    fn family(&mut self, name: &'static str, kind: &str, help: &str) {
        self.family = name;
        let _ = writeln!(self.text, "# HELP mcpmoor_{name} {help}\n# TYPE mcpmoor_{name} {kind}");
    }

    fn sample(&mut self, suffix: impl Display, value: impl Display) {
        let _ = writeln!(self.text, "mcpmoor_{}{suffix} {value}", self.family);
    }
}

fn server_label(name: &str) -> String {
    format!("server=\"{}\"", name.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n"))
}
