//! The `Mcp-*` headers of stateless HTTP.

use mcpmoor_testkit::{On, Step};

use super::*;

fn routed() -> Value {
    let on = |kind: &str, name: &str| json!({ "type": kind, "x-mcp-header": name });
    let properties = json!({
        "region": on("string", "Region"),
        "shard": on("integer", "Shard"),
        "options": { "type": "object", "properties": { "dry": on("boolean", "Dry") } },
    });
    json!({ "name": "query", "inputSchema": { "type": "object", "properties": properties } })
}

#[tokio::test]
async fn marked_arguments_are_repeated_as_headers_in_the_stateless_era_alone() {
    for way in http_ways() {
        let peer = way.serve(way.script().tools([routed()]));
        let arguments = json!({ "region": "eu west", "shard": -7, "options": { "dry": false } });
        let result = peer.connect().await.call("query", &arguments).await.unwrap();
        assert_eq!(result.text(), arguments.to_string());

        let call = peer.saw().calls("query").remove(0);
        for (name, value) in [
            ("Mcp-Method", "tools/call"),
            ("Mcp-Name", "query"),
            ("Mcp-Param-Region", "eu west"),
            ("Mcp-Param-Shard", "-7"),
            ("Mcp-Param-Dry", "false"),
        ] {
            assert_eq!(call.header(name), way.stateless.then_some(value));
        }
        assert_eq!(call.header("Mcp-Session-Id").is_none(), way.stateless);
    }
}

#[tokio::test]
async fn a_value_that_a_header_cannot_hold_is_encoded() {
    let peer = Carrier::Json.serve(Script::modern().tools([routed(), tool("größe")]));
    let client = peer.connect().await;
    for (value, header) in [
        (json!("é"), Some("=?base64?w6k=?=")),
        (json!(" a"), Some("=?base64?IGE=?=")),
        (json!("a\r\nb"), Some("=?base64?YQ0KYg==?=")),
        (json!("=?base64??="), Some("=?base64?PT9iYXNlNjQ/Pz0=?=")),
        (json!(""), Some("")),
        (json!(null), None),
    ] {
        client.call("query", json!({ "region": value })).await.unwrap();
        assert_eq!(peer.saw().calls("query").pop().unwrap().header("Mcp-Param-Region"), header);
    }
    client.call("größe", ()).await.unwrap();
    assert_eq!(client.read("test://items/é").await.unwrap().text(), "item é");
    assert_eq!(peer.saw().refusals(), ["unsupported protocol version"]);
}

#[tokio::test]
async fn a_header_mismatch_leads_to_a_fresh_listing_and_one_retry() {
    let stale = Step::Result(json!({ "tools": [tool("query")] }));
    let script = Script::modern()
        .tools([routed()])
        .on(On::method("tools/list").nth(1), [stale])
        .on(On::tool("stubborn"), [Step::error(-32020, "header mismatch")]);
    let peer = Carrier::Json.serve(script);
    let client = peer.connect().await;
    client.call("query", json!({ "region": "eu" })).await.unwrap();
    let calls = peer.saw().calls("query");
    let regions: Vec<_> = calls.iter().map(|call| call.header("Mcp-Param-Region")).collect();
    assert_eq!(regions, [None, Some("eu")]);

    assert_eq!(client.call("stubborn", ()).await.unwrap_err().rpc_code(), Some(-32020));
    assert_eq!(peer.saw().calls("stubborn").len(), 2);
}

#[tokio::test]
async fn a_tool_with_an_invalid_annotation_is_set_aside_where_headers_are_sent() {
    let mut bad = routed();
    bad["inputSchema"]["properties"]["region"]["x-mcp-header"] = "two words".into();
    for way in all_ways() {
        let peer = way.serve(way.script().tools([bad.clone(), tool("good")]));
        let tools = peer.connect().await.tools().await.unwrap();
        assert!(tools.find("good").is_some());
        assert_eq!(tools.find("query").is_none(), way.is_stateless_http());
        assert_eq!(tools.set_aside().len(), usize::from(way.is_stateless_http()));
    }
}
