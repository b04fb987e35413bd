//! Keeps launchers and interpreters from taking code or settings from a workspace that is not
//! trusted, while the server still starts there.
//!
//! Where it can be done, the program is made to look elsewhere ([`plan`]), and then it does not
//! matter what the workspace holds. Otherwise the start is refused if the workspace has a file that
//! the program would take ([`files`]).

mod files;
mod helper;
mod javascript;
mod others;
mod plan;
mod python;

use std::path::Path;

use self::files::{Checked, Files};
use self::plan::Plan;
use super::Spawn;
use super::invocation::{Invocation, LauncherArgs, PackageLauncher, in_list, option_value};
use super::lookup::{Program, is_shim_directory};
use crate::config::Untrusted;
use crate::error::{Error, ErrorKind, Result};

/// The program, changed so that it takes nothing from the workspace.
pub(super) fn isolate(
    program: &Program,
    invocations: &[Invocation],
    untrusted: &Untrusted,
    spawn: Spawn<'_>,
) -> Result<Program> {
    let mut plan = Plan::new(program, spawn.launch, spawn.dirs);
    let start = Files { untrusted, directory: spawn.launch.cwd.clone() };
    for invocation in invocations {
        // After a `cd` to a directory of the user's choice, the workspace is out of reach.
        let directory = start.locate(&invocation.directory.to_string_lossy());
        let Some(directory) = directory.filter(|it| it.is_dir()) else { continue };
        isolate_one(invocation, &Files { untrusted, directory }, &mut plan)
            .map_err(|file| refusal(invocation, &file, untrusted))?;
    }
    Ok(plan.apply())
}

fn isolate_one(invocation: &Invocation, files: &Files<'_>, plan: &mut Plan<'_>) -> Checked {
    let program = &invocation.program.text;
    if program.contains(std::path::is_separator) {
        files.path(program, if cfg!(windows) { "exe cmd bat" } else { "" })?;
    }
    if plan.program.search.iter().any(|it| is_shim_directory(it)) {
        files.version_files()?;
    }
    let Some(args @ LauncherArgs { launcher, operand, .. }) = &invocation.launcher else {
        return match invocation.name.as_str() {
            "node" | "tsx" | "ts-node" => javascript::node(invocation, files, plan),
            "bun" => javascript::bun(invocation, files, plan),
            "python" => python::interpreter(invocation, files, plan),
            _ => others::check(invocation, files, plan),
        };
    };
    let texts = invocation.texts();
    let own = &texts[..operand.map_or(texts.len(), |at| at + 1)];
    if option_value(own, "--directory --cwd").is_some_and(|it| files.locate(it).is_none()) {
        return Ok(());
    }
    files.paths_in(own)?;
    match launcher {
        PackageLauncher::Npx => javascript::npx(invocation, args, own, files, plan),
        PackageLauncher::Bunx => javascript::bunx(args, own, files, plan),
        PackageLauncher::PnpmDlx => javascript::pnpm_dlx(invocation, own, files, plan),
        PackageLauncher::YarnDlx | PackageLauncher::Deno => others::check(invocation, files, plan),
        // It reads no project, local settings, version file or virtual environment.
        PackageLauncher::Uvx => Ok(()),
        PackageLauncher::UvRun => python::uv_run(invocation, args, own, files, plan),
        PackageLauncher::PipxRun => python::pipx_run(own, files),
    }
}

/// The index of an interpreter's first operand, given its options that take a value.
fn operand(args: &[&str], options_with_values: &str) -> Option<usize> {
    let mut at = 0;
    while args.get(at)?.starts_with('-') {
        at += if in_list(options_with_values, args[at]) { 2 } else { 1 };
    }
    Some(at)
}

fn refusal(invocation: &Invocation, file: &Path, untrusted: &Untrusted) -> Error {
    let message = format!(
        "`{}` would use `{}`, and the workspace is not trusted, so it was not started",
        invocation.name,
        file.display()
    );
    let hint = format!("{}; or give the entry a `cwd` of your own", untrusted.advice());
    Error::new(ErrorKind::Unavailable, message).with_hint(hint).permanent()
}
