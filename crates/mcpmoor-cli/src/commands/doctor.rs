//! `mcpmoor doctor`

use std::time::Duration;

use console::style;
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use mcpmoor::{Checkup, CheckupStep, Config, ConnectStage};
use serde::Serialize;

use super::setup::show::origin;
use crate::context::Context;
use crate::failure::{Exit, Failure, Result};
use crate::output::{self, Spinner, Stream, count};
use crate::server::{self, SelectedServer};

/// Where a step's text starts: after its mark, its name and its time.
const DETAIL_COLUMN: usize = 32;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Check only these
    #[arg(value_name = "SERVER")]
    servers: Vec<String>,

    /// Wait this long at each stage, in place of each server's own limits
    #[arg(long, value_name = "SECONDS", value_parser = crate::deadline::parse)]
    timeout: Option<Duration>,
}

#[derive(Serialize)]
struct ServerCheck {
    name: String,
    state: CheckState,
    stages: Vec<StageReport>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum CheckState {
    Ready,
    Failed,
    Disabled,
}

#[derive(Serialize)]
struct StageReport {
    stage: &'static str,
    seconds: Option<f64>,
    detail: Option<String>,
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Failure>,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit> {
    let config = context.config_for(&args.servers).await?;
    output::warn_all(config.warnings().iter().filter(|warning| warning.server().is_none()));
    let servers = server::select(&args.servers, &config)?;
    context.ask_for_inputs(&servers, &config).await;

    let total = servers.len();
    let mut checks: FuturesOrdered<_> =
        servers.into_iter().map(|server| check(server, &config, args.timeout, context)).collect();
    let mut findings = Vec::new();
    while let Some(finding) = {
        let _spinner =
            Spinner::start(&format!("checking {}", count(total - findings.len(), "server")));
        checks.next().await
    } {
        if !context.json() {
            output::print(finding.render()).await?;
        }
        findings.push(finding);
    }

    let with = |state| findings.iter().filter(|finding| finding.state == state).count();
    let (ready, failed, disabled) =
        (with(CheckState::Ready), with(CheckState::Failed), with(CheckState::Disabled));
    if context.json() {
        output::print_json(&output::keyed("servers", findings)).await?;
    } else if total == 0 {
        output::note("no servers are configured");
        output::hint(
            "`mcpmoor import` takes them from your other hosts, and `mcpmoor add` adds one",
        );
    } else {
        let others =
            [(failed, "failed"), (disabled, "switched off")].into_iter().filter(|(n, _)| *n > 0);
        let others: String = others.map(|(number, what)| format!(", {number} {what}")).collect();
        output::print(format!("{}: {ready} ready{others}\n", count(total, "server"))).await?;
    }
    Ok(if failed == 0 { Exit::Success } else { Exit::Failed })
}

async fn check(
    SelectedServer { name, entry }: SelectedServer,
    config: &Config,
    limit: Option<Duration>,
    context: &Context,
) -> ServerCheck {
    let entry = match limit {
        Some(limit) => entry.map(|entry| entry.connect_timeout(limit).list_timeout(limit)),
        None => entry,
    };
    let checkup = Checkup::run(&name, entry, &context.host_for(&name)).await;
    let state = match (checkup.steps(), checkup.error()) {
        ([], _) => CheckState::Disabled,
        (_, Some(_)) => CheckState::Failed,
        (_, None) => CheckState::Ready,
    };
    let row = |step: &CheckupStep| StageReport {
        stage: step.stage.as_str(),
        seconds: step.elapsed.map(|elapsed| elapsed.as_micros() as f64 / 1e6),
        detail: step.detail.clone(),
        warnings: step.warnings.clone(),
        error: step.error.clone().map(Failure::from),
    };
    let mut stages: Vec<_> = checkup.steps().iter().map(row).collect();
    if let Some(entry) = stages.first_mut() {
        entry.detail = config.definition(&name).map(origin);
        let warnings = config.warnings().iter().filter(|warning| warning.server() == Some(&name));
        entry.warnings.extend(warnings.map(|warning| warning.message().to_owned()));
    }
    ServerCheck { name, state, stages }
}

impl ServerCheck {
    fn render(&self) -> String {
        let state = match self.state {
            CheckState::Ready => style("ready").green(),
            CheckState::Failed => style("failed").red(),
            CheckState::Disabled => style("switched off").dim(),
        };
        let name = Stream::Stdout.line(&self.name);
        let rows: String = self.stages.iter().map(StageReport::render).collect();
        format!("{}: {state}\n{rows}\n", style(name).bold())
    }
}

impl StageReport {
    fn render(&self) -> String {
        let mark = match (&self.error, self.warnings.is_empty()) {
            (Some(_), _) => style("FAIL").red().bold(),
            (None, false) => style("warn").yellow(),
            (None, true) => style("ok  ").green(),
        };
        let name =
            if self.stage == ConnectStage::Tls.as_str() { "TLS and proxy" } else { self.stage };
        let time = self.seconds.map_or_else(String::new, |seconds| match seconds {
            ..1.0 => format!("{:.0} ms", seconds * 1000.0),
            _ => format!("{seconds:.1} s"),
        });
        let mut details: Vec<_> = self.detail.iter().chain(&self.warnings).cloned().collect();
        if let Some(failure) = &self.error {
            details.push(failure.message().to_owned());
            details.extend(failure.hint().map(|hint| format!("fix: {hint}")));
        }
        let details = details.join("\n");
        let details =
            Stream::Stdout.clean(&details).replace('\n', &format!("\n{:DETAIL_COLUMN$}", ""));
        format!("  {mark}  {name:13}  {time:>7}  {details}").trim_end().to_owned() + "\n"
    }
}
