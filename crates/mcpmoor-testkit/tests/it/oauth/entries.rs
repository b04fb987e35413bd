//! A login belongs to its entry, and nothing that is shared or cached carries it to another.

use mcpmoor::{Client, ErrorKind, FileStore, Host, Logout, Pool, State};
use mcpmoor_testkit::oauth::Gate;
use mcpmoor_testkit::{PATIENCE, Script};

use super::{User, echo, entry, log_in};
use crate::support::Home;

async fn token_of(client: &Client, gate: &Gate) -> Option<String> {
    echo(client).await.unwrap();
    let call = gate.server.transcript().calls("echo").pop().unwrap();
    call.header("authorization").map(str::to_owned)
}

#[tokio::test]
async fn two_entries_with_one_url_log_in_refresh_and_log_out_apart_in_a_hosts_own_store() {
    let (gate, home, user) = (Gate::new(Script::legacy()), Home::new(), User::default());
    let store = FileStore::new(home.files.join("own"));
    let host = user.at(&home.host).credential_store(store).pool(&Pool::new());
    let work = Client::connect_with("work", entry(&gate), &host).await.unwrap();
    let private = Client::connect_with("home", entry(&gate), &host).await.unwrap();
    assert_ne!(token_of(&work, &gate).await, token_of(&private, &gate).await);
    gate.expire_tokens();
    let renewed = token_of(&work, &gate).await;
    assert_ne!(renewed, token_of(&private, &gate).await);

    assert!(matches!(host.logout("home", &entry(&gate)).await.unwrap(), Logout::Revoked));
    assert_eq!((token_of(&work, &gate).await, user.prompts()), (renewed, 2));
}

#[tokio::test]
async fn hosts_of_one_pool_share_a_connection_only_if_they_share_their_logins() {
    let (gate, home, pool) = (Gate::new(Script::legacy()), Home::new(), Pool::new());
    log_in(&home, &entry(&gate)).await.unwrap();
    let connect =
        async |host: Host| Client::connect_with("peer", entry(&gate), &host.pool(&pool)).await;
    let _first = connect(home.host.clone()).await.unwrap();
    let _second = connect(Host::new().home(home.files.home())).await.unwrap();
    assert_eq!(gate.server.transcript().received("initialize").len(), 1);

    let own_store = home.host.clone().credential_store(FileStore::new(home.files.join("own")));
    for stranger in [own_store, home.host.clone().home(home.files.join("other"))] {
        assert_eq!(connect(stranger).await.unwrap_err().kind(), ErrorKind::LoginNeeded);
    }
}

#[tokio::test]
async fn cached_tools_are_those_of_the_entrys_present_login() {
    let (gate, home) = (Gate::new(Script::legacy()), Home::new());
    let lazy = entry(&gate).lazy(true);
    let is_cached = async |name: &str| {
        let client = Client::start_with(name, lazy.clone(), &home.host);
        let status = client.status();
        client.close().await;
        status.state == State::Idle && status.tools > 0
    };
    let fill = async || home.connect(lazy.clone()).await.unwrap().close().await;
    log_in(&home, &lazy).await.unwrap();
    fill().await;
    assert!(is_cached("peer").await && !is_cached("other").await);

    log_in(&home, &lazy).await.unwrap();
    assert!(!is_cached("peer").await);
    fill().await;
    home.host.logout("peer", &lazy).await.unwrap();
    assert!(!is_cached("peer").await);
}

#[tokio::test]
async fn a_client_of_a_server_that_also_serves_strangers_notices_a_login() {
    let (gate, home) = (Gate::new(Script::legacy()), Home::new());
    gate.rules().admits_strangers = true;
    let client = home.connect(entry(&gate)).await.unwrap();
    assert_eq!(token_of(&client, &gate).await, None);
    log_in(&home, &entry(&gate)).await.unwrap();
    let noticed = async {
        while token_of(&client, &gate).await.is_none() {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(PATIENCE, noticed).await.unwrap();
}
