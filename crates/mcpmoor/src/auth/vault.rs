//! One server's credentials in memory, kept in step with the store.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::HeaderValue;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::dpop::ProofKey;
use super::record::Record;
use super::store::CredentialStore;
use super::web;
use crate::error::{Error, ErrorKind, Result};
use crate::redact::Secrets;

/// How long credentials are used without a look at the store, where another process may have
/// logged out, or in as someone else.
const TRUSTED_FOR: Duration = Duration::from_secs(5);

/// A keychain may ask the user before it answers.
const STORE_PATIENCE: Duration = Duration::from_secs(30);

/// Outlasts a holder that waits out a silent authorization server.
const LOCK_PATIENCE: Duration = web::PATIENCE.saturating_add(Duration::from_secs(15));

const LOCK_POLL: Duration = Duration::from_millis(20);

/// How long a new token that the server has refused from the start is not replaced by another.
const NEW_FOR: Duration = Duration::from_secs(20);

pub(super) struct Vault {
    /// `None` keeps everything in memory.
    store: Option<Arc<dyn CredentialStore>>,
    key: String,
    secrets: Secrets,
    state: Mutex<State>,
    /// What the store held when we last looked. Locked over each visit, so that a slow read cannot
    /// undo a later write.
    seen: tokio::sync::Mutex<Option<String>>,
}

#[derive(Default)]
struct State {
    held: Option<Arc<Held>>,
    read_at: Option<Instant>,
}

/// A record, ready for use.
pub(super) struct Held {
    pub(super) record: Record,
    /// The value of `Authorization`.
    pub(super) header: Option<HeaderValue>,
    pub(super) proof_key: Option<ProofKey>,
    /// When this process got the token, if it was this process.
    minted: Option<Instant>,
    accepted: AtomicBool,
}

/// Leave to change the store.
pub(super) struct Lock {
    _guard: Option<Mutex<Box<dyn Send>>>,
}

impl Held {
    fn new(record: Record, minted: Option<Instant>) -> Self {
        let header = record.tokens.as_ref().and_then(|tokens| {
            let scheme = if tokens.is_bound { "DPoP" } else { "Bearer" };
            let mut value =
                HeaderValue::try_from(format!("{scheme} {}", tokens.access_token)).ok()?;
            value.set_sensitive(true);
            Some(value)
        });
        let proof_key = record.dpop_key.as_deref().and_then(ProofKey::restore);
        Self { record, header, proof_key, minted, accepted: AtomicBool::new(false) }
    }

    pub(super) fn note_accepted(&self) {
        self.accepted.store(true, Ordering::Relaxed);
    }

    /// Whether the token is new and has never worked. Another would fare no better.
    pub(super) fn is_untried(&self) -> bool {
        !self.accepted.load(Ordering::Relaxed)
            && self.minted.is_some_and(|at| at.elapsed() < NEW_FOR)
    }
}

impl Vault {
    pub(super) fn new(
        store: Option<Arc<dyn CredentialStore>>,
        key: String,
        secrets: Secrets,
    ) -> Self {
        Self { store, key, secrets, state: Mutex::default(), seen: tokio::sync::Mutex::default() }
    }

    pub(super) fn held(&self) -> Option<Arc<Held>> {
        self.state.lock().held.clone()
    }

    /// Has the next use read the store.
    pub(super) fn doubt(&self) {
        self.state.lock().read_at = None;
    }

    /// The credentials for a request. A store that fails must not fail a server that may need no
    /// login, so its error waits until the server has refused.
    pub(super) async fn current(&self) -> Option<Arc<Held>> {
        {
            let mut state = self.state.lock();
            match state.read_at {
                Some(at) if state.held.is_none() || at.elapsed() < TRUSTED_FOR => {
                    return state.held.clone();
                }
                // One request looks, and the others go on meanwhile.
                Some(_) => state.read_at = Some(Instant::now()),
                None => {}
            }
        }
        let held = self.reload().await.unwrap_or_else(|_| self.held());
        self.state.lock().read_at = Some(Instant::now());
        held
    }

