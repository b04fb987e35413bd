//! Reads `/dev/stdin` or the pipe of a `<(…)`, under a deadline.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::file;

/// Long enough for a command that fetches the text from a vault.
pub(crate) const READ_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) fn read(path: &Path, timeout: Duration) -> io::Result<Vec<u8>> {
    if path == Path::new("/dev/null") {
        return Ok(Vec::new());
    }
    let file = if path == Path::new("/dev/stdin") {
        // Node gives its children a socket for stdin, which Linux cannot open again by name.
        File::from(io::stdin().as_fd().try_clone_to_owned()?)
    } else {
        file::open(path)?
    };
    let kind = file.metadata()?.file_type();
    if !(kind.is_file() || kind.is_fifo() || kind.is_socket()) {
        return Err(io::Error::other("it is a terminal or device, not a file or pipe"));
    }
    file::read_bounded(TimedReader { file, timeout, started: Instant::now() })
}

struct TimedReader {
    file: File,
    timeout: Duration,
    started: Instant,
}

impl Read for TimedReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let late = || io::Error::other(format!("it did not end within {:?}", self.timeout));
        let left = self.timeout.checked_sub(self.started.elapsed()).ok_or_else(late)?;
        let left = Timespec::try_from(left).map_err(io::Error::other)?;
        if poll(&mut [PollFd::new(&self.file, PollFlags::IN)], Some(&left))? == 0 {
            return Err(late());
        }
        self.file.read(buffer)
    }
}
