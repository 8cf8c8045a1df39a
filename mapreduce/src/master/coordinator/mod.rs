//! The master's core: it gives tasks to containers, and watches their runs.
//!
//! Reducers start once every map is done, so they never hold room that a map needs. One that finds
//! a map's output gone ends at once, and its container runs that map.

mod calls;
mod endings;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use clew_client::master::{Controls, Event, Tries};
use clew_proto::{
    ContainerId,
    v1::{
        Command, Contact, Exit, Failure, NodeAddress, Outcome, Progress, Task, exit::Cause, outcome,
    },
};
use prost::Message;

use super::{
    backlog::{Backlog, Offer},
    ledger::Ledger,
    plan::{Kind, Plan},
    stragglers::{Usual, most_backups},
};
use crate::{
    CONTACT_VARIABLE,
    counters::JOB,
    proto::{RunReport, Saved},
};

/// Between looks at every running task.
const ROUND: Duration = Duration::from_millis(200);

/// Work on the output folder, which blocks.
pub enum Chore {
    Publish { part: u64, run: Box<Running> },
    Discard { part: u64, ticket: String },
    Conclude { outcome: Outcome, parts: u64 },
}

pub struct Coordinator {
    plan: Plan,
    command: Command,
    contact: Contact,
    ledger: Ledger,
    backlog: Backlog,
    workers: BTreeMap<ContainerId, Worker>,
    idle: BTreeSet<ContainerId>,
    /// Of each task that this master has started, or found lost.
    histories: BTreeMap<u64, History>,
    usual: [Usual; 3],
    /// What the runs have used.
    usage: Progress,
    chores: Vec<Chore>,
    chores_under_way: usize,
    next_round: Duration,
    state: State,
}

enum State {
    Working,
    /// The outcome is decided, and waits for the chores.
    Ending(Outcome),
    Concluding,
    Concluded(Outcome),
}

struct Worker {
    node: NodeAddress,
    /// The ask that it was granted for, until it is opened.
    ask: Option<u32>,
    /// Until a task has run: the one to charge if the container cannot be set up.
    first_task: Option<u64>,
    /// It takes no further task.
    closing: bool,
    run: Option<Running>,
}

pub struct Running {
    task: u64,
    node: NodeAddress,
    began: Duration,
    moved: Duration,
    pub report: RunReport,
}

#[derive(Default)]
struct History {
    tries: Tries,
    begun: u32,
    losses: u32,
    /// The containers in which it runs.
    runs: BTreeSet<ContainerId>,
    /// It has, or waits for, a second run.
    backed_up: bool,
}

impl Coordinator {
    pub fn new(plan: Plan, saved: Saved, for_tasks: &Contact, contact: Contact) -> Self {
        let (ledger, mut backlog) = (Ledger::new(&plan, saved), Backlog::default());
        let tasks = 0..plan.tasks(Kind::Sample).end;
        tasks.filter(|&task| !ledger.is_done(task)).for_each(|task| backlog.add(&plan, task));
        let (mut command, Contact { address, token, ca }) =
            (plan.job.command.clone().unwrap_or_default(), for_tasks);
        command.env.push(format!("{CONTACT_VARIABLE}={address}\n{token}\n{ca}").into_bytes());
        Self {
            usage: Progress { task_resources: plan.job.resources.clone(), ..Progress::default() },
            plan,
            command,
            contact,
            ledger,
            backlog,
            workers: BTreeMap::new(),
            idle: BTreeSet::new(),
            histories: BTreeMap::new(),
            usual: Default::default(),
            chores: Vec::new(),
            chores_under_way: 0,
            next_round: Duration::ZERO,
            state: State::Working,
        }
    }

    /// Takes in a batch of events, and acts on where things then stand. Each chore that it gives
    /// must come back to [`Self::chore_done`].
    pub fn handle(&mut self, session: &mut impl Controls, events: Vec<Event>) -> Vec<Chore> {
        events.into_iter().for_each(|event| self.take(session, event));
        let last = self.plan.last_kind();
        if self.ledger.done(last) == self.plan.count(last) {
            self.end(session, Outcome::default());
        }
        if self.next_round <= session.now() {
            self.next_round = session.now() + ROUND;
            self.time_out_silent_runs(session);
            self.back_up_stragglers(session.now());
            session.progress(self.progress());
        }
        mem::take(&mut self.idle).into_iter().for_each(|container| self.feed(session, container));
        let kind = self.current_kind();
        self.backlog.ask(session, &self.plan, kind);

        match mem::replace(&mut self.state, State::Concluding) {
            State::Ending(outcome) if self.chores_under_way + self.chores.len() == 0 => {
                self.chores.push(Chore::Conclude { outcome, parts: self.plan.count(last) });
            }
            State::Concluded(outcome) => {
                session.progress(Progress { contact: None, ..self.progress() });
                session.finish(outcome);
                self.next_round = Duration::MAX;
            }
            state => self.state = state,
        }
        session.checkpoint(|| self.save());
        self.chores_under_way += self.chores.len();
        mem::take(&mut self.chores)
    }

