//! Secrets are masked in everything but results.

use mcpmoor_testkit::{On, Step};

use super::*;

const SECRET: &str = "s3cr3t/wi\"th+quote";

/// A peer that is given [`SECRET`] by way of a variable.
fn entrusted(way: Way, script: Script) -> Peer {
    let mut peer = way.serve(script).with(|entry| match way.carrier {
        Carrier::Stdio => entry.env("PEER_SETTING", "${PEER_KEY}"),
        Carrier::Json | Carrier::Events => entry.header("X-Setting", "${PEER_KEY}"),
    });
    peer.home.host = peer.home.host.secrets(|name| (name == "PEER_KEY").then(|| SECRET.into()));
    peer
}

#[track_caller]
fn assert_masked(text: &str) {
    assert!(!text.contains("s3cr3t") && !text.contains("hunter2"), "{text}");
}

#[tokio::test]
async fn an_error_from_the_server_is_masked_and_a_result_is_not() {
    let words =
        format!("bad {SECRET}, Bearer hunter2hunter2, https://me:hunter2@a.test/?token=hunter2");
    let refusal = json!({ "code": 1, "message": words, "data": { "said": words, "n": 1 } });
    for way in all_ways() {
        let script = way.script().on(On::tool("refuse"), [Step::Error(refusal.clone())]);
        let peer = entrusted(way, script);
        let client = peer.connect().await;
        let error = client.call("refuse", ()).await.unwrap_err();
        assert!(error.message().starts_with("bad "));
        assert_masked(&format!("{error:?} {:?} {:?}", error.rpc_message(), error.rpc_data()));
        assert_eq!(serde_json::from_str::<Value>(error.rpc_data().unwrap()).unwrap()["n"], 1);
        assert_eq!(client.call("fail", json!({ "text": words })).await.unwrap().text(), words);
    }
}

#[tokio::test]
async fn skipped_lines_and_stderr_are_masked() {
    let line = format!("using {SECRET} and token=hunter2\n");
    for way in stdio_ways() {
        let script = way
            .script()
            .on(On::start(), [Step::raw(&line)])
            .on(On::tool("crash"), [Step::stderr(&line), Step::Exit(3)]);
        let peer = entrusted(way, script);
        let client = peer.connect().await;
        assert!(client.status().skipped_samples[0].starts_with("using "));
        assert_masked(&format!("{:?}", client.status()));

        let error = client.call("crash", ()).await.unwrap_err();
        assert!(error.stderr().unwrap().starts_with("using "));
        assert_masked(&format!("{error:?} {:?}", client.status()));
        client.close().await;
        assert_masked(&std::fs::read_to_string(peer.home.host.log_file("peer").unwrap()).unwrap());
    }
}

#[tokio::test]
async fn a_failure_to_connect_is_masked() {
    let refusal = [Step::error(-32603, &format!("{SECRET} has expired"))];
    for way in all_ways() {
        let error = entrusted(way, way.script().on(On::any(), refusal.clone())).try_connect().await;
        let error = format!("{:?}", error.unwrap_err());
        assert!(error.contains("has expired"), "{error}");
        assert_masked(&error);
    }
}
