//! The daemon's side: it does a command's work on a [`Client`] like any other.

use std::marker::PhantomData;

use super::message::{
    DelegatedOutput, DelegatedReply, DelegatedRequest, DelegatedWork, misunderstanding,
};
use crate::client::call::Options;
use crate::client::limit::{OperationLabel, TimeLimit};
use crate::client::operations::{ListOf, ListTools};
use crate::client::request::Source;
use crate::client::{Client, State};
use crate::error::Result;
use crate::wire::model::{List, ListItem, Prompt, Resource, ResourceTemplate, SerializedListing};
use crate::wire::{Json, Object, encode};

impl Client {
    /// Answers a [`DELEGATE`](super::DELEGATE) request. `options` leads back to the command.
    pub(crate) async fn serve_delegated(&self, params: &Json, options: Options) -> Result<Json> {
        let DelegatedRequest { work, timeout } = params.parse().map_err(|_| misunderstanding())?;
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
        encode::object_of(&DelegatedReply { outcome, status }, "the daemon's reply")
    }

    async fn work(&self, work: DelegatedWork, mut options: Options) -> Result<DelegatedOutput> {
        let limit = options.limit;
        match work {
            DelegatedWork::Connect { wake } => {
                self.one_attempt(wake).await?;
                let screened = self.tools_within(limit).await?;
                // The command applies its own filter and lock, and so gives their warnings.
                let all = self.0.lease()?.supervisor.tools().unwrap_or(screened);
                Ok(DelegatedOutput::Listing(SerializedListing::of(&all)))
            }
            DelegatedWork::List(method) => {
                self.one_attempt(true).await?;
                let list = List::ALL.into_iter().find(|list| list.method() == method);
                Ok(DelegatedOutput::Listing(match list.ok_or_else(misunderstanding)? {
                    list @ List::Tools => SerializedListing::of(
                        &self.0.execute(&mut ListTools, OperationLabel::of(list), limit).await?,
                    ),
                    List::Prompts => self.packed::<Prompt>(limit).await?,
                    List::Resources => self.packed::<Resource>(limit).await?,
                    List::Templates => self.packed::<ResourceTemplate>(limit).await?,
                }))
            }
            DelegatedWork::Call { method, name, params, meta, is_raw } => {
                let json = |text: &str| Json::checked(text).map_err(|_| misunderstanding());
                options.meta = Some(json(&meta));
                let params = Object::default().and_members(json(&params)?.view(), &[]);
                let source = if is_raw { Source::Raw } else { Source::Typed };
                let outcome = self.send(method.into(), name, Ok(params), source, options).await;
                Ok(DelegatedOutput::Result {
                    json: outcome.result?.to_string(),
                    restarted: outcome.restarted,
                })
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
        Ok(SerializedListing::of(
            &self.0.execute(&mut list, OperationLabel::of(T::LIST), limit).await?,
        ))
    }
}
