//! The client of a gateway that runs in the daemon.
//!
//! Its session is ordinary MCP, with three more messages:
//!
//! | Message | From | Meaning |
//! |---|---|---|
//! | `mcpmoor/reload` | A relay | Replaces the configuration. |
//! | `mcpmoor/used` | The daemon | The host has begun to use a server's session. |
//! | `mcpmoor/delegate` | A command | Connects, lists or calls, and gives the outcome untranslated. |

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::outbox::ClientOutbox;
use crate::client::{DELEGATE, RestartTracker};
use crate::config::PortableConfig;
use crate::gateway::message::reply;
use crate::wire::Object;

/// The request that replaces a session's configuration.
pub const RELOAD: &str = "mcpmoor/reload";

/// The notification with a `server` and its `token`, which the relay gives to the next daemon.
pub const USED: &str = "mcpmoor/used";

/// The kind of client that a gateway in the daemon serves.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum DaemonClient {
    /// `used` has the token that was last sent for each server, by this daemon or an earlier one.
    Host {
        used: BTreeMap<String, String>,
    },
    Command,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Reload {
    pub(crate) config: PortableConfig,
}

impl DaemonClient {
    /// The one method beyond MCP that this client may call.
    pub(crate) fn extension_method(&self) -> &'static str {
        match self {
            Self::Host { .. } => RELOAD,
            Self::Command => DELEGATE,
        }
    }

    /// The restart tracker for one of a host's servers. It sends [`USED`] to the host's relay.
    pub(crate) fn restart_tracker(&self, server: &str, outbox: &ClientOutbox) -> RestartTracker {
        let Self::Host { used } = self else { return RestartTracker::default() };
        let (params, outbox) = (Object::default().text("server", server), outbox.clone());
        RestartTracker::resumed(used.get(server).map(String::as_str), move |token| {
            outbox.send_always(reply::notification(USED, &params.clone().text("token", &token)));
        })
    }
}
