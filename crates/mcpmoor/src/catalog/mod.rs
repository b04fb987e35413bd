//! Tools as a model sees them.

pub(crate) mod names;
