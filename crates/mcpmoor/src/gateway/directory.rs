//! The servers' lists as one, and the way back from a name or a URI to its server.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures_util::future::{join, join_all};
use parking_lot::{Mutex, RwLock};

use super::audience::Audience;
use super::reply;
use super::shelf::{Kept, Shelf};
use super::translate;
use super::uris::{self, Links};
use crate::catalog::names;
use crate::client::State;
use crate::error::{Error, ErrorKind, Result};
use crate::fleet::{Fleet, routing};
use crate::wire::model::{List, ListItem, Listing, Prompt, Resource, ResourceTemplate, Tool};
use crate::wire::{Json, Object, Revision};

type Shelves = Arc<[Arc<Shelf>]>;

pub(super) struct Directory {
    fleet: Fleet,
    /// The one server that is served as it is.
    bridged: Option<String>,
    audience: Arc<Audience>,
    /// In the configuration's order.
    shelves: RwLock<Shelves>,
    /// The lists that some client has had.
    listed: Mutex<BTreeSet<List>>,
    links: Mutex<Links>,
}

/// A tool, prompt or resource as its server knows it.
pub(super) struct Located {
    pub(super) shelf: Arc<Shelf>,
    pub(super) name: String,
    /// The client named the server in the URI, and expects the same in return.
    pub(super) is_qualified: bool,
}

impl Located {
    /// Its name or URI as a JSON string.
    pub(super) fn quoted(&self) -> String {
        reply::string(&self.name)
    }

    pub(super) fn new(shelf: &Arc<Shelf>, name: &str) -> Self {
        Self { shelf: Arc::clone(shelf), name: name.to_owned(), is_qualified: false }
    }
}

impl Directory {
    pub(super) fn new(fleet: Fleet, bridged: Option<String>, audience: Arc<Audience>) -> Self {
        let (shelves, listed, links) = Default::default();
        Self { fleet, bridged, audience, shelves, listed, links }
    }

    pub(super) fn fleet(&self) -> &Fleet {
        &self.fleet
    }

    pub(super) fn bridged(&self) -> Option<&str> {
        self.bridged.as_deref()
    }

    pub(super) fn shelves(&self) -> Shelves {
        Arc::clone(&self.shelves.read())
    }

    pub(super) fn shelf(&self, server: &str) -> Option<Arc<Shelf>> {
        self.shelves.read().iter().find(|shelf| shelf.name() == server).cloned()
    }

    /// The server of a bridge.
    pub(super) fn bridge(&self) -> Option<Arc<Shelf>> {
        self.shelf(self.bridged()?)
    }

    /// Follows the fleet's members.
    pub(super) fn update(&self) {
        let mut shelves = self.shelves.write();
        if self.fleet.consists_of(shelves.iter().map(|shelf| &shelf.client)) {
            return;
        }
        let before = std::mem::take(&mut *shelves);
        let mut gone: HashMap<_, _> = before.iter().map(|shelf| (shelf.name(), shelf)).collect();
        let was_listed = |list| self.listed.lock().contains(&list);
        let members =
            self.fleet.clients().into_iter().map(|client| match gone.get(client.name()) {
                Some(&shelf) if shelf.client.is(&client) => {
                    gone.remove(client.name());
                    Arc::clone(shelf)
                }
                _ => Arc::new(Shelf::new(client, Arc::clone(&self.audience), was_listed)),
            });
        *shelves = members.collect();
        drop(shelves);
        for shelf in gone.values() {
            shelf.tools_changed();
            shelf.state_changed(State::Closed);
        }
    }

    /// A whole list, as one page: many hosts never ask for a second.
    pub(super) async fn list(&self, list: List, revision: Revision) -> Json {
        let items = match list {
            List::Tools => self.tools(revision).await,
            List::Prompts => self.prompts().await,
            List::Resources => {
                let listings = self.gather().await;
                let links = self.links.lock();
                let is_linked_elsewhere = |shelf: &Shelf, uri: &str| {
                    links.server_of(uri).is_some_and(|server| server != shelf.name())
                };
                self.by_uri(&listings, Resource::uri, is_linked_elsewhere)
            }
            List::Templates => {
                self.by_uri(&self.gather().await, ResourceTemplate::uri_template, |_, _| false)
            }
        };
        self.listed.lock().insert(list);
        let result =
            Object::default().raw(list.field(), &reply::array(items.iter().map(Json::as_str)));
        let missing = if list == List::Tools { self.missing() } else { Object::default() };
        if missing.is_empty() {
            return result.to_json();
        }
        result.object("_meta", &Object::default().object("mcpmoor/unavailable", &missing)).to_json()
    }

