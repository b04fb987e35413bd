//! Other people's servers.

use mcpmoor::Revision;
use mcpmoor_testkit::real::{self, PythonSdk, Transport};

use super::*;

/// Connects, and asserts the revision and that a tool is listed with none set aside.
async fn connect(home: &Home, entry: ServerConfig, revision: Revision, tool: &str) -> Client {
    let client = home.connect(entry).await.unwrap();
    assert_eq!(client.ready().await.unwrap().revision(), revision);
    let tools = client.tools().await.unwrap();
    assert!(tools.find(tool).is_some() && tools.set_aside().is_empty(), "{tools:?}");
    client
}

async fn use_everything(entry: ServerConfig) {
    let home = Home::new();
    let client = connect(&home, entry, Revision::V2025_11_25, "get-sum").await;
    let sum = client.call("get-sum", json!({ "a": 2, "b": 40 })).await.unwrap();
    assert_eq!(sum.text(), "The sum of 2 and 40 is 42.");
    assert!(client.call("get-sum", json!({ "a": "two" })).await.unwrap().is_error());
    assert!(
        client.call("get-tiny-image", ()).await.unwrap().text().contains("[image: image/png (")
    );

    let (report, reports) = std::sync::mpsc::channel();
    let long =
        client.call("trigger-long-running-operation", json!({ "duration": 0.1, "steps": 2 }));
    long.on_progress(move |progress| report.send(progress.total).unwrap()).await.unwrap();
    assert_eq!(reports.try_recv(), Ok(Some(2.0)));

    let resources = client.resources().await.unwrap();
    assert!(!client.read(resources[0].uri()).await.unwrap().text().is_empty());
    assert_eq!(client.prompt("simple-prompt", ()).await.unwrap().messages().count(), 1);
    let completion = client.complete_prompt("completable-prompt", "department", "E", ()).await;
    assert_eq!(completion.unwrap().values().collect::<Vec<_>>(), ["Engineering"]);
    client.close().await;
}

#[tokio::test]
async fn everything_on_stdio() {
    use_everything(local(&real::everything())).await;
}

#[tokio::test]
async fn everything_over_http_after_refusing_discovery() {
    let server = real::everything_http(Transport::Streamable);
    use_everything(ServerConfig::http(server.url()).protocol(Protocol::Stateless)).await;
}

#[tokio::test]
async fn filesystem_writes_and_reads_a_file() {
    let home = Home::new();
    let entry = local(&real::filesystem(home.files.path()));
    let client = connect(&home, entry, Revision::V2025_11_25, "read_text_file").await;
    let (path, content) = (home.files.join("a.txt"), "é\n\"😀\"\u{2028}");
    client.call("write_file", json!({ "path": path, "content": content })).await.unwrap();
    assert_eq!(std::fs::read_to_string(&path).unwrap(), content);
    assert_eq!(
        client.call("read_text_file", json!({ "path": path })).await.unwrap().text(),
        content
    );
    client.close().await;
}

#[tokio::test]
async fn time_converts_in_both_eras() {
    for (protocol, revision) in
        [(Protocol::Auto, Revision::V2025_11_25), (Protocol::Stateless, Revision::V2026_07_28)]
    {
        let home = Home::new();
        let client =
            connect(&home, local(&real::time()).protocol(protocol), revision, "convert_time").await;
        let noon =
            json!({ "source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo" });
        assert!(
            client.call("convert_time", noon).await.unwrap().text().contains("T21:00:00+09:00")
        );
        client.close().await;
    }
}

/// `newest` is what a client that prefers the stateless era gets.
async fn use_python(entry: ServerConfig, newest: Revision) {
    for (protocol, revision) in
        [(Protocol::Auto, Revision::V2025_11_25), (Protocol::Stateless, newest)]
    {
        let home = Home::new();
        let client = connect(&home, entry.clone().protocol(protocol), revision, "add").await;
        let sum = client.call("add", json!({ "a": 2, "b": 40 })).await.unwrap();
        assert_eq!(sum.structured_content().unwrap().as_str(), r#"{"result":42}"#);
        assert_eq!(client.read("test://greeting").await.unwrap().text(), "hello");
        let prompt = client.prompt("greet", json!({ "name": "wörld" })).await.unwrap();
        assert_eq!(prompt.messages().next().unwrap().text(), "Say hello to wörld.");
        assert_unharmed(&client).await;
        client.close().await;
    }
}

#[tokio::test]
async fn python_sdk_2_on_stdio() {
    use_python(local(&PythonSdk::V2.stdio()), Revision::V2026_07_28).await;
}

#[tokio::test]
async fn python_sdk_2_over_http() {
    let server = PythonSdk::V2.http(Transport::Streamable);
    use_python(ServerConfig::http(server.url()), Revision::V2026_07_28).await;
}

#[tokio::test]
async fn python_sdk_1_on_stdio() {
    use_python(local(&PythonSdk::V1.stdio()), Revision::V2025_11_25).await;
}

#[tokio::test]
async fn python_sdk_1_over_http() {
    let server = PythonSdk::V1.http(Transport::Streamable);
    use_python(ServerConfig::http(server.url()), Revision::V2025_11_25).await;
}
