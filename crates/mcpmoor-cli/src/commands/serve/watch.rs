//! Notices when a configuration file may have changed, without polling.
//!
//! Editors save by renaming a new file over the old one, so it is the directory that is watched.
//! A file may also be a link, or lie in a directory that does not exist yet.
//!
//! Others remove or truncate the file first. So a file that looks half saved is applied only
//! after a grace period.

use std::collections::BTreeSet;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use mcpmoor_config::Snapshot;
use notify::{Event, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout, timeout_at};

use crate::blocking::blocking;
use crate::output;

/// One save is several events, and between them the file may be missing or half written.
const DEBOUNCE_INTERVAL: Duration = Duration::from_millis(150);

/// A file that keeps changing is read after this long anyway.
const DEBOUNCE_TIMEOUT: Duration = Duration::from_secs(2);

/// Long enough for a slow save or a checkout, and short enough for a user who did delete the file.
const PARTIAL_SAVE_GRACE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct ConfigWatcher {
    files: Vec<PathBuf>,
    /// The files as they were for the configuration that is in use.
    applied: Snapshot,
    changed: Arc<Notify>,
    watcher: Option<RecommendedWatcher>,
}

impl ConfigWatcher {
    /// Watches these files, and the lock beside each.
    pub fn new(mut files: Vec<PathBuf>) -> Self {
        // A pipe can be read only once, so a configuration that includes one is never reloaded.
        if files.iter().any(|file| file.metadata().is_ok_and(|it| !it.is_file())) {
            files.clear();
        }
        let applied = Snapshot::take(&files);
        let mut watch = Self { files, applied, changed: Arc::default(), watcher: None };
        watch.rewatch();
        watch
    }

    /// Waits for a completed change for which `load` returns a value.
    pub async fn next<T>(&mut self, load: impl AsyncFn() -> Option<T>) -> T {
        // The end of the grace period for a file that looks half saved.
        let mut deadline = None;
        loop {
            match deadline {
                Some(deadline) => _ = timeout_at(deadline, self.changed.notified()).await,
                None => self.changed.notified().await,
            }
            self.debounce().await;
            let before = self.snapshot().await;
            let Some(loaded) = load().await else {
                deadline = None;
                continue;
            };
            // The files changed during the load, and that write has already notified us again.
            if self.snapshot().await != before {
                continue;
            }
            match (before.unfinished(&self.applied), deadline) {
                (Some((file, why)), None) => {
                    let file = file.display();
                    output::warn(&format!(
                        "{file} {why}; the servers keep running, unless it stays so for {PARTIAL_SAVE_GRACE:?}"
                    ));
                    deadline = Some(Instant::now() + PARTIAL_SAVE_GRACE);
                }
                (Some(_), Some(deadline)) if Instant::now() < deadline => {}
                (Some(_), Some(_)) | (None, _) => {
                    self.applied = before;
                    return loaded;
                }
            }
        }
    }

    async fn snapshot(&self) -> Snapshot {
        let files = self.files.clone();
        blocking(move || Snapshot::take(&files)).await
    }

    async fn debounce(&mut self) {
        let began = Instant::now();
        while began.elapsed() < DEBOUNCE_TIMEOUT
            && timeout(DEBOUNCE_INTERVAL, self.changed.notified()).await.is_ok()
        {}
        // A link may lead elsewhere now, or a missing directory may be there.
        self.rewatch();
    }

    fn rewatch(&mut self) {
        if self.files.is_empty() {
            return;
        }
        match self.watcher() {
            Ok(watcher) => self.watcher = Some(watcher),
            Err(error) => {
                output::warn(&format!("changes to the configuration may go unnoticed: {error}"))
            }
        }
    }

    fn watcher(&self) -> notify::Result<RecommendedWatcher> {
        let entries: BTreeSet<_> = (self.files.iter())
            .flat_map(|file| entries(file).chain(entries(&file.with_file_name("mcpmoor.lock"))))
            .collect();
        let directories: BTreeSet<_> =
            entries.iter().filter_map(|it| it.parent()).map(Path::to_owned).collect();
        let changed = Arc::clone(&self.changed);
        let mut watcher = notify::recommended_watcher(move |event: notify::Result<Event>| {
            let is_ours = |path: &PathBuf| entries.iter().any(|entry| entry.starts_with(path));
            // Our own read causes an access event, which must not trigger another reload.
            let matters = |event: Event| {
                event.need_rescan() || (!event.kind.is_access() && event.paths.iter().any(is_ours))
            };
            if event.is_ok_and(matters) {
                changed.notify_one();
            }
        })?;
        for directory in directories {
            watcher.watch(&directory, RecursiveMode::NonRecursive)?;
        }
        Ok(watcher)
    }
}

/// The directory entries on which a file's contents depend: its own, or else that of the first
/// directory that is missing, and that of the file which it links to.
fn entries(file: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let own = path::absolute(file).ok().and_then(|file| {
        file.ancestors()
            .find_map(|it| Some(it.parent()?.canonicalize().ok()?.join(it.file_name()?)))
    });
    own.into_iter().chain(file.canonicalize().ok())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_file_that_stays_deleted_is_believed_after_the_grace() {
        let sandbox = mcpmoor_testkit::Sandbox::new();
        let file = sandbox.write("mcpmoor.json", "{}");
        let mut watch = ConfigWatcher::new(vec![file.clone()]);
        fs::remove_file(&file).unwrap();
        let deleted = Instant::now();
        assert!(!watch.next(async || Some(file.exists())).await);
        assert!(deleted.elapsed() >= PARTIAL_SAVE_GRACE);
    }
}
