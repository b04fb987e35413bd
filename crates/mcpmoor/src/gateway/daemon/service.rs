//! The daemon itself: it takes connections until it is told to stop, or has nothing left to do.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::sync::{SetOnce, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::channel::{Channel, Writer};
use super::errands;
use super::place::{Listener, Place};
use super::protocol::{Greeting, Hello, PROMPT, Purpose, VERSION, Visit, Welcome, mismatch};
use super::status::{DaemonStatus, Overview};
use crate::client::{Host, Keeper, garbled};
use crate::error::{Carried, Result};
use crate::gateway::{Gateway, line};

/// How long a daemon that was started on demand waits for the client that started it.
const FIRST_CLIENT: Duration = Duration::from_secs(30);

/// How long it then stays with nothing to do. A script's next command is rarely further off.
const LAST_CLIENT: Duration = Duration::from_secs(1);

/// How long a stop waits for connections. A gateway's own drain is shorter.
const DRAIN: Duration = Duration::from_secs(12);

/// How often it makes sure that its directory has not been deleted, leaving it out of reach.
const REACHABLE: Duration = Duration::from_secs(30);

/// Each takes a file handle, as does each server's pipe. More wait in the socket's queue.
const MOST_CONNECTIONS: usize = 512;

/// How long a restored session waits to learn whether a call may be repeated.
pub(super) const RECALL: Duration = Duration::from_secs(5);

pub(super) struct Service {
    host: Host,
    keeper: Arc<Keeper>,
    started: Instant,
    on_demand: AtomicBool,
    stopping: SetOnce<()>,
    /// The hosts and commands that are connected. Those who only look do not count.
    clients: watch::Sender<usize>,
    visits: Mutex<HashMap<u64, Gateway>>,
    last_visit: AtomicU64,
}

impl Service {
    pub(super) fn new(host: Host, on_demand: bool) -> Arc<Self> {
        Arc::new(Self {
            host: host.on_demand(false),
            keeper: Arc::default(),
            started: Instant::now(),
            on_demand: on_demand.into(),
            stopping: SetOnce::new(),
            clients: watch::Sender::new(0),
            visits: Mutex::default(),
            last_visit: 0.into(),
        })
    }

    /// Returns when nothing is left of any server. The lock is given up last.
    pub(super) async fn run(
        self: Arc<Self>,
        place: &Place,
        lock: File,
        stop: impl Future<Output = ()>,
    ) -> io::Result<()> {
        let mut listener = Listener::bind(place)?;
        let mut connections = JoinSet::new();
        let mut ended = pin!(async {
            let unreachable = async {
                while place.is_held_by(&lock) {
                    sleep(REACHABLE).await;
                }
            };
            tokio::select! {
                () = stop => {}
                _ = self.stopping.wait() => {}
                () = self.unwanted() => {}
                () = unreachable => {}
            }
        });
        loop {
            tokio::select! {
                biased;
                () = &mut ended => break,
                Some(_) = connections.join_next() => {}
                accepted = listener.accept(), if connections.len() < MOST_CONNECTIONS => match accepted {
                    Ok(channel) => _ = connections.spawn(Arc::clone(&self).attend(channel)),
                    Err(error) => {
                        tracing::warn!("refused a connection: {error}");
                        // With no file handle to spare, it would fail again at once.
                        sleep(Duration::from_millis(50)).await;
                    }
                },
            }
        }
        if place.is_held_by(&lock) {
            listener.unlink();
        }
        drop(listener);
        let _ = self.stopping.set(());
        let _ = timeout(DRAIN, async { while connections.join_next().await.is_some() {} }).await;
        connections.shutdown().await;
        self.keeper.close().await;
        Ok(())
    }

    /// Returns when a daemon that was started on demand has had no server and no client for a while.
    pub(super) async fn unwanted(&self) {
        let mut clients = self.clients.subscribe();
        let mut patience = FIRST_CLIENT;
        while self.on_demand.load(Ordering::Relaxed) {
            let _ = clients.wait_for(|count| *count == 0).await;
            self.keeper.emptied().await;
            let is_quiet = timeout(patience, clients.changed()).await.is_err();
            if is_quiet && self.keeper.is_empty() && self.on_demand.load(Ordering::Relaxed) {
                return;
            }
            patience = LAST_CLIENT;
        }
        std::future::pending().await
    }

