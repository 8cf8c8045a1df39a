//! The thread that measures running tasks, and kills for the limits that the kernel does not hold.
//!
//! A task that has used no CPU since its last sample cannot have grown, and costs one read. Any
//! other is sampled before it could fill what is left of its memory.

use std::{
    cell::LazyCell,
    sync::{
        Arc, Weak,
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use clew_proto::{
    Bytes,
    v1::{Exit, Usage, exit::Cause},
};
use nix::unistd::Pid;
use procfs::{Current, Meminfo};

use crate::{
    error::{Context, Result},
    group::Group,
    mark::{self, Census},
    outbox::Outbox,
    processes,
    settings::Settings,
    watched::Watched,
};

/// The shortest time between samples.
pub const TICK: Duration = Duration::from_millis(10);
/// After a costly measurement, the next waits this many times as long as it took.
pub const DUTY: u32 = 10;
/// The time between looks at a quiet task, while there are few tasks.
const GLANCE: Duration = Duration::from_millis(100);
/// With many tasks, each adds this much to that time, so that the total cost stays the same.
const GLANCE_PER_TASK: Duration = Duration::from_millis(1);
/// About as fast as a process can take new memory, in bytes a second.
const GROWTH: f64 = 4e9;

/// How long a preempted task may take to give its memory back, before the next is chosen.
const RELIEF: Duration = Duration::from_secs(10);

pub struct Monitor(Sender<Weak<Watched>>);

struct Sampler {
    settings: Settings,
    outbox: Arc<Outbox>,
    /// Holds at most one task for each container, besides those that have just ended.
    watches: Vec<Watch>,
    origin: Instant,
    /// When the node's memory may next be checked.
    relieve_at: Instant,
    /// The task last preempted, and when.
    victim: (Weak<Watched>, Instant),
}

struct Watch {
    task: Weak<Watched>,
    since: Instant,
    due: Instant,
    cpu_micros: Option<u64>,
    /// When the work directory may next be measured, and whether it needs to be.
    disk_due: Instant,
    disk_stale: bool,
    report_due: Instant,
    reported: Usage,
}

impl Monitor {
    pub fn start(settings: Settings, outbox: Arc<Outbox>) -> Result<Self> {
        let (sender, receiver) = mpsc::channel();
        let now = Instant::now();
        let (watches, victim) = (Vec::new(), (Weak::new(), now));
        let sampler = Sampler { settings, outbox, watches, origin: now, relieve_at: now, victim };
        let thread = thread::Builder::new().name("monitor".into());
        thread.spawn(move || sampler.run(&receiver)).cannot("start the monitor")?;
        Ok(Self(sender))
    }

    /// Until the task is dropped.
    pub fn watch(&self, task: &Arc<Watched>) {
        self.0.send(Arc::downgrade(task)).expect("the monitor runs as long as it has a sender");
    }
}

impl Sampler {
    fn run(mut self, arrivals: &Receiver<Weak<Watched>>) {
        loop {
            let arrival = match self.watches.iter().map(|watch| watch.due).min() {
                Some(due) => arrivals.recv_timeout(due.saturating_duration_since(Instant::now())),
                None => arrivals.recv().map_err(Into::into),
            };
            if arrival.as_ref().is_err_and(|error| *error == RecvTimeoutError::Disconnected) {
                return;
            }
            let now = Instant::now();
            let arrived = arrival.into_iter().chain(arrivals.try_iter());
            self.watches.extend(arrived.map(|task| Watch::new(task, now)));
            self.sample_those_due(now);
            if now >= self.relieve_at {
                self.relieve_at = now + GLANCE;
                self.relieve_pressure();
            }
        }
    }

    fn sample_those_due(&mut self, now: Instant) {
        let interval = self.settings.sample_interval;
        let glance = (GLANCE_PER_TASK * self.watches.len() as u32).max(GLANCE).min(interval);
        // Quiet tasks all fall due together, so that one waking serves them.
        let together = |period: Duration| {
            let into_period = (now - self.origin).as_nanos() % period.as_nanos();
            now + period - Duration::from_nanos(into_period as u64)
        };
        let census: LazyCell<Census> = LazyCell::new(Census::take);
        self.watches.retain_mut(|watch| {
            let Some(task) = watch.task.upgrade() else { return false };
            if watch.due <= now {
                let began = Instant::now();
                let busy = watch.sample(&task, &census);
                watch.due = match busy.then(|| watch.safe_time(&task, now)) {
                    Some(safe) => {
                        now + safe.min(glance).max(TICK).max(began.elapsed() * DUTY).min(interval)
                    }
                    None => together(glance),
                };
                watch.disk_stale |= busy;
                if watch.disk_stale && watch.disk_due <= now {
                    let limited = task.limits.disk_bytes.is_some();
                    watch.disk_due = now + if limited { glance } else { interval };
                    watch.disk_stale = false;
                    task.request_disk();
                }
                if watch.report_due <= now && task.usage() != watch.reported {
                    (watch.reported, watch.report_due) = (task.usage(), together(interval));
                    self.outbox.post_usage(task.container, watch.reported);
                }
            }
            true
        });
    }

    /// If the node is short of memory, preempts the task that is furthest over its request.
    fn relieve_pressure(&mut self) {
        // A dying task looks small before its memory is free, which must not cost a second one.
        if self.victim.0.strong_count() > 0 && self.victim.1.elapsed() < RELIEF {
            return;
        }
        let tasks = self.watches.iter().filter_map(|watch| watch.task.upgrade());
        let elastic = tasks.filter(|task| task.limits.memory_bytes > task.limits.requested_bytes);
        let excess = |task: Arc<Watched>| {
            let over = task.usage().memory_bytes?.checked_sub(task.limits.requested_bytes + 1)?;
            Some((over, task))
        };
        let Some((over, task)) = elastic.filter_map(excess).max_by_key(|(over, _)| *over) else {
            return;
        };
        let Ok(memory) = Meminfo::current() else { return };
        let reserve = self.settings.memory_reserve.map_or(memory.mem_total / 20, |size| size.0);
        if let Some(available) = memory.mem_available.filter(|&available| available < reserve) {
            let detail = format!(
                "it was {} over its request of {} when the node had only {} available",
                Bytes(over),
                Bytes(task.limits.requested_bytes),
                Bytes(available)
            );
            task.condemn(Exit::new(Cause::Preempted, detail));
            self.victim = (Arc::downgrade(&task), Instant::now());
        }
    }
}

impl Watch {
    fn new(task: Weak<Watched>, now: Instant) -> Self {
        Self {
            task,
            since: now,
            due: now,
            cpu_micros: None,
            disk_due: now,
            disk_stale: false,
            report_due: now + GLANCE,
            reported: Usage::default(),
        }
    }

    /// Says whether the task has run since its last sample.
    fn sample(&mut self, task: &Watched, census: &LazyCell<Census>) -> bool {
        let pids = || match &task.group {
            Group::Cgroup(cgroup) => cgroup.pids(),
            Group::Marked(mark) => {
                census.of(*mark).filter(|&pid| pid == task.leader || !mark::reap(pid)).collect()
            }
        };
        let cpu_micros = match &task.group {
            Group::Cgroup(cgroup) => cgroup.cpu_micros(),
            Group::Marked(_) => Some(processes::cpu_micros(&pids())),
        };
        if cpu_micros.is_some() && cpu_micros == self.cpu_micros {
            return false;
        }
        self.cpu_micros = cpu_micros;
        let usage = match task.group.controllers() {
            Some(cgroup) => cgroup.usage(),
            None => police(task, &pids()),
        };
        task.note(Usage { cpu_micros, ..usage });
        true
    }

    /// How long a busy task can be left alone.
    fn safe_time(&self, task: &Watched, now: Instant) -> Duration {
        let age = now - self.since;
        if task.group.controllers().is_some() {
            return age;
        }
        let used = task.usage().memory_bytes.unwrap_or(0);
        let room = task.limits.memory_bytes.saturating_sub(used);
        age.min(Duration::from_secs_f64(room as f64 / GROWTH))
    }
}

/// Measures a task that no controller holds, and kills it if it is over a limit.
fn police(task: &Watched, pids: &[Pid]) -> Usage {
    let limits = &task.limits;
    let too_many = || {
        let detail = format!("it passed its limit of {} processes and threads", limits.pids);
        task.condemn(Exit { code: libc::SIGKILL, ..Exit::new(Cause::Signalled, detail) });
        Usage::default()
    };
    if pids.len() as u64 > limits.pids {
        return too_many();
    }
    let measure = || processes::measure(pids, limits.requested_bytes / 2);
    let is_over = |usage: &Usage| usage.memory_bytes > Some(limits.memory_bytes);
    let mut found = measure();
    if found.threads > limits.pids {
        return too_many();
    }
    // Shares shift as processes come and go, so a sum over several must be seen twice.
    if is_over(&found.usage) && pids.len() > 1 {
        found = measure();
    }
    if is_over(&found.usage) {
        // First, so that the exit has the figure.
        task.note(found.usage);
        task.condemn(task.out_of_memory());
    }
    found.usage
}
