//! Where a directory lies: behind which symbolic links, and in which repository.

use std::env;
use std::path::{Path, PathBuf};

/// The path with its symbolic links resolved, or as it is if it does not exist.
pub fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// The path made absolute, or as it is if there is no current directory.
pub(crate) fn absolute_path(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

pub(crate) fn is_home(directory: &Path) -> bool {
    env::home_dir().is_some_and(|home| real_path(&home) == real_path(directory))
}

/// The root of the Git repository that a directory is in. The search ends before the home directory.
pub fn repository_of(directory: &Path) -> Option<&Path> {
    directory.ancestors().take_while(|it| !is_home(it)).find(|it| it.join(".git").exists())
}