    pub fn save(&self) -> Vec<u8> {
        self.ledger.save(&self.plan).encode_to_vec()
    }

    /// When to call [`Self::handle`] even if nothing has happened.
    pub fn deadline(&self) -> Duration {
        self.next_round
    }

    pub fn chore_done(
        &mut self,
        session: &mut impl Controls,
        chore: Chore,
        result: Result<(), String>,
    ) {
        self.chores_under_way -= 1;
        match (chore, result) {
            (Chore::Publish { run, .. }, Ok(())) => self.succeed(session, *run),
            (Chore::Publish { run, .. }, Err(detail)) => {
                self.fall_short(session, *run, Exit { detail, ..Exit::exited(1) });
            }
            (Chore::Discard { .. }, Ok(())) => {}
            (Chore::Discard { .. }, Err(why)) => session.notice(why),
            (Chore::Conclude { outcome, .. }, result) => self.conclude(outcome, result),
        }
    }

    /// The output folder has been dealt with. An outcome with no exit code is a success.
    fn conclude(&mut self, mut outcome: Outcome, tidied: Result<(), String>) {
        if let Err(why) = tidied {
            outcome.exit_code = outcome.exit_code.max(1);
            outcome.message = format!("{}\n{why}", outcome.message).trim().to_owned();
        }
        outcome.set_result(if outcome.exit_code == 0 {
            outcome::Result::Succeeded
        } else {
            outcome::Result::Failed
        });
        self.state = State::Concluded(outcome);
    }

    /// The kind of task to start, if any.
    fn current_kind(&self) -> Option<Kind> {
        let unfinished = |&kind: &Kind| self.ledger.done(kind) < self.plan.count(kind);
        Kind::ALL.into_iter().find(unfinished).filter(|_| matches!(self.state, State::Working))
    }

    fn take(&mut self, session: &mut impl Controls, event: Event) {
        match event {
            Event::Granted(container, grant) => {
                self.backlog.note_grant();
                let (node, ask) = (grant.node.unwrap_or_default(), Some(grant.ask));
                self.workers.insert(
                    container,
                    Worker { node, ask, first_task: None, closing: false, run: None },
                );
                self.idle.insert(container);
            }
            // Its task would report to a master that is gone.
            Event::Adopted { container, .. } => session.release(container),
            Event::TaskEnded { container, exit, .. } => self.run_ended(session, container, exit),
            Event::Preempting(container) => {
                self.workers.entry(container).and_modify(|worker| worker.closing = true);
            }
            Event::ContainerEnded(container, exit) => {
                let Some(Worker { node, first_task, .. }) = self.workers.remove(&container) else {
                    return;
                };
                if let Some(task) = first_task.filter(|_| exit.cause() == Cause::LaunchFailed) {
                    self.judge(session, task, &node.name, exit);
                }
            }
            Event::Refused { reason, .. } => {
                self.fail(session, format!("no task can run: {reason}"), None)
            }
        }
    }

    fn feed(&mut self, session: &mut impl Controls, container: ContainerId) {
        let kind = self.current_kind();
        let Some(worker) = self.workers.get_mut(&container) else { return };
        let offer = Offer { node: &worker.node.name, ask: worker.ask };
        let task = kind
            .filter(|_| !worker.closing)
            .and_then(|kind| self.backlog.take(&self.plan, kind, offer));
        let Some(task) = task else { return session.release(container) };
        if worker.ask.take().is_some() {
            worker.first_task = Some(task);
            session.open(container, self.command.clone());
        }
        session.run(container, [Task { index: task, ..Task::default() }]);
        let (node, now) = (worker.node.clone(), session.now());
        worker.run =
            Some(Running { task, node, began: now, moved: now, report: RunReport::default() });
        let history = self.histories.entry(task).or_default();
        history.begun += 1;
        history.runs.insert(container);
    }

    fn runs(&self) -> impl Iterator<Item = &Running> {
        self.workers.values().filter_map(|worker| worker.run.as_ref())
    }

    fn take_run(&mut self, container: ContainerId) -> Option<Running> {
        let run = self.workers.get_mut(&container)?.run.take()?;
        self.histories.entry(run.task).or_default().runs.remove(&container);
        Some(run)
    }

