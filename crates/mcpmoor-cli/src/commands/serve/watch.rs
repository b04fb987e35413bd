//! Notices when a configuration file may have changed, without polling.
//!
//! Editors save by renaming a new file over the old one, so it is the directory that is watched.
//! A file may also be a link, or lie in a directory that does not exist yet.

use std::collections::BTreeSet;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use notify::{Event, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use crate::output;

/// One save is several events, and between them the file may be missing or half written.
const QUIET: Duration = Duration::from_millis(150);

/// A file that never comes to rest is read after this long all the same.
const LONGEST_UNREST: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub struct Watch {
    files: Vec<PathBuf>,
    stirred: Arc<Notify>,
    watcher: Option<RecommendedWatcher>,
}

impl Watch {
    pub fn new(mut files: Vec<PathBuf>) -> Self {
        // A pipe can be read only once, and so the whole configuration can.
        if files.iter().any(|file| file.metadata().is_ok_and(|it| !it.is_file())) {
            files.clear();
        }
        let mut watch = Self { files, stirred: Arc::default(), watcher: None };
        watch.renew();
        watch
    }

    pub async fn changed(&mut self) {
        self.stirred.notified().await;
        let began = Instant::now();
        while began.elapsed() < LONGEST_UNREST
            && timeout(QUIET, self.stirred.notified()).await.is_ok()
        {}
        // A link may lead elsewhere now, or a missing directory may be there.
        self.renew();
    }

    fn renew(&mut self) {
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
        let entries: BTreeSet<_> = self.files.iter().flat_map(|file| entries(file)).collect();
        let directories: BTreeSet<_> =
            entries.iter().filter_map(|it| it.parent()).map(Path::to_owned).collect();
        let stirred = Arc::clone(&self.stirred);
        let mut watcher = notify::recommended_watcher(move |event: notify::Result<Event>| {
            let is_ours = |path: &PathBuf| entries.iter().any(|entry| entry.starts_with(path));
            // Our own reading is an access, and must not lead to the next.
            let matters = |event: Event| {
                event.need_rescan() || (!event.kind.is_access() && event.paths.iter().any(is_ours))
            };
            if event.is_ok_and(matters) {
                stirred.notify_one();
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
