//! Keeps what may wait off the command's one thread.

use std::panic;

/// Runs something that may wait on a pipe or a person, while signals and servers are still served.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|error| panic::resume_unwind(error.into_panic()))
}
