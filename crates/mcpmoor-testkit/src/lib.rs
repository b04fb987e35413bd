//! Scripted and real MCP servers for mcpmoor's tests and benchmarks.
