//! Starts every server of a configuration, lists the tools as a model would see them, and calls
//! one. The sample configuration needs Node.js.
//!
//! ```sh
//! cd crates/mcpmoor
//! cargo run --example fleet -- examples/mcp.json files__read_text_file '{"path": "Cargo.toml"}'
//! ```

use mcpmoor::{Config, Delivery, Fleet};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [file, tool, input] = arguments.as_slice() else {
        return Err("usage: fleet CONFIG TOOL JSON".into());
    };
    let input: serde_json::Value = serde_json::from_str(input)?;

    let fleet = Fleet::start(Config::load(file)?);
    for tool in fleet.tools().await {
        println!("{}", tool.name());
    }
    for server in fleet.status() {
        println!("{} is {}, with {} tools", server.name, server.state, server.tools);
    }

    let outcome = fleet.call(tool, input).await;
    fleet.shutdown().await;
    match outcome {
        Ok(result) => println!("\n{}", result.text()),
        Err(error) if error.delivery() == Delivery::Unknown => println!("it may have run: {error}"),
        Err(error) => return Err(error.into()),
    }
    Ok(())
}
