//! A host that dies leaves the stopping to its guardian.

use std::path::Path;
use std::time::Instant;
use std::{fs, thread};

use mcpmoor_testkit::{eventually_blocking, is_alive};
use rustix::process::Signal;
use serde_json::json;

use super::rig::{Host, Rig, Running, STUBBORN, WRAPPER, about, signal};

under_both_hosts![
    nothing_survives_sigkill,
    nothing_survives_sigterm,
    nothing_survives_ctrl_c,
    a_relay_gets_the_end_of_its_input_first_when_the_host_is_killed,
    a_guardian_that_is_killed_or_suspended_is_replaced,
    a_guardian_suspended_along_with_its_host_wakes_when_the_host_dies,
    a_detached_descendant_is_ended_on_request_when_the_host_is_killed,
    no_moment_of_a_start_leaks_a_server,
];

fn nothing_survives(host: Host, signal: Signal) {
    let rig = Rig::running(host, WRAPPER);
    let host = rig.hold();
    let guardian = host.guardian_after(None);
    assert_eq!(rig.processes().len(), 4, "the host, the wrapper, its child and the server");
    host.end_with(signal);
    rig.wait_until_empty();
    eventually_blocking("the guardian to end", || !is_alive(guardian));
}

fn nothing_survives_sigkill(host: Host) {
    nothing_survives(host, Signal::KILL);
}

fn nothing_survives_sigterm(host: Host) {
    nothing_survives(host, Signal::TERM);
}

fn nothing_survives_ctrl_c(host: Host) {
    nothing_survives(host, Signal::INT);
}

#[test]
fn nothing_survives_a_panic_or_an_exit_without_cleanup() {
    for (step, code) in [("panic", 101), ("exit", 0)] {
        let rig = Rig::running(Host::Library, WRAPPER);
        let output = rig.library(&["call s pid", step]).output().unwrap();
        assert_eq!(output.status.code(), Some(code));
        assert_eq!(rig.server.transcript().calls("pid").len(), 1);
        rig.wait_until_empty();
    }
}

fn a_relay_gets_the_end_of_its_input_first_when_the_host_is_killed(host: Host) {
    let relay = "trap 'echo term >>events; exit' TERM; exec 3<&0
        { cat <&3; echo eof >>events; } | serve; sleep 600 & wait";
    let rig = Rig::running(host, relay);
    rig.hold().end_with(Signal::KILL);
    rig.wait_until_empty();
    assert_eq!(rig.lines("events"), ["eof", "term"]);
}

fn a_guardian_that_is_killed_or_suspended_is_replaced(host: Host) {
    let rig = Rig::running(host, WRAPPER);
    let host = rig.hold();
    let mut guardian = host.guardian_after(None);
    for blow in [Signal::KILL, Signal::STOP, Signal::KILL] {
        signal(guardian, blow);
        let old = guardian;
        guardian = host.guardian_after(Some(old));
        eventually_blocking("the old one to be reaped", || !host.children().contains(&old));
    }
    assert_eq!(rig.processes().len(), 4, "the server noticed nothing");
    host.end_with(Signal::KILL);
    rig.wait_until_empty();
}

fn a_guardian_suspended_along_with_its_host_wakes_when_the_host_dies(host: Host) {
    let rig = Rig::running(host, STUBBORN);
    let host = rig.hold();
    let guardian = host.guardian_after(None);
    host.suspend();
    signal(guardian, Signal::STOP);
    eventually_blocking("the guardian to stop", || about(guardian, "status").contains("State:\tT"));
    host.end_with(Signal::KILL);
    rig.wait_until_empty();
}

fn a_detached_descendant_is_ended_on_request_when_the_host_is_killed(host: Host) {
    let rig = Rig::new(host);
    let mut entry =
        rig.shell("trap '' TERM; setsid sh -c 'echo $$ >detached; exec sleep 600' & serve");
    entry["kill_detached"] = json!(true);
    rig.configure(entry);
    let host = rig.hold();
    assert!(is_alive(rig.pid_in("detached")));
    host.end_with(Signal::KILL);
    rig.wait_until_empty();
}

fn no_moment_of_a_start_leaks_a_server(host: Host) {
    const ROUNDS: usize = 200;

    let rig = Rig::running(host, "trap '' TERM; echo >>started; exec sleep 600");
    // With a ledger of its own, no round can sweep up after another.
    let start = |round: usize| {
        Running::start(rig.holding().env("MCPMOOR_HOME", rig.files.join(format!("home{round}"))))
    };
    let (first, began) = (start(ROUNDS), Instant::now());
    eventually_blocking("a first start", || !rig.lines("started").is_empty());
    let mut moment = began.elapsed();
    first.end_with(Signal::KILL);

    // The moment homes in on the spawn: earlier after a round that got that far, else later.
    let mut random = fastrand::Rng::with_seed(3);
    let mut spawned = 0;
    for round in 0..ROUNDS {
        let host = start(round);
        thread::sleep(moment.mul_f64(0.7 + 0.6 * random.f64()));
        host.end_with(Signal::KILL);
        // The log is opened just before the spawn.
        let late = rig.files.join(format!("home{round}/logs")).exists();
        let past = rig.files.join(format!("home{round}/ledger")).exists();
        spawned += usize::from(past);
        moment = moment.mul_f64(if past {
            0.9
        } else if late {
            1.0
        } else {
            1.1
        });
    }
    rig.wait_until_empty();
    assert!((1..ROUNDS).contains(&spawned), "the kills must fall on both sides of the spawn");
}

#[test]
fn one_guardian_serves_all_and_holds_nothing_of_the_hosts() {
    let rig = Rig::new(Host::Library);
    let broken = json!({ "command": rig.executable("broken", "#!/no/such/interpreter\n") });
    let entries =
        [("a", rig.shell(STUBBORN)), ("b", rig.shell("serve")), ("c", rig.shell(STUBBORN))];
    let entries = entries.into_iter().chain([("broken", broken)]);
    rig.configure_all(entries.map(|(name, entry)| (name.to_owned(), entry)));
    let steps = ["call a pid", "call b pid", "try broken", "call c pid", "close b", "pause"];
    let mut host = Running::start(&mut rig.library(&steps));
    host.until_paused();

    let [guardian] = host.guardians()[..] else { panic!("not one: {:?}", host.guardians()) };
    let link = |pid: u32, name: &str| fs::read_link(format!("/proc/{pid}/{name}")).unwrap();
    assert_eq!(link(guardian, "cwd"), Path::new("/"));
    assert_eq!([link(guardian, "fd/1"), link(guardian, "fd/2")], [Path::new("/dev/null"); 2]);
    let pipe = link(guardian, "fd/0");
    for server in rig.processes().into_iter().filter(|&pid| pid != host.0.id()) {
        let handles = fs::read_dir(format!("/proc/{server}/fd")).unwrap().flatten();
        assert!(handles.flat_map(|it| fs::read_link(it.path())).all(|target| target != pipe));
    }
    host.end_with(Signal::KILL);
    rig.wait_until_empty();
}
