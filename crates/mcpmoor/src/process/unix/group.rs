//! One process group on its way out. [`Group::advance`] takes whichever step is due and never
//! waits for the group, so a task, a thread and a sweep can all drive the same stop.
//!
//! A group's id cannot be given to anyone else while its leader is unreaped or any member remains.
//! So the leader is left unreaped until the stop begins; from then on the group is looked at every
//! few milliseconds and just before each signal, and once seen empty it is never signalled again.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, kill_process_group, test_kill_process,
    test_kill_process_group, waitid,
};

use super::census::{self, Mark};
use super::guardian::Ward;
use crate::process::{Exit, GRACE};

/// Between two looks at members that are not our children, whose exit nothing reports to us.
pub(super) const MAX_PAUSE: Duration = Duration::from_millis(10);
const MIN_PAUSE: Duration = Duration::from_millis(1);

/// SIGKILL fails against another user's process, and is slow for one stuck in the kernel.
const PATIENCE_AFTER_KILL: Duration = Duration::from_secs(1);

/// What a stop is waiting for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    /// Our child runs. Come back when it exits, or after this long.
    Leader(Duration),
    /// Others remain. Come back after this long.
    Members(Duration),
    /// Something outlived SIGKILL, and there is no use in waiting.
    Stuck,
    Gone,
}

/// ```text
/// Running → Asked ─SIGTERM→ Terminated ─SIGKILL→ Killed → Stuck      (any of them) → Gone
/// ```
#[derive(Clone, Copy)]
enum Phase {
    Running,
    Asked { until: Instant },
    Terminated { until: Instant },
    Killed { until: Instant },
    Stuck,
    Gone,
}

#[derive(Clone, Copy)]
enum Leader {
    /// Our child, running or a zombie.
    Unreaped,
    Reaped(Exit),
    /// A dead host's child, known by when it started.
    Foreign {
        started: u64,
    },
}

pub(super) enum Owner {
    Us(Ward),
    /// Unless the group is `proven` to be that host's, only marked processes are signalled.
    DeadHost {
        started: u64,
        proven: bool,
    },
}

pub(super) struct Group {
    pub(super) id: Pid,
    state: Mutex<State>,
}

struct State {
    phase: Phase,
    leader: Leader,
    /// The group has been seen empty, so its id may be someone else's by now.
    emptied: bool,
    /// A member last seen alive. While it lives there is no need to search for others.
    witness: Option<Pid>,
    pause: Duration,
    mark: Option<Mark>,
    ward: Option<Ward>,
    file: Option<PathBuf>,
}

impl Group {
    /// `file` is the group's record in the PID registry, which is removed once the group is gone.
    pub(super) fn new(id: Pid, owner: Owner, mark: Option<Mark>, file: Option<PathBuf>) -> Self {
        let (leader, ward, emptied) = match owner {
            Owner::Us(ward) => (Leader::Unreaped, Some(ward), false),
            Owner::DeadHost { started, proven } => (Leader::Foreign { started }, None, !proven),
        };
        let (phase, pause) = (Phase::Running, MIN_PAUSE);
        let state = State { phase, leader, emptied, witness: None, pause, mark, ward, file };
        Self { id, state: Mutex::new(state) }
    }

    /// How the leader ended, if it has. Looking does not reap it.
    pub(super) fn exit(&self) -> Option<Exit> {
        let mut state = self.state.lock();
        match state.leader {
            Leader::Unreaped => {
                let exit = collect(self.id, WaitIdOptions::NOWAIT)?;
                if exit == Exit::Unknown {
                    state.leader = Leader::Reaped(exit);
                }
                Some(exit)
            }
            Leader::Reaped(exit) => Some(exit),
            Leader::Foreign { .. } => Some(Exit::Unknown),
        }
    }

    /// Skips the wait for the end of input, and leaves at most `grace` before SIGKILL.
    pub(super) fn hurry(&self, grace: Duration) {
        let mut state = self.state.lock();
        let until = Instant::now() + grace;
        match state.phase {
            Phase::Running | Phase::Asked { .. } => {
                if state.remains(self.id) {
                    state.terminate(self.id, until);
                }
            }
            Phase::Terminated { until: before } => {
                state.phase = Phase::Terminated { until: until.min(before) };
            }
            Phase::Killed { .. } | Phase::Stuck | Phase::Gone => {}
        }
    }

