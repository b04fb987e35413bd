//! What the gateway says about itself, in answer to `initialize` and `server/discover`.

use crate::error::ErrorKind;
use crate::gateway::message::{RpcError, RpcResult, STATELESS_VERSIONS, reply, translate};
use crate::gateway::state::{GatewayState, INSTANCE_CAPABILITY};
use crate::wire::model::{List, ServerInfo};
use crate::wire::{Json, Object, Revision};

pub(super) async fn describe(gateway: &GatewayState, revision: Revision) -> RpcResult {
    let bridged = bridged_info(gateway).await?;
    if let Some((info, name)) = bridged.as_ref().and_then(|info| Some((info, info.name()?))) {
        *gateway.identity.lock() = reply::identity(&name, &info.version().unwrap_or_default());
    }
    let result = if revision.is_stateless() {
        Object::default().raw("supportedVersions", STATELESS_VERSIONS)
    } else {
        let result = Object::default().text("protocolVersion", revision.as_str());
        result.raw("serverInfo", gateway.identity.lock().as_str())
    };
    let mut result = result.object("capabilities", &capabilities(gateway, bridged.as_ref()));
    let instructions = match &bridged {
        Some(info) => info.instructions().map(String::from),
        None => merged_instructions(gateway),
    };
    if let Some(instructions) = instructions {
        result = result.text("instructions", &instructions);
    }
    Ok(result.to_json())
}

/// A host does not try again after a failed handshake, so only a permanent failure is passed on. A
/// server that becomes ready later is announced with `list_changed`.
async fn bridged_info(gateway: &GatewayState) -> Result<Option<ServerInfo>, RpcError> {
    let Some(upstream) = gateway.routes.bridge() else { return Ok(None) };
    match upstream.client.ready().await {
        Ok(info) => Ok(Some(info)),
        Err(error) if error.is_permanent() || error.kind() == ErrorKind::Config => {
            let hint = error.hint().map(|hint| format!("\nhint: {hint}")).unwrap_or_default();
            Err(RpcError::internal(format!("{error}{hint}")))
        }
        Err(_) => Ok(None),
    }
}

/// A restart can change any list, whatever its server says.
fn capabilities(gateway: &GatewayState, bridged: Option<&ServerInfo>) -> Object {
    const CHANGES: &str = r#"{"listChanged":true}"#;
    let stated = bridged.map(ServerInfo::capabilities);
    let stated = stated.as_ref().map(Json::view).filter(|it| it.members().next().is_some());
    let has = |name| stated.is_none_or(|stated| stated.get(name).is_some());
    let subscribes =
        stated.is_none_or(|it| it.get("resources").is_some_and(|it| it.flag("subscribe")));
    let offers = [
        (List::Tools.capability(), CHANGES),
        (List::Prompts.capability(), CHANGES),
        (
            "resources",
            if subscribes { r#"{"listChanged":true,"subscribe":true}"# } else { CHANGES },
        ),
        ("completions", "{}"),
        ("logging", "{}"),
    ];
    let offers = offers.into_iter().filter(|(name, _)| has(*name));
    let mut all = offers.fold(Object::default(), |all, (name, value)| all.raw(name, value));

    let theirs = |key| stated.and_then(|stated| stated.get(key));
    let extensions =
        theirs("extensions").map(|it| translate::without(it, &[crate::wire::TASKS_EXTENSION]));
    if let Some(extensions) = extensions.filter(|it| !it.is_empty()) {
        all = all.object("extensions", &extensions);
    }
    let experimental = theirs("experimental")
        .map(|it| translate::without(it, &[INSTANCE_CAPABILITY]))
        .unwrap_or_default();
    let mark = format!(r#"{{"id":{}}}"#, reply::string(&gateway.instance));
    all.object("experimental", &experimental.raw(INSTANCE_CAPABILITY, &mark))
}

/// The instructions of the servers that are ready. The handshake waits for none.
fn merged_instructions(gateway: &GatewayState) -> Option<String> {
    let sections = gateway.routes.fleet.status().into_iter().filter_map(|status| {
        Some(format!("## {}\n\n{}", status.name, status.info?.instructions()?.trim()))
    });
    Some(sections.collect::<Vec<_>>().join("\n\n")).filter(|all| !all.is_empty())
}
