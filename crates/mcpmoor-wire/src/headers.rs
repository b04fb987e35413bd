//! The `Mcp-*` headers that repeat parts of a stateless request, so that a proxy can route it
//! without reading its body.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{View, schema};

const ANNOTATION: &str = "x-mcp-header";

/// Servers refuse a request with more headers than this, and each is compared with all before it.
const MAX_PARAM_HEADERS: usize = 100;

/// A tool's argument that is repeated as a header.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ParamHeader {
    name: String,
    path: Vec<String>,
}

impl ParamHeader {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The argument of a call, if it is there and can be a header.
    pub fn argument<'a>(&self, params: View<'a>) -> Option<View<'a>> {
        let value = self.path.iter().fold(params.get("arguments"), |parent, key| parent?.get(key));
        value.filter(|value| !value.is_object() && !value.is_array())
    }
}

/// The headers for a request. Every name and value is valid in HTTP.
pub fn routing(method: &str, params: View<'_>, tool: &[ParamHeader]) -> Vec<(String, String)> {
    let mut headers = vec![("Mcp-Method".to_owned(), encode(method))];
    let subject = match method {
        "tools/call" | "prompts/get" => params.text("name"),
        "resources/read" => params.text("uri"),
        "tasks/get" | "tasks/update" | "tasks/cancel" => params.text("taskId"),
        _ => None,
    };
    headers.extend(subject.map(|subject| ("Mcp-Name".to_owned(), encode(&subject))));
    for header in tool {
        if let Some(value) = header.argument(params) {
            let name = header.name();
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

/// The arguments that an input schema marks with `x-mcp-header`, or why a mark is invalid.
pub fn param_headers(schema: View<'_>) -> Result<Vec<ParamHeader>, String> {
    let mut found = Vec::new();
    if schema.raw().contains(ANNOTATION) {
        schema::walk(schema, &mut |part, path| {
            if let Some(value) = part.get(ANNOTATION) {
                found.push(annotation(part, value, path, &found)?);
            }
            Ok(())
        })?;
    }
    Ok(found)
}

fn annotation(
    property: View<'_>,
    value: View<'_>,
    path: Option<&[View<'_>]>,
    earlier: &[ParamHeader],
) -> Result<ParamHeader, String> {
    let invalid = |why: &str| format!("its `{ANNOTATION}` {} {why}", value.raw());
    let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    let name = value.as_str().filter(|name| !name.is_empty() && name.bytes().all(is_token));
    let name = name.ok_or_else(|| invalid("is not a valid header name"))?;
    let path = path.filter(|path| !path.is_empty());
    let path = path.ok_or_else(|| invalid("is not on a plain property"))?;
    if earlier.len() == MAX_PARAM_HEADERS {
        return Err(invalid(&format!("comes after {MAX_PARAM_HEADERS} others")));
    }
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
    let path = path.iter().filter_map(|key| key.as_str()).map(String::from).collect();
    Ok(ParamHeader { name: name.into_owned(), path })
}
