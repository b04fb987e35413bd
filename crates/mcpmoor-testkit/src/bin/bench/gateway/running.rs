//! A gateway's process, with files of its own, and what it costs.

use std::process::{Child, Stdio};
use std::time::Duration;

use mcpmoor_testkit::{CommandLine, Proc, Sandbox, binary};
use serde_json::json;

/// In the working directory. It names the echo server `echo`.
pub const CONFIG: &str = "servers.json";

/// Dropping it kills the gateway, and the echo server ends with its input.
pub struct Running {
    pub child: Child,
    _files: Sandbox,
}

impl Running {
    pub fn quietly(command: &CommandLine) -> Self {
        Self::start(command, Stdio::null())
    }

    pub fn piped(command: &CommandLine) -> Self {
        Self::start(command, Stdio::piped())
    }

    fn start(command: &CommandLine, stdout: Stdio) -> Self {
        let files = Sandbox::new();
        let echo = CommandLine::new(binary("echo-server")).entry();
        files.write(CONFIG, json!({ "mcpServers": { "echo": echo } }).to_string());
        let mut command = command.command();
        for variable in ["HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"] {
            command.env(variable, files.path());
        }
        // supergateway ends when its input does, so that stays open.
        files.apply(&mut command).stdin(Stdio::piped()).stdout(stdout);
        Self { child: command.spawn().expect("the gateway starts"), _files: files }
    }

    pub fn cpu(&self) -> Duration {
        self.processes().map(Proc::cpu).sum()
    }

    pub fn resident_mib(&self) -> f64 {
        self.processes().map(Proc::resident).sum::<f64>() / 1024.0
    }

    /// The gateway and all that it has started, but for the echo server.
    fn processes(&self) -> impl Iterator<Item = Proc> {
        let gateway = Proc(self.child.id());
        let mut helpers = gateway.descendants();
        helpers.retain(|process| !process.command_line().trim_end().ends_with("echo-server"));
        helpers.into_iter().chain([gateway])
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
