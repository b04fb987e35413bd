//! Stops one process group. [`Group::advance`] takes whichever step is due and never waits, so a
//! task, the background thread and `stop_orphans` can all drive the same stop.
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

use super::guardian::GroupGuard;
use super::proc_table::{self, EnvMarker};
use crate::process::{ProcessExit, STOP_GRACE};

/// Members that are not our children are polled, because nothing reports their exit to us.
pub(super) const MAX_POLL_INTERVAL: Duration = Duration::from_millis(10);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(1);

/// SIGKILL fails against another user's process, and is slow for one stuck in the kernel.
const KILL_TIMEOUT: Duration = Duration::from_secs(1);

/// What a stop is waiting for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum StopProgress {
    /// Our child runs. Come back when it exits, or after this long.
    Leader(Duration),
    /// Others remain. Come back after this long.
    Members(Duration),
    /// Something outlived SIGKILL, and there is no use in waiting.
    Stuck,
    Gone,
}

/// ```text
/// Running → Waiting ─SIGTERM→ Terminated ─SIGKILL→ Killed → Stuck      (any of them) → Gone
/// ```
#[derive(Clone, Copy)]
enum StopPhase {
    Running,
    Waiting { until: Instant },
    Terminated { until: Instant },
    Killed { until: Instant },
    Stuck,
    Gone,
}

#[derive(Clone, Copy)]
enum Leader {
    /// Our child, running or a zombie.
    Unreaped,
    Reaped(ProcessExit),
    /// A dead host's child, known by when it started.
    Foreign {
        started: u64,
    },
}

pub(super) enum GroupOwner {
    Us(GroupGuard),
    /// Unless the group is `proven` to be that host's, only marked processes are signalled.
    DeadHost {
        started: u64,
        proven: bool,
    },
}

pub(super) struct Group {
    pub(super) id: Pid,
    state: Mutex<GroupState>,
}

struct GroupState {
    phase: StopPhase,
    leader: Leader,
    /// The group has been seen empty, so its id may be someone else's by now.
    emptied: bool,
    /// A member last seen alive. While it lives there is no need to search for others.
    live_member: Option<Pid>,
    pause: Duration,
    mark: Option<EnvMarker>,
    guard: Option<GroupGuard>,
    file: Option<PathBuf>,
}

impl Group {
    /// `file` is the group's record in the PID registry, which is removed once the group is gone.
    pub(super) fn new(
        id: Pid,
        owner: GroupOwner,
        mark: Option<EnvMarker>,
        file: Option<PathBuf>,
    ) -> Self {
        let (leader, guard, emptied) = match owner {
            GroupOwner::Us(guard) => (Leader::Unreaped, Some(guard), false),
            GroupOwner::DeadHost { started, proven } => {
                (Leader::Foreign { started }, None, !proven)
            }
        };
        let (phase, pause) = (StopPhase::Running, MIN_POLL_INTERVAL);
        let state =
            GroupState { phase, leader, emptied, live_member: None, pause, mark, guard, file };
        Self { id, state: Mutex::new(state) }
    }

    /// How the leader ended, if it has. Looking does not reap it.
    pub(super) fn exit(&self) -> Option<ProcessExit> {
        let mut state = self.state.lock();
        match state.leader {
            Leader::Unreaped => {
                let exit = try_wait(self.id, WaitIdOptions::NOWAIT)?;
                if exit == ProcessExit::Unknown {
                    state.leader = Leader::Reaped(exit);
                }
                Some(exit)
            }
            Leader::Reaped(exit) => Some(exit),
            Leader::Foreign { .. } => Some(ProcessExit::Unknown),
        }
    }

    /// Sends SIGTERM now, and leaves at most `grace` before SIGKILL.
    pub(super) fn terminate(&self, grace: Duration) {
        let mut state = self.state.lock();
        let until = Instant::now() + grace;
        match state.phase {
            StopPhase::Running | StopPhase::Waiting { .. } => {
                if state.has_processes(self.id) {
                    state.terminate(self.id, until);
                }
            }
            StopPhase::Terminated { until: before } => {
                state.phase = StopPhase::Terminated { until: until.min(before) };
            }
            StopPhase::Killed { .. } | StopPhase::Stuck | StopPhase::Gone => {}
        }
    }

