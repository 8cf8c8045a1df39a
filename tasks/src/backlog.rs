//! The tasks that have not finished. One that has never been handed out takes no memory.

use std::collections::{BTreeMap, BTreeSet};

use clew_client::master::{Tries, Verdict};
use prost::Message;

/// With this many tasks waiting to run again, no new one starts. It bounds the checkpoint.
const WAITING: u64 = 10_000;
/// Past this many classes, a task's wish to avoid nodes is dropped.
const CLASSES: usize = 16;

/// What a waiting task needs of a container.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Class {
    pub memory_mib: u64,
    pub avoid: Vec<String>,
}

pub struct Backlog {
    total: u64,
    /// Tasks from here on have never been handed out.
    next: u64,
    fresh: Class,
    /// The unfinished tasks below `next`. Each is running, or in `waiting`.
    open: BTreeMap<u64, Open>,
    waiting: BTreeMap<Class, BTreeSet<u64>>,
}

#[derive(Default)]
struct Open {
    tries: Tries,
    /// Above 1 only while a new master reads through what happened since the checkpoint.
    runs: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct SavedBacklog {
    #[prost(uint64, tag = 1)]
    next: u64,
    #[prost(uint64, repeated, tag = 2)]
    untried: Vec<u64>,
    #[prost(message, repeated, tag = 3)]
    tried: Vec<SavedTries>,
}

#[derive(Clone, PartialEq, Message)]
struct SavedTries {
    #[prost(uint64, tag = 1)]
    task: u64,
    #[prost(uint32, tag = 2)]
    failures: u32,
    #[prost(uint32, tag = 3)]
    failed_launches: u32,
    #[prost(uint64, optional, tag = 4)]
    grown_mib: Option<u64>,
}

impl Backlog {
    pub fn new(total: u64, memory_mib: u64, saved: SavedBacklog) -> Self {
        let fresh = Class { memory_mib, avoid: Vec::new() };
        let mut backlog = Self {
            total,
            next: saved.next,
            fresh,
            open: BTreeMap::new(),
            waiting: BTreeMap::new(),
        };
        saved.untried.into_iter().for_each(|task| backlog.queue(task));
        for SavedTries { task, failures, failed_launches, grown_mib } in saved.tried {
            let tries = Tries { failures, failed_launches, grown_mib, failed_on: Vec::new() };
            backlog.open.insert(task, Open { tries, runs: 0 });
            backlog.queue(task);
        }
        backlog
    }

    pub fn save(&self) -> SavedBacklog {
        let mut saved = SavedBacklog { next: self.next, ..SavedBacklog::default() };
        for (&task, open) in &self.open {
            match open.tries {
                Tries { failures: 0, failed_launches: 0, grown_mib: None, .. } => {
                    saved.untried.push(task)
                }
                Tries { failures, failed_launches, grown_mib, .. } => {
                    saved.tried.push(SavedTries { task, failures, failed_launches, grown_mib });
                }
            }
        }
        saved
    }

    pub fn is_empty(&self) -> bool {
        self.next >= self.total && self.open.is_empty()
    }

    /// How many tasks could start now.
    pub fn ready(&self) -> u64 {
        self.waiting_count() + self.fresh_count()
    }

    /// The same by class, with those that run again first.
    pub fn demand(&self) -> Vec<(Class, u64)> {
        let again = self.waiting.iter().filter(|(class, _)| **class != self.fresh);
        let fresh = self.fresh_count()
            + self.waiting.get(&self.fresh).map_or(0, |tasks| tasks.len() as u64);
        again
            .map(|(class, tasks)| (class.clone(), tasks.len() as u64))
            .chain([(self.fresh.clone(), fresh)])
            .collect()
    }

    /// Hands out a task of a class that `suits`.
    pub fn take(&mut self, suits: impl Fn(&Class) -> bool) -> Option<u64> {
        let again = self
            .waiting
            .iter()
            .find(|(class, _)| suits(class))
            .and_then(|(_, tasks)| tasks.first().copied());
        let task = again
            .or_else(|| (self.fresh_count() > 0 && suits(&self.fresh)).then_some(self.next))?;
        self.claim(task);
        Some(task)
    }

