//! Shell completions and the manual page.

use mcpmoor_testkit::Sandbox;

use crate::support::run;

/// The commands that `--help` lists.
fn commands(sandbox: &Sandbox) -> Vec<String> {
    let help = run(sandbox, &["--help"]).stdout;
    let list = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = list.take_while(|line| !line.is_empty()).filter(|line| !line.starts_with("   "));
    let names: Vec<_> = names.filter_map(|line| line.split_whitespace().next()).collect();
    assert!(names.contains(&"call"), "{help}");
    names.into_iter().filter(|name| *name != "help").map(String::from).collect()
}

#[test]
fn every_shell_learns_each_command_and_nothing_hidden() {
    let sandbox = Sandbox::new();
    let commands = commands(&sandbox);
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        let ran = run(&sandbox, &["completions", shell]);
        assert!(ran.code == 0 && ran.stderr.is_empty(), "{ran}");
        assert!(commands.iter().all(|command| ran.stdout.contains(command)), "{shell}");
        assert!(!ran.stdout.contains("sample-server") && !ran.stdout.contains("detach"), "{shell}");
    }
}

#[cfg(unix)]
#[test]
fn bash_completes_commands_flags_and_values() {
    let sandbox = Sandbox::new();
    sandbox.write("script", run(&sandbox, &["completions", "bash"]).stdout);
    let complete = r#"source ./script; COMP_WORDS=(mcpmoor "$@"); COMP_CWORD=$#
        _mcpmoor mcpmoor "${COMP_WORDS[$#]}" "${COMP_WORDS[$# - 1]}"; echo "${COMPREPLY[*]}""#;
    for (typed, offered) in [
        ("doc", "doctor"),
        ("daemon sta", "start status"),
        ("call --ti", "--timeout"),
        ("daemon stop --js", "--json"),
        ("tools --format an", "anthropic"),
    ] {
        let mut bash = sandbox.command("bash");
        let output = bash.args(["-c", complete, "bash"]).args(typed.split(' ')).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout).trim(), offered, "{output:?}");
    }
}

#[test]
fn the_manual_page_has_each_command_and_the_global_flags_once() {
    let sandbox = Sandbox::new();
    let page = run(&sandbox, &["man"]).stdout;
    for command in commands(&sandbox) {
        assert!(page.contains(&format!("\n.SS \"mcpmoor {command}")), "{command} in:\n{page}");
    }
    assert_eq!(page.matches(r"\fB\-\-dialect\fR \fI").count(), 1, "{page}");
    assert!(page.contains(r"\-\-timeout") && page.contains(".SH \"EXIT CODES\""), "{page}");
    assert!(!page.replace(r"\-", "-").contains("sample-server"), "{page}");
}

#[test]
fn neither_has_a_json_form() {
    for args in [&["man", "--json"][..], &["completions", "zsh", "--json"]] {
        let ran = run(&Sandbox::new(), args);
        assert_eq!((ran.code, &ran.json()["error"]["kind"]), (2, &"invalid_input".into()));
    }
}
