//! Changing configuration files, ours and other hosts', and deciding which to believe.
//!
//! Every change to a file is made under a lock and in one step, so that changes made at the same
//! time, or cut off half-way, lose nothing. The file keeps its comments, order, unknown keys, line
//! ends, encoding and permissions, and a symbolic link stays one. Variables are written as the
//! references that they were, never as their values.
//!
//! Everything here waits for the disk, and for up to 30 seconds for a lock.

mod change;
mod disk;
mod edit;
mod file;
mod import;
mod install;
mod launcher;
mod project;
mod sameness;
mod secrets;
mod snapshot;
mod snippet;
mod text;

pub use self::change::{Action, Change};
pub use self::file::ConfigFile;
pub use self::install::Installation;
pub use self::launcher::Launcher;
pub use self::project::Project;
pub use self::snapshot::Snapshot;
