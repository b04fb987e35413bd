//! A lazy server's tools on disk, so that they can be listed without starting it.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::context::HostContext;
use crate::config::ServerConfig;
use crate::redact::Secrets;
use crate::store;
use crate::wire::Json;
use crate::wire::model::{Listing, Pages, Tool};

const FORMAT_VERSION: u32 = 1;

/// More than any listing may be. A longer file is cut short, and so fails to parse.
const MAX_FILE_BYTES: u64 = 128 * 1024 * 1024;

/// The file is also a valid page of `tools/list`, and is read back as one.
#[derive(Serialize, Deserialize)]
struct CacheFile<Tools> {
    version: u32,
    /// Milliseconds since 1970, if the server gave its list a positive `ttlMs`.
    expires: Option<u64>,
    tools: Tools,
}

pub(crate) struct ToolCache {
    path: PathBuf,
}

impl ToolCache {
    /// The cache of a lazy entry.
    pub(crate) fn of(name: &str, entry: &ServerConfig, host: &HostContext) -> Option<Self> {
        let dirs = host.dirs.as_ref().filter(|_| entry.settings().lazy)?;
        let mut key = entry.fingerprint(&host.resolve_context);
        // Each entry has its own login, and two accounts may see different tools.
        if entry.may_log_in() {
            key = store::fingerprint([&key, name]);
        }
        Some(Self { path: dirs.cache.join("tools").join(format!("{key}.json")) })
    }

    pub(crate) fn remove(&self) {
        let _ = std::fs::remove_file(&self.path);
    }

    /// The tools, and for how much longer they hold. `None` if the file is of no use.
    pub(crate) fn load(&self, now: SystemTime) -> Option<(Listing<Tool>, Option<Duration>)> {
        let mut text = String::new();
        File::open(&self.path).ok()?.take(MAX_FILE_BYTES).read_to_string(&mut text).ok()?;
        let json = Json::checked(&text).ok()?;
        let CacheFile::<&RawValue> { version: FORMAT_VERSION, expires, .. } = json.parse().ok()?
        else {
            return None;
        };
        let left = match expires {
            Some(expires) => Some(Duration::from_millis(expires).checked_sub(since_epoch(now))?),
            None => None,
        };
        let mut pages = Pages::new(false);
        pages.add(&json).ok()?;
        Some((pages.finish(), left))
    }

    /// A server may quote its own credentials in a description; then nothing is kept.
    pub(crate) fn save(
        &self,
        tools: &Listing<Tool>,
        secrets: &Secrets,
        now: SystemTime,
    ) -> std::io::Result<()> {
        let ttl = tools.ttl().filter(|ttl| !ttl.is_zero());
        let expires = ttl.map(|ttl| since_epoch(now).saturating_add(ttl));
        let expires = expires.map(|at| at.as_millis().try_into().unwrap_or(u64::MAX));
        let text = serde_json::to_string(&CacheFile {
            version: FORMAT_VERSION,
            expires,
            tools: &**tools,
        })?;
        if secrets.occur_in(&text) {
            self.remove();
            return Err(std::io::Error::other("they quote a secret"));
        }
        store::replace(&self.path, text.as_bytes())
    }
}

fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}
