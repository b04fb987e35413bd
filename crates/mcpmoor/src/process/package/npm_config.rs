//! npm's settings outside any project: the environment, and the user's, global and built-in files.

use std::path::{Path, PathBuf};

use crate::config::{Launch, read_file};
use crate::process::lookup::{self, Program, file_name, is_shim_directory, runnable};

const DEFAULT_REGISTRY: &str = "https://registry.npmjs.org/";

pub(in crate::process) struct NpmConfig {
    /// Of two with one key, the earlier wins.
    settings: Vec<(String, String)>,
    prefix: PathBuf,
    pub(in crate::process) global_file: PathBuf,
}

impl NpmConfig {
    /// `None` if a shim hides which Node will run, and so where the global file is.
    pub(in crate::process) fn read(program: &Program, launch: &Launch) -> Option<Self> {
        let node = program.search.iter().find_map(|it| runnable(&it.join("node"), launch))?;
        let real = node.canonicalize().ok()?;
        if is_shim_directory(node.parent()?) || !file_name(&real).starts_with("node") {
            return None;
        }
        let prefix = match lookup::directory(launch, "PREFIX") {
            Some(prefix) => prefix,
            None if cfg!(windows) => node.parent()?.to_owned(),
            None => real.parent()?.parent()?.to_owned(),
        };

        let variables = launch.env.iter().rev().filter_map(|(name, value)| {
            let key =
                name.to_str()?.to_ascii_lowercase().strip_prefix("npm_config_")?.replace('_', "-");
            (!value.is_empty()).then(|| (key, value.to_string_lossy().into_owned()))
        });
        let mut config =
            Self { settings: variables.collect(), prefix, global_file: PathBuf::new() };
        let user = config
            .path("userconfig", launch)
            .or_else(|| Some(lookup::home(launch)?.join(".npmrc")));
        config.settings.extend(user.iter().flat_map(|file| settings_in(file)));

        // The built-in file ranks last, but may say where the global one is.
        let npm = match cfg!(windows) {
            true => node.with_file_name("node_modules/npm"),
            false => program.path.canonicalize().ok()?.parent()?.with_file_name(""),
        };
        let before_global = config.settings.len();
        config.settings.extend(settings_in(&npm.join("npmrc")));
        config.prefix = config.path("prefix", launch).unwrap_or(config.prefix);
        config.global_file =
            config.path("globalconfig", launch).unwrap_or(config.prefix.join("etc/npmrc"));
        config.settings.splice(before_global..before_global, settings_in(&config.global_file));
        Some(config)
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.settings.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    /// The address that a package is fetched from, with no `/` at its end.
    pub(super) fn registry(&self, package: &str) -> &str {
        let scoped =
            package.split_once('/').and_then(|(scope, _)| self.get(&format!("{scope}:registry")));
        scoped.or(self.get("registry")).unwrap_or(DEFAULT_REGISTRY).trim_end_matches('/')
    }

    pub(in crate::process) fn has_global_package(&self, name: &str) -> bool {
        let places = ["lib/node_modules", "node_modules", "bin"];
        places.iter().any(|place| self.prefix.join(place).join(name).exists())
    }

    /// A setting that is a path, which may start with `~` or `${NAME}`.
    pub(super) fn path(&self, key: &str, launch: &Launch) -> Option<PathBuf> {
        let value = self.get(key)?;
        let (start, rest) = match value.strip_prefix("${").and_then(|it| it.split_once('}')) {
            Some((name, rest)) => (lookup::directory(launch, name), rest),
            None if value.starts_with('~') => (lookup::home(launch), &value[1..]),
            None => return Some(launch.cwd.join(value)),
        };
        Some(start?.join(rest.trim_start_matches(['/', '\\'])))
    }
}

/// A file's settings, the last first.
pub(super) fn settings_in(npmrc: &Path) -> Vec<(String, String)> {
    let bytes = read_file(npmrc).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    parse(&text).rev().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// The keys and values in the text of an `.npmrc`.
pub(in crate::process) fn parse(text: &str) -> impl DoubleEndedIterator<Item = (&str, &str)> {
    fn bare(text: &str) -> &str {
        text.split([';', '#'])
            .next()
            .unwrap_or_default()
            .trim()
            .trim_matches(['"', '\'', '\u{feff}'])
    }
    let lines = text.split(['\r', '\n']).map(str::trim);
    let settings = lines.filter(|line| !line.is_empty() && !line.starts_with(['#', ';']));
    settings
        .map(|line| line.split_once('=').unwrap_or((line, "true")))
        .map(|(key, value)| (bare(key), bare(value)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comment_that_is_not_utf8_hides_no_setting() {
        let project = tempfile::tempdir().unwrap();
        let npmrc = project.path().join(".npmrc");
        std::fs::write(&npmrc, b"; caf\xe9\rregistry = \"http://localhost/\" ; ours\n").unwrap();
        assert_eq!(settings_in(&npmrc), [("registry".into(), "http://localhost/".into())]);
    }
}
