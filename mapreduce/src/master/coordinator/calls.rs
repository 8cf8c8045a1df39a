//! What tasks and the client ask of the master, and tell it.

use std::{collections::BTreeMap, time::Duration};

use clew_proto::{
    ContainerId,
    v1::{Phase, Progress},
};

use super::{Coordinator, Kind, Running};
use crate::proto::{MapWork, ReduceWork, Run, RunReport, Work, work};

/// Of each phase's running tasks.
const STATUSES: usize = 5;

impl Coordinator {
    /// Nothing, if the run has been given up.
    pub fn work_for(&mut self, run: Run) -> Option<Work> {
        let task = self.running(run)?.task;
        let kind = match self.plan.kind(task) {
            Kind::Sample => work::Kind::Sample(self.plan.sample()),
            Kind::Map => work::Kind::Map(MapWork {
                split: self.plan.split(task).cloned(),
                boundaries: self.ledger.boundaries().to_vec(),
            }),
            Kind::Reduce => {
                let Some(holders) = self.ledger.holders(&self.plan) else {
                    // A map has been lost since the reducer was launched. Any entry in `lost` has
                    // the reducer's end count as giving way, and not as a failure.
                    self.running(run)?.report.lost.push(run);
                    return None;
                };
                let (partition, ca) = (self.plan.part(task)? as u32, self.plan.ca.clone());
                work::Kind::Reduce(ReduceWork { partition, ca, holders })
            }
        };
        Some(Work {
            config: Some(self.plan.config.clone()),
            maps: self.plan.count(Kind::Map) as u32,
            earlier_runs: self.histories.get(&task)?.begun - 1,
            kind: Some(kind),
        })
    }

    /// Says whether the run is still wanted.
    pub fn hear(&mut self, now: Duration, report: RunReport) -> bool {
        let run = report.run.unwrap_or_default();
        let Some(running) = self.running(run) else {
            // It began its draft just as it was given up. A finished one may be being published.
            if !report.finished {
                self.discard(run.task, report.ticket);
            }
            return false;
        };
        (running.moved, running.report) = (now, report);
        true
    }

    pub fn progress(&self) -> Progress {
        let phase = |kind: Kind| {
            let (tasks, succeeded) = (self.plan.count(kind), self.ledger.done(kind));
            let own = || self.runs().filter(move |run| self.plan.kind(run.task) == kind);
            let furthest: BTreeMap<_, _> = own().map(|run| (run.task, run.report.done)).collect();
            let speaking = own().filter(|run| !run.report.status.is_empty()).take(STATUSES);
            Phase {
                name: kind.name().into(),
                tasks,
                running: furthest.len() as u64,
                succeeded,
                done: ((succeeded as f32 + furthest.values().sum::<f32>()) / tasks as f32).min(1.0),
                statuses: speaking
                    .map(|it| format!("{}: {}", self.plan.describe(it.task), it.report.status))
                    .collect(),
            }
        };
        let phases = Vec::from_iter(
            Kind::ALL.into_iter().filter(|&kind| self.plan.count(kind) > 0).map(phase),
        );
        Progress {
            total: phases.iter().map(|phase| phase.tasks).sum(),
            running: phases.iter().map(|phase| phase.running).sum(),
            succeeded: phases.iter().map(|phase| phase.succeeded).sum(),
            retried: self.ledger.retries(),
            phases,
            counters: [self.ledger.counters.list(), self.ledger.skew()].concat(),
            contact: Some(self.contact.clone()),
            ..self.usage.clone()
        }
    }

    fn running(&mut self, run: Run) -> Option<&mut Running> {
        let worker = self.workers.get_mut(&ContainerId(run.container))?;
        worker.run.as_mut().filter(|running| running.task == run.task)
    }
}
