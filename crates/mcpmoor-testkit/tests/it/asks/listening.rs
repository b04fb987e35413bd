use std::sync::{Arc, mpsc};

use mcpmoor::{Handlers, LogLevel};
use mcpmoor_testkit::{On, Step, eventually};
use parking_lot::Mutex;
use serde_json::json;

use super::{Pair, Way};

fn log(text: &str) -> Step {
    Step::notify(
        "notifications/message",
        json!({ "level": "warning", "logger": "db", "data": text }),
    )
}

fn recorder() -> (Handlers, Arc<Mutex<Vec<String>>>) {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let (logs, others) = (Arc::clone(&heard), Arc::clone(&heard));
    let handlers = Handlers::new()
        .logs(move |log| {
            logs.lock().push(format!("{} {:?} {}", log.server(), log.level(), log.text()))
        })
        .notifications(move |other| {
            others.lock().push(format!("{} {}", other.method(), other.json()))
        });
    (handlers, heard)
}

#[tokio::test]
async fn logs_and_other_notifications_are_heard_in_order_and_without_secrets() {
    for way in Way::ALL {
        let steps = [
            log("first"),
            Step::notify("acme/tick", json!({ "n": 1 })),
            log("token=hunter2"),
            Step::Reply,
        ];
        let (handlers, heard) = recorder();
        let pair =
            Pair::with(way, way.script().on(On::tool("pid"), steps), handlers, |entry| entry).await;
        pair.client.set_log_level(LogLevel::Info).await.unwrap();
        pair.client.call("pid", ()).await.unwrap();
        eventually("three messages", || heard.lock().len() == 3).await;
        assert_eq!(
            *heard.lock(),
            ["peer Warning first", r#"acme/tick {"n":1}"#, "peer Warning token=***"],
            "{way:?}"
        );
    }
}

#[tokio::test]
async fn a_calls_own_handlers_hear_its_logs_before_its_result_and_the_hosts_do_not() {
    for way in Way::ALL {
        let ((hosts, heard_by_host), (own, heard)) = (recorder(), recorder());
        let script = way.script().on(On::tool("pid"), [log("working"), Step::Reply]);
        let pair = Pair::with(way, script, hosts, |entry| entry).await;
        pair.client.call("pid", ()).handlers(own).await.unwrap();
        assert_eq!(*heard.lock(), ["peer Warning working"], "{way:?}");
        assert!(heard_by_host.lock().is_empty());
    }
}

#[tokio::test]
async fn a_log_handler_that_blocks_holds_up_no_call() {
    let (release, blocked) = mpsc::channel::<()>();
    let blocked = Mutex::new(blocked);
    let handlers = Handlers::new().logs(move |_| _ = blocked.lock().recv());
    let script = Way::Stdio
        .script()
        .on(On::tool("echo"), [Step::repeat(5000, [log("chatter")]), Step::Reply]);
    let pair = Pair::with(Way::Stdio, script, handlers, |entry| entry).await;
    assert_eq!(pair.client.call("echo", json!({ "text": "done" })).await.unwrap().text(), "done");
    drop(release);
}
