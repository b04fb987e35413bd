//! Finds replies that a server pretty-printed over several lines, as hand-written servers do.
//!
//! It only watches the lines go by, so a stray brace in log output can hold up no other message.

use super::decode::unambiguous_reply;
use super::{Frame, Reply, repair};

#[derive(Debug)]
pub struct IndentedReplies {
    limit: usize,
    /// The lines since an opening brace that stood alone, joined by spaces.
    text: Vec<u8>,
}

impl IndentedReplies {
    /// `limit` bounds all the lines of one reply.
    pub fn new(limit: usize) -> Self {
        Self { limit, text: Vec::new() }
    }

    /// Takes a line, and returns the reply that it ends.
    pub fn push(&mut self, frame: &Frame) -> Option<Reply> {
        let mut text = std::mem::take(&mut self.text);
        let Frame::Whole(line) = frame else { return None };
        match line.trim_ascii_end() {
            b"{" => self.text.push(b'{'),
            line if text.is_empty() || text.len() + line.len() >= self.limit => {}
            b"}" => {
                text.push(b'}');
                return unambiguous_reply(&repair::unicode(text.into()), 0);
            }
            line @ [b' ' | b'\t', ..] => {
                text.push(b' ');
                text.extend_from_slice(line.trim_ascii_start());
                self.text = text;
            }
            _ => {}
        }
        None
    }
}