    /// Takes over whatever another process has stored. Credentials that we could not save stay in
    /// force for as long as the store does not change.
    pub(super) async fn reload(&self) -> Result<Option<Arc<Held>>> {
        let mut seen = self.seen.lock().await;
        let text = self.visit("read", |store, key| store.load(key)).await?.flatten();
        if text != *seen {
            let record = text.as_deref().map(Record::parse).transpose()?.flatten();
            if text.is_some() && record.is_none() {
                tracing::warn!("stored credentials are damaged, so a new login is needed");
            }
            self.hold(record, None);
            *seen = text;
        }
        Ok(self.held())
    }

    /// Fails if the store holds a record of a later version, which we must not replace or remove.
    pub(super) async fn check_format(&self) -> Result<()> {
        match self.visit("read", |store, key| store.load(key)).await {
            Ok(Some(Some(text))) => Record::parse(&text).map(drop),
            // What cannot be read can still be replaced.
            Ok(_) | Err(_) => Ok(()),
        }
    }

    /// Saves a record and then puts it in force. It is put in force even if saving fails, because
    /// what it replaces may be spent.
    pub(super) async fn save(&self, _: &Lock, record: Record) -> Result<()> {
        let mut seen = self.seen.lock().await;
        let (text, copy) = (record.to_text(), record.to_text());
        let saved = self.visit("save", move |store, key| store.save(key, &copy)).await;
        if let Ok(Some(())) = saved {
            *seen = Some(text);
        }
        let access = |record: &Record| record.tokens.as_ref().map(|it| it.access_token.clone());
        let is_new = access(&record) != self.held().and_then(|held| access(&held.record));
        let minted = (is_new && record.tokens.is_some()).then(Instant::now);
        self.hold(Some(record), minted);
        saved.map(drop)
    }

    pub(super) async fn remove(&self, _: &Lock) -> Result<()> {
        let mut seen = self.seen.lock().await;
        self.visit("remove", |store, key| store.remove(key)).await?;
        *seen = None;
        self.hold(None, None);
        Ok(())
    }

    /// Changes the record, if there is one.
    pub(super) async fn amend(&self, change: impl FnOnce(&mut Record)) -> Result<()> {
        let lock = self.lock().await?;
        let Some(held) = self.reload().await? else { return Ok(()) };
        let mut record = held.record.clone();
        change(&mut record);
        self.save(&lock, record).await
    }

    pub(super) async fn lock(&self) -> Result<Lock> {
        let started = Instant::now();
        while started.elapsed() < LOCK_PATIENCE {
            match self.try_lock("").await? {
                Some(lock) => return Ok(lock),
                None => sleep(LOCK_POLL).await,
            }
        }
        let message =
            format!("another process has kept its credentials locked for {LOCK_PATIENCE:?}");
        Err(Error::new(ErrorKind::Unavailable, message).with_hint("look for one that is stopped"))
    }

    /// A login has a lock of its own, so that refreshes need not wait for a person.
    pub(super) async fn try_lock_login(&self) -> Result<Option<Lock>> {
        self.try_lock("-login").await
    }

    async fn try_lock(&self, suffix: &'static str) -> Result<Option<Lock>> {
        let taken = self.visit("lock", move |store, key| store.try_lock(&format!("{key}{suffix}")));
        Ok(match taken.await? {
            Some(guard) => guard.map(|guard| Lock { _guard: Some(Mutex::new(guard)) }),
            None => Some(Lock { _guard: None }),
        })
    }

    /// Puts a record in force without saving it.
    pub(super) fn hold(&self, record: Option<Record>, minted: Option<Instant>) {
        record.iter().flat_map(Record::secrets).for_each(|secret| self.secrets.add(secret));
        self.state.lock().held = record.map(|record| Arc::new(Held::new(record, minted)));
    }

    /// `None` if there is no store.
    async fn visit<T: Send + 'static>(
        &self,
        verb: &str,
        work: impl FnOnce(&dyn CredentialStore, &str) -> io::Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        let Some(store) = self.store.clone() else { return Ok(None) };
        let key = self.key.clone();
        let task = tokio::task::spawn_blocking(move || work(&*store, &key));
        let cause = match timeout(STORE_PATIENCE, task).await {
            Ok(Ok(Ok(value))) => return Ok(Some(value)),
            Ok(Ok(Err(error))) => error.to_string(),
            Ok(Err(_)) => "the store panicked".to_owned(),
            Err(_) => format!("the store did not answer within {STORE_PATIENCE:?}"),
        };
        Err(Error::new(
            ErrorKind::Unavailable,
            format!("could not {verb} its credentials: {cause}"),
        ))
    }
}