    /// Notes that a run of the task has begun.
    pub fn claim(&mut self, task: u64) {
        // An earlier master handed it out after its checkpoint, and those before it too.
        for skipped in self.next..task.min(self.total) {
            self.queue(skipped);
        }
        if (self.next..self.total).contains(&task) {
            self.open.insert(task, Open::default());
            self.next = task + 1;
        }
        if let Some(open) = self.open.get_mut(&task) {
            open.runs += 1;
            self.waiting.retain(|_, tasks| !(tasks.remove(&task) && tasks.is_empty()));
        }
    }

    /// Ends a run as `judge` decides. `None` means that the task had finished already.
    pub fn end(
        &mut self,
        task: u64,
        judge: impl FnOnce(&mut Tries) -> Verdict,
    ) -> Option<(Verdict, Tries)> {
        let open = self.open.get_mut(&task)?;
        open.runs = open.runs.saturating_sub(1);
        let (verdict, tries) = (judge(&mut open.tries), open.tries.clone());
        match verdict {
            Verdict::Again if open.runs == 0 => self.queue(task),
            Verdict::Again => {}
            Verdict::Succeeded | Verdict::Failed => drop(self.open.remove(&task)),
        }
        Some((verdict, tries))
    }

    fn queue(&mut self, task: u64) {
        let tries = &self.open.entry(task).or_default().tries;
        let memory_mib = tries.grown_mib.unwrap_or(self.fresh.memory_mib);
        let mut class = Class { memory_mib, avoid: tries.failed_on.clone() };
        class.avoid.sort();
        if self.waiting.len() >= CLASSES && !self.waiting.contains_key(&class) {
            class.avoid.clear();
        }
        self.waiting.entry(class).or_default().insert(task);
    }

    fn waiting_count(&self) -> u64 {
        self.waiting.values().map(|tasks| tasks.len() as u64).sum()
    }

    fn fresh_count(&self) -> u64 {
        if self.waiting_count() < WAITING { self.total.saturating_sub(self.next) } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};

    use super::*;

    const TOTAL: u64 = 40;

    /// A backlog, beside a plain record of what was done with it.
    struct Model {
        backlog: Backlog,
        running: Vec<u64>,
        finished: BTreeSet<u64>,
        failures: BTreeMap<u64, u32>,
    }

    impl Model {
        fn new() -> Self {
            let backlog = Backlog::new(TOTAL, 64, SavedBacklog::default());
            let (running, finished, failures) = Default::default();
            Self { backlog, running, finished, failures }
        }

        /// Hands a task out, or ends a running one in one of three ways.
        fn step(&mut self, (step, which): (u8, Index)) {
            if step > 2 || self.running.is_empty() {
                return self.running.extend(self.backlog.take(|_| true));
            }
            let task = self.running.swap_remove(which.index(self.running.len()));
            self.backlog.end(task, |tries| match step {
                0 => {
                    self.finished.insert(task);
                    Verdict::Succeeded
                }
                1 => {
                    *self.failures.entry(task).or_default() += 1;
                    tries.failures += 1;
                    tries.failed_on.push(format!("node-{}", which.index(20)));
                    Verdict::Again
                }
                _ => Verdict::Again,
            });
        }

        fn unfinished(&self) -> Vec<u64> {
            (0..TOTAL).filter(|task| !self.finished.contains(task)).collect()
        }
    }

    fn steps() -> impl Strategy<Value = Vec<(u8, Index)>> {
        vec((0..6u8, any::<Index>()), 0..200)
    }

    fn restored(saved: &SavedBacklog) -> Backlog {
        Backlog::new(TOTAL, 64, SavedBacklog::decode(&*saved.encode_to_vec()).unwrap())
    }

