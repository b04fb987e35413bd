//! oidc-provider, a certified authorization server.

use mcpmoor::{ErrorKind, OAuthFlow, ServerConfig};
use mcpmoor_testkit::oauth::{http_client, provider};
use mcpmoor_testkit::{Script, eventually};
use rcgen::KeyPair;

use super::{assert_says, echo, log_in};
use crate::support::Home;

#[tokio::test]
async fn it_takes_our_secret_and_our_signature_with_every_kind_of_key() {
    let algorithms = [
        &rcgen::PKCS_ECDSA_P256_SHA256,
        &rcgen::PKCS_ECDSA_P384_SHA384,
        &rcgen::PKCS_ECDSA_P521_SHA512,
        &rcgen::PKCS_ED25519,
        &rcgen::PKCS_RSA_SHA256,
    ];
    let keys = algorithms.map(|algorithm| KeyPair::generate_for(algorithm).unwrap());
    let signers: Vec<_> = keys
        .iter()
        .enumerate()
        .map(|(n, key)| (format!("signer-{n}"), key.public_key_pem()))
        .collect();
    let (upstream, home) = (Script::legacy().http(), Home::new());
    let provider = provider(&upstream, &signers);
    let server = |id: &str| {
        ServerConfig::http(format!("{}/mcp", provider.url()))
            .oauth(|oauth| oauth.flow(OAuthFlow::ClientCredentials).client_id(id))
    };

    let wrong = server("with:secret").oauth(|oauth| oauth.client_secret("mistyped"));
    let error = home.connect(wrong).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::LoginNeeded);
    assert_says(&error, "check `oauth.client_id`");

    let mut servers = vec![server("with:secret").oauth(|oauth| oauth.client_secret("a b+c%d:e&f"))];
    for ((id, _), key) in signers.iter().zip(&keys) {
        home.files.write(id, key.serialize_pem());
        servers.push(server(id).oauth(|oauth| oauth.private_key(id)));
    }
    // The second round finds its tokens in the store.
    for server in servers.iter().chain(&servers) {
        echo(&home.connect(server.clone()).await.unwrap()).await.unwrap();
    }
    assert_eq!(provider.log().matches("granted client_credentials").count(), 6);
}

#[tokio::test]
async fn a_token_that_is_bound_to_a_key_is_refreshed_with_that_key() {
    let (upstream, home) = (Script::legacy().http(), Home::new());
    let provider = provider(&upstream, &[]);
    let server =
        ServerConfig::http(format!("{}/mcp", provider.url())).oauth(|oauth| oauth.dpop(true));
    log_in(&home, &server).await.unwrap();
    for _ in 0..2 {
        echo(&home.connect(server.clone()).await.unwrap()).await.unwrap();
        http_client().post(format!("{}/forget", provider.url())).send().await.unwrap();
    }
    eventually("the refresh", || provider.log().contains("granted refresh_token")).await;
    for call in upstream.transcript().calls("echo") {
        assert!(call.header("authorization").unwrap().starts_with("DPoP "));
    }
}
