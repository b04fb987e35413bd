use std::time::Duration;

use mcpmoor::{Config, Handlers, SamplingLimits, ServerConfig};
use serde_json::json;

use super::{ELICIT, Pair, SAMPLE, Way, completion, form, obliging};

async fn limited(way: Way, handlers: Handlers, limits: SamplingLimits) -> Pair {
    Pair::with(way, way.script(), handlers, |entry| entry.sampling(limits)).await
}

#[tokio::test]
async fn the_rate_of_sampling_is_limited_across_restarts() {
    for way in [Way::Stdio, Way::StatelessStdio] {
        let pair = limited(way, obliging(), SamplingLimits::new().max_rpm(2)).await;
        for _ in 0..2 {
            pair.ask(SAMPLE, completion(5)).await.unwrap();
        }
        pair.client.mark_dead();
        assert!(pair.ask(SAMPLE, completion(5)).await.unwrap_err().contains("sampling.max_rpm"));
    }
}

#[tokio::test]
async fn tokens_are_capped() {
    let pair = Pair::new(Way::Stdio, obliging()).await;
    let sampled = pair.ask(SAMPLE, completion(1_000_000)).await.unwrap();
    assert_eq!(sampled["content"]["text"], "4096 tokens on rain");
}

#[tokio::test]
async fn a_reply_from_a_model_that_is_not_allowed_is_withheld() {
    for (allowed, passes) in [("small", true), ("large", false)] {
        let pair =
            limited(Way::Stdio, obliging(), SamplingLimits::new().allowed_models([allowed])).await;
        assert_eq!(pair.ask(SAMPLE, completion(5)).await.is_ok(), passes);
    }
}

#[tokio::test]
async fn rounds_of_tool_use_are_limited() {
    let pair = limited(
        Way::Stdio,
        obliging().sampling_tools(true),
        SamplingLimits::new().max_tool_rounds(2),
    )
    .await;
    let after = |rounds| {
        let turn = json!({ "role": "assistant", "content": [{ "type": "tool_use", "id": "1", "name": "t", "input": {} }] });
        json!({ "messages": vec![turn; rounds], "maxTokens": 5, "tools": [] })
    };
    pair.ask(SAMPLE, after(2)).await.unwrap();
    assert!(pair.ask(SAMPLE, after(3)).await.unwrap_err().contains("sampling.max_tool_rounds"));
}

#[tokio::test]
async fn a_slow_model_is_given_up_on() {
    let stuck = Handlers::new().sampling(|_| std::future::pending());
    let pair =
        limited(Way::Stdio, stuck, SamplingLimits::new().timeout(Duration::from_millis(50))).await;
    assert!(pair.ask(SAMPLE, completion(5)).await.unwrap_err().contains("within 50ms"));
}

#[tokio::test]
async fn what_an_entry_switches_off_is_neither_offered_nor_served() {
    let off = |entry: ServerConfig| {
        entry.sampling(SamplingLimits::new().enabled(false)).elicitation(false)
    };
    let pair = Pair::with(Way::Stdio, Way::Stdio.script(), obliging(), off).await;
    let offered = pair.transcript.received("initialize")[0].params()["capabilities"].clone();
    assert_eq!(offered, json!({ "roots": { "listChanged": true } }));
    assert!(pair.ask(SAMPLE, completion(5)).await.is_err());
    assert!(pair.ask(ELICIT, form()).await.is_err());
}

#[test]
fn the_limits_are_read_from_a_file() {
    let config: Config = r#"{"mcpServers": {
        "tight": {"command": "x", "elicitation": {"timeout": "1m"}, "sampling": {"max_rpm": 1, "max_tokens_cap": 2,
                  "timeout": 3, "max_tool_rounds": 0, "allowed_models": ["small"]}},
        "off": {"command": "x", "sampling": false, "elicitation": {"enabled": false}}}}"#
        .parse()
        .unwrap();
    let (entry, limits) = (|| ServerConfig::stdio("x", [""; 0]), SamplingLimits::new);
    let tight =
        limits().max_rpm(1).max_tokens_cap(2).timeout(Duration::from_secs(3)).max_tool_rounds(0);
    let tight = entry()
        .sampling(tight.allowed_models(["small"]))
        .elicitation_timeout(Duration::from_secs(60));
    assert_eq!(config.get("tight").unwrap().unwrap(), &tight);
    assert_eq!(
        config.get("off").unwrap().unwrap(),
        &entry().sampling(limits().enabled(false)).elicitation(false)
    );
    assert!(config.warnings().is_empty());
}
