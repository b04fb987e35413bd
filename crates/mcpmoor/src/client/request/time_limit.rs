//! How long an operation may take, and what it is called when that time is up.

use std::time::Duration;

use tokio::time::Instant;

use crate::config::Settings;
use crate::session::{Deadline, NamedTimeout};
use crate::wire::model::List;

/// What an operation is called in errors, and which setting bounds it.
#[derive(Clone, Copy)]
pub(crate) struct OperationLabel<'a> {
    pub(crate) method: &'a str,
    /// The tool, prompt or resource.
    pub(crate) subject: Option<&'a str>,
    pub(crate) is_listing: bool,
}

impl<'a> OperationLabel<'a> {
    pub(crate) fn request(method: &'a str, subject: Option<&'a str>) -> Self {
        Self { method, subject, is_listing: false }
    }

    pub(crate) fn of(list: List) -> Self {
        Self { method: list.method(), subject: None, is_listing: true }
    }
}

/// When an operation began, and its caller's own timeout.
#[derive(Clone, Copy)]
pub(crate) struct TimeLimit {
    pub(crate) started: Instant,
    pub(crate) timeout: Option<Duration>,
    /// From when the entry's `timeout` counts.
    quiet_since: Instant,
}

impl TimeLimit {
    pub(crate) fn start(timeout: Option<Duration>) -> Self {
        let started = Instant::now();
        Self { started, timeout, quiet_since: started }
    }

    /// The same, after a wait that was not the server's silence.
    pub(crate) fn restarted(self, quiet_since: Instant) -> Self {
        Self { quiet_since, ..self }
    }

    pub(crate) fn elapsed(self) -> Duration {
        self.started.elapsed()
    }

    pub(crate) fn deadline<'a>(
        self,
        server: &'a str,
        label: OperationLabel<'a>,
        settings: &Settings,
    ) -> Deadline<'a> {
        let (whole, quiet) = match self.timeout {
            Some(own) => (NamedTimeout::fixed(own), None),
            None if label.is_listing => {
                (NamedTimeout::setting("list_timeout", settings.list_timeout), None)
            }
            None => (
                NamedTimeout::setting("max_timeout", settings.max_timeout),
                Some(NamedTimeout::setting("timeout", settings.timeout)),
            ),
        };
        let deadline = Deadline::since(self.started, server, label.method, whole);
        let mut deadline = deadline.about(label.subject).without_progress(quiet);
        deadline.restart(self.quiet_since);
        deadline
    }

    /// How long a server must have had for a timeout to count against it. `None` if the caller has
    /// allowed it less.
    pub(crate) fn due(self, label: OperationLabel<'_>, settings: &Settings) -> Option<Duration> {
        let due = match label.is_listing {
            true => settings.list_timeout,
            false => settings.timeout.min(settings.max_timeout),
        };
        self.timeout.is_none_or(|own| own >= due).then_some(due)
    }
}
