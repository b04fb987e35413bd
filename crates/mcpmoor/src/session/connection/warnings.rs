//! Protocol violations that a connection tolerated. They often explain a later timeout.

use crate::redact::Secrets;
use crate::wire::ReplyTo;

const MAX_SAMPLES: usize = 5;
const MAX_SAMPLE_CHARS: usize = 160;

#[derive(Debug, Clone, Default)]
pub(crate) struct ProtocolWarnings {
    /// Lines and events that were not messages.
    pub(crate) skipped: u64,
    /// The first few of them, redacted.
    pub(crate) samples: Vec<String>,
    /// The latest reply that matched no request of ours.
    unmatched_reply: Option<String>,
}

impl ProtocolWarnings {
    /// Counts a piece of junk, and returns it if it was kept as a sample.
    pub(crate) fn skip(&mut self, junk: &str, secrets: &Secrets) -> Option<String> {
        self.skipped += 1;
        let sample =
            (self.samples.len() < MAX_SAMPLES).then(|| secrets.excerpt(junk, MAX_SAMPLE_CHARS))?;
        self.samples.push(sample.clone());
        Some(sample)
    }

    pub(crate) fn unmatched_reply(&mut self, id: &ReplyTo, error: Option<&str>, secrets: &Secrets) {
        let id = secrets.excerpt(&id.to_string(), MAX_SAMPLE_CHARS);
        self.unmatched_reply = Some(match error {
            Some(error) => {
                format!("an error with id {id} ({})", secrets.excerpt(error, MAX_SAMPLE_CHARS))
            }
            None => format!("a reply with id {id}"),
        });
    }

    /// Clauses to append to the message of a failure.
    pub(crate) fn remarks(&self) -> String {
        let mut remarks = String::new();
        if let Some(unmatched_reply) = &self.unmatched_reply {
            remarks += &format!("; it sent {unmatched_reply}, which matches no request");
        }
        if let Some(first) = self.samples.first() {
            remarks += &match self.skipped {
                1 => format!("; it sent a line that is not a message: `{first}`"),
                many => {
                    format!("; it sent {many} lines that are not messages, starting with `{first}`")
                }
            };
        }
        remarks
    }
}
