//! What the gateway says about itself, in answer to `initialize` and `server/discover`.

use super::caller::STATELESS_VERSIONS;
use super::hub::GatewayState;
use super::reply::{self, RpcError, RpcResult};
use super::translate;
use crate::error::ErrorKind;
use crate::wire::model::{List, ServerInfo};
use crate::wire::{Json, Object, Revision, code};

/// The experimental capability by which a gateway knows itself among its remote servers.
const INSTANCE_CAPABILITY: &str = "mcpmoor/gateway";

impl GatewayState {
    pub(super) async fn describe(&self, revision: Revision) -> RpcResult {
        let bridged = self.bridged_info().await?;
        if let Some((info, name)) = bridged.as_ref().and_then(|info| Some((info, info.name()?))) {
            *self.identity.lock() = identity(&name, &info.version().unwrap_or_default());
        }
        let result = if revision.is_stateless() {
            Object::default().raw("supportedVersions", STATELESS_VERSIONS)
        } else {
            let result = Object::default().text("protocolVersion", revision.as_str());
            result.raw("serverInfo", self.identity.lock().as_str())
        };
        let result = result.object("capabilities", &self.capabilities(bridged.as_ref()));
        let instructions = match &bridged {
            Some(info) => info.instructions().map(String::from),
            None => self.merged_instructions(),
        };
        Ok(instructions.iter().fold(result, |result, it| result.text("instructions", it)).to_json())
    }

    /// Whether a server is this very gateway.
    pub(super) fn is_itself(&self, info: &ServerInfo) -> bool {
        let capabilities = info.capabilities();
        let mark = capabilities
            .view()
            .get("experimental")
            .and_then(|all| all.get(INSTANCE_CAPABILITY)?.get("id"));
        mark.is_some_and(|id| id.is(&self.instance))
    }

    /// A host does not try again after a failed handshake, so only a failure that will not mend
    /// is passed on. A server that comes later is announced.
    async fn bridged_info(&self) -> Result<Option<ServerInfo>, RpcError> {
        let Some(upstream) = self.routes.bridge() else { return Ok(None) };
        match upstream.client.ready().await {
            Ok(info) => Ok(Some(info)),
            Err(error) if error.is_permanent() || error.kind() == ErrorKind::Config => {
                let hint = error.hint().map(|hint| format!("\nhint: {hint}")).unwrap_or_default();
                Err(RpcError::new(code::INTERNAL_ERROR, format!("{error}{hint}")))
            }
            Err(_) => Ok(None),
        }
    }

    /// A restart can change any list, whatever its server says.
    fn capabilities(&self, bridged: Option<&ServerInfo>) -> Object {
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
        let all = offers.fold(Object::default(), |all, (name, value)| all.raw(name, value));

        let theirs = |key| stated.and_then(|stated| stated.get(key));
        let extensions =
            theirs("extensions").map(|it| translate::without(it, &[crate::wire::TASKS_EXTENSION]));
        let all = extensions
            .iter()
            .filter(|it| !it.is_empty())
            .fold(all, |all, it| all.object("extensions", it));
        let experimental = theirs("experimental")
            .map(|it| translate::without(it, &[INSTANCE_CAPABILITY]))
            .unwrap_or_default();
        let mark = format!(r#"{{"id":{}}}"#, reply::string(&self.instance));
        all.object("experimental", &experimental.raw(INSTANCE_CAPABILITY, &mark))
    }

    /// Those of the servers that are ready: the greeting waits for none.
    fn merged_instructions(&self) -> Option<String> {
        let sections = self.routes.fleet().status().into_iter().filter_map(|status| {
            Some(format!("## {}\n\n{}", status.name, status.info?.instructions()?.trim()))
        });
        Some(sections.collect::<Vec<_>>().join("\n\n")).filter(|all| !all.is_empty())
    }
}

pub(super) fn identity(name: &str, version: &str) -> Json {
    Object::default().text("name", name).text("version", version).to_json()
}
