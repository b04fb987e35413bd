//! The callers, and their tally. What grows with the number of calls goes to a file, so that the
//! memory which is measured is the library's.

use std::fs::File;
use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use mcpmoor::{Delivery, Fleet};
use serde_json::json;

use crate::{SERVERS, TIMEOUT};

/// A call that outlives its deadline by this much has hung.
const SLACK: Duration = Duration::from_secs(2);

pub struct Load {
    pub fleet: Fleet,
    /// The number of each call that was reported as not sent.
    pub unsent_log: File,
    pub tally: Tally,
}

#[derive(Default)]
pub struct Tally {
    pub calls: AtomicU64,
    pub succeeded: AtomicU64,
    pub unsent: AtomicU64,
    pub unknown: AtomicU64,
    pub hung: AtomicU64,
    pub misdelivered: AtomicU64,
}

impl Load {
    /// Calls servers at random for as long as `go_on` says.
    pub async fn keep_calling(&self, seed: u64, go_on: impl Fn() -> bool) {
        let mut random = fastrand::Rng::with_seed(seed);
        while go_on() {
            self.call(random.usize(..SERVERS), if random.bool() { "charge" } else { "peek" }).await;
            tokio::time::sleep(Duration::from_millis(random.u64(5..25))).await;
        }
    }

    /// Returns the id of the process that answered.
    pub async fn call(&self, server: usize, tool: &str) -> Option<u32> {
        let number = self.tally.calls.fetch_add(1, Relaxed);
        let call = self.fleet.call(&format!("s{server}__{tool}"), json!({ "number": number }));
        let (outcome, pid) = match tokio::time::timeout(TIMEOUT + SLACK, call).await {
            Ok(Ok(result)) => match result.text().strip_prefix(&format!("{number} ")) {
                Some(pid) => (&self.tally.succeeded, pid.parse().ok()),
                None => (&self.tally.misdelivered, None),
            },
            Ok(Err(error)) if error.delivery() == Delivery::NotSent => {
                (&self.unsent_log)
                    .write_all(format!("{number}\n").as_bytes())
                    .expect("the log is writable");
                (&self.tally.unsent, None)
            }
            Ok(Err(_)) => (&self.tally.unknown, None),
            Err(_) => (&self.tally.hung, None),
        };
        outcome.fetch_add(1, Relaxed);
        pid
    }
}
