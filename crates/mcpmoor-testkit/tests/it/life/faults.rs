//! One server that is slow, crashes, or is recycled.

use std::time::Duration;

use mcpmoor::{Delivery, ErrorKind, ServerConfig};
use mcpmoor_testkit::{Counter, On, Script, Step, is_alive};
use serde_json::json;

use super::*;

#[tokio::test]
async fn a_slow_first_start_goes_on_and_the_next_caller_gets_the_server() {
    let home = Home::new();
    let server = Script::new().on(On::start(), [Step::UntilFile(home.files.join("go"))]).stdio();
    let client = Client::start_with("peer", local(&server), &home.host);
    let error = client.call("pid", ()).timeout(Duration::from_millis(50)).await.unwrap_err();
    assert_eq!((error.kind(), error.delivery()), (ErrorKind::Timeout, Delivery::NotSent));

    home.files.write("go", "");
    assert_eq!([pid(&client).await], *server.transcript().starts());
    assert_eq!(server.transcript().calls("pid").len(), 1);
    client.close().await;
}

#[tokio::test]
async fn a_call_that_is_cut_off_after_its_effect_is_unknown_runs_once_and_the_next_works() {
    for script in [Script::legacy(), Script::modern()] {
        for end in [Step::Exit(1), Step::Disconnect] {
            let home = Home::new();
            let counter = Counter::at(home.files.join("counter"));
            let server = script.clone().on(On::tool("charge"), [counter.step(), end]).stdio();
            let client = home.connect(local(&server)).await.unwrap();
            let first = client.status().pid.unwrap();

            let error = client.call("charge", ()).timeout(PATIENCE).await.unwrap_err();
            assert_eq!(
                (error.kind(), error.delivery()),
                (ErrorKind::Disconnected, Delivery::Unknown)
            );
            assert!(error.message().ends_with("`charge` may or may not have run"), "{error}");
            assert_ne!(pid(&client).await, first);
            assert!(counter.get() == 1 && !is_alive(first));
            client.close().await;
        }
    }
}

#[tokio::test]
async fn a_read_only_tool_that_is_cut_off_is_resent() {
    let server =
        Script::new().on(On::tool("echo").nth(1).across_restarts(), [Step::Exit(1)]).stdio();
    let home = Home::new();
    let client = home.connect(local(&server)).await.unwrap();
    assert_eq!(client.call("echo", json!({ "text": "again" })).await.unwrap().text(), "again");
    assert_eq!(server.transcript().calls("echo").len(), 2);
    client.close().await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_request_left_unread_in_a_killed_servers_pipe_is_resent() {
    let (home, server) = (Home::new(), Script::new().stdio());
    let client = home.connect(local(&server)).await.unwrap();
    let first = pid(&client).await;
    signal(&client, Signal::STOP);
    eventually("every thread to stop", || {
        std::fs::read_dir(format!("/proc/{first}/task")).unwrap().all(|task| {
            let status = std::fs::read_to_string(task.unwrap().path().join("status"));
            status.is_ok_and(|status| status.contains("State:\tT"))
        })
    })
    .await;

    // The call is polled first, and a lone request is written to the pipe there and then.
    let (second, ()) = tokio::join!(biased; pid(&client), async {
        tokio::task::yield_now().await;
        signal(&client, Signal::KILL);
    });
    let answered_by: Vec<_> =
        server.transcript().calls("pid").iter().map(|call| call.pid).collect();
    assert!(first != second && answered_by == [first, second], "{answered_by:?}");
    client.close().await;
}

#[tokio::test]
async fn tool_errors_and_error_replies_never_hold_back_the_next_call() {
    let (home, server) = (Home::new(), Script::new().stdio());
    let client = home.connect(local(&server)).await.unwrap();
    for _ in 0..3 {
        assert!(client.call("fail", ()).await.unwrap().is_error());
    }
    for _ in 0..3 {
        assert_eq!(client.call("nothing", ()).await.unwrap_err().delivery(), Delivery::Answered);
    }
    assert_eq!([pid(&client).await], *server.transcript().starts());
    client.close().await;
}

#[tokio::test]
async fn an_idle_or_old_server_is_stopped_between_calls_and_started_by_the_next() {
    const SOON: Duration = Duration::from_millis(50);
    let limits: [fn(ServerConfig) -> ServerConfig; 2] =
        [|entry| entry.idle_timeout(SOON), |entry| entry.max_lifetime(SOON)];
    for limit in limits {
        let (home, server) = (Home::new(), Script::new().stdio());
        let client = Client::start_with("peer", limit(local(&server)), &home.host);
        assert_eq!(client.call("sleep", json!({ "ms": 300 })).await.unwrap().text(), "slept");
        let first = server.transcript().calls("sleep")[0].pid;
        eventually("the server to stop", || !is_alive(first)).await;
        let status = client.status();
        assert!(status.state == State::Idle && status.tools > 0 && status.last_error.is_none());

        assert!(client.call("pid", ()).await.unwrap().server_restarted());
        assert_eq!(client.status().restarts, 0);
        client.close().await;
    }
}

#[tokio::test]
async fn the_next_result_after_a_restart_says_so_unless_the_entry_declines() {
    for wanted in [true, false] {
        let (home, server) = (Home::new(), Script::new().stdio());
        let client = home.connect(local(&server).restart_notice(wanted)).await.unwrap();
        let told = async || client.call("pid", ()).await.unwrap().server_restarted();
        assert!(!told().await);
        kill_and_recover(&client).await;
        assert_eq!([told().await, told().await], [wanted, false]);
        client.close().await;
    }
}
