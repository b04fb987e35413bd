//! What connected servers cost while nothing happens.

use std::time::Duration;

use mcpmoor::{Config, Fleet, ServerConfig};
use mcpmoor_testkit::{Proc, binary};
use serde_json::json;

use crate::report::Report;
use crate::report::Target::AtMost;
use crate::{numbers, runtime, worker};

const IDLE: Duration = Duration::from_secs(5);

pub fn guardian(report: &mut Report) {
    let [_, _, guardians, private] = fleet("100");
    report.alone("The guardian of 100 servers");
    report.figure("Processes", guardians, Some(AtMost(1.0)));
    report.figure("Private MiB", private / 1024.0, Some(AtMost(1.0)));
}

pub fn idle(report: &mut Report) {
    report.alone("Idle servers");
    for servers in ["20", "200"] {
        let [each, cpu, ..] = fleet(servers);
        report.figure(&format!("KiB for each of {servers}"), each, Some(AtMost(100.0)));
        // The measuring timer itself wakes the runtime once.
        report.figure(
            &format!("Milliseconds of CPU in {IDLE:?}, all {servers}"),
            cpu,
            Some(AtMost(1.0)),
        );
    }
}

fn fleet(servers: &str) -> [f64; 4] {
    numbers(worker(&["fleet", servers])).try_into().expect("four numbers")
}

/// `SERVERS` gives KiB per server, idle milliseconds of CPU, and the guardians' count and private KiB.
pub fn fleet_worker(arguments: &[String]) -> Vec<f64> {
    let servers: usize = arguments[0].parse().expect("a count");
    runtime("current-thread").block_on(async {
        // One server first, so that the code is paged in and only what each further one adds is counted.
        let first = used_fleet(1).await;
        let before = Proc::this().resident();
        let fleet = used_fleet(servers).await;
        first.shutdown().await;
        let each = (Proc::this().resident() - before) / servers as f64;

        tokio::time::sleep(Duration::from_secs(1)).await;
        let cpu = Proc::this().cpu();
        tokio::time::sleep(IDLE).await;
        let cpu = Proc::this().cpu().saturating_sub(cpu);

        let pids: Vec<_> = fleet.status().iter().filter_map(|server| server.pid).collect();
        let mut guardians = Proc::this().descendants();
        guardians.retain(|process| !pids.contains(&process.0));
        assert!(!guardians.is_empty(), "there is a guardian");
        let private = guardians.iter().map(|guardian| guardian.anonymous()).sum();
        fleet.shutdown().await;
        vec![each, cpu.as_secs_f64() * 1000.0, guardians.len() as f64, private]
    })
}

/// A fleet of echo servers, each of which has answered a call.
async fn used_fleet(servers: usize) -> Fleet {
    let mut config = Config::new();
    for number in 0..servers {
        config.insert(
            format!("echo{number}"),
            ServerConfig::stdio(binary("echo-server").to_string_lossy(), [""; 0]),
        );
    }
    let fleet = Fleet::start(config);
    for number in 0..servers {
        fleet
            .call(&format!("echo{number}__echo"), json!({ "text": "hello" }))
            .await
            .expect("a result");
    }
    fleet
}
