//! Finishes stopping the groups whose owners were dropped. One thread serves them all, because the
//! runtime may be shutting down, and it ends with the last of them.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::group::{Group, Progress};

/// The leader's exit is polled for here, and this keeps it from lingering as a zombie.
const LEADER_PAUSE: Duration = Duration::from_millis(5);

/// A process that outlived SIGKILL may stay for good.
const STUCK_PAUSE: Duration = Duration::from_secs(1);

static QUEUE: Mutex<Queue> = Mutex::new(Queue { arrivals: Vec::new(), staffed: false });
static ARRIVED: Condvar = Condvar::new();

struct Queue {
    arrivals: Vec<Arc<Group>>,
    staffed: bool,
}

pub(super) fn finish(group: Arc<Group>) {
    let mut queue = QUEUE.lock();
    if !queue.staffed {
        queue.staffed = thread::Builder::new().name("mcpmoor-stop".into()).spawn(run).is_ok();
    }
    if !queue.staffed {
        // Nobody can wait out the grace. The next thread that does start reaps it.
        group.hurry(Duration::ZERO);
        group.advance();
    }
    queue.arrivals.push(group);
    ARRIVED.notify_one();
}

fn run() {
    let mut groups: Vec<Arc<Group>> = Vec::new();
    loop {
        let mut pause = STUCK_PAUSE;
        groups.retain(|group| {
            pause = pause.min(match group.advance() {
                Progress::Leader(_) => LEADER_PAUSE,
                Progress::Members(pause) => pause,
                Progress::Stuck => STUCK_PAUSE,
                Progress::Gone => return false,
            });
            true
        });
        let mut queue = QUEUE.lock();
        if queue.arrivals.is_empty() {
            if groups.is_empty() {
                queue.staffed = false;
                return;
            }
            ARRIVED.wait_for(&mut queue, pause);
        }
        groups.append(&mut queue.arrivals);
    }
}
