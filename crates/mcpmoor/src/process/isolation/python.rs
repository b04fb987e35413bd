//! What Python and its launchers take from their working directory.

use std::path::Path;

use super::files::{Checked, Files};
use super::helper::HelperScript;
use super::plan::Plan;
use crate::process::invocation::{Invocation, LauncherArgs, in_list, option_value};

/// `-m` and `-c` put the working directory first on `sys.path`. A script puts its own there.
pub(super) fn interpreter(python: &Invocation, files: &Files<'_>, plan: &mut Plan<'_>) -> Checked {
    let args = python.texts();
    let mut at = 0;
    while let Some(&arg) = args.get(at) {
        let Some(cluster) = arg.strip_prefix('-') else { return files.path(arg, "") };
        let option = cluster.find(['c', 'm', 'W', 'X']).filter(|_| !cluster.starts_with('-'));
        let (flags, rest) = cluster.split_at(option.unwrap_or(cluster.len()));
        if flags.contains(['I', 'P']) && !flags.starts_with('-') {
            // These leave the directory out, so only a script matters.
            let script = super::operand(&args[at..], "-W -X").map(|index| at + index);
            let runs_script = script.filter(|&it| !args[it - 1].ends_with(['c', 'm']));
            return runs_script.map_or(Ok(()), |script| files.path(args[script], ""));
        }
        if rest.starts_with(['c', 'm']) {
            let (helper, flags) = (HelperScript::Python.install(plan.dirs), format!("-{flags}"));
            let words = [Some(flags.as_str()).filter(|it| it.len() > 1), helper.as_deref()];
            let words: Vec<_> = words.into_iter().flatten().collect();
            if helper.is_some() && plan.insert(python.args.get(at), &words) {
                return Ok(());
            }
            let joined = Some(&rest[1..]).filter(|it| !it.is_empty());
            return files.python_modules(joined.or(args.get(at + 1).copied()).unwrap_or_default());
        }
        at += if rest.len() == 1 || arg == "--check-hash-based-pycs" { 2 } else { 1 };
    }
    Ok(())
}

pub(super) fn uv_run(
    uv: &Invocation,
    args: &LauncherArgs,
    own: &[&str],
    files: &Files<'_>,
    plan: &mut Plan<'_>,
) -> Checked {
    let Some(command) = args.operand.map(|at| &uv.args[at]) else { return Ok(()) };
    let project = option_value(own, "--project");
    project.or(option_value(own, "--directory")).map_or(Ok(()), |it| files.path(it, ""))?;
    let module = own.iter().position(|it| in_list("-m --module", it));
    let path = Path::new(&command.text);
    let is_script = own.iter().any(|it| in_list("-s --script --gui-script", it))
        || path.extension().is_some_and(|it| in_list("py pyw pyc pyz", &it.to_string_lossy()))
        || path.is_absolute() && path.is_dir()
        || command.text.contains("://");
    if module.is_some() {
        files.python_modules(&command.text)?;
    } else if !is_script && plan.move_launcher(uv, command) {
        return Ok(());
    } else {
        // uv runs a directory of that name, if it has a `__main__.py`.
        files.path(&command.text, "")?;
    }
    let root = format!("--project={}", plan.root().display());
    if project.is_none() && !plan.insert(uv.args.get(args.options), &[&root]) {
        files.any("pyproject.toml uv.toml .python-version .python-versions")?;
    }
    // Outside a project, uv asks the interpreter of the nearest environment, whatever the options.
    if project.is_some_and(|it| Path::new(it).join("pyproject.toml").exists()) && !is_script {
        return Ok(());
    }
    files.any(".venv pyvenv.cfg")
}

/// pipx runs a file that has the package's name, and starts pip with `python -m`.
pub(super) fn pipx_run(own: &[&str], files: &Files<'_>) -> Checked {
    files.path(own.last().unwrap_or(&""), "")?;
    files.path("__pypackages__", "")?;
    files.python_modules("")
}
