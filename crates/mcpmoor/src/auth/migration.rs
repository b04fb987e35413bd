//! Moves a login that is stored under a URL alone to the entry that it belongs to.
//!
//! The first release stored every login in that way, and one to a bare URL still is. Such a login
//! does not say whose account it is, so it moves unasked only to an entry that was alone in using
//! it. Otherwise it stays until the user has an entry adopt it.
//!
//! A move holds the locks of both keys, so no refresh runs meanwhile. It is one rename where the
//! store can do that. Elsewhere it is three steps, and the entry finishes one that was cut off:
//!
//! ```text
//! mark the old value as this entry's  ->  save the new value  ->  remove the old value
//! ```

use std::io;

use super::issuer_pin::IssuerPin;
use super::record::{Claim, Record};
use super::store::CredentialStore;
use super::store_key::StoreKey;
use crate::error::Result;

pub(super) struct Migration {
    pub(super) server: String,
    pub(super) own_key: StoreKey,
    pub(super) url_key: StoreKey,
    /// Another entry of the same configuration has the same URL and client.
    pub(super) is_ambiguous: bool,
    pub(super) issuer_pin: Option<IssuerPin>,
}

/// Why an entry tries to take over the URL's login.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MoveReason {
    FirstUse,
    /// A login that may be this entry's must not outlast its logout.
    Logout,
    /// The user has said that it is this entry's.
    Adopt,
}

impl Migration {
    /// The caller must not hold the lock of `own_key`.
    pub(super) async fn on_first_use(&self) -> Result<()> {
        if self.run(MoveReason::FirstUse).await? {
            tracing::warn!(
                server = self.server,
                "took over the login that an earlier release stored for its URL; if that is \
                 another entry's account, log in again"
            );
        }
        Ok(())
    }

    /// The URL's login, if it is this entry's to take. It can be read where it cannot be moved.
    pub(super) async fn unmoved_login(&self) -> Result<Option<String>> {
        let login = self.url_login().await?;
        Ok(login.filter(|it| self.may_take(it, MoveReason::FirstUse)).map(|it| it.to_text()))
    }

    /// Whether the URL has a login that only the user can give to this entry.
    pub(super) async fn awaits_adoption(&self) -> bool {
        let login = self.url_login().await.ok().flatten();
        login.is_some_and(|it| it.tokens.is_some() && self.may_take(&it, MoveReason::Adopt))
    }

    /// Says whether the login has moved to `own_key`. It never replaces one that is there.
    pub(super) async fn run(&self, reason: MoveReason) -> Result<bool> {
        let Some(record) = self.url_login().await? else { return Ok(false) };
        if let Some(pin) = &self.issuer_pin {
            // If this fails, so does the next attempt to send a secret, which reports it.
            let _ = pin.get_or_set(&record.issuer).await;
        }
        if record.claim.is_some() && !self.may_take(&record, reason) {
            return Ok(false);
        }
        // Always in this order, so that two entries cannot wait for each other.
        let (own_lock, url_lock) = (self.own_key.lock().await?, self.url_key.lock().await?);
        let Some(record) = self.url_login().await? else { return Ok(false) };
        let has_own = self.own_key.load().await?.is_some();
        if !has_own && self.may_take(&record, reason) {
            let to = self.own_key.key.clone();
            let moved = self.url_key.with_store("move", move |store, from| {
                let _locks = (own_lock, url_lock);
                move_login(store, from, &to, record)
            });
            return moved.await.map(|_| true);
        }
        match &record.claim {
            Some(Claim::MovingTo(key)) if *key == self.own_key.key => {
                self.url_key.remove(&url_lock).await?
            }
            // Recorded, because a later run may see only one of the entries.
            None => {
                let undecided = Record { claim: Some(Claim::Undecided), ..record };
                self.url_key.save(&url_lock, undecided.to_text()).await?;
            }
            Some(Claim::MovingTo(_) | Claim::Undecided | Claim::BareUrl) => {}
        }
        Ok(false)
    }

    fn may_take(&self, record: &Record, reason: MoveReason) -> bool {
        match &record.claim {
            None => !self.is_ambiguous || reason != MoveReason::FirstUse,
            Some(Claim::Undecided) => reason != MoveReason::FirstUse,
            Some(Claim::BareUrl) => reason == MoveReason::Adopt,
            Some(Claim::MovingTo(key)) => *key == self.own_key.key,
        }
    }

    /// One that is damaged, or of a later version, is left alone.
    async fn url_login(&self) -> Result<Option<Record>> {
        Ok(self.url_key.load().await?.and_then(|text| Record::parse(&text).ok()?))
    }
}

fn move_login(store: &dyn CredentialStore, from: &str, to: &str, record: Record) -> io::Result<()> {
    match store.rename(from, to) {
        Err(error) if error.kind() == io::ErrorKind::Unsupported => {}
        renamed => return renamed,
    }
    let unmarked = Record { claim: None, ..record.clone() }.to_text();
    store
        .save(from, &Record { claim: Some(Claim::MovingTo(to.to_owned())), ..record }.to_text())?;
    store.save(to, &unmarked)?;
    store.remove(from)
}
