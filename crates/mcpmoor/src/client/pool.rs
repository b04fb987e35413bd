//! Sharing one running server among several clients.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::lease::{Lease, Placement};
use super::subscriber::Subscriber;
use super::supervisor::{Supervisor, settings_of};
use super::{Host, State};
use crate::config::ServerConfig;
use crate::error::Result;

/// Servers that several hosts in one process have in common. See [`Host::pool`].
///
/// Two clients share a connection only if they give the server the same name and settings, and
/// their entries resolve to the very same inputs: command, arguments, environment and directory,
/// or URL, headers, TLS settings and profile. That is checked again for each new connection. For an
/// entry that can log in, the hosts must also have the same home, or be clones of one that was
/// given a credential store. The server stops when its last client is closed. An entry with
/// `share: false` is never shared.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> mcpmoor::Result<()> {
/// use mcpmoor::{Client, Host, Pool, ServerConfig};
///
/// let pool = Pool::new();
/// let server = ServerConfig::stdio("python3", ["doc/notes.py"]);
/// let first = Client::connect_with("notes", server.clone(), &Host::new().pool(&pool)).await?;
/// let second = Client::connect_with("notes", server, &Host::new().pool(&pool)).await?;
///
/// first.call("add_note", serde_json::json!({ "text": "Buy milk" })).await?;
/// first.close().await;
/// assert_eq!(second.call("list_notes", ()).await?.text(), "Buy milk");
/// second.close().await;
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
pub struct Pool(Arc<Mutex<ByName>>);

type ByName = HashMap<Arc<str>, Vec<Weak<Supervisor>>>;

impl Pool {
    /// An empty pool.
    pub fn new() -> Self {
        Self::default()
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").finish_non_exhaustive()
    }
}

impl Lease {
    /// Joins a supervisor of the pool whose inputs have `digest`, or else starts one.
    pub(super) fn take(
        name: &Arc<str>,
        entry: Result<ServerConfig>,
        host: &Host,
        subscriber: &Arc<Subscriber>,
        digest: Option<String>,
        placement: Placement,
    ) -> Arc<Self> {
        let mut pool = host.pool.as_ref().filter(|_| digest.is_some()).map(|pool| pool.0.lock());
        let settings = settings_of(entry.as_ref().ok());
        let may_log_in = entry.as_ref().is_ok_and(ServerConfig::may_log_in);
        let joins = |supervisor: &Arc<Supervisor>| {
            let Host { identity, on_demand, handlers, .. } = &supervisor.host;
            let can_answer = match &host.membership {
                // Roots are compared once the server has asked for them.
                Some(_) => {
                    supervisor.dispatcher.offer().contains(host.handlers.offer())
                        && !subscriber.roots.is_incompatible(supervisor)
                }
                None => handlers.can_share_with(&host.handlers),
            };
            // A host must not take the process in which commands leave their state to each other.
            let admits = || {
                placement == Placement::Shared
                    || (supervisor.host.is_command() == host.is_command()
                        && supervisor.admits(host.handlers.client(), host.handlers.offer()))
            };
            (&supervisor.settings, identity, *on_demand)
                == (&settings, &host.identity, host.on_demand)
                && can_answer
                && (!may_log_in || host.shares_logins_with(&supervisor.host))
                && supervisor.with(|state| state.digest == digest)
                && admits()
                && join(supervisor, subscriber, &digest)
        };
        let running = pool.iter().filter_map(|pool| pool.get(name)).flatten();
        if let Some(supervisor) = running.filter_map(Weak::upgrade).find(joins) {
            let lease = Self::new(supervisor, entry, host, subscriber, placement);
            return Arc::new(lease.joined());
        }

        let supervisor = Supervisor::new(Arc::clone(name), entry.clone(), host.clone());
        supervisor.leases.fetch_add(1, Ordering::AcqRel);
        let is_shared = digest.is_some();
        if let Placement::Apart(learnt) | Placement::Dedicated(learnt) = placement {
            supervisor.dispatcher.sharing.restrict(learnt);
        }
        supervisor.with(|state| {
            state.is_dedicated = matches!(placement, Placement::Dedicated(_));
            state.digest = digest;
            state.add_subscriber(subscriber);
        });
        if let Some(membership) = &host.membership {
            membership.registry.adopt(&supervisor, is_shared);
        }
        if let Some(pool) = &mut pool {
            pool.retain(|_, supervisors| {
                supervisors.retain(|supervisor| supervisor.strong_count() > 0);
                !supervisors.is_empty()
            });
            pool.entry(Arc::clone(name)).or_default().push(Arc::downgrade(&supervisor));
        }
        supervisor.start();
        Arc::new(Self::new(supervisor, entry, host, subscriber, placement))
    }
}

/// One with no tenant left is on its way out, and takes no new one, unless the daemon keeps it.
fn join(supervisor: &Supervisor, subscriber: &Arc<Subscriber>, digest: &Option<String>) -> bool {
    let joined = supervisor.with(|state| {
        let fits = state.digest == *digest
            && (!state.subscribers.is_empty() || supervisor.kept.lingers())
            && state.lifecycle.state() != State::Closed;
        if fits {
            supervisor.leases.fetch_add(1, Ordering::AcqRel);
            supervisor.kept.was_joined.store(true, Ordering::Relaxed);
            state.add_subscriber(subscriber);
        }
        fits
    });
    if joined {
        supervisor.desired_state_changed();
    }
    joined
}
