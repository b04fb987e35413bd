//! One message a line, on this process's stdin and stdout.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::task::JoinSet;

use super::outlet::{Outlet, Writer};
use super::{Exchange, Server, parse};
use crate::transcript::{Entry, Event};

/// How long replies that are under way may take after the end of input.
const LAST_REPLIES: Duration = Duration::from_millis(100);

pub(super) async fn serve(server: &Arc<Server>) -> io::Result<()> {
    let outlet = Outlet::lines(take_stdout()?);
    server.shared.lock().stream = Some(outlet.clone());
    server.start(outlet.clone()).await;

    let mut stdin = BufReader::new(tokio::io::stdin());
    let mut exchanges = JoinSet::new();
    let mut line = Vec::new();
    let mut receive = |line: &[u8]| {
        let mut exchange = Exchange::new(server, parse(line), None, outlet.clone());
        let steps = exchange.admit();
        exchanges.spawn(exchange.perform(steps, false));
        while exchanges.try_join_next().is_some() {}
    };
    loop {
        let available = stdin.fill_buf().await?;
        server.until_reading().await;
        if available.is_empty() {
            break;
        }
        let taken =
            available.iter().position(|byte| *byte == b'\n').map_or(available.len(), |at| at + 1);
        line.extend_from_slice(&available[..taken]);
        stdin.consume(taken);
        if line.pop_if(|byte| *byte == b'\n').is_some() {
            receive(&line);
            line.clear();
        }
    }
    if !line.is_empty() {
        receive(&line);
    }
    server.record(&Entry::new(Event::Closed, Value::Null, None));
    let _ = tokio::time::timeout(LAST_REPLIES, exchanges.join_all()).await;
    Ok(())
}

/// Takes the only handle on stdout, so that dropping it is an end of input for the client.
#[cfg(unix)]
fn take_stdout() -> io::Result<Writer> {
    let stdout = std::fs::File::from(rustix::io::dup(io::stdout())?);
    rustix::stdio::dup2_stdout(std::fs::File::create("/dev/null")?)?;
    Ok(Box::new(tokio::fs::File::from_std(stdout)))
}

#[cfg(windows)]
#[expect(unsafe_code, reason = "nothing safe closes a standard handle")]
fn take_stdout() -> io::Result<Writer> {
    use std::os::windows::io::{AsRawHandle, FromRawHandle};

    // SAFETY: the handle is open, and this process serves once and prints nothing else.
    Ok(Box::new(unsafe { tokio::fs::File::from_raw_handle(io::stdout().as_raw_handle()) }))
}
