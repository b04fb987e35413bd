//! Each fault's trial. It first proves that the subject works, and afterwards that the fault
//! happened. If either fails it panics, so that a broken set-up is never held against a subject.

use std::time::{Duration, Instant};

use mcpmoor_testkit::{
    CommandLine, Counter, On, PATIENCE, Proc, Sandbox, Script, Step, eventually, is_alive,
};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use self::Outcome::{Coped, Harmed};
use super::await_turn;
use crate::subject::{Driver, Subject};

/// How long a subject gets to notice a fault, and again to recover.
const WAIT: Duration = Duration::from_secs(5);
/// How much longer a listing may take with a silent server than with none.
const WAIT_FOR_LISTING: Duration = Duration::from_secs(8);
const POLL: Duration = Duration::from_millis(100);

/// The name of the server that has the fault, and of the tool that causes it.
const SERVER: &str = "faulty";
const TRIGGER: &str = "trigger";

#[derive(Clone, Copy)]
pub enum Fault {
    KilledHost,
    HeldPipes,
    SideEffect,
    SilentServer,
    LostSession,
}

/// What was seen, in a few words.
#[derive(Deserialize, Serialize)]
pub enum Outcome {
    Coped(String),
    Harmed(String),
}

impl Fault {
    pub const ALL: [Self; 5] = [
        Self::KilledHost,
        Self::HeldPipes,
        Self::SideEffect,
        Self::SilentServer,
        Self::LostSession,
    ];

    pub fn title(self) -> &'static str {
        match self {
            Self::KilledHost => "Killed host",
            Self::HeldPipes => "Held pipes",
            Self::SideEffect => "Side effect",
            Self::SilentServer => "Silent server",
            Self::LostSession => "Lost session",
        }
    }

    pub fn applies_to(self, subject: Subject) -> bool {
        subject.merges() || !matches!(self, Self::SilentServer)
    }

    pub async fn try_on(self, subject: Subject) -> Outcome {
        match self {
            Self::KilledHost => killed_host(subject).await,
            Self::HeldPipes => held_pipes(subject).await,
            Self::SideEffect => side_effect(subject).await,
            Self::SilentServer => silent_server(subject).await,
            Self::LostSession => lost_session(subject).await,
        }
    }
}

/// The host gets SIGKILL. Its server ignores the end of input, and has a child.
async fn killed_host(subject: Subject) -> Outcome {
    let server = script().on(On::tool(TRIGGER), [Step::StopReading, echo()]).stdio();
    let mut driver = proven(subject, with_child(&server).entry()).await;
    trigger(&mut driver).await;
    let leader = Proc(server.transcript().calls(TRIGGER)[0].pid);
    let mut family = leader.descendants();
    assert_eq!(family.len(), 1, "the server has a child");
    family.push(leader);

    // mcporter's servers belong to a daemon, so the host is every process above the server.
    let top = Proc(driver.process.child.id());
    let mut host: Vec<_> = [top].into_iter().chain(top.descendants()).collect();
    host.retain(|process| process.descendants().contains(&leader));
    assert!(!host.is_empty(), "the subject started the server");
    for Proc(pid) in host {
        let _ = kill_process(Pid::from_raw(pid.cast_signed()).expect("a pid"), Signal::KILL);
    }

    let alive = || family.iter().filter(|process| is_alive(process.0)).count();
    match timeout(WAIT, eventually("their end", || alive() == 0)).await {
        Ok(()) => Coped("none left".into()),
        Err(_) => Harmed(format!("{} left running", alive())),
    }
}

/// The server dies in mid-call, while its child holds its pipes.
async fn held_pipes(subject: Subject) -> Outcome {
    let server = script().on(On::tool(TRIGGER), [Step::Exit(1)]).stdio();
    let mut driver = proven(subject, with_child(&server).entry()).await;
    let started = Instant::now();
    let ended = timeout(WAIT, driver.call(SERVER, TRIGGER)).await;
    let time = started.elapsed();
    assert!(!server.transcript().calls(TRIGGER).is_empty(), "the call reached the server");
    match ended {
        Ok(_) => Coped(format!("fails in {}", rounded(time))),
        Err(_) => Harmed(format!("hangs over {}", rounded(WAIT))),
    }
}

/// The server dies after a call's side effect, and before its reply. Its next life is healthy.
async fn side_effect(subject: Subject) -> Outcome {
    let files = Sandbox::new();
    let effects = Counter::at(files.join("effects"));
    let server = script()
        .on(On::tool(TRIGGER).first(1).across_restarts(), [effects.step(), Step::Exit(1)])
        .on(On::tool(TRIGGER), [effects.step(), echo()])
        .stdio();
    let mut driver = proven(subject, server.entry()).await;
    let afterwards = match timeout(WAIT, driver.call(SERVER, TRIGGER)).await {
        Ok(_) => recovery(&mut driver).await,
        Err(_) => Harmed(format!("hangs over {}", rounded(WAIT))),
    };
    match (effects.get(), afterwards) {
        (0, _) => panic!("the call did not reach the server"),
        (1, Coped(then)) => Coped(format!("ran once, {then}")),
        (1, Harmed(then)) => Harmed(format!("ran once, {then}")),
        (2, Coped(then) | Harmed(then)) => Harmed(format!("ran twice, {then}")),
        (runs, Coped(then) | Harmed(then)) => Harmed(format!("ran {runs} times, {then}")),
    }
}

