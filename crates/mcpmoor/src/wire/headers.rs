//! The `Mcp-*` headers that repeat parts of a stateless request, so that a proxy can route it
//! without reading its body.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::View;

const ANNOTATION: &str = "x-mcp-header";

/// Deeper than any real schema. It bounds the recursion, and the rescanning at each level.
const DEEPEST_SCHEMA: usize = 64;

/// A tool's argument that is repeated as a header.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ParamHeader {
    name: String,
    path: Vec<String>,
}

/// The headers for a request. Every name and value is valid in HTTP.
pub(crate) fn routing(
    method: &str,
    params: View<'_>,
    tool: &[ParamHeader],
) -> Vec<(String, String)> {
    let mut headers = vec![("Mcp-Method".to_owned(), encode(method))];
    let subject = match method {
        "tools/call" | "prompts/get" => params.text("name"),
        "resources/read" => params.text("uri"),
        "tasks/get" | "tasks/update" | "tasks/cancel" => params.text("taskId"),
        _ => None,
    };
    headers.extend(subject.map(|subject| ("Mcp-Name".to_owned(), encode(&subject))));
    for ParamHeader { name, path } in tool {
        let arguments = params.get("arguments");
        let value = path.iter().fold(arguments, |parent, key| parent?.get(key));
        if let Some(value) = value.filter(|value| !value.is_object() && !value.is_array()) {
            let text =
                value.as_str().or_else(|| value.as_i64().map(|whole| whole.to_string().into()));
            headers
                .push((format!("Mcp-Param-{name}"), encode(&text.unwrap_or(value.raw().into()))));
        }
    }
    headers
}

fn encode(value: &str) -> String {
    let plain = value.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        && value.trim() == value
        && !(value.starts_with("=?base64?") && value.ends_with("?="));
    if plain { value.to_owned() } else { format!("=?base64?{}?=", BASE64_STANDARD.encode(value)) }
}

/// The arguments that an input schema wants repeated as headers, or why its wish is invalid.
pub(crate) fn param_headers(schema: View<'_>) -> Result<Vec<ParamHeader>, String> {
    let mut found = Vec::new();
    collect(schema, Some(&[]), 0, &mut found)?;
    Ok(found)
}

/// `path` is `None` once the way from the root has gone through anything but `properties`.
fn collect(
    schema: View<'_>,
    path: Option<&[String]>,
    depth: usize,
    found: &mut Vec<ParamHeader>,
) -> Result<(), String> {
    if !schema.raw().contains(ANNOTATION) {
        return Ok(());
    }
    if depth > DEEPEST_SCHEMA {
        return Err(format!("its `{ANNOTATION}` is nested more than {DEEPEST_SCHEMA} deep"));
    }
    schema.items().try_for_each(|item| collect(item, None, depth + 1, found))?;
    for (keyword, value) in schema.members() {
        match &*keyword.as_str().unwrap_or_default() {
            ANNOTATION => found.push(annotation(schema, value, path, found)?),
            "properties" => {
                for (name, property) in value.members() {
                    let name = [name.as_str().unwrap_or_default().into_owned()];
                    let path = path.map(|path| [path, &name].concat());
                    collect(property, path.as_deref(), depth + 1, found)?;
                }
            }
            // The keys of these are names, not keywords.
            "$defs" | "definitions" | "patternProperties" | "dependentSchemas" => {
                value.members().try_for_each(|(_, part)| collect(part, None, depth + 1, found))?;
            }
            // These hold data, not schemas.
            "default" | "const" | "enum" | "examples" => {}
            _ => collect(value, None, depth + 1, found)?,
        }
    }
    Ok(())
}

fn annotation(
    property: View<'_>,
    value: View<'_>,
    path: Option<&[String]>,
    earlier: &[ParamHeader],
) -> Result<ParamHeader, String> {
    let invalid = |why: &str| format!("its `{ANNOTATION}` {} {why}", value.raw());
    let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    let name = value.as_str().filter(|name| !name.is_empty() && name.bytes().all(is_token));
    let name = name.ok_or_else(|| invalid("is not a valid header name"))?;
    let path = path.filter(|path| !path.is_empty());
    let path = path.ok_or_else(|| invalid("is not on a plain property"))?;
    if earlier.iter().any(|other| other.name.eq_ignore_ascii_case(&name)) {
        return Err(invalid("is used twice"));
    }
    let scalar = |kind: View<'_>| ["string", "integer", "boolean"].iter().any(|name| kind.is(name));
    let fits = property.get("type").is_some_and(|kind| {
        scalar(kind)
            || kind.items().any(scalar) && kind.items().all(|one| scalar(one) || one.is("null"))
    });
    if !fits {
        return Err(invalid("is not on a string, an integer or a boolean"));
    }
    Ok(ParamHeader { name: name.into_owned(), path: path.to_vec() })
}
