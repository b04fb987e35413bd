//! Kills and freezes one server, again and again, and sees it recover each time.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::time::{sleep, timeout};

use crate::load::Load;

/// A server that is frozen for good is found out by a timeout and two probes of 30 s.
const MAX_RECOVERY: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Outcome {
    pub kills: usize,
    pub stops: usize,
    pub unrecovered: usize,
    /// Milliseconds from a SIGKILL to the next success.
    pub recoveries: Vec<f64>,
    /// Milliseconds that the server needs by itself to start and answer, under the same load.
    pub bare_starts: Vec<f64>,
}

pub async fn inflict(
    load: &Load,
    server: usize,
    faults: usize,
    seed: u64,
    scratch: &Path,
) -> Outcome {
    let (mut random, mut outcome) = (fastrand::Rng::with_seed(seed), Outcome::default());
    let mut alive = next_success(load, server, None).await;
    for fault in 0..faults {
        let Some(pid) = alive else { break };
        // A handle, unlike an id, cannot come to mean another process.
        let process =
            Pid::from_raw(pid as i32).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        let process = process.expect("a server that has just answered is running");
        let signal = |signal| pidfd_send_signal(&process, signal).expect("only we end a server");
        sleep(Duration::from_millis(random.u64(100..1500))).await;

        let frozen_for_good = server.is_multiple_of(5) && fault == faults / 2;
        if frozen_for_good || random.u8(..10) < 3 {
            outcome.stops += 1;
            signal(Signal::STOP);
            sleep(Duration::from_millis(random.u64(20..400))).await;
            let thawed = !frozen_for_good && random.bool();
            if !frozen_for_good {
                signal(if thawed { Signal::CONT } else { Signal::KILL });
            }
            alive = next_success(load, server, (!thawed).then_some(pid)).await;
        } else {
            outcome.kills += 1;
            let killed = Instant::now();
            signal(Signal::KILL);
            alive = next_success(load, server, Some(pid)).await;
            outcome.recoveries.push(milliseconds(killed));
        }
        if fault.is_multiple_of(5) {
            outcome.bare_starts.push(bare_start(scratch).await);
        }
    }
    outcome.unrecovered = usize::from(alive.is_none());
    outcome
}

/// Calls until a process other than `gone` answers, which also proves the new connection.
async fn next_success(load: &Load, server: usize, gone: Option<u32>) -> Option<u32> {
    let trying = async {
        loop {
            match load.call(server, "peek").await {
                Some(pid) if Some(pid) != gone => return pid,
                Some(_) => {}
                None => sleep(Duration::from_millis(200)).await,
            }
        }
    };
    timeout(MAX_RECOVERY, trying).await.ok()
}

async fn bare_start(scratch: &Path) -> f64 {
    let started = Instant::now();
    let mut command =
        tokio::process::Command::new(std::env::current_exe().expect("this program's path"));
    command.arg("serve").arg(scratch).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().expect("the server starts");
    let (mut input, output) = child.stdin.take().zip(child.stdout.take()).expect("pipes");
    input.write_all(b"{\"id\":1,\"method\":\"initialize\"}\n").await.expect("it reads");
    BufReader::new(output).read_line(&mut String::new()).await.expect("it answers");
    let time = milliseconds(started);
    drop(input);
    child.wait().await.expect("it ends");
    time
}

fn milliseconds(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1000.0
}
