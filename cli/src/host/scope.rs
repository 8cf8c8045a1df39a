//! Real limits for an ordinary user, from a scope that their own systemd delegates.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{self, Command},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clew_launcher::{Enforcement, Settings};
use nix::unistd::geteuid;

use crate::private::within;

/// Where systemd mounts cgroup v2, if it has the controllers.
const MOUNT: &str = "/sys/fs/cgroup";
const PATIENCE: Duration = Duration::from_secs(10);

/// Moves this process to a scope of its own, and points `settings` at it. Under cron or `su` the
/// user has no systemd; then nothing changes, and the launcher says what it lacks.
pub fn seek_delegation(settings: &mut Settings) {
    let wanted = settings.cgroup.is_none() && settings.enforcement != Enforcement::Monitor;
    if wanted && !geteuid().is_root() && Path::new(MOUNT).join("cgroup.controllers").exists() {
        let scope = enter().inspect_err(|error| tracing::info!("no delegated scope: {error:#}"));
        settings.cgroup = scope.ok();
    }
}

/// Not `systemd-run`, which would replace this process and so could not fail softly.
fn enter() -> Result<PathBuf> {
    let pid = process::id();
    let name = format!("clew-{pid}.scope");
    let call = format!(
        "--user --timeout={} call org.freedesktop.systemd1 /org/freedesktop/systemd1 \
         org.freedesktop.systemd1.Manager StartTransientUnit ssa(sv)a(sa(sv)) {name} fail \
         3 PIDs au 1 {pid} Delegate b true CollectMode s inactive-or-failed 0",
        PATIENCE.as_secs()
    );
    let answer =
        Command::new("busctl").args(call.split(' ')).output().context("cannot run busctl")?;
    ensure!(answer.status.success(), "{}", String::from_utf8_lossy(&answer.stderr).trim());

    // The answer says only that the move is queued.
    let scope = || {
        let cgroups = fs::read_to_string("/proc/self/cgroup").ok()?;
        let own = cgroups.lines().find_map(|line| line.strip_prefix("0::/"))?;
        Some(Path::new(MOUNT).join(own)).filter(|own| own.ends_with(&name))
    };
    within(PATIENCE, || scope().is_some());
    scope().with_context(|| format!("systemd did not move us to {name}"))
}
