//! Tools for a model: export, search, the lock and approval.

mod agent;
mod real;
mod rules;
