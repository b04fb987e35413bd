//! What all clients of a gateway have in common, from its start to its shutdown.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};
use tokio::time::timeout;

use super::audience::Audience;
use super::directory::Directory;
use super::finder::Finder;
use super::hosted::Hosted;
use super::limits::Limits;
use super::metrics::CallMetrics;
use super::peer::Peer;
use super::reply::Fault;
use super::rounds::Held;
use super::seal::{self, Seal};
use super::strays::Strays;
use super::task::Task;
use super::{GatewayBuilder, greeting};
use crate::client::{Chain, Event, Events, Host, State};
use crate::config::{Config, ResolveContext};
use crate::error::{Error, ErrorKind, Result};
use crate::fleet::Fleet;
use crate::session::ClientCapabilities;
use crate::wire::Json;
use crate::wire::model::List;

pub(super) struct Hub {
    pub(super) limits: Limits,
    pub(super) directory: Directory,
    /// Set in search mode.
    pub(super) finder: Option<Finder>,
    pub(super) audience: Arc<Audience>,
    pub(super) strays: Arc<Strays>,
    pub(super) held: Held,
    pub(super) seal: Seal,
    pub(super) metrics: Arc<CallMetrics>,
    /// Set in the daemon.
    pub(super) hosted: Option<Hosted>,
    /// On whose behalf the servers run.
    pub(super) host: Host,
    /// Our `serverInfo`. A bridge takes on its server's.
    pub(super) identity: Mutex<Json>,
    /// Tells this gateway from every other.
    pub(super) instance: String,
    /// Set once no new request is taken.
    pub(super) closing: SetOnce<()>,
    /// Set once the requests in flight have ended, or have had their time.
    pub(super) drained: SetOnce<()>,
    in_flight: AtomicUsize,
    idle: Notify,
    follower: SetOnce<Task<()>>,
}

impl Hub {
    pub(super) fn start(builder: GatewayBuilder) -> Result<Arc<Self>> {
        let GatewayBuilder { config, mut host, bridge, search, limits, offer, hosted } = builder;
        host.resolve_context.is_gateway = !matches!(hosted, Some(Hosted::Command));
        let config = vet(config, bridge.as_deref(), &host.resolve_context)?;
        let (seal, instance) = (Seal::new()?, seal::secret()?);

        let strays = Arc::new(Strays::new(bridge.is_none(), offer));
        let metrics = CallMetrics::new();
        let counted = std::iter::once(Arc::clone(&metrics) as _).chain(host.interceptors.iter());
        host.interceptors = Chain::of(counted);
        let host = host.handlers(strays.handlers());
        // Subscribing comes before the servers, so that no event is missed.
        let fleet = Fleet::start_with(Config::new(), &host);
        let (events, audience) = (fleet.events(), Arc::new(Audience::default()));
        fleet.reload(config);
        let hub = Arc::new(Self {
            limits,
            directory: Directory::new(fleet, bridge, Arc::clone(&audience)),
            audience,
            finder: search.then(Finder::default),
            strays,
            held: Held::default(),
            seal,
            metrics,
            hosted,
            identity: Mutex::new(greeting::identity(&host.identity.name, &host.identity.version)),
            instance,
            closing: SetOnce::new(),
            drained: SetOnce::new(),
            host,
            in_flight: AtomicUsize::new(0),
            idle: Notify::new(),
            follower: SetOnce::new(),
        });
        hub.directory.update();
        let _ = hub.follower.set(Task::spawn(follow(Arc::downgrade(&hub), events)));
        Ok(hub)
    }

    pub(super) fn reload(&self, config: Config) -> Result<()> {
        self.directory.fleet().reload(vet(
            config,
            self.directory.bridged(),
            &self.host.resolve_context,
        )?);
        self.directory.update();
        Ok(())
    }

    /// Opens a front for one client, and returns that client.
    pub(super) fn open_to_one(&self) -> Arc<Peer> {
        let peer = self.strays.open_to_one();
        self.update_offer(|known| known);
        peer
    }

    pub(super) fn open_to_many(&self) {
        self.strays.open_to_many();
        self.update_offer(|known| known);
    }

    /// See [`Strays::update_offer`]. A server that was offered something else is started again, if
    /// nothing is lost by that.
    pub(super) fn update_offer(
        &self,
        own: impl FnOnce(Option<ClientCapabilities>) -> Option<ClientCapabilities>,
    ) {
        // A command declares everything, and has said in its greeting what it really offers.
        if !self.is_for_command() && self.strays.update_offer(own) {
            self.directory.shelves().iter().for_each(|shelf| shelf.offer_changed());
        }
    }

