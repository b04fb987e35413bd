//! The daemon's side: it does a command's work on a [`Client`] like any other.

use std::marker::PhantomData;

use super::message::{Delegated, Done, Reply, Work, misunderstanding};
use crate::client::call::Options;
use crate::client::limit::{Label, TimeLimit};
use crate::client::operations::{ListOf, ListTools};
use crate::client::request::Source;
use crate::client::{Client, State};
use crate::error::Result;
use crate::wire::model::{List, ListItem, Prompt, Resource, ResourceTemplate, SerializedListing};
use crate::wire::{Json, Object, encode};

impl Client {
    /// Answers a [`DELEGATE`](super::DELEGATE) request. `options` leads back to the command.
    pub(crate) async fn serve_delegated(&self, params: &Json, options: Options) -> Result<Json> {
        let Delegated { work, timeout } = params.parse().map_err(|_| misunderstanding())?;
        // A command does not wait out a backoff.
        if self.status().next_attempt.is_some() {
            self.reconnect();
        }
        let outcome =
            self.work(work, Options { limit: TimeLimit::start(timeout), ..options }).await;
        let mut status = self.status();
        // Nor does it stay for the next attempt.
        if status.state == State::Reconnecting && status.next_attempt.take().is_some() {
            status.state = State::Parked;
        }
        encode::object_of(&Reply { outcome, status }, "the daemon's reply")
    }

    async fn work(&self, work: Work, mut options: Options) -> Result<Done> {
        let limit = options.limit;
        match work {
            Work::Connect { wake } => {
                self.one_attempt(wake).await?;
                let screened = self.tools_within(limit).await?;
                // The command applies its own filter and lock, and so gives their warnings.
                let all = self.0.lease()?.supervisor.tools().unwrap_or(screened);
                Ok(Done::Listing(SerializedListing::of(&all)))
            }
            Work::List(method) => {
                self.one_attempt(true).await?;
                let list = List::ALL.into_iter().find(|list| list.method() == method);
                Ok(Done::Listing(match list.ok_or_else(misunderstanding)? {
                    list @ List::Tools => SerializedListing::of(
                        &self.0.execute(&mut ListTools, Label::of(list), limit).await?,
                    ),
                    List::Prompts => self.packed::<Prompt>(limit).await?,
                    List::Resources => self.packed::<Resource>(limit).await?,
                    List::Templates => self.packed::<ResourceTemplate>(limit).await?,
                }))
            }
            Work::Call { method, name, params, meta, is_raw } => {
                let json = |text: &str| Json::checked(text).map_err(|_| misunderstanding());
                options.meta = Some(json(&meta));
                let params = Object::default().and_members(json(&params)?.view(), &[]);
                let source = if is_raw { Source::Raw } else { Source::Typed };
                let outcome = self.send(method.into(), name, Ok(params), source, options).await;
                Ok(Done::Result { json: outcome.result?.to_string(), restarted: outcome.restarted })
            }
        }
    }

    async fn one_attempt(&self, wake: bool) -> Result<()> {
        if !wake && self.status().state == State::Idle {
            return Ok(());
        }
        self.ready().await.map(drop).map_err(|error| self.status().last_error.unwrap_or(error))
    }

    async fn packed<T: ListItem>(&self, limit: TimeLimit) -> Result<SerializedListing> {
        let mut list = ListOf::<T>(PhantomData);
        Ok(SerializedListing::of(&self.0.execute(&mut list, Label::of(T::LIST), limit).await?))
    }
}
