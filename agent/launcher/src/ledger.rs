//! A container's tasks and outcomes, and how much of them the NodeManager has been told.

use std::collections::VecDeque;

use clew_proto::{
    limits::{UNACKNOWLEDGED_OUTCOMES, UNFINISHED_TASKS},
    v1::{
        ContainerUpdate, Exit, Stop, Task, TaskLedger, TaskOutcome, TaskSummary, Usage, exit::Cause,
    },
};

use crate::outbox::Urgency;

/// Keeps a message under 4 MiB, even if every task failed at length.
const OUTCOMES_PER_MESSAGE: usize = 1024;

#[derive(Default)]
pub struct Ledger {
    waiting: VecDeque<Task>,
    /// How many were waiting after the last refill.
    refilled_to: usize,
    running: Option<u64>,
    first_outcome: u64,
    outcomes: VecDeque<TaskOutcome>,
    /// How many of `outcomes` this connection has been sent.
    told: usize,
    /// Of all the tasks that have run, for the container's end.
    summary: TaskSummary,
    usage: Usage,
    stop: Option<Stop>,
    end: Option<Exit>,
    told_end: bool,
}

/// What a container's thread should do when it has no task.
pub enum Next {
    Run(Task),
    Wait,
    End(Box<Exit>),
}

/// More tasks than the contract allows.
pub struct Overfull;

impl Ledger {
    pub fn add(&mut self, tasks: Vec<Task>) -> Result<(), Overfull> {
        let held = self.outcomes.len() + self.waiting.len() + tasks.len();
        if held > UNACKNOWLEDGED_OUTCOMES + UNFINISHED_TASKS {
            return Err(Overfull);
        }
        if !self.ended() {
            self.waiting.extend(tasks);
            self.refilled_to = self.waiting.len();
        }
        Ok(())
    }

    pub fn next(&mut self) -> Next {
        if let Some(stop) = &self.stop {
            let mut end = stopped(stop);
            if self.summary.runs > 0 {
                (end.tasks, end.usage) = (Some(self.summary.clone()), Some(self.usage));
            }
            return Next::End(end.into());
        }
        let Some(task) = self.waiting.pop_front() else { return Next::Wait };
        self.running = Some(task.index);
        Next::Run(task)
    }

    /// Records the running task's exit. It is urgent if the master may want to act on it: to
    /// retry, or to refill the queue before it runs dry.
    pub fn finish(&mut self, exit: Exit) -> Urgency {
        let left = self.waiting.len();
        let urgent = !exit.succeeded() || left == 0 || left == self.refilled_to / 2;
        let index = self.running.take().expect("a task is running");
        self.summary.runs += 1;
        self.usage.add(exit.usage.unwrap_or_default());
        if exit.at_fault() {
            self.summary.failed += 1;
            if self.summary.failures.is_empty() {
                self.summary.failures.push(TaskOutcome { index, exit: Some(exit.clone()) });
            }
        }
        self.outcomes.push_back(TaskOutcome { index, exit: Some(exit) });
        if urgent { Urgency::Now } else { Urgency::Soon }
    }

    pub fn recall(&mut self) {
        let exit = Some(Exit::new(Cause::NotStarted, ""));
        let recalled = self.waiting.drain(..);
        self.outcomes
            .extend(recalled.map(|task| TaskOutcome { index: task.index, exit: exit.clone() }));
    }

    /// The first stop stands, unless this one is in more of a hurry.
    pub fn stop(&mut self, stop: Stop) {
        if self.stop.as_ref().is_none_or(|first| first.after_task && !stop.after_task) {
            self.stop = Some(stop);
        }
    }

    /// The exit for the running task, if it should be interrupted.
    pub fn interruption(&self) -> Option<Exit> {
        self.stop.as_ref().filter(|stop| !stop.after_task).map(stopped)
    }

    pub fn end(&mut self, exit: Exit) {
        self.recall();
        self.end = Some(exit);
    }

    pub fn ended(&self) -> bool {
        self.end.is_some()
    }

