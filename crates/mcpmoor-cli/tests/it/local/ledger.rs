//! When host and guardian die together, the next start cleans up, and touches nothing else.

use std::fs;
use std::os::unix::process::CommandExt;

use mcpmoor_testkit::is_alive;
use rustix::process::{Signal, WaitOptions, getpid, set_child_subreaper, waitpid};
use serde_json::{Value, json};

use super::rig::{Host, Rig, Running, WRAPPER, pid, read_json, succeeds};

under_both_hosts![
    the_next_start_ends_what_a_dead_host_left,
    a_group_whose_leader_is_gone_is_known_by_its_pipes,
    a_row_whose_id_is_now_another_process_is_left_alone,
    a_row_whose_id_is_now_another_leaderless_group_is_left_alone,
    a_row_from_another_boot_container_or_format_kills_nothing,
    a_corrupt_ledger_is_cleared_and_its_sound_rows_still_count,
    a_data_directory_that_cannot_be_written_costs_nothing_else,
];

/// Leaves this server running with no host and no guardian. Later starts get a plain server.
fn abandoned(host: Host, script: &str) -> Rig {
    let rig = Rig::running(host, script);
    rig.hold().end_with_its_guardian();
    rig.configure(rig.server.entry());
    rig
}

/// Abandons a server that settles down as one process, and returns that process too.
fn abandoned_sleeper(host: Host) -> (Rig, u32) {
    let rig = abandoned(host, "serve; echo $$ >sleeper; exec sleep 600");
    let sleeper = rig.pid_in("sleeper");
    (rig, sleeper)
}

fn edit_row(rig: &Rig, edit: impl FnOnce(&mut Value)) {
    let [path] = &rig.stored("ledger")[..] else { panic!("not one row") };
    let mut row = read_json(path);
    assert_eq!(row["version"], 1);
    edit(&mut row);
    fs::write(path, row.to_string()).unwrap();
}

fn the_next_start_ends_what_a_dead_host_left(host: Host) {
    let rig = abandoned(host, WRAPPER);
    assert!(rig.processes().len() >= 2);
    succeeds(&mut rig.greet());
    assert_eq!(rig.processes(), [0; 0]);
    assert!(rig.stored("ledger").is_empty());
}

fn a_group_whose_leader_is_gone_is_known_by_its_pipes(host: Host) {
    // The orphans come to us, so that the leader is surely reaped and not just a zombie.
    set_child_subreaper(Some(getpid())).unwrap();
    let rig = abandoned(host, "echo $$ >leader; sleep 600 & echo $! >helper; serve");
    waitpid(Some(pid(rig.pid_in("leader"))), WaitOptions::empty()).unwrap();
    assert!(is_alive(rig.pid_in("helper")));
    succeeds(&mut rig.greet());
    assert_eq!(rig.processes(), [0; 0]);
}

fn a_row_whose_id_is_now_another_process_is_left_alone(host: Host) {
    let (rig, _) = abandoned_sleeper(host);
    let stranger = Running::start(rig.files.command("sleep").arg("600").process_group(0));
    edit_row(&rig, |row| {
        // Start times count in hundredths of a second, and ids do not come round that fast.
        let earlier = row["leader"]["started"].as_u64().unwrap() - 1;
        row["leader"] = json!({ "pid": stranger.0.id(), "started": earlier });
    });
    succeeds(&mut rig.greet());
    assert!(is_alive(stranger.0.id()));
    assert!(rig.stored("ledger").is_empty());
}

fn a_row_whose_id_is_now_another_leaderless_group_is_left_alone(host: Host) {
    let (rig, _) = abandoned_sleeper(host);
    let mut daemon = rig.files.command("sh");
    let mut parent =
        Running::start(daemon.args(["-c", "sleep 600 & echo $! >daemon"]).process_group(0));
    parent.0.wait().unwrap();
    edit_row(&rig, |row| row["leader"]["pid"] = json!(parent.0.id()));
    succeeds(&mut rig.greet());
    assert!(is_alive(rig.pid_in("daemon")));
}

fn a_row_from_another_boot_container_or_format_kills_nothing(host: Host) {
    for (field, value, kept) in [
        ("/realm/boot", json!("earlier"), 0),
        ("/realm/namespaces", json!("pid:[1]"), 1),
        ("/version", json!(2), 1),
    ] {
        let (rig, sleeper) = abandoned_sleeper(host);
        edit_row(&rig, |row| *row.pointer_mut(field).unwrap() = value);
        succeeds(&mut rig.greet());
        assert!(is_alive(sleeper), "{field}");
        assert_eq!(rig.stored("ledger").len(), kept, "{field}");
    }
}

fn a_corrupt_ledger_is_cleared_and_its_sound_rows_still_count(host: Host) {
    let (rig, sleeper) = abandoned_sleeper(host);
    let sound = fs::read(&rig.stored("ledger")[0]).unwrap();
    let damage = [&b""[..], b"\xff\0\xfe", b"[]", br#"{"version":1}"#, &sound[..sound.len() / 2]];
    for (n, bytes) in damage.into_iter().enumerate() {
        rig.files.write(format!("home/ledger/damaged{n}.json"), bytes);
    }
    assert_eq!(succeeds(&mut rig.greet()), "hi");
    assert!(!is_alive(sleeper));
    assert!(rig.stored("ledger").is_empty());
}

fn a_data_directory_that_cannot_be_written_costs_nothing_else(host: Host) {
    let rig = Rig::running(host, &format!("echo noise >&2; {WRAPPER}"));
    // Permissions would not stop root.
    rig.files.write("home", "a file where the directory should be");
    rig.hold().end_with(Signal::KILL);
    rig.wait_until_empty();
    rig.configure(rig.server.entry());
    assert_eq!(succeeds(&mut rig.greet()), "hi");
}
