//! Finishes stopping the groups whose owners were dropped. One thread serves them all, because the
//! runtime may be shutting down, and it ends with the last of them.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::group::{Group, StopProgress};

/// The leader's exit is polled for here, and this keeps it from lingering as a zombie.
const LEADER_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// A process that outlived SIGKILL may stay for good.
const STUCK_POLL_INTERVAL: Duration = Duration::from_secs(1);

static QUEUE: Mutex<StopQueue> = Mutex::new(StopQueue { added: Vec::new(), has_thread: false });
static GROUP_ADDED: Condvar = Condvar::new();

struct StopQueue {
    added: Vec<Arc<Group>>,
    has_thread: bool,
}

pub(super) fn finish(group: Arc<Group>) {
    let mut queue = QUEUE.lock();
    if !queue.has_thread {
        queue.has_thread = thread::Builder::new().name("mcpmoor-stop".into()).spawn(run).is_ok();
    }
    if !queue.has_thread {
        // Without a thread there is no grace period. The next thread that does start reaps the
        // group.
        group.terminate(Duration::ZERO);
        group.advance();
    }
    queue.added.push(group);
    GROUP_ADDED.notify_one();
}

fn run() {
    let mut groups: Vec<Arc<Group>> = Vec::new();
    loop {
        let mut pause = STUCK_POLL_INTERVAL;
        groups.retain(|group| {
            pause = pause.min(match group.advance() {
                StopProgress::Leader(_) => LEADER_POLL_INTERVAL,
                StopProgress::Members(pause) => pause,
                StopProgress::Stuck => STUCK_POLL_INTERVAL,
                StopProgress::Gone => return false,
            });
            true
        });
        let mut queue = QUEUE.lock();
        if queue.added.is_empty() {
            if groups.is_empty() {
                queue.has_thread = false;
                return;
            }
            GROUP_ADDED.wait_for(&mut queue, pause);
        }
        groups.append(&mut queue.added);
    }
}
