//! The library's public API against scripted and real servers, and the test kit itself.

mod kit;
mod remote;
mod schema;
mod support;
