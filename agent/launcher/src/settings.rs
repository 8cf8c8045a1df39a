//! What an admin can set.

use std::{path::PathBuf, time::Duration};

use clew_config::Size;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

#[derive(Clone, Debug)]
pub struct Config {
    /// The node's directory. It has one launcher at a time, which the caller must see to.
    pub dir: PathBuf,
    pub settings: Settings,
}

/// The `[containers]` table of a node's config.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub enforcement: Enforcement,
    /// The directory of a cgroup that was delegated to the launcher.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cgroup: Option<PathBuf>,
    /// Never settle beside our own cgroup, as root otherwise may. Set under a service manager,
    /// which owns the rest of the tree.
    #[serde(skip)]
    pub confined: bool,
    /// From SIGTERM to SIGKILL.
    #[serde(with = "humantime_serde")]
    pub kill_grace: Duration,
    /// How much of each task's output is kept.
    pub log_cap: Size,
    /// Processes and threads of one task.
    pub max_pids: u64,
    /// The longest that a task goes unmeasured, and the time between usage reports.
    #[serde(with = "humantime_serde")]
    pub sample_interval: Duration,
    /// For the work directory of a task that names no limit of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk_limit: Option<Size>,
    /// With less memory available than this, tasks that burst are preempted. By default, a
    /// twentieth of the host's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_reserve: Option<Size>,
}

/// The mode to ask for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Enforcement {
    /// `Cgroup` where controllers can be had, else `Monitor`.
    #[default]
    Auto,
    /// Refuse to start without cgroup v2 controllers.
    Cgroup,
    Monitor,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            enforcement: Enforcement::Auto,
            cgroup: None,
            confined: false,
            kill_grace: Duration::from_secs(10),
            log_cap: Size::mib(64),
            max_pids: 4096,
            sample_interval: Duration::from_secs(1),
            disk_limit: None,
            memory_reserve: None,
        }
    }
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        let (tick, day) = (Duration::from_millis(10), Duration::from_secs(86_400));
        let rules = [
            (self.kill_grace <= day, "kill_grace must be at most 24h"),
            (self.log_cap >= Size(1 << 10), "log_cap must be at least 1K"),
            (self.max_pids > 0, "max_pids must be at least 1"),
            ((tick..=day).contains(&self.sample_interval), "sample_interval must be 10ms to 24h"),
            (self.disk_limit != Some(Size(0)), "disk_limit must be above 0, or left out"),
        ];
        let broken = rules.iter().find(|(holds, _)| !holds);
        broken.map_or(Ok(()), |(_, rule)| Err(Error(format!("containers.{rule}"))))
    }
}
