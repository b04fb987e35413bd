//! Skips `npx` when its cache already holds the program that it would run. That saves npx's
//! start-up, its visit to the registry, and a parent process that idles for the server's whole life.
//! In any doubt, npx runs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use sha2::{Digest, Sha512};

use super::npm_config::{NpmConfig, settings_in};
use super::spec::{Package, Registry};
use crate::config::{Launch, read_file};
use crate::process::Spawn;
use crate::process::invocation::{in_list, program_name};
use crate::process::lookup::{self, Program, entries, runnable};
use crate::store::{self, Dirs};

/// How often an unpinned package goes through npx, which is what updates it.
const UPDATE_INTERVAL: Duration = Duration::from_secs(24 * 60 * 60);

/// The contents of a stamp file. Its modification time is the time of the last update check.
const STAMP: &[u8] = br#"{"version":1}"#;

/// Settings with which npx would look elsewhere, or run the program differently.
const BEHAVIOUR_KEYS: &str = "node-options script-shell tag prefer-online before min-release-age \
    package call workspace workspaces global";

/// Settings that a project's `.npmrc` may not have either, besides a registry.
const LOCATION_KEYS: &str = "cache prefix userconfig globalconfig";

/// The parts of a `package.json` that matter here.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(in crate::process) struct Manifest {
    pub(in crate::process) name: String,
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
    pub(in crate::process) fn read(package: &Path) -> Option<Self> {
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
pub(in crate::process) fn shortcut(npx: &Program, spawn: Spawn<'_>) -> Option<Program> {
    if program_name(&spawn.launch.command) != "npx" {
        return None;
    }
    // npx would work in the root directory, away from a workspace that is not trusted.
    let mut launch = spawn.launch.clone();
    if launch.untrusted.is_some() {
        launch.cwd = launch.cwd.ancestors().last()?.to_owned();
    }
    let launch = &launch;
    let mut args = npx.args.iter().skip_while(|arg| matches!(arg.as_str(), "-y" | "--yes"));
    let spec = args.next().filter(|spec| !spec.starts_with('-'))?;
    // Whatever does not read back as written has a tag, a range or an alias.
    let package = Package::parse(Registry::Npm, spec).filter(|it| it.to_string() == *spec)?;
    let config = NpmConfig::read(npx, launch).filter(|it| !is_configured_otherwise(it, launch))?;
    let registry = config.registry(&package.name);
    let program_in = |install: &Path| {
        program_in(install, &package, launch).filter(|_| is_from(registry, install, &package.name))
    };

    let cache = cache(launch)?;
    let own = cache.join(install_name(spec));
    let (install, path) = match program_in(&own) {
        Some(path) => (own, path),
        None if package.version.is_some() => entries(&cache)
            .into_iter()
            .find_map(|install| program_in(&install).map(|path| (install, path)))?,
        None => return None,
    };
    if has_other_copy(&package.name, npx, launch)
        || config.has_global_package(&package.name)
        || package.version.is_none() && claim_update_check(&install, spawn.dirs)
    {
        return None;
    }

    // What npx puts ahead of the PATH.
    let bins = [&*install].into_iter().chain(launch.cwd.ancestors());
    let bins = bins.map(|dir| dir.join("node_modules").join(".bin")).filter(|dir| dir.is_dir());
    let search = bins.chain(npx.search.iter().cloned()).collect();
    Some(Program::new(path, args.cloned().collect(), search))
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

/// Whether an install was fetched from this registry. npx names an install by the package alone,
/// and another registry may have another package of that name.
fn is_from(registry: &str, install: &Path, name: &str) -> bool {
    let lock =
        read_file(&install.join("node_modules").join(".package-lock.json")).unwrap_or_default();
    let lock: serde_json::Value = serde_json::from_slice(&lock).unwrap_or_default();
    let address = lock["packages"][format!("node_modules/{name}")]["resolved"].as_str();
    let Some(path) = address.and_then(|it| it.strip_prefix(registry)?.strip_prefix('/')) else {
        return false;
    };
    // Any other directory may be another registry on the same host.
    !path.contains('/') || path.trim_start_matches("download/").starts_with(&format!("{name}/"))
}

fn is_configured_otherwise(config: &NpmConfig, launch: &Launch) -> bool {
    let home = lookup::home(launch);
    let projects = launch.cwd.ancestors().filter(|&dir| Some(dir) != home.as_deref());
    let mut project_settings = projects.flat_map(|dir| settings_in(&dir.join(".npmrc")));
    let other_cache = config.path("cache", launch).map(|it| it.join("_npx"));
    BEHAVIOUR_KEYS.split(' ').any(|key| config.get(key).is_some())
        || other_cache.is_some_and(|it| Some(it) != cache(launch))
        || project_settings.any(|(key, _)| {
            in_list(BEHAVIOUR_KEYS, &key)
                || in_list(LOCATION_KEYS, &key)
                || key.ends_with("registry")
        })
}

/// Whether this start should go through npx to look for an update. The check is recorded even if
/// npx then fails, so that the next attempt works without the registry.
fn claim_update_check(install: &Path, dirs: Option<&Dirs>) -> bool {
    let key = store::fingerprint([install.as_os_str().as_encoded_bytes()]);
    let stamp = dirs.map(|dirs| dirs.cache.join("npx").join(format!("{}.json", &key[..32])));
    let recent = |file: &PathBuf| {
        let changed = fs::metadata(file).and_then(|file| file.modified());
        changed.is_ok_and(|at| at.elapsed().is_ok_and(|age| age < UPDATE_INTERVAL))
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
    fn a_registry_is_told_from_another_on_its_host() {
        let install = tempfile::tempdir().unwrap();
        let package = serde_json::json!({ "resolved": "http://h/team/pkg/-/pkg-1.0.0.tgz" });
        let lock = serde_json::json!({ "packages": { "node_modules/pkg": package } });
        fs::create_dir(install.path().join("node_modules")).unwrap();
        fs::write(install.path().join("node_modules/.package-lock.json"), lock.to_string())
            .unwrap();
        for (registry, expected) in
            [("http://h/team", true), ("http://h", false), ("http://h/tea", false)]
        {
            assert_eq!(is_from(registry, install.path(), "pkg"), expected, "{registry}");
        }
    }

    #[test]
    #[cfg(unix)]
    fn a_pipe_in_the_place_of_a_projects_file_is_not_waited_for() {
        let project = tempfile::tempdir().unwrap();
        let mut mkfifo = std::process::Command::new("mkfifo");
        mkfifo.args([".npmrc", "package.json"]).current_dir(project.path());
        assert!(mkfifo.status().unwrap().success());
        assert!(settings_in(&project.path().join(".npmrc")).is_empty());
        assert!(Manifest::read(project.path()).is_none());
    }
}
