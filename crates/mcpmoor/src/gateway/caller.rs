//! Who made a request, and on what terms: from its handshake, or from the request's own `_meta`.

use std::sync::Arc;

use super::message::{self, Request, is_id};
use super::outbox::ClientOutbox;
use super::peer::ClientSession;
use super::reply::RpcError;
use crate::session::ClientCapabilities;
use crate::wire::model::LogLevel;
use crate::wire::{Json, Object, Revision, View, code, meta};

/// The revisions that a request may name for itself.
pub(super) const STATELESS_VERSIONS: &str = r#"["2026-07-28"]"#;

/// A client chooses its own name, and it is kept.
const MAX_CLIENT_NAME_BYTES: usize = 128;

#[derive(Debug, Clone)]
pub(super) struct Negotiated {
    pub(super) revision: Revision,
    pub(super) capabilities: Json,
    pub(super) log_level: Option<LogLevel>,
    /// The name in its `clientInfo`, or else empty.
    pub(super) client: Arc<str>,
}

/// What a front knows about a message that it hands over.
#[derive(Clone, Copy)]
pub(super) struct MessageContext<'a> {
    /// A stateless request over HTTP has none.
    pub(super) session: Option<&'a Arc<ClientSession>>,
    /// Who has authenticated, if anyone.
    pub(super) principal: Option<&'a Arc<str>>,
    /// Takes what goes to the client ahead of the reply.
    pub(super) outbox: &'a ClientOutbox,
}

/// The [`MessageContext`] of one request, and its terms.
#[derive(Clone)]
pub(super) struct Caller {
    pub(super) session: Option<Arc<ClientSession>>,
    pub(super) principal: Option<Arc<str>>,
    pub(super) negotiated: Negotiated,
    pub(super) progress_token: Option<Json>,
    pub(super) outbox: ClientOutbox,
}

impl Caller {
    pub(super) fn new(
        context: MessageContext<'_>,
        negotiated: Negotiated,
        request: &Request,
    ) -> Self {
        let token = request.meta.view().get("progressToken").filter(|token| is_id(*token));
        Self {
            session: context.session.cloned(),
            principal: context.principal.cloned(),
            negotiated,
            progress_token: token.map(View::to_json),
            outbox: context.outbox.clone(),
        }
    }

    pub(super) fn is_stateless(&self) -> bool {
        self.negotiated.revision.is_stateless()
    }
}

impl Negotiated {
    /// Enough for the one request that may come before `initialize`, which is `ping`.
    pub(super) fn before_handshake() -> Self {
        Self {
            revision: Revision::NEWEST_HANDSHAKE,
            capabilities: message::empty(),
            log_level: None,
            client: Arc::default(),
        }
    }

    /// The terms that `initialize` agrees on.
    pub(super) fn of_handshake(request: &Request) -> Result<Self, RpcError> {
        let offered = Revision::parse(&request.text("protocolVersion")?);
        let capabilities = request.params.view().get("capabilities").filter(|it| it.is_object());
        Ok(Self {
            revision: offered.filter(|it| !it.is_stateless()).unwrap_or(Revision::NEWEST_HANDSHAKE),
            capabilities: capabilities.map_or_else(message::empty, View::to_json),
            log_level: None,
            client: client_name(request.params.view().get("clientInfo")),
        })
    }

    /// The terms that a stateless request states.
    pub(super) fn of_request(request: &Request) -> Result<Self, RpcError> {
        let stated = request.meta.view();
        let version = stated
            .text(meta::PROTOCOL_VERSION)
            .ok_or_else(|| missing_meta(meta::PROTOCOL_VERSION))?;
        let Some(revision) = Revision::parse(&version).filter(|it| it.is_stateless()) else {
            let data =
                Object::default().raw("supported", STATELESS_VERSIONS).text("requested", &version);
            let fault =
                RpcError::malformed(code::UNSUPPORTED_VERSION, "Unsupported protocol version");
            return Err(fault.with_data(&data));
        };
        let capabilities = stated.get(meta::CLIENT_CAPABILITIES).filter(|it| it.is_object());
        let capabilities =
            capabilities.ok_or_else(|| missing_meta(meta::CLIENT_CAPABILITIES))?.to_json();
        let log_level = stated.get(meta::LOG_LEVEL).map(log_level).transpose()?;
        Ok(Self {
            revision,
            capabilities,
            log_level,
            client: client_name(stated.get(meta::CLIENT_INFO)),
        })
    }

    /// What the client can answer.
    pub(super) fn offer(&self) -> ClientCapabilities {
        ClientCapabilities::declared_in(self.capabilities.view())
    }

    /// The capabilities that the client would have to declare to be asked this, if it has not.
    pub(super) fn missing_capability(
        &self,
        method: &str,
        params: View<'_>,
    ) -> Option<&'static str> {
        match ClientCapabilities::required_by(method, params) - self.offer() {
            ClientCapabilities::URL_ELICITATION => Some(r#"{"elicitation":{"url":{}}}"#),
            ClientCapabilities::FORM_ELICITATION => Some(r#"{"elicitation":{}}"#),
            ClientCapabilities::SAMPLING_TOOLS => Some(r#"{"sampling":{"tools":{}}}"#),
            ClientCapabilities::SAMPLING => Some(r#"{"sampling":{}}"#),
            ClientCapabilities::ROOTS => Some(r#"{"roots":{}}"#),
            _ => None,
        }
    }

    /// A stateless client gets logs only if it asks; another gets them until it says otherwise.
    pub(super) fn wants_log(&self, level: LogLevel) -> bool {
        self.log_level.map_or(!self.revision.is_stateless(), |lowest| level >= lowest)
    }
}

fn client_name(info: Option<View<'_>>) -> Arc<str> {
    let name = info.and_then(|info| info.text("name")).unwrap_or_default();
    name[..name.floor_char_boundary(MAX_CLIENT_NAME_BYTES)].into()
}

/// Whether a request is of the stateless era, given whether its client has shaken hands.
pub(super) fn is_stateless_request(request: &Request, has_handshake: bool) -> bool {
    let Some(version) = request.meta.view().get(meta::PROTOCOL_VERSION) else {
        return request.method == "server/discover";
    };
    let has_one =
        version.as_str().and_then(|it| Revision::parse(&it)).is_some_and(|it| !it.is_stateless());
    !(has_one && (has_handshake || request.method == "initialize"))
}

pub(super) fn log_level(name: View<'_>) -> Result<LogLevel, RpcError> {
    let level = name.as_str().and_then(|name| LogLevel::parse(&name));
    level.ok_or_else(|| RpcError::invalid("the log level is none of `debug` to `emergency`"))
}

pub(super) fn missing_meta(key: &str) -> RpcError {
    let why = format!("the request needs `{key}` in its `_meta`, or `initialize` before it");
    RpcError::malformed(code::INVALID_PARAMS, why)
}
