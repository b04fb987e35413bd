//! Which elicitation requests a person is shown, and how the result is written.

use super::messages::{Elicitation, ElicitationAction};
use crate::wire::{Json, Object, View};

/// A URL is shown only to a host that takes them, and only if it leads to the web.
pub(super) fn is_supported(request: &Elicitation, takes_urls: bool) -> bool {
    let is_web =
        |url: &str| url::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
    match request.json.view().text("mode").as_deref() {
        None | Some("form") => true,
        Some("url") => takes_urls && request.url().is_some_and(|url| is_web(&url)),
        Some(_) => false,
    }
}

pub(super) fn result(request: &Elicitation, action: ElicitationAction) -> Json {
    let named = |name| Object::default().text("action", name);
    match action {
        ElicitationAction::Accept(_) if request.url().is_some() => named("accept"),
        ElicitationAction::Accept(content) => {
            named("accept").object("content", &with_defaults(request, content.view()))
        }
        ElicitationAction::Decline => named("decline"),
        ElicitationAction::Cancel => named("cancel"),
    }
    .to_json()
}

fn with_defaults(request: &Elicitation, content: View<'_>) -> Object {
    let fields =
        request.json.view().get("requestedSchema").and_then(|schema| schema.get("properties"));
    let is_missing =
        |name: &View<'_>| name.as_str().is_some_and(|name| content.get(&name).is_none());
    let missing = fields.into_iter().flat_map(View::members).filter(|(name, _)| is_missing(name));
    let defaults = missing.filter_map(|(name, field)| Some((name, field.get("default")?)));
    let given = content.members().filter(|(_, value)| !value.is_null());
    given.chain(defaults).fold(Object::default(), |all, (name, value)| all.member(name, value))
}
