//! `mcpmoor daemon`

use std::process::Command;

use mcpmoor_daemon::DaemonStatus;
use serde_json::json;

use crate::context::{Context, current_exe};
use crate::failure::{Exit, Failure, Result};
use crate::output::{self, count};
use crate::signals::Signals;

#[derive(Debug, clap::Subcommand)]
pub enum DaemonCommand {
    /// Start it in the background, unless it is running
    Start {
        /// Let it go with its last server
        #[arg(long)]
        on_demand: bool,
    },
    /// Stop it and its servers
    Stop,
    /// Say whether it is running
    Status,
    /// Be the daemon, in the foreground, as under a service manager
    Run {
        /// Go with the last server
        #[arg(long)]
        on_demand: bool,
        /// Leave the terminal's session, and exit quietly if a daemon is already running
        #[arg(long, hide = true)]
        detach: bool,
    },
}

pub async fn run(action: DaemonCommand, context: &Context, signals: &mut Signals) -> Result<Exit> {
    let daemon = context.daemon()?;
    let status = match action {
        DaemonCommand::Run { on_demand, detach } => {
            #[cfg(unix)]
            if detach {
                let _ = rustix::process::setsid();
            }
            let has_run = daemon.run(on_demand, async { _ = signals.next().await }).await?;
            if has_run || detach {
                return Ok(Exit::Success);
            }
            return Err(Failure::unavailable("a daemon is running already")
                .with_hint("stop it first, with `mcpmoor daemon stop`"));
        }
        DaemonCommand::Start { on_demand } => {
            let flags = ["run", "--detach", "--on-demand"];
            let launch = launcher(&flags[..2 + usize::from(on_demand)])?;
            Some(context.interruptible(signals, daemon.start(on_demand, launch)).await?)
        }
        DaemonCommand::Stop => {
            let was_running = context.interruptible(signals, daemon.stop()).await?;
            match (context.json(), was_running) {
                (true, _) => {
                    output::print_json(&json!({ "running": false, "stopped": was_running })).await?
                }
                (false, true) => output::print("the daemon has stopped\n").await?,
                (false, false) => output::print("no daemon was running\n").await?,
            }
            return Ok(Exit::Success);
        }
        DaemonCommand::Status => context.interruptible(signals, daemon.status()).await?,
    };
    match context.json() {
        true => output::print_json(&document(status.as_ref())).await?,
        false => output::print(summary(status.as_ref()) + "\n").await?,
    }
    Ok(Exit::Success)
}

/// How `serve --shared` starts a daemon: by way of a command that exits, so that the daemon is not
/// among the descendants that a host may kill.
pub fn on_demand() -> Result<impl Fn() -> Command> {
    launcher(&["start", "--on-demand"])
}

/// The path is taken now: once an upgrade has replaced the file, Linux no longer gives it.
fn launcher<'a>(words: &'a [&str]) -> Result<impl Fn() -> Command + 'a> {
    let program = current_exe()?;
    Ok(move || {
        let mut command = Command::new(&program);
        command.arg("daemon").args(words);
        command
    })
}

pub fn document(status: Option<&DaemonStatus>) -> serde_json::Value {
    let Some(status) = status else { return json!({ "running": false }) };
    json!({
        "running": true,
        "pid": status.pid(),
        "uptime_seconds": status.uptime().as_secs(),
        "on_demand": status.is_on_demand(),
        "hosts": status.hosts(),
        "server_count": status.servers().len(),
    })
}

pub fn summary(status: Option<&DaemonStatus>) -> String {
    let Some(status) = status else { return "no daemon is running".to_owned() };
    let uptime = match status.uptime().as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m", seconds / 60),
        seconds => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
    };
    format!(
        "the daemon is running{}: pid {}, up {uptime}, {}, {}",
        if status.is_on_demand() { " on demand" } else { "" },
        status.pid(),
        count(status.servers().len(), "server"),
        count(status.hosts(), "host"),
    )
}
