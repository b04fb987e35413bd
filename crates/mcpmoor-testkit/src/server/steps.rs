//! Taking the steps of a rule.

use std::future::pending;
use std::io;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::Exchange;
use super::session::notification;
use crate::script::{Data, MODERN, Step};
use crate::support::Counter;

const FILLER: &[u8] = &[b'x'; 64 * 1024];

impl Exchange {
    /// Takes the steps, then ends the HTTP response if it is this exchange's own.
    pub(super) async fn perform(mut self, steps: Vec<Step>, owns_response: bool) {
        let _ = self.take_all(&steps).await;
        if owns_response {
            if !self.is_request() {
                let _ = self.outlet.begin(202, &[], &self.style).await;
            }
            let _ = self.outlet.finish().await;
        }
    }

    /// A failed write does not stop the steps: a server goes on working when its client has left.
    pub(super) async fn take_all(&mut self, steps: &[Step]) -> io::Result<()> {
        let mut outcome = Ok(());
        for step in steps {
            outcome = outcome.and(self.take(step).await);
        }
        outcome
    }

    async fn take(&mut self, step: &Step) -> io::Result<()> {
        match step {
            Step::Reply => self.reply_as_usual(&json!({})).await?,
            Step::Patched(patch) => self.reply_as_usual(patch).await?,
            Step::Result(result) => self.send_result(result.clone()).await?,
            Step::Error(error) => self.send_error(200, error).await?,
            Step::Message(data) => self.outlet.answer(200, &self.fill(data), &self.style).await?,
            Step::Raw(data) => self.outlet.raw(&self.fill(data), &self.style).await?,
            Step::Filler(bytes) => self.send_filler(bytes.unwrap_or(u64::MAX)).await?,
            Step::Frame(template) => self.style.frame = Some(template.clone()),
            Step::Chunks(size) => self.style.chunks = Some(*size),
            Step::Stderr(data) => {
                let mut stderr = tokio::io::stderr();
                stderr.write_all(data.as_bytes()).await?;
                stderr.flush().await?;
            }
            Step::Progress { by, total, message } => {
                self.send_progress(*by, *total, message.as_deref()).await?
            }
            Step::Notify { method, params } => {
                let message = Data::Text(notification(method, params.clone()).to_string());
                self.outlet.aside(&self.fill(&message), &self.style).await?;
            }
            Step::Broadcast { method, params } => self.server.broadcast(method, params).await,
            Step::Ask { method, params } => drop(self.ask(method, params.clone()).await?),
            Step::Delay(millis) => sleep(Duration::from_millis(*millis)).await,
            Step::UntilCancelled => self.until_cancelled().await,
            Step::UntilFile(path) => {
                while !path.exists() {
                    sleep(Duration::from_millis(5)).await;
                }
            }
            Step::Silence => pending().await,
            Step::Repeat(times, steps) => {
                for _ in 0..*times {
                    Box::pin(self.take_all(steps)).await?;
                    // Steps that never wait must not starve the other requests.
                    tokio::task::coop::consume_budget().await;
                }
            }
            Step::Count(path) => drop(Counter::at(path).add(1)?),
            Step::StopReading => drop(self.server.reading.send_replace(false)),
            Step::ResumeReading => drop(self.server.reading.send_replace(true)),
            Step::Exit(code) => {
                self.server.exit.send_replace(Some(*code));
                pending().await
            }
            Step::Disconnect => self.outlet.disconnect().await,
            Step::EndStreams => self.server.end_streams().await,
            Step::ForgetSessions => self.server.sessions.lock().clear(),
            Step::Header(name, value) => self.style.headers.push((name.clone(), value.clone())),
            Step::Http { status, headers, body } => {
                self.outlet.begin(*status, headers, &self.style).await?;
                self.outlet.raw(&self.fill(body), &self.style).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn send_result(&self, result: Value) -> io::Result<()> {
        // A scripted handshake binds the client just as the usual one does.
        if let Some(revision) = result["protocolVersion"].as_str()
            && self.method() == "initialize"
            && revision < MODERN
        {
            self.session.lock().revision = Some(revision.into());
        }
        let message = format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, self.id());
        self.outlet.answer(200, message.as_bytes(), &self.style).await
    }

    pub(super) async fn send_error(&self, status: u16, error: &Value) -> io::Result<()> {
        let message = format!(r#"{{"jsonrpc":"2.0","id":{},"error":{error}}}"#, self.id());
        self.outlet.answer(status, message.as_bytes(), &self.style).await
    }

    pub(super) async fn send_aside(&self, message: &Value) -> io::Result<()> {
        self.outlet.aside(message.to_string().as_bytes(), &self.style).await
    }

    /// Returns the client's whole response.
    pub(super) async fn ask(&self, method: &str, params: Value) -> io::Result<Value> {
        let id = format!("ask-{}", self.server.questions_asked.fetch_add(1, Ordering::Relaxed) + 1);
        let mut request = notification(method, params);
        request["id"] = id.as_str().into();
        let (question, answer) = oneshot::channel();
        self.server.questions.lock().insert(id, question);
        self.send_aside(&request).await?;
        answer.await.map_err(io::Error::other)
    }

    async fn send_progress(
        &mut self,
        by: u64,
        total: Option<u64>,
        message: Option<&str>,
    ) -> io::Result<()> {
        self.progress += by;
        if self.token().is_null() {
            return Ok(());
        }
        let mut params = json!({ "progressToken": self.token(), "progress": self.progress });
        merge(&mut params, &json!({ "total": total, "message": message }));
        self.send_aside(&notification("notifications/progress", params)).await
    }

    async fn send_filler(&self, mut left: u64) -> io::Result<()> {
        while left > 0 {
            let size = left.min(FILLER.len() as u64);
            self.outlet.raw(&FILLER[..size as usize], &self.style).await?;
            left -= size;
        }
        Ok(())
    }

    fn token(&self) -> &Value {
        &self.params()["_meta"]["progressToken"]
    }

    /// Puts the request's id and progress token in place of their placeholders.
    fn fill(&self, data: &Data) -> Vec<u8> {
        let (id, token) = (self.id().to_string(), self.token().to_string());
        let mut filled = Vec::new();
        for chunk in data.as_bytes().utf8_chunks() {
            let text = chunk.valid().replace("\"$ID\"", "$ID").replace("\"$TOKEN\"", "$TOKEN");
            filled.extend(text.replace("$ID", &id).replace("$TOKEN", &token).bytes());
            filled.extend(chunk.invalid());
        }
        filled
    }
}

/// Applies a JSON merge patch (RFC 7396).
pub(super) fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(patch) = patch else { return target.clone_from(patch) };
    if !target.is_object() {
        *target = json!({});
    }
    for (key, value) in patch {
        match target.as_object_mut() {
            Some(members) if value.is_null() => drop(members.remove(key)),
            _ => merge(&mut target[key], value),
        }
    }
}
