//! One random story: a fleet is called, changed and harmed; its servers heal; it is shut down.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::task::{JoinSet, yield_now};
use tokio::time::{Instant, sleep, timeout};

use super::approval::{APPROVAL_TIMEOUT, Approvals, Approver};
use super::checks::{self, CheckResult, Outcome};
use super::fault::random_pause;
use super::platform::Sim;
use super::server::{Arguments, CHARGE, Era, FETCH, LOOK, Server, Start, Wire};
use super::{millis, secs};
use crate::{Config, Fleet, Protocol, ServerConfig};

pub(super) const TIMEOUT: Duration = secs(5);
pub(super) const MAX_TIMEOUT: Duration = secs(9);

/// The longest parking, then a probe of a server that may be busy, with room to spare.
const RECOVERY_TIMEOUT: Duration = secs(600);
const CLOSE_TIMEOUT: Duration = secs(15);

const KINDS: [(Wire, Era); 7] = [
    (Wire::Stdio, Era::Handshake),
    (Wire::Stdio, Era::Handshake),
    (Wire::Stdio, Era::Stateless),
    (Wire::Http, Era::Handshake),
    (Wire::Http, Era::Handshake),
    (Wire::Http, Era::Stateless),
    (Wire::Sse, Era::Handshake),
];

/// How a caller bounds its call.
#[derive(Debug, Clone, Copy)]
pub(super) enum CallerTimeout {
    /// By the entry's settings.
    Usual,
    Timeout(Duration),
    /// By dropping the future.
    Drop(Duration),
}

struct Scenario {
    sim: Arc<Sim>,
    random: Rng,
    fleet: Fleet,
    on_demand: bool,
    /// Every call needs approval.
    is_untrusted: bool,
    servers: Vec<Arc<Server>>,
    /// The entry of each server, while the fleet has it.
    entries: Vec<Option<ServerConfig>>,
    calls: usize,
    callers: JoinSet<Outcome>,
}

/// Plays a story on a runtime of its own, whose clock is paused.
pub(super) async fn play(sim: Arc<Sim>, seed: u64) -> Result<Vec<Outcome>, String> {
    let mut story = Scenario::new(sim, seed);
    for _ in 0..story.random.usize(3..10) {
        story.step();
        story.pause().await;
    }
    // The others are shut down in the thick of it.
    let mut outcomes = Vec::new();
    if story.random.u8(..4) > 0 {
        story.recover(&mut outcomes).await?;
    }
    story.shut_down(&mut outcomes).await?;
    checks::calls(&outcomes, &story.servers)?;
    Ok(outcomes)
}

impl Scenario {
    fn new(sim: Arc<Sim>, seed: u64) -> Self {
        let mut random = Rng::with_seed(!seed);
        let on_demand = random.u8(..10) == 0;
        let fleet = Fleet::start_with(Config::new(), &sim.host().on_demand(on_demand));
        let names = if random.u8(..5) == 0 { &["a", "b"][..] } else { &["a"] };
        let server = |name: &&str| {
            let (wire, era) = random.choice(KINDS).unwrap();
            let server = sim.server(name, wire, era);
            server.note(|| format!("is {wire:?}, {era:?}; on demand: {on_demand}"));
            server.state().stands = random.bool();
            server.state().chaos = random.u8(20..80);
            server.state().stopping = secs(random.choice([0, 0, 1, 4]).unwrap());
            server
        };
        let servers: Vec<_> = names.iter().map(server).collect();
        let (entries, callers) = (vec![None; servers.len()], JoinSet::new());
        let is_untrusted = random.u8(..4) == 0;
        let mut story = Self {
            sim,
            random,
            fleet,
            on_demand,
            is_untrusted,
            servers,
            entries,
            calls: 0,
            callers,
        };
        (0..names.len()).for_each(|index| story.add(index));
        story
    }

    fn step(&mut self) {
        let index = self.random.usize(..self.servers.len());
        let server = Arc::clone(&self.servers[index]);
        let note = |what: &str| server.note(|| what.to_owned());
        match self.random.u8(..26) {
            0 | 1 => {
                note("is killed");
                server.crash();
            }
            2 | 3 => {
                note("is frozen");
                server.freeze(random_pause(&mut self.random));
            }
            4 => {
                let slow = Start::Slow(secs(self.random.u64(1..8)));
                server.state().start =
                    self.random.choice([Start::Refused, Start::Missing, slow]).unwrap();
            }
            5 => self.sim.suspend(secs(3600)),
            6 => {
                note("is marked as dead");
                self.fleet.client(&server.name).inspect(|client| client.mark_dead());
            }
            7 => {
                server.state().more_tools += 1;
                server.announce_change();
            }
            8 => self.add(index),
            9 => {
                note("is removed");
                self.entries[index] = None;
                self.fleet.remove(&server.name);
            }
            10 => self.reload(index),
            _ => {
                let time = millis(self.random.u64(..7000));
                let usual = CallerTimeout::Usual;
                let caller_timeout =
                    [usual, usual, CallerTimeout::Timeout(time), CallerTimeout::Drop(time)];
                let caller_timeout = self.random.choice(caller_timeout).unwrap();
                let approver = Approver::random(&mut self.random);
                let call = self.call(index, caller_timeout, approver);
                self.callers.spawn(call);
            }
        }
    }

