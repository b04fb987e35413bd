//! The daemon, its hosts and its commands, as real processes.

mod commands;
mod life;
mod pressure;
mod rig;
mod sharing;
