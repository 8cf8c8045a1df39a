//! The processes of one task, and how this node keeps track of them.

use std::{path::Path, time::Duration};

use clew_proto::{
    Bytes, ContainerId,
    v1::{self, Grant, enforcement::Mode},
};
use nix::unistd::Pid;
use rustix::process::{PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::{
    cgroup::Cgroup,
    error::{Error, Result},
    mark::{Census, Mark, Marks},
    settings::{Enforcement, Settings},
    subtree::{Host, Subtree},
};

/// The most that pids.max accepts.
const PID_MAX: u64 = 1 << 22;

/// What each task of a container is held to.
#[derive(Clone, Copy)]
pub struct Limits {
    /// What the scheduler set aside.
    pub requested_bytes: u64,
    /// The hard limit, which is higher if the task may burst.
    pub memory_bytes: u64,
    pub cpu_millis: u64,
    pub pids: u64,
    pub io_bytes_per_second: Option<u64>,
    pub disk_bytes: Option<u64>,
    pub timeout: Option<Duration>,
}

impl Limits {
    pub fn new(grant: &Grant, asked: v1::Limits, settings: &Settings) -> Result<Self> {
        let resources = grant.resources.as_ref().filter(|resources| resources.memory_mib > 0);
        let resources = resources.ok_or_else(|| Error("the grant has no memory".into()))?;
        Ok(Self {
            requested_bytes: resources.memory_bytes(),
            memory_bytes: resources.memory_bytes().max(Bytes::mib(grant.burst_memory_mib).0),
            cpu_millis: if resources.cpu_millis == 0 { 1000 } else { resources.cpu_millis },
            pids: asked.pids.unwrap_or(PID_MAX).min(settings.max_pids).min(PID_MAX),
            io_bytes_per_second: asked.io_bytes_per_second,
            disk_bytes: asked.disk_bytes.or(settings.disk_limit.map(|size| size.0)),
            timeout: asked.timeout_ms.map(Duration::from_millis),
        })
    }
}

/// Makes a group for each task, in the best way that the host and the settings allow.
pub struct Tracker {
    means: Means,
    detail: String,
}

enum Means {
    Cgroups(Subtree),
    Marks(Marks),
}

impl Tracker {
    /// Also ends whatever an earlier tracker of the same `key` left.
    pub fn open(settings: &Settings, key: u64, work: &Path) -> Result<Self> {
        let host = Host::find(settings);
        let name = format!("clew-{key:016x}");
        host.iter().for_each(|host| host.sweep(&name));
        let controlled = match settings.enforcement {
            Enforcement::Monitor => Err(Error("containers.enforcement is \"monitor\"".into())),
            _ => host.clone().and_then(|host| host.controlled(&name, work)),
        };
        let why_not = match controlled {
            Ok(subtree) => {
                let detail = format!("a cgroup per task in {}", subtree.path.display());
                return Ok(Self { means: Means::Cgroups(subtree), detail });
            }
            Err(why) if settings.enforcement == Enforcement::Cgroup => {
                return Err(Error(format!(
                    "containers.enforcement is \"cgroup\", but {why}. Or set it to \"monitor\", \
                     which caps neither CPU nor I/O"
                )));
            }
            Err(why) => why,
        };
        let (means, how) = match host.and_then(|host| host.plain(&name)) {
            Ok(subtree) => (Means::Cgroups(subtree), "cgroups without controllers"),
            Err(_) => (Means::Marks(Marks::open(key)?), "a subreaper"),
        };
        Ok(Self { means, detail: format!("processes are tracked by {how}, because {why_not}") })
    }

    pub fn enforcement(&self) -> v1::Enforcement {
        let controlled = matches!(&self.means, Means::Cgroups(tree) if tree.is_controlled());
        let mode = if controlled { Mode::Cgroup } else { Mode::Monitor };
        v1::Enforcement { mode: mode.into(), detail: self.detail.clone() }
    }

    pub fn needs_subreaper(&self) -> bool {
        matches!(self.means, Means::Marks(_))
    }

    pub fn new_group(&self, container: ContainerId, limits: &Limits) -> Result<Group> {
        match &self.means {
            Means::Cgroups(subtree) => subtree.new_cgroup(container, limits).map(Group::Cgroup),
            Means::Marks(marks) => Ok(Group::Marked(marks.next())),
        }
    }

    /// Kills every task's processes, and leaves the host as we found it.
    pub fn close(&self) {
        match &self.means {
            Means::Cgroups(subtree) => subtree.close(),
            Means::Marks(marks) => marks.sweep(),
        }
    }
}

pub enum Group {
    Cgroup(Cgroup),
    Marked(Mark),
}

impl Group {
    /// Its cgroup, if the kernel enforces its limits.
    pub fn controllers(&self) -> Option<&Cgroup> {
        match self {
            Self::Cgroup(cgroup) if cgroup.controlled => Some(cgroup),
            Self::Cgroup(_) | Self::Marked(_) => None,
        }
    }

    pub fn signal(&self, signals: &[Signal]) {
        match self {
            Self::Cgroup(cgroup) => signal(cgroup.pids(), signals, |pid| cgroup.holds(pid)),
            Self::Marked(mark) => signal(Census::take().of(*mark), signals, |pid| mark.is_on(pid)),
        }
    }

    pub fn kill(&self) {
        match self {
            Self::Cgroup(cgroup) => _ = cgroup.kill(),
            Self::Marked(_) => self.signal(&[Signal::KILL]),
        }
    }

    /// For a group in which no program ran.
    pub fn remove(&self) {
        if let Self::Cgroup(cgroup) = self {
            cgroup.remove();
        }
    }
}

/// A number may have passed to a stranger since it was listed. So each process is first pinned
/// with a pidfd, then shown to `belong`, and only then signalled.
pub fn signal(
    pids: impl IntoIterator<Item = Pid>,
    signals: &[Signal],
    belong: impl Fn(Pid) -> bool,
) {
    for pid in pids {
        let pinned = rustix::process::Pid::from_raw(pid.as_raw())
            .and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        if let Some(pidfd) = pinned.filter(|_| belong(pid)) {
            // It fails if the process has ended, which is what we want of it.
            signals.iter().for_each(|&signal| _ = pidfd_send_signal(&pidfd, signal));
        }
    }
}
