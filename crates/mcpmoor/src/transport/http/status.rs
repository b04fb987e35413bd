//! The HTTP statuses that prove that a request did not run.
//!
//! A proxy or platform can send any other after the server has run it: 408 when it gives up
//! waiting, 424 when the server fails, 302 or 303 to point at the outcome.

use http::StatusCode;

/// Each rejects the request before anything acts on it.
const NOT_RUN: [StatusCode; 12] = [
    // "Send this same request there": whoever had acted on it would have it run twice.
    StatusCode::TEMPORARY_REDIRECT,
    StatusCode::PERMANENT_REDIRECT,
    // MCP's answer to a message that it cannot accept: bad JSON, headers, revision or session.
    StatusCode::BAD_REQUEST,
    // Credentials and scopes are checked first, and MCP has clients try again with better ones.
    StatusCode::UNAUTHORIZED,
    StatusCode::FORBIDDEN,
    // A proxy passes nothing on for a client that it has not admitted.
    StatusCode::PROXY_AUTHENTICATION_REQUIRED,
    // There is no such endpoint or session to run it in.
    StatusCode::NOT_FOUND,
    StatusCode::GONE,
    // Nothing at this URL takes a POST.
    StatusCode::METHOD_NOT_ALLOWED,
    // The body, which holds the call, was refused for its size or its type.
    StatusCode::PAYLOAD_TOO_LARGE,
    StatusCode::UNSUPPORTED_MEDIA_TYPE,
    // A rate limit is applied when a request is admitted.
    StatusCode::TOO_MANY_REQUESTS,
];

pub(super) fn proves_not_run(status: StatusCode) -> bool {
    NOT_RUN.contains(&status)
}
