//! A whole agent: a model behind an OpenAI-compatible address, with the tools of a configuration.
//!
//! ```sh
//! export OPENAI_BASE_URL=http://localhost:11434/v1   # and OPENAI_API_KEY, if it needs one
//! cd crates/mcpmoor
//! cargo run --example agent -- examples/mcp.json MODEL 'Which crates does Cargo.toml list?'
//! ```

use std::env;
use std::error::Error;
use std::time::Duration;

use futures_util::future::join_all;
use mcpmoor::{Config, Delivery, Fleet, Provider, fit_for_model};
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

const MAX_TURNS: usize = 20;
const RESULT_BYTES: usize = 20_000;

/// A struct keeps the schemas' key order, which `json!` would not.
#[derive(Serialize)]
struct Request<'a> {
    model: &'a str,
    messages: &'a [Value],
    /// The API refuses an empty list.
    #[serde(skip_serializing_if = "Option::is_none")]
    tools: Option<mcpmoor::Export>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [file, model, task] = arguments.as_slice() else {
        return Err("usage: agent CONFIG MODEL TASK".into());
    };
    let base = env::var("OPENAI_BASE_URL").map_err(|_| "set OPENAI_BASE_URL")?;

    let fleet = Fleet::start(Config::load(file)?);
    let answer = converse(&fleet, &base, model, task).await;
    fleet.shutdown().await;
    println!("{}", answer?);
    Ok(())
}

async fn converse(
    fleet: &Fleet,
    base: &str,
    model: &str,
    task: &str,
) -> Result<String, Box<dyn Error>> {
    let http = reqwest::Client::builder().timeout(Duration::from_secs(300)).build()?;
    let mut messages = vec![json!({ "role": "user", "content": task })];
    for _ in 0..MAX_TURNS {
        // Asking each turn costs little, and follows servers that come, go or change.
        let tools = fleet.tools().await;
        let tools = (!tools.is_empty()).then(|| Provider::OpenAi.export(&tools));
        let mut post = http
            .post(format!("{}/chat/completions", base.trim_end_matches('/')))
            .header("content-type", "application/json")
            .body(serde_json::to_string(&Request { model, messages: &messages, tools })?);
        if let Ok(key) = env::var("OPENAI_API_KEY") {
            post = post.bearer_auth(key);
        }
        let response = post.send().await?;
        let (status, body) = (response.status(), response.text().await?);
        if !status.is_success() {
            return Err(format!("the model's API answered {status}: {body}").into());
        }

        let message = serde_json::from_str::<Value>(&body)?["choices"][0]["message"].clone();
        let Some(calls) = message["tool_calls"].as_array().filter(|calls| !calls.is_empty()) else {
            return Ok(message["content"].as_str().unwrap_or_default().to_owned());
        };
        let results = join_all(calls.iter().map(|call| async move {
            let content = fit_for_model(&run(fleet, &call["function"]).await, RESULT_BYTES);
            json!({ "role": "tool", "tool_call_id": call["id"], "content": content })
        }))
        .await;
        messages.push(message);
        messages.extend(results);
    }
    Err(format!("the model had no answer after {MAX_TURNS} turns").into())
}

/// Whatever happens, the model is told, so that it can mend its call or take another way.
async fn run(fleet: &Fleet, function: &Value) -> String {
    let name = function["name"].as_str().unwrap_or_default();
    let arguments = function["arguments"].as_str().filter(|text| !text.trim().is_empty());
    let arguments: &RawValue = match serde_json::from_str(arguments.unwrap_or("{}")) {
        Ok(arguments) => arguments,
        Err(error) => return format!("Not run: the arguments are not JSON: {error}"),
    };
    eprintln!("calling {name:?}");
    match fleet.call(name, arguments).await {
        Ok(result) if result.is_error() => format!("Failed: {}", result.text()),
        Ok(result) if result.server_restarted() => {
            format!(
                "{}\n(The server was restarted, and has lost its earlier state.)",
                result.text()
            )
        }
        Ok(result) => result.text(),
        Err(error) => match error.delivery() {
            Delivery::NotSent => format!("Not run: {error}"),
            Delivery::Answered => format!("Failed: {error}"),
            Delivery::Unknown => format!("It may have run, so check before repeating it: {error}"),
        },
    }
}
