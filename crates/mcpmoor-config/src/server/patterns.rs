//! A set of names and globs.

use std::collections::BTreeSet;
use std::fmt;

use globset::{Glob, GlobBuilder, GlobSet, GlobSetBuilder};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Twice the longest tool name. It also bounds how deeply a glob's braces can nest.
const MAX_GLOB_LENGTH: usize = 256;

/// Each pattern matches itself, and whatever it matches as a glob if it is a valid one.
#[derive(Clone, Default)]
pub struct Patterns {
    written: BTreeSet<String>,
    globs: GlobSet,
}

impl Patterns {
    pub fn is_valid(pattern: &str) -> bool {
        glob(pattern).is_some()
    }

    pub fn extend(&mut self, patterns: impl IntoIterator<Item = impl Into<String>>) {
        self.written.extend(patterns.into_iter().map(Into::into));
        let mut globs = GlobSetBuilder::new();
        for glob in self.iter().filter_map(glob) {
            globs.add(glob);
        }
        self.globs = globs.build().unwrap_or_default();
    }

    pub fn matches(&self, name: &str) -> bool {
        self.written.contains(name) || self.globs.is_match(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.written.iter().map(String::as_str)
    }
}

fn glob(pattern: &str) -> Option<Glob> {
    if pattern.len() > MAX_GLOB_LENGTH {
        return None;
    }
    GlobBuilder::new(pattern).backslash_escape(true).build().ok()
}

impl PartialEq for Patterns {
    fn eq(&self, other: &Self) -> bool {
        self.written == other.written
    }
}

impl Eq for Patterns {}

impl fmt::Debug for Patterns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.written.fmt(f)
    }
}

impl Serialize for Patterns {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(self.iter())
    }
}

impl<'de> Deserialize<'de> for Patterns {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut patterns = Self::default();
        patterns.extend(Vec::<String>::deserialize(from)?);
        Ok(patterns)
    }
}
