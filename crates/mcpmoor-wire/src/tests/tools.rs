use serde_json::json;

use super::json;
use crate::model::{Listing, Pages, Tool, ToolResult};

fn list(schema: &str, with_headers: bool) -> Listing<Tool> {
    let mut pages = Pages::new(with_headers);
    pages.add(&json(&format!(r#"[{{"inputSchema":{schema},"name":"t"}}]"#))).unwrap();
    pages.finish()
}

#[test]
fn mending_changes_the_type_names_and_nothing_else() {
    let schema = r#"{"type":"dict", "properties":{"type":{"type":["Int",null],"default":{"type":"int"},"maximum":1.50}}}"#;
    let mended = r#"{"type":"object", "properties":{"type":{"type":["integer","null"],"default":{"type":"int"},"maximum":1.50}}}"#;
    let tools = list(schema, false);
    assert_eq!(tools[0].json().as_str(), format!(r#"{{"inputSchema":{mended},"name":"t"}}"#));
}

#[test]
fn a_schema_beyond_repair_sets_its_tool_aside() {
    let deep = r#"{"not":"#.repeat(50_000) + "{}" + &"}".repeat(50_000);
    for (schema, reason) in [
        ("[]", "not an object"),
        (r#"{"type":"string"}"#, "has type \"string\""),
        (r#"{"items":{"type":"date"}}"#, "unknown type \"date\""),
        (&deep, "nested"),
    ] {
        let tools = list(schema, false);
        assert!(tools.is_empty() && tools.set_aside()[0].reason.contains(reason), "{tools:?}");
    }
}

#[test]
fn an_invalid_header_annotation_matters_only_where_headers_are_sent() {
    let on = |kind: &str, name: &str| json!({ "type": kind, "x-mcp-header": name });
    for properties in [
        json!({ "a": on("string", "") }),
        json!({ "a": on("string", "a b") }),
        json!({ "a": on("string", "é") }),
        json!({ "a": on("number", "A") }),
        json!({ "a": on("string", "A"), "b": on("string", "a") }),
        json!({ "a": { "type": "array", "items": on("string", "A") } }),
        json!({ "a": { "anyOf": [on("string", "A")] } }),
    ] {
        let schema = json!({ "type": "object", "properties": properties }).to_string();
        assert!(list(&schema, true).set_aside()[0].reason.contains("x-mcp-header"));
        assert_eq!(list(&schema, false).len(), 1);
    }
}

#[test]
fn a_result_of_a_loose_shape_still_has_text() {
    for (result, text) in [
        (r#"{"content":"a"}"#, "a"),
        (r#"{"content":{"text":"a"}}"#, "a"),
        (r#"{"content":[null,"a",{"type":"text","text":7}]}"#, "a\n7"),
        (r#"{"content":null,"structuredContent":[1.0]}"#, "[1.0]"),
        ("{}", ""),
    ] {
        assert_eq!(ToolResult::new(json(result), false).text(), text);
    }
}

#[test]
fn a_tool_may_ask_for_only_so_many_headers() {
    let asking_for = |count| {
        let property =
            |n| (format!("p{n}"), json!({ "type": "string", "x-mcp-header": format!("h{n}") }));
        let properties: serde_json::Map<_, _> = (0..count).map(property).collect();
        list(&json!({ "type": "object", "properties": properties }).to_string(), true)
    };
    assert_eq!(asking_for(100)[0].param_headers().len(), 100);
    assert!(asking_for(101).set_aside()[0].reason.contains("comes after 100 others"));
}
