//! The least programs that put each Rust library behind [`Door::Lines`](super::Door::Lines).

use mcpmoor::{Config, Fleet};
use rmcp::ServiceExt;
use rmcp::transport::{StreamableHttpClientTransport, TokioChildProcess};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader, stdin};

use super::{only_entry, words};
use crate::runtime;

/// `LIBRARY CONFIG` serves until its input ends.
pub fn host_worker(arguments: &[String]) -> Vec<f64> {
    let [library, config] = arguments else { panic!("two arguments") };
    runtime("current-thread").block_on(async {
        if library == "mcpmoor" { ours(config).await } else { rmcp(config).await }
    });
    Vec::new()
}

async fn ours(config: &str) {
    let fleet = Fleet::start(Config::load(config).expect("a configuration"));
    serve(async |params| match params["name"].as_str() {
        Some(tool) => match fleet.call(tool, &params["arguments"]).await {
            Ok(result) => json!({ "text": result.text() }),
            Err(error) => json!({ "error": error.to_string() }),
        },
        None => fleet.tools().await.iter().map(|tool| tool.name()).collect(),
    })
    .await;
    fleet.shutdown().await;
}

async fn rmcp(config: &str) {
    let config = std::fs::read(config).expect("a configuration");
    let config: Value = serde_json::from_slice(&config).expect("JSON");
    let entry = only_entry(&config["mcpServers"]);
    let connected = if let Some(url) = entry["url"].as_str() {
        ().serve(StreamableHttpClientTransport::from_uri(url)).await
    } else {
        let mut words = words(entry);
        let mut command = tokio::process::Command::new(words.next().expect("a program"));
        command.args(words);
        ().serve(TokioChildProcess::new(command).expect("the server starts")).await
    };
    let client = connected.expect("rmcp connects");
    serve(async |params| {
        match client.call_tool(serde_json::from_value(params).expect("a call")).await {
            Ok(result) => json!(result),
            Err(error) => json!({ "error": error.to_string() }),
        }
    })
    .await;
}

async fn serve(answer: impl AsyncFn(Value) -> Value) {
    let mut lines = BufReader::new(stdin()).lines();
    while let Some(line) = lines.next_line().await.expect("readable input") {
        let mut request: Value = serde_json::from_str(&line).expect("a request");
        let reply = answer(request["params"].take()).await.to_string();
        println!("{reply}");
    }
}
