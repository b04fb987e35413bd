//! The gateway in front of the echo server: over HTTP beside supergateway and mcp-hub, and over
//! stdio beside a Node.js script.

mod http;
mod load;
mod relay;
mod running;

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use mcpmoor_testkit::{CommandLine, binary, free_port, median, real};
use serde_json::{Value, json};

use self::load::{Dialect, Load};
use self::running::Running;
use crate::report::Report;
use crate::report::Target::{AtLeast, AtMost};
use crate::{numbers, runtime, worker};

pub use self::relay::relay;

const PEERS: [&str; 2] = ["supergateway", "mcp-hub"];
const IN_FLIGHT: usize = 32;
const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_millis(1500);
/// Lets Node.js compile its hot paths.
const WARM_UP: Duration = Duration::from_secs(3);
const MANY_CALLS: u64 = 1_000_000;

/// What each reply must hold.
const ECHOED: &str = r#""text":"hello""#;

/// Both peers listen on every interface, and mcp-hub fetches a catalogue at start. So they run
/// where there is no network, and in a process namespace, whose end is theirs too.
pub fn gateway(report: &mut Report) {
    let peers = real::installed("node/bench");
    let inner = worker(&["gateways", &peers.to_string_lossy()]);
    let mut isolated = Command::new("unshare");
    isolated.args(["--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    isolated.arg(inner.get_program()).args(inner.get_args());
    let figures = numbers(isolated);
    let ([ours, peers @ ..], [after_many]) = figures.as_chunks::<3>() else {
        panic!("three figures for each gateway, and one more")
    };
    for (name, theirs) in PEERS.into_iter().zip(peers) {
        let [cpu, rate, idle] = [0, 1, 2].map(|figure| [ours[figure], theirs[figure]]);
        report.beside(&format!("HTTP in and stdio out, {IN_FLIGHT} in flight"), name);
        report.compare("Microseconds of CPU per call", cpu, Some(AtMost(0.2)));
        report.compare("Calls per second", rate, Some(AtLeast(4.0)));
        report.compare("Resident MiB when idle", idle, None);
    }
    report.alone("The gateway with its guardian");
    report.figure("Resident MiB when idle", ours[2], Some(AtMost(15.0)));
    report.figure("Resident MiB after a million calls", *after_many, Some(AtMost(30.0)));
}

/// `PEERS_DIRECTORY` gives each gateway's microseconds of CPU per call, calls per second and idle
/// MiB, and then our MiB after a million calls.
pub fn gateways_worker(arguments: &[String]) -> Vec<f64> {
    raise_the_only_interface();
    let modules = Path::new(&arguments[0]).join("node_modules");
    runtime("current-thread").block_on(async {
        let mut all = [ours().await, supergateway(&modules).await, mcp_hub(&modules).await];
        tokio::time::sleep(Duration::from_secs(2)).await;
        let idle = all.each_ref().map(|it| it.process.resident_mib());
        for contender in &mut all {
            contender.measure(WARM_UP).await;
        }
        let mut rounds = [const { Vec::new() }; 3];
        for _ in 0..ROUNDS {
            for (contender, rounds) in all.iter_mut().zip(&mut rounds) {
                rounds.push(contender.measure(ROUND).await);
            }
        }
        let mut figures = Vec::new();
        for (rounds, idle) in rounds.iter().zip(idle) {
            figures.extend([0, 1].map(|figure| median(rounds.iter().map(|round| round[figure]))));
            figures.push(idle);
        }
        let [ours, ..] = &mut all;
        while ours.load.calls() < MANY_CALLS {
            ours.measure(ROUND).await;
        }
        figures.push(ours.process.resident_mib());
        figures
    })
}

fn raise_the_only_interface() {
    let devices = fs::read_to_string("/proc/self/net/dev").expect("Linux lists the interfaces");
    let names: Vec<_> =
        devices.lines().filter_map(|it| Some(it.split_once(':')?.0.trim())).collect();
    assert!(
        names == ["lo"],
        "the peers run only where loopback is all there is, not with {names:?}"
    );
    let raised = Command::new("ip").args(["link", "set", "lo", "up"]).status();
    assert!(raised.expect("iproute2 is installed").success());
}

struct Contender {
    process: Running,
    load: Load,
}

impl Contender {
    async fn start(command: CommandLine, port: u16, dialect: Dialect, tool: &'static str) -> Self {
        let process = Running::quietly(&command);
        Self { load: Load::connect(port, dialect, tool).await, process }
    }

    /// Microseconds of CPU per call, and calls per second.
    async fn measure(&mut self, time: Duration) -> [f64; 2] {
        let (calls, cpu, started) = (self.load.calls(), self.process.cpu(), Instant::now());
        self.load.run(IN_FLIGHT, time).await;
        let (calls, time) = ((self.load.calls() - calls) as f64, started.elapsed());
        let cpu = self.process.cpu().saturating_sub(cpu);
        [cpu.as_secs_f64() * 1e6 / calls, calls / time.as_secs_f64()]
    }
}

/// The merged view, which has more to do than the bridge.
fn serve() -> CommandLine {
    CommandLine::new(binary("mcpmoor")).arg("serve").arg("--config").arg(running::CONFIG)
}

async fn ours() -> Contender {
    let port = free_port();
    let command = serve().arg("--no-auth").arg("--http").arg(format!("127.0.0.1:{port}"));
    Contender::start(command, port, Dialect::Streamable, "echo__echo").await
}

async fn supergateway(modules: &Path) -> Contender {
    let port = free_port();
    let mut command = node(&modules.join("supergateway/dist/index.js"), port);
    command =
        command.arg("--stdio").arg(&*shell_words::quote(&binary("echo-server").to_string_lossy()));
    let options = ["--outputTransport", "streamableHttp", "--stateful", "--logLevel", "none"];
    command.args.extend(options.map(String::from));
    Contender::start(command, port, Dialect::Streamable, "echo").await
}

async fn mcp_hub(modules: &Path) -> Contender {
    let port = free_port();
    let command =
        node(&modules.join("mcp-hub/dist/cli.js"), port).arg("--config").arg(running::CONFIG);
    Contender::start(command, port, Dialect::Sse, "echo__echo").await
}

fn node(script: &Path, port: u16) -> CommandLine {
    CommandLine::new("node").arg(script).arg("--port").arg(port.to_string())
}

/// The two messages of a handshake. The id of the first is 0.
fn handshake() -> [Value; 2] {
    let client = json!({ "name": "bench", "version": "1.0.0" });
    let params =
        json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client });
    [
        json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params }),
        json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }),
    ]
}

fn call(id: u64, tool: &str) -> String {
    format!(
        r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"{tool}","arguments":{{{ECHOED}}}}}}}"#
    )
}
