//! Records running servers on disk, in case the host and its guardian are both killed.
//!
//! Each server has one small file in the directory `ledger`, so hosts need no lock and damage loses
//! one record. A record is acted on only with proof that its host is dead and that the process
//! group is the very one that was recorded.

use std::collections::HashMap;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::process::{Pid, geteuid, getpgrp, getpid, test_kill_process, test_kill_process_group};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::group::{Group, GroupOwner};
use super::proc_table::{self, EnvMarker, PidScope};
use crate::process::lookup::{entries, file_name};
use crate::store::{self, Dirs, UPGRADE};

const FORMAT: u64 = 1;

/// A record from another container, which we cannot check, is removed at this age.
const MAX_FOREIGN_RECORD_AGE: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// How long a scan that found no orphan is reused, so that a fleet's start does not read the
/// directory for each server. It is shorter than the delay before a failed start is retried.
const CLEAN_SCAN_TTL: Duration = Duration::from_millis(50);

/// The directory that was last found without orphans, and when.
static LAST_CLEAN_SCAN: Mutex<Option<(PathBuf, Instant)>> = Mutex::new(None);

#[derive(Serialize, Deserialize)]
struct PidRecord {
    version: u64,
    #[serde(rename = "realm")]
    scope: PidScope,
    owner: ProcessId,
    leader: ProcessId,
    /// The inodes of the server's three pipes, by which its group is known once the leader is gone.
    pipes: Vec<u64>,
    mark: Option<EnvMarker>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct ProcessId {
    pid: u32,
    started: u64,
}

impl ProcessId {
    fn of(pid: Pid) -> Option<Self> {
        Some(Self {
            pid: pid.as_raw_pid().unsigned_abs(),
            started: proc_table::inspect(pid)?.started,
        })
    }

    fn pid(self) -> Option<Pid> {
        Pid::from_raw(self.pid.try_into().ok()?)
    }

    fn is_provably_dead(self) -> bool {
        self.pid().is_some_and(|pid| match proc_table::inspect(pid) {
            Some(seen) => seen.started != self.started || !seen.alive,
            None => test_kill_process(pid) == Err(Errno::SRCH),
        })
    }
}

fn directory(dirs: &Dirs) -> PathBuf {
    dirs.data.join("ledger")
}

/// Records a child of ours, and returns the file. Failing to write it is only a warning.
pub(super) fn record(
    dirs: &Dirs,
    leader: Pid,
    pipes: [BorrowedFd<'_>; 3],
    mark: Option<EnvMarker>,
) -> Option<PathBuf> {
    let record = PidRecord {
        version: FORMAT,
        scope: proc_table::scope()?.clone(),
        owner: ProcessId::of(getpid())?,
        leader: ProcessId::of(leader)?,
        pipes: pipes.iter().filter_map(|pipe| Some(rustix::fs::fstat(pipe).ok()?.st_ino)).collect(),
        mark,
    };
    let directory = directory(dirs);
    write(&directory, &record)
        .inspect_err(|error| tracing::warn!("cannot write in {}: {error}", directory.display()))
        .ok()
}

/// Not synced to disk: no process outlives a power cut.
fn write(directory: &Path, record: &PidRecord) -> io::Result<PathBuf> {
    let PidRecord { owner, leader, .. } = record;
    let path = directory.join(format!("{}-{}-{}.json", owner.pid, owner.started, leader.pid));
    let open =
        || OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&path);
    let mut file =
        open().or_else(|_| store::create_private_dir(directory).and_then(|()| open()))?;
    file.write_all(&serde_json::to_vec(record)?)?;
    Ok(path)
}

/// The groups that dead hosts left behind. Records that can never be of use are removed.
pub(super) fn orphans(dirs: &Dirs) -> Vec<Group> {
    let (directory, now) = (directory(dirs), Instant::now());
    let is_recent =
        |(clean, at): &(PathBuf, Instant)| *clean == directory && now < *at + CLEAN_SCAN_TTL;
    if LAST_CLEAN_SCAN.lock().as_ref().is_some_and(is_recent) {
        return Vec::new();
    }
    let mut dead = HashMap::new();
    let mut files = entries(&directory);
    // The name gives the host, so a living host's files, perhaps half-written, are never opened.
    files.retain(|path| {
        owner_in_name(path)
            .is_none_or(|owner| *dead.entry(owner).or_insert_with(|| owner.is_provably_dead()))
    });
    *LAST_CLEAN_SCAN.lock() = files.is_empty().then_some((directory, now));
    files.into_iter().filter_map(read_orphan).collect()
}

fn owner_in_name(path: &Path) -> Option<ProcessId> {
    let mut parts = file_name(path).split('-');
    Some(ProcessId { pid: parts.next()?.parse().ok()?, started: parts.next()?.parse().ok()? })
}

fn read_orphan(path: PathBuf) -> Option<Group> {
    let scope = proc_table::scope()?;
    // Under `sudo`, a user's file must not tell root what to kill.
    let ours = |file: &fs::Metadata| file.is_file() && file.uid() == geteuid().as_raw();
    let file = fs::symlink_metadata(&path).ok().filter(ours)?;
    let json: Value = serde_json::from_slice(&fs::read(&path).ok()?).unwrap_or_default();
    if let Some(version) = json["version"].as_u64().filter(|&version| version > FORMAT) {
        let (file, format) = (path.display(), store::newer_format(version, FORMAT));
        tracing::warn!("{file} has {format}: {UPGRADE} to stop the server that it records");
        return None;
    }
    let record = PidRecord::deserialize(json).ok().filter(|record| record.scope.boot == scope.boot);
    if record.as_ref().is_some_and(|record| record.scope != *scope) {
        if file.modified().ok()?.elapsed().ok()? > MAX_FOREIGN_RECORD_AGE {
            let _ = fs::remove_file(path);
        }
        return None;
    }
    // To signal group 1 is to signal every process.
    let id = record.as_ref().and_then(|record| record.leader.pid());
    let id = id.filter(|&id| !id.is_init() && id != getpgrp());
    let (Some(record), Some(id)) = (record, id) else {
        let _ = fs::remove_file(path);
        return None;
    };
    record.owner.is_provably_dead().then(|| {
        let (started, proven) = (record.leader.started, is_same_group(id, &record));
        Group::new(id, GroupOwner::DeadHost { started, proven }, record.mark, Some(path))
    })
}

/// False as well for a group that we may not signal, which every start would wait for in vain.
fn is_same_group(id: Pid, record: &PidRecord) -> bool {
    let holds_pipe = |pid| proc_table::holds_pipe(pid, &record.pipes);
    test_kill_process_group(id).is_ok()
        && match proc_table::inspect(id) {
            Some(leader) => leader.started == record.leader.started,
            None => proc_table::members(id).into_iter().flatten().any(holds_pipe),
        }
}
