//! Where peers run. Some listen on every interface, mcp-hub fetches a catalogue at start, and most
//! leak processes. So they get no network but loopback, and a process namespace, whose end is theirs.

use std::fs;
use std::process::Command;

/// The command that runs a worker in namespaces of its own. It must [`enter`] them.
pub fn worker(arguments: &[&str]) -> Command {
    let inner = crate::worker(arguments);
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    // The shell stays as the first process, and reaps orphans as a system's would.
    command.args(["sh", "-c", r#""$@"; exit"#, "sh"]);
    command.arg(inner.get_program()).args(inner.get_args());
    command
}

/// Checks that loopback is the only interface, and raises it.
pub fn enter() {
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
