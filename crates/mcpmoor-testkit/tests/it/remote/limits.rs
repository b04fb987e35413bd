//! The size cap. The oversized replies here never end, so a test that ends has not kept one.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use mcpmoor::{Delivery, ErrorKind};
use mcpmoor_testkit::{On, Script, Step};
use serde_json::json;

use super::*;

const LIMIT: usize = 256 * 1024;
const OPENING: &str = r#"{"jsonrpc":"2.0","id":$ID,"result":{"content":[{"type":"text","text":""#;

fn gzip(text: &str) -> Step {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(text.as_bytes()).unwrap();
    Step::raw(encoder.finish().unwrap())
}

fn compressed(content_type: &str) -> Vec<Step> {
    vec![Step::header("content-encoding", "gzip"), Step::http(200, content_type, "")]
}

async fn assert_refused(script: Script, steps: Vec<Step>) {
    let server = script.on(On::tool("act"), steps).http();
    let client = connect_with(entry(server.url()).max_message_bytes(LIMIT)).await;
    let error = act(&client).await.unwrap_err();
    assert_fate(&error, ErrorKind::TooLarge, Delivery::Answered);
    assert_says(&error, &["max_message_bytes", &LIMIT.to_string()]);
    assert_works(&client).await;
    assert_eq!(server.transcript().calls("act").len(), 1);
}

#[tokio::test]
async fn an_endless_body_or_event_is_refused_and_the_next_call_works() {
    for script in [Script::legacy(), Script::modern()] {
        assert_refused(script, vec![Step::raw(OPENING), Step::Filler(None)]).await;
    }
    for script in transports_and_eras() {
        let event = vec![Step::raw(format!("data: {OPENING}")), Step::Filler(None)];
        assert_refused(script.sse_replies(), event).await;
    }
}

#[tokio::test]
async fn a_stated_length_past_the_cap_is_refused_unread() {
    let length = Step::header("content-length", &(LIMIT + 1).to_string());
    let steps = vec![length, Step::http(200, "application/json", ""), Step::Silence];
    assert_refused(Script::legacy(), steps).await;
}

#[tokio::test]
async fn a_compressed_bomb_is_refused() {
    let bomb = Step::repeat(u64::MAX, [gzip(&"x".repeat(4 * LIMIT))]);
    let opening = r#"{"jsonrpc":"2.0","result":""#;
    for (content_type, prefix) in [("application/json", ""), ("text/event-stream", "data: ")] {
        let body = vec![gzip(&format!("{prefix}{opening}")), bomb.clone()];
        assert_refused(Script::legacy(), [compressed(content_type), body].concat()).await;
    }
}

#[tokio::test]
async fn a_compressed_reply_is_read_as_it_arrives() {
    let reply = r#"{"jsonrpc":"2.0","id":null,"error":{"code":-7,"message":"inflated"}}"#;
    for steps in [
        [compressed("application/json"), vec![gzip(reply)]],
        [compressed("text/event-stream"), vec![gzip(&format!("data: {reply}\n\n")), Step::Silence]],
    ] {
        let server = Script::legacy().on(On::tool("act"), steps.concat()).http();
        assert_eq!(act(&connect(&server).await).await.unwrap_err().rpc_message(), Some("inflated"));
    }
}

#[tokio::test]
async fn the_cap_is_for_each_event_and_one_past_it_keeps_the_session() {
    let chatter = Step::notify("notifications/message", json!({ "data": "x".repeat(LIMIT / 2) }));
    for script in transports() {
        let steps = [Step::repeat(6, [chatter.clone()]), Step::text("done")];
        let server = script.sse_replies().on(On::tool("act"), steps).http();
        let client = connect_with(entry(server.url()).max_message_bytes(LIMIT)).await;
        assert_eq!(act(&client).await.unwrap(), "done");

        let error = client.call("blob", json!({ "bytes": 2 * LIMIT })).await.unwrap_err();
        assert_fate(&error, ErrorKind::TooLarge, Delivery::Answered);
        assert_works(&client).await;
        assert_eq!(handshakes(&server), 1);
    }
}

#[tokio::test]
async fn an_error_body_that_never_ends_still_gives_its_status() {
    for rest in [Step::Filler(None), Step::Silence] {
        let steps = [Step::http(500, "text/plain", "it broke "), rest];
        let server = Script::legacy().on(On::tool("act"), steps).http();
        assert_says(&act(&connect(&server).await).await.unwrap_err(), &["500", "it broke"]);
    }
}