    /// Begins the stop, or carries it on.
    pub(super) fn advance(&self) -> StopProgress {
        let mut state = self.state.lock();
        if matches!(state.phase, StopPhase::Gone) || !state.has_processes(self.id) {
            state.finish();
            return StopProgress::Gone;
        }
        let now = Instant::now();
        let until = loop {
            match state.phase {
                StopPhase::Running => state.phase = StopPhase::Waiting { until: now + STOP_GRACE },
                // Processes that left the group are not waiting for stdin to close.
                StopPhase::Waiting { until } if until <= now || state.emptied => {
                    state.terminate(self.id, now + STOP_GRACE);
                }
                StopPhase::Terminated { until } if until <= now => {
                    state.signal(self.id, Signal::KILL);
                    state.phase = StopPhase::Killed { until: now + KILL_TIMEOUT };
                }
                StopPhase::Killed { until } if until <= now => {
                    tracing::warn!("process group {} has outlived SIGKILL", self.id);
                    state.phase = StopPhase::Stuck;
                }
                StopPhase::Waiting { until }
                | StopPhase::Terminated { until }
                | StopPhase::Killed { until } => {
                    break until;
                }
                StopPhase::Stuck => return StopProgress::Stuck,
                StopPhase::Gone => return StopProgress::Gone,
            }
        };
        if matches!(state.leader, Leader::Unreaped) {
            return StopProgress::Leader(until - now);
        }
        let pause = state.pause;
        state.pause = (pause * 2).min(MAX_POLL_INTERVAL);
        StopProgress::Members(pause.min(until - now))
    }
}

impl GroupState {
    /// Whether anything is left to stop. Reaps the leader.
    fn has_processes(&mut self, id: Pid) -> bool {
        if matches!(self.leader, Leader::Unreaped) {
            let Some(exit) = try_wait(id, WaitIdOptions::empty()) else { return true };
            self.leader = Leader::Reaped(exit);
        }
        self.emptied = self.emptied || !self.has_members(id);
        !self.emptied || self.mark.is_some_and(|mark| self.has_marked(mark))
    }

    fn has_members(&mut self, id: Pid) -> bool {
        if test_kill_process_group(id) == Err(Errno::SRCH) || self.is_reused(id) {
            return false;
        }
        let living =
            |pid| proc_table::inspect(pid).is_some_and(|it| it.alive && it.group == Some(id));
        if self.live_member.is_some_and(living) {
            return true;
        }
        // Zombies count as members, and in a container whose init does not reap they stay for good.
        let Some(members) = proc_table::members(id) else { return true };
        self.live_member = members.into_iter().find(|&pid| living(pid));
        if self.live_member.is_none() {
            // Harmless to zombies, and kills a member that was forked during the scan.
            let _ = kill_process_group(id, Signal::KILL);
            reap_adopted(id);
        }
        self.live_member.is_some()
    }

    /// A new process with the leader's id proves that the group emptied before it came.
    fn is_reused(&self, id: Pid) -> bool {
        match self.leader {
            Leader::Unreaped => false,
            Leader::Reaped(_) => test_kill_process(id) != Err(Errno::SRCH),
            Leader::Foreign { started } => {
                proc_table::inspect(id).is_some_and(|it| it.started != started)
            }
        }
    }

    fn has_marked(&mut self, mark: EnvMarker) -> bool {
        if !self.live_member.is_some_and(|pid| mark.is_on(pid)) {
            self.live_member = mark.marked_pids().first().copied();
        }
        self.live_member.is_some()
    }

    fn terminate(&mut self, id: Pid, until: Instant) {
        self.signal(id, Signal::TERM);
        // A stopped process runs no handler.
        self.signal(id, Signal::CONT);
        self.phase = StopPhase::Terminated { until };
    }

    fn signal(&mut self, id: Pid, signal: Signal) {
        if !self.emptied {
            let _ = kill_process_group(id, signal);
        }
        if let Some(mark) = self.mark {
            mark.signal_outside((!self.emptied).then_some(id), signal);
        }
        self.pause = MIN_POLL_INTERVAL;
    }

    fn finish(&mut self) {
        self.phase = StopPhase::Gone;
        self.guard = None;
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
fn try_wait(child: Pid, options: WaitIdOptions) -> Option<ProcessExit> {
    let options = options | WaitIdOptions::EXITED | WaitIdOptions::NOHANG;
    let Ok(status) = retry_on_intr(|| waitid(WaitId::Pid(child), options)) else {
        return Some(ProcessExit::Unknown);
    };
    let status = status?;
    status
        .exit_status()
        .map(ProcessExit::Status)
        .or(status.terminating_signal().map(ProcessExit::Signal))
}
