//! Counts of what has happened in this leader's term, for metrics.

use std::collections::BTreeMap;

use clew_proto::v1::{self, Exit, outcome};

#[derive(Default)]
pub struct Totals {
    pub apps_submitted: u64,
    apps_ended: BTreeMap<&'static str, u64>,
    containers_ended: BTreeMap<&'static str, u64>,
}

impl Totals {
    pub fn count_outcome(&mut self, result: outcome::Result) {
        *self.apps_ended.entry(result.as_str_name()).or_default() += 1;
    }

    pub fn count_end(&mut self, exit: &Exit) {
        *self.containers_ended.entry(exit.label()).or_default() += 1;
    }

    pub fn describe(&self, containers_granted: u64) -> v1::Totals {
        let named = |counts: &BTreeMap<&str, u64>| {
            counts.iter().map(|(name, &count)| (name.to_lowercase(), count)).collect()
        };
        v1::Totals {
            apps_submitted: self.apps_submitted,
            apps_ended: named(&self.apps_ended),
            containers_granted,
            containers_ended: named(&self.containers_ended),
        }
    }
}
