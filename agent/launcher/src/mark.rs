//! Tracks processes where no cgroup can be made.
//!
//! Each task gets a number of its own as its soft RLIMIT_LOCKS, a limit that Linux has not
//! enforced since 2.4. The mark passes through fork, exec and setsid, takes one system call to
//! read, and outlives the launcher. We are the tasks' subreaper, so their orphans are ours to reap.

use std::{
    collections::BTreeSet,
    fs, process,
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
};

use nix::{
    errno::Errno,
    sys::resource::{RLIM_INFINITY, Resource, getrlimit},
    unistd::{Pid, geteuid},
};
use procfs::process::{LimitValue, Process};
use rustix::process::{Signal, WaitOptions, waitpid};

use crate::{
    error::{Context, Error, Result},
    group::signal,
    sys,
    wake::persist,
};

/// The node above bit 32, and a serial number below.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark(u64);

/// One node's marks.
pub struct Marks {
    node: u64,
    serial: AtomicU32,
}

/// The processes that have a mark, at one moment.
pub struct Census(BTreeSet<(Mark, Pid)>);

impl Marks {
    pub fn open(key: u64) -> Result<Self> {
        let (_, hard) = getrlimit(Resource::RLIMIT_LOCKS).cannot("read RLIMIT_LOCKS")?;
        if hard != RLIM_INFINITY {
            return Err(Error(
                "cannot track processes: that needs a cgroup, or no hard limit on file locks \
                 (`ulimit -Hx`)"
                    .into(),
            ));
        }
        // Far above any limit that a person would set, and below infinity.
        let marks = Self { node: key >> 34 | 1 << 30, serial: AtomicU32::new(0) };
        marks.sweep();
        Ok(marks)
    }

    pub fn next(&self) -> Mark {
        Mark(self.node << 32 | u64::from(self.serial.fetch_add(1, Ordering::Relaxed)))
    }

    pub fn sweep(&self) {
        clear(|mark| mark.0 >> 32 == self.node);
    }
}

impl Mark {
    pub fn rlimit(self) -> (u32, [u64; 2]) {
        (libc::RLIMIT_LOCKS as _, [self.0, RLIM_INFINITY])
    }

    pub fn is_on(self, pid: Pid) -> bool {
        Self::read(pid) == Some(self)
    }

    /// Kills and reaps all that have this mark. The task's first process must be reaped already.
    pub fn clear(self) {
        if may_have_orphans() {
            clear(|mark| mark == self);
        }
    }

    fn read(pid: Pid) -> Option<Self> {
        static IS_ROOT: LazyLock<bool> = LazyLock::new(|| geteuid().is_root());
        let limit = match sys::lock_limit(pid) {
            // Root runs other users' tasks, and may lack CAP_SYS_RESOURCE.
            Err(Errno::EPERM) if *IS_ROOT => {
                match Process::new(pid.as_raw()).ok()?.limits().ok()?.max_file_locks.soft_limit {
                    LimitValue::Value(limit) => limit,
                    LimitValue::Unlimited => RLIM_INFINITY,
                }
            }
            limit => limit.ok()?,
        };
        (limit != RLIM_INFINITY).then_some(Self(limit))
    }
}

impl Census {
    pub fn take() -> Self {
        let mut entries = None;
        // An empty census would pass for a task's end, so wait out a lack of descriptors.
        persist("/proc to be readable", || {
            entries = fs::read_dir("/proc").ok();
            entries.is_some()
        });
        let pids = entries
            .into_iter()
            .flatten()
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok().map(Pid::from_raw));
        Self(pids.filter_map(|pid| Some((Mark::read(pid)?, pid))).collect())
    }

    pub fn of(&self, mark: Mark) -> impl Iterator<Item = Pid> {
        let [first, last] = [0, i32::MAX].map(|pid| (mark, Pid::from_raw(pid)));
        self.0.range(first..=last).map(|&(_, pid)| pid)
    }
}

/// Spares most tasks a census, which costs a call for each process of the host. Whatever outlives
/// a task's first process descends from a child of our first thread, or of the task's own thread.
fn may_have_orphans() -> bool {
    let first = format!("/proc/self/task/{}/children", process::id());
    // A list may skip a child when another is reaped meanwhile, so any mark at all counts.
    let has_mark = |pid: &str| pid.parse().ok().map(Pid::from_raw).and_then(Mark::read).is_some();
    [&*first, "/proc/thread-self/children"].iter().any(|list| {
        fs::read_to_string(list).ok().is_none_or(|pids| pids.split_whitespace().any(has_mark))
    })
}

fn clear(doomed: impl Fn(Mark) -> bool) {
    persist("killed processes to end", || {
        let found = Census::take().0.into_iter().filter(|&(mark, _)| doomed(mark));
        let pids: Vec<_> = found.map(|(_, pid)| pid).collect();
        signal(pids.clone(), &[Signal::KILL], |pid| Mark::read(pid).is_some_and(&doomed));
        // One that we reap may have forked since the census, so that calls for another. Zombies
        // that are not ours are as gone as we can make them.
        pids.into_iter().filter(|&pid| is_alive(pid) | reap(pid)).count() == 0
    });
}

/// Reaps `pid` if it is a child of ours that has ended.
pub fn reap(pid: Pid) -> bool {
    let pid = rustix::process::Pid::from_raw(pid.as_raw());
    pid.is_some() && matches!(waitpid(pid, WaitOptions::NOHANG), Ok(Some(_)))
}

pub fn is_alive(pid: Pid) -> bool {
    let stat = Process::new(pid.as_raw()).and_then(|process| process.stat());
    // A process whose first thread has ended looks like a zombie.
    stat.is_ok_and(|stat| stat.state != 'Z' || stat.num_threads > 1)
}
