//! Renewing a token, and never losing a login over it.

use futures_util::future::join_all;
use mcpmoor::{Client, Delivery, ErrorKind, State};
use mcpmoor_testkit::oauth::Gate;
use mcpmoor_testkit::{Script, eventually};
use serde_json::{Value, json};

use super::{User, assert_says, echo, entry, log_in, logged_in, stored};
use crate::support::Home;

fn oauth_error(code: &str) -> (u16, String) {
    (400, json!({ "error": code }).to_string())
}

async fn wait_for_expiry(home: &Home) {
    let record: Value = serde_json::from_str(&stored(home)).unwrap();
    let end = record["credentials"]["tokens"]["expires_at"].as_u64().unwrap();
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    eventually("the token to expire", || now() >= end).await;
}

#[tokio::test]
async fn calls_that_are_refused_together_share_one_refresh_and_each_run_once() {
    let gate = Gate::new(Script::legacy());
    let (_home, client) = logged_in(&gate).await;
    gate.expire_tokens();
    join_all((0..32).map(|_| echo(&client))).await.into_iter().for_each(Result::unwrap);
    assert_eq!(
        (gate.grants("refresh_token"), gate.server.transcript().calls("echo").len()),
        (1, 32)
    );
}

#[tokio::test]
async fn a_token_is_renewed_at_its_expiry_without_being_refused_first() {
    let (gate, home) = (Gate::new(Script::legacy()), Home::new());
    gate.rules().expires_in = Some(1);
    log_in(&home, &entry(&gate)).await.unwrap();
    gate.rules().expires_in = Some(3600);
    wait_for_expiry(&home).await;
    echo(&home.connect(entry(&gate)).await.unwrap()).await.unwrap();
    assert_eq!(gate.grants("refresh_token"), 1);
}

#[tokio::test]
async fn only_invalid_grant_ends_a_login() {
    let gate = Gate::new(Script::legacy());
    gate.rules().keeps_refresh_token = true;
    let home = Home::new();
    log_in(&home, &entry(&gate)).await.unwrap();
    let host = home.host.clone().on_demand(true);
    let call = async || {
        gate.expire_tokens();
        let client = Client::connect_with("peer", entry(&gate), &host).await?;
        let outcome = echo(&client).await;
        client.close().await;
        outcome
    };
    call().await.unwrap();
    call().await.unwrap();

    let before = stored(&home);
    for fault in [
        (503, String::new()),
        (429, oauth_error("invalid_grant").1),
        (403, "<html>blocked</html>".to_owned()),
        (200, "<html>accept the terms of this network</html>".to_owned()),
        oauth_error("temporarily_unavailable"),
    ] {
        gate.rules().token_faults.push_back(fault);
        let error = call().await.unwrap_err();
        assert_eq!((error.kind(), error.delivery()), (ErrorKind::Unavailable, Delivery::NotSent));
        assert_eq!(stored(&home), before);
    }
    call().await.unwrap();

    gate.rules().token_faults.push_back(oauth_error("invalid_grant"));
    let error = call().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::LoginNeeded);
    assert_says(&error, "invalid_grant");
    assert!(!stored(&home).contains("refresh-"));
}

#[tokio::test]
async fn an_ended_login_is_repeated_with_its_registration_unless_that_was_refused() {
    for (code, registrations) in [("invalid_grant", 1), ("invalid_client", 2)] {
        let (gate, home, user) = (Gate::new(Script::legacy()), Home::new(), User::default());
        let client =
            Client::connect_with("peer", entry(&gate), &user.at(&home.host)).await.unwrap();
        gate.expire_tokens();
        gate.rules().token_faults.push_back(oauth_error(code));
        echo(&client).await.unwrap();
        assert_eq!((user.prompts(), gate.visits("/register").len()), (2, registrations));
        assert_eq!(gate.server.transcript().calls("echo").len(), 1);
    }
}

#[tokio::test]
async fn a_refresh_is_saved_though_its_caller_gives_up_and_its_client_closes() {
    let gate = Gate::new(Script::legacy());
    let (home, client) = logged_in(&gate).await;
    gate.expire_tokens();
    gate.rules().stalls = true;
    tokio::select! {
        outcome = echo(&client) => panic!("{outcome:?}"),
        () = eventually("the token to be spent", || gate.grants("refresh_token") == 1) => {}
    }
    let before = stored(&home);
    tokio::join!(client.close(), async { gate.rules().stalls = false });
    assert_ne!(stored(&home), before);
    echo(&home.connect(entry(&gate)).await.unwrap()).await.unwrap();
    assert_eq!(gate.grants("refresh_token"), 1);
}

#[tokio::test]
async fn a_server_that_refuses_every_token_causes_no_storm_and_leaks_none() {
    let (gate, home, user) = (Gate::new(Script::legacy()), Home::new(), User::default());
    let client = Client::connect_with("peer", entry(&gate), &user.at(&home.host)).await.unwrap();
    gate.rules().refuses_all = true;
    for _ in 0..3 {
        let error = echo(&client).await.unwrap_err();
        assert_says(&error, "not with [***]");
        assert_says(&error, "has just issued");
    }
    assert_eq!(client.status().state, State::LoginNeeded);
    assert_eq!((user.prompts(), gate.grants("refresh_token")), (1, 1));
}
