//! The master's core: it keeps containers fed with an array's tasks until all have finished.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use clew_client::master::{Controls, Event, Start, Tries, Verdict};
use clew_proto::{
    Bytes, ContainerId, Span,
    limits::Invalid,
    v1::{Exit, Failure, Grant, Outcome, Task, exit::Cause},
};
use prost::Message;

use crate::{
    Job,
    asks::{Asks, SHUNNING},
    backlog::{Backlog, SavedBacklog},
    tally::{self, Tally},
    worker::{Pace, STALL, State, Worker},
};

/// The most containers that one array holds.
pub const CONTAINERS: u64 = 10_000;
/// Retries past this many are counted, but not told one by one.
const RETRY_NOTICES: u64 = 20;
/// Between tries on a faulty node when there is no other.
const LAST_RESORT_PAUSE: Duration = Duration::from_secs(1);

pub struct Array {
    job: Job,
    backlog: Backlog,
    tally: Tally,
    asks: Asks,
    workers: BTreeMap<ContainerId, Worker>,
    /// How many workers are not released, and how many of those have a task.
    held: u64,
    busy: u64,
    /// Workers that may need more tasks.
    hungry: BTreeSet<ContainerId>,
    pace: Pace,
    next_stall_check: Option<Duration>,
    asks_paused_until: Option<Duration>,
    /// The latest overrun, to report if no container can be larger.
    overrun: Option<(String, Exit)>,
    outcome: Option<Outcome>,
}

/// The SDK gives the checkpoint its format version.
#[derive(Clone, PartialEq, Message)]
struct Saved {
    #[prost(message, required, tag = 1)]
    backlog: SavedBacklog,
    #[prost(message, required, tag = 2)]
    tally: Tally,
}

impl Array {
    pub fn new(start: &Start) -> Result<Self, Invalid> {
        Self::of(Job::read(&start.input)?, start.checkpoint.as_deref().unwrap_or_default())
    }

    /// `saved` is empty, or from [`Self::save`].
    pub fn of(job: Job, saved: &[u8]) -> Result<Self, Invalid> {
        let saved = Saved::decode(saved);
        let Saved { backlog, mut tally } =
            saved.map_err(|error| Invalid(format!("the checkpoint is unreadable: {error}")))?;
        (tally.progress.total, tally.progress.task_resources) = (job.tasks, Some(job.resources()));
        Ok(Self {
            backlog: Backlog::new(job.tasks, job.resources().memory_mib, backlog),
            tally,
            asks: Asks::new(job.ask.clone()),
            workers: BTreeMap::new(),
            held: 0,
            busy: 0,
            hungry: BTreeSet::new(),
            pace: Pace::default(),
            next_stall_check: None,
            asks_paused_until: None,
            overrun: None,
            outcome: None,
            job,
        })
    }

    /// Takes in a batch of events, and acts on where things then stand.
    pub fn handle(&mut self, session: &mut impl Controls, events: Vec<Event>) {
        if self.outcome.is_some() {
            return;
        }
        events.into_iter().for_each(|event| self.take(session, event));
        if self.outcome.is_none() && self.backlog.is_empty() {
            self.outcome = Some(self.tally.outcome());
        }
        if self.outcome.is_none() && !session.recovering() {
            self.recall_stalled(session);
            mem::take(&mut self.hungry)
                .into_iter()
                .for_each(|container| self.feed(session, container));
            self.asks_paused_until.take_if(|until| *until <= session.now());
            let room = if self.asks_paused_until.is_some() {
                0
            } else {
                self.most_workers().saturating_sub(self.held)
            };
            self.asks.update(session, self.backlog.demand(), room);
        }
        // Also while recovering, or the session would take this for a master that keeps nothing.
        if self.outcome.is_none() {
            session.checkpoint(|| self.save());
        }
        self.tally.progress.running = if self.outcome.is_some() { 0 } else { self.busy };
        session.progress(self.tally.progress.clone());
        if let Some(outcome) = self.outcome.clone() {
            session.finish(outcome);
        }
    }

    pub fn save(&self) -> Vec<u8> {
        Saved { backlog: self.backlog.save(), tally: self.tally.clone() }.encode_to_vec()
    }

    /// When to call [`Self::handle`] even if nothing has happened.
    pub fn deadline(&self) -> Duration {
        let deadlines = [self.next_stall_check, self.asks_paused_until, self.asks.deadline()];
        deadlines
            .into_iter()
            .flatten()
            .min()
            .filter(|_| self.outcome.is_none())
            .unwrap_or(Duration::MAX)
    }