    /// The servers that should have tools and have none to show, with their states.
    fn missing(&self) -> Object {
        let mut all = Object::default();
        for shelf in self.shelves().iter().filter(|shelf| shelf.client.known_tools().is_none()) {
            let (server, state) = (shelf.name(), shelf.client.status().state);
            if matches!(state, State::Connecting | State::Reconnecting) {
                tracing::warn!(server, "not ready yet; its tools will be announced when it is");
            }
            if state != State::Disabled {
                let [key, value] =
                    [server, state.as_str()].map(|it| Json::trusted(reply::string(it)));
                all = all.member(key.view(), value.view());
            }
        }
        all
    }

    async fn tools(&self, revision: Revision) -> Vec<Json> {
        let shelves = self.shelves();
        let listings = join_all(shelves.iter().map(|shelf| shelf.tools())).await;
        let mut items = Vec::new();
        for (shelf, tools) in
            shelves.iter().zip(listings).filter_map(|(it, tools)| Some((it, tools?)))
        {
            match self.bridged {
                Some(_) => items.extend(tools.iter().map(|tool| tool.json().clone())),
                None => items.extend(shelf.tool_names.of(tools).iter().map(renamed)),
            }
        }
        items.into_iter().map(|tool| translate::tool(tool, revision)).collect()
    }

    async fn prompts(&self) -> Vec<Json> {
        let mut items = Vec::new();
        for (shelf, prompts) in self.gather::<Prompt>().await {
            match self.bridged {
                Some(_) => items.extend(prompts.iter().map(|prompt| prompt.json().clone())),
                None => items.extend(shelf.prompt_names.of(prompts).iter().map(renamed)),
            }
        }
        items
    }

    async fn gather<T: Kept>(&self) -> Vec<(Arc<Shelf>, Listing<T>)> {
        let shelves = self.shelves();
        let listings = join_all(shelves.iter().map(Shelf::listing)).await;
        shelves.iter().cloned().zip(listings).filter_map(|(it, list)| Some((it, list?))).collect()
    }

    /// Where servers clash, all of them are qualified, so that the bare URI never changes owner.
    fn by_uri<T: ListItem>(
        &self,
        listings: &[(Arc<Shelf>, Listing<T>)],
        uri: fn(&T) -> &str,
        is_taken: impl Fn(&Shelf, &str) -> bool,
    ) -> Vec<Json> {
        let all =
            || listings.iter().flat_map(|(shelf, items)| items.iter().map(move |it| (shelf, it)));
        let mut owners = HashMap::new();
        for (shelf, item) in all() {
            let owner = owners.entry(uris::literals(uri(item))).or_insert(Some(shelf.name()));
            owner.take_if(|owner| *owner != shelf.name());
        }
        let shown = |(shelf, item): (&Arc<Shelf>, &T)| {
            let uri = uri(item);
            let clashes = owners[&uris::literals(uri)].is_none() || is_taken(shelf, uri);
            if self.bridged.is_none() && (clashes || uris::looks_qualified(uri)) {
                return translate::with_text(
                    item.source().view(),
                    T::LIST.key(),
                    &uris::qualify(shelf.name(), uri),
                );
            }
            item.source().clone()
        };
        all().map(shown).collect()
    }

    pub(super) async fn tool(&self, name: &str) -> Result<Located> {
        match self.known_tool(name) {
            Some(found) => Ok(found),
            None => Box::pin(self.wait_for_tool(name)).await,
        }
    }

    /// What nearly every call needs, with no waiting.
    fn known_tool(&self, name: &str) -> Option<Located> {
        if let Some(shelf) = self.bridge() {
            return Some(Located::new(&shelf, name));
        }
        let shelves = self.shelves();
        shelves.iter().filter(|it| names::could_be_from(name, it.name())).find_map(|shelf| {
            let tools = shelf.tool_names.of(shelf.client.known_tools()?);
            Some(Located::new(shelf, tools.find(name)?.name()))
        })
    }

    async fn wait_for_tool(&self, name: &str) -> Result<Located> {
        self.by_name("tool", name, |shelf| async move {
            let tool = shelf.tool_names.tool(shelf.client.tools().await?, name)?;
            Ok(Located::new(&shelf, tool.name()))
        })
        .await
    }

