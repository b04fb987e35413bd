//! Merges the servers' lists, and resolves a name or a URI to its server.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures_util::future::{join, join_all};
use parking_lot::{Mutex, RwLock};

use super::upstream::{CachedItem, Upstream};
use super::uris::{self, LinkOwners};
use crate::catalog::names;
use crate::client::State;
use crate::error::{Error, ErrorKind, Result};
use crate::fleet::Fleet;
use crate::fleet::routing::{self, NameCache};
use crate::gateway::message::{reply, translate};
use crate::gateway::session::{ChangeNotifier, ResourceWatch};
use crate::wire::model::{List, ListItem, Listing, Resource, ResourceTemplate, Tool};
use crate::wire::{Json, Object, Revision};

type Upstreams = Arc<[Arc<Upstream>]>;

/// One list of each server that has it.
pub(crate) type Listings<T> = Vec<(Arc<Upstream>, Listing<T>)>;

pub(crate) struct RouteTable {
    pub(crate) fleet: Fleet,
    /// The one server that is served as it is.
    pub(crate) bridged: Option<String>,
    pub(crate) notifier: Arc<ChangeNotifier>,
    /// In the configuration's order.
    upstreams: RwLock<Upstreams>,
    /// The lists that some client has had.
    listed: Mutex<BTreeSet<List>>,
    links: Mutex<LinkOwners>,
}

/// A tool, prompt or resource as its server knows it.
pub(crate) struct RouteTarget {
    pub(crate) upstream: Arc<Upstream>,
    pub(crate) name: String,
    /// The client named the server in the URI, and expects the same in return.
    pub(crate) is_qualified: bool,
}

impl RouteTarget {
    pub(crate) fn new(upstream: &Arc<Upstream>, name: &str) -> Self {
        Self { upstream: Arc::clone(upstream), name: name.to_owned(), is_qualified: false }
    }
}

impl RouteTable {
    pub(crate) fn new(fleet: Fleet, bridged: Option<String>) -> Self {
        let (notifier, upstreams, listed, links) = Default::default();
        Self { fleet, bridged, notifier, upstreams, listed, links }
    }

    pub(crate) fn upstreams(&self) -> Upstreams {
        Arc::clone(&self.upstreams.read())
    }

    pub(crate) fn upstream(&self, server: &str) -> Option<Arc<Upstream>> {
        self.upstreams.read().iter().find(|upstream| upstream.name() == server).cloned()
    }

    /// The server of a bridge.
    pub(crate) fn bridge(&self) -> Option<Arc<Upstream>> {
        self.upstream(self.bridged.as_deref()?)
    }

    /// Adds and removes upstreams to match the fleet's members.
    pub(crate) fn update(&self) {
        let mut upstreams = self.upstreams.write();
        if self.fleet.consists_of(upstreams.iter().map(|upstream| &upstream.client)) {
            return;
        }
        let before = std::mem::take(&mut *upstreams);
        let mut gone: HashMap<_, _> =
            before.iter().map(|upstream| (upstream.name(), upstream)).collect();
        let was_listed = |list| self.listed.lock().contains(&list);
        let members =
            self.fleet.clients().into_iter().map(|client| match gone.get(client.name()) {
                Some(&upstream) if upstream.client.is(&client) => {
                    gone.remove(client.name());
                    Arc::clone(upstream)
                }
                _ => Arc::new(Upstream::new(client, Arc::clone(&self.notifier), was_listed)),
            });
        *upstreams = members.collect();
        drop(upstreams);
        for upstream in gone.values() {
            upstream.tools_changed();
            upstream.state_changed(State::Closed);
        }
    }

