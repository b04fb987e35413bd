use std::sync::Arc;
use std::time::Duration;

use mcpmoor::{Delivery, ErrorKind};
use mcpmoor_testkit::{On, Script, Step};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{ELICIT, Pair, Way, form, obliging};

const EXTENSION: &str = "io.modelcontextprotocol/tasks";

fn state(status: &str, more: Value) -> Step {
    let mut task =
        json!({ "resultType": "complete", "taskId": "t1", "status": status, "pollIntervalMs": 1 });
    task.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    Step::Result(task)
}

/// `echo`, which is safe to repeat, becomes a task.
fn with_task() -> Script {
    let done = [Step::Result(json!({ "resultType": "complete" }))];
    Script::modern()
        .capabilities(json!({ "tools": {}, "extensions": { EXTENSION: {} } }))
        .on(
            On::tool("echo"),
            [state("working", json!({ "resultType": "task", "statusMessage": "queued" }))],
        )
        .on(On::method("tasks/update"), done.clone())
        .on(On::method("tasks/cancel"), done)
}

#[tokio::test]
async fn a_task_is_polled_to_its_end_and_each_question_is_answered_once() {
    for way in Way::STATELESS {
        let asking = json!({ "inputRequests": { "who": { "method": ELICIT, "params": form() } } });
        let result = json!({ "result": { "content": [{ "type": "text", "text": "at last" }] } });
        let script = with_task()
            .on(On::method("tasks/get").first(2), [state("input_required", asking)])
            .on(On::method("tasks/get"), [state("completed", result)]);
        let pair = Pair::with(way, script, obliging(), |entry| entry).await;

        let messages = Arc::new(Mutex::new(Vec::new()));
        let seen = Arc::clone(&messages);
        let call = pair
            .client
            .call("echo", ())
            .on_progress(move |progress| seen.lock().extend(progress.message));
        assert_eq!(call.await.unwrap().text(), "at last");
        assert_eq!(*messages.lock(), ["queued"]);

        let [update] = &pair.transcript.received("tasks/update")[..] else {
            panic!("not one update")
        };
        assert_eq!(update.params()["inputResponses"]["who"]["content"]["name"], "Ada");
        assert!(
            update.params()["_meta"]["io.modelcontextprotocol/clientCapabilities"]["extensions"]
                [EXTENSION]
                .is_object()
        );
        assert_eq!(update.header("mcp-name"), (way == Way::StatelessHttp).then_some("t1"));
        assert!(pair.transcript.received("tasks/cancel").is_empty());
    }
}

#[tokio::test]
async fn a_task_is_cancelled_with_its_call() {
    for way in Way::STATELESS {
        let script = with_task().on(On::method("tasks/get"), [state("working", json!({}))]);
        let pair = Pair::with(way, script, obliging(), |entry| entry).await;
        tokio::select! {
            outcome = pair.client.call("echo", ()) => panic!("ended with {outcome:?}"),
            _ = pair.transcript.wait_for("tasks/get") => {}
        }
        assert_eq!(pair.transcript.wait_for("tasks/cancel").await.params()["taskId"], "t1");
    }
}

#[tokio::test]
async fn a_task_that_never_ends_meets_the_ceiling() {
    let script = with_task().on(On::method("tasks/get"), [state("working", json!({}))]);
    let pair = Pair::with(Way::StatelessStdio, script, obliging(), |entry| {
        entry.max_timeout(Duration::from_secs(2))
    })
    .await;
    let error = pair.client.call("echo", ()).await.unwrap_err();
    assert_eq!((error.kind(), error.delivery()), (ErrorKind::Timeout, Delivery::Unknown));
    pair.transcript.wait_for("tasks/cancel").await;
}

#[tokio::test]
async fn a_task_that_fails_or_is_lost_never_starts_over() {
    for (poll, kind, delivery) in [
        (
            state("failed", json!({ "error": { "code": -32603, "message": "disk full" } })),
            ErrorKind::Rpc,
            Delivery::Answered,
        ),
        (state("cancelled", json!({})), ErrorKind::Protocol, Delivery::Answered),
        (Step::error(-32602, "no such task"), ErrorKind::Rpc, Delivery::Unknown),
        (Step::Exit(1), ErrorKind::Disconnected, Delivery::Unknown),
    ] {
        let script = with_task().on(On::method("tasks/get"), [poll]);
        let pair = Pair::with(Way::StatelessStdio, script, obliging(), |entry| entry).await;
        let error = pair.client.call("echo", ()).await.unwrap_err();
        assert_eq!((error.kind(), error.delivery()), (kind, delivery), "{error}");
        assert_eq!(pair.transcript.calls("echo").len(), 1);
    }
}
