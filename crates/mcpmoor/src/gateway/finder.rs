//! Search mode: two tools that stand for all the others, so that a model pays only for those that
//! it needs. A search sees what a listing would, and a call takes the path of any other.

use std::sync::Arc;

use futures_util::future::join_all;
use tokio::sync::Mutex;

use super::caller::Caller;
use super::hub::GatewayState;
use super::message::{self, Request};
use super::reply::{self, RpcError, RpcResult};
use super::shelf::Upstream;
use super::translate::{self, tool_error};
use crate::catalog::{NamedTool, ToolIndex, fit_for_model};
use crate::wire::model::{Listing, Tool};
use crate::wire::{Json, Object, View, code, without_hidden};

pub(super) const SEARCH_TOOL: &str = "search_tools";
pub(super) const CALL_TOOL: &str = "call_tool";

const DEFAULT_LIMIT: i64 = 5;

/// More than this would defeat the purpose.
const MAX_LIMIT: i64 = 50;

/// Enough of the servers' names to tell a model what it might search for.
const MAX_SERVER_NAMES_BYTES: usize = 400;

const SEARCH_SCHEMA: &str = r#"{"type":"object","properties":{"query":{"type":"string","description":"The task in a few words, or a tool's name."},"limit":{"type":"integer","minimum":1,"maximum":50,"default":5}},"required":["query"]}"#;
const CALL_SCHEMA: &str = r#"{"type":"object","properties":{"name":{"type":"string"},"arguments":{"type":"object","description":"As the tool's inputSchema describes.","additionalProperties":true}},"required":["name"]}"#;

type Sources = Vec<(Arc<Upstream>, Listing<Tool>)>;

/// The index, and the listings that it was made from. Searches take turns at making a new one.
#[derive(Default)]
pub(super) struct ToolSearch(Mutex<Option<(Sources, Arc<ToolIndex<ExposedTool>>)>>);

/// A tool under the name that the gateway gives it.
struct ExposedTool(String, Tool);

impl NamedTool for ExposedTool {
    fn name(&self) -> &str {
        &self.0
    }

    fn tool(&self) -> &Tool {
        &self.1
    }
}

impl GatewayState {
    /// The answer to `tools/list`. It waits for no server.
    pub(super) fn search_listing(&self) -> Json {
        let upstreams = self.routes.upstreams();
        let servers = Vec::from_iter(upstreams.iter().map(|upstream| upstream.name())).join(", ");
        let about = format!(
            "Finds tools for a task, best first, with their input schemas. Run one with {CALL_TOOL}. \
             If none fits, search again in other words. Servers: {}.",
            fit_for_model(&servers, MAX_SERVER_NAMES_BYTES)
        );
        let tool = |name, about: &str, schema| {
            Object::default()
                .text("name", name)
                .text("description", about)
                .raw("inputSchema", schema)
        };
        let tools = [
            tool(SEARCH_TOOL, &about, SEARCH_SCHEMA)
                .raw("annotations", r#"{"readOnlyHint":true}"#)
                .to_json(),
            tool(CALL_TOOL, &format!("Runs a tool that {SEARCH_TOOL} found."), CALL_SCHEMA)
                .to_json(),
        ];
        Object::default().raw("tools", &reply::array(tools.iter().map(Json::as_str))).to_json()
    }

    pub(super) async fn search_tools(
        &self,
        tool_search: &ToolSearch,
        request: &Request,
    ) -> RpcResult {
        let given = |key| request.params.view().get("arguments")?.get(key);
        let Some(query) = given("query").and_then(View::as_str) else {
            return Ok(tool_error(&format!("`{SEARCH_TOOL}` needs a string `query`")));
        };
        let Some(limit @ 1..) = given("limit").map_or(Some(DEFAULT_LIMIT), View::as_i64) else {
            return Ok(tool_error("`limit` must be a whole number above 0"));
        };
        let index = self.index(tool_search).await?;
        let describe = |ExposedTool(name, tool): &ExposedTool| {
            let about = tool.description().or_else(|| tool.title()).unwrap_or_default();
            let found = Object::default().text("name", name).text("description", &about);
            found.raw("inputSchema", tool.input_schema().as_str()).to_json()
        };
        let found = index.search(&query, limit.min(MAX_LIMIT) as usize);
        let found: Vec<_> = found.into_iter().map(describe).collect();
        let found = Object::default().raw("tools", &reply::array(found.iter().map(Json::as_str)));
        // As structured content too, it would cost some hosts' models twice.
        Ok(translate::with_text_appended(
            message::empty().view(),
            &without_hidden(found.to_json().as_str()),
        ))
    }

    /// A model's slips come back as tool errors, which it is shown, and not as protocol errors.
    pub(super) async fn call_tool(&self, request: &Request, caller: &Caller) -> RpcResult {
        let given = |key| request.params.view().get("arguments")?.get(key);
        let Some(name) = given("name").and_then(View::as_str) else {
            return Ok(tool_error(&format!("`{CALL_TOOL}` needs a string `name`")));
        };
        let Some(arguments) = given("arguments").map_or(Some(message::empty()), object) else {
            return Ok(tool_error("`arguments` must be an object"));
        };
        let params = translate::without(request.params.view(), &["arguments"]);
        let inner = Request {
            params: params.raw("arguments", arguments.as_str()).to_json(),
            ..request.clone()
        };
        match self.forward(&inner, caller, "name", &name, self.routes.tool(&name).await).await {
            // In a later round the fault may be about the client's state instead.
            Err(RpcError { code: code::INVALID_PARAMS, message, .. })
                if request.params.view().get("requestState").is_none() =>
            {
                Ok(tool_error(&format!(
                    "{message}\n`{SEARCH_TOOL}` gives the tools' names and schemas."
                )))
            }
            outcome => outcome,
        }
    }

    async fn index(
        &self,
        tool_search: &ToolSearch,
    ) -> Result<Arc<ToolIndex<ExposedTool>>, RpcError> {
        let upstreams = self.routes.upstreams();
        let listings = join_all(upstreams.iter().map(|upstream| upstream.tools())).await;
        let listed = upstreams.iter().cloned().zip(listings);
        let sources: Sources =
            listed.filter_map(|(upstream, tools)| Some((upstream, tools?))).collect();

        let mut kept = tool_search.0.lock().await;
        if let Some((known, index)) = &*kept
            && known.len() == sources.len()
            && known.iter().zip(&sources).all(|(a, b)| Arc::ptr_eq(&a.0, &b.0) && a.1.is(&b.1))
        {
            return Ok(Arc::clone(index));
        }
        let mut tools = Vec::new();
        let mut offer =
            |name: &str, tool: &Tool| tools.push(ExposedTool(name.to_owned(), tool.clone()));
        for (upstream, listing) in &sources {
            match self.routes.bridged() {
                Some(_) => listing.iter().for_each(|tool| offer(tool.name(), tool)),
                None => {
                    upstream.tool_names.of(listing.clone()).iter().for_each(|it| offer(it.0, it.1))
                }
            }
        }
        // Thousands of tools take long enough to hold up other clients' calls.
        let index = tokio::task::spawn_blocking(|| Arc::new(ToolIndex::new(tools))).await;
        let index = index.map_err(|_| RpcError::new(code::INTERNAL_ERROR, "the search failed"))?;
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
            name if search && name == SEARCH_TOOL => return None,
            name if search && name == CALL_TOOL => params.get("arguments")?.text("name")?,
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
