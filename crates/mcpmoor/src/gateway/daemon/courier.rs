//! Carries a command's errands to the daemon, each on a connection of its own. Closing the
//! connection is what cancels one, so a command that is killed cancels too.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{BoxFuture, abortable};
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, timeout};

use super::channel::Channel;
use super::place::Place;
use super::protocol::{self, Answer, Caller, Note, Order, PULSE, Purpose};
use crate::client::{Audience, Courier, Errand, Report, garbled};
use crate::config::{LONGEST, Portable};
use crate::error::{Delivery, Error, ErrorKind, Result};
use crate::wire::Json;
use crate::wire::model::Progress;

/// A daemon that misses this many pulses is frozen.
const SILENCE: Duration = PULSE.saturating_mul(6);

/// The daemon keeps the caller's bound, since only it knows whether the request has left. This is
/// how long its word may take to arrive.
const GRACE: Duration = Duration::from_secs(1);

pub(super) struct Runner {
    pub(super) place: Place,
    pub(super) caller: Caller,
    pub(super) server: String,
    pub(super) entry: Portable,
}

impl Courier for Runner {
    fn carry<'a>(
        &'a self,
        errand: Errand,
        audience: Audience<'a>,
    ) -> BoxFuture<'a, Result<Option<Report>>> {
        Box::pin(async move {
            let bound = errand.timeout.unwrap_or(LONGEST).min(LONGEST) + GRACE;
            let mut delivery = Delivery::NotSent;
            let carried = timeout(bound, self.deliver(errand, audience, &mut delivery)).await;
            let carried = carried.unwrap_or_else(|_| Err(protocol::silent(bound)));
            carried.map_err(|error| error.with_delivery(delivery))
        })
    }
}

impl Runner {
    async fn deliver(
        &self,
        errand: Errand,
        audience: Audience<'_>,
        delivery: &mut Delivery,
    ) -> Result<Option<Report>> {
        let purpose = Purpose::Errand(Box::new(Order {
            caller: Caller { offer: audience.handlers.offer(), ..self.caller.clone() },
            server: self.server.clone(),
            entry: self.entry.clone(),
            errand,
        }));
        let Some(channel) = protocol::open(&self.place, purpose).await? else { return Ok(None) };
        *delivery = Delivery::Unknown;
        attend(channel, audience).await.map(Some)
    }
}

async fn attend(
    Channel { mut reader, mut writer }: Channel,
    Audience { on_progress, desk, handlers }: Audience<'_>,
) -> Result<Report> {
    let (mut questions, mut withdrawals) = (FuturesUnordered::new(), HashMap::new());
    let mut silence = std::pin::pin!(sleep(SILENCE));
    loop {
        let note = tokio::select! {
            // A command that was suspended finds the pulses waiting.
            biased;
            note = reader.receive() => note.map_err(|_| garbled())?.ok_or_else(ended)?,
            Some(answered) = questions.next() => {
                if let Ok(answer) = answered {
                    // If the daemon is gone, the next read says so.
                    let _ = timeout(SILENCE, writer.send(&answer)).await;
                }
                continue;
            }
            () = &mut silence => return Err(protocol::silent(SILENCE)),
        };
        silence.as_mut().reset(Instant::now() + SILENCE);
        match note {
            Note::Pulse => {}
            Note::Progress(done, total, message) => on_progress(Progress { done, total, message }),
            Note::Question { id, params } => {
                let params = Json::checked(&params).map_err(|_| garbled())?;
                let (question, withdrawal) = abortable(async move {
                    let result = desk.answer(handlers, "elicitation/create", params).await;
                    let result = result.map(|json| json.to_string());
                    Answer { id, result: result.map_err(|refusal| (refusal.code, refusal.reason)) }
                });
                questions.push(question);
                withdrawals.insert(id, withdrawal);
            }
            Note::Closed(id) => withdrawals.remove(&id).into_iter().for_each(|it| it.abort()),
            Note::Done(report) => return Ok(*report),
        }
    }
}

fn ended() -> Error {
    Error::new(ErrorKind::Disconnected, "the daemon ended; the request may or may not have run")
        .with_hint("check whether it took effect before you repeat it")
}