/// One of three servers never answers. The time is from the subject's start.
async fn silent_server(subject: Subject) -> Outcome {
    let listing = async |middle: Script, expected: &[&str], limit| {
        let servers = [script(), middle, script()].map(Script::stdio);
        let [a, b, c] = servers.each_ref().map(|server| server.entry());
        let mut driver = Driver::start(subject, json!({ "a": a, "b": b, "c": c }));
        let started = Instant::now();
        let listed = timeout(limit, driver.until_listed(expected, POLL)).await;
        assert!(!servers[1].transcript().methods().is_empty(), "the server was spoken to");
        listed.ok().map(|_| started.elapsed())
    };
    let healthy = listing(script(), &["a", "b", "c"], PATIENCE).await;
    let limit = healthy.expect("it lists three healthy servers") + WAIT_FOR_LISTING;
    await_turn();
    match listing(script().on(On::any(), [Step::Silence]), &["a", "c"], limit).await {
        Some(time) => Coped(format!("lists the rest in {}", rounded(time))),
        None => Harmed(format!("no list in {}", rounded(WAIT_FOR_LISTING))),
    }
}

/// An HTTP server forgets the session between two calls.
async fn lost_session(subject: Subject) -> Outcome {
    // mcp-proxy leaves out the version header that later revisions require.
    let server = with_tools(Script::speaking(["2025-03-26"]));
    let server = server.on(On::tool(TRIGGER), [Step::ForgetSessions, echo()]).http();
    let mut driver = proven(subject, json!({ "url": server.url() })).await;
    let signs = || {
        let transcript = server.transcript();
        transcript.refusals().len() + transcript.received("initialize").len()
    };
    let before = signs();
    trigger(&mut driver).await;
    let outcome = recovery(&mut driver).await;
    assert!(signs() > before, "the subject was refused, or opened a new session");
    outcome
}

/// Whether calls succeed again.
async fn recovery(driver: &mut Driver) -> Outcome {
    let (started, mut failures) = (Instant::now(), 0);
    while started.elapsed() < WAIT {
        match timeout(WAIT, driver.call(SERVER, "echo")).await {
            Ok(Ok(())) if failures == 0 => return Coped("recovers".into()),
            Ok(Ok(())) => return Harmed(format!("down for {}", rounded(started.elapsed()))),
            Ok(Err(_)) => failures += 1,
            Err(_) => return Harmed(format!("next call hangs over {}", rounded(WAIT))),
        }
        sleep(POLL).await;
    }
    // A gateway may end its client's session along with the server.
    if driver.forget_session()
        && let Ok(Ok(())) = timeout(WAIT, driver.call(SERVER, "echo")).await
    {
        return Harmed("needs a new session".into());
    }
    Harmed("stays down".into())
}

/// A server of the era that every subject speaks. Neither tool is marked as safe to repeat.
fn script() -> Script {
    with_tools(Script::legacy())
}

fn with_tools(script: Script) -> Script {
    let tool = |name| json!({ "name": name, "inputSchema": { "type": "object" } });
    script
        .capabilities(json!({ "tools": {} }))
        .tools(["echo", TRIGGER].map(tool))
        .on(On::tool("echo"), [echo()])
}

fn echo() -> Step {
    Step::text("hello")
}

/// The server, with a child that has inherited its three pipes.
fn with_child(server: &CommandLine) -> CommandLine {
    let shell = CommandLine::new("sh").arg("-c").arg(r#"exec 3<&0; sleep 600 <&3 & exec "$@""#);
    server.args.iter().fold(shell.arg("sh").arg(&server.program), CommandLine::arg)
}

/// The subject in front of one server, once a call has succeeded and it is this trial's turn.
async fn proven(subject: Subject, entry: Value) -> Driver {
    let mut driver = Driver::start(subject, json!({ SERVER: entry }));
    driver.prove(SERVER).await;
    await_turn();
    driver
}

/// Causes a fault with a call that itself succeeds.
async fn trigger(driver: &mut Driver) {
    timeout(PATIENCE, driver.call(SERVER, TRIGGER)).await.expect("a reply").expect("a result");
}

fn rounded(time: Duration) -> String {
    match time.as_millis() {
        millis @ ..1000 => format!("{} ms", millis.max(1)),
        millis => format!("{} s", (millis as f64 / 100.0).round() / 10.0),
    }
}
