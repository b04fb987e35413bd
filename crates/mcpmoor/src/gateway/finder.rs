//! Search mode: two tools that stand for all the others, so that a model pays only for those that
//! it needs. A search sees what a listing would, and a call takes the path of any other.

use std::sync::Arc;

use futures_util::future::join_all;
use tokio::sync::Mutex;

use super::caller::Caller;
use super::hub::Hub;
use super::message::{self, Request};
use super::reply::{self, Fault, Outcome};
use super::shelf::Shelf;
use super::translate::{self, tool_error};
use crate::catalog::{NamedTool, ToolIndex, fit_for_model};
use crate::wire::model::{Listing, Tool};
use crate::wire::{Json, Object, View, code, without_hidden};

pub(super) const SEARCH: &str = "search_tools";
pub(super) const CALL: &str = "call_tool";

const DEFAULT_LIMIT: i64 = 5;

/// More than this would defeat the purpose.
const MAX_LIMIT: i64 = 50;

/// Enough of the servers' names to tell a model what it might search for.
const SERVER_NAMES_BYTES: usize = 400;

const SEARCH_SCHEMA: &str = r#"{"type":"object","properties":{"query":{"type":"string","description":"The task in a few words, or a tool's name."},"limit":{"type":"integer","minimum":1,"maximum":50,"default":5}},"required":["query"]}"#;
const CALL_SCHEMA: &str = r#"{"type":"object","properties":{"name":{"type":"string"},"arguments":{"type":"object","description":"As the tool's inputSchema describes.","additionalProperties":true}},"required":["name"]}"#;

type Sources = Vec<(Arc<Shelf>, Listing<Tool>)>;

/// The index, and the listings that it was made from. Searches take turns at making a new one.
#[derive(Default)]
pub(super) struct Finder(Mutex<Option<(Sources, Arc<ToolIndex<Offered>>)>>);

/// A tool under the name that the gateway gives it.
struct Offered(String, Tool);

impl NamedTool for Offered {
    fn name(&self) -> &str {
        &self.0
    }

    fn tool(&self) -> &Tool {
        &self.1
    }
}

