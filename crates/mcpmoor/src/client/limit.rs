//! How long an operation may take, and what it is called when that time is up.

use std::time::Duration;

use tokio::time::Instant;

use crate::config::{MAX_DURATION, Settings};
use crate::error::Result;
use crate::session::{Deadline, NamedTimeout};
use crate::wire::model::List;

/// What an operation is called in errors, and which setting bounds it.
#[derive(Clone, Copy)]
pub(super) struct OperationLabel<'a> {
    pub(super) method: &'a str,
    /// The tool, prompt or resource.
    pub(super) subject: Option<&'a str>,
    pub(super) is_listing: bool,
}

impl<'a> OperationLabel<'a> {
    pub(super) fn request(method: &'a str, subject: Option<&'a str>) -> Self {
        Self { method, subject, is_listing: false }
    }

    pub(super) fn of(list: List) -> Self {
        Self { method: list.method(), subject: None, is_listing: true }
    }
}

/// When an operation began, and its caller's own bound.
#[derive(Clone, Copy)]
pub(crate) struct TimeLimit {
    pub(super) started: Instant,
    pub(super) timeout: Option<Duration>,
    /// From when the entry's `timeout` counts.
    quiet_since: Instant,
}

impl TimeLimit {
    pub(crate) fn start(timeout: Option<Duration>) -> Self {
        let started = Instant::now();
        Self { started, timeout, quiet_since: started }
    }

    /// The same, after a wait that was not the server's silence.
    pub(super) fn restarted(self, quiet_since: Instant) -> Self {
        Self { quiet_since, ..self }
    }

    pub(super) fn elapsed(self) -> Duration {
        self.started.elapsed()
    }

    pub(super) fn deadline<'a>(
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

    /// The time that a server is due before a timeout counts against it. `None` if the caller has
    /// allowed it less.
    pub(super) fn due(self, label: OperationLabel<'_>, settings: &Settings) -> Option<Duration> {
        let due = match label.is_listing {
            true => settings.list_timeout,
            false => settings.timeout.min(settings.max_timeout),
        };
        self.timeout.is_none_or(|own| own >= due).then_some(due)
    }

    /// Holds a step that has bounds of its own to the caller's too.
    pub(super) async fn within<T>(
        self,
        server: &str,
        step: &str,
        wait: impl Future<Output = T>,
    ) -> Result<T> {
        let bound = NamedTimeout::fixed(self.timeout.unwrap_or(MAX_DURATION));
        Deadline::since(self.started, server, step, bound)
            .wait("waiting for the daemon", wait)
            .await
    }
}
