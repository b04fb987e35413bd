//! `mcpmoor demo`
//!
//! Nothing is staged. The server is a child process, it is really killed, and whatever the library
//! then returns is what gets printed.

pub mod sample;

use std::time::{Duration, Instant};

use console::style;
use mcpmoor::{Client, Handlers, ServerConfig, ToolResult};
use serde_json::{Value, json};

use super::listing::tool_row;
use crate::context::{Context, current_exe};
use crate::failure::{Exit, Failure, Result};
use crate::output::{self, Spinner, Stream};

/// Lets a viewer keep up. There is no pause in a pipe.
const HEADING_PAUSE: Duration = Duration::from_millis(450);

/// The step of a slow tool at which its server is killed: past the middle.
const KILL_AT_STEP: f64 = 5.0;

const REAL_SERVER: &str = "'stdio:npx -y @modelcontextprotocol/server-everything'";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum DemoFault {
    None,
    Kill,
}

pub async fn run(context: &Context) -> Result<Exit> {
    output::print(format!("{}\n", style("Start a server and list its tools").bold())).await?;
    let started = Instant::now();
    let entry = ServerConfig::stdio(current_exe()?.to_string_lossy(), ["sample-server"]);
    let client = Context::ready(context.start_with("harbour", entry, Handlers::new())).await?;
    let tools = client.tools().await?;
    print_dimmed(&format!("`harbour` is {}, ready in {}", process(&client), since(started)))
        .await?;
    let rows: Vec<_> = tools.iter().map(tool_row).collect();
    output::print(output::table(&rows, output::width())).await?;

    heading("Call one").await?;
    call(&client, "quote", json!({ "metres": 12, "nights": 3 }), DemoFault::None).await?;

    heading("Kill the server in the middle of a payment").await?;
    call(&client, "book", json!({ "berth": "B7" }), DemoFault::Kill).await?;

    heading("Carry on: the next call restarts it").await?;
    call(&client, "quote", json!({ "metres": 12, "nights": 7 }), DemoFault::None).await?;

    heading("Kill it during a read-only call, which is safe to send again").await?;
    call(&client, "find_berth", json!({ "metres": 12 }), DemoFault::Kill).await?;

    heading("Now try a real server").await?;
    output::print(format!(
        "  mcpmoor tools {REAL_SERVER}\n  mcpmoor call {REAL_SERVER} \\\n      get-sum a=2 b=40\n"
    ))
    .await?;
    Ok(Exit::Success)
}

async fn call(client: &Client, tool: &str, arguments: Value, fault: DemoFault) -> Result<()> {
    let words = arguments.as_object().into_iter().flatten().map(|(key, value)| {
        format!(" {key}={}", value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    });
    let words: String = words.collect();
    output::print(format!("  {} {}{words}\n", style("→").dim(), style(tool).cyan())).await?;

    let started = Instant::now();
    let (outcome, killed) = send(client, tool, &arguments, fault).await;
    let took = since(started);
    if let Some(pid) = killed {
        output::print(format!("  {} killed process {pid}\n", style("✗").red())).await?;
    }
    match outcome {
        Ok(result) => {
            let (tick, took) = (style("✓").green(), style(format!("in {took}")).dim());
            output::print(format!("  {tick} {}  {took}\n", result.text())).await?;
            if result.server_restarted() {
                let how = if killed.is_some() { "sent again, to" } else { "answered by" };
                print_dimmed(&format!("{how} {}; the result notes the restart", process(client)))
                    .await?;
            }
            Ok(())
        }
        Err(error) if killed.is_some() => {
            let delivery = error.delivery().as_str();
            let text = Failure::from(error)
                .with_headline(format!("calling `{tool}` on server `{}` failed", client.name()))
                .render(Stream::Stdout);
            let lines = text.lines().filter(|line| !line.is_empty());
            output::print(lines.map(|line| format!("  {line}\n")).collect::<String>()).await?;
            print_dimmed(&format!(
                "delivery is `{delivery}`, and a payment is never resent on a guess"
            ))
            .await
        }
        Err(error) => Err(error.into()),
    }
}

/// Also gives the id of the process that was killed, if one was.
async fn send(
    client: &Client,
    tool: &str,
    arguments: &Value,
    fault: DemoFault,
) -> (mcpmoor::Result<ToolResult>, Option<u32>) {
    let spinner = Spinner::start(tool);
    let mut show = spinner.reporter();
    let (step_sender, mut steps) = tokio::sync::watch::channel(0.0);
    let call = client.call(tool, arguments).on_progress(move |progress| {
        step_sender.send_replace(progress.done);
        show(progress);
    });
    let killer = async {
        steps.wait_for(|step| fault == DemoFault::Kill && *step >= KILL_AT_STEP).await.ok()?;
        client.status().pid.filter(|pid| kill(*pid))
    };
    tokio::join!(call.into_future(), killer)
}

/// The id is that of our own child, which is not reaped while it is ready, so it cannot be stale.
#[cfg(unix)]
fn kill(pid: u32) -> bool {
    use rustix::process::{Pid, Signal, kill_process};
    let pid = i32::try_from(pid).ok().and_then(Pid::from_raw);
    pid.is_some_and(|pid| kill_process(pid, Signal::KILL).is_ok())
}

#[cfg(windows)]
fn kill(pid: u32) -> bool {
    let mut taskkill = std::process::Command::new("taskkill");
    taskkill.args(["/F", "/PID", &pid.to_string()]).output().is_ok_and(|run| run.status.success())
}

async fn heading(text: &str) -> Result<()> {
    if Stream::Stdout.is_terminal() {
        tokio::time::sleep(HEADING_PAUSE).await;
    }
    Ok(output::print(format!("\n{}\n", style(text).bold())).await?)
}

async fn print_dimmed(text: &str) -> Result<()> {
    Ok(output::print(format!("  {}\n", style(text).dim())).await?)
}

fn process(client: &Client) -> String {
    client.status().pid.map_or("a process".to_owned(), |pid| format!("process {pid}"))
}

fn since(start: Instant) -> String {
    format!("{:.1} ms", start.elapsed().as_secs_f64() * 1000.0)
}