    fn sorted(mut tasks: Vec<u64>) -> Vec<u64> {
        tasks.sort_unstable();
        tasks
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 128, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default()
        })]

        #[test]
        fn each_unfinished_task_either_runs_or_waits(steps in steps()) {
            let mut model = Model::new();
            for step in steps {
                model.step(step);
                let waiting = (model.unfinished().len() - model.running.len()) as u64;
                let demand: u64 = model.backlog.demand().iter().map(|(_, count)| count).sum();
                prop_assert_eq!((model.backlog.ready(), demand), (waiting, waiting));
                prop_assert_eq!(model.backlog.is_empty(), model.unfinished().is_empty());
            }
            let all = [drain(&mut model.backlog), model.running.clone()].concat();
            prop_assert_eq!(sorted(all), model.unfinished());
        }

        #[test]
        fn a_checkpoint_keeps_the_unfinished_tasks_and_their_failures(steps in steps()) {
            let mut model = Model::new();
            steps.into_iter().for_each(|step| model.step(step));
            let saved = model.backlog.save();
            let mut next = restored(&saved);
            prop_assert_eq!(next.save(), saved);
            prop_assert_eq!(sorted(drain(&mut next)), model.unfinished());
            for task in model.unfinished() {
                let (_, tries) = next.end(task, |_| Verdict::Succeeded).unwrap();
                prop_assert_eq!(tries.failures, model.failures.get(&task).copied().unwrap_or(0));
            }
            prop_assert!(next.is_empty());
        }

        #[test]
        fn what_happened_since_a_checkpoint_may_be_told_in_any_order(
            before in steps(),
            since in steps(),
            order in Just(Vec::from_iter(0..TOTAL)).prop_shuffle(),
        ) {
            let mut model = Model::new();
            before.into_iter().for_each(|step| model.step(step));
            let mut next = restored(&model.backlog.save());
            since.into_iter().for_each(|step| model.step(step));
            for task in order {
                if model.finished.contains(&task) {
                    next.claim(task);
                    next.end(task, |_| Verdict::Succeeded);
                } else if model.running.contains(&task) {
                    next.claim(task);
                }
            }
            prop_assert_eq!(sorted(drain(&mut next)), sorted(drain(&mut model.backlog)));
        }
    }

    fn drain(backlog: &mut Backlog) -> Vec<u64> {
        std::iter::from_fn(|| backlog.take(|_| true)).collect()
    }

    #[test]
    fn a_billion_waiting_tasks_are_one_number() {
        let backlog = Backlog::new(1_000_000_000, 64, SavedBacklog::default());
        assert_eq!(
            (backlog.ready(), backlog.open.len(), backlog.save().encoded_len()),
            (1_000_000_000, 0, 0)
        );
    }

    #[test]
    fn a_new_master_runs_only_what_neither_checkpoint_nor_agents_account_for() {
        let mut old = Backlog::new(8, 64, SavedBacklog::default());
        let handed_out = [(); 3].map(|()| old.take(|_| true).unwrap());
        old.end(handed_out[1], |_| Verdict::Succeeded);

        let mut new = Backlog::new(8, 64, old.save());
        // Task 2 was recalled from one container and runs in another. Task 5 began later.
        [2, 2, 5].into_iter().for_each(|task| new.claim(task));
        new.end(2, |_| Verdict::Again);
        assert_eq!(drain(&mut new), [0, 3, 4, 6, 7]);
    }

    #[test]
    fn new_tasks_wait_while_too_many_are_to_run_again() {
        let mut backlog = Backlog::new(WAITING + 1, 64, SavedBacklog::default());
        for _ in 0..WAITING {
            let task = backlog.take(|class| class.avoid.is_empty()).unwrap();
            backlog.end(task, |tries| {
                tries.failed_on.push("node-1".into());
                Verdict::Again
            });
        }
        assert_eq!(backlog.take(|class| class.avoid.is_empty()), None);
        assert_eq!(drain(&mut backlog).len() as u64, WAITING + 1);
    }
}
