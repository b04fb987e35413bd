//! Checking messages against the specification's own JSON Schemas.
//!
//! They are read from `$MCP_SCHEMA_DIR/REVISION/schema.json`.

use std::path::PathBuf;
use std::{env, fs};

use mcpmoor_testkit::REVISIONS;
use serde_json::{Value, json};

/// The schema of one revision.
pub struct Schema {
    document: Value,
    /// The member that holds the definitions, which depends on the JSON Schema draft.
    definitions: &'static str,
}

impl Schema {
    /// `None` when `MCP_SCHEMA_DIR` is not set, so that the test can skip. In CI that is a failure.
    pub fn load(revision: &str) -> Option<Self> {
        let Some(dir) = env::var_os("MCP_SCHEMA_DIR") else {
            assert!(env::var_os("CI").is_none(), "CI must set MCP_SCHEMA_DIR");
            eprintln!("skipped: MCP_SCHEMA_DIR is not set");
            return None;
        };
        let path = PathBuf::from(dir).join(revision).join("schema.json");
        let json = fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let document: Value = serde_json::from_slice(&json).unwrap();
        let definitions = if document["$defs"].is_object() { "$defs" } else { "definitions" };
        Some(Self { document, definitions })
    }

    /// Checks a client's message against the envelope and the definition of its very method.
    /// A response does not name its method, so check its result with [`Schema::check`] as well.
    pub fn check_client_message(&self, message: &Value) -> Result<(), String> {
        let Some(method) = message["method"].as_str() else {
            return self.check("JSONRPCMessage", message);
        };
        let kind = if message.get("id").is_some() { "Request" } else { "Notification" };
        let name = self
            .definition_of(&format!("Client{kind}"), method)
            .ok_or_else(|| format!("{method} is no Client{kind} in this revision"))?;
        self.check(&format!("JSONRPC{kind}"), message)?;
        self.check(&name, message)
    }

    /// Checks a value against one named definition, such as `ListRootsResult`.
    pub fn check(&self, definition: &str, value: &Value) -> Result<(), String> {
        let mut schema = self.document.clone();
        schema["$ref"] = format!("#/{}/{definition}", self.definitions).into();
        let validator = jsonschema::validator_for(&schema).unwrap();
        let faults: Vec<_> = validator
            .iter_errors(value)
            .map(|fault| format!("at `{}`: {fault}", fault.instance_path()))
            .collect();
        if faults.is_empty() {
            return Ok(());
        }
        Err(format!("{value} is no {definition}: {}", faults.join("; ")))
    }

    /// Finds, in a definition or among the members of its union, the one with this method.
    fn definition_of(&self, name: &str, method: &str) -> Option<String> {
        let definition = &self.document[self.definitions][name];
        if definition["properties"]["method"]["const"] == method {
            return Some(name.into());
        }
        let members = definition["anyOf"].as_array()?;
        members.iter().find_map(|member| {
            self.definition_of(member["$ref"].as_str()?.rsplit('/').next()?, method)
        })
    }
}

#[test]
fn a_message_is_held_to_the_definition_of_its_own_method() {
    for revision in REVISIONS {
        let Some(schema) = Schema::load(revision) else { return };
        let meta = json!({
            "io.modelcontextprotocol/protocolVersion": revision,
            "io.modelcontextprotocol/clientCapabilities": {},
        });
        let check = |id: Option<u32>, method: &str, params: Value| {
            let mut message = json!({ "jsonrpc": "2.0", "method": method, "params": params });
            if let Some(id) = id {
                message["id"] = id.into();
            }
            schema.check_client_message(&message)
        };
        let modern = revision == "2026-07-28";

        check(Some(1), "tools/call", json!({ "name": "echo", "_meta": meta })).unwrap();
        check(None, "notifications/cancelled", json!({ "requestId": 1 })).unwrap();
        check(Some(1), "tools/call", json!({ "_meta": meta })).unwrap_err();
        check(None, "tools/call", json!({ "name": "echo", "_meta": meta })).unwrap_err();
        assert_eq!(check(Some(1), "tools/call", json!({ "name": "echo" })).is_err(), modern);
        assert_eq!(check(Some(1), "ping", json!({})).is_err(), modern);
    }
}
