//! Named sums, of a run or of a job.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use clew_proto::v1::Counter;

/// The groups of clew's own counters.
pub const JOB: &str = "Job";
pub const MAPS: &str = "Maps";
pub const REDUCERS: &str = "Reducers";
pub const SKEW: &str = "Input records by reducer";
pub const INPUT_RECORDS: &str = "input records";

const COUNTERS: usize = 200;
const NAME_BYTES: usize = 128;

#[derive(Clone, Default)]
pub struct Counters {
    groups: BTreeMap<String, BTreeMap<String, i64>>,
    /// How many are in the job's own groups.
    own: usize,
    /// How many are in clew's.
    built_in: usize,
}

impl Counters {
    pub fn add(&mut self, group: &str, name: &str, amount: i64) -> Result<()> {
        if let Some(sum) = self.groups.get_mut(group).and_then(|group| group.get_mut(name)) {
            *sum = sum.saturating_add(amount);
            return Ok(());
        }
        ensure!(
            group.len() + name.len() <= NAME_BYTES,
            "a counter's group and name may take {NAME_BYTES} bytes together"
        );
        // A program that adds to clew's groups is bounded all the same.
        let is_built_in = [JOB, MAPS, REDUCERS].contains(&group);
        let count = if is_built_in { &mut self.built_in } else { &mut self.own };
        ensure!(*count < COUNTERS, "a job may have {COUNTERS} counters, and {name:?} is one more");
        *count += 1;
        self.groups.entry(group.to_owned()).or_default().insert(name.to_owned(), amount);
        Ok(())
    }

    /// For one of clew's own, for which there is always room.
    pub fn note(&mut self, group: &str, name: &str, amount: u64) {
        self.add(group, name, amount as i64).ok();
    }

    pub fn add_all(&mut self, others: &[Counter]) -> Result<()> {
        others.iter().try_for_each(|it| self.add(&it.group, &it.name, it.value))
    }

    pub fn list(&self) -> Vec<Counter> {
        let groups = self.groups.iter().flat_map(|(group, sums)| {
            sums.iter().map(|(name, &value)| Counter {
                group: group.clone(),
                name: name.clone(),
                value,
            })
        });
        groups.collect()
    }
}

#[test]
fn clews_counters_take_none_of_a_jobs_room() {
    let mut counters = Counters::default();
    counters.note(MAPS, "before", 1);
    (0..COUNTERS).for_each(|name| counters.add("own", &name.to_string(), 1).unwrap());
    counters.note(REDUCERS, "after", 1);
    assert!(counters.add("own", "more", 1).is_err());
    assert_eq!(counters.list().len(), COUNTERS + 2);
}
