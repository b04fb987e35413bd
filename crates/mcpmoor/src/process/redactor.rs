//! Turns a stream of bytes into redacted text, holding back what may be the start of a secret.

use crate::redact::{MASK, Secrets};

/// A line is redacted whole up to this length, and in pieces beyond it.
const MAX_LINE_LENGTH: usize = 16 * 1024;

/// How much of such a line waits for the next piece, so that a credential is seen whole.
const LOOKAHEAD: usize = 2 * 1024;

pub(super) struct Redactor {
    secrets: Secrets,
    held: Vec<u8>,
    /// Inside a credential too long to hold, which is dropped up to the next white space.
    skipping: bool,
    mid_line: bool,
}

impl Redactor {
    pub(super) fn new(secrets: Secrets) -> Self {
        Self { secrets, held: Vec::new(), skipping: false, mid_line: false }
    }

    /// Returns the text that has become safe to pass on.
    pub(super) fn push(&mut self, mut bytes: &[u8]) -> String {
        if self.skipping {
            let Some(end) = bytes.iter().position(u8::is_ascii_whitespace) else {
                return String::new();
            };
            (bytes, self.skipping) = (&bytes[end..], false);
        }
        self.held.extend_from_slice(bytes);

        let lines = memchr::memrchr(b'\n', &self.held).map_or(0, |at| at + 1);
        // A private key is one secret of many lines.
        let mut text = self.release(self.secrets.cut_before(&self.held, lines));
        if self.held.len() > MAX_LINE_LENGTH {
            text += &self.release_piece();
        }
        if self.held.is_empty() {
            self.held = Vec::new();
        }
        if !text.is_empty() {
            self.mid_line = !text.ends_with('\n');
        }
        text
    }

    /// Cuts an overlong line at a place where cutting makes no difference to what is masked.
    fn release_piece(&mut self) -> String {
        let whole = self.redact(&self.held);
        for step in 1..MAX_LINE_LENGTH / LOOKAHEAD {
            let mut cut = self.held.len() - step * LOOKAHEAD;
            // Not inside a character: UTF-8 has three continuation bytes at most.
            cut -= (0..3).take_while(|back| self.held[cut - back] & 0xC0 == 0x80).count();
            let cut = self.secrets.cut_before(&self.held, cut);
            let (front, back) = self.held.split_at(cut);
            let front = self.redact(front);
            if whole.strip_prefix(&front).is_some_and(|rest| rest == self.redact(back)) {
                self.held.drain(..cut);
                return front;
            }
        }
        self.skipping = whole.ends_with(MASK);
        self.release(self.secrets.cut_before(&self.held, self.held.len()))
    }

    fn release(&mut self, length: usize) -> String {
        let text = self.redact(&self.held[..length]);
        self.held.drain(..length);
        text
    }

    /// The unfinished line. If it stops well inside a secret, that part is masked too.
    pub(super) fn peek(&self) -> String {
        match self.secrets.cut_before(&self.held, self.held.len()) {
            cut if self.held.len() - cut > MASK.len() => self.redact(&self.held[..cut]) + MASK,
            _ => self.redact(&self.held),
        }
    }

    /// The rest, ending in a line feed so that the next run's header starts a line.
    pub(super) fn finish(&mut self) -> String {
        let rest = self.peek();
        self.held = Vec::new();
        if rest.is_empty() && !self.mid_line { rest } else { rest + "\n" }
    }

    fn redact(&self, bytes: &[u8]) -> String {
        self.secrets.redact(&String::from_utf8_lossy(bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::stderr::READ_BYTES;

    fn redactor() -> Redactor {
        let secrets = Secrets::default();
        secrets.add("hunter2hunter2");
        secrets.add("BEGIN\nkey material\nEND");
        Redactor::new(secrets)
    }

    fn stream<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> String {
        let mut redactor = redactor();
        let mut text = String::new();
        for chunk in chunks {
            text += &redactor.push(chunk);
            assert!(redactor.held.len() <= MAX_LINE_LENGTH);
        }
        text + &redactor.finish()
    }

    #[test]
    fn any_split_of_the_bytes_masks_the_same() {
        let text =
            "é hunter2hunter2\nBEGIN\nkey material\nEND\nBEGIN\nno\nBearer abc1 end".as_bytes();
        let expected = "é ***\n***\nBEGIN\nno\nBearer *** end\n";
        for at in 0..text.len() {
            assert_eq!(stream([&text[..at], &text[at..]]), expected, "split at {at}");
        }
        assert_eq!(stream(text.chunks(1)), expected);
    }

    #[test]
    fn a_line_that_never_ends_is_masked_in_bounded_memory() {
        let text = "é hunter2hunter2 and token=abcdef, \"password\": \"a b\" ".repeat(1500);
        let expected = redactor().redact(text.as_bytes()) + "\n";
        for size in [1000, 4099, READ_BYTES] {
            assert!(stream(text.as_bytes().chunks(size)) == expected, "in chunks of {size}");
        }
    }

    #[test]
    fn a_credential_longer_than_the_buffer_is_masked_to_its_end() {
        let text = format!("token={} next\n", "A".repeat(5 * MAX_LINE_LENGTH));
        assert_eq!(stream(text.as_bytes().chunks(READ_BYTES)), "token=*** next\n");
    }

    #[test]
    fn a_server_that_dies_inside_a_secret_does_not_leave_half_of_it() {
        assert_eq!(stream([&b"key hunter2hun"[..]]), "key ***\n");
    }
}
