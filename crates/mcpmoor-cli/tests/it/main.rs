//! Tests of the `mcpmoor` binary, one module for each subject.

mod support;

mod call;
mod local;
mod remote;
