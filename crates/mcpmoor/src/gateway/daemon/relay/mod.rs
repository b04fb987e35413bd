//! Joins a host to its gateway in the daemon, and to the next daemon when that one ends.
//!
//! [`ledger`] decides; this file only reads, writes and waits. Neither direction waits for the
//! other, and a side that does not read is not read from.

mod flight;
mod ledger;
mod messages;
mod queue;
#[cfg(test)]
mod tests;

use std::pin::pin;
use std::process::Command;
use std::time::Duration;

use futures_core::Stream;
use futures_util::StreamExt;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep_until};

use self::ledger::Ledger;
use super::Daemon;
use super::channel::{Channel, Line, Reader};
use super::protocol::{self, Caller, PROMPT, Purpose, Visit, Welcome};
use super::service::RECALL;
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::gateway::GatewayBuilder;

/// A daemon can end between its start and our greeting, as one with nothing to do does.
const MOST_GREETINGS: usize = 3;

/// What a request may have besides the largest message, which the gateway refuses by its id.
const SLACK_BYTES: usize = 32 * 1024 * 1024;

/// The deadlines of calls are kept in the daemon, and would freeze with it. So when it has said
/// nothing for this long while a request waits, it is asked whether it is alive.
const SILENCE: Duration = Duration::from_secs(5);

struct Link {
    channel: Channel,
    visit: u64,
}

enum Turn {
    Host(Line),
    Daemon(Line),
    WroteToHost(std::io::Result<usize>),
    WroteToDaemon(std::io::Result<usize>),
    Reload(Config),
    Silence,
    TimeUp,
}

pub(super) async fn run(
    daemon: &Daemon,
    gateway: GatewayBuilder,
    (input, mut output): (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
    reloads: impl Stream<Item = Config>,
    launch: &impl Fn() -> Command,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let GatewayBuilder { config, host, bridge, search, limits, .. } = gateway;
    let mut ledger = Ledger::new(&config, bridge.clone(), search);
    let caller = Caller::of(&host)?;
    let mut visit = Visit { caller, config: config.into(), bridge, search, cut_off: Vec::new() };
    daemon.start(true, launch).await?;

    let mut input = Reader::new(input, limits.message_bytes.saturating_add(SLACK_BYTES));
    let (mut reloads, mut stop) = (pin!(reloads.fuse()), pin!(stop));
    let (mut link, mut last_call, mut is_flushed) = (None::<Link>, None::<Instant>, true);
    let mut silent_since = None::<Instant>;
    while last_call.is_none() || !ledger.is_settled() || !is_flushed {
        if link.is_none() && ledger.wants_daemon() {
            (visit.caller.offer, visit.cut_off) = (ledger.offer(), ledger.cut_off());
            match Box::pin(connect(daemon, &visit, launch)).await {
                Ok((Welcome { visit, repeatable }, channel)) => {
                    ledger.connected(&repeatable);
                    link = Some(Link { channel, visit });
                }
                Err(error) => ledger.unreachable(&error),
            }
        }
        silent_since = ledger.wants_daemon().then(|| silent_since.unwrap_or_else(Instant::now));
        let (reader, writer) =
            link.as_mut().map(|it| (&mut it.channel.reader, &mut it.channel.writer.0)).unzip();
        let (to_host, to_daemon) = (ledger.to_host.front(), ledger.for_daemon());
        let write_to_host = async {
            match to_host {
                Some(bytes) => output.write(bytes).await,
                None => output.flush().await.map(|()| 0),
            }
        };
        let turn = tokio::select! {
            biased;
            () = until(last_call) => Turn::TimeUp,
            () = &mut stop, if last_call.is_none() => Turn::Host(Line::End),
            wrote = write_to_host, if to_host.is_some() || !is_flushed => Turn::WroteToHost(wrote),
            Some(wrote) = async { Some(writer?.write(to_daemon?).await) } => Turn::WroteToDaemon(wrote),
            line = input.line(), if last_call.is_none() && ledger.has_room() => Turn::Host(line),
            Some(line) = async { Some(reader?.line().await) }, if !ledger.to_host.is_full() => Turn::Daemon(line),
            Some(config) = reloads.next() => Turn::Reload(config),
            () = until(silent_since.map(|since| since + SILENCE)) => Turn::Silence,
        };
        match turn {
            Turn::Host(Line::Whole(line)) => ledger.on_host(line),
            Turn::Host(Line::Unfinished(line)) => ledger.on_host([&line[..], b"\n"].concat()),
            Turn::Host(Line::TooLong) => ledger.too_long(limits.message_bytes),
            Turn::Host(Line::End) => {
                ledger.host_fell_silent();
                last_call = Some(Instant::now() + limits.drain);
            }
            Turn::Daemon(Line::Whole(line)) => {
                silent_since = None;
                if !ledger.on_daemon(line) {
                    link = None;
                }
            }
            Turn::Daemon(Line::TooLong | Line::Unfinished(_) | Line::End) => {
                link = None;
                ledger.disconnected();
            }
            Turn::WroteToHost(Ok(count)) => {
                is_flushed = count == 0;
                // A host that is working off a backlog gets the rest of it.
                if ledger.to_host.is_full() {
                    last_call = last_call.map(|_| Instant::now() + limits.drain);
                }
                ledger.to_host.advance(count);
            }
            Turn::WroteToDaemon(Ok(count)) => ledger.wrote_to_daemon(count),
            // Replies may still be waiting to be read, and after them comes the end.
            Turn::WroteToDaemon(Err(_)) => ledger.cannot_write(),
            Turn::Reload(config) => {
                ledger.reconfigure(&config);
                visit.config = config.into();
                if let Some(Link { visit: id, .. }) = &link {
                    Box::pin(reload(daemon, *id, &visit)).await;
                }
            }
            Turn::Silence => {
                silent_since = None;
                if let Err(error) = Box::pin(daemon.status()).await
                    && error.kind() == ErrorKind::Timeout
                {
                    link = None;
                    ledger.frozen(&error);
                }
            }
            Turn::WroteToHost(Err(_)) | Turn::TimeUp => break,
        }
    }
    Ok(())
}

async fn until(at: Option<Instant>) {
    match at {
        Some(at) => sleep_until(at).await,
        None => std::future::pending().await,
    }
}

async fn connect(
    daemon: &Daemon,
    visit: &Visit,
    launch: &impl Fn() -> Command,
) -> Result<(Welcome, Channel)> {
    const WELCOME: Duration = PROMPT.saturating_add(RECALL);
    for _ in 0..MOST_GREETINGS {
        let purpose = Purpose::Serve(Box::new(visit.clone()));
        if let Some(welcomed) = protocol::ask(&daemon.place, purpose, WELCOME).await? {
            return Ok(welcomed);
        }
        daemon.start(true, launch).await?;
    }
    Err(Error::new(ErrorKind::Unavailable, "the daemon keeps ending")
        .with_hint(format!("see {}", daemon.place.log().display())))
}

async fn reload(daemon: &Daemon, id: u64, visit: &Visit) {
    let purpose = Purpose::Reload { visit: id, config: visit.config.clone() };
    if let Err(error) = protocol::ask::<()>(&daemon.place, purpose, PROMPT).await {
        tracing::warn!("could not reload, and the servers keep running: {error}");
    }
}
