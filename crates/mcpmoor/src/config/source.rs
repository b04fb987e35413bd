//! Gets the text out of a file, whichever editor saved it, and never waits or grows without bound.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::tree::{Problem, Reading};

/// Some hosts keep their history beside their servers; a CA bundle is about 200 KiB.
const LARGEST_FILE: usize = 16 * 1024 * 1024;

/// The contents of a regular file. Opening a FIFO or reading a device could take for ever.
pub(crate) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let metadata = path.metadata()?;
    if metadata.is_dir() {
        return Err(io::Error::other("it is a directory"));
    }
    if !metadata.is_file() {
        return Err(not_regular());
    }
    read_bounded(open(path)?)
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
    source.take(LARGEST_FILE as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > LARGEST_FILE {
        return Err(io::Error::other(format!("it is larger than {} MiB", LARGEST_FILE >> 20)));
    }
    Ok(bytes)
}

/// Why a file could not be read, as the end of a sentence.
pub(super) fn why(error: &io::Error) -> String {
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

    pub(in crate::config) fn read(path: &Path, patience: Duration) -> io::Result<Vec<u8>> {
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

/// Decodes UTF-8, UTF-16 or UTF-32, with or without a byte-order mark, and [tidies](tidy) it.
pub(super) fn decode(bytes: &[u8]) -> Reading<String> {
    Encoding::of(bytes).decode(bytes).map(|text| tidy(&text))
}

#[derive(Clone, Copy)]
pub(super) enum Encoding {
    Utf8,
    Utf16Le,
    Utf16Be,
    Utf32Le,
    Utf32Be,
}

impl Encoding {
    pub(super) fn of(bytes: &[u8]) -> Self {
        // Without a mark the zeros tell, because a file starts with an ASCII character.
        match bytes {
            [0xff, 0xfe, 0, 0, ..] | [1..=255, 0, 0, 0, ..] => Self::Utf32Le,
            [0, 0, 0xfe, 0xff, ..] | [0, 0, 0, 1..=255, ..] => Self::Utf32Be,
            [0xff, 0xfe, ..] | [1..=255, 0, ..] => Self::Utf16Le,
            [0xfe, 0xff, ..] | [0, 1..=255, ..] => Self::Utf16Be,
            _ => Self::Utf8,
        }
    }

    pub(super) fn decode(self, bytes: &[u8]) -> Reading<String> {
        let text = match self {
            Self::Utf32Le => utf32(bytes, u32::from_le_bytes),
            Self::Utf32Be => utf32(bytes, u32::from_be_bytes),
            Self::Utf16Le => utf16(bytes, u16::from_le_bytes),
            Self::Utf16Be => utf16(bytes, u16::from_be_bytes),
            Self::Utf8 => str::from_utf8(bytes).map(str::to_owned).map_err(|error| {
                String::from_utf8_lossy(&bytes[..error.valid_up_to()]).into_owned()
            }),
        };
        text.map_err(|before| {
            Problem::new("the text is not valid UTF-8 or UTF-16", "save the file as UTF-8")
                .at(1 + before.matches('\n').count())
        })
    }

    pub(super) fn encode(self, text: &str) -> Vec<u8> {
        match self {
            Self::Utf8 => text.into(),
            Self::Utf16Le => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            Self::Utf16Be => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            Self::Utf32Le => text.chars().flat_map(|c| u32::from(c).to_le_bytes()).collect(),
            Self::Utf32Be => text.chars().flat_map(|c| u32::from(c).to_be_bytes()).collect(),
        }
    }
}

/// Drops a byte-order mark and the end-of-file marks of DOS, and makes each line end a line feed.
pub(super) fn tidy(text: &str) -> String {
    let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\0', '\u{1a}']);
    text.replace("\r\n", "\n").replace('\r', "\n")
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, String> {
    let (units, rest) = bytes.as_chunks();
    collect(char::decode_utf16(units.iter().copied().map(unit)).map(Result::ok), rest)
}

fn utf32(bytes: &[u8], unit: fn([u8; 4]) -> u32) -> Result<String, String> {
    let (units, rest) = bytes.as_chunks();
    collect(units.iter().copied().map(unit).map(char::from_u32), rest)
}

/// The text, or as an error the text before the fault.
fn collect(chars: impl Iterator<Item = Option<char>>, rest: &[u8]) -> Result<String, String> {
    let mut text = String::new();
    for char in chars {
        let Some(char) = char else { return Err(text) };
        text.push(char);
    }
    if rest.trim_ascii().is_empty() { Ok(text) } else { Err(text) }
}
