//! Looks after a ready connection: probes it when the machine says so, and keeps its lists fresh.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::time::Instant;

use super::watch::Watcher;
use super::{Ending, alarm};
use crate::client::policy::{Care, Pacer};
use crate::client::supervisor::Supervisor;
use crate::error::{Error, ErrorKind, Result};
use crate::session::{Bound, Deadline, Session};
use crate::wire::model::{List, Prompt, Resource, ResourceTemplate};

pub(super) async fn run(
    supervisor: &Supervisor,
    session: &Arc<Session>,
    watcher: Watcher<'_>,
) -> Ending {
    let mut watching = pin!(watcher.run());
    let mut server = Server::new(supervisor, session);
    loop {
        let until = match server.look() {
            Ok(until) => until,
            Err(ending) => return ending,
        };
        tokio::select! {
            biased;
            Some(done) = server.chores.next() => server.on_done(done),
            () = supervisor.nudge.notified() => {}
            () = alarm(until) => {}
            never = &mut watching => match never {},
            () = session.changed() => {}
        }
    }
}

struct Server<'a> {
    supervisor: &'a Supervisor,
    session: &'a Arc<Session>,
    /// At most one probe and one refresh.
    chores: FuturesUnordered<BoxFuture<'a, Done>>,
    pacer: Pacer,
    refreshing: bool,
    /// The count of calls when the last refresh ended.
    calls_before: u64,
    /// How the last probe failed.
    silence: Option<Error>,
}

enum Done {
    Probe(Result<()>),
    Refresh { differed: bool, failed: BTreeSet<List> },
}

impl<'a> Server<'a> {
    fn new(supervisor: &'a Supervisor, session: &'a Arc<Session>) -> Self {
        let (chores, pacer) = (FuturesUnordered::new(), Pacer::new(Instant::now()));
        Self {
            supervisor,
            session,
            chores,
            pacer,
            refreshing: false,
            calls_before: 0,
            silence: None,
        }
    }

    /// Starts whatever is due, and returns when to look again.
    fn look(&mut self) -> Result<Option<Instant>, Ending> {
        let Self { supervisor, session, .. } = *self;
        let clocks = supervisor.clocks();
        self.take_notices(clocks.now);
        if let Some(cause) = session.ended() {
            supervisor.with(|board| board.dropped(session, cause, clocks.now));
            return Err(Ending::Retired(Arc::clone(session)));
        }
        let heard = session.last_heard();
        let until = match supervisor.with(|board| board.machine.care(clocks, heard)) {
            Some(Care::Rest { until }) => until,
            Some(Care::Probe { is_urgent }) => {
                let allowance = supervisor.settings.timeout;
                self.chores.push(Box::pin(async move {
                    Done::Probe(match is_urgent {
                        true => session.probe_urgently(allowance).await,
                        false => session.probe(allowance).await,
                    })
                }));
                Some(clocks.now)
            }
            Some(Care::GiveUp) => return Err(self.give_up(clocks.now)),
            None => return Err(Ending::Over(Error::new(ErrorKind::Disconnected, "was restarted"))),
        };
        Ok(until.into_iter().chain(self.start_refresh(clocks.now)).min())
    }

    fn take_notices(&mut self, now: Instant) {
        let notices = self.session.take_notices();
        if !self.refreshing && (notices.missed || !notices.changed.is_empty()) {
            self.pacer.notice(now);
        }
        self.supervisor.with(|board| {
            board.stale.extend(notices.changed);
            notices.updated.iter().for_each(|uri| board.announce_update(uri));
            if notices.missed {
                board.stale.insert(List::Tools);
                board.doubt_everything();
            }
        });
    }

    /// Returns when to try again, if there is something to list but it is too soon.
    fn start_refresh(&mut self, now: Instant) -> Option<Instant> {
        if self.refreshing || self.supervisor.with(|board| board.stale.is_empty()) {
            return None;
        }
        if now < self.pacer.next_listing() {
            return Some(self.pacer.next_listing());
        }
        let lists = self.supervisor.with(|board| std::mem::take(&mut board.stale));
        self.chores.push(Box::pin(refresh(self.supervisor, self.session, lists)));
        self.refreshing = true;
        None
    }

    fn on_done(&mut self, done: Done) {
        let now = Instant::now();
        match done {
            Done::Probe(outcome) => {
                self.supervisor.with(|board| board.machine.probed(outcome.is_ok(), now));
                self.silence = outcome.err();
            }
            Done::Refresh { differed, failed } => {
                let calls = self.supervisor.with(|board| {
                    board.stale.extend(failed);
                    board.counts.calls
                });
                self.pacer.listed(differed && calls > self.calls_before, now);
                (self.refreshing, self.calls_before) = (false, calls);
            }
        }
    }

    fn give_up(&mut self, now: Instant) -> Ending {
        let mut cause = Error::new(ErrorKind::Disconnected, "stopped answering");
        if let Some(silence) = &self.silence {
            cause = cause.reword(|cause| format!("{cause}: {}", silence.message()));
            cause = cause.with_stderr(silence.stderr().unwrap_or_default());
        }
        self.supervisor.with(|board| board.dropped(self.session, cause.clone(), now));
        Ending::Over(cause)
    }
}

/// Lists again. A list that fails keeps its last contents, and is tried again later.
async fn refresh(supervisor: &Supervisor, session: &Session, lists: BTreeSet<List>) -> Done {
    let (mut differed, mut failed) = (false, BTreeSet::new());
    for list in lists {
        match relist(supervisor, session, list).await {
            Ok(differs) => differed |= differs,
            Err(error) => {
                let (server, error) = (&*supervisor.name, error.redact(session.secrets()));
                tracing::info!(
                    server,
                    operation = list.method(),
                    cause = error.message(),
                    "refresh failed"
                );
                if error.kind() == ErrorKind::Timeout {
                    supervisor.with(|board| board.machine.suspect(Instant::now()));
                }
                failed.insert(list);
            }
        }
    }
    Done::Refresh { differed, failed }
}

async fn relist(supervisor: &Supervisor, session: &Session, list: List) -> Result<bool> {
    let bound = Bound::setting("list_timeout", supervisor.settings.list_timeout);
    let deadline = &mut Deadline::new(&supervisor.name, list.method(), bound);
    Ok(match list {
        List::Tools => {
            supervisor.listed_tools(session, &session.list(deadline).await?, deadline.started())
        }
        List::Prompts => supervisor.listed::<Prompt>(session, &session.list(deadline).await?, true),
        List::Resources => {
            supervisor.listed::<Resource>(session, &session.list(deadline).await?, true)
        }
        List::Templates => {
            supervisor.listed::<ResourceTemplate>(session, &session.list(deadline).await?, true)
        }
    })
}
