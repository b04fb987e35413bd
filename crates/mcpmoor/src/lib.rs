//! Keeps an application's MCP servers connected.

#![warn(missing_docs, unreachable_pub, clippy::print_stdout, clippy::print_stderr)]

mod config;
mod error;
mod process;
mod redact;
mod store;
mod transport;
mod wire;

pub use config::{Config, ConfigWarning, Protocol, ServerConfig};
pub use error::{Delivery, Error, ErrorKind, Result};
pub use transport::TransportKind;
pub use wire::{Json, Revision};
