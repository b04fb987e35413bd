//! Skips `npx` when its cache already holds the program that it would run. That saves npx's
//! start-up, its visit to the registry, and a parent process that idles for the server's whole life.
//! In any doubt, npx runs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::Deserialize;
use sha2::{Digest, Sha512};

use super::launcher::program_name;
use super::spec::{Package, Registry};
use crate::config::{Launch, read_file};
use crate::process::Spawn;
use crate::process::lookup::{self, Program, entries, runnable};
use crate::store::{self, Dirs};

/// How often an unpinned package goes through npx, which is what updates it.
const UPDATE_EVERY: Duration = Duration::from_secs(24 * 60 * 60);

/// A stamp says when by its modification time.
const STAMP: &[u8] = br#"{"version":1}"#;

/// Settings with which npx would look elsewhere, or run the program differently.
const UNSETTLING: [&str; 5] = ["cache", "node-options", "script-shell", "tag", "prefer-online"];

/// The parts of a `package.json` that matter here.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Manifest {
    name: String,
    pub(super) version: String,
    bin: Option<Bin>,
    dependencies: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Bin {
    Unnamed(String),
    Named(BTreeMap<String, String>),
}

impl Manifest {
    pub(super) fn read(package: &Path) -> Option<Self> {
        serde_json::from_slice(&read_file(&package.join("package.json")).ok()?).ok()
    }

    /// The name of the package's one program. Several names for one file are one program.
    fn only_program(&self) -> Option<&str> {
        let name = match self.bin.as_ref()? {
            Bin::Unnamed(file) if !file.is_empty() => &self.name,
            Bin::Named(bins) if bins.values().collect::<BTreeSet<_>>().len() == 1 => {
                bins.keys().next()?
            }
            Bin::Unnamed(_) | Bin::Named(_) => return None,
        };
        name.rsplit(['/', '\\']).next()
    }
}

/// The cached program to run in place of `npx [-y] <package> <rest>`.
pub(super) fn shortcut(npx: &Program, spawn: Spawn<'_>) -> Option<Program> {
    let launch = spawn.launch;
    let mut args = npx.args.iter().skip_while(|arg| matches!(arg.as_str(), "-y" | "--yes"));
    let spec = args.next().filter(|spec| !spec.starts_with('-'))?;
    // Whatever does not read back as written has a tag, a range or an alias.
    let package = Package::parse(Registry::Npm, spec).filter(|it| it.to_string() == *spec)?;
    if program_name(&launch.command) != "npx" || is_configured_otherwise(launch) {
        return None;
    }

    let cache = cache(launch)?;
    let own = cache.join(install_name(spec));
    let (install, path) = match program_in(&own, &package, launch) {
        Some(path) => (own, path),
        None if package.version.is_some() => entries(&cache).into_iter().find_map(|install| {
            program_in(&install, &package, launch).map(|path| (install, path))
        })?,
        None => return None,
    };
    if has_other_copy(&package.name, npx, launch)
        || package.version.is_none() && take_update_turn(&install, spawn.dirs)
    {
        return None;
    }

    // What npx puts ahead of the PATH.
    let bins = [&*install].into_iter().chain(launch.cwd.ancestors());
    let bins = bins.map(|dir| dir.join("node_modules").join(".bin")).filter(|dir| dir.is_dir());
    let search = bins.chain(npx.search.iter().cloned()).collect();
    Some(Program { path, args: args.cloned().collect(), search })
}

/// The directory with one install for each package that npx has run.
pub(super) fn cache(launch: &Launch) -> Option<PathBuf> {
    let set = ["npm_config_cache", "NPM_CONFIG_CACHE"].map(|name| lookup::directory(launch, name));
    let root = match set.into_iter().flatten().next() {
        Some(root) => root,
        None if cfg!(windows) => lookup::directory(launch, "LOCALAPPDATA")?.join("npm-cache"),
        None => lookup::home(launch)?.join(".npm"),
    };
    Some(root.join("_npx"))
}

/// npx names an install by the start of the SHA-512 of what was asked for.
fn install_name(spec: &str) -> String {
    Sha512::digest(spec).iter().take(8).map(|byte| format!("{byte:02x}")).collect()
}

