//! The node in figures, for its metrics.

use std::collections::BTreeMap;

use clew_proto::v1::{NodeCensus, Resources, TaskOutcome, exit::Cause};

use super::{Node, leader::Leader};

/// The tasks that have ended since the NodeManager started, by [`clew_proto::v1::Exit::label`].
#[derive(Default)]
pub(super) struct Tally {
    ended: BTreeMap<&'static str, u64>,
    cpu_micros: u64,
}

impl Tally {
    pub fn count(&mut self, outcomes: &[TaskOutcome]) {
        let exits = outcomes.iter().filter_map(|outcome| outcome.exit.as_ref());
        for exit in exits.filter(|exit| exit.cause() != Cause::NotStarted) {
            *self.ended.entry(exit.label()).or_default() += 1;
            self.cpu_micros += exit.usage.and_then(|usage| usage.cpu_micros).unwrap_or_default();
        }
    }
}

impl Node {
    pub fn census(&self) -> NodeCensus {
        let live = self.containers.values().filter(|container| container.exit().is_none());
        let granted = live.clone().filter_map(|container| container.grant.resources.as_ref());
        let (memory_mib, cpu_millis) =
            granted.fold((0, 0), |sum, it| (sum.0 + it.memory_mib, sum.1 + it.cpu_millis));
        NodeCensus {
            registered: matches!(self.leader, Leader::Registered(_)),
            has_launcher: self.is_ready(),
            health: self.health.clone(),
            capacity: Some(self.profile.capacity.clone()),
            allocated: Some(Resources::new(memory_mib, cpu_millis)),
            containers: live.count() as u64,
            tasks_ended: self.tally.ended.iter().map(|(&how, &n)| (how.into(), n)).collect(),
            task_cpu_micros: self.tally.cpu_micros,
        }
    }
}
