//! A configured secret, key or assertion goes only to the first issuer that its server named.

use mcpmoor::{Client, ErrorKind, FileStore, OAuthFlow, ServerConfig};
use mcpmoor_testkit::Script;
use mcpmoor_testkit::oauth::Gate;
use serde_json::json;

use super::{User, assert_says, entry};
use crate::support::Home;

fn workload(gate: &Gate) -> ServerConfig {
    entry(gate).oauth(|oauth| oauth.flow(OAuthFlow::Workload).assertion("a.b.c"))
}

fn name_issuers(gate: &Gate, issuers: &[&Gate]) {
    let issuers: Vec<_> = issuers.iter().map(|it| it.issuer()).collect();
    gate.rules().resource_metadata = json!({ "authorization_servers": issuers });
}

#[tokio::test]
async fn no_flow_follows_a_change_after_a_logout_a_new_scope_or_a_new_name() {
    use OAuthFlow::{Browser, ClientCredentials, Device, Enterprise, Workload};

    for flow in [Workload, Enterprise, ClientCredentials, Browser, Device] {
        let [gate, other, idp] = [(); 3].map(|()| Gate::new(Script::legacy()));
        let home = Home::new();
        let host = User::default().at(&home.host);
        idp.rules().token_faults.push_back((200, json!({ "access_token": "grant" }).to_string()));
        let server = entry(&gate).oauth(|oauth| {
            let oauth = oauth.flow(flow).client_id("ours").client_secret("hush-hush");
            oauth.assertion("a.b.c").idp_issuer(idp.issuer())
        });
        Client::connect_with("peer", server.clone(), &host).await.unwrap().close().await;
        host.logout("peer", &server).await.unwrap();

        name_issuers(&gate, &[&other]);
        let exchanges = idp.visits("/token").len();
        let rescoped = server.clone().oauth(|oauth| oauth.scope("write"));
        for (name, server) in [("peer", &server), ("renamed", &server), ("peer", &rescoped)] {
            let error = Client::connect_with(name, server.clone(), &host).await.unwrap_err();
            assert_says(&error, &format!("changed from {} to {}", gate.issuer(), other.issuer()));
            assert_says(&error, "`oauth.issuer`");
        }
        assert!(other.visits("/token").is_empty() && other.visits("/device").is_empty());
        assert_eq!(idp.visits("/token").len(), exchanges);
    }
}

#[tokio::test]
async fn the_first_issuer_is_kept_while_it_is_named_and_the_entry_can_choose_another() {
    let (gate, other, home) =
        (Gate::new(Script::legacy()), Gate::new(Script::legacy()), Home::new());
    let host = home.host.clone().credential_store(FileStore::new(home.files.join("own")));
    host.login("peer", &workload(&gate)).await.unwrap();
    name_issuers(&gate, &[&other, &gate]);
    host.login("peer", &workload(&gate)).await.unwrap();
    assert_eq!((gate.visits("/token").len(), other.visits("/token").len()), (2, 0));

    // A server that names none would be its own.
    name_issuers(&gate, &[]);
    assert_says(&host.login("peer", &workload(&gate)).await.unwrap_err(), "has changed from");

    name_issuers(&gate, &[&other]);
    other.rules().token_faults.push_back((200, json!({ "access_token": "new" }).to_string()));
    host.login("peer", &workload(&gate).oauth(|it| it.issuer(other.issuer()))).await.unwrap();
}

#[tokio::test]
async fn nothing_is_sent_to_an_issuer_that_cannot_be_remembered_unless_the_entry_names_it() {
    let (gate, home) = (Gate::new(Script::legacy()), Home::new());
    home.files.write("home/issuers", "a file in the directory's place");
    let error = home.connect(workload(&gate)).await.unwrap_err();
    assert_says(&error, "`oauth.issuer`");
    assert_eq!((error.kind(), gate.visits("/token").len()), (ErrorKind::Unavailable, 0));
    home.connect(workload(&gate).oauth(|oauth| oauth.issuer(gate.issuer()))).await.unwrap();
}
