//! Listing tools from the disk cache, without starting the server.

use std::fs;
use std::path::PathBuf;

use mcpmoor_testkit::{On, Script, Step};
use serde_json::json;

use super::*;

fn cached(home: &Home) -> Vec<PathBuf> {
    let files = fs::read_dir(home.files.home().join("cache/tools")).into_iter().flatten();
    files.map(|file| file.unwrap().path()).collect()
}

#[tokio::test]
async fn a_lazy_server_starts_once_to_fill_its_cache_and_after_that_only_for_a_call() {
    let changed = Step::Result(json!({ "tools": [{ "name": "pid", "inputSchema": {} }] }));
    let later = On::method("tools/list").after(1).across_restarts();
    let (home, server) = (Home::new(), Script::new().on(later, [changed]).stdio());
    let connect = async || home.connect(local(&server).lazy(true)).await.unwrap();
    connect().await.close().await;

    let client = connect().await;
    assert!(client.tools().await.unwrap().find("echo").is_some());
    assert_eq!((client.status().state, server.transcript().starts().len()), (State::Idle, 1));
    let mut events = client.events();
    pid(&client).await;
    expect(&mut events, |event| matches!(event, Event::ToolsChanged { .. })).await;
    client.close().await;

    assert_eq!(connect().await.tools().await.unwrap().len(), 1);
    assert_eq!(server.transcript().starts().len(), 2);
}

#[tokio::test]
async fn a_damaged_expired_or_foreign_cache_is_not_used() {
    let brief = Step::Patched(json!({ "ttlMs": 3_600_000 }));
    let (home, server) =
        (Home::new(), Script::modern().on(On::method("tools/list"), [brief]).stdio());
    let starts_for = async |entry: mcpmoor::ServerConfig| {
        home.connect(entry.lazy(true)).await.unwrap().close().await;
        server.transcript().starts().len()
    };
    assert_eq!([starts_for(local(&server)).await, starts_for(local(&server)).await], [1, 1]);

    let file = cached(&home).remove(0);
    let mut stored: serde_json::Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    stored["expires"] = (stored["expires"].as_u64().unwrap() - 3_600_001).into();
    fs::write(&file, stored.to_string()).unwrap();
    assert_eq!(starts_for(local(&server)).await, 2);

    fs::write(&file, r#"{"version":1,"tools":[{"na"#).unwrap();
    assert_eq!(starts_for(local(&server)).await, 3);
    assert_eq!(starts_for(local(&server).env("MODE", "other")).await, 4);
}

#[tokio::test]
async fn the_cache_holds_no_secret_even_if_the_server_quotes_one() {
    for secret in ["s3cr3t-0123456789", r#"s3cr3t-"quoted"\0123456789"#] {
        for (description, files) in [("Looks things up.", 1), (secret, 0)] {
            let mut home = Home::new();
            home.host = home.host.secrets(move |_| Some(secret.to_owned()));
            let tool = json!({ "name": "look", "description": description, "inputSchema": {} });
            let server = Script::new().tools([tool]).stdio();
            let entry = local(&server).env("API_KEY", "${API_KEY}").lazy(true);
            home.connect(entry).await.unwrap().close().await;

            assert_eq!(cached(&home).len(), files, "{description}");
            assert!(
                cached(&home).iter().all(|it| !fs::read_to_string(it).unwrap().contains("s3cr3t"))
            );
        }
    }
}
