//! One key of a credential store, reached without blocking the runtime and with a deadline.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::REQUEST_TIMEOUT;
use super::store::CredentialStore;
use crate::error::{Error, ErrorKind, Result};

/// A keychain may ask the user before it answers.
const STORE_TIMEOUT: Duration = Duration::from_secs(30);

/// Longer than a holder's wait for an authorization server that does not answer.
const LOCK_TIMEOUT: Duration = REQUEST_TIMEOUT.saturating_add(Duration::from_secs(15));

const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Default)]
pub(super) struct StoreKey {
    /// With `None` nothing is found or saved, and every lock is free.
    pub(super) store: Option<Arc<dyn CredentialStore>>,
    pub(super) key: String,
}

/// The lock on a key, which is needed to change its value.
pub(super) struct StoreLock {
    _guard: Option<Mutex<Box<dyn Send>>>,
}

impl StoreKey {
    pub(super) async fn load(&self) -> Result<Option<String>> {
        Ok(self.with_store("read", |store, key| store.load(key)).await?.flatten())
    }

    /// `false` if there is no store.
    pub(super) async fn save(&self, _: &StoreLock, text: String) -> Result<bool> {
        Ok(self.with_store("save", move |store, key| store.save(key, &text)).await?.is_some())
    }

    pub(super) async fn remove(&self, _: &StoreLock) -> Result<()> {
        self.with_store("remove", |store, key| store.remove(key)).await.map(drop)
    }

    pub(super) async fn lock(&self) -> Result<StoreLock> {
        let started = Instant::now();
        while started.elapsed() < LOCK_TIMEOUT {
            match self.try_lock("").await? {
                Some(lock) => return Ok(lock),
                None => sleep(LOCK_POLL_INTERVAL).await,
            }
        }
        let message =
            format!("another process has kept its credentials locked for {LOCK_TIMEOUT:?}");
        Err(Error::new(ErrorKind::Unavailable, message).with_hint("look for one that is stopped"))
    }

    pub(super) async fn try_lock(&self, suffix: &'static str) -> Result<Option<StoreLock>> {
        let taken =
            self.with_store("lock", move |store, key| store.try_lock(&format!("{key}{suffix}")));
        Ok(match taken.await? {
            Some(guard) => guard.map(|guard| StoreLock { _guard: Some(Mutex::new(guard)) }),
            None => Some(StoreLock { _guard: None }),
        })
    }

    /// `None` if there is no store. The work runs to its end even if the future is dropped.
    pub(super) async fn with_store<T: Send + 'static>(
        &self,
        verb: &str,
        work: impl FnOnce(&dyn CredentialStore, &str) -> io::Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        let Some(store) = self.store.clone() else { return Ok(None) };
        let key = self.key.clone();
        let task = tokio::task::spawn_blocking(move || work(&*store, &key));
        let cause = match timeout(STORE_TIMEOUT, task).await {
            Ok(Ok(Ok(value))) => return Ok(Some(value)),
            Ok(Ok(Err(error))) => error.to_string(),
            Ok(Err(_)) => "the store panicked".to_owned(),
            Err(_) => format!("the store did not answer within {STORE_TIMEOUT:?}"),
        };
        let message = format!("could not {verb} its credentials: {cause}");
        Err(Error::new(ErrorKind::Unavailable, message))
    }
}
