//! `tools.include` and `tools.exclude`.

use mcpmoor::{Client, Config, Delivery, ErrorKind, Fleet, Pool};
use mcpmoor_testkit::Script;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::support::{Home, local};

async fn names(client: &Client) -> Vec<String> {
    client.tools().await.unwrap().iter().map(|tool| tool.name().to_owned()).collect()
}

#[tokio::test]
async fn a_file_filters_by_name_and_glob_and_exclude_wins() {
    let (home, server) = (Home::new(), Script::new().stdio());
    let entry = |tools: Value| {
        let mut entry = server.entry();
        entry["tools"] = tools;
        entry
    };
    let servers = json!({ "mcpServers": {
        "a": entry(json!({ "include": ["e*", "add"], "exclude": ["env"] })),
        "b": entry(json!({ "include": [] })),
    }});
    let config = Config::load(home.files.write("mcp.json", servers.to_string())).unwrap();
    assert!(config.warnings().is_empty(), "{:?}", config.warnings());
    let fleet = Fleet::start_with(config, &home.host);
    for client in fleet.clients() {
        client.ready().await.unwrap();
    }

    let tools = fleet.tools().await;
    assert_eq!(tools.iter().map(|tool| tool.name()).collect::<Vec<_>>(), ["a__echo", "a__add"]);
    assert_eq!(fleet.status().iter().map(|status| status.tools).collect::<Vec<_>>(), [2, 0]);
    assert_eq!(fleet.call("a__pid", ()).await.unwrap_err().kind(), ErrorKind::NotFound);
    fleet.shutdown().await;
}

#[tokio::test]
async fn a_hidden_tool_cannot_be_called_in_any_way() {
    let (home, server) = (Home::new(), Script::new().stdio());
    let client = home.connect(local(&server).exclude_tools(["pid"])).await.unwrap();
    assert!(client.refresh_tools().await.unwrap().find("pid").is_none());

    let twice = RawValue::from_string(r#"{"name":"echo","name":"pid"}"#.into()).unwrap();
    for error in [
        client.call("pid", ()).await.unwrap_err(),
        client.request("tools/call", json!({ "name": "pid" })).await.unwrap_err(),
        client.request("tools/call", json!({ "name": ["pid"] })).await.unwrap_err(),
        client.request("tools/call", twice).await.unwrap_err(),
    ] {
        assert_eq!((error.kind(), error.delivery()), (ErrorKind::NotFound, Delivery::NotSent));
    }
    assert_eq!(client.call("echo", json!({ "text": "hi" })).await.unwrap().text(), "hi");
    assert_eq!(server.transcript().received("tools/call").len(), 1);
    client.close().await;
}

#[tokio::test]
async fn clients_that_share_a_server_keep_their_own_filters() {
    let (mut home, server) = (Home::new(), Script::new().stdio());
    home.host = home.host.pool(&Pool::new());
    let first = home.connect(local(&server).include_tools(["echo"])).await.unwrap();
    let second = home.connect(local(&server).include_tools(["pid"])).await.unwrap();

    assert_eq!(names(&first).await, ["echo"]);
    assert_eq!(names(&second).await, ["pid"]);
    assert!(first.call("pid", ()).await.is_err() && second.call("pid", ()).await.is_ok());
    assert_eq!(server.transcript().starts().len(), 1);
    first.close().await;
    second.close().await;
}
