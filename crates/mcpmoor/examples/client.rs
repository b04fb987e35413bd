//! Connects to one server, lists its tools and calls one. Needs Node.js.
//!
//! ```sh
//! cargo run --example client
//! ```

use std::time::Duration;

use mcpmoor::{Client, ServerConfig};
use serde_json::json;

#[tokio::main(flavor = "current_thread")]
async fn main() -> mcpmoor::Result<()> {
    let server = ServerConfig::stdio("npx", ["-y", "@modelcontextprotocol/server-everything"]);
    let client = Client::connect("everything", server).await?;

    for tool in &client.tools().await? {
        println!("{}: {}", tool.name(), tool.description().unwrap_or_default());
    }
    let sum =
        client.call("get-sum", json!({ "a": 2, "b": 40 })).timeout(Duration::from_secs(5)).await?;
    println!("\n{}", sum.text());

    client.close().await;
    Ok(())
}
