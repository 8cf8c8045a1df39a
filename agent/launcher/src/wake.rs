//! How our threads sleep, and wake each other.

use std::{
    os::fd::{AsFd, BorrowedFd},
    sync::{Mutex, MutexGuard},
    thread,
    time::{Duration, Instant},
};

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, ppoll},
    sys::eventfd::{EfdFlags, EventFd},
};

use crate::error::{Context, Result};

/// Stays readable from when it is rung until it is cleared.
pub struct Bell(EventFd);

impl Bell {
    pub fn new() -> Result<Self> {
        let flags = EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK;
        EventFd::from_flags(flags).map(Self).cannot("make an eventfd")
    }

    pub fn ring(&self) {
        self.0.write(1).expect("an eventfd takes 2^64 rings");
    }

    pub fn clear(&self) {
        // It fails only if it is clear already.
        let _ = self.0.read();
    }

    pub fn wait(&self) {
        poll([readable(self)], None);
        self.clear();
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub fn readable(fd: &impl AsFd) -> PollFd<'_> {
    readable_if(true, fd)
}

pub fn readable_if(wanted: bool, fd: &impl AsFd) -> PollFd<'_> {
    PollFd::new(fd.as_fd(), if wanted { PollFlags::POLLIN } else { PollFlags::empty() })
}

/// Sleeps until a descriptor is ready, the deadline passes or a signal comes. Says which are ready.
pub fn poll<const N: usize>(mut fds: [PollFd<'_>; N], deadline: Option<Instant>) -> [bool; N] {
    let timeout = deadline.map(|at| at.saturating_duration_since(Instant::now()).into());
    if let Err(errno) = ppoll(&mut fds, timeout, None) {
        assert_eq!(errno, Errno::EINTR, "the arguments of poll are valid");
    }
    fds.map(|fd| fd.any().unwrap_or(true))
}

/// Tries until `done`, with growing pauses. For killed processes, which mostly go at once.
pub fn persist(what: &str, mut done: impl FnMut() -> bool) {
    const PATIENCE: Duration = Duration::from_secs(30);
    let (mut pause, mut waited) = (Duration::from_micros(100), Duration::ZERO);
    while !done() {
        thread::sleep(pause);
        if waited < PATIENCE && waited + pause >= PATIENCE {
            tracing::warn!("still waiting for {what}; look for processes stuck in state D");
        }
        waited += pause;
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no thread panics")
}
