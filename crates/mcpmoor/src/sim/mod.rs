//! A simulated world for tests, on a paused clock.
//!
//! ```text
//! fleet, client, session, transports     the real code
//!        |                 |
//!        |             front_end         a proxy that answers in the server's place
//!      pipes              web            a process in memory; an HTTP server with no sockets
//!        +---- server -----+             MCP in both eras, its faults, and its record of what ran
//! ```
//!
//! [`scenario`] plays a random story from a seed, [`checks`] holds it to the promises, and
//! [`rules`] has one scripted story for each rule of supervision.

mod approval;
mod checks;
mod fault;
mod front_end;
mod pipes;
mod platform;
mod rules;
mod scenario;
mod seeds;
mod server;
mod web;

use std::time::Duration;

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

const fn millis(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// Longer than any story lasts.
const FOREVER: Duration = secs(1_000_000);
