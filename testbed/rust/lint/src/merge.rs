//! Merges the JSON of several crates into that of the last one. Rustdoc's JSON only names an item
//! that is re-exported from another crate, so without this its methods would not be listed.

use std::collections::HashMap;

use serde_json::{Map, Value};

/// More than any one crate has items, so that the ids of two crates never meet.
const IDS_PER_CRATE: u64 = 1_000_000;

#[derive(Default)]
pub struct Merger {
    last: Value,
    offset: u64,
    index: Map<String, Value>,
    paths: Map<String, Value>,
    /// The new id of each item that a crate has defined, by its kind and path.
    defined: HashMap<String, u64>,
}

impl Merger {
    /// Adds a crate, after those that it uses. `None` if the JSON has another shape.
    pub fn add(&mut self, mut json: Value) -> Option<()> {
        self.offset += IDS_PER_CRATE;
        let mut imported = HashMap::new();
        for (id, summary) in json["paths"].as_object()? {
            let id: u64 = id.parse().ok()?;
            let name = format!("{} {}", summary["kind"], summary["path"]);
            if summary["crate_id"] == 0 {
                self.defined.insert(name, id + self.offset);
            } else if let Some(known) = self.defined.get(&name) {
                imported.insert(id, *known);
                continue;
            }
            self.paths.insert((id + self.offset).to_string(), summary.clone());
        }
        let offset = self.offset;
        let new_id = |id| imported.get(&id).copied().unwrap_or(id + offset);
        renumber(&mut json["root"], &new_id);
        for item in json["index"].take().as_object_mut()?.values_mut() {
            renumber(item, &new_id);
            self.attach_to_imported_type(item);
            self.index.entry(item["id"].to_string()).or_insert(item.take());
        }
        self.last = json;
        Some(())
    }

    pub fn finish(mut self) -> Value {
        self.last["index"] = self.index.into();
        self.last["paths"] = self.paths.into();
        self.last
    }

    /// Lists an `impl` under its type, if an earlier crate has defined that.
    fn attach_to_imported_type(&mut self, item: &Value) -> Option<()> {
        let id = item["inner"]["impl"]["for"]["resolved_path"]["id"].as_u64()?;
        let owner = self.index.get_mut(&id.to_string()).filter(|_| id < self.offset)?;
        let definition = owner["inner"].as_object_mut()?.values_mut().next()?;
        definition.get_mut("impls")?.as_array_mut()?.push(item["id"].clone());
        Some(())
    }
}

/// Every number in an item is an id, except under these few keys.
fn renumber(value: &mut Value, new_id: &impl Fn(u64) -> u64) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| renumber(item, new_id)),
        Value::Object(members) => (members.iter_mut())
            .filter(|(key, _)| !["span", "crate_id", "attrs"].contains(&key.as_str()))
            .for_each(|(_, member)| renumber(member, new_id)),
        _ => {
            if let Some(id) = value.as_u64() {
                *value = new_id(id).into();
            }
        }
    }
}
