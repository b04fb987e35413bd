//! How a process ended, in words.

use std::fmt;

/// The exit status of the process that we started.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ProcessExit {
    Status(i32),
    #[cfg(unix)]
    Signal(i32),
    /// Someone else collected the status, as happens in a host that ignores SIGCHLD.
    Unknown,
}

impl fmt::Display for ProcessExit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            // Windows reports a crash as an NTSTATUS, which people know in hexadecimal.
            Self::Status(status @ ..0) => write!(f, "exited with status {status:#010X}"),
            Self::Status(status) => write!(f, "exited with status {status}"),
            #[cfg(unix)]
            Self::Signal(number) => match signal_name(number) {
                Some(name) => write!(f, "was killed by {name}"),
                None => write!(f, "was killed by signal {number}"),
            },
            Self::Unknown => f.write_str("exited"),
        }
    }
}

#[cfg(unix)]
fn signal_name(number: i32) -> Option<&'static str> {
    use rustix::process::Signal;

    Some(match Signal::from_named_raw(number)? {
        Signal::ABORT => "SIGABRT",
        Signal::BUS => "SIGBUS",
        Signal::FPE => "SIGFPE",
        Signal::HUP => "SIGHUP",
        Signal::ILL => "SIGILL",
        Signal::INT => "SIGINT",
        Signal::KILL => "SIGKILL",
        Signal::PIPE => "SIGPIPE",
        Signal::QUIT => "SIGQUIT",
        Signal::SEGV => "SIGSEGV",
        Signal::SYS => "SIGSYS",
        Signal::TERM => "SIGTERM",
        Signal::TRAP => "SIGTRAP",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exit_reads_as_the_end_of_a_sentence() {
        assert_eq!(ProcessExit::Status(1).to_string(), "exited with status 1");
        assert_eq!(
            ProcessExit::Status(-1_073_741_819).to_string(),
            "exited with status 0xC0000005"
        );
        #[cfg(unix)]
        assert_eq!(ProcessExit::Signal(9).to_string(), "was killed by SIGKILL");
    }
}
