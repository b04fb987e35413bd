//! One server's credentials in memory, kept in step with the store.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::HeaderValue;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::dpop::ProofKey;
use super::migration::Migration;
use super::record::Record;
use super::store_key::{StoreKey, StoreLock};
use crate::error::Result;
use crate::redact::Secrets;

/// How long credentials are used without reading the store, where another process may have logged
/// out, or in as someone else.
const CACHE_TTL: Duration = Duration::from_secs(5);

/// A token younger than this that the server has never accepted is not renewed.
const NEW_TOKEN_AGE: Duration = Duration::from_secs(20);

pub(super) struct CredentialCache {
    stored: StoreKey,
    pub(super) migration: Migration,
    migrated: OnceCell<()>,
    secrets: Secrets,
    state: Mutex<CacheState>,
    /// What the store held at the last access. Locked during each access, so that a slow read
    /// cannot undo a later write.
    seen: tokio::sync::Mutex<Option<String>>,
}

#[derive(Default)]
struct CacheState {
    cached: Option<Arc<Credentials>>,
    read_at: Option<Instant>,
}

/// A record, ready for use.
pub(super) struct Credentials {
    pub(super) record: Record,
    /// The value of `Authorization`.
    pub(super) header: Option<HeaderValue>,
    pub(super) proof_key: Option<ProofKey>,
    /// When this process got the token, if it was this process.
    obtained_at: Option<Instant>,
    accepted: AtomicBool,
}

impl Credentials {
    fn new(record: Record, obtained_at: Option<Instant>) -> Self {
        let header = record.tokens.as_ref().and_then(|tokens| {
            let scheme = if tokens.is_bound { "DPoP" } else { "Bearer" };
            let mut value =
                HeaderValue::try_from(format!("{scheme} {}", tokens.access_token)).ok()?;
            value.set_sensitive(true);
            Some(value)
        });
        let proof_key = record.dpop_key.as_deref().and_then(ProofKey::restore);
        Self { record, header, proof_key, obtained_at, accepted: AtomicBool::new(false) }
    }

    pub(super) fn note_accepted(&self) {
        self.accepted.store(true, Ordering::Relaxed);
    }

    /// Whether the token is new and has never worked. Another would fare no better.
    pub(super) fn is_untried(&self) -> bool {
        !self.accepted.load(Ordering::Relaxed)
            && self.obtained_at.is_some_and(|at| at.elapsed() < NEW_TOKEN_AGE)
    }
}

impl CredentialCache {
    pub(super) fn new(stored: StoreKey, migration: Migration, secrets: Secrets) -> Self {
        let (migrated, state, seen) = Default::default();
        Self { stored, migration, migrated, secrets, state, seen }
    }

    pub(super) fn cached(&self) -> Option<Arc<Credentials>> {
        self.state.lock().cached.clone()
    }

    /// Makes the next use read the store.
    pub(super) fn mark_stale(&self) {
        self.state.lock().read_at = None;
    }

    /// The credentials for a request. A store that fails must not fail a server that may need no
    /// login, so its error waits until the server has refused.
    pub(super) async fn current(&self) -> Option<Arc<Credentials>> {
        {
            let mut state = self.state.lock();
            match state.read_at {
                Some(at) if at.elapsed() < CACHE_TTL => return state.cached.clone(),
                // One request reads the store, and the others use the cache meanwhile.
                Some(_) => state.read_at = Some(Instant::now()),
                None => {}
            }
        }
        let cached = self.reload().await.unwrap_or_else(|_| self.cached());
        self.state.lock().read_at = Some(Instant::now());
        cached
    }

    /// Loads whatever another process has stored. Credentials that we could not save stay in use
    /// for as long as the store does not change.
    pub(super) async fn reload(&self) -> Result<Option<Arc<Credentials>>> {
        let migrated = self.migrate().await;
        let mut seen = self.seen.lock().await;
        let text = match self.stored.load().await? {
            // A store that cannot be changed still has the login where it was.
            None if migrated.is_err() => self.migration.unmoved_login().await?,
            text => text,
        };
        if text != *seen {
            let record = text.as_deref().map(Record::parse).transpose()?.flatten();
            if text.is_some() && record.is_none() {
                tracing::warn!("stored credentials are damaged, so a new login is needed");
            }
            self.set(record, None);
            *seen = text;
        }
        Ok(self.cached())
    }

    /// Fails if the store holds a record of a later version, which we must not replace or remove.
    pub(super) async fn check_format(&self) -> Result<()> {
        match self.stored.load().await {
            Ok(Some(text)) => Record::parse(&text).map(drop),
            // What cannot be read can still be replaced.
            Ok(None) | Err(_) => Ok(()),
        }
    }

    /// Saves a record and then caches it. It is cached even if saving fails, because the refresh
    /// token that it replaces may be spent.
    pub(super) async fn save(&self, lock: &StoreLock, record: Record) -> Result<()> {
        let mut seen = self.seen.lock().await;
        let text = record.to_text();
        let saved = self.stored.save(lock, text.clone()).await;
        if let Ok(true) = saved {
            *seen = Some(text);
        }
        let access = |record: &Record| record.tokens.as_ref().map(|it| it.access_token.clone());
        let is_new = access(&record) != self.cached().and_then(|cached| access(&cached.record));
        let obtained_at = (is_new && record.tokens.is_some()).then(Instant::now);
        self.set(Some(record), obtained_at);
        saved.map(drop)
    }

    pub(super) async fn remove(&self, lock: &StoreLock) -> Result<()> {
        let mut seen = self.seen.lock().await;
        self.stored.remove(lock).await?;
        *seen = None;
        self.set(None, None);
        Ok(())
    }

    /// Changes the record, if there is one.
    pub(super) async fn amend(&self, change: impl FnOnce(&mut Record)) -> Result<()> {
        let lock = self.lock().await?;
        let Some(cached) = self.reload().await? else { return Ok(()) };
        let mut record = cached.record.clone();
        change(&mut record);
        self.save(&lock, record).await
    }

    /// Whoever holds this lock finds the migration done, so [`reload`](Self::reload) does not wait
    /// for it a second time.
    pub(super) async fn lock(&self) -> Result<StoreLock> {
        self.migrate().await?;
        self.stored.lock().await
    }

    /// A login has a lock of its own, so that refreshes need not wait for a person.
    pub(super) async fn try_lock_login(&self) -> Result<Option<StoreLock>> {
        self.stored.try_lock("-login").await
    }

    /// Runs the migration until it has succeeded once.
    async fn migrate(&self) -> Result<()> {
        self.migrated.get_or_try_init(|| Box::pin(self.migration.on_first_use())).await.map(drop)
    }

    /// Whether the store has a usable token from a login other than `known`.
    pub(super) async fn has_login_after(&self, known: &str) -> Result<bool> {
        let cached = self.reload().await?;
        Ok(cached.is_some_and(|cached| cached.header.is_some() && cached.record.login != known))
    }

    /// Caches a record without saving it.
    pub(super) fn set(&self, record: Option<Record>, obtained_at: Option<Instant>) {
        for secret in record.iter().flat_map(Record::secrets) {
            self.secrets.add(secret);
        }
        self.state.lock().cached =
            record.map(|record| Arc::new(Credentials::new(record, obtained_at)));
    }
}
