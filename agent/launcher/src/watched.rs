//! What a running task's thread shares with the monitor: its usage, and why it was ended.

use std::{
    mem,
    sync::{Arc, Mutex},
    time::Duration,
};

use clew_proto::{
    ContainerId,
    v1::{Exit, Usage, exit::Cause},
};
use nix::{
    sys::resource::{UsageWho, getrusage},
    unistd::Pid,
};

use crate::{
    cgroup::Cgroup,
    group::{Group, Limits},
    mark::{self, Census},
    runner::Runner,
    wake::{Bell, lock, persist},
};

/// Allowed for the code of a program and its libraries, in a peak that no sample saw.
const CODE_BYTES: u64 = 16 << 20;

pub struct Watched {
    pub container: ContainerId,
    pub group: Group,
    pub limits: Limits,
    /// The first process, which only the task's thread may reap.
    pub leader: Pid,
    bell: Arc<Bell>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    usage: Usage,
    peak_cache_bytes: u64,
    verdict: Option<Exit>,
    disk_requested: bool,
    refused_a_fork: bool,
}

impl Watched {
    pub fn new(runner: &Runner, group: Group, leader: Pid) -> Self {
        let (container, bell) = (runner.container.id, runner.bell.clone());
        Self { container, group, limits: runner.limits, leader, bell, state: Mutex::default() }
    }

    /// Settles how the task will be reported, whatever its status. The first verdict stands.
    pub fn judge(&self, verdict: Exit) {
        lock(&self.state).verdict.get_or_insert(verdict);
    }

    pub fn condemn(&self, verdict: Exit) {
        self.judge(verdict);
        self.group.kill();
    }

    pub fn out_of_memory(&self) -> Exit {
        Exit { limit: Some(self.limits.memory_bytes), ..Exit::new(Cause::OutOfMemory, "") }
    }

    /// Takes in the figures that `sample` has. Counters and peaks never fall.
    pub fn note(&self, sample: Usage) {
        let mut state = lock(&self.state);
        state.peak_cache_bytes = state.peak_cache_bytes.max(sample.cache_bytes.unwrap_or(0));
        let old = state.usage;
        state.usage = Usage {
            memory_bytes: sample.memory_bytes.or(old.memory_bytes),
            peak_memory_bytes: old
                .peak_memory_bytes
                .max(sample.peak_memory_bytes)
                .max(sample.memory_bytes),
            cache_bytes: sample.cache_bytes.or(old.cache_bytes),
            cpu_micros: sample.cpu_micros.max(old.cpu_micros),
            read_bytes: sample.read_bytes.max(old.read_bytes),
            written_bytes: sample.written_bytes.max(old.written_bytes),
            disk_bytes: sample.disk_bytes.or(old.disk_bytes),
        };
    }

    pub fn note_disk(&self, disk_bytes: Option<u64>) {
        self.note(Usage { disk_bytes, ..Default::default() });
        let limit = self.limits.disk_bytes;
        if limit.is_some() && disk_bytes > limit {
            self.condemn(Exit { limit, ..Exit::new(Cause::OutOfDisk, "") });
        }
    }

    pub fn request_disk(&self) {
        lock(&self.state).disk_requested = true;
        self.bell.ring();
    }

    pub fn take_disk_request(&self) -> bool {
        mem::take(&mut lock(&self.state).disk_requested)
    }

    pub fn usage(&self) -> Usage {
        lock(&self.state).usage
    }

    pub fn is_alive(&self) -> bool {
        match &self.group {
            Group::Cgroup(cgroup) => cgroup.is_populated(),
            Group::Marked(mark) => Census::take().of(*mark).any(mark::is_alive),
        }
    }

    /// Once the first process is reaped: kills the rest, takes the last figures, removes the group.
    pub fn close(&self, rusage: &libc::rusage, lasted: bool) {
        self.note(from_rusage(rusage));
        match &self.group {
            Group::Marked(mark) => mark.clear(),
            // Most tasks leave nothing, and rusage has all there is to know of a brief one.
            Group::Cgroup(cgroup) if !cgroup.controlled && !lasted && cgroup.try_remove() => {}
            Group::Cgroup(cgroup) => {
                persist("a killed task to end", || !cgroup.is_populated() || !cgroup.kill());
                self.note(Usage { cpu_micros: cgroup.cpu_micros(), ..Default::default() });
                if cgroup.controlled {
                    self.read_controllers(cgroup, lasted);
                }
                cgroup.remove();
            }
        }
        if self.group.controllers().is_none() {
            self.judge_unseen_peak(rusage);
        }
    }

