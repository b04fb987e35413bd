//! The gateway under other people's software: the official conformance suite and the SDKs' clients.

mod clients;
mod conformance;
mod suite;

use mcpmoor_testkit::real::Service;
use mcpmoor_testkit::{Sandbox, free_port};

use crate::support::mcpmoor;

const LEGACY: &str = "2025-11-25";
const MODERN: &str = "2026-07-28";

/// Runs `mcpmoor serve SERVERS` on a loopback port, and returns it with its URL.
fn gateway(sandbox: &Sandbox, servers: &[&str]) -> (Service, String) {
    let port = free_port();
    let address = format!("127.0.0.1:{port}");
    let mut command = mcpmoor(sandbox, &["serve", "--no-auth", "--http", &address]);
    command.args(servers);
    (Service::start(command, port), format!("http://{address}/mcp"))
}
