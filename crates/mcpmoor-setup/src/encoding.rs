//! A file's text together with the way that it was saved, so that an edit is saved the same way.

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use mcpmoor_config::problem::ConfigResult;
use mcpmoor_config::text;

pub(super) struct EncodedText {
    /// With line feeds alone, and no marks at either end.
    pub(super) tidy: String,
    raw: String,
    encoding: &'static Encoding,
    has_mark: bool,
}

impl EncodedText {
    pub(super) fn decode(bytes: &[u8]) -> ConfigResult<Self> {
        let (raw, encoding) = text::decode_exactly(bytes)?;
        let has_mark = Encoding::for_bom(bytes).is_some();
        Ok(Self { tidy: text::tidy(&raw), raw: raw.into_owned(), encoding, has_mark })
    }

    /// The bytes of a changed [`tidy`](Self::tidy). Lines before and after the change keep their
    /// own ends, and the others get the most common one.
    pub(super) fn encode(&self, changed: &str) -> Vec<u8> {
        let ends = line_ends(&self.raw);
        let count = |end: &&str| ends.iter().filter(|it| *it == end).count();
        let usual = ["\r", "\r\n", "\n"].into_iter().max_by_key(count).unwrap_or("\n");
        let old: Vec<_> = self.tidy.split('\n').collect();
        let new: Vec<_> = changed.split('\n').collect();
        let head = old.iter().zip(&new).take_while(|(a, b)| a == b).count();
        let tail = old.iter().rev().zip(new.iter().rev()).take_while(|(a, b)| a == b).count();

        let mut text = String::from(if self.has_mark { "\u{feff}" } else { "" });
        for (index, line) in new.iter().enumerate() {
            let from_end = new.len() - index;
            let was = match (index < head, from_end <= tail) {
                (true, _) => ends.get(index),
                (false, true) => ends.get(old.len() - from_end),
                (false, false) => None,
            };
            text.extend([*line, if from_end == 1 { "" } else { was.copied().unwrap_or(usual) }]);
        }
        // `encoding_rs` reads UTF-16, but does not write it.
        if self.encoding == UTF_16LE {
            text.encode_utf16().flat_map(u16::to_le_bytes).collect()
        } else if self.encoding == UTF_16BE {
            text.encode_utf16().flat_map(u16::to_be_bytes).collect()
        } else {
            text.into()
        }
    }
}

fn line_ends(text: &str) -> Vec<&'static str> {
    let bytes = text.as_bytes();
    let end = |at: usize| match (bytes[at], bytes.get(at + 1)) {
        (b'\r', Some(b'\n')) => Some("\r\n"),
        (b'\r', _) => Some("\r"),
        _ => (at == 0 || bytes[at - 1] != b'\r').then_some("\n"),
    };
    memchr::memchr2_iter(b'\r', b'\n', bytes).filter_map(end).collect()
}
