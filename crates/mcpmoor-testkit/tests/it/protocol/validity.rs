//! Everything that the client sends is valid by the specification's own schemas.

use std::collections::BTreeSet;

use mcpmoor::LogLevel;
use mcpmoor_testkit::{On, REVISIONS, Step};

use super::*;
use crate::schema::Schema;

const IN_BOTH_ERAS: [&str; 9] = [
    "completion/complete",
    "notifications/cancelled",
    "prompts/get",
    "prompts/list",
    "resources/list",
    "resources/read",
    "resources/templates/list",
    "tools/call",
    "tools/list",
];
const WITH_A_HANDSHAKE: [&str; 6] = [
    "initialize",
    "logging/setLevel",
    "notifications/initialized",
    "ping",
    "resources/subscribe",
    "resources/unsubscribe",
];
const STATELESS: [&str; 2] = ["server/discover", "subscriptions/listen"];

/// Makes the client send every kind of message that it has.
async fn exercise(peer: &Peer, way: Way) {
    let client = peer.connect().await;
    client.set_log_level(LogLevel::Info).await.unwrap();
    drop(client.subscribe("test://greeting").await.unwrap());
    client.resources().await.unwrap();
    client.resource_templates().await.unwrap();
    client.read("test://greeting").await.unwrap();
    client.prompts().await.unwrap();
    client.prompt("greet", json!({ "name": "world" })).await.unwrap();
    client.complete_prompt("greet", "name", "w", json!({ "tone": "warm" })).await.unwrap();
    client.complete_resource("test://items/{id}", "id", "", ()).await.unwrap();
    client.call("pid", ()).meta(json!({ "traceparent": "00-1-2-01" })).await.unwrap();
    client.call("ask", json!({ "method": "roots/list" })).await.unwrap();
    if !way.stateless {
        client.call("ask", json!({ "method": "ping" })).await.unwrap();
        client.call("ask", json!({ "method": "x/unknown" })).await.unwrap();
        client.request("ping", ()).await.unwrap();
        peer.saw().wait_for("resources/unsubscribe").await;
    }
    tokio::select! {
        outcome = client.call("sleep", json!({ "ms": 600_000 })) => panic!("{outcome:?}"),
        () = peer.until_called("sleep", 1) => {}
    }
    if !way.is_stateless_http() {
        peer.saw().wait_for("notifications/cancelled").await;
    }
    client.close().await;
}

#[tokio::test]
async fn every_message_fits_the_schema_of_its_revision() {
    for revision in REVISIONS {
        let Some(schema) = Schema::load(revision) else { return };
        let stateless = revision == "2026-07-28";
        for way in ways(&[Carrier::Stdio, Carrier::Json]).filter(|way| way.stateless == stateless) {
            let script = Script::speaking([revision])
                .on(
                    On::method("prompts/list").nth(1),
                    [Step::Patched(json!({ "nextCursor": "p" }))],
                )
                .on(On::method("prompts/list"), [Step::Result(json!({ "prompts": [] }))]);
            let peer = way.serve(script);
            exercise(&peer, way).await;

            for message in peer.saw().messages() {
                assert_eq!(schema.check_client_message(&message), Ok(()), "{revision}");
            }
            if !stateless {
                schema.check("ListRootsResult", &peer.answers()[0]["result"]).unwrap();
            }
            let own: &[&str] = if stateless { &STATELESS } else { &WITH_A_HANDSHAKE };
            let expected = IN_BOTH_ERAS.iter().chain(own).map(ToString::to_string);
            let expected =
                expected.filter(|it| !(way.is_stateless_http() && it.ends_with("cancelled")));
            assert_eq!(BTreeSet::from_iter(peer.saw().methods()), expected.collect());
            assert_eq!(peer.saw().refusals(), [] as [&str; 0]);
        }
    }
}
