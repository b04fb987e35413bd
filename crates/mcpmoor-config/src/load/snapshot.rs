//! Tells a file that was saved from one that was caught in the middle of being saved.
//!
//! Editors, shells and sync tools truncate or remove a file before they write it. Read at that
//! moment it has no servers, and a reload would stop them all.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::document::Document;
use crate::text::file;
use crate::tree::Syntax;

/// What some files were like at one moment. Two are equal if no file was written between them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Snapshot(Vec<FileState>);

#[derive(Debug, Clone, PartialEq, Eq)]
struct FileState {
    path: PathBuf,
    modified: Option<SystemTime>,
    len: usize,
    contents: FileContents,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum FileContents {
    Missing,
    /// Nothing but space and comments.
    Blank,
    Unreadable,
    Parsed(Syntax),
}

impl Snapshot {
    /// Reads the files, which need not exist.
    pub fn take(files: &[PathBuf]) -> Self {
        Self(files.iter().map(|file| FileState::of(file)).collect())
    }

    /// A file that was whole in `earlier` and may be only partly written now, and why it seems so.
    pub fn unfinished(&self, earlier: &Self) -> Option<(&Path, &'static str)> {
        self.0.iter().zip(&earlier.0).find_map(|(now, earlier)| {
            let why = match (earlier.contents, now.contents) {
                (FileContents::Missing | FileContents::Blank | FileContents::Unreadable, _) => {
                    return None;
                }
                (_, FileContents::Missing) => "is missing",
                (_, FileContents::Blank) => "is empty",
                (_, FileContents::Unreadable) => "cannot be read",
                // These have no closing brace, so the first half of a file is valid too.
                (_, FileContents::Parsed(Syntax::Toml | Syntax::Yaml)) if now.len < earlier.len => {
                    "has become shorter"
                }
                (_, FileContents::Parsed(_)) => return None,
            };
            Some((now.path.as_path(), why))
        })
    }
}

impl FileState {
    fn of(path: &Path) -> Self {
        let modified = path.metadata().and_then(|it| it.modified()).ok();
        let (len, contents) = match file::read(path) {
            Ok(bytes) => match Document::of_bytes(&bytes, path, None) {
                Ok(Document { root: Some(_), syntax, .. }) => {
                    (bytes.len(), FileContents::Parsed(syntax))
                }
                Ok(Document { root: None, .. }) => (bytes.len(), FileContents::Blank),
                Err(_) => (bytes.len(), FileContents::Unreadable),
            },
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                (0, FileContents::Missing)
            }
            Err(_) => (0, FileContents::Unreadable),
        };
        Self { path: path.to_owned(), modified, len, contents }
    }
}
