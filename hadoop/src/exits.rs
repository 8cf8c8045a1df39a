//! How a container ended, in YARN's terms.

use clew_proto::v1::{Exit, exit::Cause};

use crate::wire::{ContainerId, ContainerState, ContainerStatus};

/// Released, lost or expired.
const ABORTED: i32 = -100;
const DISKS_FAILED: i32 = -101;
const PREEMPTED: i32 = -102;
const OVER_MEMORY: i32 = -104;
const STOPPED_BY_MASTER: i32 = -105;
const NO_STATUS: i32 = -1000;

pub fn status(exit: &Exit) -> i32 {
    match exit.cause() {
        Cause::Exited | Cause::Signalled | Cause::TimedOut | Cause::OutOfDisk => exit.shell_code(),
        Cause::OutOfMemory => OVER_MEMORY,
        Cause::Preempted => PREEMPTED,
        Cause::NodeLost | Cause::Expired | Cause::NotStarted => ABORTED,
        Cause::Cancelled => STOPPED_BY_MASTER,
        // Frameworks blame the node for it, and not the app.
        Cause::LaunchFailed if exit.code == Exit::NODE_AT_FAULT => DISKS_FAILED,
        Cause::LaunchFailed | Cause::Unknown => NO_STATUS,
    }
}

pub fn diagnostics(exit: &Exit) -> String {
    if exit.succeeded() {
        return String::new();
    }
    let mut text = format!("The container {exit}.");
    if let (Cause::OutOfMemory, Some(limit)) = (exit.cause(), exit.limit) {
        // Spark finds the figures by this wording.
        let used = exit.peak_memory_bytes().unwrap_or(limit);
        text += &format!(" {} MB of {} MB physical memory used.", used >> 20, limit >> 20);
    }
    [text, exit.stderr_tail.clone()].join("\n").trim_end().to_owned()
}

pub fn completed(id: ContainerId, exit: &Exit) -> ContainerStatus {
    ContainerStatus {
        id: Some(id),
        state: ContainerState::Complete.into(),
        diagnostics: Some(diagnostics(exit)),
        exit_status: Some(status(exit)),
        size: None,
    }
}

/// An end of which only the status has outlasted a failover.
pub fn recalled(id: ContainerId, status: i32) -> ContainerStatus {
    let diagnostics = Some("The container ended before a failover; see `clew logs`.".into());
    ContainerStatus { exit_status: Some(status), diagnostics, ..released(id) }
}

pub fn released(id: ContainerId) -> ContainerStatus {
    let exit = Exit::new(Cause::Cancelled, "its master released it");
    ContainerStatus { exit_status: Some(ABORTED), ..completed(id, &exit) }
}
