//! Pages, capabilities, malformed tools, and the names that a model sees.

use mcpmoor::{Config, Fleet, Tool};
use mcpmoor_testkit::{On, Step};

use super::*;

fn page(names: &[&str], next: Value) -> [Step; 1] {
    let tools: Vec<_> = names.iter().map(|name| tool(name)).collect();
    [Step::Result(json!({ "tools": tools, "nextCursor": next }))]
}

fn names(tools: &[Tool]) -> Vec<&str> {
    tools.iter().map(Tool::name).collect()
}

#[tokio::test]
async fn each_tool_is_listed_once_whatever_the_cursors_do() {
    let list = || On::method("tools/list");
    for way in all_ways() {
        let pages = |first: Value, later: [Step; 1]| {
            let script =
                way.script().on(list().params(json!({ "cursor": null })), page(&["a"], first));
            script.on(list(), later)
        };
        for (script, expected, cursors) in [
            (pages(json!(""), page(&["a"], json!(""))), &["a"][..], json!([null, ""])),
            (pages(json!(""), page(&["b"], json!(null))), &["a", "b"], json!([null, ""])),
            (pages(json!(null), page(&["b"], json!(null))), &["a"], json!([null])),
            (pages(json!(""), [Step::error(-32602, "bad cursor")]), &["a"], json!([null, ""])),
            (
                pages(json!("p"), page(&["a", "b", "b"], json!("p"))),
                &["a", "b"],
                json!([null, "p"]),
            ),
        ] {
            let peer = way.serve(script);
            assert_eq!(names(&peer.connect().await.tools().await.unwrap()), expected);
            let asked = peer.saw().received("tools/list");
            assert_eq!(
                Value::from_iter(asked.iter().map(|it| it.params()["cursor"].clone())),
                cursors
            );
        }
    }
}

