//! The state of every step, and what those that have ended came to.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow};
use clew_proto::{
    StepTask, clip, limits, plural,
    v1::{self, Failure, Outcome, Progress, outcome, step::State},
};
use prost::Message;

use super::report::LISTED;
use crate::{Graph, Step};

const MESSAGE_BYTES: usize = 200;
/// Of the counters of all MapReduce steps. Those of later steps are left out.
const COUNTER_BYTES: usize = 12 << 10;

pub struct Board {
    pub steps: Vec<Step>,
    pub graph: Graph,
    states: Vec<State>,
    /// For each step, how many that it needs are not done.
    unmet: Vec<usize>,
    /// Waiting steps with no unmet need: arrays, and MapReduce jobs.
    pub ready: [BTreeSet<u32>; 2],
    pub ended: Ended,
}

/// It does not grow with the workflow, as every checkpoint has it.
#[derive(Clone, PartialEq, Message)]
pub struct Ended {
    /// Of the first steps by number, and of the first to fail. Their names and needs are left out.
    #[prost(btree_map = "uint32, message", tag = 1)]
    pub records: BTreeMap<u32, v1::Step>,
    /// The sums over their tasks.
    #[prost(message, required, tag = 2)]
    pub progress: Progress,
    /// Of the first few failed steps: a line for each, and its first failure.
    #[prost(message, required, tag = 3)]
    outcome: Outcome,
    #[prost(uint64, tag = 4)]
    failed_steps: u64,
}

pub fn is_done(state: State) -> bool {
    matches!(state, State::Succeeded | State::Skipped)
}

impl Board {
    /// `saved` is empty, or from [`Self::save`].
    pub fn new(steps: Vec<Step>, saved: &[u8], ended: Ended) -> Result<Self> {
        let graph = Graph::of(&steps).map_err(|_| anyhow!("the steps form a cycle"))?;
        let state = |(number, step): (usize, &Step)| match saved
            .get(number)
            .and_then(|&state| State::try_from(i32::from(state)).ok())
        {
            _ if step.skipped => State::Skipped,
            None | Some(State::Running) => State::Waiting,
            Some(state) => state,
        };
        let states = Vec::from_iter(steps.iter().enumerate().map(state));
        let unmet =
            |it: &Step| it.needs.iter().filter(|&&it| !is_done(states[it as usize])).count();
        let unmet = steps.iter().map(unmet).collect();
        let mut board = Self { steps, graph, states, unmet, ready: Default::default(), ended };
        (0..board.steps.len() as u32).for_each(|step| board.offer(step));
        Ok(board)
    }

    pub fn save(&self) -> Vec<u8> {
        self.states.iter().map(|&state| state as u8).collect()
    }

    pub fn states(&self) -> &[State] {
        &self.states
    }

    pub fn state(&self, step: u32) -> State {
        self.states.get(step as usize).copied().unwrap_or_default()
    }

    pub fn step(&self, step: u32) -> &Step {
        &self.steps[step as usize]
    }

    pub fn begin(&mut self, step: u32) {
        self.set(step, State::Running);
    }

    /// Takes in a step's end, with its times in `record`, and gives the whole record.
    pub fn end(&mut self, mut record: v1::Step, progress: &Progress, outcome: Outcome) -> v1::Step {
        let number = record.number;
        self.count(number, progress);
        let mut kept = (number as usize) < LISTED;
        if outcome.result() == outcome::Result::Succeeded {
            self.set(number, State::Succeeded);
            for dependent in self.graph.dependents[number as usize].clone() {
                self.unmet[dependent as usize] -= 1;
                self.offer(dependent);
            }
        } else {
            self.set(number, State::Failed);
            self.stop_dependents(number);
            record.message = why(&outcome);
            self.note_failure(number, outcome);
            kept |= self.ended.failed_steps <= LISTED as u64;
        }
        record.set_state(self.state(number));
        self.ended.records.extend(kept.then(|| (number, record.clone())));
        record
    }

    /// The app's, once no step can run.
    pub fn outcome(&self) -> Outcome {
        let Ended { failed_steps, outcome, .. } = &self.ended;
        if *failed_steps == 0 {
            return Outcome { result: outcome::Result::Succeeded.into(), ..Outcome::default() };
        }
        let stopped = self.states.iter().filter(|&&state| state == State::Stopped).count();
        let stopped = if stopped > 0 { format!(", which stopped {stopped}") } else { "".into() };
        let steps = plural(self.steps.len() as u64, "step");
        let message = format!("{failed_steps} of {steps} failed{stopped}{}", outcome.message);
        Outcome { result: outcome::Result::Failed.into(), message, ..outcome.clone() }
    }

    fn set(&mut self, step: u32, state: State) {
        self.states[step as usize] = state;
        self.ready.iter_mut().for_each(|ready| _ = ready.remove(&step));
    }

    fn offer(&mut self, step: u32) {
        if self.state(step) == State::Waiting && self.unmet[step as usize] == 0 {
            let kind = usize::from(self.step(step).is_mapreduce());
            self.ready[kind].insert(step);
        }
    }

    fn stop_dependents(&mut self, failed: u32) {
        let mut reached = self.graph.dependents[failed as usize].clone();
        while let Some(step) = reached.pop() {
            if self.state(step) == State::Waiting {
                self.set(step, State::Stopped);
                reached.extend(&self.graph.dependents[step as usize]);
            }
        }
    }

    fn count(&mut self, step: u32, progress: &Progress) {
        let (sum, name) = (&mut self.ended.progress, &self.steps[step as usize].name);
        add(sum, &Progress { running: 0, ..progress.clone() });
        let before = sum.counters.len();
        let named =
            |it: &v1::Counter| v1::Counter { group: format!("{name}: {}", it.group), ..it.clone() };
        sum.counters.extend(progress.counters.iter().map(named));
        if sum.counters.len() > before && sum.encoded_len() > COUNTER_BYTES {
            sum.counters.truncate(before);
        }
    }

    fn note_failure(&mut self, step: u32, own: Outcome) {
        let Ended { failed_steps, outcome, .. } = &mut self.ended;
        *failed_steps += 1;
        if *failed_steps == 1 {
            outcome.exit_code = own.exit_code;
        }
        if *failed_steps <= limits::FAILURES as u64 {
            if !own.message.is_empty() {
                let name = &self.steps[step as usize].name;
                outcome.message += &format!("\nstep {name}: {}", own.message);
            }
            let index = |task| StepTask { step, task }.index();
            let first = own.failures.into_iter().take(1);
            outcome.failures.extend(first.map(|it| Failure { task: it.task.map(index), ..it }));
        }
    }
}

/// Adds the counts and the use of a step's tasks.
pub fn add(sum: &mut Progress, part: &Progress) {
    sum.total += part.total;
    sum.running += part.running;
    sum.succeeded += part.succeeded;
    sum.failed += part.failed;
    sum.retried += part.retried;
    sum.succeeded_with_output += part.succeeded_with_output;
    sum.peak_memory_bytes = sum.peak_memory_bytes.max(part.peak_memory_bytes);
    sum.cpu_micros += part.cpu_micros;
    sum.run_micros += part.run_micros;
}

fn why(outcome: &Outcome) -> String {
    let exit = outcome.failures.first().and_then(|failure| failure.exit.as_ref());
    let mut why = match (outcome.message.as_str(), exit) {
        ("", Some(exit)) => format!("it {exit}"),
        (message, Some(exit)) => format!("{message}: one {exit}"),
        (message, None) => message.to_owned(),
    }
    .replace('\n', "; ");
    clip(&mut why, MESSAGE_BYTES);
    why
}
