//! One log file per server, which never grows past two generations.
//!
//! The file is opened for each write. An idle server then holds no handle, and several hosts can
//! share a log and rotate it under each other.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use super::lookup::Program;
use crate::redact::{self, Secrets};
use crate::store::{self, Dirs};

/// Named in every header line.
const FORMAT: u32 = 1;

/// Days of ordinary logging; with the generation before it, 100 noisy servers fill 400 MiB at most.
const ROTATE_AT_BYTES: u64 = 2 * 1024 * 1024;

/// Leaves room for the rest of a path under Windows' limit of 260 characters.
const LONGEST_STEM: usize = 48;

/// The log of a server with any name. The generation before it has `.1` added.
pub(crate) fn log_path(dirs: &Dirs, server: &str) -> PathBuf {
    dirs.data.join("logs").join(file_stem(server) + ".log")
}

/// A plain name stands for itself. Any other gets a digest, so that no two share a file even where
/// case is ignored, and gives up all but its first word, since a command line may hold a secret.
fn file_stem(server: &str) -> String {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '_';
    let device = matches!(
        server.trim_end_matches(|c: char| c.is_ascii_digit()),
        "con" | "prn" | "aux" | "nul" | "com" | "lpt"
    );
    if (1..=LONGEST_STEM).contains(&server.len()) && server.chars().all(plain) && !device {
        return server.to_owned();
    }
    let word = server.split([' ', '=']).next().unwrap_or_default().to_ascii_lowercase();
    let word: String =
        word.chars().map(|c| if plain(c) { c } else { '_' }).take(LONGEST_STEM).collect();
    format!("{word}+{}", &store::fingerprint([server])[..12])
}

pub(super) struct Log {
    path: PathBuf,
    /// A log that cannot be written is worth one warning, and never a failure.
    warned: bool,
}

impl Log {
    /// Writes the line that opens one run's output.
    pub(super) fn begin(dirs: &Dirs, server: &str, program: &Program, secrets: &Secrets) -> Self {
        let mut log = Self { path: log_path(dirs, server), warned: false };
        let now = humantime::format_rfc3339_seconds(SystemTime::now());
        let command = command_line(program, secrets);
        log.append(&format!("--- {now} starting {command} (mcpmoor log format {FORMAT})\n"));
        log
    }

    /// Adds text that is already redacted.
    pub(super) fn append(&mut self, text: &str) {
        if let Err(error) = self.write(text)
            && !std::mem::replace(&mut self.warned, true)
        {
            tracing::warn!("cannot write the log {}: {error}", self.path.display());
        }
    }

    fn write(&self, text: &str) -> io::Result<()> {
        let mut file = self.open()?;
        if file.metadata()?.len() >= ROTATE_AT_BYTES {
            // Of two hosts that both find it full, the second must not rotate the new one away.
            let ours = !matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock));
            if ours && fs::metadata(&self.path).is_ok_and(|now| now.len() >= ROTATE_AT_BYTES) {
                fs::rename(&self.path, self.path.with_added_extension("1"))?;
            }
            file = self.open()?;
        }
        file.write_all(text.as_bytes())
    }

    fn open(&self) -> io::Result<File> {
        let mut options = OpenOptions::new();
        options.create(true).append(true).read(true);
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        options.open(&self.path).or_else(|error| {
            store::create_private_dir(self.path.parent().ok_or(error)?)?;
            options.open(&self.path)
        })
    }
}

/// On one line, and without the value that follows a flag such as `--token`.
fn command_line(program: &Program, secrets: &Secrets) -> String {
    let mut words = vec![program.path.to_string_lossy().into_owned()];
    let mut hide = false;
    for arg in &program.args {
        words.push(if hide { redact::MASK.into() } else { arg.clone() });
        hide = arg.starts_with('-') && !arg.contains('=') && redact::is_secret_name(arg);
    }
    secrets.excerpt(&words.join(" "), 1000)
}
