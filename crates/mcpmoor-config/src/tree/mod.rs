//! Text in JSON, TOML or YAML becomes one kind of tree, whose nodes know their lines.

pub mod jsonc;
mod node;
mod syntax;
mod toml;
pub mod yaml;

pub(crate) use self::node::meaning;
pub use self::node::{MAX_DURATION, Member, Node, Value, same_word, written_twice};
pub use self::syntax::Syntax;

/// The offsets of a text's line feeds.
pub struct LineIndex(Vec<usize>);

impl LineIndex {
    pub fn new(text: &str) -> Self {
        Self(memchr::memchr_iter(b'\n', text.as_bytes()).collect())
    }

    pub fn of(&self, offset: usize) -> usize {
        1 + self.0.partition_point(|end| *end < offset)
    }
}
