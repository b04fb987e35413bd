//! `mcpmoor status`
//!
//! It only looks: no server is started or contacted.

mod memory;
mod table;
mod watch;

use mcpmoor::{Config, State};
use mcpmoor_daemon::{Daemon, DaemonStatus, SharedServer};
use serde::Serialize;

use super::daemon;
use crate::context::Context;
use crate::failure::{Exit, Failure, Result};
use crate::output::{self, Stream};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Keep it up to date, with each server's log and a key to restart it
    #[arg(short, long)]
    watch: bool,
}

/// One server. Fields that are not known are left out of the JSON.
#[derive(Debug, Default, Serialize)]
pub struct Line {
    name: String,
    state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none", flatten)]
    figures: Option<Figures>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Failure>,
    /// The error's first line.
    #[serde(skip)]
    cause: String,
}

/// What is known of a server that the daemon has.
#[derive(Debug, Default, Serialize)]
struct Figures {
    id: u64,
    clients: usize,
    transport: Option<&'static str>,
    revision: Option<&'static str>,
    tools: usize,
    pid: Option<u32>,
    restarts: u64,
    calls: u64,
    failures: u64,
    refused_requests: u64,
    latency_ms: Option<f64>,
    memory_bytes: Option<u64>,
    next_attempt_seconds: Option<f64>,
}

impl Line {
    pub fn running(server: &SharedServer) -> Self {
        let status = server.status();
        let figures = Figures {
            id: server.id(),
            clients: server.clients(),
            transport: status.transport.map(|transport| transport.as_str()),
            revision: status.info.as_ref().map(|info| info.revision().as_str()),
            tools: status.tools,
            pid: status.pid,
            restarts: status.restarts,
            calls: status.calls,
            failures: status.failures,
            refused_requests: status.refused_requests,
            latency_ms: status.latency.map(|mean| mean.as_micros() as f64 / 1000.0),
            memory_bytes: None,
            next_attempt_seconds: status.next_attempt.map(|wait| wait.as_secs_f64().ceil()),
        };
        Self {
            figures: Some(figures),
            ..Self::new(&status.name, status.state, status.last_error.clone())
        }
    }

    fn configured(name: &str, config: &Config) -> Option<Self> {
        Some(match config.get(name)? {
            Ok(entry) if entry.is_enabled() => Self::new(name, State::Idle, None),
            Ok(_) => Self::new(name, State::Disabled, None),
            Err(error) => Self::new(name, State::Parked, Some(error)),
        })
    }

    fn new(name: &str, state: State, error: Option<mcpmoor::Error>) -> Self {
        let cause = error.as_ref().map(|error| error.message().to_owned()).unwrap_or_default();
        let error = error.map(Failure::from);
        Self { name: name.to_owned(), state: state.as_str(), figures: None, error, cause }
    }

    fn id(&self) -> Option<u64> {
        self.figures.as_ref().map(|figures| figures.id)
    }
}

struct Picture {
    daemon: Option<DaemonStatus>,
    /// The daemon's servers by name, and then the other configured ones.
    lines: Vec<Line>,
}

impl Picture {
    async fn take(daemon: &Daemon, config: &Config) -> Result<Self> {
        let daemon = daemon.status().await?;
        let running = daemon.iter().flat_map(DaemonStatus::servers);
        let mut lines: Vec<_> = running.map(|server| Line::running(&server)).collect();
        lines.sort_by(|a, b| a.name.cmp(&b.name));
        let groups = if lines.is_empty() { Default::default() } else { memory::by_group() };
        for figures in lines.iter_mut().filter_map(|line| line.figures.as_mut()) {
            figures.memory_bytes = figures.pid.and_then(|leader| groups.get(&leader).copied());
        }
        let others = config.names().filter(|name| lines.iter().all(|line| line.name != *name));
        let others: Vec<_> = others.filter_map(|name| Line::configured(name, config)).collect();
        lines.extend(others);
        Ok(Self { daemon, lines })
    }
}

pub async fn run(Args { watch }: Args, context: &Context) -> Result<Exit> {
    if watch && (context.json() || !Stream::Stdout.is_terminal()) {
        let lack = if context.json() { "prints no JSON" } else { "stdout is not one" };
        return Err(Failure::usage(format!("`--watch` draws on a terminal, and {lack}"))
            .with_hint("in a script, run `mcpmoor status --json` again and again"));
    }
    let daemon = context.daemon()?;
    let config = match context.config().await {
        Ok(config) => config,
        // What is running matters most when something is broken.
        Err(failure) if daemon.status().await?.is_some() => {
            failure.with_headline("could not read the configuration").report(false);
            Config::new()
        }
        Err(failure) => return Err(failure),
    };
    if watch {
        return watch::run(&daemon, &config, context.host()).await;
    }
    let picture = Picture::take(&daemon, &config).await?;
    if context.json() {
        let mut document = daemon::document(picture.daemon.as_ref());
        document["servers"] = serde_json::json!(picture.lines);
        output::print_json(&document).await?;
        return Ok(Exit::Success);
    }
    let mut text = daemon::summary(picture.daemon.as_ref()) + "\n";
    if !picture.lines.is_empty() {
        let width = Stream::Stdout.is_terminal().then(output::width);
        text += &format!("\n{}\n", table::rows(&picture.lines, width).join("\n"));
    }
    for failure in picture.lines.iter().filter_map(|line| line.error.as_ref()) {
        text += &format!("\n{}\n", failure.render(Stream::Stdout));
    }
    output::print(text).await?;
    Ok(Exit::Success)
}
