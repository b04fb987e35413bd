//! What is wrong with a file or an entry, and how text from a file is quoted in a message.

use std::path::Path;

use mcpmoor_wire::error::{Error, ErrorKind};
use mcpmoor_wire::redact::Secrets;
use mcpmoor_wire::suggest::nearest;

/// Enough to recognise a name or a value in a message.
const MAX_QUOTED_CHARS: usize = 80;

/// What is wrong, and what to do about it. Whoever reports it adds the file, server and key.
#[derive(Debug)]
pub struct Problem {
    pub line: Option<usize>,
    pub cause: String,
    pub fix: String,
}

pub type ConfigResult<T> = Result<T, Problem>;

impl Problem {
    pub fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { line: None, cause: cause.into(), fix: fix.into() }
    }

    /// Gives the problem a line, unless it has a more exact one.
    pub fn at(mut self, line: usize) -> Self {
        self.line.get_or_insert(line);
        self
    }

    pub fn under(mut self, key: &str) -> Self {
        self.cause = format!("{}: {}", quoted(key), self.cause);
        self
    }

    pub fn in_file(self, path: &Path) -> Error {
        self.into_error(Some(&path.display().to_string()))
    }

    pub fn into_error(self, file: Option<&str>) -> Error {
        Error::new(ErrorKind::Config, located(file, self.line, &self.cause))
            .with_hint(self.fix)
            .permanent()
    }
}

pub fn located(file: Option<&str>, line: Option<usize>, text: &str) -> String {
    match (file, line) {
        (Some(file), Some(line)) => format!("{file}:{line}: {text}"),
        (Some(file), None) => format!("{file}: {text}"),
        (None, Some(line)) => format!("line {line}: {text}"),
        (None, None) => text.to_owned(),
    }
}

/// Text from a file, made fit for a message: redacted, short and free of control characters.
pub fn quoted(text: &str) -> String {
    let excerpt = Secrets::default().excerpt(text, MAX_QUOTED_CHARS);
    format!("`{}`", excerpt.replace(char::is_control, "\u{fffd}"))
}

/// The warning for a key that is none of `known`.
pub fn unknown_key<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let advice = nearest(name, known).map(|key| format!("; did you mean `{key}`?"));
    format!("unknown key {} is ignored{}", quoted(name), advice.unwrap_or_default())
}
