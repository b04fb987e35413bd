//! The servers' lists merged into one, and the way from a name or URI back to its server.

mod search;
mod table;
mod upstream;
pub(super) mod uris;

pub(super) use self::search::ToolSearch;
pub(super) use self::table::{RouteTable, RouteTarget};