/// The package's program, if this is a finished install of that package alone.
fn program_in(install: &Path, package: &Package, launch: &Launch) -> Option<PathBuf> {
    let modules = install.join("node_modules");
    let manifest = Manifest::read(&modules.join(&package.name))?;
    // npm writes its hidden lockfile last, and holds the other lock while it works.
    let finished =
        modules.join(".package-lock.json").exists() && !install.join("concurrency.lock").exists();
    let asked = Manifest::read(install)?.dependencies;
    // An address or a path in place of a range means a copy that is not the registry's.
    let alone = asked.len() == 1 && !asked.get(&package.name)?.contains([':', '/']);
    let right = manifest.name == package.name
        && package.version.as_ref().is_none_or(|version| *version == manifest.version);
    let path = runnable(&modules.join(".bin").join(manifest.only_program()?), launch)?;
    (finished && alone && right).then_some(path)
}

/// npx prefers the project's copy, or the project itself, and then a global install.
fn has_other_copy(name: &str, npx: &Program, launch: &Launch) -> bool {
    let in_project = launch.cwd.ancestors().any(|dir| {
        let modules = dir.join("node_modules");
        let declares = |project: Manifest| {
            project.name == name
                || matches!(project.bin, Some(Bin::Named(bins)) if bins.contains_key(name))
        };
        modules.join(name).exists()
            || modules.join(".bin").join(name).exists()
            || Manifest::read(dir).is_some_and(declares)
    });
    let global = |bin: &PathBuf| {
        ["../lib/node_modules", "node_modules"].iter().any(|it| bin.join(it).join(name).exists())
    };
    in_project || npx.search.iter().any(global)
}

fn is_configured_otherwise(launch: &Launch) -> bool {
    let mut variables = launch.env.keys().filter_map(|key| {
        Some(key.to_str()?.to_ascii_lowercase().strip_prefix("npm_config_")?.replace('_', "-"))
    });
    let cache_is_set = variables.clone().any(|key| key == "cache");
    let unsettles = |key: &str| UNSETTLING.contains(&key) && !(key == "cache" && cache_is_set);

    let home = lookup::home(launch);
    let named = ["npm_config_userconfig", "NPM_CONFIG_USERCONFIG"].into_iter();
    let named = named.filter_map(|name| lookup::directory(launch, name));
    let mut users = named.chain(home.as_ref().map(|home| home.join(".npmrc")));
    let mut projects = launch.cwd.ancestors().filter(|&dir| Some(dir) != home.as_deref());
    variables.any(|key| unsettles(&key))
        || users.any(|file| sets(&file, unsettles))
        // The cache may hold a package of the same name from the user's usual registry.
        || projects.any(|dir| sets(&dir.join(".npmrc"), |it| unsettles(it) || it.ends_with("registry")))
}

fn sets(npmrc: &Path, key: impl Fn(&str) -> bool) -> bool {
    let bytes = read_file(npmrc).unwrap_or_default();
    let settings = String::from_utf8_lossy(&bytes);
    let settings = settings.lines().filter(|line| !line.starts_with(['#', ';']));
    settings.filter_map(|line| line.split('=').next()).any(|name| key(name.trim()))
}

/// Whether this start should go through npx to look for an update. The turn is used up even if npx
/// then fails, so that the next attempt works without the registry.
fn take_update_turn(install: &Path, dirs: Option<&Dirs>) -> bool {
    let key = store::fingerprint([install.as_os_str().as_encoded_bytes()]);
    let stamp = dirs.map(|dirs| dirs.cache.join("npx").join(format!("{}.json", &key[..32])));
    let recent = |file: &PathBuf| {
        let changed = fs::metadata(file).and_then(|file| file.modified());
        changed.is_ok_and(|at| {
            SystemTime::now().duration_since(at).is_ok_and(|age| age < UPDATE_EVERY)
        })
    };
    // npx rewrites this file when it installs, and since npm 11 whenever it runs.
    if recent(&install.join("package.json")) || stamp.as_ref().is_some_and(recent) {
        return false;
    }
    if let Some(Err(error)) = stamp.map(|stamp| store::replace(&stamp, STAMP)) {
        tracing::debug!("cannot note that npx ran: {error}");
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comment_that_is_not_utf8_hides_no_setting() {
        let project = tempfile::tempdir().unwrap();
        let npmrc = project.path().join(".npmrc");
        fs::write(&npmrc, b"; caf\xe9\nregistry = http://localhost/\n").unwrap();
        assert!(sets(&npmrc, |key| key == "registry"));
    }

    #[test]
    #[cfg(unix)]
    fn a_pipe_in_the_place_of_a_projects_file_is_not_waited_for() {
        let project = tempfile::tempdir().unwrap();
        let mut mkfifo = std::process::Command::new("mkfifo");
        mkfifo.args([".npmrc", "package.json"]).current_dir(project.path());
        assert!(mkfifo.status().unwrap().success());
        assert!(!sets(&project.path().join(".npmrc"), |_| true));
        assert!(Manifest::read(project.path()).is_none());
    }
}
