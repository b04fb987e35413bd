//! One operation of a command, done by the daemon: what crosses, and the daemon's side of it.
//!
//! The daemon runs it on a [`Client`] like any other, and the outcome comes back whole. So the
//! command reports just what it would have by itself.

use std::marker::PhantomData;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::call::{Extras, Limit};
use super::execute::Label;
use super::operations::{Ask, ListOf, ListTools};
use super::{Client, State, Status};
use crate::error::{Carried, Error, ErrorKind, Result};
use crate::transport::TransportKind;
use crate::wire::model::{
    List, Listed, Packed, Progress, Prompt, Resource, ResourceTemplate, ServerInfo,
};
use crate::wire::{Json, Object, Revision};

#[derive(Serialize, Deserialize)]
pub(crate) struct Errand {
    pub(super) task: Task,
    /// What is left of the caller's own bound.
    pub(crate) timeout: Option<Duration>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Task {
    /// Gives the tools. A lazy server is started only if `wake` is set.
    Connect {
        wake: bool,
    },
    /// A list, by its method.
    List(String),
    Ask {
        method: String,
        subject: Option<String>,
        params: String,
        meta: String,
        raw: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) enum Outcome {
    Listing(Packed),
    Answer { json: String, restarted: bool },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    pub(super) outcome: Result<Outcome, Carried>,
    #[serde(with = "Snapshot")]
    pub(super) status: Status,
}

impl Client {
    pub(crate) async fn run_errand(
        &self,
        Errand { task, timeout }: Errand,
        on_progress: impl FnMut(Progress) + Send + 'static,
    ) -> Report {
        // A command does not wait out a backoff.
        if self.status().next_attempt.is_some() {
            self.reconnect();
        }
        let limit = Limit { started: Instant::now(), timeout };
        let outcome = self.do_task(task, limit, Box::new(on_progress)).await;
        let mut status = self.status();
        // Nor does it stay for the next attempt.
        if status.state == State::Reconnecting && status.next_attempt.take().is_some() {
            status.state = State::Parked;
        }
        Report { outcome: outcome.map_err(Carried), status }
    }

    async fn do_task(
        &self,
        task: Task,
        limit: Limit,
        on_progress: Box<dyn FnMut(Progress) + Send>,
    ) -> Result<Outcome> {
        match task {
            Task::Connect { wake } => {
                self.one_attempt(wake).await?;
                let screened = self.tools_within(limit).await?;
                // The command applies its own filter and lock, and so gives their warnings.
                let all = self.0.lease()?.supervisor.tools().unwrap_or(screened);
                Ok(Outcome::Listing(Packed::of(&all)))
            }
            Task::List(method) => {
                self.one_attempt(true).await?;
                let label = Label { method: &method, subject: None, is_listing: true };
                let list = List::ALL.into_iter().find(|list| list.method() == method);
                Ok(Outcome::Listing(match list.ok_or_else(garbled)? {
                    List::Tools => Packed::of(&self.0.execute(ListTools, label, limit).await?),
                    List::Prompts => self.packed::<Prompt>(label, limit).await?,
                    List::Resources => self.packed::<Resource>(label, limit).await?,
                    List::Templates => self.packed::<ResourceTemplate>(label, limit).await?,
                }))
            }
            Task::Ask { method, subject, params, meta, raw } => {
                let (params, subject) = (json(&params)?, subject.as_deref());
                let extras = Extras {
                    on_progress: Some(on_progress),
                    meta: Some(json(&meta)),
                    ..Extras::default()
                };
                let ask = if raw {
                    Ask::raw(&method, subject, &params, extras)
                } else {
                    let params = Object::default().and_members(params.view(), &[]);
                    Ask::new(&method, subject, params, extras)
                };
                let label = Label { method: &method, subject, is_listing: false };
                let answer = self.0.execute(ask?, label, limit).await?;
                Ok(Outcome::Answer { json: answer.json.to_string(), restarted: answer.restarted })
            }
        }
    }

    async fn one_attempt(&self, wake: bool) -> Result<()> {
        if !wake && self.status().state == State::Idle {
            return Ok(());
        }
        self.ready().await.map(drop).map_err(|error| self.status().last_error.unwrap_or(error))
    }

    async fn packed<T: Listed>(&self, label: Label<'_>, limit: Limit) -> Result<Packed> {
        Ok(Packed::of(&self.0.execute(ListOf::<T>(PhantomData), label, limit).await?))
    }
}

pub(super) fn json(text: &str) -> Result<Json> {
    Json::checked(text).map_err(|_| garbled())
}

pub(crate) fn garbled() -> Error {
    Error::new(ErrorKind::Protocol, "the daemon and this mcpmoor do not understand each other")
        .with_hint("run `mcpmoor daemon stop`, and try again")
}

/// How a [`Status`] crosses.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Status")]
pub(crate) struct Snapshot {
    name: String,
    state: State,
    transport: Option<TransportKind>,
    #[serde(with = "info")]
    info: Option<ServerInfo>,
    tools: usize,
    pid: Option<u32>,
    restarts: u64,
    calls: u64,
    failures: u64,
    refused_requests: u64,
    latency: Option<Duration>,
    #[serde(with = "last_error")]
    last_error: Option<Error>,
    next_attempt: Option<Duration>,
    skipped: u64,
    skipped_samples: Vec<String>,
}

mod info {
    use serde::{Deserializer, Serializer};

    use super::{Deserialize, Json, Revision, Serialize, ServerInfo};

    pub(super) fn serialize<S: Serializer>(
        info: &Option<ServerInfo>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        info.as_ref().map(|info| (info.revision().as_str(), info.json().as_str())).serialize(to)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<ServerInfo>, D::Error> {
        Ok(Option::<(String, String)>::deserialize(from)?.and_then(|(revision, json)| {
            Some(ServerInfo::new(Revision::parse(&revision)?, Json::checked(&json).ok()?))
        }))
    }
}

mod last_error {
    use serde::{Deserializer, Serializer};

    use super::{Carried, Deserialize, Error, Serialize};

    pub(super) fn serialize<S: Serializer>(
        error: &Option<Error>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        error.clone().map(Carried).serialize(to)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<Error>, D::Error> {
        Ok(Option::<Carried>::deserialize(from)?.map(|carried| carried.0))
    }
}
