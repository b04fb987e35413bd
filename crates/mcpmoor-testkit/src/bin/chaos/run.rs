//! One run from start to verdict.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use futures_util::future::join_all;
use mcpmoor::{Config, Fleet, Host, ServerConfig};
use mcpmoor_testkit::{Proc, Sandbox, is_alive, median};
use tokio::task::JoinSet;

use crate::faults::{self, Outcome};
use crate::load::{Load, Tally};
use crate::{CALLERS, FAULTS, SERVERS, TIMEOUT};

/// The faults on each server that count as warming up.
const WARM_UP: usize = 10;

#[tokio::main]
pub async fn run(seed: u64) -> ExitCode {
    let (files, started) = (Sandbox::new(), Instant::now());
    let (record, unsent, scratch) =
        (files.join("record"), files.join("unsent"), files.join("scratch"));
    let fleet = Fleet::start_with(config(&record), &Host::new().home(files.home()));
    let unsent_log = File::options().append(true).create(true).open(&unsent).expect("a log");
    let load = Arc::new(Load { fleet, unsent_log, tally: Tally::default() });

    let going = Arc::new(AtomicBool::new(true));
    let mut callers = JoinSet::new();
    for caller in 0..CALLERS {
        let (load, going) = (Arc::clone(&load), Arc::clone(&going));
        callers.spawn(async move {
            load.keep_calling(seed << 16 | caller, || going.load(Relaxed)).await
        });
    }
    let storm = async |part: u64, faults| {
        let seed_of = |server| seed << 16 | part << 8 | server as u64;
        let all = (0..SERVERS)
            .map(|server| faults::inflict(&load, server, faults, seed_of(server), &scratch));
        (join_all(all).await, Proc::this().resident(), Proc::this().handles())
    };
    let (mut outcomes, warm_memory, warm_handles) = storm(1, WARM_UP).await;
    let (rest, memory, handles) = storm(2, FAULTS / SERVERS - WARM_UP).await;
    outcomes.extend(rest);
    going.store(false, Relaxed);
    callers.join_all().await;
    load.fleet.shutdown().await;

    let audit = Audit::of(&record, &unsent);
    let total = |count: fn(&Outcome) -> usize| outcomes.iter().map(count).sum::<usize>();
    let middle =
        |times: fn(&Outcome) -> &Vec<f64>| median(outcomes.iter().flat_map(times).copied());
    let (recovery, bare_start) = (middle(|it| &it.recoveries), middle(|it| &it.bare_starts));
    let Tally { calls, succeeded, unsent, unknown, hung, misdelivered } = &load.tally;
    let share = |part: &AtomicU64| 100.0 * part.load(Relaxed) as f64 / calls.load(Relaxed) as f64;

    let (kills, stops, seconds) =
        (total(|it| it.kills), total(|it| it.stops), started.elapsed().as_secs());
    println!(
        "seed {seed}: {SERVERS} servers, {CALLERS} callers, {kills} SIGKILLs and {stops} SIGSTOPs in {seconds} s"
    );
    let [succeeded, unsent, unknown] = [succeeded, unsent, unknown].map(share);
    println!(
        "{calls:?} calls: {succeeded:.2}% succeeded, {unsent:.2}% not sent, {unknown:.2}% of unknown outcome"
    );
    let none = |what: &str, count: usize| (format!("{what}: {count}"), count == 0);
    let checks = [
        none("duplicated calls", audit.duplicated),
        none("calls that ran and were reported as not sent", audit.ran_though_unsent),
        none("replies to the wrong caller", misdelivered.load(Relaxed) as usize),
        none("hung calls", hung.load(Relaxed) as usize),
        none("surviving processes", audit.survivors),
        none("servers that did not recover", total(|it| it.unrecovered)),
        (
            format!("resident KiB: {warm_memory} after warming up, {memory} at the end"),
            memory <= warm_memory * 1.1,
        ),
        (
            format!("file handles: {warm_handles} after warming up, {handles} at the end"),
            handles <= warm_handles,
        ),
        (
            format!(
                "median from death to the next success: {recovery:.1} ms; the server alone starts in {bare_start:.1} ms"
            ),
            recovery <= bare_start + 20.0,
        ),
    ];
    for (line, passed) in &checks {
        println!("{} {line}", if *passed { "ok    " } else { "FAILED" });
    }
    if checks.iter().all(|(_, passed)| *passed) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn config(record: &Path) -> Config {
    let program = std::env::current_exe().expect("this program's path");
    let entry =
        ServerConfig::stdio(program.to_string_lossy(), ["serve", &record.to_string_lossy()])
            .timeout(TIMEOUT);
    let mut config = Config::new();
    for server in 0..SERVERS {
        config.insert(format!("s{server}"), entry.clone());
    }
    config
}

/// What the servers' own record shows.
#[derive(Default)]
struct Audit {
    duplicated: usize,
    ran_though_unsent: usize,
    survivors: usize,
}

impl Audit {
    fn of(record: &Path, unsent: &Path) -> Self {
        let [record, unsent] = [record, unsent].map(|log| fs::read_to_string(log).expect("a log"));
        let (unsent, mut charged): (HashSet<_>, _) = (unsent.lines().collect(), HashSet::new());
        let is_server = |pid| is_alive(pid) && Proc(pid).command_line().contains("chaos serve");
        let mut audit = Self::default();
        for (what, number) in record.lines().filter_map(|line| line.split_once(' ')) {
            if what == "start" {
                audit.survivors += usize::from(number.parse().is_ok_and(is_server));
            } else {
                audit.ran_though_unsent += usize::from(unsent.contains(number));
                audit.duplicated += usize::from(what == "charge" && !charged.insert(number));
            }
        }
        assert!(!charged.is_empty(), "the record shows calls");
        audit
    }
}