    /// Begins the stop, or carries it on.
    pub(super) fn advance(&self) -> Progress {
        let mut state = self.state.lock();
        if matches!(state.phase, Phase::Gone) || !state.remains(self.id) {
            state.finish();
            return Progress::Gone;
        }
        let now = Instant::now();
        let until = loop {
            match state.phase {
                Phase::Running => state.phase = Phase::Asked { until: now + GRACE },
                // Those who left the group are not waiting for the end of its input.
                Phase::Asked { until } if until <= now || state.emptied => {
                    state.terminate(self.id, now + GRACE);
                }
                Phase::Terminated { until } if until <= now => {
                    state.signal(self.id, Signal::KILL);
                    state.phase = Phase::Killed { until: now + PATIENCE_AFTER_KILL };
                }
                Phase::Killed { until } if until <= now => {
                    tracing::warn!("process group {} has outlived SIGKILL", self.id);
                    state.phase = Phase::Stuck;
                }
                Phase::Asked { until } | Phase::Terminated { until } | Phase::Killed { until } => {
                    break until;
                }
                Phase::Stuck => return Progress::Stuck,
                Phase::Gone => return Progress::Gone,
            }
        };
        if matches!(state.leader, Leader::Unreaped) {
            return Progress::Leader(until - now);
        }
        let pause = state.pause;
        state.pause = (pause * 2).min(MAX_PAUSE);
        Progress::Members(pause.min(until - now))
    }
}

impl State {
    /// Whether anything is left to stop. Reaps the leader.
    fn remains(&mut self, id: Pid) -> bool {
        if matches!(self.leader, Leader::Unreaped) {
            let Some(exit) = collect(id, WaitIdOptions::empty()) else { return true };
            self.leader = Leader::Reaped(exit);
        }
        self.emptied = self.emptied || !self.has_members(id);
        !self.emptied || self.mark.is_some_and(|mark| self.has_marked(mark))
    }

    fn has_members(&mut self, id: Pid) -> bool {
        if test_kill_process_group(id) == Err(Errno::SRCH) || self.is_reused(id) {
            return false;
        }
        let living = |pid| census::look(pid).is_some_and(|it| it.alive && it.group == Some(id));
        if self.witness.is_some_and(living) {
            return true;
        }
        // Zombies count as members, and in a container whose init does not reap they stay for good.
        let Some(members) = census::members(id) else { return true };
        self.witness = members.into_iter().find(|&pid| living(pid));
        if self.witness.is_none() {
            // Harmless to zombies, and the end of a member that forked while we were counting.
            let _ = kill_process_group(id, Signal::KILL);
            reap_adopted(id);
        }
        self.witness.is_some()
    }

    /// A new process with the leader's id proves that the group emptied before it came.
    fn is_reused(&self, id: Pid) -> bool {
        match self.leader {
            Leader::Unreaped => false,
            Leader::Reaped(_) => test_kill_process(id) != Err(Errno::SRCH),
            Leader::Foreign { started } => census::look(id).is_some_and(|it| it.started != started),
        }
    }

    fn has_marked(&mut self, mark: Mark) -> bool {
        if !self.witness.is_some_and(|pid| mark.is_on(pid)) {
            self.witness = mark.bearers().first().copied();
        }
        self.witness.is_some()
    }

    fn terminate(&mut self, id: Pid, until: Instant) {
        self.signal(id, Signal::TERM);
        // A stopped process runs no handler.
        self.signal(id, Signal::CONT);
        self.phase = Phase::Terminated { until };
    }

    fn signal(&mut self, id: Pid, signal: Signal) {
        if !self.emptied {
            let _ = kill_process_group(id, signal);
        }
        if let Some(mark) = self.mark {
            mark.signal_outside((!self.emptied).then_some(id), signal);
        }
        self.pause = MIN_PAUSE;
    }

    fn finish(&mut self) {
        self.phase = Phase::Gone;
        self.ward = None;
        if let Some(file) = self.file.take() {
            let _ = std::fs::remove_file(file);
        }
    }
}

/// A host that is its container's first process inherits the group's orphans, and nobody else will
/// ever reap them.
fn reap_adopted(group: Pid) {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG;
    while let Ok(Some(_)) = waitid(WaitId::Pgid(Some(group)), options) {}
}

/// A child's exit, if it has exited.
fn collect(child: Pid, options: WaitIdOptions) -> Option<Exit> {
    let options = options | WaitIdOptions::EXITED | WaitIdOptions::NOHANG;
    let Ok(status) = retry_on_intr(|| waitid(WaitId::Pid(child), options)) else {
        return Some(Exit::Unknown);
    };
    let status = status?;
    status.exit_status().map(Exit::Status).or(status.terminating_signal().map(Exit::Signal))
}
