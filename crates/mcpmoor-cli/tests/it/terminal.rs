//! What a person sees, on a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::{Child, Command};

use insta::assert_snapshot;
use mcpmoor_testkit::{On, Sandbox, Script, Step};
use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};
use serde_json::json;

use crate::support::{configured, mcpmoor};

/// Retitles the window and clears the screen, in 7 and 8 bits.
const HOSTILE: &str = "be\x1b]0;title\x07ni\x1b[2J\u{9b}2Jgn";

struct Terminal {
    screen: File,
    child: Child,
    seen: Vec<u8>,
}

impl Terminal {
    fn run(mut command: Command, columns: u16) -> Self {
        let screen = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        rustix::io::fcntl_setfd(&screen, rustix::io::FdFlags::CLOEXEC).unwrap();
        grantpt(&screen).and_then(|()| unlockpt(&screen)).unwrap();
        let name = ptsname(&screen, Vec::new()).unwrap();
        let path = std::ffi::OsStr::from_bytes(name.as_bytes());
        let device = File::options().read(true).write(true).open(path).unwrap();
        let size = Winsize { ws_row: 40, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        tcsetwinsize(&device, size).unwrap();
        command
            .env("TERM", "xterm")
            .stdin(device.try_clone().unwrap())
            .stdout(device.try_clone().unwrap())
            .stderr(device);
        Self { screen: screen.into(), child: command.spawn().unwrap(), seen: Vec::new() }
    }

    fn wait_for(&mut self, text: &str) {
        while !String::from_utf8_lossy(&self.seen).contains(text) {
            let mut bytes = [0; 1024];
            let count = self.screen.read(&mut bytes).unwrap_or(0);
            assert!(count > 0, "no {text:?} in {:?}", String::from_utf8_lossy(&self.seen));
            self.seen.extend(&bytes[..count]);
        }
    }

    fn answer(&mut self, prompt: &str, keys: &str) {
        self.wait_for(prompt);
        self.screen.write_all(keys.as_bytes()).unwrap();
    }

    fn finish(mut self) -> String {
        // Linux ends a terminal's output with an error.
        let _ = self.screen.read_to_end(&mut self.seen);
        self.child.wait().unwrap();
        String::from_utf8(self.seen).unwrap().replace("\r\n", "\n")
    }
}

/// What stays on the screen with `NO_COLOR`, less any spinner that a slow machine had time for.
fn plain(sandbox: &Sandbox, args: &[&str], columns: u16) -> String {
    let mut command = mcpmoor(sandbox, args);
    command.env("NO_COLOR", "1");
    let seen = Terminal::run(command, columns).finish();
    let is_spinner = |piece: &&str| piece.contains(|c| ('\u{2800}'..='\u{28ff}').contains(&c));
    let kept = seen.split("\r\x1b[2K").map(|piece| match is_spinner(&piece) {
        true => piece.rfind('\n').map_or("", |end| &piece[..=end]),
        false => piece,
    });
    kept.collect()
}

#[test]
fn a_table_fits_the_terminal() {
    let long = json!({
        "name": "search_issues",
        "description": "Searches the issues of every project that you can see, newest first, and \
            returns one page of them.\n\nMore than anyone wants in a table.",
        "inputSchema": { "type": "object", "required": ["query"], "properties": {
            "labels": { "type": "array", "items": { "type": "string" } },
            "limit": { "type": ["integer", "null"] },
            "order": { "enum": ["asc", "desc"] },
            "query": { "type": "string" },
        }},
    });
    let wide =
        json!({ "name": "天気", "description": "天気を返す", "inputSchema": { "type": "object" } });
    let server = Script::new().tools([long, wide]).stdio();
    let sandbox = configured(json!({ "s": server.entry() }));
    assert_snapshot!([80, 200].map(|columns| plain(&sandbox, &["tools"], columns)).join("\n"));
    let coloured = Terminal::run(mcpmoor(&sandbox, &["tools"]), 80).finish();
    assert!(coloured.contains("\x1b[36msearch_issues"), "{coloured:?}");
}

#[test]
fn no_control_sequence_from_a_server_reaches_the_terminal() {
    let tool =
        json!({ "name": HOSTILE, "description": HOSTILE, "inputSchema": { "type": "object" } });
    let server = Script::legacy()
        .tools([tool])
        .on(On::tool("text"), [Step::text(HOSTILE)])
        .on(On::tool("error"), [Step::error(-32000, HOSTILE)])
        .on(On::tool("crash"), [Step::stderr(format!("{HOSTILE}\n")), Step::Exit(1)])
        .stdio();
    let sandbox = configured(json!({ "s": server.entry() }));
    for args in [
        &["tools"][..],
        &["call", "s", "text"],
        &["call", "s", "error"],
        &["call", "s", "crash", "-vv"],
        &["logs", "s"],
    ] {
        let seen = plain(&sandbox, args, 80);
        assert!(seen.contains("benign"), "{args:?}: {seen:?}");
        assert!(!seen.contains(|c: char| c.is_control() && c != '\n'), "{args:?}: {seen:?}");
    }
    let seen = plain(&sandbox, &["call", "s", "text", "--json"], 80);
    assert!(!seen.trim_end().contains(char::is_control), "{seen:?}");
    let result: serde_json::Value = serde_json::from_str(&seen).unwrap();
    assert_eq!(result["content"][0]["text"], HOSTILE);
}

#[test]
fn progress_is_shown_and_then_erased() {
    let sandbox = Sandbox::new();
    let progress = Step::Progress { by: 1, total: Some(4), message: Some(HOSTILE.into()) };
    let steps = [progress, Step::UntilFile(sandbox.join("go")), Step::text("done")];
    let server = Script::new().on(On::tool("pid"), steps).stdio();
    let mut terminal = Terminal::run(mcpmoor(&sandbox, &["call", &server.target(), "pid"]), 80);
    terminal.wait_for("25% benign");
    sandbox.write("go", "");
    let seen = terminal.finish();
    assert!(seen.contains("\x1b[2Kdone\n"), "{seen:?}");
}

#[test]
fn a_servers_form_is_asked_in_both_eras_and_refused_with_no_terminal() {
    let form = r#"params:={"message": "Who?\u001b[2J", "requestedSchema": {"type": "object", "required": ["name"],
        "properties": {"name": {"type": "string"}, "age": {"type": "integer"}, "size": {"enum": ["s", "l"], "default": "s"}}}}"#;
    let args = ["call", "s", "ask", "method=elicitation/create", form];
    for script in [Script::legacy(), Script::modern()] {
        let server = script.stdio();
        let sandbox = configured(json!({ "s": server.entry() }));
        let mut terminal = Terminal::run(mcpmoor(&sandbox, &args), 80);
        terminal.answer("Answer it?", "\n");
        terminal.answer("age (integer, optional):", "old\n");
        terminal.answer("give a whole number", "36\n");
        terminal.answer("name (text):", "Ada\n");
        terminal.answer("size (one of these) [s]:", "\n");
        let seen = terminal.finish();
        assert!(seen.contains("server `s` asks: Who?\n"), "{seen:?}");
        assert!(
            seen.contains(r#"{"action":"accept","content":{"age":36,"name":"Ada","size":"s"}}"#),
            "{seen:?}"
        );

        for (keys, action) in [("n\n", "decline"), ("\x04", "cancel")] {
            let mut terminal = Terminal::run(mcpmoor(&sandbox, &args), 80);
            terminal.answer("Answer it?", keys);
            assert!(terminal.finish().contains(&format!(r#"{{"action":"{action}"}}"#)));
        }
        let output = mcpmoor(&sandbox, &args).output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(said.contains("does not offer elicitation"), "{said}");
    }
}

#[test]
fn a_call_to_an_untrusted_server_is_sent_only_after_a_yes() {
    let server = Script::new().stdio();
    let mut entry = server.entry();
    entry["trust"] = "untrusted".into();
    let sandbox = configured(json!({ "s": entry }));
    for (keys, calls) in [("\n", 0), ("\x04", 0), ("y\n", 1)] {
        let mut terminal = Terminal::run(mcpmoor(&sandbox, &["call", "s", "echo", "text=hi"]), 80);
        terminal.wait_for(r#"Call `echo` on the untrusted server `s` with {"text":"hi"}?"#);
        terminal.answer("Allow it? [y/N]", keys);
        assert_eq!(terminal.finish().contains("was not approved"), calls == 0);
        assert_eq!(server.transcript().calls("echo").len(), calls);
    }
}

#[test]
fn an_interruption_is_in_doubt_only_once_the_call_is_approved() {
    let server = Script::new().on(On::tool("pid"), [Step::UntilCancelled]).stdio();
    let mut entry = server.entry();
    entry["trust"] = "untrusted".into();
    let sandbox = configured(json!({ "s": entry }));
    for (is_approved, delivery) in [(false, "not_sent"), (true, "unknown")] {
        let mut terminal = Terminal::run(mcpmoor(&sandbox, &["--json", "call", "s", "pid"]), 80);
        terminal.wait_for("Allow it? [y/N]");
        if is_approved {
            terminal.answer("Allow it?", "y\n");
            server.transcript().wait_for_blocking("tools/call");
        }
        kill_process(Pid::from_child(&terminal.child), Signal::INT).unwrap();
        let seen = terminal.finish();
        assert!(seen.contains(&format!(r#""delivery":"{delivery}""#)), "{seen}");
    }
}

#[test]
fn a_call_that_needs_a_login_shows_the_page_and_then_goes_on() {
    let gate = mcpmoor_testkit::oauth::Gate::new(Script::legacy());
    let sandbox = configured(json!({ "notes": { "url": gate.url() } }));
    let mut command = mcpmoor(&sandbox, &["call", "notes", "echo", "text=done-at-last"]);
    command.env("BROWSER", "true");
    let mut terminal = Terminal::run(command, 80);
    terminal.wait_for("URL here:");
    let seen = String::from_utf8_lossy(&terminal.seen).into_owned();
    let page = seen.split_whitespace().find(|word| word.starts_with("http")).unwrap();
    mcpmoor_testkit::oauth::browse_blocking(page, false);
    assert!(terminal.finish().contains("done-at-last\n"));
}
