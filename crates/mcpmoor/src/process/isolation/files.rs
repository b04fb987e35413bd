//! Finds the files of an untrusted workspace that a program would load. Each check fails with the
//! first that it finds.

use std::path::{Path, PathBuf};

use crate::config::{Untrusted, read_file};
use crate::process::invocation::in_list;
use crate::process::lookup::{entries, file_name};
use crate::process::package::npm_config;
use crate::process::package::npx::Manifest;

/// The error is a workspace file that would be loaded.
pub(super) type Checked = Result<(), PathBuf>;

/// Keys of an `.npmrc` that are about the project's own dependencies, or about what npm prints.
const HARMLESS_NPM_KEYS: &str = "save save-exact save-prefix package-lock lockfile-version \
    engine-strict legacy-peer-deps strict-peer-dependencies auto-install-peers shamefully-hoist \
    hoist-pattern[] public-hoist-pattern[] link-workspace-packages prefer-workspace-packages \
    enable-pre-post-scripts fund audit progress loglevel update-notifier";

/// The files from which version managers choose a runtime.
const VERSION_FILES: &str = ".tool-versions .python-version .node-version .nvmrc .ruby-version";

/// A directory of an untrusted workspace in which a program starts.
pub(super) struct Files<'a> {
    pub(super) untrusted: &'a Untrusted,
    pub(super) directory: PathBuf,
}

impl Files<'_> {
    /// What a path on a command line leads to, unless it is one that the user wrote in full.
    pub(super) fn locate(&self, written: &str) -> Option<PathBuf> {
        let here = ["$PWD", "${PWD}", "$(pwd)"].iter().find_map(|it| written.strip_prefix(it));
        let path = Path::new(here.map_or(written, |rest| rest.trim_start_matches('/')));
        (path.is_relative() || self.untrusted.is_derived(written))
            .then(|| self.directory.join(path).components().collect())
    }

    /// Refuses a path from a command line, also with one of these extensions added.
    pub(super) fn path(&self, written: &str, extensions: &str) -> Checked {
        let Some(path) = self.locate(written).filter(|_| !written.is_empty()) else {
            return Ok(());
        };
        let extended = extensions.split_whitespace().map(|it| path.with_added_extension(it));
        refuse([path.clone()].into_iter().chain(extended).find(|path| path.exists()))
    }

    /// Refuses the paths among options and their values. A plain word is taken for a name.
    pub(super) fn paths_in(&self, options: &[&str]) -> Checked {
        options.iter().try_for_each(|option| {
            let joined = option.split_once('=').filter(|_| option.starts_with('-'));
            let value = joined.map_or(*option, |(_, value)| value);
            let value =
                value.strip_prefix("file://").or(value.strip_prefix("file:")).unwrap_or(value);
            if value.contains(['.', '/', '\\']) { self.path(value, "") } else { Ok(()) }
        })
    }

    /// Refuses any of these names, in the directory or above it.
    pub(super) fn any(&self, names: &str) -> Checked {
        refuse(self.above(names).next())
    }

    /// Like [`any`](Self::any), for a file whose text passes a test or cannot be read.
    pub(super) fn any_with(&self, names: &str, test: impl Fn(&str) -> bool) -> Checked {
        let passes = |file: &PathBuf| {
            read_file(file).map_or(true, |bytes| test(&String::from_utf8_lossy(&bytes)))
        };
        refuse(self.above(names).find(passes))
    }

    pub(super) fn npmrc(&self) -> Checked {
        self.any_with(".npmrc", |text| {
            npm_config::parse(text).any(|(key, _)| !in_list(HARMLESS_NPM_KEYS, key))
        })
    }

    /// Refuses the programs in `node_modules/.bin` whose names pass a test.
    pub(super) fn node_programs(&self, test: impl Fn(&str) -> bool) -> Checked {
        let mut programs: Vec<_> =
            self.above("node_modules/.bin").flat_map(|it| entries(&it)).collect();
        programs.sort();
        refuse(programs.into_iter().find(|program| test(file_name(program))))
    }

    /// Refuses what Node would find for a bare specifier such as `name/file.js`.
    pub(super) fn node_module(&self, specifier: &str) -> Checked {
        let end = specifier.match_indices('/').nth(specifier.starts_with('@').into());
        let name = end.map_or(specifier, |(end, _)| &specifier[..end]);
        if name.is_empty() || name.starts_with('.') || Path::new(specifier).is_absolute() {
            return self.path(specifier, "js json node");
        }
        for extension in ["", ".js", ".json", ".node"] {
            self.any(&format!("node_modules/{name}{extension}"))?;
        }
        // A package can import itself by its name, and its `imports` by `#name`.
        refuse(self.above("package.json").find(|file| {
            name.starts_with('#')
                || file.parent().and_then(Manifest::read).is_some_and(|it| it.name == name)
        }))
    }

    /// Refuses whatever Python could import from the directory.
    pub(super) fn python_modules(&self, wanted: &str) -> Checked {
        let is_module = |path: &Path| {
            path.extension().is_some_and(|it| in_list("py pyc pyw so pyd", &it.to_string_lossy()))
        };
        let is_initializer = |path: &PathBuf| file_name(path).starts_with("__init__.");
        let mut found = entries(&self.directory);
        found.sort();
        refuse(found.into_iter().find(|path| {
            is_module(path)
                || path.is_dir()
                    && (wanted.split('.').next() == Some(file_name(path))
                        || entries(path).iter().any(is_initializer))
        }))
    }

    /// Refuses what makes a version manager run something other than a released runtime.
    pub(super) fn version_files(&self) -> Checked {
        self.any(".volta/hooks.json")?;
        self.any_with(VERSION_FILES, |text| {
            let settings = text.lines().filter_map(|line| line.split(" #").next());
            let mut words =
                settings.filter(|it| !it.starts_with('#')).flat_map(str::split_whitespace);
            words.any(|word| {
                ["path:", "ref:", "..", "{{"].iter().any(|it| word.contains(it))
                    || Path::new(word).has_root()
            })
        })
    }

    /// Those of these paths that exist in the directory or in one above it, as far as the user's home.
    fn above<'a>(&'a self, names: &'a str) -> impl Iterator<Item = PathBuf> + 'a {
        let directories = self.directory.ancestors().take_while(|it| !self.untrusted.is_users(it));
        let paths = directories.flat_map(|it| names.split_whitespace().map(|name| it.join(name)));
        paths.filter(|path| path.exists())
    }
}

fn refuse(file: Option<PathBuf>) -> Checked {
    file.map_or(Ok(()), Err)
}