    fn most_workers(&self) -> u64 {
        self.job.parallel.unwrap_or(CONTAINERS).min(CONTAINERS)
    }

    fn take(&mut self, session: &mut impl Controls, event: Event) {
        match event {
            Event::Granted(container, grant) => self.granted(session.now(), container, grant),
            Event::Adopted { container, grant, tasks } => {
                tasks.iter().for_each(|task| self.backlog.claim(*task));
                self.busy += u64::from(!tasks.is_empty());
                let worker = Worker::new(grant, State::Working, session.now());
                self.hire(container, Worker { tasks: tasks.len() as u64, ..worker });
            }
            Event::TaskEnded { container, task, exit } => {
                self.task_ended(session, container, task, exit)
            }
            Event::Preempting(container) => {
                if let Some(worker) = self
                    .workers
                    .get_mut(&container)
                    .filter(|worker| worker.state != State::Released)
                {
                    worker.state = State::Closing;
                    session.recall(container);
                    self.hungry.insert(container);
                }
            }
            Event::ContainerEnded(container, exit) => {
                let Some(worker) = self.workers.remove(&container) else { return };
                self.held -= u64::from(worker.state != State::Released);
                if let Some(task) =
                    worker.first_task.filter(|_| exit.cause() == Cause::LaunchFailed)
                {
                    self.backlog.claim(task);
                    self.judge(session, task, &worker, exit);
                }
            }
            Event::Refused { ask, reason } => self.refused(ask, reason),
        }
    }

    fn granted(&mut self, now: Duration, container: ContainerId, grant: Grant) {
        let class = self.asks.class(grant.ask);
        let mut worker = Worker::new(grant, State::Granted, now);
        worker.last_resort = class.is_some_and(|class| class.avoid.contains(&worker.node));
        if self.held >= self.most_workers() {
            worker.state = State::Closing;
        }
        self.hire(container, worker);
    }

    fn hire(&mut self, container: ContainerId, worker: Worker) {
        self.workers.insert(container, worker);
        self.hungry.insert(container);
        self.held += 1;
    }

    fn task_ended(
        &mut self,
        session: &mut impl Controls,
        container: ContainerId,
        task: u64,
        exit: Exit,
    ) {
        let Some(mut worker) = self.workers.remove(&container) else { return };
        worker.tasks -= 1;
        self.busy -= u64::from(worker.tasks == 0);
        worker.state = match (worker.state, exit.cause()) {
            (State::Stalled, Cause::NotStarted) | (State::Closing | State::Released, _) => {
                worker.state
            }
            // Nobody recalled it, so the container is ending.
            (_, Cause::NotStarted | Cause::LaunchFailed) => State::Closing,
            _ => State::Working,
        };
        if exit.cause() != Cause::NotStarted {
            (worker.first_task, worker.since) = (None, session.now());
        }
        self.judge(session, task, &worker, exit);
        self.workers.insert(container, worker);
        self.hungry.insert(container);
    }

    fn judge(&mut self, session: &mut impl Controls, task: u64, worker: &Worker, exit: Exit) {
        let (policy, node) = (self.job.policy(), &worker.node);
        let judge = |tries: &mut Tries| tries.judge(policy, &exit, node, worker.memory_mib);
        let Some((verdict, tries)) = self.backlog.end(task, judge) else { return };
        self.tally.ran(&exit);
        match exit.cause() {
            Cause::NotStarted => return,
            Cause::LaunchFailed => self.launch_failed(session, worker, &exit),
            Cause::OutOfMemory => self.overrun = Some((node.clone(), exit.clone())),
            Cause::Exited => self.pace.note(Duration::from_micros(exit.run_micros)),
            _ => {}
        }
        match verdict {
            Verdict::Succeeded => self.tally.succeeded(&exit),
            Verdict::Again if exit.cause() == Cause::LaunchFailed => {
                self.tally.progress.retried += 1
            }
            Verdict::Again => {
                self.tally.progress.retried += 1;
                if self.tally.progress.retried <= RETRY_NOTICES {
                    let grown = tries.grown_mib.filter(|mib| *mib > worker.memory_mib);
                    let with =
                        grown.map(|mib| format!(" with {}", Bytes::mib(mib))).unwrap_or_default();
                    session.notice(format!("task {task} on {node} {exit}; running it again{with}"));
                }
            }
            Verdict::Failed => self.fail(task, node.clone(), exit, &tries),
        }
    }

