//! `mcpmoor serve --shared`

use futures_util::stream;

use super::{Args, next_config, prepare};
use crate::commands::daemon;
use crate::context::Context;
use crate::failure::{Exit, Result};
use crate::signals::Signals;

pub async fn run(args: &Args, context: &Context, signals: &mut Signals) -> Result<Exit> {
    let (gateway, watch) = tokio::select! {
        prepared = prepare(args, context) => prepared?,
        signal = signals.next() => return Ok(Exit::Signalled(signal)),
    };
    let reloads = stream::unfold(watch, async |mut watch| {
        Some((next_config(&mut watch, args, context).await, watch))
    });
    let stop = async { _ = signals.next().await };
    context.daemon()?.serve_stdio(gateway, reloads, daemon::on_demand()?, stop).await?;
    Ok(Exit::Success)
}
