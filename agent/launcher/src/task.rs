//! The life of one task.

use std::{
    os::{fd::AsFd, unix::process::ExitStatusExt},
    process::ExitStatus,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use clew_proto::v1::{Exit, Task, exit::Cause};
use nix::errno::Errno;
use rustix::process::{Signal, pidfd_send_signal};

use crate::{
    group::Group,
    log::Log,
    monitor::{DUTY, TICK},
    output::Output,
    processes,
    program::Invocation,
    runner::Runner,
    sys::{self, Child, Plan, SpawnError},
    wake::{poll, readable, readable_if},
    watched::Watched,
    workdir::WorkDir,
};

/// A program that was just written stays busy while some other process's child, between its fork
/// and its exec, has a copy of the descriptor.
const BUSY_RETRIES: u32 = 100;

/// Gives `Err` if the program never ran. Either way none of its processes is left.
pub fn run(runner: &Runner, task: &Task, dir: &WorkDir, log: &mut Log) -> Result<Exit, Box<Exit>> {
    let invocation = runner.program.invoke(task)?;
    log.start_task(task.index);
    let mut output = Output::new(&runner.container, log, runner.user)?;
    let group = runner.node.tracker.new_group(runner.container.id, &runner.limits)?;

    let started = Instant::now();
    let child = spawn(runner, &invocation, &group, &output).map_err(|failure| {
        group.remove();
        runner.user.act(|| invocation.explain(failure))
    })?;
    let watched = Arc::new(Watched::new(runner, group, child.pid));
    let life = Life::new(runner, &watched, &child, dir, started);
    let lasted = life.attend(&mut output);
    let ran = started.elapsed();

    let (status, rusage) = sys::wait(child.pid);
    watched.close(&rusage, lasted);
    if runner.limits.disk_bytes.is_some() {
        watched.note_disk(dir.size());
    }

    let (verdict, usage) = watched.conclusion();
    let mut exit = verdict.unwrap_or_else(|| own_exit(status, &watched));
    (exit.usage, exit.run_micros) = (Some(usage), ran.as_micros() as u64);
    // Last, when nobody is left to write more.
    output.finish(&mut exit);
    Ok(exit)
}

fn spawn(
    runner: &Runner,
    invocation: &Invocation<'_>,
    group: &Group,
    output: &Output<'_>,
) -> Result<Child, SpawnError> {
    let inheritance = &runner.node.inheritance;
    let [stdout, stderr] = output.writers();
    let mut rlimits = vec![(libc::RLIMIT_NOFILE as _, inheritance.open_files)];
    let cgroup = match group {
        Group::Cgroup(cgroup) => Some(cgroup.as_fd()),
        Group::Marked(mark) => {
            rlimits.push(mark.rlimit());
            None
        }
    };
    let plan = Plan {
        paths: &invocation.paths,
        argv: &invocation.argv(),
        env: &invocation.env(),
        dir: &runner.program.dir,
        stdio: [inheritance.null.as_fd(), stdout, stderr],
        cgroup,
        ids: runner.user.ids(),
        rlimits: &rlimits,
        altered_signals: inheritance.altered_signals,
        reset_oom_score: inheritance.shielded_from_oom,
    };
    for _ in 0..BUSY_RETRIES {
        match sys::spawn(&plan) {
            Err(SpawnError { errno: Errno::ETXTBSY, .. }) => thread::sleep(TICK),
            settled => return settled,
        }
    }
    sys::spawn(&plan)
}

fn own_exit(status: ExitStatus, watched: &Watched) -> Exit {
    let exit = match status.signal() {
        Some(code) => Exit { code, ..Exit::new(Cause::Signalled, "") },
        None => {
            Exit::exited(status.code().expect("a process that has ended has a signal or a code"))
        }
    };
    if exit.succeeded() { exit } else { Exit { detail: watched.hint(), ..exit } }
}

/// A task between its exec and its end.
struct Life<'a> {
    runner: &'a Runner,
    watched: &'a Arc<Watched>,
    child: &'a Child,
    dir: &'a WorkDir,
    phase: Phase,
    /// When the monitor should hear of it. Most short tasks are gone by then, and cost it nothing.
    enrol_at: Option<Instant>,
    /// When the work directory will be measured, and the earliest that it may be.
    measure_at: Option<Instant>,
    rested_at: Instant,
}

