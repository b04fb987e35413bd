//! Reads a file, with a limit on its size and without ever blocking on a pipe or device.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::problem::{ConfigResult, Problem};

/// Some hosts keep their history beside their servers; a CA bundle is about 200 KiB.
const MAX_FILE_BYTES: usize = 16 * 1024 * 1024;

/// The contents of a regular file. Opening a FIFO or reading a device could take for ever.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let metadata = path.metadata()?;
    if metadata.is_dir() {
        return Err(io::Error::other("it is a directory"));
    }
    if !metadata.is_file() {
        return Err(not_regular());
    }
    read_bounded(open(path)?)
}

pub fn read_if_present(path: &Path) -> ConfigResult<Option<Vec<u8>>> {
    match read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some).map_err(|error| cannot("read", &error)),
    }
}

pub fn cannot(verb: &str, error: &io::Error) -> Problem {
    let fix = match error.kind() {
        io::ErrorKind::TimedOut => "wait for the other mcpmoor command to end, and try again",
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "make room on the disk",
        _ => "check the path, and the permissions of the file and its directory",
    };
    Problem::new(format!("cannot {verb} the file: {}", describe(error)), fix)
}

pub(crate) fn open(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    // The path may have become a FIFO since we looked at it.
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(
        &mut options,
        rustix::fs::OFlags::NONBLOCK.bits().cast_signed(),
    );
    options.read(true).open(path)
}

fn not_regular() -> io::Error {
    io::Error::other("it is a pipe, socket or device, not a regular file")
}

pub(crate) fn read_bounded(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20)));
    }
    Ok(bytes)
}

/// Why a file could not be read, as the end of a sentence.
pub fn describe(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::NotFound => "it does not exist".to_owned(),
        io::ErrorKind::PermissionDenied => "permission denied".to_owned(),
        _ => error.to_string(),
    }
}
