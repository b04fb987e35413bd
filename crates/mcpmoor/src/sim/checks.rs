//! The promises, checked against the servers' own record of what ran.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::sleep;

use super::approval::Approvals;
use super::millis;
use super::scenario::{CallerTimeout, MAX_TIMEOUT, TIMEOUT};
use super::server::{CHARGE, Run, Server};
use crate::{Delivery, Result};

/// Timers fire on whole milliseconds.
const TICK: Duration = millis(1);

/// Far more than a story's faults and changes can account for.
const MAX_STARTS: usize = 60;

pub(super) type CheckResult = Result<(), String>;

/// What one caller saw.
#[derive(Debug)]
pub(super) struct Outcome {
    pub(super) call: usize,
    pub(super) server: usize,
    pub(super) tool: &'static str,
    pub(super) caller_timeout: CallerTimeout,
    /// `None` if the server is trusted.
    pub(super) approvals: Option<Approvals>,
    pub(super) took: Duration,
    /// `None` if the caller left.
    pub(super) result: Option<Result<String>>,
}

pub(super) fn calls(outcomes: &[Outcome], servers: &[Arc<Server>]) -> CheckResult {
    for (index, server) in servers.iter().enumerate() {
        let state = server.state();
        if let Some(complaint) = state.complaints.first() {
            return Err(format!("a message should not have been sent: {complaint}"));
        } else if state.starts.len() > MAX_STARTS {
            return Err(format!("a server was started {} times", state.starts.len()));
        }
        for outcome in outcomes {
            let runs: Vec<_> = state.runs.iter().filter(|run| run.call == outcome.call).collect();
            let broken = if outcome.server == index {
                broken_promise(outcome, &runs)
            } else {
                (!runs.is_empty()).then_some("a call ran on the wrong server")
            };
            if let Some(promise) = broken {
                return Err(format!("{promise}: {outcome:?}, with {runs:?}"));
            }
        }
    }
    Ok(())
}

fn broken_promise(outcome: &Outcome, runs: &[&Run]) -> Option<&'static str> {
    let asked = outcome.approvals.map_or(0, |approvals| approvals.asked);
    let is_unapproved = outcome.approvals.is_some_and(|approvals| !approvals.granted);
    let deadline = match outcome.caller_timeout {
        CallerTimeout::Timeout(time) => time,
        _ if asked > 0 || runs.iter().any(|run| run.prolonged) => MAX_TIMEOUT,
        CallerTimeout::Usual | CallerTimeout::Drop(_) => TIMEOUT,
    };
    let times = |round| runs.iter().filter(|run| run.round == round).count();
    Some(match &outcome.result {
        _ if outcome.took > deadline + TICK => "a call outlasted its deadline",
        _ if outcome.tool == CHARGE && times(0) > 1 => "a call that is not repeatable ran twice",
        _ if times(0) > 2 => "a repeatable call was resent more than once",
        _ if times(1) > 1 || times(2) > 1 => "a call started over after a round of input",
        _ if is_unapproved && !runs.is_empty() => "a call ran without approval",
        _ if asked > 1 => "a person was asked twice about one call",
        Some(Err(error)) if is_unapproved && error.delivery() != Delivery::NotSent => {
            "a call that was never approved was not reported as \"not sent\""
        }
        Some(Ok(text)) if *text != outcome.call.to_string() => "a reply reached the wrong caller",
        Some(Ok(_)) if runs.is_empty() => "a call succeeded without running",
        Some(Err(error)) if error.delivery() == Delivery::NotSent && !runs.is_empty() => {
            "\"not sent\" was said of a call that ran"
        }
        _ => return None,
    })
}

pub(super) async fn nothing_is_left(servers: &[Arc<Server>]) -> CheckResult {
    if let Some(server) = servers.iter().find(|server| server.state().open > 0) {
        return Err(format!("a process or connection of `{}` outlived shutdown", server.name));
    }
    // What remote servers are still working on is not the client's.
    servers.iter().for_each(|server| server.state().site.stop_work());
    sleep(TICK).await;
    match Handle::current().metrics().num_alive_tasks() {
        0 => Ok(()),
        tasks => Err(format!("{tasks} tasks outlived shutdown")),
    }
}
