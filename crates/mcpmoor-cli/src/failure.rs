//! How a command fails: in words, as JSON and as an exit code. All three say whether a request can
//! have run.

use std::fmt::Write;
use std::process::ExitCode;

use console::style;
use mcpmoor::{Delivery, ErrorKind};
use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::output::{self, Stream};
use crate::signals::Signal;

/// Enough for the cause of a crash; `mcpmoor logs` has the rest.
const STDERR_LINES_SHOWN: usize = 12;

/// A minified stack frame or an error's `data` can be kilobytes on one line.
const MAX_DETAIL_LENGTH: usize = 400;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Success,
    Answered,
    Usage,
    NotSent,
    Unknown,
    LoginNeeded,
    Signalled(Signal),
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(match exit {
            Exit::Success => 0,
            Exit::Answered => 1,
            Exit::Usage => 2,
            Exit::NotSent => 3,
            Exit::Unknown => 4,
            Exit::LoginNeeded => 5,
            Exit::Signalled(signal) => signal.exit_code(),
        })
    }
}

#[derive(Debug)]
pub struct Failure(Box<Details>);

#[derive(Debug)]
struct Details {
    kind: &'static str,
    delivery: Delivery,
    exit: Exit,
    server: Option<String>,
    /// What could not be done, when the message gives only the cause.
    headline: Option<String>,
    message: String,
    hint: Option<String>,
}

impl Failure {
    pub fn new(kind: ErrorKind, delivery: Delivery, message: impl Into<String>) -> Self {
        // A script that sees anything but 4 may conclude that the call did not run, so doubt
        // outranks the cause.
        let exit = match (delivery, kind) {
            (Delivery::Unknown, _) => Exit::Unknown,
            (_, ErrorKind::LoginNeeded | ErrorKind::ApprovalNeeded) => Exit::LoginNeeded,
            (Delivery::Answered, _) => Exit::Answered,
            (_, ErrorKind::Config | ErrorKind::InvalidInput | ErrorKind::NotFound) => Exit::Usage,
            (Delivery::NotSent, _) => Exit::NotSent,
        };
        let (kind, message) = (kind.as_str(), message.into());
        let (server, headline, hint) = (None, None, None);
        Self(Box::new(Details { kind, delivery, exit, server, headline, message, hint }))
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, Delivery::NotSent, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::NotFound, Delivery::NotSent, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, Delivery::NotSent, message)
    }

    /// `awaited` is the server whose answer to a request was outstanding.
    pub fn interrupted(signal: Signal, awaited: Option<String>) -> Self {
        let mut failure = match awaited {
            Some(server) => Self::new(
                ErrorKind::Closed,
                Delivery::Unknown,
                "interrupted; the request was cancelled, and may or may not have run",
            )
            .with_server(&server),
            None => Self::new(ErrorKind::Closed, Delivery::NotSent, "interrupted"),
        };
        failure.0.kind = "interrupted";
        failure.0.exit = Exit::Signalled(signal);
        failure
    }

    pub fn with_server(mut self, server: &str) -> Self {
        self.0.server = Some(server.to_owned());
        self
    }

    pub fn with_headline(mut self, headline: impl Into<String>) -> Self {
        self.0.headline = Some(headline.into());
        self
    }

    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    /// Adds the hint that `find` gives, if the server refused the request.
    pub fn if_refused(self, find: impl FnOnce() -> Option<String>) -> Self {
        let refused = self.0.delivery != Delivery::Unknown
            && [ErrorKind::Rpc.as_str(), ErrorKind::Http.as_str()].contains(&self.0.kind);
        match refused.then(find).flatten() {
            Some(hint) => self.with_hint(hint),
            None => self,
        }
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }

    pub fn exit(&self) -> Exit {
        self.0.exit
    }

    /// Says it on stderr and, for `--json`, as the document, unless one has been begun already.
    pub fn report(&self, json: bool) -> Exit {
        #[derive(serde::Serialize)]
        struct Document<'a> {
            error: &'a Failure,
        }
        // Whoever pressed Ctrl-C needs telling only if a request is now in doubt.
        if !matches!((self.0.exit, self.0.delivery), (Exit::Signalled(_), Delivery::NotSent)) {
            output::note(&self.render(Stream::Stderr));
        }
        if json {
            output::last_document(&Document { error: self });
        }
        self.exit()
    }

    /// The form for people, with no line feed at its end.
    pub fn render(&self, stream: Stream) -> String {
        let Details { headline, message, hint, .. } = &*self.0;
        let mut text = format!("{} ", stream.paint(style("error:").red().bold()));
        if let Some(headline) = headline {
            let _ = write!(text, "{}\n  caused by: ", stream.clean(headline));
        }
        text.push_str(&stream.clean(message));
        if let Some(hint) = hint {
            let label = stream.paint(style("hint:").cyan().bold());
            let _ = write!(text, "\n\n{label} {}", stream.clean(hint));
        }
        text
    }
}

impl From<mcpmoor::Error> for Failure {
    fn from(error: mcpmoor::Error) -> Self {
        let mut message = error.message().to_owned();
        if let Some(data) = error.rpc_data() {
            let _ = write!(message, "\n  its data: {}", shortened(data));
        }
        if let Some(stderr) = error.stderr() {
            let lines: Vec<_> = stderr.lines().filter(|line| !line.trim().is_empty()).collect();
            message.push_str("\n  its stderr ends:");
            for line in &lines[lines.len().saturating_sub(STDERR_LINES_SHOWN)..] {
                let _ = write!(message, "\n    {}", shortened(line));
            }
        }
        let mut failure = Self::new(error.kind(), error.delivery(), message);
        failure.0.server = error.server().map(str::to_owned);
        failure.0.headline = error.server().map(|name| format!("could not use server `{name}`"));
        failure.0.hint = error.hint().map(str::to_owned);
        failure
    }
}

/// Both ends of a long line: either may hold the cause.
fn shortened(line: &str) -> String {
    if line.len() <= MAX_DETAIL_LENGTH {
        return line.to_owned();
    }
    let head = &line[..line.floor_char_boundary(MAX_DETAIL_LENGTH / 2)];
    let tail = &line[line.ceil_char_boundary(line.len() - MAX_DETAIL_LENGTH / 2)..];
    format!("{head}…{tail}")
}

impl Serialize for Failure {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("kind", self.0.kind)?;
        map.serialize_entry("server", &self.0.server)?;
        map.serialize_entry("delivery", self.0.delivery.as_str())?;
        map.serialize_entry("message", &self.0.message)?;
        if let Some(hint) = &self.0.hint {
            map.serialize_entry("hint", hint)?;
        }
        map.end()
    }
}