    /// The verdict, if there is one, and the final usage.
    pub fn conclusion(&self) -> (Option<Exit>, Usage) {
        let state = lock(&self.state);
        (state.verdict.clone(), Usage { memory_bytes: None, ..state.usage })
    }

    /// What may explain a task's own failure.
    pub fn hint(&self) -> String {
        match lock(&self.state).refused_a_fork {
            true => format!("it reached its limit of {} processes and threads", self.limits.pids),
            false => String::new(),
        }
    }

    fn read_controllers(&self, cgroup: &Cgroup, lasted: bool) {
        if lasted {
            // The memory that is left says nothing; the cache and the I/O do.
            self.note(Usage { memory_bytes: None, ..cgroup.usage() });
        }
        let [at_limit, kills] = cgroup.counters("memory.events", ["oom", "oom_kill"]);
        let killed = kills > Some(0);
        // The kernel's peak includes page cache. By the time it kills, it has reclaimed that.
        let cache = if killed { 0 } else { lock(&self.state).peak_cache_bytes };
        let peak_memory_bytes = cgroup.number("memory.peak").map(|peak| peak.saturating_sub(cache));
        self.note(Usage { peak_memory_bytes, ..Default::default() });
        lock(&self.state).refused_a_fork = cgroup.counters("pids.events", ["max"])[0] > Some(0);
        if killed && at_limit > Some(0) {
            self.judge(self.out_of_memory());
        } else if killed {
            self.judge(Exit::new(
                Cause::Preempted,
                "the node ran out of memory before the task did",
            ));
        }
    }

    /// Catches a process that passed the limit and ended between two samples.
    fn judge_unseen_peak(&self, rusage: &libc::rusage) {
        let peak = rusage.ru_maxrss as u64 * 1024;
        let faulted = rusage.ru_minflt as u64 * procfs::page_size();
        let state = lock(&self.state);
        let moved = [state.usage.read_bytes, state.usage.written_bytes].into_iter().flatten();
        let of_files = state.peak_cache_bytes + moved.sum::<u64>() + CODE_BYTES;
        drop(state);
        if anonymous_part(peak, faulted, of_files) <= self.limits.memory_bytes {
            return;
        }
        // A vfork child starts with its parent's peak.
        if getrusage(UsageWho::RUSAGE_SELF).is_ok_and(|ours| rusage.ru_maxrss > ours.max_rss()) {
            self.note(Usage { peak_memory_bytes: Some(peak.min(faulted)), ..Default::default() });
            self.judge(self.out_of_memory());
        }
    }
}

/// How much of the largest process's `peak` was surely its own memory, and not mapped files.
///
/// Anonymous pages come one to a fault, and files many. So a peak far above what was `faulted` in
/// is mostly files, and one far below is a sum over many processes. Neither proves anything.
fn anonymous_part(peak: u64, faulted: u64, of_files: u64) -> u64 {
    let telling = (peak / 2..=peak * 2).contains(&faulted);
    if telling { peak.saturating_sub(of_files).min(faulted) } else { 0 }
}

fn from_rusage(rusage: &libc::rusage) -> Usage {
    let span = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    Usage {
        cpu_micros: Some((span(rusage.ru_utime) + span(rusage.ru_stime)).as_micros() as u64),
        read_bytes: Some(rusage.ru_inblock as u64 * 512),
        written_bytes: Some(rusage.ru_oublock as u64 * 512),
        ..Default::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_peak_that_came_page_by_page_counts_as_memory() {
        assert_eq!(anonymous_part(202, 200, 16), 186);
        // A mapped file, 16 pages to a fault.
        assert_eq!(anonymous_part(4000, 250, 16), 0);
        // One process that maps a file, and thousands of small ones.
        assert_eq!(anonymous_part(200, 900, 16), 0);
    }
}