    /// A tool as its server describes it, if that server is known to have it.
    pub(super) async fn definition(&self, name: &str) -> Option<Tool> {
        let Located { shelf, name, .. } = self.tool(name).await.ok()?;
        let tools = match shelf.client.known_tools() {
            Some(tools) => tools,
            None => shelf.tools().await?,
        };
        tools.find(&name).cloned()
    }

    pub(super) async fn prompt(&self, name: &str) -> Result<Located> {
        self.by_name("prompt", name, |shelf| async move {
            let find = |prompts| {
                shelf.prompt_names.of(prompts).find(name).map(|it| Located::new(&shelf, it.name()))
            };
            match shelf.last().and_then(find) {
                Some(found) => Ok(found),
                None => find(shelf.ask().await?).ok_or_else(|| routing::no_such("prompt", name)),
            }
        })
        .await
    }

    async fn by_name<F>(
        &self,
        what: &str,
        name: &str,
        look: impl Fn(Arc<Shelf>) -> F,
    ) -> Result<Located>
    where
        F: Future<Output = Result<Located>>,
    {
        if let Some(shelf) = self.bridge() {
            return Ok(Located::new(&shelf, name));
        }
        let shelves = self.shelves();
        let could_own = |shelf: &&Arc<Shelf>| names::could_be_from(name, shelf.name());
        let found =
            routing::first_to_have(shelves.iter().filter(could_own).cloned().collect(), look);
        found.await.unwrap_or_else(|| Err(routing::no_such(what, name)))
    }

    /// The server of a resource, or of a template as it was listed.
    pub(super) async fn resource(&self, uri: &str) -> Result<Located> {
        if let Some(shelf) = self.bridge() {
            return Ok(Located::new(&shelf, uri));
        }
        let unknown = || not_found(format!("no server has the resource `{uri}`"));
        if let Some((server, own)) = uris::unqualify(uri) {
            let shelf = self.shelf(&server).ok_or_else(unknown)?;
            return Ok(Located { is_qualified: true, ..Located::new(&shelf, own) });
        }
        let linked = self.links.lock().server_of(uri).map(str::to_owned);
        let mut owners = Vec::from_iter(linked.and_then(|server| self.shelf(&server)));
        if owners.is_empty() {
            owners = self.owners(uri);
        }
        if owners.is_empty() {
            join(self.gather::<Resource>(), self.gather::<ResourceTemplate>()).await;
            owners = self.owners(uri);
        }
        // A server may have resources that it does not list.
        if owners.is_empty() {
            let has_resources = |shelf: &&Arc<Shelf>| {
                shelf.client.status().info.is_some_and(|info| info.offers(List::Resources))
            };
            owners = self.shelves().iter().filter(has_resources).cloned().collect();
            if owners.len() != 1 {
                return Err(unknown());
            }
        }
        if let [only] = &owners[..] {
            return Ok(Located::new(only, uri));
        }
        let choices: Vec<_> = owners.iter().map(|shelf| uris::qualify(shelf.name(), uri)).collect();
        Err(not_found(format!("several servers have `{uri}`; use `{}`", choices.join("` or `"))))
    }

    /// The URI under which a client can follow a link in a server's result, if not the same.
    pub(super) fn link(&self, from: &Shelf, uri: &str) -> Option<String> {
        if self.bridged.is_some() {
            return None;
        }
        let stays = !uris::looks_qualified(uri)
            && self.owners(uri).iter().all(|owner| owner.name() == from.name())
            && self.links.lock().claim(uri, from.name());
        (!stays).then(|| uris::qualify(from.name(), uri))
    }

    /// The servers that list a URI or, failing that, whose templates spell out most of it.
    fn owners(&self, uri: &str) -> Vec<Arc<Shelf>> {
        let claim = |shelf: &Shelf| {
            if shelf.last::<Resource>().is_some_and(|resources| resources.find(uri).is_some()) {
                return Some(usize::MAX);
            }
            let templates = shelf.last::<ResourceTemplate>()?;
            templates.iter().filter_map(|template| uris::fit(template.uri_template(), uri)).max()
        };
        let shelves = self.shelves();
        let claims: Vec<_> = shelves.iter().filter_map(|it| Some((claim(it)?, it))).collect();
        let best = claims.iter().map(|(claim, _)| *claim).max();
        claims
            .iter()
            .filter(|(claim, _)| Some(*claim) == best)
            .map(|(_, it)| Arc::clone(it))
            .collect()
    }
}

fn renamed<T: ListItem>((name, item): (&Arc<str>, &T)) -> Json {
    translate::with_text(item.source().view(), "name", name)
}

fn not_found(why: String) -> Error {
    Error::new(ErrorKind::NotFound, why)
}
