//! Promises of the API that its snapshot, `crates/mcpmoor/api.txt`, cannot show.

use std::path::Path;
use std::time::Duration;

use mcpmoor::{
    Access, Client, Config, Delivery, ErrorKind, Events, Fleet, Gateway, LoginReply, OAuthFlow,
    Protocol, ServerConfig, State, ToolResult, TransportKind,
};
use serde_json::json;

use crate::support::Home;

/// The examples that the API was designed from. They have only to compile.
#[expect(dead_code, unused_variables)]
async fn as_designed() -> Result<(), Box<dyn std::error::Error>> {
    let fleet = Fleet::start(Config::load("mcp.json")?);
    let tools = fleet.tools().await;
    match fleet.call("files__read_text_file", json!({ "path": "a.txt" })).await {
        Ok(result) => println!("{}", result.text()),
        Err(error) if error.delivery() == Delivery::Unknown => { /* it may have run */ }
        Err(error) => return Err(error.into()),
    }
    fleet.shutdown().await;

    let time = Client::connect("time", ServerConfig::stdio("uvx", ["mcp-server-time"])).await?;
    time.call("get_current_time", json!({ "timezone": "UTC" }))
        .timeout(Duration::from_secs(5))
        .await?;
    Ok(())
}

/// An `async fn` or an `impl Trait` is `Send` only while its body is, and its signature does not say.
#[expect(dead_code)]
fn every_future_can_move_between_threads(
    (client, fleet, gateway, host): (&Client, &Fleet, &Gateway, &mcpmoor::Host),
    (server, events, listener): (ServerConfig, &mut Events, std::net::TcpListener),
    (config, result): (&Config, &ToolResult),
) {
    fn send(_: impl Send) {}
    fn spawnable(_: impl Future + Send + Unpin + 'static) {}

    send(Client::connect("", server.clone()));
    send(Client::connect_with("", server.clone(), host));
    send((client.ready(), client.close(), events.recv()));
    send((fleet.tools(), fleet.shutdown()));
    send((host.login("", &server), host.logout("", &server)));
    send((gateway.serve_stdio(), gateway.serve_http(listener, Access::open()), gateway.shutdown()));
    #[cfg(unix)]
    send(gateway.serve_socket(std::os::unix::net::UnixStream::pair().unwrap().0));
    send((config.names(), result.content()));

    let (name, arguments) = (String::new(), std::rc::Rc::new(json!({})));
    spawnable(client.call(&name, &*arguments).into_future());
    spawnable(fleet.call(&name, &*arguments).into_future());
}

#[tokio::test]
async fn no_debug_output_holds_a_secret() {
    const SECRET: &str = "plain-words-that-no-pattern-finds";
    let local = ServerConfig::stdio("unused", [SECRET]).env("A", SECRET).enabled(false);
    let remote = ServerConfig::http(format!("https://me:{SECRET}@example.com/{SECRET}?k={SECRET}"))
        .header("A", SECRET)
        .proxy(format!("http://me:{SECRET}@example.com"))
        .client_key_passphrase(SECRET)
        .oauth(|oauth| {
            let oauth = oauth.client_secret(SECRET).private_key(SECRET).assertion(SECRET);
            assert!(!format!("{oauth:?}").contains(SECRET));
            oauth
        })
        .enabled(false);
    let mut config = Config::new();
    config.insert("local", local).insert("remote", remote);
    let home = Home::new();
    let host = home.host.environment([("A", SECRET)]);
    let builder = Gateway::builder(config.clone()).host(host.clone());
    let mut shown = format!("{config:?} {host:?} {builder:?}");
    let gateway = builder.start().unwrap();
    let call = gateway.fleet().call("local__tool", json!({ "a": SECRET }));
    shown += &format!("{gateway:?} {:?} {call:?}", gateway.fleet().status());
    shown += &format!("{:?} {:?}", Access::token(SECRET), LoginReply::Redirected(SECRET.into()));
    assert!(shown.contains("remote") && !shown.contains(SECRET), "{shown}");
}

#[test]
fn an_enum_serialises_as_its_documented_name() {
    let values = json!([
        Delivery::NotSent,
        ErrorKind::TooLarge,
        State::LoginNeeded,
        TransportKind::Sse,
        Protocol::Stateless,
        OAuthFlow::ClientCredentials,
    ]);
    let names = ["not_sent", "too_large", "login_needed", "sse", "stateless", "client_credentials"];
    assert_eq!(values, json!(names));
}

#[test]
fn every_page_of_the_manual_that_has_rust_is_compiled() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let pages = root.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    for page in pages.chain([root.join("README.md")]) {
        let name = page.file_name().unwrap().to_str().unwrap();
        let has_rust = std::fs::read_to_string(&page).is_ok_and(|text| text.contains("```rust"));
        let is_compiled = include_str!("../../src/manual.rs").contains(&format!("/{name}\""));
        assert!(is_compiled || !has_rust, "add {name} to crates/mcpmoor-testkit/src/manual.rs");
    }
}