    /// Stops a run, and gives its container back.
    fn give_up(&mut self, session: &mut impl Controls, container: ContainerId) -> Option<Running> {
        session.release(container);
        self.take_run(container)
    }

    /// Stops a run that is no longer needed.
    fn call_off(&mut self, session: &mut impl Controls, container: ContainerId) {
        if let Some(run) = self.give_up(session, container) {
            self.discard(run.task, run.report.ticket);
        }
    }

    fn time_out_silent_runs(&mut self, session: &mut impl Controls) {
        let (now, limit) = (session.now(), self.plan.job.timeout_ms);
        let is_silent = |run: &Running| {
            limit > 0 && now.saturating_sub(run.moved) > Duration::from_millis(limit)
        };
        let silent =
            self.workers.iter().filter(|(_, worker)| worker.run.as_ref().is_some_and(is_silent));
        for container in Vec::from_iter(silent.map(|(&container, _)| container)) {
            let exit = Exit {
                limit: Some(limit),
                ..Exit::new(Cause::TimedOut, "it neither read, wrote nor reported")
            };
            if let Some(run) = self.give_up(session, container) {
                self.fall_short(session, run, exit);
            }
        }
    }

    fn back_up_stragglers(&mut self, now: Duration) {
        let Some(kind) =
            self.current_kind().filter(|&it| self.plan.speculates(it) && self.backlog.is_empty(it))
        else {
            return;
        };
        // A task that is backed up has two runs.
        let backups = self.runs().filter(|run| self.histories[&run.task].backed_up).count() / 2;
        let late = self.runs().filter(|run| {
            self.plan.kind(run.task) == kind
                && !self.histories[&run.task].backed_up
                && self.usual[kind as usize].is_straggler(now - run.began, run.report.done)
        });
        let late = late.take(most_backups(self.plan.count(kind)).saturating_sub(backups));
        for (task, node) in Vec::from_iter(late.map(|run| (run.task, run.node.name.clone()))) {
            self.histories.entry(task).or_default().backed_up = true;
            self.backlog.add_away_from(&self.plan, task, vec![node]);
            self.ledger.counters.note(JOB, "speculative runs", 1);
        }
    }

    fn discard(&mut self, task: u64, ticket: String) {
        let part = self.plan.part(task).filter(|_| !ticket.is_empty());
        self.chores.extend(part.map(|part| Chore::Discard { part, ticket }));
    }

    fn fail(&mut self, session: &mut impl Controls, message: String, failure: Option<Failure>) {
        let exit = failure.as_ref().and_then(|failure| failure.exit.clone()).unwrap_or_default();
        let failures = Vec::from_iter(failure);
        self.end(
            session,
            Outcome { exit_code: exit.shell_code(), message, failures, ..Outcome::default() },
        );
    }

    /// The first outcome stands.
    pub fn end(&mut self, session: &mut impl Controls, outcome: Outcome) {
        if let State::Working = self.state {
            self.state = State::Ending(outcome);
            for container in Vec::from_iter(self.workers.keys().copied()) {
                self.call_off(session, container);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use clew_client::master::{Input, Message as Sent, Session};
    use clew_proto::{
        Now,
        v1::{ContainerEnd, Grant, MasterNews, MasterWelcome, SignedGrant},
    };

    use super::*;
    use crate::proto::{Job, Split, Splits};

    #[test]
    fn a_container_that_ends_before_it_gets_a_task_is_asked_for_again() {
        let splits = Splits { splits: vec![Split::default()], ..Splits::default() };
        let plan = Plan::new(Job::default(), splits, String::new());
        let mut core =
            Coordinator::new(plan, Saved::default(), &Contact::default(), Contact::default());
        let mut session = Session::default();
        session.flush();
        let mut totals_asked_after = |news| {
            session.receive(Now::default(), Input::Leader(news));
            let events = session.events(Now::default());
            core.handle(&mut session, events);
            let asks = session.flush().into_iter().flat_map(|sent| match sent {
                Sent::Report(report) => report.asks,
                _ => Vec::new(),
            });
            Vec::from_iter(asks.map(|ask| ask.total))
        };
        let welcome = Some(MasterWelcome::default());
        assert_eq!(totals_asked_after(MasterNews { welcome, ..MasterNews::default() }), [1]);

        let grant = Grant { container: 7, ..Grant::default() }.encode_to_vec();
        let granted_and_ended = MasterNews {
            grants: vec![SignedGrant { grant, ..SignedGrant::default() }],
            ended: vec![ContainerEnd { container: 7, ..ContainerEnd::default() }],
            ..MasterNews::default()
        };
        assert_eq!(totals_asked_after(granted_and_ended), [2]);
    }
}
