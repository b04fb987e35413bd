//! What is said on the socket, apart from MCP.
//!
//! The daemon speaks first, so that a client learns its version before handing over an environment,
//! and knows that nothing was run if the connection ends sooner. The client answers with one
//! [`Greeting`]. [`Hello`] and a greeting to [stop](Purpose::Stop) never change, so that any version
//! can stop any other.

use std::ffi::OsString;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::channel::Channel;
use super::place::{self, Place};
use crate::client::{Errand, Host, Report, garbled};
use crate::config::{Portable, PortableConfig};
use crate::error::{Carried, Error, ErrorKind, Result};
use crate::session::Offer;

/// The release, and the revision of these messages.
pub(super) const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "+2");

/// A daemon greets within a millisecond, unless it is frozen or the machine is overwhelmed.
pub(super) const PROMPT: Duration = Duration::from_secs(10);

/// How often the daemon shows a waiting command that it is alive.
pub(super) const PULSE: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub(super) struct Hello {
    pub(super) version: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Greeting<P = Purpose> {
    pub(super) version: String,
    pub(super) purpose: P,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Purpose {
    Stop,
    /// With `stay`, a daemon that was started on demand no longer goes with its last server.
    Status {
        stay: bool,
    },
    Restart {
        server: String,
        id: Option<u64>,
    },
    /// Followed by [`Note`]s one way and [`Answer`]s the other.
    Errand(Box<Order>),
    /// Followed by a [`Welcome`], and then MCP.
    Serve(Box<Visit>),
    Reload {
        visit: u64,
        config: PortableConfig,
    },
}

/// What a client's entries are resolved in.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Caller {
    pub(super) environment: Vec<(OsString, OsString)>,
    pub(super) workspace: OsString,
    pub(super) profile: String,
    pub(super) offer: Offer,
}

impl Caller {
    pub(super) fn of(host: &Host) -> Result<Self> {
        let surroundings = &host.surroundings;
        let unfit = |why: String| Error::new(ErrorKind::Config, why);
        if surroundings.secrets.is_some() {
            return Err(unfit("the daemon cannot ask this host's source of secrets".into()));
        }
        let workspace = surroundings.workspace();
        Ok(Self {
            environment: surroundings.environment().into_iter().collect(),
            workspace: workspace
                .map_err(|error| unfit(format!("cannot use the current directory: {error}")))?
                .into(),
            profile: surroundings.profile.clone(),
            offer: host.handlers.offer(),
        })
    }

    pub(super) fn host(&self, daemon: &Host) -> Host {
        let host = daemon.clone().environment(self.environment.iter().cloned());
        host.workspace(&self.workspace).profile(&self.profile)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    pub(super) caller: Caller,
    pub(super) server: String,
    pub(super) entry: Portable,
    pub(super) errand: Errand,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Note {
    Pulse,
    Progress(f64, Option<f64>, Option<String>),
    Question {
        id: u64,
        params: String,
    },
    /// The question has been answered or withdrawn.
    Closed(u64),
    Done(Box<Report>),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Answer {
    pub(super) id: u64,
    pub(super) result: Result<String, (i64, String)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Visit {
    pub(super) caller: Caller,
    pub(super) config: PortableConfig,
    pub(super) bridge: Option<String>,
    pub(super) search: bool,
    /// The tools whose calls the end of another daemon cut off.
    pub(super) cut_off: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Welcome {
    pub(super) visit: u64,
    /// Those of `cut_off` that are safe to call again.
    pub(super) repeatable: Vec<String>,
}

/// Greets the daemon. `Ok(None)` if there is none, or it ended before it had the whole greeting.
pub(super) async fn open(place: &Place, purpose: Purpose) -> Result<Option<Channel>> {
    let greet = async {
        let connected = place::connect(place).await.map_err(|error| {
            let at = place.0.display();
            Error::new(ErrorKind::Unavailable, format!("cannot reach the daemon in {at}: {error}"))
        });
        let Some(mut channel) = connected? else { return Ok(None) };
        let Some(Hello { version }) = channel.reader.receive().await.map_err(|_| garbled())? else {
            return Ok(None);
        };
        if version != VERSION && !matches!(purpose, Purpose::Stop) {
            return Err(mismatch(&version, VERSION));
        }
        let greeting = Greeting { version: VERSION.to_owned(), purpose };
        match channel.writer.send(&greeting).await {
            Ok(()) => Ok(Some(channel)),
            Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                Err(Error::new(ErrorKind::Config, format!("cannot tell the daemon: {error}")))
            }
            Err(_) => Ok(None),
        }
    };
    timeout(PROMPT, greet).await.unwrap_or_else(|_| Err(silent(PROMPT)))
}

/// Greets the daemon and reads its one reply.
pub(super) async fn ask<T: DeserializeOwned>(
    place: &Place,
    purpose: Purpose,
    bound: Duration,
) -> Result<Option<(T, Channel)>> {
    let Some(mut channel) = open(place, purpose).await? else { return Ok(None) };
    let reply = timeout(bound, channel.reader.receive::<Result<T, Carried>>()).await;
    let reply = reply.map_err(|_| silent(bound))?.map_err(|_| garbled())?;
    reply.map(|reply| reply.map(|reply| (reply, channel)).map_err(|error| error.0)).transpose()
}

pub(super) fn mismatch(daemon: &str, client: &str) -> Error {
    let why = format!("the running daemon is mcpmoor {daemon}, and this is mcpmoor {client}");
    Error::new(ErrorKind::Unavailable, why).with_hint(
        "run `mcpmoor daemon stop`; the next daemon will be of the version that starts it",
    )
}

pub(super) fn silent(bound: Duration) -> Error {
    Error::new(ErrorKind::Timeout, format!("the daemon did not answer within {bound:.0?}"))
        .with_hint(
            "if `mcpmoor daemon stop` does not end it, kill the process `mcpmoor daemon run`",
        )
}
