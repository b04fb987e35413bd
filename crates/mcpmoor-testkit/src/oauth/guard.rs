//! The resource server: checks a request's token, and relays it.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::{HeaderMap, Method, StatusCode, Uri};
use serde_json::{Value, json};

use super::{Shared, amended};

const METADATA: &str = "/.well-known/oauth-protected-resource";

pub(super) async fn serve(
    State(gate): State<Arc<Shared>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    if uri.path() == METADATA {
        let document = json!({
            "resource": gate.resource,
            "authorization_servers": [gate.issuer],
            "scopes_supported": ["read"],
        });
        return amended(document, &gate.rules.lock().resource_metadata).into_response();
    } else if uri.path().starts_with("/.well-known") {
        return StatusCode::NOT_FOUND.into_response();
    } else if let Some(refusal) = refusal(&gate, &headers, &body) {
        *gate.refusals.lock() += 1;
        return refusal;
    }
    let request = gate.client.request(method, format!("{}{uri}", gate.upstream));
    let Ok(reply) = request.headers(headers).body(body).send().await else {
        return StatusCode::BAD_GATEWAY.into_response();
    };
    (reply.status(), reply.headers().clone(), Body::from_stream(reply.bytes_stream()))
        .into_response()
}

fn refusal(gate: &Shared, headers: &HeaderMap, body: &[u8]) -> Option<Response> {
    let sent = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let token = sent.strip_prefix("Bearer ").unwrap_or_default();
    let granted = gate.ledger.lock().access.get(token).cloned();
    let message: Value = serde_json::from_slice(body).unwrap_or_default();
    let rules = gate.rules.lock();
    let needed = message["params"]["name"].as_str().and_then(|tool| rules.tool_scopes.get(tool));
    let (status, detail) = match (granted.filter(|_| !rules.refuses_all), needed) {
        (None, _) if rules.admits_strangers && sent.is_empty() => return None,
        (None, _) => (StatusCode::UNAUTHORIZED, r#"error="invalid_token""#.to_owned()),
        (Some(granted), Some(needed)) if !granted.split(' ').any(|scope| scope == needed) => {
            (StatusCode::FORBIDDEN, format!(r#"error="insufficient_scope", scope="{needed}""#))
        }
        (Some(_), _) => return None,
    };
    let challenge = format!(r#"Bearer {detail}, resource_metadata="{}{METADATA}""#, gate.origin);
    // Real servers do echo a token that they refuse.
    Some((status, [(WWW_AUTHENTICATE, challenge)], format!("not with [{token}]")).into_response())
}
