//! A daemon that is full or absent, and messages that are too large or oddly written.

use std::fs::File;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use mcpmoor_testkit::{Script, eventually_blocking, is_alive};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::rig::{Home, Host, signal, text};
use crate::support::{Ran, mcpmoor};

/// Takes the daemon's lock, as one does that is starting or stopping.
fn hold_lock(home: &Home) -> File {
    let lock = File::open(home.write("home/daemon/lock", "")).unwrap();
    lock.lock().unwrap();
    lock
}

#[test]
fn with_no_file_handle_left_calls_go_on_newcomers_wait_and_a_stop_gets_in() {
    let server = Script::new().stdio();
    let home = Home::new(json!({ "s": server.entry() }));
    let mut start = home.command("sh");
    start.args(["-c", r#"ulimit -n 64 && exec "$0" daemon start"#, env!("CARGO_BIN_EXE_mcpmoor")]);
    assert!(start.output().unwrap().status.success());
    let mut host = home.host();
    let (daemon, pid) = (home.pid().unwrap(), host.pid("s"));
    let crowd = || {
        let connect = |_| UnixStream::connect(home.home().join("daemon/socket")).unwrap();
        Vec::from_iter((0..120).map(connect))
    };

    // Longer than a greeting may take, and than several heartbeats.
    let slow = host.begin("s__sleep", json!({ "ms": 17_000 }));
    let idle = crowd();
    let newcomer = mcpmoor(&home, &["call", "s", "pid"]).spawn().unwrap();
    assert_eq!(text(&host.reply(slow)), "slept");
    drop(idle);
    let ran = Ran::from(newcomer.wait_with_output().unwrap());
    assert_eq!((ran.code, ran.stdout.trim()), (0, &*pid.to_string()), "{ran}");

    let _idle = crowd();
    assert_eq!(home.says(&["daemon", "stop"]), "the daemon has stopped");
    eventually_blocking("the daemon's end", || !is_alive(daemon));
}

#[test]
fn a_message_that_is_refused_gets_the_same_reply_as_without_the_daemon() {
    let home = Home::new(json!({}));
    let params = json!({ "name": "s__echo", "arguments": { "text": "x".repeat(70 << 20) } });
    let large =
        json!({ "jsonrpc": "2.0", "id": "large", "method": "tools/call", "params": params });
    let input = format!("{large}\n{{\"id\":7}}\nnonsense\n");
    let [alone, shared] = [&["serve"][..], &["serve", "--shared"]].map(|args| {
        let mut gateway = mcpmoor(&home, args).stdin(Stdio::piped()).spawn().unwrap();
        gateway.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        Ran::from(gateway.wait_with_output().unwrap()).stdout
    });
    let id = |reply| serde_json::from_str::<Value>(reply).unwrap()["id"].take();
    assert_eq!(Value::from_iter(shared.lines().map(id)), json!(["large", 7, null]));
    assert_eq!(shared, alone);
}

#[test]
fn a_handshake_with_a_byte_order_mark_is_restored_and_a_cut_off_call_says_so_in_its_meta() {
    let server = Script::new().stdio();
    let home = Home::new(json!({ "s": server.entry() }));
    let mut host = Host::start_after("\u{feff}", &mut home.serve(), json!({}));
    let id = host.begin("s__sleep", json!({ "ms": 600_000 }));
    server.transcript().wait_for_blocking("tools/call");
    home.kill_daemon();
    let failure = host.reply(id)["result"]["_meta"]["mcpmoor/error"].take();
    assert_eq!(failure, json!({ "kind": "disconnected", "delivery": "unknown" }));

    let told = [(); 2].map(|()| {
        let id = host.begin("s__add", json!({ "a": 1, "b": 2 }));
        let reply = host.reply(id);
        assert_eq!(text(&reply), "3");
        reply.to_string().contains("was restarted")
    });
    assert_eq!(told, [true, false]);
}

#[test]
fn a_host_cannot_send_the_relays_own_reload() {
    let home = Home::new(json!({}));
    let mut host = home.host();
    let id = host.send("mcpmoor/reload", json!({ "config": [] }));
    assert!(host.reply(id)["error"]["message"].as_str().unwrap().contains("a host cannot send"));
}

#[test]
fn a_signal_ends_the_wait_for_a_daemon() {
    let home = Home::new(json!({ "s": Script::new().stdio().entry() }));
    let mut host = home.host();
    home.kill_daemon();
    let _lock = hold_lock(&home);
    let waiting = host.begin("s__pid", json!({}));
    // The relay answers this one itself, and so has read the call.
    let refused = host.send("mcpmoor/reload", json!({}));
    host.reply(refused);
    signal(host.process_id(), Signal::TERM);
    assert!(text(&host.reply(waiting)).contains("the gateway was stopped"));
    assert!(host.wait().success());
}