#[derive(Clone, Copy)]
enum Phase {
    Running { timeout_at: Option<Instant> },
    Terminating { kill_at: Instant },
    Killed,
}

impl<'a> Life<'a> {
    fn new(
        runner: &'a Runner,
        watched: &'a Arc<Watched>,
        child: &'a Child,
        dir: &'a WorkDir,
        started: Instant,
    ) -> Self {
        let timeout_at = runner.limits.timeout.and_then(|timeout| started.checked_add(timeout));
        let (phase, enrol_at) = (Phase::Running { timeout_at }, Some(started + TICK));
        Self { runner, watched, child, dir, phase, enrol_at, measure_at: None, rested_at: started }
    }

    /// Returns when the first process has ended, and the others have had any grace that they are
    /// due. Says whether the task lasted long enough to be monitored.
    fn attend(mut self, output: &mut Output<'_>) -> bool {
        let mut exited = false;
        loop {
            let look_again = exited.then(|| Instant::now() + TICK);
            let deadlines =
                [self.deadline(), self.enrol_at, self.measure_at, output.due, look_again];
            let [stdout, stderr] = output.readers();
            let process = readable_if(!exited, &self.child.pidfd);
            let [ended, rung, stdout, stderr] = poll(
                [process, readable(&*self.runner.bell), stdout, stderr],
                deadlines.into_iter().flatten().min(),
            );
            exited |= ended;
            if exited && !self.others_have_grace() {
                return self.enrol_at.is_none();
            }
            let now = Instant::now();
            output.pump([stdout, stderr], now);
            if rung {
                self.answer_bell(output, now);
            }
            self.keep_time(now);
        }
    }

    fn others_have_grace(&self) -> bool {
        matches!(self.phase, Phase::Terminating { .. }) && self.watched.is_alive()
    }

    fn deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Running { timeout_at } => timeout_at,
            Phase::Terminating { kill_at } => Some(kill_at),
            Phase::Killed => None,
        }
    }

    fn answer_bell(&mut self, output: &mut Output<'_>, now: Instant) {
        self.runner.bell.clear();
        let interruption = self.runner.container.ledger().interruption();
        if let Some(exit) = interruption {
            self.terminate(exit, now);
        }
        if let Some(segment) = self.runner.container.allowed_drop() {
            output.drop_segment(segment);
        }
        if self.watched.take_disk_request() {
            self.measure_at = Some(self.rested_at);
        }
    }

    fn keep_time(&mut self, now: Instant) {
        if self.enrol_at.take_if(|at| *at <= now).is_some() {
            if processes::is_still_starting(self.child.pid) {
                self.enrol_at = Some(now + TICK);
            } else {
                self.runner.node.monitor.watch(self.watched);
            }
        }
        // Here and not in the monitor, so that a huge tree delays only the task that made it.
        if self.measure_at.take_if(|at| *at <= now).is_some() {
            self.watched.note_disk(self.dir.size());
            self.rested_at = now + now.elapsed() * DUTY;
        }
        match self.phase {
            Phase::Running { timeout_at: Some(at) } if at <= now => {
                let limit = self.runner.limits.timeout.as_ref().map(Duration::as_millis);
                let limit = limit.map(|ms| ms as u64);
                self.terminate(Exit { limit, ..Exit::new(Cause::TimedOut, "") }, now);
            }
            Phase::Terminating { kill_at } if kill_at <= now => {
                self.watched.group.kill();
                // In case it has left its group. If this fails it has ended already.
                let _ = pidfd_send_signal(&self.child.pidfd, Signal::KILL);
                self.phase = Phase::Killed;
            }
            Phase::Running { .. } | Phase::Terminating { .. } | Phase::Killed => {}
        }
    }

    fn terminate(&mut self, exit: Exit, now: Instant) {
        if let Phase::Running { .. } = self.phase {
            self.watched.judge(exit);
            // A stopped process sees SIGTERM only once it runs.
            self.watched.group.signal(&[Signal::TERM, Signal::CONT]);
            self.phase = Phase::Terminating { kill_at: now + self.runner.node.settings.kill_grace };
        }
    }
}
