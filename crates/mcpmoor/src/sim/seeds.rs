//! Plays many seeds. `MCPMOOR_SIM_SEED` is the first, and `MCPMOOR_SIM_COUNT` says how many.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::checks::Outcome;
use super::platform::Sim;
use super::scenario;
use crate::ErrorKind;

const DEFAULT_COUNT: u64 = 1000;

/// Enough to tell one fault from many.
const MAX_FAILURES: usize = 10;

/// Returns what the callers saw, and the timeline if it is `logged`.
fn play(seed: u64, logged: bool) -> (Result<Vec<Outcome>, String>, String) {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build().unwrap();
    let sim = runtime.block_on(async { Sim::new(seed, logged) });
    let story = AssertUnwindSafe(|| runtime.block_on(scenario::play(sim.clone(), seed)));
    (catch_unwind(story).unwrap_or_else(|_| Err("a panic".to_owned())), sim.log.text())
}

/// The runtime swallows the panic of a task, so they are counted as they happen.
mod panics {
    use std::cell::Cell;
    use std::panic::{set_hook, take_hook};

    thread_local!(pub(super) static SEEN: Cell<bool> = const { Cell::new(false) });

    pub(super) fn watch() {
        let usual = take_hook();
        set_hook(Box::new(move |panic| {
            SEEN.set(true);
            usual(panic);
        }));
    }
}

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} is not a whole number")))
}

fn ending(outcome: &Outcome) -> &'static str {
    match &outcome.result {
        None => "dropped",
        Some(Ok(_)) => "succeeded",
        Some(Err(error)) if error.kind() == ErrorKind::ApprovalNeeded => "not_approved",
        Some(Err(error)) => error.delivery().as_str(),
    }
}

#[test]
#[expect(clippy::print_stderr, reason = "the tally is for whoever runs many seeds")]
fn every_story_keeps_the_promises() {
    let chosen = setting("MCPMOOR_SIM_SEED");
    let first = chosen.unwrap_or(0);
    let count = setting("MCPMOOR_SIM_COUNT").unwrap_or(chosen.map_or(DEFAULT_COUNT, |_| 1));
    let (mut tally, mut failures) = (BTreeMap::<_, u64>::new(), Vec::new());
    panics::watch();
    for seed in first..first + count {
        match (play(seed, false).0, panics::SEEN.take()) {
            (_, true) => failures.push((seed, "something panicked".to_owned())),
            (Err(why), _) => failures.push((seed, why)),
            (Ok(calls), _) => {
                calls.iter().for_each(|it| *tally.entry(ending(it)).or_default() += 1)
            }
        }
        if failures.len() == MAX_FAILURES {
            break;
        }
    }
    if let Some(&(seed, _)) = failures.first() {
        let all: String =
            failures.iter().map(|(seed, why)| format!("seed {seed}: {why}\n")).collect();
        panic!(
            "{}\n\n{all}\nreplay the first, whose timeline is above, with:\n  \
             MCPMOOR_SIM_SEED={seed} scripts/test -E 'test(sim::seeds::every_story)'",
            play(seed, true).1
        );
    }
    eprintln!("{count} seeds from {first}; calls: {tally:?}");
    assert!(count < DEFAULT_COUNT || tally.len() == 6, "some ending never came about: {tally:?}");
}

#[test]
fn a_seed_always_tells_the_same_story() {
    for seed in 0..40 {
        let timeline = play(seed, true).1;
        assert!(timeline.contains(" gets the entry "));
        assert_eq!(timeline, play(seed, true).1, "seed {seed}");
    }
}
