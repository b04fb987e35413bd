//! Gets the text out of a file, whichever editor saved it, and never waits or grows without bound.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};

use super::tree::{Problem, Reading};

/// Some hosts keep their history beside their servers; a CA bundle is about 200 KiB.
const MAX_FILE_BYTES: usize = 16 * 1024 * 1024;

/// What DOS programs pad the end of a file with.
const END_MARKS: [char; 2] = ['\0', '\u{1a}'];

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

pub fn read_if_present(path: &Path) -> Reading<Option<Vec<u8>>> {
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
    Problem::new(format!("cannot {verb} the file: {}", why(error)), fix)
}

/// Whether a path names something that the shell opened for us, as `/dev/stdin` and `<(…)` do.
pub(super) fn is_stream(path: &Path) -> bool {
    let names = ["/dev/stdin", "/dev/null", "/dev/fd", "/proc/self/fd"];
    cfg!(unix) && names.iter().any(|name| path.starts_with(name))
}

/// Like [`read`], but also takes a [stream](is_stream).
pub(super) fn read_file_or_stream(path: &Path) -> io::Result<Vec<u8>> {
    #[cfg(unix)]
    if is_stream(path) {
        return stream::read(path, stream::PATIENCE);
    }
    read(path)
}

fn open(path: &Path) -> io::Result<File> {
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

fn read_bounded(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20)));
    }
    Ok(bytes)
}

/// Why a file could not be read, as the end of a sentence.
pub fn why(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::NotFound => "it does not exist".to_owned(),
        io::ErrorKind::PermissionDenied => "permission denied".to_owned(),
        _ => error.to_string(),
    }
}

#[cfg(unix)]
pub(super) mod stream {
    use std::fs::File;
    use std::io::{self, Read};
    use std::os::fd::AsFd;
    use std::os::unix::fs::FileTypeExt;
    use std::path::Path;
    use std::time::{Duration, Instant};

    use rustix::event::{PollFd, PollFlags, Timespec, poll};

    /// Long enough for a command that fetches the text from a vault.
    pub(super) const PATIENCE: Duration = Duration::from_secs(10);

    pub(crate) fn read(path: &Path, patience: Duration) -> io::Result<Vec<u8>> {
        if path == Path::new("/dev/null") {
            return Ok(Vec::new());
        }
        let file = if path == Path::new("/dev/stdin") {
            // Node gives its children a socket for stdin, which Linux cannot open again by name.
            File::from(io::stdin().as_fd().try_clone_to_owned()?)
        } else {
            super::open(path)?
        };
        let kind = file.metadata()?.file_type();
        if !(kind.is_file() || kind.is_fifo() || kind.is_socket()) {
            return Err(io::Error::other("it is a terminal or device, not a file or pipe"));
        }
        super::read_bounded(Timed { file, patience, started: Instant::now() })
    }

    struct Timed {
        file: File,
        patience: Duration,
        started: Instant,
    }

    impl Read for Timed {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            let late = || io::Error::other(format!("it did not end within {:?}", self.patience));
            let left = self.patience.checked_sub(self.started.elapsed()).ok_or_else(late)?;
            let left = Timespec::try_from(left).map_err(io::Error::other)?;
            if poll(&mut [PollFd::new(&self.file, PollFlags::IN)], Some(&left))? == 0 {
                return Err(late());
            }
            self.file.read(buffer)
        }
    }
}

/// The [tidy] text of a file.
pub fn decode(bytes: &[u8]) -> Reading<String> {
    decode_exactly(bytes).map(|(text, _)| tidy(&text))
}

/// The text without its byte-order mark, and its encoding: what the mark says, or else UTF-8.
pub fn decode_exactly(bytes: &[u8]) -> Reading<(Cow<'_, str>, &'static Encoding)> {
    let (text, encoding, is_malformed) = UTF_8.decode(bytes);
    let (fault, cause) = if is_malformed {
        (text.find('\u{fffd}'), format!("the text is not valid {}", encoding.name()))
    } else if let Some(nul) = text.trim_end_matches(END_MARKS).find('\0') {
        let cause =
            "the text has a NUL character, as UTF-32 does, or UTF-16 with no byte-order mark";
        (Some(nul), cause.to_owned())
    } else {
        return Ok((text, encoding));
    };
    let line = 1 + text[..fault.unwrap_or_default()].matches('\n').count();
    Err(Problem::new(cause, "save the file as UTF-8").at(line))
}

/// Drops a byte-order mark and the end-of-file marks of DOS, and makes each line end a line feed.
pub fn tidy(text: &str) -> String {
    let text = text.trim_start_matches('\u{feff}').trim_end_matches(END_MARKS);
    text.replace("\r\n", "\n").replace('\r', "\n")
}
