//! A sandbox with servers written in `sh`, a host to run them, and ways to see what is left.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use mcpmoor_testkit::{
    On, Sandbox, Script, StdioServer, Step, binary, eventually_blocking, is_alive,
};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::{Value, json};

/// Serves, and then outlasts both the end of its input and SIGTERM.
pub const STUBBORN: &str = "trap '' TERM; serve; exec sleep 600";

/// Starts a stubborn server as its child, forwards no signal, and itself dies of SIGTERM.
pub const WRAPPER: &str = "(trap '' TERM; serve; exec sleep 600); exit";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Host {
    Binary,
    Library,
}

/// Everything that runs in its directory is its own, and is killed when it is dropped.
pub struct Rig {
    pub files: Sandbox,
    pub server: StdioServer,
    host: Host,
}

impl Rig {
    pub fn new(host: Host) -> Self {
        Self::with_script(host, Script::new())
    }

    pub fn with_script(host: Host, script: Script) -> Self {
        let server = script.on(On::tool("echo").params(hold()), [Step::Silence]).stdio();
        Self { files: Sandbox::new(), server, host }
    }

    /// A rig whose one server, `s`, is this shell script.
    pub fn running(host: Host, script: &str) -> Self {
        let rig = Self::new(host);
        rig.configure(rig.shell(script));
        rig
    }

    /// A shell script in which `serve` runs the scripted server until its input ends.
    pub fn script(&self, body: &str) -> String {
        let server = self.server.target();
        format!("serve() {{ {}; }}\n{body}\n", server.trim_start_matches("stdio:"))
    }

    /// The entry for such a script.
    pub fn shell(&self, body: &str) -> Value {
        json!({ "command": "/bin/sh", "args": ["-c", self.script(body)] })
    }

    /// Writes such a script as a program.
    pub fn program(&self, path: &str, body: &str) -> PathBuf {
        self.executable(path, &format!("#!/bin/sh\n{}", self.script(body)))
    }

    pub fn executable(&self, path: &str, text: &str) -> PathBuf {
        let path = self.files.write(path, text);
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path
    }

    /// Makes this entry the server `s`.
    pub fn configure(&self, entry: Value) {
        self.configure_all([("s".to_owned(), entry)]);
    }

    pub fn configure_all(&self, entries: impl IntoIterator<Item = (String, Value)>) {
        let servers: serde_json::Map<_, _> = entries.into_iter().collect();
        self.files.write("servers.json", json!({ "mcpServers": servers }).to_string());
    }

    fn command(&self, program: impl AsRef<Path>, args: &[&str]) -> Command {
        let mut command = self.files.command(program.as_ref());
        command.args(args).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// The library host, taking these steps.
    pub fn library(&self, steps: &[&str]) -> Command {
        self.command(binary("library-host"), &[&["servers.json"], steps].concat())
    }

    fn binary(&self, args: &[&str]) -> Command {
        self.command(env!("CARGO_BIN_EXE_mcpmoor"), &[&["--config", "servers.json"], args].concat())
    }

    /// A host that calls one tool of `s`, stops the server and exits.
    pub fn call(&self, tool: &str, arguments: &Value) -> Command {
        match self.host {
            Host::Binary => self.binary(&["call", "s", tool, "--args", &arguments.to_string()]),
            Host::Library => self.library(&[&format!("call s {tool} {arguments}"), "close"]),
        }
    }

    /// A host that asks `s` to echo `hi`.
    pub fn greet(&self) -> Command {
        self.call("echo", &json!({ "text": "hi" }))
    }

    /// A host that starts all servers, stops them and exits.
    pub fn list_all(&self) -> Command {
        match self.host {
            Host::Binary => self.binary(&["tools"]),
            Host::Library => self.library(&["fleet"]),
        }
    }

    /// A host that makes a call that is never answered.
    pub fn holding(&self) -> Command {
        self.call("echo", &hold()["arguments"])
    }

    /// Starts such a host, and returns once the server has the call.
    pub fn hold(&self) -> Running {
        let before = self.server.transcript().calls("echo").len();
        let host = Running::start(&mut self.holding());
        eventually_blocking("the call", || self.server.transcript().calls("echo").len() > before);
        host
    }

    /// The living processes that run in the sandbox, hosts included.
    pub fn processes(&self) -> Vec<u32> {
        let here = self.files.path().canonicalize().unwrap();
        let inside = |pid: &u32| {
            fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|cwd| cwd.starts_with(&here))
        };
        everyone().filter(inside).collect()
    }

    #[track_caller]
    pub fn wait_until_empty(&self) {
        eventually_blocking("every process to end", || self.processes().is_empty());
    }

