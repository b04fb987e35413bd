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
use crate::server::{self, Server};

/// Where a step's text starts: after its mark, its name and its time.
const MARGIN: usize = 32;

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
struct Finding {
    name: String,
    state: State,
    stages: Vec<Row>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum State {
    Ready,
    Failed,
    Disabled,
}

#[derive(Serialize)]
struct Row {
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
        (with(State::Ready), with(State::Failed), with(State::Disabled));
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
    Ok(if failed == 0 { Exit::Success } else { Exit::Answered })
}

async fn check(
    Server { name, entry }: Server,
    config: &Config,
    limit: Option<Duration>,
    context: &Context,
) -> Finding {
    let entry = match limit {
        Some(limit) => entry.map(|entry| entry.connect_timeout(limit).list_timeout(limit)),
        None => entry,
    };
    let checkup = Checkup::run(&name, entry, &context.host_for(&name)).await;
    let state = match (checkup.steps(), checkup.error()) {
        ([], _) => State::Disabled,
        (_, Some(_)) => State::Failed,
        (_, None) => State::Ready,
    };
    let row = |step: &CheckupStep| Row {
        stage: step.stage.as_str(),
        seconds: step.elapsed.map(|elapsed| elapsed.as_micros() as f64 / 1e6),
        detail: step.detail.clone(),
        warnings: step.oddities.clone(),
        error: step.error.clone().map(Failure::from),
    };
    let mut stages: Vec<_> = checkup.steps().iter().map(row).collect();
    if let Some(entry) = stages.first_mut() {
        entry.detail = config.definition(&name).map(origin);
        let warnings = config.warnings().iter().filter(|warning| warning.server() == Some(&name));
        entry.warnings.extend(warnings.map(|warning| warning.message().to_owned()));
    }
    Finding { name, state, stages }
}

impl Finding {
    fn render(&self) -> String {
        let state = match self.state {
            State::Ready => style("ready").green(),
            State::Failed => style("failed").red(),
            State::Disabled => style("switched off").dim(),
        };
        let name = Stream::Stdout.line(&self.name);
        let rows: String = self.stages.iter().map(Row::render).collect();
        format!("{}: {state}\n{rows}\n", style(name).bold())
    }
}

impl Row {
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
        let mut said: Vec<_> = self.detail.iter().chain(&self.warnings).cloned().collect();
        if let Some(failure) = &self.error {
            said.push(failure.message().to_owned());
            said.extend(failure.hint().map(|hint| format!("fix: {hint}")));
        }
        let said = said.join("\n");
        let said = Stream::Stdout.clean(&said).replace('\n', &format!("\n{:MARGIN$}", ""));
        format!("  {mark}  {name:13}  {time:>7}  {said}").trim_end().to_owned() + "\n"
    }
}
