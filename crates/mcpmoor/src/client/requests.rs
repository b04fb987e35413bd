//! What a [`Client`] can ask of its server.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::sync::{Arc, Weak};

use serde::Serialize;

use super::Client;
use super::call::{Call, Options};
use super::handle::Handle;
use super::limit::{OperationLabel, TimeLimit};
use super::operations::{ApplyDesiredState, ListOf, ListTools};
use super::policy::{MAX_ATTEMPT_WAIT, NotReady};
use super::request::{CallHead, CallRequest, Source};
use super::send::CallOutcome;
use crate::error::Result;
use crate::wire::model::{
    Completion, List, ListItem, Listing, LogLevel, Prompt, PromptResult, ReadResult, Resource,
    ResourceTemplate, Tool, ToolResult,
};
use crate::wire::{Json, Object, View, encode};

impl Client {
    /// The server's tools. They are kept up to date in the background, so this waits only if they
    /// are not known yet, and does not start a lazy server.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> mcpmoor::Result<()> {
    /// # let server = mcpmoor::ServerConfig::stdio("python3", ["doc/notes.py"]);
    /// # let notes = mcpmoor::Client::connect("notes", server).await?;
    /// let tools = notes.tools().await?;
    /// assert!(tools.iter().map(|tool| tool.name()).eq(["add_note", "list_notes", "clear_notes"]));
    /// assert!(tools.find("list_notes").unwrap().is_read_only());
    /// # notes.close().await;
    /// # Ok(()) }
    /// ```
    pub fn tools(&self) -> Call<Listing<Tool>> {
        let client = self.clone();
        Call::new(move |options| async move { client.tools_within(options.limit).await })
    }

    /// Asks the server for its tools now. For servers that change them without saying so.
    pub fn refresh_tools(&self) -> Call<Listing<Tool>> {
        let handle = Arc::clone(&self.0);
        Call::new(move |options| async move {
            let all = handle
                .execute(&mut ListTools, OperationLabel::of(List::Tools), options.limit)
                .await?;
            handle.lease()?.screened(all)
        })
    }

    /// Calls a tool. `arguments` is anything that serialises as a JSON object, or `()` for none.
    ///
    /// If the connection is lost, the call is sent again only where that cannot run it twice, or
    /// where the tool is marked as safe to repeat. Otherwise the error's
    /// [`delivery`](crate::Error::delivery) says what is known.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = mcpmoor::ServerConfig::stdio("python3", ["doc/notes.py"]);
    /// # let notes = mcpmoor::Client::connect("notes", server).await?;
    /// #[derive(serde::Deserialize)]
    /// struct Saved {
    ///     id: u32,
    /// }
    ///
    /// let result = notes.call("add_note", serde_json::json!({ "text": "Buy milk" })).await?;
    /// let saved: Saved = result.structured_content().unwrap().parse()?;
    /// assert_eq!(saved.id, 1);
    ///
    /// // A tool that ran and failed gives a result, which a model can learn from.
    /// let result = notes.call("add_note", ()).await?;
    /// assert!(result.is_error());
    /// assert_eq!(result.text(), "a note needs a text");
    /// # notes.close().await;
    /// # Ok(()) }
    /// ```
    pub fn call(&self, tool: &str, arguments: impl Serialize) -> Call<ToolResult> {
        self.call_with(tool, encode::named(tool, &arguments))
    }

    /// Lists the server's resources.
    pub fn resources(&self) -> Call<Listing<Resource>> {
        self.list()
    }

    /// Lists the server's resource templates.
    pub fn resource_templates(&self) -> Call<Listing<ResourceTemplate>> {
        self.list()
    }

    /// Reads a resource.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> mcpmoor::Result<()> {
    /// # let server = mcpmoor::ServerConfig::stdio("python3", ["doc/notes.py"]);
    /// # let notes = mcpmoor::Client::connect("notes", server).await?;
    /// notes.call("add_note", serde_json::json!({ "text": "Buy milk" })).await?;
    /// let resources = notes.resources().await?;
    /// assert_eq!(notes.read(resources[0].uri()).await?.text(), "Buy milk");
    /// # notes.close().await;
    /// # Ok(()) }
    /// ```
    pub fn read(&self, uri: &str) -> Call<ReadResult> {
        let params = Object::default().text("uri", uri);
        self.ask("resources/read", uri, Ok(params), |json, _| ReadResult::new(json))
    }

