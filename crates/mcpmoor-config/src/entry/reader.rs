//! The state of one entry while its keys are read.

use std::mem;
use std::path::Path;

use crate::problem::{ConfigResult, unknown_key};
use crate::server::{EntryTransport, ServerConfig};
use crate::tree::{Node, same_word};

/// Warnings, each with its line.
pub(crate) type Warnings = Vec<(usize, String)>;

/// An entry while its keys are being read.
pub(crate) struct EntryReader<'a> {
    pub(crate) server: ServerConfig,
    pub(crate) warnings: &'a mut Warnings,
}

impl EntryReader<'_> {
    /// Applies one of the entry's builder methods, so that a file and code mean the same.
    pub(crate) fn set<T>(
        &mut self,
        method: impl FnOnce(ServerConfig, T) -> ServerConfig,
        value: ConfigResult<T>,
    ) -> ConfigResult<()> {
        let value = value?;
        let server = mem::replace(&mut self.server, ServerConfig::blank(EntryTransport::Stdio));
        self.server = method(server, value);
        Ok(())
    }

    pub(crate) fn warn(&mut self, line: usize, text: impl Into<String>) {
        self.warnings.push((line, text.into()));
    }

    /// The members of a nested object that have the given names. Any other draws a warning.
    pub(crate) fn fields<'n, const N: usize>(
        &mut self,
        node: &'n Node,
        names: [&str; N],
        example: &str,
    ) -> ConfigResult<[Option<&'n Node>; N]> {
        let mut found = [None; N];
        for member in node.members(example)? {
            match names.iter().position(|name| same_word(name, &member.name)) {
                Some(index) => found[index] = Some(&member.node),
                None if is_comment(&member.name) => {}
                None => self.warn(member.line, unknown_key(&member.name, names)),
            }
        }
        Ok(found)
    }
}

/// Whether a key is one that people use for a comment in strict JSON, such as `_comment`.
pub(crate) fn is_comment(key: &str) -> bool {
    key.starts_with("//") || key.trim_start_matches(['_', '$']).starts_with("comment")
}

/// Where a text came from.
#[derive(Clone, Copy, Default)]
pub struct Location<'a> {
    /// As the user named it.
    pub(crate) file: Option<&'a str>,
    /// Absolute; `None` for a pipe.
    pub(crate) path: Option<&'a Path>,
    /// Where relative paths start.
    pub(crate) directory: Option<&'a Path>,
    /// The project that the file belongs to.
    pub(crate) project: Option<&'a Path>,
    /// The project that servers are wanted for, from a file that has those of many.
    pub(crate) workspace: Option<&'a Path>,
}
