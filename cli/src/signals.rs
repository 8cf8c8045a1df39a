//! Requests to stop, as something to await.

use std::{
    ffi::c_int,
    io,
    os::unix::net,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use procfs::process::Process;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tokio::{io::AsyncReadExt, net::UnixStream};

use crate::Code;

/// SIGINT and SIGTERM, which no longer end the process once this is made.
pub struct Interrupts {
    pipe: UnixStream,
    latest: Arc<AtomicUsize>,
}

impl Interrupts {
    pub fn catch() -> io::Result<Self> {
        Self::of(&[SIGINT, SIGTERM])
    }

    /// For SIGHUP too, unless `nohup` has had it ignored.
    pub fn of_terminal() -> anyhow::Result<Self> {
        let ignored = Process::myself()?.status()?.sigign >> (SIGHUP - 1) & 1 == 1;
        Ok(if ignored { Self::catch() } else { Self::of(&[SIGINT, SIGTERM, SIGHUP]) }?)
    }

    /// For these signals instead.
    pub fn of(signals: &[c_int]) -> io::Result<Self> {
        let (ours, theirs) = net::UnixStream::pair()?;
        let latest = Arc::default();
        for &signal in signals {
            signal_hook::flag::register_usize(signal, Arc::clone(&latest), signal as usize)?;
            signal_hook::low_level::pipe::register(signal, theirs.try_clone()?)?;
        }
        ours.set_nonblocking(true)?;
        Ok(Self { pipe: UnixStream::from_std(ours)?, latest })
    }

    pub fn any_came(&self) -> bool {
        self.latest.load(Ordering::SeqCst) != 0
    }

    /// Waits for the next, and gives the code of a process that it had ended.
    pub async fn next(&mut self) -> Code {
        self.pipe.read_u8().await.expect("the signal handlers keep the other end open");
        128 + self.latest.load(Ordering::SeqCst) as Code
    }
}
