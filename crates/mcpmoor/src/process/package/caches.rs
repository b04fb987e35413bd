//! Which versions of a package a launcher has at hand, and so may run without fetching anything.

use std::path::{Path, PathBuf};

use super::npx::{self, Manifest};
use super::spec::normal_pypi_name;
use crate::config::Launch;
use crate::process::invocation::Launcher;
use crate::process::lookup::{directory, entries, file_name, home};

pub(super) fn versions(launcher: Launcher, name: &str, launch: &Launch) -> Vec<String> {
    let within = |root: Option<PathBuf>, pattern| root.map_or(Vec::new(), |it| glob(&it, pattern));
    let node = |installs: Vec<PathBuf>| {
        let packages = installs.iter().map(|install| install.join("node_modules").join(name));
        packages.filter_map(|package| Some(Manifest::read(&package)?.version)).collect()
    };
    match launcher {
        Launcher::Npx => node(within(npx::cache(launch), "*")),
        Launcher::PnpmDlx => {
            let roots = user_caches(launch);
            let patterns = ["pnpm/dlx/*/pkg", "pnpm-cache/dlx/*/pkg"];
            node(
                roots.iter().flat_map(|root| patterns.map(|it| glob(root, it))).flatten().collect(),
            )
        }
        Launcher::Bunx => {
            let root = directory(launch, "BUN_INSTALL_CACHE_DIR")
                .or_else(|| Some(home(launch)?.join(".bun/install/cache")));
            let copies = within(root, &format!("{name}@*"));
            copies.iter().filter_map(|copy| Some(Manifest::read(copy)?.version)).collect()
        }
        Launcher::Deno => {
            let usual = user_caches(launch).into_iter().map(|root| root.join("deno"));
            let roots = directory(launch, "DENO_DIR").map_or(usual.collect(), |it| vec![it]);
            let copies = roots.iter().flat_map(|root| glob(root, &format!("npm/*/{name}/*")));
            copies.filter_map(|copy| Some(Manifest::read(&copy)?.version)).collect()
        }
        // It resolves the package afresh at every start.
        Launcher::YarnDlx => Vec::new(),
        Launcher::Uvx | Launcher::UvRun => {
            let usual = user_caches(launch).into_iter();
            let usual = usual.flat_map(|root| [root.join("uv"), root.join("uv/cache")]);
            let roots = directory(launch, "UV_CACHE_DIR").map_or(usual.collect(), |it| vec![it]);
            let indexes = ["wheels-v*/pypi", "wheels-v*/index/*", "sdists-v*/pypi"];
            let patterns = indexes.map(|index| format!("{index}/{name}/*"));
            let files = roots.iter().flat_map(|root| patterns.iter().flat_map(|it| glob(root, it)));
            // Each is named `<version>-<wheel tags>`.
            files.filter_map(|file| Some(file_name(&file).split('-').next()?.to_owned())).collect()
        }
        Launcher::PipxRun => {
            let mut environments = within(directory(launch, "PIPX_HOME"), ".cache/*");
            for root in user_caches(launch) {
                environments
                    .extend(["pipx/*", "pipx/pipx/Cache/*"].iter().flat_map(|it| glob(&root, it)));
            }
            let sites = ["lib/python*/site-packages/*", "Lib/site-packages/*"];
            let files = environments.iter().flat_map(|root| sites.map(|site| glob(root, site)));
            let version = |file: PathBuf| {
                let (of, version) = file_name(&file).strip_suffix(".dist-info")?.split_once('-')?;
                (normal_pypi_name(of) == name).then(|| version.to_owned())
            };
            files.flatten().filter_map(version).collect()
        }
    }
}

/// Where programs keep their caches, on any of the three systems.
fn user_caches(launch: &Launch) -> Vec<PathBuf> {
    let set = ["XDG_CACHE_HOME", "LOCALAPPDATA"].map(|name| directory(launch, name));
    let usual = [".cache", "Library/Caches"].map(|dir| Some(home(launch)?.join(dir)));
    set.into_iter().chain(usual).flatten().collect()
}

/// The paths under `root` that match a pattern, any part of which may end in `*`.
fn glob(root: &Path, pattern: &str) -> Vec<PathBuf> {
    pattern.split('/').fold(vec![root.to_owned()], |dirs, part| match part.strip_suffix('*') {
        Some(start) => {
            let inside = dirs.iter().flat_map(|dir| entries(dir));
            inside.filter(|path| file_name(path).starts_with(start)).collect()
        }
        None => dirs.iter().map(|dir| dir.join(part)).collect(),
    })
}
