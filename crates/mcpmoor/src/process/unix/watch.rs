//! Hears of a child's exit through a file descriptor, with no signal handler and without reaping it.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::process::Pid;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// How often to look where the system cannot tell us: Linux before 5.3, and some sandboxes.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct ExitWatch(Option<AsyncFd<OwnedFd>>);

impl ExitWatch {
    #[expect(unsafe_code, reason = "tokio has no safe way to watch a descriptor")]
    pub(super) fn new(child: Pid) -> Self {
        // SAFETY: an `OwnedFd` is one open descriptor for as long as it lives.
        let register = |fd| unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }.ok();
        Self(open(child).ok().and_then(register))
    }

    /// Waits until it is worth looking again. True if the system has reported the exit.
    pub(super) async fn fired(&self) -> bool {
        if let Some(fd) = &self.0
            && fd.readable().await.is_ok()
        {
            return true;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
        false
    }
}

#[cfg(target_os = "linux")]
fn open(child: Pid) -> io::Result<OwnedFd> {
    Ok(rustix::process::pidfd_open(child, rustix::process::PidfdFlags::empty())?)
}

#[cfg(target_os = "macos")]
#[expect(unsafe_code, reason = "kevent has no safe wrapper")]
fn open(child: Pid) -> io::Result<OwnedFd> {
    use rustix::event::kqueue::{Event, EventFilter, EventFlags, ProcessEvents, kevent, kqueue};

    let queue = kqueue()?;
    let exit = EventFilter::Proc { pid: child, flags: ProcessEvents::EXIT };
    let change = Event::new(exit, EventFlags::ADD, std::ptr::null_mut());
    let no_events: &mut [Event] = &mut [];
    // SAFETY: the call requires the descriptors in its events to stay open, and this one has none.
    unsafe { kevent(&queue, &[change], no_events, Some(Duration::ZERO)) }?;
    Ok(queue)
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn open(_: Pid) -> io::Result<OwnedFd> {
    Err(io::ErrorKind::Unsupported.into())
}
