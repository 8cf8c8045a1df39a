//! Measures a task from procfs, where no controller does it for us.

use clew_proto::v1::Usage;
use nix::{time::ClockId, unistd::Pid};
use procfs::process::{Process, StatFlags, Status};

use crate::sys;

pub struct Measurement {
    pub usage: Usage,
    pub threads: u64,
}

/// The kernel wakes the parent of a vfork just before exec replaces the child's memory. Until then,
/// which on a busy node can be long, the child shows the parent's as its own.
pub fn is_still_starting(pid: Pid) -> bool {
    let stat = Process::new(pid.as_raw()).and_then(|process| process.stat());
    stat.is_ok_and(|stat| stat.flags & StatFlags::PF_FORKNOEXEC.bits() != 0)
}

/// The CPU time of those that still exist. It takes no file, and changes whenever one has run.
pub fn cpu_micros(pids: &[Pid]) -> u64 {
    let clocks = pids.iter().filter_map(|&pid| ClockId::pid_cpu_clock_id(pid).ok()?.now().ok());
    clocks.map(|time| std::time::Duration::from(time).as_micros() as u64).sum()
}

/// The kernel's counters are cheap, but count a shared page once for each process. If their sum is
/// above `exact_above`, the page tables are walked to count it once.
pub fn measure(pids: &[Pid], exact_above: u64) -> Measurement {
    let (mut statuses, mut moved) = (Vec::new(), None);
    for process in pids.iter().filter_map(|pid| Process::new(pid.as_raw()).ok()) {
        statuses.extend(status(&process));
        if let Ok(io) = process.io() {
            let (read, written) = moved.unwrap_or((0, 0));
            moved = Some((read + io.read_bytes, written + io.write_bytes));
        }
    }
    let mut memory = statuses.iter().map(counted).sum();
    if memory > exact_above && statuses.len() > 1 {
        let borrows =
            |it: &Status| sys::share_memory(Pid::from_raw(it.pid), Pid::from_raw(it.ppid));
        memory = statuses.iter().filter(|it| !borrows(it)).map(proportional).sum();
    }
    let usage = Usage {
        memory_bytes: (!statuses.is_empty()).then_some(memory),
        cache_bytes: statuses.iter().filter_map(|it| it.rssfile).max().map(|kib| kib << 10),
        read_bytes: moved.map(|(read, _)| read),
        written_bytes: moved.map(|(_, written)| written),
        ..Default::default()
    };
    Measurement { usage, threads: statuses.iter().map(|it| it.threads).sum() }
}

/// A process whose first thread has ended shows its memory only through the others.
fn status(process: &Process) -> Option<Status> {
    let first = process.status().ok()?;
    if first.rssanon.is_some() || first.threads == 1 {
        return Some(first);
    }
    process
        .tasks()
        .ok()?
        .filter_map(|task| task.ok()?.status().ok())
        .find(|it| it.rssanon.is_some())
}

/// Swapped pages count, or a task could outgrow its limit into swap.
fn counted(status: &Status) -> u64 {
    [status.rssanon, status.rssshmem, status.vmswap].into_iter().flatten().sum::<u64>() << 10
}

/// A process's share of the pages that it maps.
fn proportional(status: &Status) -> u64 {
    match Process::new(status.pid).and_then(|process| process.smaps_rollup()) {
        Ok(rollup) => {
            let fields = rollup.memory_map_rollup.iter().map(|all| &all.extension.map);
            let keys = ["Pss_Anon", "Pss_Shmem", "SwapPss"];
            fields.flat_map(|fields| keys.map(|key| fields.get(key))).flatten().sum()
        }
        // It has made itself unreadable, which must not make it weightless.
        Err(procfs::ProcError::PermissionDenied(_)) => counted(status),
        Err(_) => 0,
    }
}
