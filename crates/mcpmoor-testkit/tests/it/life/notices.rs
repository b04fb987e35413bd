//! Change notices, subscriptions and the log level, before and after a reconnect.

use mcpmoor::{LogLevel, Protocol, Revision, ServerConfig};
use mcpmoor_testkit::real::{self, PythonSdk};
use mcpmoor_testkit::{On, Script, Step};
use serde_json::json;

use super::*;

const GREETING: &str = "test://greeting";
const TOOLS_CHANGED: &str = "notifications/tools/list_changed";

fn is_update(event: &Event) -> bool {
    matches!(event, Event::ResourceUpdated { .. })
}

/// Replaces the connection, and returns the events that come after that.
async fn reconnect(client: &Client) -> Events {
    let mut events = client.events();
    client.mark_dead();
    // Whatever is subscribed to may have changed meanwhile.
    expect(&mut events, is_update).await;
    client.events()
}

#[tokio::test]
async fn subscriptions_and_the_log_level_outlast_a_reconnect_in_both_eras() {
    for (script, stateless) in [(Script::legacy(), false), (Script::modern(), true)] {
        let (child, remote) = (script.clone().stdio(), script.http());
        let entries = [
            (local(&child), child.transcript()),
            (ServerConfig::http(remote.url()), remote.transcript()),
        ];
        for (entry, transcript) in entries {
            let home = Home::new();
            let client = home.connect(entry).await.unwrap();
            let subscription = client.subscribe(GREETING).await.unwrap();
            client.set_log_level(LogLevel::Warning).await.unwrap();
            let mut events = reconnect(&client).await;

            // A standing stream opens in the background, and what comes before it is lost.
            let update = json!({ "method": "notifications/resources/updated", "params": { "uri": GREETING } });
            tokio::select! {
                () = expect(&mut events, is_update) => {}
                () = async { loop { client.call("notify", &update).await.unwrap(); } } => {}
            }
            drop(subscription);
            if stateless {
                let call = transcript.calls("notify").remove(0);
                assert_eq!(call.params()["_meta"]["io.modelcontextprotocol/logLevel"], "warning");
                let listens = || transcript.received("subscriptions/listen");
                eventually("a narrower listen", || listens().len() == 4).await;
                assert!(listens()[3].params()["notifications"]["resourceSubscriptions"].is_null());
            } else {
                let levels = transcript.received("logging/setLevel");
                assert!(levels.len() == 2 && levels[1].params()["level"] == "warning");
                transcript.wait_for("resources/unsubscribe").await;
            }
            client.close().await;
        }
    }
}

#[tokio::test]
async fn a_changed_list_is_announced_in_both_eras_also_after_a_crash() {
    for script in [Script::legacy(), Script::modern()] {
        let nothing = |key: &str| [Step::Result(json!({ key: [] }))];
        let script = script
            .on(On::method("tools/list").after(1), nothing("tools"))
            .on(On::method("prompts/list"), nothing("prompts"));
        let (home, server) = (Home::new(), script.stdio());
        let client = home.connect(local(&server)).await.unwrap();
        kill_and_recover(&client).await;
        let mut events = client.events();
        let notify =
            async |method| client.call("notify", json!({ "method": method })).await.unwrap();

        notify(TOOLS_CHANGED).await;
        expect(&mut events, |event| matches!(event, Event::ToolsChanged { .. })).await;
        assert!(client.tools().await.unwrap().is_empty());
        notify("notifications/prompts/list_changed").await;
        expect(&mut events, |event| matches!(event, Event::PromptsChanged { .. })).await;
        notify("notifications/resources/list_changed").await;
        expect(&mut events, |event| matches!(event, Event::ResourcesChanged { .. })).await;
        client.close().await;
    }
}

#[tokio::test]
async fn two_hundred_notices_and_one_after_every_listing_cause_a_few_listings() {
    let notice = || Step::broadcast(TOOLS_CHANGED, json!({}));
    let script = Script::legacy()
        .on(On::method("tools/list"), [Step::Reply, notice()])
        .on(On::tool("flood"), [Step::repeat(200, [notice()]), Step::text("")]);
    let (home, server) = (Home::new(), script.stdio());
    let began = std::time::Instant::now();
    let client = home.connect(local(&server)).await.unwrap();
    client.call("flood", ()).await.unwrap();
    client.call("sleep", json!({ "ms": 700 })).await.unwrap();
    let listings = || server.transcript().received("tools/list").len();
    eventually("a second listing", || listings() > 1).await;
    assert!(listings() as u64 <= 3 + 2 * began.elapsed().as_secs(), "{}", listings());
    client.close().await;
}

#[tokio::test]
async fn server_everything_reports_updates_to_a_subscription_made_before_a_reconnect() {
    let (mut home, (logged, mut logs)) = (Home::new(), tokio::sync::mpsc::unbounded_channel());
    home.host = home.host.handlers(mcpmoor::Handlers::new().logs(move |log| _ = logged.send(log)));
    let client = home.connect(local(&real::everything())).await.unwrap();
    let uri = "demo://resource/dynamic/text/1";
    let _subscription = client.subscribe(uri).await.unwrap();
    // It logs each subscription at level info.
    logs.recv().await.unwrap();
    client.set_log_level(LogLevel::Error).await.unwrap();

    let mut events = reconnect(&client).await;
    client.call("toggle-subscriber-updates", ()).await.unwrap();
    expect(&mut events, is_update).await;
    assert!(logs.try_recv().is_err(), "the level was not restored");
    client.close().await;
}

#[tokio::test]
async fn the_python_sdk_reports_changes_on_a_listen_that_was_restored() {
    let server = PythonSdk::V2.python().arg(real::testbed("python/sdk2/changing.py"));
    let home = Home::new();
    let client = home.connect(local(&server).protocol(Protocol::Stateless)).await.unwrap();
    assert_eq!(client.ready().await.unwrap().revision(), Revision::V2026_07_28);
    let _subscription = client.subscribe(GREETING).await.unwrap();

    let mut events = reconnect(&client).await;
    client.call("change", ()).await.unwrap();
    expect(&mut events, is_update).await;
    eventually("the new tool", || client.status().tools == 2).await;
    client.close().await;
}