    pub fn idle(&self) -> bool {
        self.running.is_none()
    }

    pub fn acknowledge(&mut self, outcomes: u64) {
        let count = outcomes.saturating_sub(self.first_outcome).min(self.told as u64);
        self.outcomes.drain(..count as usize);
        self.first_outcome += count;
        self.told -= count as usize;
    }

    /// What the NodeManager has not been told, to be sent in order.
    pub fn news(&mut self) -> Vec<ContainerUpdate> {
        let mut updates = Vec::new();
        while self.told < self.outcomes.len() || (self.ended() && !self.told_end) {
            updates.push(self.next_update());
        }
        updates
    }

    /// Everything, for a new connection.
    pub fn snapshot(&mut self) -> Vec<ContainerUpdate> {
        (self.told, self.told_end) = (0, false);
        let mut updates = vec![self.next_update()];
        updates.extend(self.news());
        let last = updates.last_mut().and_then(|last| last.ledger.as_mut());
        last.expect("each update has a ledger").unfinished =
            self.running.into_iter().chain(self.waiting.iter().map(|task| task.index)).collect();
        updates
    }

    fn next_update(&mut self) -> ContainerUpdate {
        let ledger = TaskLedger {
            first_outcome: self.first_outcome + self.told as u64,
            outcomes: self
                .outcomes
                .range(self.told..)
                .take(OUTCOMES_PER_MESSAGE)
                .cloned()
                .collect(),
            ..Default::default()
        };
        self.told += ledger.outcomes.len();
        let end = self.end.clone().filter(|_| self.told == self.outcomes.len());
        self.told_end = end.is_some();
        ContainerUpdate { ledger: Some(ledger), end, ..Default::default() }
    }
}

fn stopped(stop: &Stop) -> Exit {
    Exit::new(stop.cause(), &stop.detail)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    fn tasks(indexes: std::ops::Range<u64>) -> Vec<Task> {
        indexes.map(|index| Task { index, ..Default::default() }).collect()
    }

    #[test]
    fn an_outcome_is_urgent_on_failure_at_half_the_queue_and_at_its_end() {
        let mut ledger = Ledger::default();
        assert!(ledger.add(tasks(0..8)).is_ok());
        let urgent = [0, 1, 0, 0, 0, 0, 0, 0].map(|code| {
            ledger.next();
            ledger.finish(Exit::exited(code)) == Urgency::Now
        });
        assert_eq!(urgent, [false, true, false, true, false, false, false, true]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default()
        })]

        #[test]
        fn every_task_is_heard_of_once_whatever_is_lost(steps in vec((0..6, 0..700u64), 0..40)) {
            let (mut ledger, mut added, mut heard) = (Ledger::default(), 0, Vec::new());
            let hear = |heard: &mut Vec<u64>, updates: Vec<ContainerUpdate>| {
                for part in updates.into_iter().filter_map(|update| update.ledger) {
                    let known = heard.len().checked_sub(part.first_outcome as usize).unwrap();
                    heard.extend(part.outcomes.iter().skip(known).map(|outcome| outcome.index));
                }
            };
            for (step, count) in steps {
                match step {
                    0 => {
                        prop_assert!(ledger.add(tasks(added..added + count)).is_ok());
                        added += count;
                    }
                    1 if matches!(ledger.next(), Next::Run(_)) => drop(ledger.finish(Exit::exited(0))),
                    2 => ledger.recall(),
                    3 => ledger.acknowledge(count.min(heard.len() as u64)),
                    4 => {
                        ledger.news();
                        hear(&mut heard, ledger.snapshot());
                    }
                    _ => hear(&mut heard, ledger.news()),
                }
            }
            ledger.end(Exit::default());
            let last = ledger.news();
            prop_assert_eq!(last.iter().position(|update| update.end.is_some()), Some(last.len() - 1));
            hear(&mut heard, last);
            prop_assert_eq!(heard, Vec::from_iter(0..added));
        }
    }
}
