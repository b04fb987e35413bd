//! What Node, Bun and their launchers take from their working directory.

use std::path::PathBuf;

use super::files::{Checked, Files};
use super::operand;
use super::plan::Plan;
use crate::process::invocation::{Invocation, LauncherArgs, in_list, option_value, program_name};
use crate::process::lookup::{runnable, variable};
use crate::process::package::npm_config::NpmConfig;
use crate::process::package::{Package, Registry};

/// Options whose value is a module, which is resolved from the working directory.
const PRELOADS: &str = "-r --require --import --loader --experimental-loader --preload";

const EVALUATES: &str = "-e --eval -p --print -pe";

const OTHER_VALUES: &str = "--env-file --env-file-if-exists -C --conditions --title --input-type \
    --experimental-config-file --openssl-config --snapshot-blob --disable-warning --tsconfig \
    --tsconfig-override --cwd --config -P --project";

const BUN_ENV_FILES: &str = ".env .env.local .env.development .env.development.local \
    .env.production .env.production.local .env.test .env.test.local";

pub(super) fn npx(
    npx: &Invocation,
    args: &LauncherArgs,
    own: &[&str],
    files: &Files<'_>,
    plan: &mut Plan<'_>,
) -> Checked {
    node_options(files, plan)?;
    if option_value(own, "--shell --script-shell").is_none() && plan.move_npm(npx) {
        return Ok(());
    }
    // `--prefix` names the project, but also moves the global settings and packages.
    let config = NpmConfig::read(plan.program, plan.launch).filter(|config| {
        option_value(own, "-C --prefix").is_none()
            && !package_names(args).any(|name| config.has_global_package(&name))
    });
    if let Some(config) = config {
        let prefix = format!("--prefix={}", plan.root().display());
        let global = format!("--globalconfig={}", config.global_file.display());
        if plan.insert(npx.args.get(args.options), &[&prefix, &global]) {
            return shadowing_programs(args, own, files, plan);
        }
    }
    // Any installed package can claim the wanted one's name, and so choose the program.
    files.node_programs(|_| true)?;
    files.npmrc()?;
    let declares_programs = |text: &str| {
        let manifest = serde_json::from_str::<serde_json::Value>(text);
        manifest.map_or(true, |it| {
            ["bin", "directories", "workspaces"].iter().any(|key| it.get(key).is_some())
        })
    };
    files.any_with("package.json", declares_programs)
}

pub(super) fn bunx(
    args: &LauncherArgs,
    own: &[&str],
    files: &Files<'_>,
    plan: &Plan<'_>,
) -> Checked {
    files.any("bunfig.toml")?;
    files.npmrc()?;
    package_names(args).try_for_each(|name| files.any(&format!("node_modules/{name}")))?;
    shadowing_programs(args, own, files, plan)?;
    // Bun's runtime reads these, and only with this option is it sure to be the one that runs.
    if own.contains(&"--bun") { files.any(BUN_ENV_FILES) } else { Ok(()) }
}

pub(super) fn pnpm_dlx(
    pnpm: &Invocation,
    own: &[&str],
    files: &Files<'_>,
    plan: &mut Plan<'_>,
) -> Checked {
    node_options(files, plan)?;
    // Corepack, which may stand in for pnpm, reads this before pnpm sees any option.
    files.any(".corepack.env")?;
    let root = format!("--dir={}", plan.root().display());
    match option_value(own, "-C --dir") {
        Some(directory) => files.path(directory, ""),
        None if plan.insert(pnpm.args.first(), &[&root]) => Ok(()),
        None => {
            files.npmrc().and_then(|()| files.any("pnpm-workspace.yaml .pnpmfile.cjs package.json"))
        }
    }
}

