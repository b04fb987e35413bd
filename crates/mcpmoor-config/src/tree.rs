//! A document in any format, as values that know their lines, and the lenient ways to read them.

use std::collections::HashMap;
use std::num::IntErrorKind;
use std::time::Duration;

use super::MAX_DURATION;
use mcpmoor_wire::error::{Error, ErrorKind};
use mcpmoor_wire::redact::Secrets;

/// Enough to recognise a name or a value in a message.
const SHOWN_CHARS: usize = 80;

#[derive(Clone)]
pub struct Node {
    pub line: usize,
    pub value: Value,
}

#[derive(Clone)]
pub enum Value {
    Null,
    Bool(bool),
    /// As it was spelled, so that `1.10` reaches a server as `1.10`.
    Number(String),
    Text(String),
    List(Vec<Node>),
    /// In the file's order, duplicates included.
    Map(Vec<Member>),
}

#[derive(Clone)]
pub struct Member {
    pub name: String,
    pub line: usize,
    pub node: Node,
}

/// What is wrong, and what to do about it. Whoever reports it adds the file, server and key.
#[derive(Debug)]
pub struct Problem {
    pub line: Option<usize>,
    pub cause: String,
    pub fix: String,
}

pub type Reading<T> = Result<T, Problem>;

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
    let excerpt = Secrets::default().excerpt(text, SHOWN_CHARS);
    format!("`{}`", excerpt.replace(char::is_control, "\u{fffd}"))
}

/// Whether two spellings are one word: `env_file`, `envFile` and `env-file` are.
pub fn same_word(a: &str, b: &str) -> bool {
    fn letters(word: &str) -> impl Iterator<Item = u8> {
        word.trim().bytes().filter(|byte| !b"_-".contains(byte)).map(|b| b.to_ascii_lowercase())
    }
    letters(a).eq(letters(b))
}

/// The warning for a key that is none of `known`.
pub fn unknown_key<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let lower: String = name.chars().take(SHOWN_CHARS).flat_map(char::to_lowercase).collect();
    let nearest = known
        .into_iter()
        .map(|key| (strsim::jaro_winkler(&lower, &key.to_lowercase()), key))
        .filter(|(likeness, _)| *likeness > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0));
    let advice = nearest.map(|(_, key)| format!("; did you mean `{key}`?")).unwrap_or_default();
    format!("unknown key {} is ignored{advice}", quoted(name))
}

