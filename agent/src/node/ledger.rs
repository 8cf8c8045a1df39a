//! A copy of one container's ledger, which counts a task from the moment that a master sends it.

use std::collections::VecDeque;

use clew_proto::{
    limits::{QUEUED_TASK_BYTES, UNACKNOWLEDGED_OUTCOMES, UNFINISHED_TASKS, require, require_size},
    v1::{Exit, Task, TaskLedger, TaskOutcome, exit::Cause},
};
use prost::Message;

#[derive(Default)]
pub(super) struct Ledger {
    acknowledged: u64,
    outcomes: VecDeque<TaskOutcome>,
    unfinished: VecDeque<Unfinished>,
    unfinished_bytes: usize,
}

struct Unfinished {
    index: u64,
    bytes: usize,
}

impl From<TaskLedger> for Ledger {
    /// The launcher does not say how large its tasks are, so they count as empty.
    fn from(held: TaskLedger) -> Self {
        let unfinished = held.unfinished.iter().map(|&index| Unfinished { index, bytes: 0 });
        Self {
            acknowledged: held.first_outcome,
            unfinished: unfinished.collect(),
            outcomes: held.outcomes.into(),
            unfinished_bytes: 0,
        }
    }
}

impl Ledger {
    /// Adds all the tasks, or names the limit that they would break and adds none.
    pub fn queue(&mut self, tasks: &[Task]) -> Result<(), String> {
        self.check_room(tasks).map_err(|invalid| invalid.0)?;
        for task in tasks {
            let bytes = task.encoded_len();
            self.unfinished_bytes += bytes;
            self.unfinished.push_back(Unfinished { index: task.index, bytes });
        }
        Ok(())
    }

    fn check_room(&self, tasks: &[Task]) -> Result<(), clew_proto::limits::Invalid> {
        let unfinished = self.unfinished.len() + tasks.len();
        require(unfinished <= UNFINISHED_TASKS, || {
            format!("it would have {unfinished} unfinished tasks; the limit is {UNFINISHED_TASKS}")
        })?;
        let owed = self.outcomes.len() + unfinished;
        require(owed <= UNACKNOWLEDGED_OUTCOMES, || {
            let limit = UNACKNOWLEDGED_OUTCOMES;
            format!("it would have {owed} unacknowledged outcomes; the limit is {limit}")
        })?;
        let bytes = self.unfinished_bytes + tasks.iter().map(Task::encoded_len).sum::<usize>();
        require_size("its queue of tasks", bytes, QUEUED_TASK_BYTES)
    }

    /// Adds the outcomes, and gives them back numbered, as news.
    pub fn record(&mut self, outcomes: Vec<TaskOutcome>) -> TaskLedger {
        let first_outcome = self.next_outcome();
        for outcome in &outcomes {
            // It is the first, or the second if it was recalled.
            let place = self.unfinished.iter().position(|task| task.index == outcome.index);
            if let Some(task) = place.and_then(|place| self.unfinished.remove(place)) {
                self.unfinished_bytes -= task.bytes;
            }
        }
        self.outcomes.extend(outcomes.iter().cloned());
        TaskLedger { first_outcome, outcomes, ..TaskLedger::default() }
    }

    /// An outcome for each unfinished task, none of which has started.
    pub fn unstarted(&self) -> Vec<TaskOutcome> {
        let exit = Some(Exit::new(Cause::NotStarted, ""));
        let outcome = |task: &Unfinished| TaskOutcome { index: task.index, exit: exit.clone() };
        self.unfinished.iter().map(outcome).collect()
    }

    /// For a container that has ended: no outcome follows.
    pub fn close(&mut self) {
        self.unfinished = VecDeque::new();
        self.unfinished_bytes = 0;
    }

    /// Drops the outcomes below `number`. Gives the number of the first that is left, if it rose.
    pub fn acknowledge(&mut self, number: u64) -> Option<u64> {
        let count = number.min(self.next_outcome()).saturating_sub(self.acknowledged);
        self.outcomes.drain(..count as usize);
        self.acknowledged += count;
        (count > 0).then_some(self.acknowledged)
    }

    pub fn snapshot(&self) -> TaskLedger {
        TaskLedger {
            first_outcome: self.acknowledged,
            outcomes: self.outcomes.iter().cloned().collect(),
            unfinished: self.unfinished.iter().map(|task| task.index).collect(),
        }
    }

    pub fn has_had_a_task(&self) -> bool {
        self.next_outcome() > 0 || self.is_busy()
    }

    pub fn is_busy(&self) -> bool {
        !self.unfinished.is_empty()
    }

    pub fn is_acknowledged(&self) -> bool {
        self.outcomes.is_empty()
    }

    fn next_outcome(&self) -> u64 {
        self.acknowledged + self.outcomes.len() as u64
    }
}
