//! The client scenarios of the official conformance suite.

use std::collections::BTreeMap;

use mcpmoor_testkit::conformance::{Outcome, required, run_client};

/// It measures time, so it is judged only when it runs alone.
const TIMED: &str = "sse-retry";

const EXTENSIONS: [&str; 6] = [
    "auth/client-credentials-basic",
    "auth/client-credentials-jwt",
    "auth/enterprise-managed-authorization",
    "auth/dpop",
    "auth/dpop-nonce",
    "auth/wif-jwt-bearer",
];

/// Where the client has to refuse, and the reason that it has to give.
const REFUSALS: [(&str, &str); 7] = [
    ("auth/resource-mismatch", "its OAuth metadata is for"),
    ("auth/metadata-issuer-mismatch", "names the issuer"),
    ("auth/iss-supported-missing", "without the `iss`"),
    ("auth/iss-wrong-issuer", "answered by the issuer"),
    ("auth/iss-unexpected", "answered by the issuer"),
    ("auth/iss-normalized", "answered by the issuer"),
    ("auth/scope-retry-limit", "403 Forbidden"),
];

#[track_caller]
fn assert_passed<'a>(
    outcomes: &BTreeMap<String, Outcome>,
    names: impl IntoIterator<Item = &'a str>,
) {
    let passes = |name: &str, outcome: &Outcome| {
        let ended_well = match REFUSALS.iter().find(|(refused, _)| *refused == name) {
            Some((_, reason)) => outcome.exit == Some(1) && outcome.stderr.contains(reason),
            None => outcome.exit == Some(0),
        };
        ended_well && outcome.passed > 0 && outcome.faults.is_empty()
    };
    let failures: Vec<_> = (names.into_iter())
        .map(|name| (name, outcomes.get(name)))
        .filter(|(name, outcome)| !outcome.is_some_and(|outcome| passes(name, outcome)))
        .collect();
    assert!(failures.is_empty(), "{failures:#?}");
}

/// A revision's run includes the scenarios that it does not score.
fn assert_revision(revision: &str, count: usize, unscored: &[&str]) {
    let names = required(revision, "client");
    assert_eq!(names.len(), count);
    let names = names.iter().map(String::as_str).filter(|name| *name != TIMED);
    assert_passed(
        &run_client(&["--requirements", revision]),
        names.chain(unscored.iter().copied()),
    );
}

#[test]
fn the_client_meets_2025_11_25_and_every_auth_extension() {
    assert_revision("2025-11-25", 18, &EXTENSIONS);
}

#[test]
fn the_client_meets_2026_07_28_and_preserves_schemas() {
    assert_revision("2026-07-28", 32, &["json-schema-2020-12-preservation"]);
}

#[test]
fn the_client_logs_in_to_servers_of_2025_03_26() {
    let names =
        ["auth/2025-03-26-oauth-metadata-backcompat", "auth/2025-03-26-oauth-endpoint-fallback"];
    assert_passed(&run_client(&["--suite", "backcompat"]), names);
}

#[test]
fn alone_the_client_resumes_a_stream_when_told_to() {
    assert_passed(&run_client(&["--scenario", TIMED]), [TIMED]);
}