    /// Lets nothing happen, or a few tasks take a turn, or time pass.
    async fn pause(&mut self) {
        match self.random.u8(..8) {
            0 | 1 => {}
            2..=4 => {
                for _ in 0..self.random.u8(1..6) {
                    yield_now().await;
                }
            }
            5 | 6 => sleep(millis(self.random.u64(1..300))).await,
            _ => sleep(millis(self.random.u64(..12_000))).await,
        }
    }

    fn entry(&mut self, index: usize) -> ServerConfig {
        let (server, random) = (&self.servers[index], &mut self.random);
        let mut now_and_then = || (random.u8(..5) == 0).then(|| secs(random.u64(1..10)));
        let (idle, lifetime) = (now_and_then(), now_and_then());
        let stateless = server.era == Era::Stateless && random.bool();
        let entry = server
            .entry()
            .protocol(if stateless { Protocol::Stateless } else { Protocol::Auto })
            .connect_timeout(secs(random.u64(4..10)))
            .list_timeout(secs(4))
            .timeout(TIMEOUT)
            .max_timeout(MAX_TIMEOUT)
            .idle_timeout(idle)
            .max_lifetime(lifetime)
            .max_concurrent(random.choice([1, 2, 64]).unwrap())
            .trusted(!self.is_untrusted)
            .elicitation_timeout(APPROVAL_TIMEOUT)
            .repeatable([FETCH]);
        server.note(|| format!("gets the entry {entry:?}"));
        self.entries[index].insert(entry).clone()
    }

    fn add(&mut self, index: usize) {
        let entry = self.entry(index);
        self.fleet.add(&self.servers[index].name, entry);
    }

    fn reload(&mut self, changed: usize) {
        self.entry(changed);
        let mut config = Config::new();
        for (server, entry) in self.servers.iter().zip(&self.entries) {
            if let Some(entry) = entry {
                config.insert(&server.name, entry.clone());
            }
        }
        self.fleet.reload(config);
    }

    fn call(
        &mut self,
        server: usize,
        caller_timeout: CallerTimeout,
        approver: Approver,
    ) -> impl Future<Output = Outcome> + use<> {
        let tool = self.random.choice([CHARGE, CHARGE, CHARGE, LOOK, FETCH]).unwrap();
        let (call, rounds) = (self.calls, self.random.choice([0, 0, 1, 2]).unwrap());
        self.calls += 1;
        let name = format!("{}__{tool}", self.servers[server].name);
        let (mut pending, log) =
            (self.fleet.call(&name, Arguments { call, rounds }), self.sim.log.clone());
        let approver = self.is_untrusted.then_some(approver);
        let record = Arc::new(Mutex::new(Approvals::default()));
        if let Some(approver) = approver {
            pending = pending.handlers(approver.handlers(Arc::clone(&record)));
        }
        async move {
            log.note(|| format!("call {call} to {name} begins: {caller_timeout:?}, {approver:?}"));
            let began = Instant::now();
            let result = match caller_timeout {
                CallerTimeout::Usual => Some(pending.await),
                CallerTimeout::Timeout(time) => Some(pending.timeout(time).await),
                CallerTimeout::Drop(time) => timeout(time, pending).await.ok(),
            };
            let result = result.map(|result| result.map(|result| result.text()));
            log.note(|| format!("call {call} ends: {result:?}"));
            let approvals = approver.map(|_| *record.lock());
            Outcome { call, server, tool, caller_timeout, approvals, took: began.elapsed(), result }
        }
    }

    /// Every server heals, and must be used again, however its callers bound their calls.
    async fn recover(&mut self, outcomes: &mut Vec<Outcome>) -> CheckResult {
        self.sim.log.note(|| "the servers heal".to_owned());
        self.servers.iter().for_each(|server| server.heal());
        let healed = Instant::now();
        for index in 0..self.servers.len() {
            let Some(client) = self.fleet.client(&self.servers[index].name) else { continue };
            let caller_timeout = [
                CallerTimeout::Usual,
                CallerTimeout::Timeout(secs(2)),
                CallerTimeout::Drop(secs(2)),
            ];
            let (caller_timeout, mut pause) =
                (self.random.choice(caller_timeout).unwrap(), secs(10));
            loop {
                if self.on_demand {
                    client.reconnect();
                }
                let call = self.call(index, caller_timeout, Approver::Approves(Duration::ZERO));
                let outcome = timeout(RECOVERY_TIMEOUT, call).await;
                let outcome = outcomes.push_mut(outcome.map_err(|_| "a call never ended")?);
                if let Some(Ok(_)) = outcome.result {
                    break;
                } else if healed.elapsed() > RECOVERY_TIMEOUT {
                    return Err(format!("a healed server is not used again: {outcome:?}"));
                }
                sleep(pause).await;
                pause *= 3;
            }
        }
        Ok(())
    }

    async fn shut_down(&mut self, outcomes: &mut Vec<Outcome>) -> CheckResult {
        self.sim.log.note(|| "shutdown".to_owned());
        timeout(CLOSE_TIMEOUT, self.fleet.shutdown())
            .await
            .map_err(|_| "shutting down took too long")?;
        let callers = std::mem::take(&mut self.callers).join_all();
        outcomes.extend(timeout(millis(1), callers).await.map_err(|_| "a call outlived shutdown")?);
        checks::nothing_is_left(&self.servers).await
    }
}
