//! What has been done, and where it is. This is all that a later master needs.

use std::collections::BTreeMap;

use anyhow::Result;
use clew_proto::{
    limits::CHECKPOINT_BYTES,
    v1::{Counter, NodeAddress},
};
use prost::Message;

use super::plan::{Kind, Plan};
use crate::{
    counters::{Counters, INPUT_RECORDS, REDUCERS, SKEW},
    folder::part_name,
    proto::{Holder, Place, Run, RunReport, Saved},
};

/// Of the reducers with the most records.
const SKEW_ROWS: usize = 10;
/// The rest of a checkpoint is for the SDK's own part, which lists the containers.
const SAVED_BYTES: usize = CHECKPOINT_BYTES - (192 << 10);

pub struct Ledger {
    /// Its `counters` are filled in when it is saved.
    saved: Saved,
    pub counters: Counters,
    /// Each container's place in `saved.places`.
    places: BTreeMap<u64, u32>,
    done: [u64; 3],
}

impl Ledger {
    pub fn new(plan: &Plan, mut saved: Saved) -> Self {
        let (tasks, mut counters) = (plan.tasks(Kind::Sample).end as usize, Counters::default());
        saved.done.resize(tasks, 0);
        saved.counted.resize(tasks, false);
        saved.reducer_records.resize(plan.count(Kind::Reduce) as usize, 0);
        counters.add_all(&saved.counters).ok();
        let places = saved.places.iter().map(|place| place.container).zip(0..).collect();
        let done = Kind::ALL
            .map(|kind| plan.tasks(kind).filter(|&it| saved.done[it as usize] > 0).count() as u64);
        Self { saved, counters, places, done }
    }

    /// Maps may have run in more containers than a checkpoint can list. Those of the latest are then
    /// saved as not done, and a later master runs them again.
    pub fn save(&self, plan: &Plan) -> Saved {
        let mut saved = Saved { counters: self.counters.list(), ..self.saved.clone() };
        while saved.encoded_len() > SAVED_BYTES && !saved.places.is_empty() {
            saved.places.truncate(saved.places.len() * 3 / 4);
            let maps = &mut saved.done[..plan.count(Kind::Map) as usize];
            for mark in maps.iter_mut().filter(|mark| **mark as usize > saved.places.len()) {
                *mark = 0;
            }
        }
        saved
    }

    pub fn is_done(&self, task: u64) -> bool {
        self.saved.done[task as usize] > 0
    }

    pub fn done(&self, kind: Kind) -> u64 {
        self.done[kind as usize]
    }

    pub fn boundaries(&self) -> &[Vec<u8>] {
        &self.saved.boundaries
    }

    pub fn note_retry(&mut self) {
        self.saved.retried += 1;
    }

    pub fn retries(&self) -> u64 {
        self.saved.retried
    }

    /// Says whether this run's counters are the ones that count for the task.
    pub fn finish(&mut self, plan: &Plan, node: &NodeAddress, report: &RunReport) -> Result<bool> {
        let Run { container, task } = report.run.unwrap_or_default();
        let (kind, mut mark) = (plan.kind(task), 1);
        match kind {
            Kind::Sample => self.saved.boundaries = report.boundaries.clone(),
            Kind::Map if plan.part(task).is_some() => {}
            Kind::Map => {
                mark += *self.places.entry(container).or_insert_with(|| {
                    self.saved.places.push(Place { node: Some(node.clone()), container });
                    self.saved.places.len() as u32 - 1
                });
            }
            Kind::Reduce => {
                let records = report
                    .counters
                    .iter()
                    .find(|it| it.group == REDUCERS && it.name == INPUT_RECORDS);
                let part = plan.part(task).expect("a reducer writes one") as usize;
                self.saved.reducer_records[part] = records.map_or(0, |it| it.value as u64);
            }
        }
        self.saved.done[task as usize] = mark;
        self.done[kind as usize] += 1;
        let counts = kind != Kind::Sample
            && !std::mem::replace(&mut self.saved.counted[task as usize], true);
        if counts { self.counters.add_all(&report.counters).map(|()| true) } else { Ok(false) }
    }

    /// Forgets a map's output, if it is still the one from this run. Gives the node that had it.
    pub fn lose(&mut self, plan: &Plan, run: Run) -> Option<String> {
        if plan.kind(run.task) != Kind::Map {
            return None;
        }
        let node = self.place(run.task).filter(|it| it.container == run.container)?.node.clone()?;
        self.saved.done[run.task as usize] = 0;
        self.done[Kind::Map as usize] -= 1;
        Some(node.name)
    }

    /// Where every map's output is; or nothing, unless all are done.
    pub fn holders(&self, plan: &Plan) -> Option<Vec<Holder>> {
        let mut holders = BTreeMap::new();
        for task in plan.tasks(Kind::Map) {
            let Place { node, container } = self.place(task)?;
            let holder = holders.entry(&node.as_ref()?.name);
            let holder = holder.or_insert_with(|| Holder { node: node.clone(), maps: Vec::new() });
            holder.maps.push(Run { container: *container, task });
        }
        Some(holders.into_values().collect())
    }

    /// The largest reducers, and the median if some are left out.
    pub fn skew(&self) -> Vec<Counter> {
        let mut sizes = Vec::from_iter(self.saved.reducer_records.iter().zip(0..));
        sizes.sort_by_key(|&(&records, part)| (std::cmp::Reverse(records), part));
        let largest =
            sizes.iter().take(SKEW_ROWS).map(|&(records, part)| (part_name(part), *records));
        let median =
            (sizes.len() > SKEW_ROWS).then(|| ("median".into(), *sizes[sizes.len() / 2].0));
        let rows = largest.chain(median).filter(|_| sizes.len() > 1);
        rows.map(|(name, records)| Counter { group: SKEW.into(), name, value: records as i64 })
            .collect()
    }

    fn place(&self, map: u64) -> Option<&Place> {
        self.saved.places.get(self.saved.done[map as usize].checked_sub(1)? as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::{Config, Job, Split, Splits};

    #[test]
    fn a_checkpoint_fits_even_if_each_map_had_a_container_of_its_own() {
        let config = Some(Config { reducers: 1, ..Config::default() });
        let splits = Splits { splits: vec![Split::default(); 100_000], ..Splits::default() };
        let plan = Plan::new(Job { config, ..Job::default() }, splits, String::new());
        let node = NodeAddress { name: "node-1".into(), address: "192.0.2.1:8041".into() };
        let run = |task| Run { container: task + 1, task };
        let mut ledger = Ledger::new(&plan, Saved::default());
        for task in 0..=100_000 {
            let report = RunReport { run: Some(run(task)), ..RunReport::default() };
            ledger.finish(&plan, &node, &report).unwrap();
        }

        let saved = ledger.save(&plan);
        assert!(saved.encoded_len() <= SAVED_BYTES);
        let mut next = Ledger::new(&plan, saved);
        let kept = next.done(Kind::Map);
        assert!(kept > 10_000 && next.done(Kind::Reduce) == 1, "{kept} maps are kept");
        assert!((0..kept).all(|task| next.lose(&plan, run(task)).is_some()));
        assert_eq!(next.done(Kind::Map), 0);
    }
}
