//! Pid files. The process keeps its file locked, so a stale one is never taken for a live one.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

/// A process that was just killed may hold its lock a little longer.
const HANDOVER: Duration = Duration::from_secs(2);
/// Longer than containers get to stop.
const STOPPING: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_micros(500);

pub struct PidFile(PathBuf);

impl PidFile {
    pub fn daemon(dir: &Path) -> Self {
        Self(dir.join("pid"))
    }

    pub fn launcher(dir: &Path) -> Self {
        Self(dir.join("launcher.pid"))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn dir(&self) -> &Path {
        self.0.parent().expect("it was joined to one")
    }

    /// Holds the file for as long as the result lives.
    pub fn claim(&self, pid: u32) -> Result<File> {
        let file = File::options().create(true).write(true).truncate(false).open(&self.0);
        let mut file = file.with_context(|| format!("cannot write {}", self.0.display()))?;
        let holder =
            || self.holder().map_or("another process".to_owned(), |pid| format!("process {pid}"));
        ensure!(
            within(HANDOVER, || file.try_lock().is_ok()),
            "{} is in use by {}",
            self.dir().display(),
            holder()
        );
        file.set_len(0)?;
        file.write_all(format!("{pid}\n").as_bytes())?;
        Ok(file)
    }

    /// Ends the processes that hold these files, and waits for them.
    pub fn stop_all(files: impl Iterator<Item = Self>) {
        let files: Vec<Self> = files.collect();
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            for pid in files.iter().filter_map(Self::holder) {
                // It may just have ended, or someone may have stopped it.
                kill(pid, signal).and_then(|()| kill(pid, Signal::SIGCONT)).ok();
            }
            if within(STOPPING, || files.iter().all(|file| file.holder().is_none())) {
                return;
            }
        }
    }

    fn holder(&self) -> Option<Pid> {
        File::open(&self.0).ok()?.try_lock_shared().err()?;
        fs::read_to_string(&self.0)
            .ok()?
            .trim()
            .parse()
            .ok()
            .filter(|pid| *pid > 1)
            .map(Pid::from_raw)
    }
}

/// Whether `condition` comes to hold in time. A lock cannot be awaited with a time limit.
pub fn within(limit: Duration, condition: impl Fn() -> bool) -> bool {
    let started = Instant::now();
    while !condition() {
        if started.elapsed() > limit {
            return false;
        }
        thread::sleep(POLL.max(started.elapsed() / 10));
    }
    true
}