    /// Asks to be told when a resource changes, by [`Event::ResourceUpdated`]. The subscription
    /// outlasts reconnects, and ends when it is dropped.
    ///
    /// [`Event::ResourceUpdated`]: super::Event::ResourceUpdated
    pub fn subscribe(&self, uri: &str) -> Call<Subscription> {
        let (handle, uri) = (Arc::clone(&self.0), uri.to_owned());
        Call::new(move |options| async move {
            handle.subscriber.subscribe(&uri);
            let subscription = Subscription { handle: Arc::downgrade(&handle), uri };
            let uri = Some(subscription.uri());
            handle
                .execute(
                    &mut ApplyDesiredState { uri },
                    OperationLabel::request("resources/subscribe", uri),
                    options.limit,
                )
                .await?;
            Ok(subscription)
        })
    }

    /// Lists the server's prompts.
    pub fn prompts(&self) -> Call<Listing<Prompt>> {
        self.list()
    }

    /// Gets a prompt. `arguments` serialises as an object of strings, or is `()` for none.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> mcpmoor::Result<()> {
    /// # let server = mcpmoor::ServerConfig::stdio("python3", ["doc/notes.py"]);
    /// # let notes = mcpmoor::Client::connect("notes", server).await?;
    /// let prompt = notes.prompt("summarise", serde_json::json!({ "length": "one line" })).await?;
    /// let message = prompt.messages().next().unwrap();
    /// assert_eq!(message.role(), "user");
    /// assert_eq!(message.text(), "Summarise my notes in one line.");
    /// # notes.close().await;
    /// # Ok(()) }
    /// ```
    pub fn prompt(&self, name: &str, arguments: impl Serialize) -> Call<PromptResult> {
        let params = encode::named(name, &arguments);
        self.ask("prompts/get", name, params, |json, _| PromptResult::new(json))
    }

    /// Asks for values of a prompt's argument that begin with `value`. `others` holds the
    /// arguments chosen so far, or is `()`.
    pub fn complete_prompt(
        &self,
        prompt: &str,
        argument: &str,
        value: &str,
        others: impl Serialize,
    ) -> Call<Completion> {
        let reference = Object::default().text("type", "ref/prompt").text("name", prompt);
        self.complete(&reference, argument, value, &others)
    }

    /// The same for a variable of a resource template.
    pub fn complete_resource(
        &self,
        template: &str,
        argument: &str,
        value: &str,
        others: impl Serialize,
    ) -> Call<Completion> {
        let reference = Object::default().text("type", "ref/resource").text("uri", template);
        self.complete(&reference, argument, value, &others)
    }

    /// Asks the server to log from this level up, now and after every reconnect. Its messages
    /// go to the [log handler](crate::Handlers::logs).
    pub fn set_log_level(&self, level: LogLevel) -> Call<()> {
        let handle = Arc::clone(&self.0);
        Call::new(move |options| async move {
            *handle.subscriber.log_level.lock() = Some(level);
            handle
                .execute(
                    &mut ApplyDesiredState { uri: None },
                    OperationLabel::request("logging/setLevel", None),
                    options.limit,
                )
                .await
        })
    }

    /// Sends any request, and returns its result as it came. The `_meta` and headers that the
    /// revision requires are added. A method that we do not know is never sent twice.
    pub fn request(&self, method: &str, params: impl Serialize) -> Call<Json> {
        let (client, method) = (self.clone(), method.to_owned());
        let params = encode::object_of(&params, "parameters");
        Call::new(move |mut options| async move {
            let params = params.map_err(|error| error.with_server(client.name()))?;
            // Of two names a server may take either, so a filter must not go by one of them.
            let keys = params.view().members().filter_map(|(key, _)| key.as_str());
            let names = keys.filter(|key| key.eq_ignore_ascii_case("name")).count();
            let name = params.view().text("name").filter(|_| names == 1).map(String::from);
            if let Some(written) = params.view().get("_meta") {
                options.meta = Some(merged_meta(options.meta, written));
            }
            let params = Object::default().and_members(params.view(), &["_meta"]);
            client.send(method.into(), name, Ok(params), Source::Raw, options).await.result
        })
    }

    pub(crate) fn call_json(&self, tool: &str, arguments: Result<Json>) -> Call<ToolResult> {
        let params =
            |json: Json| Object::default().text("name", tool).raw("arguments", json.as_str());
        self.call_with(tool, arguments.map(params))
    }

    fn call_with(&self, tool: &str, params: Result<Object>) -> Call<ToolResult> {
        self.ask("tools/call", tool, params, ToolResult::new)
    }