    fn launch_failed(&mut self, session: &mut impl Controls, worker: &Worker, exit: &Exit) {
        // A program that has run nowhere is likelier mistyped than missing on this node.
        let suspect = exit.code == Exit::NODE_AT_FAULT || self.tally.launched;
        if exit.code != Exit::FILES_AT_FAULT
            && self.asks.shun(session.now(), &worker.node)
            && suspect
        {
            session.notice(format!(
                "avoiding {} for {}: a task {exit}",
                worker.node,
                Span(SHUNNING)
            ));
        }
        if exit.code == Exit::NODE_AT_FAULT && worker.last_resort {
            self.asks_paused_until = Some(session.now() + LAST_RESORT_PAUSE);
        }
    }

    fn fail(&mut self, task: u64, node: String, exit: Exit, tries: &Tries) {
        // If no task has ever started, neither will the rest.
        let hopeless = exit.cause() == Cause::LaunchFailed && !self.tally.launched;
        let tries = tries.failures + tries.failed_launches;
        self.tally.failed(Failure { task: Some(task), node, exit: Some(exit), tries });
        if self.job.fail_fast || hopeless {
            self.outcome.get_or_insert(self.tally.outcome());
        }
    }

    fn refused(&mut self, ask: u32, reason: String) {
        let memory_mib = self.asks.class(ask).map_or(0, |class| class.memory_mib);
        if memory_mib <= self.job.resources().memory_mib {
            self.outcome.get_or_insert(tally::failure(
                Exit::default().shell_code(),
                format!("no task can run: {reason}"),
            ));
            return;
        }
        let (node, exit) = self
            .overrun
            .clone()
            .unwrap_or_else(|| (String::new(), Exit::new(Cause::OutOfMemory, "")));
        let exit = Exit { detail: format!("it cannot have more, as {reason}"), ..exit };
        while let Some(task) = self.backlog.take(|class| class.memory_mib == memory_mib) {
            let (_, tries) =
                self.backlog.end(task, |_| Verdict::Failed).expect("it was just taken");
            self.fail(task, node.clone(), exit.clone(), &tries);
        }
    }

    fn recall_stalled(&mut self, session: &mut impl Controls) {
        let now = session.now();
        if self.next_stall_check.take_if(|when| *when <= now).is_none() {
            return;
        }
        for (container, worker) in
            self.workers.iter_mut().filter(|(_, w)| w.tasks > 1 && w.state == State::Working)
        {
            if self.pace.is_stalled(worker, now) {
                worker.state = State::Stalled;
                session.recall(*container);
            } else {
                self.next_stall_check = Some(now + STALL);
            }
        }
    }

    fn feed(&mut self, session: &mut impl Controls, container: ContainerId) {
        let Some(worker) = self.workers.get_mut(&container) else { return };
        if worker.state == State::Stalled && worker.tasks == 0 {
            worker.state = State::Working;
        }
        // Or the containers of one faulty node would pass a task round until it had no launch left.
        let shunned = self.asks.is_shunned(&worker.node)
            && (!worker.last_resort || self.asks_paused_until.is_some());
        let depth = match worker.state {
            State::Granted | State::Working if shunned => 0,
            State::Granted | State::Working => self.pace.depth(self.held, self.backlog.ready()),
            State::Stalled | State::Closing => 0,
            State::Released => return,
        };
        let room = session.room(container) as u64;
        let count = depth.saturating_sub(worker.tasks).min(room);
        let tasks: Vec<u64> =
            (0..count).map_while(|_| self.backlog.take(|class| worker.suits(class))).collect();

        if worker.tasks == 0 && !tasks.is_empty() {
            (self.busy, worker.since) = (self.busy + 1, session.now());
        }
        if worker.state == State::Granted && !tasks.is_empty() {
            (worker.state, worker.first_task) = (State::Working, tasks.first().copied());
            session.open(container, self.job.command.clone());
        }
        worker.tasks += tasks.len() as u64;
        session.run(container, tasks.into_iter().map(|index| Task { index, ..Task::default() }));
        match worker.tasks {
            // Its agent holds all the outcomes that it can, until a leader stores a checkpoint.
            0 if room == 0 && depth > 0 => drop(self.hungry.insert(container)),
            0 => {
                (worker.state, self.held) = (State::Released, self.held - 1);
                session.release(container);
            }
            1 => {}
            _ => self.next_stall_check = self.next_stall_check.or(Some(session.now() + STALL)),
        }
    }
}
