//! The client that the official conformance suite drives. It uses only the library's public API.

use std::env;
use std::process::ExitCode;

use mcpmoor::{
    Client, ElicitationReply, Handlers, Host, LoginPrompt, LoginReply, OAuth, OAuthFlow, Protocol,
    Result, ServerConfig,
};
use mcpmoor_testkit::{Sandbox, oauth};
use serde_json::{Value, json};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let variable = |name| env::var(format!("MCP_CONFORMANCE_{name}")).unwrap_or_default();
    let scenario = variable("SCENARIO");
    let context = serde_json::from_str(&variable("CONTEXT")).unwrap_or_default();
    let is_stateless = variable("PROTOCOL_VERSION").as_str() >= "2026-07-28";
    let server = ServerConfig::http(env::args().next_back().unwrap_or_default())
        .protocol(if is_stateless { Protocol::Stateless } else { Protocol::Auto })
        .oauth(|oauth| credentials(oauth, &scenario, &context));

    // The library fills in a form's defaults.
    let answer = match scenario.as_str() {
        "elicitation-sep1034-client-defaults" => json!({}),
        _ => json!({ "confirmed": true }),
    };
    let handlers =
        Handlers::new().elicitation(move |_| std::future::ready(ElicitationReply::accept(&answer)));
    let files = Sandbox::new();
    let host = Host::new().home(files.home()).on_demand(true).handlers(handlers).on_login(log_in);

    let outcome = async {
        let client = Client::connect_with("conformance", server, &host).await?;
        let outcome = exercise(&client, &scenario, &context).await;
        client.close().await;
        outcome
    };
    outcome.await.map_or_else(
        |error| {
            eprintln!("{error:?}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

async fn log_in(prompt: LoginPrompt) -> LoginReply {
    match prompt {
        LoginPrompt::Browser { url, .. } => {
            LoginReply::Redirected(oauth::browse(&url, true).await.url)
        }
        _ => LoginReply::Declined,
    }
}

fn credentials(mut oauth: OAuth, scenario: &str, context: &Value) -> OAuth {
    type Setter = fn(OAuth, String) -> OAuth;
    let keys: [(&str, Setter); 8] = [
        ("client_id", OAuth::client_id),
        ("client_secret", OAuth::client_secret),
        ("private_key_pem", OAuth::private_key),
        ("valid_jwt", OAuth::assertion),
        ("idp_id_token", OAuth::assertion),
        ("idp_client_id", OAuth::idp_client_id),
        ("idp_issuer", OAuth::idp_issuer),
        ("idp_token_endpoint", OAuth::idp_token_endpoint),
    ];
    for (name, set) in keys {
        if let Some(value) = context[name].as_str() {
            oauth = set(oauth, value.to_owned());
        }
    }
    match scenario {
        "auth/basic-cimd" => {
            oauth.client_metadata_url("https://conformance-test.local/client-metadata.json")
        }
        "auth/client-credentials-basic" | "auth/client-credentials-jwt" => {
            oauth.flow(OAuthFlow::ClientCredentials)
        }
        "auth/enterprise-managed-authorization" => oauth.flow(OAuthFlow::Enterprise),
        "auth/wif-jwt-bearer" => oauth.flow(OAuthFlow::Workload),
        _ => oauth,
    }
}

async fn exercise(client: &Client, scenario: &str, context: &Value) -> Result<()> {
    let tools = client.tools().await?;
    match scenario {
        "initialize" | "request-metadata" | "json-schema-ref-no-deref" => {}
        "tools_call" => _ = client.call("add_numbers", json!({ "a": 2, "b": 3 })).await?,
        "json-schema-2020-12-preservation" => {
            #[derive(serde::Serialize)]
            struct Echo {
                schema: Option<mcpmoor::Json>,
            }
            let schema = tools.find("json_schema_2020_12_tool").map(|tool| tool.input_schema());
            client.call("json_schema_echo", Echo { schema }).await?;
        }
        "http-custom-headers" => {
            for call in context["toolCalls"].as_array().into_iter().flatten() {
                client.call(call["name"].as_str().unwrap_or_default(), &call["arguments"]).await?;
            }
        }
        _ => {
            for tool in tools.iter() {
                client.call(tool.name(), json!({})).await?;
            }
        }
    }
    if scenario == "http-standard-headers" {
        for resource in client.resources().await?.iter() {
            client.read(resource.uri()).await?;
        }
        for prompt in client.prompts().await?.iter() {
            client.prompt(prompt.name(), ()).await?;
        }
    }
    Ok(())
}
