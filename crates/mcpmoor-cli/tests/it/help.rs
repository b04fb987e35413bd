//! The command line's surface. Scripts depend on it, so a line that leaves this snapshot breaks them.

use insta::assert_snapshot;
use mcpmoor_testkit::Sandbox;

use crate::support::{Ran, mcpmoor};

#[test]
fn every_command_and_flag() {
    assert_snapshot!(help_of(&Sandbox::new(), &[]));
}

/// The help of a command, and then that of each command under it.
fn help_of(sandbox: &Sandbox, command: &[&str]) -> String {
    let mut help = mcpmoor(sandbox, &[command, &["--help"]].concat());
    let ran = Ran::from(help.env("COLUMNS", "100").output().unwrap());
    assert_eq!((ran.code, &*ran.stderr), (0, ""), "{ran}");

    let listed = ran.stdout.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = listed
        .take_while(|line| !line.is_empty())
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name));
    let below: String = names.map(|name| help_of(sandbox, &[command, &[name]].concat())).collect();
    format!("$ {} --help\n{}\n{below}", [&["mcpmoor"], command].concat().join(" "), ran.stdout)
}
