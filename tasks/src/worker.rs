//! One container of an array, and how many tasks to queue in it.

use std::time::Duration;

use clew_proto::v1::Grant;

use crate::backlog::Class;

/// A container's queue holds about this much work, so that it does not run dry during a round trip.
const QUEUED_WORK: Duration = Duration::from_millis(40);
const DEEPEST_QUEUE: u64 = 256;
/// Of all containers together. It bounds the checkpoint.
const QUEUED_TASKS: u64 = 50_000;
/// Behind a longer task nothing is queued: the round trip costs less than a task that is stuck.
const SHORT_TASK: Duration = Duration::from_secs(1);
/// Tasks are recalled from behind one that has taken this much longer than twice the usual.
pub const STALL: Duration = Duration::from_millis(100);

pub struct Worker {
    pub node: String,
    pub memory_mib: u64,
    /// The scheduler granted it on a node that the ask avoided, so there is no other.
    pub last_resort: bool,
    /// Tasks that have not ended, the running one among them.
    pub tasks: u64,
    /// Until a task has run: the one to charge if the container cannot be set up.
    pub first_task: Option<u64>,
    /// When its running task began.
    pub since: Duration,
    pub state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Granted,
    Working,
    /// Its queue was recalled, and stays empty until the running task ends.
    Stalled,
    /// It gets no more tasks, and is released once it has none.
    Closing,
    Released,
}

/// How long tasks have taken of late.
#[derive(Default)]
pub struct Pace(Option<Duration>);

impl Worker {
    pub fn new(grant: Grant, state: State, now: Duration) -> Self {
        Self {
            node: grant.node.unwrap_or_default().name,
            memory_mib: grant.resources.unwrap_or_default().memory_mib,
            last_resort: false,
            tasks: 0,
            first_task: None,
            since: now,
            state,
        }
    }

    pub fn suits(&self, class: &Class) -> bool {
        class.memory_mib == self.memory_mib
            && (self.last_resort || !class.avoid.contains(&self.node))
    }
}

impl Pace {
    pub fn note(&mut self, run: Duration) {
        self.0 = Some(self.0.map_or(run, |usual| (usual * 7 + run) / 8));
    }

    /// How many tasks each of `workers` should hold while `ready` more wait. Near the end queues
    /// shrink, so that all finish together.
    pub fn depth(&self, workers: u64, ready: u64) -> u64 {
        let Some(usual) = self.0.filter(|usual| *usual < SHORT_TASK) else { return 1 };
        let enough = (QUEUED_WORK.as_micros() / usual.as_micros().max(1)) as u64;
        enough.clamp(2, DEEPEST_QUEUE).min(1 + ready.min(QUEUED_TASKS) / workers.max(1))
    }

    pub fn is_stalled(&self, worker: &Worker, now: Duration) -> bool {
        now > worker.since + STALL + self.0.unwrap_or_default() * 2
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 128, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default()
        })]

        #[test]
        fn every_worker_gets_a_task_and_the_queues_together_stay_bounded(
            runs in vec((0..24u32).prop_map(|bits| Duration::from_micros((1 << bits) - 1)), 0..4),
            workers in 1..10_000u64,
            ready in 0..1_000_000u64,
        ) {
            let mut pace = Pace::default();
            runs.iter().for_each(|&run| pace.note(run));
            let depth = pace.depth(workers, ready);
            prop_assert!((1..=DEEPEST_QUEUE).contains(&depth));
            prop_assert!((depth - 1) * workers <= ready.min(QUEUED_TASKS));
            prop_assert!(depth == 1 || runs.iter().any(|&run| run < SHORT_TASK));
        }
    }
}