    /// A connection that breaks concerns nobody else.
    pub(super) async fn attend(self: Arc<Self>, mut channel: Channel) -> io::Result<()> {
        let greeted = async {
            channel.writer.send(&Hello { version: VERSION.to_owned() }).await?;
            channel.reader.receive::<Greeting<Box<RawValue>>>().await
        };
        let greeting = tokio::select! {
            greeting = timeout(PROMPT, greeted) => greeting?,
            _ = self.stopping.wait() => return Ok(()),
        };
        let purpose = match greeting {
            Ok(None) => return Ok(()),
            Ok(Some(Greeting { version, purpose })) => match serde_json::from_str(purpose.get()) {
                Ok(Purpose::Stop) => Ok(Purpose::Stop),
                _ if version != VERSION => Err(mismatch(VERSION, &version)),
                purpose => purpose.map_err(|_| garbled()),
            },
            Err(_) => Err(garbled()),
        };
        let writer = &mut channel.writer;
        match purpose {
            Err(error) => reply::<()>(writer, Err(error)).await,
            Ok(Purpose::Stop) => {
                let _ = self.stopping.set(());
                reply(writer, Ok(())).await
            }
            Ok(Purpose::Status { stay }) => {
                self.on_demand.fetch_and(!stay, Ordering::Relaxed);
                reply(writer, Ok(self.status().0)).await
            }
            Ok(Purpose::Restart { server, id }) => {
                let restarted = self.keeper.restart(&server, id).await;
                reply(writer, Ok(Overview::rows(restarted))).await
            }
            Ok(Purpose::Reload { visit, config }) => {
                let gateway = self.visits.lock().get(&visit).cloned();
                reply(writer, gateway.map_or(Ok(()), |it| it.reload(config.into()))).await
            }
            Ok(Purpose::Errand(order)) => {
                let _present = Present::new(&self.clients);
                let host = self.keeper.admit(order.caller.host(&self.host), true);
                errands::run(channel, *order, host).await
            }
            Ok(Purpose::Serve(visit)) => self.serve(channel, *visit).await,
        }
    }

    pub(super) fn status(&self) -> DaemonStatus {
        DaemonStatus(Overview {
            pid: std::process::id(),
            uptime: self.started.elapsed(),
            on_demand: self.on_demand.load(Ordering::Relaxed),
            hosts: self.visits.lock().len(),
            servers: Overview::rows(self.keeper.census()),
        })
    }

    async fn serve(&self, Channel { reader, mut writer }: Channel, visit: Visit) -> io::Result<()> {
        let _present = Present::new(&self.clients);
        let Visit { caller, config, bridge, search, cut_off } = visit;
        let mut builder = Gateway::builder(config.into()).search(search);
        builder.host = self.keeper.admit(caller.host(&self.host), false);
        (builder.bridge, builder.offer) = (bridge, Some(caller.offer));
        let gateway = match builder.start() {
            Ok(gateway) => gateway,
            Err(error) => return reply::<()>(&mut writer, Err(error)).await,
        };
        let visit = self.last_visit.fetch_add(1, Ordering::Relaxed);
        self.visits.lock().insert(visit, gateway.clone());
        let mut serving = pin!(async {
            let repeatable = repeatable(&gateway, cut_off).await;
            reply(&mut writer, Ok(Welcome { visit, repeatable })).await?;
            // A relay closes the connection only when it wants no more replies.
            line::serve(&gateway.0, reader.stream, writer.0, std::future::ready(())).await
        });
        let served = tokio::select! {
            served = &mut serving => served,
            _ = self.stopping.wait() => tokio::join!(serving, gateway.shutdown()).0,
        };
        self.visits.lock().remove(&visit);
        gateway.shutdown().await;
        served
    }
}

async fn repeatable(gateway: &Gateway, tools: Vec<String>) -> Vec<String> {
    let check = async |name: String| {
        let located = timeout(RECALL, gateway.0.directory.tool(&name)).await.ok()?.ok()?;
        located.shelf.client.is_repeatable(&located.name).then_some(name)
    };
    join_all(tools.into_iter().map(check)).await.into_iter().flatten().collect()
}

async fn reply<T: Serialize>(writer: &mut Writer, reply: Result<T>) -> io::Result<()> {
    timeout(PROMPT, writer.send(&reply.map_err(Carried))).await?
}

/// Counts a client until it is dropped.
struct Present<'a>(&'a watch::Sender<usize>);

impl<'a> Present<'a> {
    fn new(clients: &'a watch::Sender<usize>) -> Self {
        clients.send_modify(|count| *count += 1);
        Self(clients)
    }
}

impl Drop for Present<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}