    pub(super) async fn shutdown(&self) {
        let _ = self.closing.set(());
        let idle = async {
            loop {
                let idle = self.idle.notified();
                if self.in_flight() == 0 {
                    return;
                }
                idle.await;
            }
        };
        // Calls that are still running then fail, and their clients are told that they may have run.
        let _ = timeout(self.limits.drain, idle).await;
        let _ = self.drained.set(());
        self.directory.fleet().shutdown().await;
    }

    /// Counts a request, until [`end_request`](Self::end_request).
    pub(super) fn begin_request(&self) -> Result<(), Fault> {
        let limit = self.limits.all_requests();
        let before = self.in_flight.fetch_add(1, Ordering::SeqCst);
        let fault = if self.closing.initialized() {
            Fault::busy(503, "the gateway is shutting down")
        } else if before >= limit {
            Fault::busy(503, format!("the gateway has {limit} requests in flight"))
        } else {
            return Ok(());
        };
        self.end_request();
        Err(fault)
    }

    pub(super) fn end_request(&self) {
        if self.in_flight.fetch_sub(1, Ordering::SeqCst) == 1 {
            self.idle.notify_waiters();
        }
    }

    pub(super) fn in_flight(&self) -> usize {
        self.in_flight.load(Ordering::SeqCst)
    }

    fn on_event(&self, event: Event) {
        match event {
            Event::State { server, state, error } => {
                if let Some(error) =
                    error.filter(|_| matches!(state, State::Parked | State::LoginNeeded))
                {
                    let hint = error.hint().map(|hint| format!("; {hint}")).unwrap_or_default();
                    tracing::warn!(server, "its tools are withdrawn: {}{hint}", error.message());
                }
                self.on_state(&server, state);
            }
            Event::ToolsChanged { server } => {
                self.directory.shelf(&server).iter().for_each(|shelf| shelf.tools_changed());
            }
            Event::PromptsChanged { .. } => self.audience.list_changed(List::Prompts),
            Event::ResourcesChanged { .. } => self.audience.list_changed(List::Resources),
            Event::ResourceUpdated { server, uri } => self.audience.resource_updated(&server, &uri),
            Event::Missed { .. } => {
                for shelf in self.directory.shelves().iter() {
                    shelf.state_changed(shelf.client.status().state);
                }
                List::ALL.into_iter().for_each(|list| self.audience.list_changed(list));
            }
            Event::ReloadFailed { .. } => {}
        }
    }

    fn on_state(&self, server: &str, state: State) {
        let Some(shelf) = self.directory.shelf(server) else { return };
        if state == State::Ready && shelf.client.status().info.is_some_and(|it| self.is_itself(&it))
        {
            tracing::warn!(server, "left out, because its URL leads to this very gateway");
            self.directory.fleet().remove(server);
            return self.directory.update();
        }
        shelf.state_changed(state);
    }
}

async fn follow(hub: Weak<Hub>, mut events: Events) {
    while let Some(first) = events.recv().await
        && let Some(hub) = hub.upgrade().filter(|hub| !hub.drained.initialized())
    {
        let more = std::iter::from_fn(|| events.recv().now_or_never().flatten());
        let batch: Vec<_> = std::iter::once(first).chain(more).collect();
        // The host may have added or removed a server through the fleet.
        if batch.iter().any(|event| matches!(event, Event::State { .. } | Event::Missed { .. })) {
            hub.directory.update();
        }
        batch.into_iter().for_each(|event| hub.on_event(event));
    }
}

/// The part of a configuration that is to be served, if it can be.
fn vet(
    mut config: Config,
    bridged: Option<&str>,
    resolve_context: &ResolveContext,
) -> Result<Config> {
    if let Some(server) = bridged {
        config.retain(|name| name == server);
        if config.get(server).is_none() {
            return Err(Error::new(ErrorKind::NotFound, format!("no server is named `{server}`")));
        }
    }
    let started_us = |name: &&str| {
        config.get(name).is_some_and(|entry| entry.is_ok_and(|it| it.is_ancestor(resolve_context)))
    };
    if let Some(server) = config.names().find(started_us).filter(|_| resolve_context.is_gateway) {
        let error = Error::new(
            ErrorKind::Config,
            "is the gateway itself, which would start itself for ever",
        );
        return Err(error
            .with_server(server)
            .with_hint("remove the entry, or give it a `--config` of its own"));
    }
    Ok(config)
}
