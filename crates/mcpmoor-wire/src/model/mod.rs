//! Lenient views of what servers list and return.
//!
//! Each type keeps the JSON that was sent and reads a field when it is asked for. A field of the
//! wrong type, or null, counts as absent.

/// Gives a type whose `json` field is its whole content a `json()` method, and the same JSON as
/// its serialised form.
macro_rules! json_view {
    ($($name:ident),+) => {$(
        impl $name {
            /// The whole object, with the fields that have no method here.
            pub fn json(&self) -> &$crate::Json {
                &self.json
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                self.json.serialize(serializer)
            }
        }
    )+};
}

/// Defines methods that each read an optional string field of `self.json`.
macro_rules! text_fields {
    ($($(#[$doc:meta])+ $method:ident: $key:literal;)+) => {$(
        $(#[$doc])+
        pub fn $method(&self) -> Option<std::borrow::Cow<'_, str>> {
            self.json.view().text($key)
        }
    )+};
}

mod content;
mod listing;
mod notification;
mod prompt;
mod resource;
mod server;
mod tool;

pub use content::Content;
pub use listing::{List, ListItem, Listing, Pages, SerializedListing, SetAside};
pub use notification::{LogLevel, Progress};
pub use prompt::{Completion, Prompt, PromptArgument, PromptMessage, PromptResult};
pub use resource::{ReadResult, Resource, ResourceContents, ResourceTemplate};
pub use server::ServerInfo;
pub use tool::{Tool, ToolResult};

use super::{Json, View};

/// The items of an array field, sharing the text.
fn parts<'a>(json: &'a Json, key: &str) -> impl Iterator<Item = Json> + use<'a> {
    items(json, key).map(|item| json.share(item))
}

/// A lone value counts as an array of one.
fn items<'a>(json: &'a Json, key: &str) -> impl Iterator<Item = View<'a>> + use<'a> {
    let field = json.view().get(key);
    let lone = field.filter(|field| !field.is_array());
    field.into_iter().flat_map(View::items).chain(lone).filter(|item| !item.is_null())
}

/// Joins the plain text of several parts with line feeds.
fn join<T>(parts: impl Iterator<Item = T>, append: impl Fn(T, &mut String)) -> Option<String> {
    let mut joined: Option<String> = None;
    for part in parts {
        if let Some(text) = &mut joined {
            text.push('\n');
        }
        append(part, joined.get_or_insert_default());
    }
    joined
}
