//! Starting a server through a warm `npx -y`.

use std::time::Instant;

use mcpmoor::{Client, ServerConfig};
use mcpmoor_testkit::Proc;
use rmcp::ServiceExt;
use rmcp::transport::TokioChildProcess;
use tokio::process::Command;

use crate::report::Report;
use crate::report::Target::AtMost;
use crate::{in_turn, runtime};

const ARGUMENTS: [&str; 2] = ["-y", "@modelcontextprotocol/server-everything@2026.8.31"];

/// Seconds to the first listing, npx processes left running, and the MiB of all that was started.
type Start = [f64; 3];

pub fn npx(report: &mut Report) {
    let runtime = runtime("current-thread");
    runtime.block_on(plain());
    let mut latest = [[0.0; 3]; 2];
    let seconds = in_turn(7, [0, 1], |which| {
        latest[which] =
            if which == 0 { runtime.block_on(ours()) } else { runtime.block_on(plain()) };
        latest[which][0]
    });
    report.beside("server-everything from a warm `npx -y`", "plain npx");
    report.compare("Seconds to the first listing", seconds, Some(AtMost(0.5)));
    report.compare("npx processes left resident", latest.map(|start| start[1]), Some(AtMost(0.0)));
    report.compare("Proportional MiB of what was started", latest.map(|start| start[2]), None);
}

async fn ours() -> Start {
    let started = Instant::now();
    let client = Client::connect("everything", ServerConfig::stdio("npx", ARGUMENTS))
        .await
        .expect("it connects");
    assert!(!client.tools().await.expect("it lists").is_empty());
    let start = look(started);
    client.close().await;
    start
}

/// `rmcp` runs the command as it is written.
async fn plain() -> Start {
    let started = Instant::now();
    let mut command = Command::new("npx");
    command.args(ARGUMENTS);
    let child = TokioChildProcess::builder(command).stderr(std::process::Stdio::null()).spawn();
    let client = ().serve(child.expect("npx starts").0).await.expect("it connects");
    assert!(!client.list_all_tools().await.expect("it lists").is_empty());
    let start = look(started);
    client.cancel().await.expect("it stops");
    start
}

fn look(started: Instant) -> Start {
    let seconds = started.elapsed().as_secs_f64();
    let processes = Proc::this().descendants();
    let is_npx = |process: &&Proc| {
        ["npm exec", "bin/npx"].iter().any(|name| process.command_line().contains(name))
    };
    let memory: f64 = processes.iter().map(|process| process.proportional()).sum();
    [seconds, processes.iter().filter(is_npx).count() as f64, memory / 1024.0]
}
