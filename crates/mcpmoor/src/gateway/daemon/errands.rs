//! Runs one errand of a command, and passes on what the server says meanwhile.

use std::collections::HashMap;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

use super::channel::Channel;
use super::protocol::{Answer, Note, Order, PULSE};
use crate::client::{Client, Host};
use crate::session::{Elicitation, ElicitationReply, Handlers, Offer, Refusal};
use crate::wire::Json;
use crate::wire::model::Progress;

/// Room for every question that a server may have open. Progress beyond it is skipped.
const MOST_NOTES: usize = 256;

/// Returns when the errand is done or the command has gone, which cancels it.
pub(super) async fn run(
    Channel { mut reader, mut writer }: Channel,
    Order { caller, server, entry, errand }: Order,
    host: Host,
) -> io::Result<()> {
    let (notes, mut outbox) = mpsc::channel(MOST_NOTES);
    let asker = Arc::new(Asker { notes: notes.clone(), open: Mutex::default(), last_id: 0.into() });
    // A call to an untrusted server has been approved before the command sends it.
    let mut handlers = Handlers::new()
        .approval(|_| async { Ok(()) })
        .url_elicitation(caller.offer.contains(Offer::URL_ELICITATION));
    if caller.offer.contains(Offer::FORM_ELICITATION) {
        let asker = Arc::clone(&asker);
        handlers = handlers.elicitation(move |question| Arc::clone(&asker).ask(question));
    }
    let client = Client::start_with(&server, entry.0, &host.handlers(handlers));
    let on_progress = move |Progress { done, total, message }| {
        let _ = notes.try_send(Note::Progress(done, total, message));
    };
    let mut work = pin!(client.run_errand(errand, on_progress));
    let report = loop {
        tokio::select! {
            // An errand whose command has already gone is not begun.
            biased;
            answer = reader.receive() => match answer? {
                Some(answer) => asker.answered(answer),
                None => return Ok(()),
            },
            report = &mut work => break report,
            Some(note) = outbox.recv() => writer.send(&note).await?,
            () = sleep(PULSE) => writer.send(&Note::Pulse).await?,
        }
    };
    client.release();
    while let Ok(note) = outbox.try_recv() {
        writer.send(&note).await?;
    }
    writer.send(&Note::Done(Box::new(report))).await
}

struct Asker {
    notes: mpsc::Sender<Note>,
    open: Mutex<HashMap<u64, oneshot::Sender<Answer>>>,
    last_id: AtomicU64,
}

/// Tells the command when a question is over, be it answered or withdrawn.
struct Open<'a>(&'a Asker, u64);

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.0.open.lock().remove(&self.1);
        let _ = self.0.notes.try_send(Note::Closed(self.1));
    }
}

impl Asker {
    async fn ask(self: Arc<Self>, question: Elicitation) -> Result<ElicitationReply, Refusal> {
        let id = self.last_id.fetch_add(1, Ordering::Relaxed);
        let (reply, answer) = oneshot::channel();
        self.open.lock().insert(id, reply);
        let _open = Open(&self, id);
        let asked = async {
            self.notes
                .send(Note::Question { id, params: question.json().to_string() })
                .await
                .ok()?;
            tokio::select! {
                answer = answer => answer.ok(),
                () = self.notes.closed() => None,
            }
        };
        let Some(Answer { result, .. }) = asked.await else {
            return Err(Refusal::new("the command has gone"));
        };
        let result = result.map_err(|(code, reason)| Refusal::coded(code, reason))?;
        let result = Json::checked(&result).map_err(|error| Refusal::new(error.to_string()))?;
        ElicitationReply::read(&result)
    }

    fn answered(&self, answer: Answer) {
        if let Some(reply) = self.open.lock().remove(&answer.id) {
            let _ = reply.send(answer);
        }
    }
}