#[tokio::test]
async fn a_list_without_an_end_is_cut_after_a_thousand_pages() {
    let endless = Step::raw_result(r#"{"prompts":[{"name":"p$ID."}],"nextCursor":"c$ID."}"#);
    let peer = Carrier::Stdio.serve(Script::new().on(On::method("prompts/list"), [endless]));
    let prompts = peer.connect().await.prompts().await.unwrap();
    assert_eq!((prompts.len(), peer.saw().received("prompts/list").len()), (1000, 1000));
    assert!(prompts.set_aside()[0].reason.contains("1000 pages"));
}

#[tokio::test]
async fn a_later_page_that_fails_is_not_passed_off_as_the_end() {
    for code in [-32603, -32601] {
        let script = Script::new()
            .on(On::method("tools/list").cursor("p"), [Step::error(code, "lost the list")])
            .on(On::method("tools/list").after(1), page(&["a"], json!("p")));
        let peer = Carrier::Stdio.serve(script);
        let error = peer.connect().await.refresh_tools().await.unwrap_err();
        assert_error(&error, ErrorKind::Rpc, Delivery::Answered, "lost the list");
    }
}

#[tokio::test]
async fn a_listing_keeps_the_most_cautious_cache_hints_of_its_pages() {
    let hints = |ttl: u32, scope: &str, next: Value| {
        [Step::Result(
            json!({ "tools": [], "ttlMs": ttl, "cacheScope": scope, "nextCursor": next }),
        )]
    };
    for (first, second) in [("public", "public"), ("public", "private"), ("private", "public")] {
        let script = Script::modern()
            .on(On::method("tools/list").cursor("p"), hints(90_000, second, json!(null)))
            .on(On::method("tools/list"), hints(60_000, first, json!("p")));
        let peer = Carrier::Json.serve(script);
        let tools = peer.connect().await.tools().await.unwrap();
        assert_eq!(
            (tools.ttl(), tools.is_public()),
            (Some(Duration::from_secs(60)), first == second)
        );
    }
}

#[tokio::test]
async fn a_malformed_tool_is_mended_or_set_aside_and_the_others_work() {
    let typed = |kind: &str| json!({ "type": "object", "properties": { "n": { "type": kind } } });
    let union = json!([typed("string")]);
    let listed = [
        json!({ "name": "bare" }),
        json!({ "name": "union", "inputSchema": { "anyOf": union } }),
        json!({ "name": "misspelt", "inputSchema": typed("int") }),
        json!({ "name": "hopeless", "inputSchema": "none" }),
        json!({ "description": "nameless" }),
        json!(null),
        tool("good"),
    ];
    for way in all_ways() {
        let peer = way.serve(way.script().tools(listed.clone()));
        let client = peer.connect().await;
        let tools = client.tools().await.unwrap();
        assert_eq!(names(&tools), ["bare", "union", "misspelt", "good"]);
        let schemas: Vec<Value> =
            tools.iter().map(|it| it.input_schema().parse().unwrap()).collect();
        let (object, union) =
            (json!({ "type": "object" }), json!({ "type": "object", "anyOf": union }));
        assert_eq!(schemas, [object.clone(), union, typed("integer"), object]);
        assert!(tools.iter().all(|tool| tool.mended().is_none() == (tool.name() == "good")));

        let aside: Vec<_> = tools.set_aside().iter().map(|it| it.name.as_deref()).collect();
        assert_eq!(aside, [Some("hopeless"), None]);
        assert_eq!(client.call("good", json!({ "n": 1 })).await.unwrap().text(), r#"{"n":1}"#);
    }
}

#[tokio::test]
async fn a_list_that_is_advertised_but_not_found_is_empty() {
    let lists = ["tools/list", "prompts/list", "resources/list", "resources/templates/list"];
    for way in all_ways() {
        let error = r#"{"jsonrpc":"2.0","id":$ID,"error":{"code":-32601,"message":"not found"}}"#;
        let refusal = match way.is_stateless_http() {
            true => Step::http(404, "application/json", error),
            false => Step::error(-32601, "not found"),
        };
        let refuse = |script: Script, list| script.on(On::method(list), [refusal.clone()]);
        let peer = way.serve(lists.into_iter().fold(way.script(), refuse));
        let client = peer.connect().await;
        assert!(client.tools().await.unwrap().is_empty());
        assert!(client.prompts().await.unwrap().is_empty());
        assert!(client.resources().await.unwrap().is_empty());
        assert!(client.resource_templates().await.unwrap().is_empty());
        assert!(lists.iter().all(|list| peer.saw().received(list).len() == 1));
        assert_unharmed(&client).await;
    }
}

#[tokio::test]
async fn only_what_is_advertised_is_asked_for_unless_nothing_is() {
    for way in ways(&[Carrier::Stdio, Carrier::Json]) {
        for (capabilities, everything) in
            [(json!({ "prompts": {} }), false), (json!({}), true), (json!(null), true)]
        {
            let peer = way.serve(way.script().capabilities(capabilities));
            let client = peer.connect().await;
            assert_eq!(client.prompts().await.unwrap().len(), 1);
            assert_eq!(client.tools().await.unwrap().is_empty(), !everything);
            assert_eq!(client.resources().await.unwrap().is_empty(), !everything);
            let lists = peer.saw().methods().iter().filter(|it| it.ends_with("/list")).count();
            assert_eq!(lists, if everything { 3 } else { 1 });
        }
    }
}

#[tokio::test]
async fn names_for_a_model_are_distinct_short_stable_and_lead_back_to_their_tools() {
    const SERVER: &str = "3f2b8c1e-9d4a-4e6f-b7a0-5c1d2e3f4a5b";
    let long = "a_name_that_goes_on_".repeat(4);
    let own = ["foo.bar".to_owned(), "foo_bar".to_owned(), long.clone() + "1", long + "2"];
    let mut runs = Vec::new();
    for listed in [&own[..], &own[..1]] {
        let peer = Carrier::Stdio.serve(Script::new().tools(listed.iter().map(|name| tool(name))));
        let fleet = Fleet::start_with(Config::default(), &peer.home.host);
        fleet.add(SERVER, peer.entry.clone());
        fleet.client(SERVER).unwrap().ready().await.unwrap();
        let tools = fleet.tools().await;
        assert_eq!(tools.len(), listed.len());
        for tool in &tools {
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
            assert!(tool.name().len() <= 64 && tool.name().bytes().all(is_plain));
            fleet.call(tool.name(), ()).await.unwrap();
            assert_eq!(peer.saw().calls(tool.tool().name()).len(), 1);
        }
        let dotted = tools.iter().find(|tool| tool.tool().name() == "foo.bar").unwrap();
        runs.push(dotted.name().to_owned());
        fleet.shutdown().await;
    }
    assert_eq!(runs[0], runs[1]);
}
