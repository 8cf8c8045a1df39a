//! The master's core: it starts each step once those that it needs have succeeded.

mod board;
mod pool;
mod report;
mod run;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use clew_client::master::{Controls, Event};
use clew_proto::{
    Span, StepTask,
    limits::CHECKPOINT_BYTES,
    v1::{self, Outcome, Progress, outcome, step::State},
};
use prost::Message;

use self::{
    board::{Board, Ended},
    pool::Pool,
    run::{Run, SavedRun, Starter},
};
use crate::Plan;

/// The most steps that run at once: arrays, and MapReduce jobs, each of which listens on a port.
const AT_ONCE: [usize; 2] = [10_000, 16];
/// Of the running steps' checkpoints. The rest is for the board, and for the SDK's own part.
const SAVED_RUN_BYTES: usize = CHECKPOINT_BYTES / 2;
const REPORT_INTERVAL: Duration = Duration::from_millis(100);
/// A report costs a look at every step, so a large workflow makes fewer.
const REPORT_INTERVAL_PER_STEP: Duration = Duration::from_micros(50);
/// In a workflow of more steps, only failures are announced.
const ANNOUNCED: usize = 50;

pub struct Conductor {
    board: Board,
    starter: Starter,
    runs: BTreeMap<u32, Run>,
    /// How many of them are of each kind.
    running: [usize; 2],
    pool: Pool,
    /// When to handle a step again. One that has been handled since may have several.
    alarms: BTreeSet<(Duration, u32)>,
    /// From the checkpoint, until the first batch of events. `None` once recovery is over.
    inherited: Option<BTreeMap<u32, SavedRun>>,
    next_report: Duration,
    unreported: bool,
    finished: bool,
    unix_ms: u64,
}

#[derive(Clone, PartialEq, Message)]
struct Saved {
    #[prost(bytes = "vec", tag = 1)]
    states: Vec<u8>,
    #[prost(message, required, tag = 2)]
    ended: Ended,
    #[prost(btree_map = "uint32, message", tag = 3)]
    runs: BTreeMap<u32, SavedRun>,
}

impl Conductor {
    /// A MapReduce step calls `wake` with its number, from any thread, to have [`Self::wake`] called.
    pub fn new(
        plan: Plan,
        checkpoint: &[u8],
        wake: Arc<dyn Fn(u32) + Send + Sync>,
    ) -> Result<Self> {
        let saved = Saved::decode(checkpoint).context("the checkpoint is unreadable")?;
        Ok(Self {
            board: Board::new(plan.steps, &saved.states, saved.ended)?,
            starter: Starter::new(plan.nodes, wake),
            runs: BTreeMap::new(),
            running: [0; 2],
            pool: Pool::default(),
            alarms: BTreeSet::new(),
            inherited: Some(saved.runs),
            next_report: Duration::ZERO,
            unreported: true,
            finished: false,
            unix_ms: 0,
        })
    }

    /// Takes in a batch of events, and acts on where things then stand.
    pub fn handle(
        &mut self,
        session: &mut impl Controls,
        unix_ms: u64,
        events: Vec<Event>,
    ) -> Result<()> {
        if self.finished {
            return Ok(());
        }
        self.unix_ms = unix_ms;
        for (step, saved) in self.inherited.as_mut().map(mem::take).unwrap_or_default() {
            self.start(step, Some(saved))?;
        }
        events.into_iter().try_for_each(|event| self.take(session, event))?;
        while let Some(&(_, step)) = self.alarms.first().filter(|it| it.0 <= session.now()) {
            self.alarms.pop_first();
            self.wake(step);
        }
        self.advance(session);
        if !session.recovering() {
            if self.inherited.take().is_some() {
                self.recovered(session);
            }
            self.start_what_can(session)?;
        }
        self.pool.ask(session);

        self.finished = self.runs.is_empty() && self.inherited.is_none();
        if self.finished || (self.unreported && self.next_report <= session.now()) {
            session.progress(report::progress(&self.board, &self.runs));
            let pause =
                REPORT_INTERVAL.max(REPORT_INTERVAL_PER_STEP * self.board.steps.len() as u32);
            (self.unreported, self.next_report) = (false, session.now() + pause);
        }
        if self.finished {
            session.finish(self.board.outcome());
        } else {
            session.checkpoint(|| self.save());
        }
        Ok(())
    }

    /// Has the next [`Self::handle`] look at this step.
    pub fn wake(&mut self, step: u32) {
        self.pool.inbox.entry(step).or_default();
    }

    /// When to call [`Self::handle`] even if nothing has happened.
    pub fn deadline(&self) -> Duration {
        let alarm = self.alarms.first().map(|(when, _)| *when);
        let deadlines = alarm.into_iter().chain(self.unreported.then_some(self.next_report));
        deadlines.min().filter(|_| !self.finished).unwrap_or(Duration::MAX)
    }

