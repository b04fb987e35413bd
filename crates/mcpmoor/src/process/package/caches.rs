//! Which versions of a package a launcher has at hand, and so may run without fetching anything.

use std::path::PathBuf;

use super::npx::{self, Manifest};
use super::spec::normal_pypi_name;
use crate::config::Launch;
use crate::process::invocation::PackageLauncher;
use crate::process::lookup::{directory, entries, file_name, home};

pub(super) fn versions(launcher: PackageLauncher, name: &str, launch: &Launch) -> Vec<String> {
    // The directory that a variable names, or else the usual ones.
    let roots = |variable, usual| directory(launch, variable).map_or(usual, |root| vec![root]);
    let (caches, module) = (user_caches(launch), format!("/node_modules/{name}"));
    let of_packages = |dirs: Vec<PathBuf>| {
        dirs.iter().filter_map(|dir| Some(Manifest::read(dir)?.version)).collect()
    };
    match launcher {
        PackageLauncher::Npx => of_packages(glob(npx::cache(launch).as_slice(), &["*"], &module)),
        PackageLauncher::PnpmDlx => {
            of_packages(glob(&caches, &["pnpm/dlx/*/pkg", "pnpm-cache/dlx/*/pkg"], &module))
        }
        PackageLauncher::Bunx => {
            let usual = Vec::from_iter(home(launch).map(|home| home.join(".bun/install/cache")));
            of_packages(glob(&roots("BUN_INSTALL_CACHE_DIR", usual), &[&format!("{name}@*")], ""))
        }
        PackageLauncher::Deno => {
            let roots = roots("DENO_DIR", glob(&caches, &["deno"], ""));
            of_packages(glob(&roots, &["npm/*"], &format!("/{name}/*")))
        }
        // It resolves the package afresh at every start.
        PackageLauncher::YarnDlx => Vec::new(),
        PackageLauncher::Uvx | PackageLauncher::UvRun => {
            let roots = roots("UV_CACHE_DIR", glob(&caches, &["uv", "uv/cache"], ""));
            let indexes = ["wheels-v*/pypi", "wheels-v*/index/*", "sdists-v*/pypi"];
            let files = glob(&roots, &indexes, &format!("/{name}/*")).into_iter();
            // Each is named `<version>-<wheel tags>`.
            files.filter_map(|file| Some(file_name(&file).split('-').next()?.to_owned())).collect()
        }
        PackageLauncher::PipxRun => {
            let mut environments = glob(&roots("PIPX_HOME", Vec::new()), &[".cache/*"], "");
            environments.extend(glob(&caches, &["pipx/*", "pipx/pipx/Cache/*"], ""));
            let files = glob(&environments, &["lib/python*", "Lib"], "/site-packages/*");
            let version = |file: PathBuf| {
                let (of, version) = file_name(&file).strip_suffix(".dist-info")?.split_once('-')?;
                (normal_pypi_name(of) == name).then(|| version.to_owned())
            };
            files.into_iter().filter_map(version).collect()
        }
    }
}

/// Where programs keep their caches, on any of the three systems.
fn user_caches(launch: &Launch) -> Vec<PathBuf> {
    let set = ["XDG_CACHE_HOME", "LOCALAPPDATA"].map(|name| directory(launch, name));
    let usual = [".cache", "Library/Caches"].map(|dir| Some(home(launch)?.join(dir)));
    set.into_iter().chain(usual).flatten().collect()
}

/// The paths under any of `roots` that match one of `patterns` followed by `suffix`. Any component
/// may end in `*`.
fn glob(roots: &[PathBuf], patterns: &[&str], suffix: &str) -> Vec<PathBuf> {
    let descend = |dirs: Vec<PathBuf>, part: &str| match part.strip_suffix('*') {
        Some(start) => {
            let inside = dirs.iter().flat_map(|dir| entries(dir));
            inside.filter(|path| file_name(path).starts_with(start)).collect()
        }
        None => dirs.iter().map(|dir| dir.join(part)).collect(),
    };
    let patterns = patterns.iter().map(|pattern| format!("{pattern}{suffix}"));
    patterns.flat_map(|pattern| pattern.split('/').fold(roots.to_vec(), descend)).collect()
}