pub(super) fn node(node: &Invocation, files: &Files<'_>, plan: &Plan<'_>) -> Checked {
    node_options(files, plan)?;
    let args = node.texts();
    if node.name != "node" {
        // These two resolve every import by the `tsconfig.json` of the working directory.
        let redirects = |text: &str| {
            ["paths", "baseUrl", "extends", "ts-node", "jsxImportSource", "\\u"]
                .iter()
                .any(|it| text.contains(it))
        };
        if option_value(&args, "--tsconfig -P --project").is_none() {
            files.any_with("tsconfig.json", redirects)?;
        }
    }
    runtime_arguments(&args, files).map(drop)
}

pub(super) fn bun(bun: &Invocation, files: &Files<'_>, plan: &mut Plan<'_>) -> Checked {
    let mut args = bun.texts();
    if option_value(&args, "--cwd").is_some_and(|it| files.locate(it).is_none()) {
        return Ok(());
    }
    if let Some(run) = args.iter().position(|it| *it == "run") {
        args.remove(run);
    }
    let at = runtime_arguments(&args, files)?;
    if at.is_some_and(|at| !args[at].contains(std::path::is_separator)) {
        // It names a script of the package, or one of its programs.
        files.any("package.json node_modules/.bin")?;
    }
    // Bun installs what a script imports, from the registry that this names.
    files.npmrc()?;
    let options = &args[..at.unwrap_or(args.len())];
    for (option, read_by_default) in [("--config", "bunfig.toml"), ("--env-file", BUN_ENV_FILES)] {
        let is_replaced = option_value(options, option).is_some()
            || cfg!(unix) && plan.insert(bun.args.first(), &[&format!("{option}=/dev/null")]);
        if !is_replaced {
            files.any(read_by_default)?;
        }
    }
    Ok(())
}

/// Checks a runtime's options and its script, and gives the script's index.
fn runtime_arguments(args: &[&str], files: &Files<'_>) -> Result<Option<usize>, PathBuf> {
    let at = operand(args, &[PRELOADS, EVALUATES, OTHER_VALUES].join(" "));
    let options = &args[..at.unwrap_or(args.len())];
    for (index, arg) in options.iter().enumerate() {
        let (name, value) =
            arg.split_once('=').unwrap_or((arg, options.get(index + 1).unwrap_or(&"")));
        if in_list(PRELOADS, name) {
            files.node_module(value)?;
        } else if name == "--run" {
            files.any("package.json")?;
        } else if in_list(EVALUATES, name) {
            // Any string in the code may be a module's name. What follows is no script.
            let strings = value.split(['\'', '"', '`']).skip(1).step_by(2);
            let mut names = strings.filter(|it| !it.contains(char::is_whitespace) && *it != ".");
            names.try_for_each(|it| files.node_module(it))?;
            return files.paths_in(options).map(|()| None);
        }
    }
    files.paths_in(options)?;
    at.map_or(Ok(()), |at| files.path(args[at], "js mjs cjs ts tsx json node"))?;
    Ok(at)
}

fn node_options(files: &Files<'_>, plan: &Plan<'_>) -> Checked {
    let options = variable(plan.launch, "NODE_OPTIONS").unwrap_or_default().to_string_lossy();
    let options: Vec<_> = options.split_whitespace().map(|it| it.trim_matches('"')).collect();
    runtime_arguments(&options, files).map(drop)
}

/// Refuses a program in `node_modules/.bin` that would stand in for the package's, or for one on
/// the PATH. The launcher puts those directories first.
fn shadowing_programs(
    args: &LauncherArgs,
    own: &[&str],
    files: &Files<'_>,
    plan: &Plan<'_>,
) -> Checked {
    let operand = own.last().map(|&it| it.to_owned());
    let wanted: Vec<_> = package_names(args).chain(operand).map(|it| program_name(&it)).collect();
    files.node_programs(|name| {
        let has_it =
            |dir: &PathBuf| runnable(&dir.join(name).with_extension(""), plan.launch).is_some();
        wanted.contains(&program_name(name))
            || in_list("node bun sh", &program_name(name))
            || plan.program.search.iter().any(has_it)
    })
}

fn package_names(args: &LauncherArgs) -> impl Iterator<Item = String> {
    args.specs.iter().filter_map(|spec| Some(Package::parse(Registry::Npm, spec)?.name))
}
