//! The daemon at one moment.

use std::time::Duration;

use mcpmoor::Status;
use mcpmoor::daemon_support::RegisteredServer;
use serde::{Deserialize, Serialize};

/// One process or connection of the daemon. Several can have one name, if their inputs differ.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SharedServer(pub(super) RegisteredServer);

/// A running [`Daemon`](super::Daemon) at one moment.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DaemonStatus {
    pub(super) pid: u32,
    pub(super) uptime: Duration,
    pub(super) on_demand: bool,
    pub(super) hosts: usize,
    pub(super) servers: Vec<SharedServer>,
}

impl DaemonStatus {
    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// How long it has been running.
    pub fn uptime(&self) -> Duration {
        self.uptime
    }

    /// Whether it exits when it has no server and no client.
    pub fn is_on_demand(&self) -> bool {
        self.on_demand
    }

    /// How many hosts it serves as a gateway.
    pub fn hosts(&self) -> usize {
        self.hosts
    }

    /// Its servers, the oldest first.
    pub fn servers(&self) -> Vec<SharedServer> {
        self.servers.clone()
    }
}

impl SharedServer {
    /// Distinguishes it from others of the same name, for as long as the daemon runs.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// How many hosts and commands are using it.
    pub fn clients(&self) -> usize {
        self.0.clients
    }

    /// Its state, and its figures over all clients.
    pub fn status(&self) -> &Status {
        &self.0.status
    }
}
