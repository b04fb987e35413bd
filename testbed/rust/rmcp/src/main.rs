//! A client on the Rust SDK, driven by lines of JSON: `rmcp-client ERA COMMAND ARG...`.

use std::error::Error;

use rmcp::model::{
    ClientConfig, ElicitRequestParams, ElicitResult, ElicitationAction, ElicitationCapability,
    ProgressNotificationParam, ProtocolVersion,
};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, NotificationContext, RequestContext};
use rmcp::transport::TokioChildProcess;
use rmcp::{ClientHandler, ErrorData, RoleClient};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader, stdin};
use tokio::process::Command;

struct Host;

impl ClientHandler for Host {
    fn get_info(&self) -> ClientConfig {
        let mut config = ClientConfig::default();
        config.capabilities.elicitation = Some(ElicitationCapability::new());
        config
    }

    async fn create_elicitation(
        &self,
        _: ElicitRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        Ok(ElicitResult::new(ElicitationAction::Accept).with_content(json!({ "name": "Ada" })))
    }

    async fn on_progress(
        &self,
        report: ProgressNotificationParam,
        _: NotificationContext<RoleClient>,
    ) {
        println!("{}", json!({ "progress": report.progress }));
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut args = std::env::args().skip(1);
    let (era, program) = args.next().zip(args.next()).ok_or("usage: ERA COMMAND ARG...")?;
    let lifecycle = if era == "modern" {
        ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] }
    } else {
        ClientLifecycleMode::Initialize
    };
    let mut command = Command::new(program);
    command.args(args);
    let client = Host.serve_with_lifecycle(TokioChildProcess::new(command)?, lifecycle).await?;
    let server = client.peer_info().ok_or("the server is unknown")?;
    println!("{}", json!({ "revision": server.protocol_version }));

    let mut lines = BufReader::new(stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        if line == "{}" {
            let names: Vec<_> =
                client.list_all_tools().await?.into_iter().map(|it| it.name).collect();
            println!("{}", json!({ "tools": names }));
        } else {
            println!("{}", json!(client.call_tool(serde_json::from_str(&line)?).await?));
        }
    }
    client.cancel().await?;
    Ok(())
}
