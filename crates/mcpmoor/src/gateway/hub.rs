//! What all clients of a gateway have in common, from its start to its shutdown.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};
use tokio::time::timeout;

use super::audience::ChangeNotifier;
use super::directory::RouteTable;
use super::finder::ToolSearch;
use super::hosted::DaemonClient;
use super::limits::Limits;
use super::metrics::CallMetrics;
use super::peer::ClientSession;
use super::reply::RpcError;
use super::rounds::HeldCalls;
use super::seal::{self, StateSigner};
use super::strays::ClientRegistry;
use super::task::Task;
use super::{GatewayBuilder, greeting};
use crate::client::{Chain, Event, Events, Host, State};
use crate::config::{Config, ResolveContext};
use crate::error::{Error, ErrorKind, Result};
use crate::fleet::Fleet;
use crate::session::ClientCapabilities;
use crate::wire::Json;
use crate::wire::model::List;

pub(super) struct GatewayState {
    pub(super) limits: Limits,
    pub(super) routes: RouteTable,
    /// Set in search mode.
    pub(super) tool_search: Option<ToolSearch>,
    pub(super) notifier: Arc<ChangeNotifier>,
    pub(super) clients: Arc<ClientRegistry>,
    pub(super) held: HeldCalls,
    pub(super) signer: StateSigner,
    pub(super) metrics: Arc<CallMetrics>,
    /// Set in the daemon.
    pub(super) daemon_client: Option<DaemonClient>,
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
    event_task: SetOnce<Task<()>>,
}

impl GatewayState {
    pub(super) fn start(builder: GatewayBuilder) -> Result<Arc<Self>> {
        let GatewayBuilder { config, mut host, bridge, search, limits, offer, daemon_client } =
            builder;
        host.resolve_context.is_gateway = !matches!(daemon_client, Some(DaemonClient::Command));
        let config = servable_config(config, bridge.as_deref(), &host.resolve_context)?;
        let (signer, instance) = (StateSigner::new()?, seal::random_token()?);

        let clients = Arc::new(ClientRegistry::new(bridge.is_none(), offer));
        let metrics = CallMetrics::new();
        let counted = std::iter::once(Arc::clone(&metrics) as _).chain(host.interceptors.iter());
        host.interceptors = Chain::of(counted);
        let host = host.handlers(clients.handlers());
        // Subscribing comes before the servers, so that no event is missed.
        let fleet = Fleet::start_with(Config::new(), &host);
        let (events, notifier) = (fleet.events(), Arc::new(ChangeNotifier::default()));
        fleet.reload(config);
        let gateway = Arc::new(Self {
            limits,
            routes: RouteTable::new(fleet, bridge, Arc::clone(&notifier)),
            notifier,
            tool_search: search.then(ToolSearch::default),
            clients,
            held: HeldCalls::default(),
            signer,
            metrics,
            daemon_client,
            identity: Mutex::new(greeting::identity(&host.identity.name, &host.identity.version)),
            instance,
            closing: SetOnce::new(),
            drained: SetOnce::new(),
            host,
            in_flight: AtomicUsize::new(0),
            idle: Notify::new(),
            event_task: SetOnce::new(),
        });
        gateway.routes.update();
        let _ =
            gateway.event_task.set(Task::spawn(handle_events(Arc::downgrade(&gateway), events)));
        Ok(gateway)
    }

    pub(super) fn reload(&self, config: Config) -> Result<()> {
        self.routes.fleet().reload(servable_config(
            config,
            self.routes.bridged(),
            &self.host.resolve_context,
        )?);
        self.routes.update();
        Ok(())
    }

    /// Opens a front for one client, and returns that client.
    pub(super) fn open_for_one_client(&self) -> Arc<ClientSession> {
        let session = self.clients.open_for_one_client();
        self.update_offer(|known| known);
        session
    }

    pub(super) fn open_for_many_clients(&self) {
        self.clients.open_for_many_clients();
        self.update_offer(|known| known);
    }

    /// See [`ClientRegistry::update_offer`]. A server that was offered something else is started again, if
    /// nothing is lost by that.
    pub(super) fn update_offer(
        &self,
        own: impl FnOnce(Option<ClientCapabilities>) -> Option<ClientCapabilities>,
    ) {
        // A command declares everything, and has said in its greeting what it really offers.
        if !self.is_for_command() && self.clients.update_offer(own) {
            self.routes.upstreams().iter().for_each(|upstream| upstream.offer_changed());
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
        self.routes.fleet().shutdown().await;
    }

    /// Counts a request, until [`end_request`](Self::end_request).
    pub(super) fn begin_request(&self) -> Result<(), RpcError> {
        let limit = self.limits.all_requests();
        let before = self.in_flight.fetch_add(1, Ordering::SeqCst);
        let fault = if self.closing.initialized() {
            RpcError::busy(503, "the gateway is shutting down")
        } else if before >= limit {
            RpcError::busy(503, format!("the gateway has {limit} requests in flight"))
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
                self.routes.upstream(&server).iter().for_each(|upstream| upstream.tools_changed());
            }
            Event::PromptsChanged { .. } => self.notifier.list_changed(List::Prompts),
            Event::ResourcesChanged { .. } => self.notifier.list_changed(List::Resources),
            Event::ResourceUpdated { server, uri } => self.notifier.resource_updated(&server, &uri),
            Event::Missed { .. } => {
                for upstream in self.routes.upstreams().iter() {
                    upstream.state_changed(upstream.client.status().state);
                }
                List::ALL.into_iter().for_each(|list| self.notifier.list_changed(list));
            }
            Event::ReloadFailed { .. } => {}
        }
    }

    fn on_state(&self, server: &str, state: State) {
        let Some(upstream) = self.routes.upstream(server) else { return };
        if state == State::Ready
            && upstream.client.status().info.is_some_and(|it| self.is_itself(&it))
        {
            tracing::warn!(server, "left out, because its URL leads to this very gateway");
            self.routes.fleet().remove(server);
            return self.routes.update();
        }
        upstream.state_changed(state);
    }
}

async fn handle_events(gateway: Weak<GatewayState>, mut events: Events) {
    while let Some(first) = events.recv().await
        && let Some(gateway) = gateway.upgrade().filter(|gateway| !gateway.drained.initialized())
    {
        let more = std::iter::from_fn(|| events.recv().now_or_never().flatten());
        let batch: Vec<_> = std::iter::once(first).chain(more).collect();
        // The host may have added or removed a server through the fleet.
        if batch.iter().any(|event| matches!(event, Event::State { .. } | Event::Missed { .. })) {
            gateway.routes.update();
        }
        batch.into_iter().for_each(|event| gateway.on_event(event));
    }
}

/// The part of a configuration that is to be served, if it can be.
fn servable_config(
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
