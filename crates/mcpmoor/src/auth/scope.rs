//! A set of scopes.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A server can add to the set with every refusal. No URL has room for more than this.
const MAX_SCOPES: usize = 256;

/// Scopes in the order in which they were first named.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Scopes(Vec<String>);

impl Scopes {
    pub(super) fn of(lists: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut scopes = Self::default();
        for list in lists {
            scopes.add(list.as_ref());
        }
        scopes
    }

    /// Adds the scopes of a list that is separated by spaces.
    pub(super) fn add(&mut self, list: &str) {
        for scope in list.split_whitespace() {
            if self.0.len() < MAX_SCOPES && !self.has(scope) {
                self.0.push(scope.to_owned());
            }
        }
    }

    pub(super) fn union(&self, other: &Self) -> Self {
        Self::of(self.0.iter().chain(&other.0))
    }

    pub(super) fn has(&self, scope: &str) -> bool {
        self.0.iter().any(|own| own == scope)
    }

    pub(super) fn covers(&self, other: &Self) -> bool {
        other.0.iter().all(|scope| self.has(scope))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The `scope` parameter, which is left out when there is none to name.
    pub(super) fn parameter(&self) -> Option<String> {
        (!self.is_empty()).then(|| self.to_string())
    }
}

impl fmt::Display for Scopes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join(" "))
    }
}
