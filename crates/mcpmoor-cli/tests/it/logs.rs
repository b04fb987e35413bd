//! `mcpmoor logs`

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};

use mcpmoor_testkit::{On, Sandbox, Script, Step};
use serde_json::json;

use crate::support::{configured, mcpmoor, run};

#[test]
fn shows_what_an_earlier_run_wrote_without_starting_the_server() {
    let server = Script::new().on(On::start(), [Step::stderr("\x1b[1mawake\n")]).stdio();
    let (sandbox, target) = (Sandbox::new(), server.target());
    assert!(run(&sandbox, &["logs", &target]).stderr.contains("has no log yet"));
    run(&sandbox, &["tools", &target]);
    for word in [&target, "scripted-server"] {
        assert!(run(&sandbox, &["logs", word]).stdout.ends_with("\n\x1b[1mawake\n"));
    }
    assert_eq!(run(&sandbox, &["logs", &target, "--json"]).json()["lines"][1], "\x1b[1mawake");
    assert_eq!(server.transcript().starts().len(), 1);
}

#[test]
fn following_loses_no_line_to_rotation_and_ends_with_its_reader() {
    let sandbox = configured(json!({ "s": { "command": "unused" } }));
    let log = mcpmoor::Host::new().home(sandbox.home()).log_file("s").unwrap();
    let older = sandbox.write(log.with_added_extension("1"), "1\n");
    let append = |text: &str| {
        let mut file = File::options().create(true).append(true).open(&log).unwrap();
        file.write_all(text.as_bytes()).unwrap();
    };
    append("2\n");
    let mut child = mcpmoor(&sandbox, &["logs", "s", "-f"]).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.by_ref().take(2).eq(["1", "2"]));

    append("3\n");
    fs::rename(&log, &older).unwrap();
    append("4\n");
    assert!(lines.by_ref().take(2).eq(["3", "4"]));

    drop(lines);
    append("5\n");
    assert!(child.wait().unwrap().success());
}
