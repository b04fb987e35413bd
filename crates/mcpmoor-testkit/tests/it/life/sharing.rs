//! One process for several clients, as long as their inputs are the very same.

use std::sync::{Arc, OnceLock};

use mcpmoor::{Config, Fleet, Host, Pool, ServerConfig};
use mcpmoor_testkit::{Script, is_alive};
use parking_lot::Mutex;
use serde_json::json;

use super::*;

async fn connect(entry: &ServerConfig, host: &Host) -> Client {
    Client::connect_with("peer", entry.clone(), host).await.unwrap()
}

#[tokio::test]
async fn equal_inputs_share_a_process_that_ends_with_its_last_client() {
    let (home, server) = (Home::new(), Script::new().stdio());
    let host = home.host.clone().pool(&Pool::new());
    let entry = local(&server);
    let (first, second) = (connect(&entry, &host).await, connect(&entry, &host).await);
    let shared = pid(&first).await;
    assert_eq!(pid(&second).await, shared);
    for other in [entry.clone().env("MODE", "other"), entry.clone().share(false)] {
        let client = connect(&other, &host).await;
        assert_ne!(pid(&client).await, shared);
        client.close().await;
    }
    first.close().await;
    assert_eq!(pid(&second).await, shared);
    second.close().await;
    assert!(!is_alive(shared));
}

#[tokio::test]
async fn a_rotated_secret_is_never_used_for_a_client_that_does_not_have_it() {
    let (home, server, pool) = (Home::new(), Script::new().stdio(), Pool::new());
    let entry = local(&server).env("KEY", "${KEY}");
    let vaults = [(); 2].map(|()| Arc::new(Mutex::new("the-old-key")));
    let hosts = vaults.clone().map(|vault| {
        home.host.clone().pool(&pool).secrets(move |_| Some(vault.lock().to_string()))
    });
    let key =
        async |client: &Client| client.call("env", json!({ "name": "KEY" })).await.unwrap().text();
    let (ann, bob) = (connect(&entry, &hosts[0]).await, connect(&entry, &hosts[1]).await);
    assert_eq!(pid(&ann).await, pid(&bob).await);

    *vaults[0].lock() = "the-new-key";
    let newcomer = connect(&entry, &hosts[0]).await;
    assert_eq!([key(&newcomer).await, key(&ann).await], ["the-new-key", "the-old-key"]);

    kill_and_recover(&ann).await;
    assert_eq!([key(&ann).await, key(&bob).await], ["the-new-key", "the-old-key"]);
    tokio::join!(ann.close(), bob.close(), newcomer.close());
    assert!(!server.transcript().starts().into_iter().any(is_alive));
}

#[tokio::test]
async fn a_source_of_secrets_may_look_at_the_fleet_that_asks_it() {
    let (home, server) = (Home::new(), Script::new().stdio());
    let slot = Arc::new(OnceLock::<Fleet>::new());
    let seen = Arc::downgrade(&slot);
    let source = move |_: &str| Some(format!("key-of-{}", seen.upgrade()?.get()?.clients().len()));
    let host = home.host.clone().pool(&Pool::new()).secrets(source);
    let fleet = slot.get_or_init(|| Fleet::start_with(Config::new(), &host));

    fleet.add("peer", local(&server).env("KEY", "${KEY}"));
    let key = fleet.client("peer").unwrap().call("env", json!({ "name": "KEY" })).await.unwrap();
    assert_eq!(key.text(), "key-of-1");
    fleet.shutdown().await;
}
