//! What the server remembers about its clients, and the notifications that depend on it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::outlet::{Outlet, Style};
use super::{Exchange, Server};
use crate::script::MODERN;

pub(super) const META_SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";

pub(super) type Session = Mutex<SessionState>;

#[derive(Default)]
pub(super) struct SessionState {
    /// The revision that `initialize` agreed on.
    pub(super) revision: Option<String>,
    pub(super) initialized: bool,
    pub(super) client_capabilities: Value,
    pub(super) log_level: Option<Value>,
    /// Where messages that belong to no request go.
    pub(super) stream: Option<Outlet>,
    subscriptions: HashSet<String>,
    /// The means to cancel each request in flight, by the JSON text of its id.
    running: HashMap<String, watch::Sender<bool>>,
}

/// An open `subscriptions/listen`.
#[derive(Clone)]
pub(super) struct Listener {
    pub(super) id: Value,
    pub(super) filter: Value,
    pub(super) outlet: Outlet,
    pub(super) cancelled: watch::Sender<bool>,
}

impl Listener {
    fn wants(&self, method: &str, params: &Value) -> bool {
        let wanted = match method {
            "notifications/tools/list_changed" => self.filter["toolsListChanged"] == true,
            "notifications/prompts/list_changed" => self.filter["promptsListChanged"] == true,
            "notifications/resources/list_changed" => self.filter["resourcesListChanged"] == true,
            "notifications/resources/updated" => self.filter["resourceSubscriptions"]
                .as_array()
                .is_some_and(|uris| uris.contains(&params["uri"])),
            _ => false,
        };
        wanted && !*self.cancelled.borrow()
    }
}

impl Exchange {
    /// Notes what an accepted message changes. Rules replace replies, but never this.
    pub(super) fn keep_books(&mut self) {
        let script = &self.server.script;
        if self.method() == "initialize"
            && self.http.is_some()
            && script.http_sse.is_none()
            && script.sessions
        {
            let (id, session) = self.server.open_session();
            self.session = session;
            self.style.headers.push(("mcp-session-id".into(), id));
        }
        let mut session = self.session.lock();
        let uri = self.params()["uri"].as_str().unwrap_or_default();
        match self.method() {
            "initialize" => {
                let offered = self.params()["protocolVersion"].as_str();
                let shared = offered.filter(|offered| *offered < MODERN && script.serves(offered));
                session.revision = shared.or(script.newest_legacy()).map(String::from);
                session.client_capabilities = self.params()["capabilities"].clone();
            }
            "logging/setLevel" => session.log_level = Some(self.params()["level"].clone()),
            "notifications/initialized" => session.initialized = true,
            "notifications/cancelled" => {
                if let Some(request) = session.running.get(&self.params()["requestId"].to_string())
                {
                    request.send_replace(true);
                }
            }
            "resources/subscribe" => drop(session.subscriptions.insert(uri.into())),
            "resources/unsubscribe" => drop(session.subscriptions.remove(uri)),
            "" => {
                let question =
                    self.id().as_str().and_then(|id| self.server.questions.lock().remove(id));
                if let Some(question) = question {
                    let _ = question.send(self.message.clone());
                }
            }
            _ => {}
        }
        if self.is_request() {
            session.running.insert(self.id().to_string(), self.cancelled.clone());
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.session.lock().running.retain(|_, request| !request.same_channel(&self.cancelled));
        self.server.listeners.lock().retain(|open| !open.cancelled.same_channel(&self.cancelled));
    }
}

impl Server {
    pub(super) fn open_session(&self) -> (String, Arc<Session>) {
        let (id, session) = (format!("{:016x}", fastrand::u64(..)), Arc::<Session>::default());
        self.sessions.lock().insert(id.clone(), session.clone());
        (id, session)
    }

    fn all_sessions(&self) -> Vec<Arc<Session>> {
        self.sessions.lock().values().chain([&self.shared]).cloned().collect()
    }

    pub(super) async fn broadcast(&self, method: &str, params: &Value) {
        let mut deliveries = Vec::new();
        for session in self.all_sessions() {
            let session = session.lock();
            let wanted = method != "notifications/resources/updated"
                || params["uri"].as_str().is_some_and(|uri| session.subscriptions.contains(uri));
            if wanted && session.revision.is_some() {
                deliveries.extend(session.stream.clone().map(|stream| (stream, params.clone())));
            }
        }
        for listener in self.listeners.lock().iter().filter(|open| open.wants(method, params)) {
            let mut params = params.clone();
            params["_meta"][META_SUBSCRIPTION] = listener.id.clone();
            deliveries.push((listener.outlet.clone(), params));
        }
        for (outlet, params) in deliveries {
            // One client's departure is no reason to keep the news from the others.
            let message = notification(method, params).to_string();
            let _ = outlet.aside(message.as_bytes(), &Style::default()).await;
        }
    }

    pub(super) async fn end_streams(&self) {
        for listener in self.listeners.lock().drain(..) {
            listener.cancelled.send_replace(true);
        }
        for session in self.all_sessions() {
            let stream = session.lock().stream.clone();
            if let Some(stream) = stream {
                let _ = stream.finish().await;
            }
        }
    }
}

/// A notification; null params are left out.
pub(super) fn notification(method: &str, params: Value) -> Value {
    let mut message = json!({ "jsonrpc": "2.0", "method": method });
    if !params.is_null() {
        message["params"] = params;
    }
    message
}