    fn take(&mut self, session: &mut impl Controls, event: Event) -> Result<()> {
        if let Event::Adopted { tasks, .. } = &event {
            // An earlier master started these after its checkpoint.
            for step in tasks.iter().map(|&task| StepTask::of(task).step) {
                if self.board.state(step) == State::Waiting && !self.board.step(step).is_mapreduce()
                {
                    self.start(step, None)?;
                }
            }
        }
        // A MapReduce task would report to a master that is gone.
        let board = &self.board;
        let adopts = |step| board.state(step) == State::Running && !board.step(step).is_mapreduce();
        self.pool.route(session, event, adopts);
        Ok(())
    }

    /// A step that has started shows that all before it have succeeded, even if the word of that was
    /// lost with a node. To run those again would change what it reads.
    fn recovered(&mut self, session: &mut impl Controls) {
        for step in self.board.graph.order.clone().into_iter().rev() {
            if !matches!(self.board.state(step), State::Running | State::Succeeded | State::Failed)
            {
                continue;
            }
            for need in self.board.step(step).needs.clone() {
                if matches!(self.board.state(need), State::Waiting | State::Running) {
                    let result = outcome::Result::Succeeded.into();
                    self.end(session, need, Outcome { result, ..Outcome::default() });
                }
            }
        }
        self.pool.inbox.extend(self.runs.keys().map(|&step| (step, Vec::new())));
    }

    fn start_what_can(&mut self, session: &mut impl Controls) -> Result<()> {
        loop {
            for (kind, most) in AT_ONCE.into_iter().enumerate() {
                while self.running[kind] < most
                    && let Some(&step) = self.board.ready[kind].first()
                {
                    self.start(step, None)?;
                }
            }
            // Only once the new steps have said what they want.
            if self.pool.inbox.is_empty() {
                self.pool.pass_on(session);
            }
            if self.pool.inbox.is_empty() {
                return Ok(());
            }
            self.advance(session);
        }
    }

    fn start(&mut self, number: u32, saved: Option<SavedRun>) -> Result<()> {
        let saved = saved.unwrap_or(SavedRun { started_ms: self.unix_ms, core: Vec::new() });
        let step = self.board.step(number);
        self.runs.insert(number, self.starter.start(number, step, saved)?);
        self.running[usize::from(step.is_mapreduce())] += 1;
        self.board.begin(number);
        self.wake(number);
        Ok(())
    }

    /// Tells each step what is in its inbox.
    fn advance(&mut self, session: &mut impl Controls) {
        while let Some((step, events)) = self.pool.inbox.pop_first() {
            let Some(run) = self.runs.get_mut(&step) else { continue };
            self.unreported = true;
            match run.handle(session, &mut self.pool, events) {
                Some(outcome) => self.end(session, step, outcome),
                // Every step is woken when recovery is over.
                None if session.recovering() || run.deadline() == Duration::MAX => {}
                None => _ = self.alarms.insert((run.deadline(), step)),
            }
        }
    }

    fn end(&mut self, session: &mut impl Controls, step: u32, outcome: Outcome) {
        let (run, plan) = (self.runs.remove(&step), self.board.step(step));
        self.running[usize::from(plan.is_mapreduce())] -= usize::from(run.is_some());
        self.pool.dismiss(session, step);

        let unseen = || Progress { total: plan.tasks(), ..Progress::default() };
        let mut progress = run.as_ref().map_or_else(unseen, |run| run.progress().clone());
        if outcome.result() == outcome::Result::Succeeded {
            progress.succeeded = progress.total;
        }
        let started_ms = run.map_or(self.unix_ms, |run| run.started_ms);
        let record = v1::Step {
            running: 0,
            started_ms: Some(started_ms),
            ended_ms: Some(self.unix_ms),
            ..report::record(step, &progress)
        };
        let record = self.board.end(record, &progress, outcome);
        let name = &self.board.step(step).name;
        if record.state() == State::Failed {
            session.notice(format!("step {name} failed: {}", record.message));
        } else if self.board.steps.len() <= ANNOUNCED {
            let took = Span::ms(self.unix_ms.saturating_sub(started_ms));
            session.notice(format!("step {name} succeeded after {took}"));
        }
        self.unreported = true;
    }

    /// A running step that does not fit is left out. A later master would begin it again.
    fn save(&self) -> Vec<u8> {
        let mut room = SAVED_RUN_BYTES;
        let runs = self.runs.iter().filter_map(|(&step, run)| {
            let saved = run.save()?;
            // With its key, and the framing of both.
            room = room.checked_sub(saved.encoded_len() + 12)?;
            Some((step, saved))
        });
        Saved { states: self.board.save(), ended: self.board.ended.clone(), runs: runs.collect() }
            .encode_to_vec()
    }
}