    pub(crate) async fn tools_within(&self, limit: TimeLimit) -> Result<Listing<Tool>> {
        if self.0.delegation().is_some() {
            Box::pin(self.0.delegate_tools(limit)).await.transpose()?;
        }
        let lease = self.0.lease()?;
        let supervisor = &*lease.supervisor;
        if let Some(tools) = supervisor.fresh_tools() {
            return lease.screened(tools);
        }
        let label = OperationLabel::request(List::Tools.method(), None);
        let mut deadline = limit.deadline(self.name(), label, &supervisor.settings);
        let mut logins = super::LoginAttempts::default();
        let outcome = loop {
            let listed =
                Handle::wait_for(supervisor, &deadline, MAX_ATTEMPT_WAIT, |state, wait_until| {
                    state.lifecycle.demand(supervisor.clocks().now, wait_until)?;
                    state.tools.as_ref().map(|tools| tools.listing.clone()).ok_or(NotReady::Wait)
                });
            let error = match Box::pin(listed).await {
                Ok(tools) => break lease.screened(tools),
                Err(error) => error,
            };
            match logins.try_login(&error, &self.0.host, supervisor, Some(&mut deadline)).await {
                Ok(true) => {}
                Ok(false) => break Err(error),
                Err(error) => break Err(error),
            }
        };
        outcome.map_err(|error| error.with_server(self.name()))
    }

    fn list<T: ListItem>(&self) -> Call<Listing<T>> {
        let handle = Arc::clone(&self.0);
        Call::new(move |options| async move {
            handle
                .execute(&mut ListOf(PhantomData), OperationLabel::of(T::LIST), options.limit)
                .await
        })
    }

    fn complete(
        &self,
        reference: &Object,
        argument: &str,
        value: &str,
        others: &impl Serialize,
    ) -> Call<Completion> {
        let params = encode::object_of(others, "other arguments").map(|others| {
            let partial = Object::default().text("name", argument).text("value", value);
            let params = Object::default().object("ref", reference).object("argument", &partial);
            match others.view().members().next() {
                Some(_) => {
                    params.object("context", &Object::default().raw("arguments", others.as_str()))
                }
                None => params,
            }
        });
        self.ask("completion/complete", argument, params, |json, _| Completion::new(json))
    }

    fn ask<T: 'static>(
        &self,
        method: &'static str,
        subject: &str,
        params: Result<Object>,
        read: fn(Json, bool) -> T,
    ) -> Call<T> {
        let (client, name) = (self.clone(), Some(subject.to_owned()));
        Call::new(move |options| async move {
            let outcome = client.send(method.into(), name, params, Source::Typed, options).await;
            outcome.result.map(|json| read(json, outcome.restarted))
        })
    }

    /// Makes a call in the host's own name.
    pub(super) async fn send(
        &self,
        method: Cow<'static, str>,
        name: Option<String>,
        params: Result<Object>,
        source: Source,
        mut options: Options,
    ) -> CallOutcome {
        let (client, server) =
            (Arc::clone(&self.0.host.identity.name), Some(Arc::clone(&self.0.name)));
        let head = CallHead { client, server, method, name };
        match params.and_then(|params| CallRequest::new(head, params, source, &mut options)) {
            Ok(call) => self.0.send(&call, options.on_progress).await,
            Err(error) => Err(error.with_server(self.name())).into(),
        }
    }
}

/// The `_meta` of a raw request: what [`Call::meta`] added, and the rest of what was written.
fn merged_meta(added: Option<Result<Json>>, written: View<'_>) -> Result<Json> {
    let Some(added) = added.transpose()? else { return Ok(written.to_json()) };
    let keys: Vec<_> = added.view().members().filter_map(|(key, _)| key.as_str()).collect();
    let keys: Vec<_> = keys.iter().map(|key| &**key).collect();
    Ok(Object::default().and_members(added.view(), &[]).and_members(written, &keys).to_json())
}

/// Keeps a resource subscribed to, until it is dropped. See [`Client::subscribe`].
#[derive(Debug)]
#[must_use = "dropping a subscription ends it"]
pub struct Subscription {
    handle: Weak<Handle>,
    uri: String,
}

impl Subscription {
    /// The resource.
    pub fn uri(&self) -> &str {
        &self.uri
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let Some(handle) = self.handle.upgrade() else { return };
        handle.subscriber.unsubscribe(&self.uri);
        handle.desired_state_changed();
    }
}
