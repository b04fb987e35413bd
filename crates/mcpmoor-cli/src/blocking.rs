//! Runs blocking work off the command's single runtime thread.

use std::panic;

/// Runs work that may block on a pipe or the terminal, so that signals and servers are still handled.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|error| panic::resume_unwind(error.into_panic()))
}
