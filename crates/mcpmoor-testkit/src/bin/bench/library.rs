//! The library beside `rmcp`, on the echo server over stdio, both with their default settings.

use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use mcpmoor::{Client, ServerConfig};
use mcpmoor_testkit::{Proc, binary};
use rmcp::ServiceExt;
use rmcp::model::CallToolRequestParams;
use rmcp::service::{RoleClient, RunningService};
use rmcp::transport::TokioChildProcess;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::report::Report;
use crate::report::Target::{AtLeast, AtMost};
use crate::{in_turn, numbers, runtime, worker};

const BOTH: [&str; 2] = ["mcpmoor", "rmcp"];
const MIB: usize = 1024 * 1024;

pub fn throughput(report: &mut Report) {
    report.beside("Calls per second", "rmcp");
    for (flavour, in_flight, calls, target) in [
        ("current-thread", "1", "15000", 1.3),
        ("multi-thread", "1", "15000", 1.3),
        ("current-thread", "64", "64000", 4.0),
        ("multi-thread", "64", "64000", 2.0),
    ] {
        let rates = in_turn(15, BOTH, |library| {
            numbers(worker(&["calls", library, flavour, in_flight, calls]))[0]
        });
        report.compare(
            &format!("{in_flight} in flight, {flavour} runtime"),
            rates,
            Some(AtLeast(target)),
        );
        if flavour == "current-thread" {
            report.chart.add(&heading(in_flight), "rmcp", rates);
        }
    }
}

/// The heading of a panel of the chart.
pub fn heading(in_flight: &str) -> String {
    format!("Library, {in_flight} in flight: calls per second")
}

/// Counted by valgrind, as the difference between a long run and a short one.
pub fn instructions(report: &mut Report) {
    report.beside("Instructions per call", "rmcp");
    for in_flight in ["1", "64"] {
        let count = |library, calls| {
            instructions_of(&worker(&["calls", library, "current-thread", in_flight, calls]))
        };
        let each = BOTH.map(|library| (count(library, "3840") - count(library, "640")) / 3200.0);
        report.compare(&format!("{in_flight} in flight"), each, Some(AtMost(1.0 / 3.0)));
    }
}

/// What a JSON parser has to copy depends on whether the text has escapes, so both kinds are tried.
pub fn payload(report: &mut Report) {
    let blob = |library, mib: usize, lines: bool| {
        numbers(worker(&["blob", library, &(mib * MIB).to_string(), &lines.to_string()]))
    };
    report.beside("A 10 MiB result, read as text", "rmcp");
    for (kind, lines, target) in
        [("lines of text", true, Some(AtMost(0.5))), ("no escapes", false, None)]
    {
        let measure = |figure: usize| in_turn(5, BOTH, |library| blob(library, 10, lines)[figure]);
        report.compare(&format!("Peak MiB, {kind}"), measure(0), target);
        report.compare(&format!("Milliseconds, {kind}"), measure(2), None);
    }

    report.alone("Large results");
    let [above_idle] = in_turn(3, ["mcpmoor"], |library| blob(library, 10, true)[1]);
    report.figure("Peak above idle, in payloads of 10 MiB", above_idle / 10.0, Some(AtMost(2.5)));
    let [small, large] = in_turn(21, [1, 30], |mib| blob("mcpmoor", mib, true)[2] / mib as f64);
    report.figure("Time per MiB at 30 MiB, over that at 1 MiB", large / small, Some(AtMost(1.2)));
}

/// `LIBRARY RUNTIME IN_FLIGHT CALLS` gives calls per second. Each caller is a task of its own.
pub fn calls_worker(arguments: &[String]) -> Vec<f64> {
    let [library, flavour, in_flight, calls] = arguments else { panic!("four arguments") };
    let [in_flight, calls] =
        [in_flight, calls].map(|count| count.parse::<usize>().expect("a count"));
    runtime(flavour).block_on(async {
        let library = Arc::new(Library::connect(library).await);
        let run = async |each: usize| {
            let mut callers = JoinSet::new();
            for _ in 0..in_flight {
                let library = Arc::clone(&library);
                callers.spawn(async move {
                    for _ in 0..each {
                        assert_eq!(library.call("echo", json!({ "text": "hello" })).await, 5);
                    }
                });
            }
            callers.join_all().await;
        };
        run(640 / in_flight).await;
        let (each, started) = (calls / in_flight, Instant::now());
        run(each).await;
        vec![(each * in_flight) as f64 / started.elapsed().as_secs_f64()]
    })
}

/// `LIBRARY BYTES LINES` gives the peak in MiB, the peak above idle in MiB, and milliseconds.
pub fn blob_worker(arguments: &[String]) -> Vec<f64> {
    let [library, bytes, lines] = arguments else { panic!("three arguments") };
    let bytes: usize = bytes.parse().expect("a size");
    runtime("current-thread").block_on(async {
        let library = Library::connect(library).await;
        library.call("echo", json!({ "text": "hello" })).await;
        let (idle, started) = (Proc::this().resident(), Instant::now());
        let arguments = json!({ "bytes": bytes, "lines": lines == "true" });
        assert_eq!(library.call("blob", arguments).await, bytes);
        let (time, peak) = (started.elapsed(), Proc::this().peak());
        vec![peak / 1024.0, (peak - idle) / 1024.0, time.as_secs_f64() * 1000.0]
    })
}

enum Library {
    Ours(Client),
    Rmcp(RunningService<RoleClient, ()>),
}

impl Library {
    async fn connect(name: &str) -> Self {
        let server = binary("echo-server");
        if name == "mcpmoor" {
            let entry = ServerConfig::stdio(server.to_string_lossy(), [""; 0]);
            return Self::Ours(Client::connect("echo", entry).await.expect("mcpmoor connects"));
        }
        let child = TokioChildProcess::new(tokio::process::Command::new(server))
            .expect("the server starts");
        Self::Rmcp(().serve(child).await.expect("rmcp connects"))
    }

    /// Calls a tool, and returns the length of its text.
    async fn call(&self, tool: &'static str, arguments: Value) -> usize {
        match self {
            Self::Ours(client) => {
                client.call(tool, arguments).await.expect("a result").text().len()
            }
            Self::Rmcp(client) => {
                let Value::Object(arguments) = arguments else { panic!("an object") };
                let result = client
                    .call_tool(CallToolRequestParams::new(tool).with_arguments(arguments))
                    .await;
                result.expect("a result").content[0].as_text().expect("text").text.len()
            }
        }
    }
}

fn instructions_of(command: &Command) -> f64 {
    let output = Command::new("valgrind")
        .args([
            "--tool=cachegrind",
            "--cache-sim=no",
            "--cachegrind-out-file=/dev/null",
            "--child-silent-after-fork=yes",
        ])
        .arg(command.get_program())
        .args(command.get_args())
        .output()
        .expect("valgrind is installed");
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{log}");
    let count =
        log.lines().find_map(|line| Some(line.split_once(" refs:")?.1.trim().replace(',', "")));
    count.and_then(|count| count.parse().ok()).expect("valgrind prints a count")
}
