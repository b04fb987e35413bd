//! Programs that cannot be made to look elsewhere, with what each takes from its working directory.

use std::path::PathBuf;

use super::files::{Checked, Files};
use super::operand;
use super::plan::Plan;
use crate::process::invocation::{Invocation, SHELLS, in_list, option_value};

/// Programs, the files of the project that they run, and the settings that they read even when an
/// option names another project.
const PROJECT_TOOLS: &[(&str, &str, &str)] = &[
    ("npm", "package.json .npmrc", ""),
    ("pnpm", "package.json pnpm-workspace.yaml .npmrc", ".corepack.env"),
    ("yarn", "package.json .yarnrc .yarnrc.yml .npmrc .env.yarn", ".corepack.env"),
    ("deno", "", "deno.json deno.jsonc package.json .npmrc"),
    ("poetry pdm hatch rye", "pyproject.toml poetry.toml pdm.toml hatch.toml .venv", ""),
    ("pipenv", "Pipfile .env .venv", ""),
    ("pixi", "pixi.toml pyproject.toml", ""),
    ("cargo", "Cargo.toml", ".cargo/config .cargo/config.toml rust-toolchain rust-toolchain.toml"),
    ("bundle", "Gemfile gems.rb .bundle/config", ""),
    ("dnx", "", "nuget.config NuGet.config NuGet.Config global.json .config/dotnet-tools.json"),
    ("mvn", "pom.xml .mvn", ""),
    ("gradle", "build.gradle build.gradle.kts settings.gradle settings.gradle.kts", ""),
    ("make", "Makefile makefile GNUmakefile", ""),
    ("just", "justfile Justfile .justfile", ""),
    ("docker-compose", COMPOSE_FILES, ""),
];

const COMPOSE_FILES: &str = "compose.yaml compose.yml docker-compose.yaml docker-compose.yml";

const PROJECT_OPTIONS: &str = "-C --prefix --dir --directory --cwd --project --project-dir \
    --manifest-path -f --file --justfile";

/// Programs whose first operand is code, their options that take a value, and the extensions that
/// they add to the operand.
const INTERPRETERS: &[(&str, &str, &str)] = &[
    (SHELLS, "-o -c -lc -ic -ec", ""),
    (". source", "", ""),
    ("ruby perl php lua rscript", "-e -r -I -d -c", ""),
    ("java", "-cp -classpath --class-path -p --module-path", "class"),
    ("dotnet go deno", "", ""),
    ("pwsh powershell", "-ExecutionPolicy", "ps1"),
];

pub(super) fn check(invocation: &Invocation, files: &Files<'_>, plan: &Plan<'_>) -> Checked {
    let (mut name, args) = (invocation.name.as_str(), invocation.texts());
    if in_list("docker podman", name) && args.first() == Some(&"compose") {
        name = "docker-compose";
    }
    if let Some((_, with_values, extensions)) = INTERPRETERS.iter().find(|it| in_list(it.0, name)) {
        let args = args.strip_prefix(&["run"]).unwrap_or(&args);
        let at = operand(args, with_values);
        files.paths_in(&args[..at.unwrap_or(args.len())])?;
        at.map_or(Ok(()), |at| files.path(args[at], extensions))?;
    }
    if let Some((_, project, settings)) = PROJECT_TOOLS.iter().find(|it| in_list(it.0, name)) {
        files.any(settings)?;
        if option_value(&args, PROJECT_OPTIONS).is_none_or(|it| files.locate(it).is_some()) {
            files.any(project)?;
        }
    }
    // Volta's shim for an installed program prefers the project's copy.
    let is_volta = |it: &PathBuf| it.ends_with(".volta/bin") && it.join(name).exists();
    if plan.program.search.iter().any(is_volta) {
        files.node_programs(|it| it == name)?;
    }
    Ok(())
}