impl Hub {
    /// The answer to `tools/list`. It waits for no server.
    pub(super) fn search_listing(&self) -> Json {
        let shelves = self.directory.shelves();
        let servers = Vec::from_iter(shelves.iter().map(|shelf| shelf.name())).join(", ");
        let about = format!(
            "Finds tools for a task, best first, with their input schemas. Run one with {CALL}. \
             If none fits, search again in other words. Servers: {}.",
            fit_for_model(&servers, SERVER_NAMES_BYTES)
        );
        let tool = |name, about: &str, schema| {
            Object::default()
                .text("name", name)
                .text("description", about)
                .raw("inputSchema", schema)
        };
        let tools = [
            tool(SEARCH, &about, SEARCH_SCHEMA)
                .raw("annotations", r#"{"readOnlyHint":true}"#)
                .to_json(),
            tool(CALL, &format!("Runs a tool that {SEARCH} found."), CALL_SCHEMA).to_json(),
        ];
        Object::default().raw("tools", &reply::array(tools.iter().map(Json::as_str))).to_json()
    }

    pub(super) async fn search_tools(&self, finder: &Finder, request: &Request) -> Outcome {
        let given = |key| request.params.view().get("arguments")?.get(key);
        let Some(query) = given("query").and_then(View::as_str) else {
            return Ok(tool_error(&format!("`{SEARCH}` needs a string `query`")));
        };
        let Some(limit @ 1..) = given("limit").map_or(Some(DEFAULT_LIMIT), View::as_i64) else {
            return Ok(tool_error("`limit` must be a whole number above 0"));
        };
        let index = self.index(finder).await?;
        let describe = |Offered(name, tool): &Offered| {
            let about = tool.description().or_else(|| tool.title()).unwrap_or_default();
            let found = Object::default().text("name", name).text("description", &about);
            found.raw("inputSchema", tool.input_schema().as_str()).to_json()
        };
        let found = index.search(&query, limit.min(MAX_LIMIT) as usize);
        let found: Vec<_> = found.into_iter().map(describe).collect();
        let found = Object::default().raw("tools", &reply::array(found.iter().map(Json::as_str)));
        // As structured content too, it would cost some hosts' models twice.
        Ok(translate::with_last_text(
            message::empty().view(),
            &without_hidden(found.to_json().as_str()),
        ))
    }

    /// A model's slips come back as tool errors, which it is shown, and not as protocol errors.
    pub(super) async fn call_tool(&self, request: &Request, caller: &Caller) -> Outcome {
        let given = |key| request.params.view().get("arguments")?.get(key);
        let Some(name) = given("name").and_then(View::as_str) else {
            return Ok(tool_error(&format!("`{CALL}` needs a string `name`")));
        };
        let Some(arguments) = given("arguments").map_or(Some(message::empty()), object) else {
            return Ok(tool_error("`arguments` must be an object"));
        };
        let params = translate::without(request.params.view(), &["arguments"]);
        let inner = Request {
            params: params.raw("arguments", arguments.as_str()).to_json(),
            ..request.clone()
        };
        match self.forward(&inner, caller, "name", &name, self.directory.tool(&name).await).await {
            // In a later round the fault may be about the client's state instead.
            Err(Fault { code: code::INVALID_PARAMS, message, .. })
                if request.params.view().get("requestState").is_none() =>
            {
                Ok(tool_error(&format!(
                    "{message}\n`{SEARCH}` gives the tools' names and schemas."
                )))
            }
            outcome => outcome,
        }
    }

    async fn index(&self, finder: &Finder) -> Result<Arc<ToolIndex<Offered>>, Fault> {
        let shelves = self.directory.shelves();
        let listings = join_all(shelves.iter().map(|shelf| shelf.tools())).await;
        let listed = shelves.iter().cloned().zip(listings);
        let sources: Sources = listed.filter_map(|(shelf, tools)| Some((shelf, tools?))).collect();

        let mut kept = finder.0.lock().await;
        if let Some((known, index)) = &*kept
            && known.len() == sources.len()
            && known.iter().zip(&sources).all(|(a, b)| Arc::ptr_eq(&a.0, &b.0) && a.1.is(&b.1))
        {
            return Ok(Arc::clone(index));
        }
        let mut tools = Vec::new();
        let mut offer =
            |name: &str, tool: &Tool| tools.push(Offered(name.to_owned(), tool.clone()));
        for (shelf, listing) in &sources {
            match self.directory.bridged() {
                Some(_) => listing.iter().for_each(|tool| offer(tool.name(), tool)),
                None => {
                    shelf.tool_names.of(listing.clone()).iter().for_each(|it| offer(it.0, it.1))
                }
            }
        }
        // Thousands of tools take long enough to hold up other clients' calls.
        let index = tokio::task::spawn_blocking(|| Arc::new(ToolIndex::new(tools))).await;
        let index = index.map_err(|_| Fault::new(code::INTERNAL_ERROR, "the search failed"))?;
        *kept = Some((sources, Arc::clone(&index)));
        Ok(index)
    }
}

impl Request {
    /// The server's tool that it calls, as the gateway names it. In `search` mode that may be the
    /// one inside `call_tool`.
    pub fn tool(&self, search: bool) -> Option<String> {
        let params = self.params.view();
        let name = match params.text("name").filter(|_| self.method == "tools/call")? {
            name if search && name == SEARCH => return None,
            name if search && name == CALL => params.get("arguments")?.text("name")?,
            name => name,
        };
        Some(name.into_owned())
    }
}

/// Given no schema to go by, models often write an object as a string.
fn object(arguments: View<'_>) -> Option<Json> {
    let json = match arguments.as_str() {
        Some(text) => Json::trusted(Json::checked(&text).ok()?.as_str().replace(['\n', '\r'], " ")),
        None => arguments.to_json(),
    };
    json.view().is_object().then_some(json)
}