pub fn written_twice(first_line: usize, again: &Member) -> Problem {
    let cause = format!("{} is already given on line {first_line}", quoted(&again.name));
    Problem::new(cause, "remove or rename one of the two").at(again.line)
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    pub fn is_empty(&self) -> bool {
        match &self.value {
            Value::Null => true,
            Value::Bool(_) | Value::Number(_) => false,
            Value::Text(text) => text.is_empty(),
            Value::List(items) => items.is_empty(),
            Value::Map(members) => members.is_empty(),
        }
    }

    /// Says what stands here instead of `wanted`, but not its value, which may be a secret.
    pub fn mismatch(&self, wanted: &str, example: &str) -> Problem {
        let found = match self.value {
            Value::Null => "null",
            Value::Bool(_) => "a boolean",
            Value::Number(_) => "a number",
            Value::Text(_) => "a string",
            Value::List(_) => "a list",
            Value::Map(_) => "an object",
        };
        Problem::new(format!("expected {wanted}, found {found}"), format!("write {example}"))
            .at(self.line)
    }

    /// Like [`mismatch`](Self::mismatch), for a key whose value is never a secret.
    pub fn invalid(&self, wanted: &str, example: &str) -> Problem {
        let Ok(text) = self.text() else { return self.mismatch(wanted, example) };
        let note = if text.contains("${") { " (this key takes no variables)" } else { "" };
        let cause = format!("expected {wanted}, found {}", quoted(text));
        Problem::new(cause, format!("write {example}{note}")).at(self.line)
    }

    pub fn text(&self) -> Reading<&str> {
        match &self.value {
            Value::Text(text) | Value::Number(text) => Ok(text),
            Value::Bool(flag) => Ok(if *flag { "true" } else { "false" }),
            Value::Null | Value::List(_) | Value::Map(_) => {
                Err(self.mismatch("a string", "one value in double quotes"))
            }
        }
    }

    /// In `"C:\new\tools"` JSON sees a line feed and a tab, which nobody means in a path.
    pub fn path(&self) -> Reading<&str> {
        let path = self.text()?;
        if path.trim().is_empty() {
            return Err(Problem::new("the path is empty", "give a path, or remove the key"));
        }
        if path.contains(char::is_control) {
            let fix = r"write each backslash twice (`C:\\tools`), or use forward slashes";
            return Err(Problem::new("the path holds a control character", fix));
        }
        Ok(path)
    }

    pub fn flag(&self) -> Reading<bool> {
        match self.text().unwrap_or_default().trim().to_ascii_lowercase().as_str() {
            "true" | "1" | "yes" | "on" => Ok(true),
            "false" | "0" | "no" | "off" => Ok(false),
            _ => Err(self.invalid("a boolean", "true or false")),
        }
    }

    /// A whole number of at least 1. One too large to hold becomes the largest that fits.
    pub fn count(&self) -> Reading<usize> {
        match self.number() {
            Some(number) if number >= 1.0 && number == number.trunc() => Ok(number as usize),
            _ => Err(self.invalid("a whole number above zero", "a number such as 8")),
        }
    }

    /// A [`count`](Self::count) of bytes, or a string such as `"64MiB"`.
    pub fn size(&self) -> Reading<usize> {
        const UNITS: [(&str, u32); 6] = [
            ("kib", 1 << 10),
            ("mib", 1 << 20),
            ("gib", 1 << 30),
            ("kb", 1_000),
            ("mb", 1_000_000),
            ("gb", 1_000_000_000),
        ];
        let text = self.text().unwrap_or_default().trim().to_ascii_lowercase();
        let scaled = UNITS.iter().find_map(|(unit, factor)| {
            let bytes = decimal(text.strip_suffix(unit)?)? * f64::from(*factor);
            (bytes >= 1.0).then_some(bytes as usize)
        });
        scaled.or_else(|| self.count().ok()).ok_or_else(|| {
            self.invalid("a size above zero", r#"a number of bytes, or a string such as "64MiB""#)
        })
    }

    /// A duration above zero.
    pub fn deadline(&self) -> Reading<Duration> {
        self.duration().filter(|duration| !duration.is_zero()).ok_or_else(|| {
            self.invalid("a duration above zero", r#"seconds, or a string such as "500ms" or "2m""#)
        })
    }

    /// A duration, or `None` for 0, `false` and `"off"`.
    pub fn interval(&self) -> Reading<Option<Duration>> {
        match (self.duration(), self.flag()) {
            (_, Ok(false)) => Ok(None),
            (Some(duration), _) => Ok(Some(duration).filter(|duration| !duration.is_zero())),
            (None, _) => {
                Err(self.invalid("a duration", r#"seconds, a string such as "2m", or "off""#))
            }
        }
    }

    fn duration(&self) -> Option<Duration> {
        let duration = match self.number() {
            Some(seconds) if seconds < 0.0 => return None,
            Some(seconds) => Duration::try_from_secs_f64(seconds).unwrap_or(MAX_DURATION),
            None => spelled_duration(self.text().ok()?.trim())?,
        };
        Some(duration.min(MAX_DURATION))
    }

    pub fn number(&self) -> Option<f64> {
        decimal(self.text().ok()?)
    }

    pub fn texts(&self) -> Reading<Vec<String>> {
        let Value::List(items) = &self.value else {
            return Err(self.mismatch("a list", r#"one string per item, such as ["-y", "notes"]"#));
        };
        items.iter().map(|item| item.text().map(str::to_owned)).collect()
    }

    /// A list of strings, or a single one.
    pub fn names(&self) -> Reading<Vec<String>> {
        self.text().map(|name| vec![name.to_owned()]).or_else(|_| self.texts())
    }

    /// The members of an object, each name once. A null counts as absent.
    pub fn members(&self, example: &str) -> Reading<Vec<&Member>> {
        let members = match &self.value {
            Value::Map(members) => members,
            // What PHP and Lua write for an empty object.
            Value::List(items) if items.is_empty() => return Ok(Vec::new()),
            _ => return Err(self.mismatch("an object", example)),
        };
        let mut lines = HashMap::new();
        for member in members {
            if let Some(first) = lines.insert(&member.name, member.line) {
                return Err(written_twice(first, member));
            }
        }
        Ok(members.iter().filter(|member| !member.node.is_null()).collect())
    }

    pub fn member(&self, name: &str) -> Option<&Member> {
        let Value::Map(members) = &self.value else { return None };
        members.iter().find(|member| same_word(&member.name, name) && !member.node.is_null())
    }
}

/// Rust also reads `inf` and `NaN` as numbers; a file's author does not.
fn decimal(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|_| text.contains(|c: char| c.is_ascii_digit()))
}

fn spelled_duration(text: &str) -> Option<Duration> {
    // To humantime `M` is a month, and someone who types "5M" means no such thing.
    match humantime::parse_duration(&text.to_lowercase()) {
        Ok(duration) => Some(duration),
        Err(humantime::DurationError::NumberOverflow) => {
            // A fraction finer than a nanosecond is reported as an overflow too.
            let digits = text.split(|c: char| !c.is_ascii_digit()).next()?;
            (*digits.parse::<u32>().err()?.kind() == IntErrorKind::PosOverflow)
                .then_some(MAX_DURATION)
        }
        Err(_) => None,
    }
}
