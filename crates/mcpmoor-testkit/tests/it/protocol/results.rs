//! What a caller gets from a result.

use mcpmoor_testkit::{On, Step};

use super::*;

#[tokio::test]
async fn a_result_passes_through_untouched() {
    let sent = concat!(
        r#"{"z":1, "content":[{"type":"text","text":"\u0061","annotations":{"priority":0.60,"#,
        r#""audience":["robot"]}},{"type":"hologram","depth":1E3}],"resources":[],"#,
        r#""structuredContent":{"n":123456789012345678901234567890},"isError":null}"#,
    );
    for way in all_ways() {
        let peer = way.serve(way.script().on(On::tool("odd"), [Step::raw_result(sent)]));
        let result = peer.connect().await.call("odd", ()).await.unwrap();
        assert_eq!(serde_json::to_string(&result).unwrap(), sent);
        assert_eq!((&*result.text(), result.is_error()), ("a\n[hologram]", false));
        let structured = result.structured_content().unwrap();
        assert_eq!(structured.as_str(), r#"{"n":123456789012345678901234567890}"#);
    }
}

#[tokio::test]
async fn a_result_nested_very_deeply_is_delivered() {
    let deep = "[".repeat(20_000) + &"]".repeat(20_000);
    let sent = Step::raw_result(format!(r#"{{"structuredContent":{deep}}}"#));
    let peer = Carrier::Stdio.serve(Script::new().on(On::tool("deep"), [sent]));
    assert!(peer.connect().await.call("deep", ()).await.unwrap().text() == deep);
}

#[tokio::test]
async fn plain_text_describes_every_kind_of_block() {
    let content = json!([
        { "type": "text", "text": "one\ntwo" },
        { "type": "image", "mimeType": "image/png", "data": "AAECAw==" },
        { "type": "resource", "resource": { "uri": "a:b", "text": "embedded" } },
        { "type": "resource", "resource": { "uri": "a:c", "blob": "AA==" } },
        { "type": "resource_link", "uri": "a:d", "name": "d" },
        { "type": "audio", "mimeType": "audio/wav", "data": "AA==" },
    ]);
    let script = Script::new()
        .on(
            On::tool("blocks"),
            [Step::Result(json!({ "content": content, "structuredContent": 1 }))],
        )
        .on(
            On::tool("data"),
            [Step::Result(json!({ "content": [], "structuredContent": { "a": 1 } }))],
        );
    let peer = Carrier::Stdio.serve(script);
    let client = peer.connect().await;

    let result = client.call("blocks", ()).await.unwrap();
    let expected = "one\ntwo\n[image: image/png (4 bytes)]\nembedded\n[resource]\na:d\n[audio]";
    assert_eq!(result.text(), expected);
    assert_eq!(result.content().nth(1).unwrap().data().unwrap(), [0, 1, 2, 3]);
    assert_eq!(client.call("data", ()).await.unwrap().text(), r#"{"a":1}"#);
}

#[tokio::test]
async fn a_tool_error_is_a_result_and_a_protocol_error_keeps_its_parts() {
    let refusal =
        Step::Error(json!({ "code": 4001, "message": "no quota", "data": { "left": 0 } }));
    for way in all_ways() {
        let peer = way.serve(way.script().on(On::tool("refuse"), [refusal.clone()]));
        let client = peer.connect().await;
        let result = client.call("fail", json!({ "text": "no such file" })).await.unwrap();
        assert_eq!((result.is_error(), &*result.text()), (true, "no such file"));

        let error = client.call("refuse", ()).await.unwrap_err();
        assert_error(&error, ErrorKind::Rpc, Delivery::Answered, "no quota");
        let parts = (error.rpc_code(), error.rpc_message(), error.rpc_data());
        assert_eq!(parts, (Some(4001), Some("no quota"), Some(r#"{"left":0}"#)));
        assert_eq!(client.status().failures, 1);
    }
}

#[tokio::test]
async fn a_stateless_server_may_leave_out_the_result_type_and_the_cache_hints() {
    let bare = Step::Patched(json!({ "resultType": null, "ttlMs": null, "cacheScope": null }));
    for way in all_ways().filter(|way| way.stateless) {
        let peer = way.serve(way.script().on(On::any(), [bare.clone()]));
        let client = peer.connect().await;
        assert!(client.ready().await.unwrap().revision().is_stateless());
        let tools = client.tools().await.unwrap();
        assert!(tools.find("echo").is_some() && tools.ttl().is_none() && !tools.is_public());
        assert_eq!(client.read("test://greeting").await.unwrap().text(), "hello");
        assert_unharmed(&client).await;
    }
}