    /// A whole list, as one page: many hosts never ask for a second.
    pub(crate) async fn list(&self, list: List, revision: Revision) -> Json {
        let items = match list {
            List::Tools => {
                let tools = self.by_name(self.tool_listings().await, |it| &it.tool_names);
                tools.into_iter().map(|tool| translate::tool(tool, revision)).collect()
            }
            List::Prompts => self.by_name(self.listings().await, |it| &it.prompt_names),
            List::Resources => {
                let listings = self.listings().await;
                let links = self.links.lock();
                let is_linked_elsewhere = |upstream: &Upstream, uri: &str| {
                    links.server_of(uri).is_some_and(|server| server != upstream.name())
                };
                self.by_uri(&listings, Resource::uri, is_linked_elsewhere)
            }
            List::Templates => {
                self.by_uri(&self.listings().await, ResourceTemplate::uri_template, |_, _| false)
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
        for upstream in
            self.upstreams().iter().filter(|upstream| upstream.client.known_tools().is_none())
        {
            let (server, state) = (upstream.name(), upstream.client.status().state);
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

    pub(crate) async fn tool_listings(&self) -> Listings<Tool> {
        let upstreams = self.upstreams();
        let listings = join_all(upstreams.iter().map(|upstream| upstream.tools())).await;
        upstreams.iter().cloned().zip(listings).filter_map(|(it, list)| Some((it, list?))).collect()
    }

    async fn listings<T: CachedItem>(&self) -> Listings<T> {
        let upstreams = self.upstreams();
        let listings = join_all(upstreams.iter().map(Upstream::listing)).await;
        upstreams.iter().cloned().zip(listings).filter_map(|(it, list)| Some((it, list?))).collect()
    }

    /// The items under their prefixed names, or as they are for a bridge.
    fn by_name<T: ListItem>(
        &self,
        listings: Listings<T>,
        names: fn(&Upstream) -> &NameCache<T>,
    ) -> Vec<Json> {
        let mut items = Vec::new();
        for (upstream, listing) in listings {
            match self.bridged {
                Some(_) => items.extend(listing.iter().map(|item| item.source().clone())),
                None => items.extend(names(&upstream).of(listing).iter().map(renamed)),
            }
        }
        items
    }

    /// Where servers clash, all of them are qualified, so that the bare URI never changes owner.
    fn by_uri<T: ListItem>(
        &self,
        listings: &[(Arc<Upstream>, Listing<T>)],
        uri: fn(&T) -> &str,
        is_taken: impl Fn(&Upstream, &str) -> bool,
    ) -> Vec<Json> {
        let all = || {
            listings.iter().flat_map(|(upstream, items)| items.iter().map(move |it| (upstream, it)))
        };
        let mut owners = HashMap::new();
        for (upstream, item) in all() {
            let owner = owners.entry(uris::literals(uri(item))).or_insert(Some(upstream.name()));
            owner.take_if(|owner| *owner != upstream.name());
        }
        let shown = |(upstream, item): (&Arc<Upstream>, &T)| {
            let uri = uri(item);
            let clashes = owners[&uris::literals(uri)].is_none() || is_taken(upstream, uri);
            if self.bridged.is_none() && (clashes || uris::looks_qualified(uri)) {
                let qualified = uris::qualify(upstream.name(), uri);
                return translate::with_text(item.source().view(), T::LIST.key(), &qualified);
            }
            item.source().clone()
        };
        all().map(shown).collect()
    }

    pub(crate) async fn tool(&self, name: &str) -> Result<RouteTarget> {
        match self.known_tool(name) {
            Some(found) => Ok(found),
            None => Box::pin(self.wait_for_tool(name)).await,
        }
    }

    /// The fast path: looks only at cached tools.
    fn known_tool(&self, name: &str) -> Option<RouteTarget> {
        if let Some(upstream) = self.bridge() {
            return Some(RouteTarget::new(&upstream, name));
        }
        let upstreams = self.upstreams();
        upstreams.iter().filter(|it| names::could_be_from(name, it.name())).find_map(|upstream| {
            let tools = upstream.tool_names.of(upstream.client.known_tools()?);
            Some(RouteTarget::new(upstream, tools.find(name)?.name()))
        })
    }

    async fn wait_for_tool(&self, name: &str) -> Result<RouteTarget> {
        self.find_named("tool", name, |upstream| async move {
            let tool = upstream.tool_names.tool(upstream.client.tools().await?, name)?;
            Ok(RouteTarget::new(&upstream, tool.name()))
        })
        .await
    }

    /// A tool as its server describes it, if that server is known to have it.
    pub(crate) async fn definition(&self, name: &str) -> Option<Tool> {
        let RouteTarget { upstream, name, .. } = self.tool(name).await.ok()?;
        let tools = match upstream.client.known_tools() {
            Some(tools) => tools,
            None => upstream.tools().await?,
        };
        tools.find(&name).cloned()
    }

    pub(crate) async fn prompt(&self, name: &str) -> Result<RouteTarget> {
        self.find_named("prompt", name, |upstream| async move {
            let find = |prompts| {
                upstream
                    .prompt_names
                    .of(prompts)
                    .find(name)
                    .map(|it| RouteTarget::new(&upstream, it.name()))
            };
            match upstream.last().and_then(find) {
                Some(found) => Ok(found),
                None => find(upstream.ask().await?).ok_or_else(|| routing::no_such("prompt", name)),
            }
        })
        .await
    }

    async fn find_named<F>(
        &self,
        what: &str,
        name: &str,
        look: impl Fn(Arc<Upstream>) -> F,
    ) -> Result<RouteTarget>
    where
        F: Future<Output = Result<RouteTarget>>,
    {
        if let Some(upstream) = self.bridge() {
            return Ok(RouteTarget::new(&upstream, name));
        }
        let upstreams = self.upstreams();
        let could_own = |upstream: &&Arc<Upstream>| names::could_be_from(name, upstream.name());
        let found =
            routing::first_to_have(upstreams.iter().filter(could_own).cloned().collect(), look);
        found.await.unwrap_or_else(|| Err(routing::no_such(what, name)))
    }

    /// The server of a resource, or of a template as it was listed.
    pub(crate) async fn resource(&self, uri: &str) -> Result<RouteTarget> {
        if let Some(upstream) = self.bridge() {
            return Ok(RouteTarget::new(&upstream, uri));
        }
        let unknown = || not_found(format!("no server has the resource `{uri}`"));
        if let Some((server, own)) = uris::unqualify(uri) {
            let upstream = self.upstream(&server).ok_or_else(unknown)?;
            return Ok(RouteTarget { is_qualified: true, ..RouteTarget::new(&upstream, own) });
        }
        let linked = self.links.lock().server_of(uri).map(str::to_owned);
        let mut owners = Vec::from_iter(linked.and_then(|server| self.upstream(&server)));
        if owners.is_empty() {
            owners = self.owners(uri);
        }
        if owners.is_empty() {
            join(self.listings::<Resource>(), self.listings::<ResourceTemplate>()).await;
            owners = self.owners(uri);
        }
        // A server may have resources that it does not list.
        if owners.is_empty() {
            let has_resources = |upstream: &&Arc<Upstream>| {
                upstream.client.status().info.is_some_and(|info| info.offers(List::Resources))
            };
            owners = self.upstreams().iter().filter(has_resources).cloned().collect();
            if owners.len() != 1 {
                return Err(unknown());
            }
        }
        if let [only] = &owners[..] {
            return Ok(RouteTarget::new(only, uri));
        }
        let choices: Vec<_> =
            owners.iter().map(|upstream| uris::qualify(upstream.name(), uri)).collect();
        Err(not_found(format!("several servers have `{uri}`; use `{}`", choices.join("` or `"))))
    }

    /// The server's client counts subscriptions, so the server hears only of the first and last.
    pub(crate) async fn subscribe(&self, uri: &str) -> Result<ResourceWatch> {
        let RouteTarget { upstream, name, is_qualified } = self.resource(uri).await?;
        let (subscription, server) =
            (upstream.client.subscribe(&name).await?, upstream.name().to_owned());
        let uri_prefix = if is_qualified { uris::qualify(&server, "") } else { String::new() };
        Ok(ResourceWatch { server, uri_prefix, subscription })
    }

    /// The URI under which a client can follow a link in a server's result, if not the same.
    pub(crate) fn link(&self, from: &Upstream, uri: &str) -> Option<String> {
        if self.bridged.is_some() {
            return None;
        }
        let stays = !uris::looks_qualified(uri)
            && self.owners(uri).iter().all(|owner| owner.name() == from.name())
            && self.links.lock().claim(uri, from.name());
        (!stays).then(|| uris::qualify(from.name(), uri))
    }

    /// The servers that list a URI or, failing that, whose templates match the most of it
    /// literally.
    fn owners(&self, uri: &str) -> Vec<Arc<Upstream>> {
        let claim = |upstream: &Upstream| {
            if upstream.last::<Resource>().is_some_and(|resources| resources.find(uri).is_some()) {
                return Some(usize::MAX);
            }
            let templates = upstream.last::<ResourceTemplate>()?;
            templates
                .iter()
                .filter_map(|template| uris::match_length(template.uri_template(), uri))
                .max()
        };
        let upstreams = self.upstreams();
        let claims: Vec<_> = upstreams.iter().filter_map(|it| Some((claim(it)?, it))).collect();
        let best = claims.iter().map(|(claim, _)| *claim).max();
        let winners = claims.iter().filter(|(claim, _)| Some(*claim) == best);
        winners.map(|(_, it)| Arc::clone(it)).collect()
    }
}

fn renamed<T: ListItem>((name, item): (&Arc<str>, &T)) -> Json {
    translate::with_text(item.source().view(), "name", name)
}

fn not_found(why: String) -> Error {
    Error::new(ErrorKind::NotFound, why)
}
