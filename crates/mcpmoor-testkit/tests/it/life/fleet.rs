//! Several servers side by side.

use mcpmoor::{Config, ErrorKind, Fleet, ServerConfig};
use mcpmoor_testkit::{On, Script, Step, is_alive};
use serde_json::json;

use super::*;

#[tokio::test]
async fn one_silent_server_of_three_holds_up_nobody_and_is_named() {
    let silent = Script::new().on(On::any(), [Step::Silence]).http();
    let (home, child, remote) = (Home::new(), Script::new().stdio(), Script::new().http());
    let mut config = Config::new();
    config.insert("silent", ServerConfig::http(silent.url()));
    config.insert("child", local(&child)).insert("remote", ServerConfig::http(remote.url()));
    let fleet = Fleet::start_with(config, &home.host);

    fleet.call("child__pid", ()).await.unwrap();
    fleet.call("remote__pid", ()).await.unwrap();
    let states: Vec<_> = fleet.status().iter().map(|status| status.state).collect();
    assert_eq!(states, [State::Connecting, State::Ready, State::Ready]);
    let brief = std::time::Duration::from_millis(20);
    let error = fleet.call("silent__pid", ()).timeout(brief).await.unwrap_err();
    assert_eq!((error.server(), error.kind()), (Some("silent"), ErrorKind::Timeout));
    fleet.shutdown().await;
}

#[tokio::test]
async fn a_reload_changes_only_what_differs_and_a_broken_file_changes_nothing() {
    let home = Home::new();
    let held = [Step::UntilFile(home.files.join("go")), Step::Reply];
    let server = Script::new().on(On::tool("echo"), held).stdio();
    let write =
        |servers| home.files.write("mcp.json", json!({ "mcpServers": servers }).to_string());
    let (entry, mut other) = (server.entry(), server.entry());
    other["env"] = json!({ "MODE": "new" });
    let file = write(json!({ "kept": entry, "changed": entry, "removed": entry }));
    let fleet = Fleet::start_with(Config::load(&file).unwrap(), &home.host);
    let pid_of = async |name| pid(&fleet.client(name).unwrap()).await;
    let [kept, changed, removed] =
        [pid_of("kept").await, pid_of("changed").await, pid_of("removed").await];
    let call = tokio::spawn(fleet.call("changed__echo", json!({ "text": "done" })).into_future());
    eventually("the call", || server.transcript().calls("echo").len() == 1).await;

    write(json!({ "added": entry, "changed": other, "kept": entry, "bad": { "url": 1 } }));
    fleet.reload_file(&file).unwrap();
    assert_eq!(fleet.call("changed__env", json!({ "name": "MODE" })).await.unwrap().text(), "new");
    assert_eq!(fleet.call("bad__pid", ()).await.unwrap_err().kind(), ErrorKind::Config);
    pid_of("added").await;
    assert!(is_alive(changed));
    home.files.write("go", "");
    assert_eq!(call.await.unwrap().unwrap().text(), "done");
    eventually("the old servers to stop", || !is_alive(changed) && !is_alive(removed)).await;

    let mut events = fleet.events();
    fleet.reload_file(home.files.write("mcp.json", "{ \"mcpServers\": {")).unwrap_err();
    expect(&mut events, |event| matches!(event, Event::ReloadFailed { .. })).await;
    assert_eq!((pid_of("kept").await, fleet.status().len()), (kept, 4));
    fleet.shutdown().await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn shutdown_leaves_no_process_task_or_file_handle() {
    // Under `cargo test` the handles would be those of every test that is running.
    let is_alone = std::env::var_os("NEXTEST").is_some();
    let handles = || std::fs::read_dir("/proc/self/fd").unwrap().count();
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let (home, child) = (Home::new(), Script::new().stdio());
    let remotes =
        [Script::legacy(), Script::modern(), Script::legacy().http_sse()].map(Script::http_process);
    let mut usual = None;
    for _ in 0..3 {
        let fleet = Fleet::start_with(Config::new(), &home.host);
        fleet.add("child", local(&child));
        for (index, remote) in remotes.iter().enumerate() {
            fleet.add(&format!("remote{index}"), ServerConfig::http(remote.url()));
        }
        for client in fleet.clients() {
            pid(&client).await;
        }
        kill_and_recover(&fleet.client("child").unwrap()).await;
        fleet.shutdown().await;

        assert!(!child.transcript().starts().into_iter().any(is_alive));
        eventually("every task to end", || tasks() == 0).await;
        // The first round sets up what a process keeps for good, such as the runtime's signal pipe.
        let usual = *usual.get_or_insert_with(handles);
        eventually("every handle to close", || !is_alone || handles() <= usual).await;
    }
}