    /// A file's lines; none if it does not exist.
    pub fn lines(&self, path: &str) -> Vec<String> {
        let text = fs::read_to_string(self.files.join(path)).unwrap_or_default();
        text.lines().map(str::to_owned).collect()
    }

    /// The process id that a script wrote to a file.
    pub fn pid_in(&self, path: &str) -> u32 {
        eventually_blocking(path, || !self.lines(path).is_empty());
        self.lines(path)[0].parse().unwrap()
    }

    /// The files in one of the host's own directories.
    pub fn stored(&self, directory: &str) -> Vec<PathBuf> {
        let entries = self.files.home().join(directory).read_dir().into_iter().flatten();
        entries.map(|entry| entry.unwrap().path()).collect()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        for process in self.processes() {
            let _ = kill_process(pid(process), Signal::KILL);
        }
    }
}

fn hold() -> Value {
    json!({ "arguments": { "text": "hold" } })
}

/// A host in the background.
pub struct Running(pub Child);

impl Running {
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }

    /// Signals the host's whole process group, as a terminal or a supervisor does, and reaps it.
    pub fn end_with(mut self, signal: Signal) {
        kill_process_group(pid(self.0.id()), signal).unwrap();
        eventually_blocking("the host to end", || self.0.try_wait().unwrap().is_some());
    }

    /// Zombies included.
    pub fn children(&self) -> Vec<u32> {
        let parent = format!("\nPPid:\t{}\n", self.0.id());
        everyone().filter(|&pid| about(pid, "status").contains(&parent)).collect()
    }

    pub fn guardians(&self) -> Vec<u32> {
        let guards = |pid: &u32| about(*pid, "cmdline").contains("mcpmoor-guardian");
        self.children().into_iter().filter(guards).collect()
    }

    /// Waits for a guardian other than `old`.
    pub fn guardian_after(&self, old: Option<u32>) -> u32 {
        let mut found = None;
        eventually_blocking("a guardian", || {
            found = self.guardians().into_iter().find(|&pid| Some(pid) != old);
            found.is_some()
        });
        found.unwrap()
    }

    pub fn suspend(&self) {
        signal(self.0.id(), Signal::STOP);
        eventually_blocking("the host to stop", || {
            let threads = fs::read_dir(format!("/proc/{}/task", self.0.id())).unwrap().flatten();
            let mut states = threads.flat_map(|it| fs::read_to_string(it.path().join("status")));
            states.all(|status| status.contains("State:\tT"))
        });
    }

    /// Kills host and guardian so that neither can act on the other's death.
    pub fn end_with_its_guardian(self) {
        let guardian = self.guardian_after(None);
        self.suspend();
        signal(guardian, Signal::KILL);
        eventually_blocking("the guardian to die", || !is_alive(guardian));
        self.end_with(Signal::KILL);
    }

    /// Waits for the library host to reach its next `pause`, and returns what it printed before.
    pub fn until_paused(&mut self) -> String {
        let stdout = self.0.stdout.as_mut().unwrap();
        let mut printed = Vec::new();
        while !printed.ends_with(b"paused\n") {
            let mut byte = [0];
            if std::io::Read::read_exact(stdout, &mut byte).is_err() {
                panic!("{}", std::io::read_to_string(self.0.stderr.take().unwrap()).unwrap());
            }
            printed.extend(byte);
        }
        String::from_utf8(printed).unwrap().trim_end_matches("paused\n").to_owned()
    }

    pub fn resume(&mut self) {
        std::io::Write::write_all(self.0.stdin.as_mut().unwrap(), b"\n").unwrap();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Runs a host that must succeed, and returns its stdout.
#[track_caller]
pub fn succeeds(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{status}: {}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap().trim_end().to_owned()
}

/// Runs a host that must fail with this status, and returns its stderr.
#[track_caller]
pub fn fails(command: &mut Command, code: i32) -> String {
    let Output { status, stderr, .. } = command.output().unwrap();
    let stderr = String::from_utf8(stderr).unwrap();
    assert_eq!(status.code(), Some(code), "{stderr}");
    stderr
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no `{part}` in: {text}");
    }
}

pub fn signal(process: u32, signal: Signal) {
    kill_process(pid(process), signal).unwrap();
}

/// One of a process's files under `/proc`; empty if it is gone.
pub fn about(pid: u32, file: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default()).into()
}

pub fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

pub fn pid(process: u32) -> Pid {
    Pid::from_raw(process.try_into().unwrap()).unwrap()
}

fn everyone() -> impl Iterator<Item = u32> {
    fs::read_dir("/proc").unwrap().flatten().filter_map(|it| it.file_name().to_str()?.parse().ok())
}
