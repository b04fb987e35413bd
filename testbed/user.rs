//! Someone else's program, which `scripts/check-packages` builds on the packaged library. Its
//! argument is the `mcpmoor` binary, whose sample server it calls.

use mcpmoor::{Client, ServerConfig};
use serde_json::json;

#[tokio::main(flavor = "current_thread")]
async fn main() -> mcpmoor::Result<()> {
    let binary = std::env::args().nth(1).expect("the path of `mcpmoor`");
    let client = Client::connect("sample", ServerConfig::stdio(binary, ["sample-server"])).await?;
    let quote = client.call("quote", json!({ "metres": 12, "nights": 3 })).await?;
    assert!(!quote.is_error() && quote.text().contains("3 nights"), "{quote:?}");
    client.close().await;

    #[cfg(feature = "default")]
    mcpmoor::Gateway::builder(mcpmoor::Config::new()).start()?.shutdown().await;
    Ok(())
}
