//! Other people's servers, through the binary.

use mcpmoor_testkit::Sandbox;
use mcpmoor_testkit::real::{self, PythonSdk, Transport};

use crate::support::run;

#[track_caller]
fn stdout(args: &[&str]) -> String {
    let ran = run(&Sandbox::new(), args);
    assert_eq!((ran.code, &*ran.stderr), (0, ""), "{ran}");
    ran.stdout
}

#[test]
fn server_everything_on_stdio_and_http() {
    let remote = real::everything_http(Transport::Streamable);
    for server in [real::everything().target(), remote.url()] {
        let sum = stdout(&["call", &server, "get-sum", "a=2", "b=40"]);
        assert_eq!(sum, "The sum of 2 and 40 is 42.\n");
    }
    assert!(stdout(&["tools", &remote.url()]).contains("\tget-sum(a: number, b: number)\t"));
    assert!(stdout(&["resources", &remote.url()]).contains("{resourceId}"));
    assert!(stdout(&["prompt", &remote.url(), "args-prompt", "city=Oslo"]).contains("Oslo"));
}

#[test]
fn server_filesystem_takes_a_repeated_key_as_a_list() {
    let files = Sandbox::new();
    let [a, b] = [("a", "first"), ("b", "second")]
        .map(|(name, text)| format!("paths={}", files.write(name, text).display()));
    let text =
        stdout(&["call", &real::filesystem(files.path()).target(), "read_multiple_files", &a, &b]);
    assert!(text.contains("first") && text.contains("second"), "{text}");
}

#[test]
fn python_servers() {
    let now = stdout(&["call", &real::time().target(), "get_current_time", "timezone=UTC"]);
    assert!(now.contains("+00:00"), "{now}");
    for sdk in [PythonSdk::V1, PythonSdk::V2] {
        assert_eq!(stdout(&["call", &sdk.stdio().target(), "add", "a=2", "b=40"]), "42\n");
    }
}
