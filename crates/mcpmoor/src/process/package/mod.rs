//! Servers that a launcher such as `npx` or `uvx` fetches: which package a command line names,
//! whether it is known malware, and whether the launcher can be skipped.

#[cfg(feature = "http")]
mod advisory;
#[cfg(feature = "http")]
mod caches;
mod launcher;
#[cfg(feature = "http")]
mod malware;
mod npx;
#[cfg(feature = "http")]
mod osv;
mod spec;

use super::Spawn;
use super::lookup::Program;
use crate::config::Launch;
use crate::error::Result;

/// Whether a start may have to wait for the malware look-up.
pub(crate) fn is_vetted(launch: &Launch) -> bool {
    launch.malware_check && launcher::parse(&launch.command, &launch.args).is_some()
}

/// Checks a launcher's packages, and then skips the launcher if it can. In the other order the
/// check would see only a plain binary.
pub(super) async fn prepare(program: Program, spawn: Spawn<'_>) -> Result<Program> {
    let Some((launcher, packages)) = launcher::parse(&spawn.launch.command, &program.args) else {
        return Ok(program);
    };
    if spawn.launch.malware_check {
        #[cfg(feature = "http")]
        futures_util::future::try_join_all(
            packages.iter().map(|package| malware::check(launcher, package, spawn)),
        )
        .await?;
        #[cfg(not(feature = "http"))]
        for package in &packages {
            tracing::warn!("`{package}` is not checked for malware: the `http` feature is off");
        }
    }
    let cached = (launcher == launcher::Launcher::Npx).then(|| npx::shortcut(&program, spawn));
    Ok(cached.flatten().unwrap_or(program))
}
