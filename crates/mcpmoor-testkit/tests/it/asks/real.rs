use mcpmoor::{Client, Protocol, Revision, ServerConfig};
use mcpmoor_testkit::eventually;
use mcpmoor_testkit::real::{self, PythonSdk, Transport};
use serde_json::json;

use super::obliging;
use crate::support::{Home, local};

async fn connect(home: &Home, entry: ServerConfig) -> Client {
    Client::connect_with("peer", entry, &home.host.clone().handlers(obliging())).await.unwrap()
}

#[tokio::test]
async fn server_everything_samples_elicits_and_lists_roots() {
    let (home, remote) = (Home::new(), real::everything_http(Transport::Streamable));
    for entry in [local(&real::everything()), ServerConfig::http(remote.url())] {
        let client = connect(&home, entry).await;
        let text = async |tool, arguments| client.call(tool, arguments).await.unwrap().text();
        let sampled =
            text("trigger-sampling-request", json!({ "prompt": "rain", "maxTokens": 7 })).await;
        assert!(sampled.contains("7 tokens on") && sampled.contains("small-1"), "{sampled}");
        let elicited = text("trigger-elicitation-request", json!({})).await;
        assert!(elicited.contains("Ada"), "{elicited}");
        let roots = text("get-roots-list", json!({})).await;
        assert!(roots.contains("file:///srv/project"), "{roots}");
        client.close().await;
    }
}

#[tokio::test]
async fn server_everything_runs_a_tool_that_requires_a_task() {
    const TOOL: &str = "simulate-research-query";
    let home = Home::new();
    let client = connect(&home, local(&real::everything())).await;
    let is_listed = || {
        futures_util::FutureExt::now_or_never(client.tools().into_future())
            .is_some_and(|tools| tools.unwrap().find(TOOL).is_some())
    };
    eventually("the tool is listed", is_listed).await;
    let report = client.call(TOOL, json!({ "topic": "tides" })).await.unwrap();
    assert!(!report.is_error() && report.text().contains("Research Report: tides"), "{report:?}");
    client.close().await;
}

#[tokio::test]
async fn the_python_sdk_asks_the_same_handlers_in_both_eras() {
    let (home, server) =
        (Home::new(), PythonSdk::V2.python().arg(real::testbed("python/sdk2/asking.py")));
    for (protocol, revision) in
        [(Protocol::Stateless, Revision::V2026_07_28), (Protocol::Legacy, Revision::V2025_11_25)]
    {
        let client = connect(&home, local(&server).protocol(protocol)).await;
        assert_eq!(client.ready().await.unwrap().revision(), revision);
        let result = client.call("interview", ()).await.unwrap();
        assert_eq!(result.text(), "Ada; tea; 100 tokens on weather?; file:///srv/project");
        client.close().await;
    }
}
