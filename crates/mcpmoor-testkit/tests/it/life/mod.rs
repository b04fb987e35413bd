//! A server's life with real processes and sockets: crashes, recycling, notices, fleets, sharing.

#![cfg(unix)]

mod faults;
mod fleet;
mod lazy;
mod notices;
mod sharing;

use mcpmoor::{Client, Event, Events, State};
use mcpmoor_testkit::{PATIENCE, eventually};
use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Home, local};

/// The process that answers a call.
async fn pid(client: &Client) -> u32 {
    client.call("pid", ()).await.unwrap().text().parse().unwrap()
}

/// Signals the client's own child.
fn signal(client: &Client, signal: Signal) {
    let pid = client.status().pid.unwrap().try_into().unwrap();
    kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
}

/// Kills the server, and waits for its successor.
async fn kill_and_recover(client: &Client) {
    let restarts = client.status().restarts;
    signal(client, Signal::KILL);
    eventually("a restart", || client.status().restarts > restarts).await;
}

async fn expect(events: &mut Events, wanted: impl Fn(&Event) -> bool) {
    let found = async { while !wanted(&events.recv().await.unwrap()) {} };
    tokio::time::timeout(PATIENCE, found).await.expect("the event never came");
}
