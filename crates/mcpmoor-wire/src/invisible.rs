//! Characters that a model reads, and that a person who looks at the same text does not see.

use std::borrow::Cow;
use std::fmt::Write;

/// Removes tag characters and direction overrides.
pub fn without_hidden(text: &str) -> Cow<'_, str> {
    if text.contains(is_hidden) { text.replace(is_hidden, "").into() } else { text.into() }
}

/// Writes what a reader of JSON text would not see as escapes. The JSON means the same.
pub fn show_invisible(json: &str) -> String {
    let mut shown = String::with_capacity(json.len());
    for character in json.chars() {
        if is_invisible(character) {
            for unit in character.encode_utf16(&mut [0; 2]) {
                let _ = write!(shown, "\\u{unit:04x}");
            }
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Joiners and direction marks are not among these, because honest text in many scripts needs them.
fn is_hidden(character: char) -> bool {
    matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{e0000}'..='\u{e007f}')
}

fn is_invisible(character: char) -> bool {
    is_hidden(character)
        || matches!(character, '\u{7f}'..='\u{9f}' | '\u{ad}' | '\u{61c}' | '\u{feff}')
        || matches!(character, '\u{200b}'..='\u{200f}' | '\u{2028}' | '\u{2029}')
        || matches!(character, '\u{2060}'..='\u{2064}' | '\u{fe00}'..='\u{fe0f}')
        || matches!(character, '\u{e0100}'..='\u{e01ef}')
}
