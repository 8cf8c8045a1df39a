//! Counts of what has happened in this leader's term, for metrics.

use std::collections::BTreeMap;

use clew_proto::v1::{self, Exit, outcome};

#[derive(Default)]
pub struct Totals {
    pub apps_submitted: u64,
    apps_ended: Counts,
    containers_ended: Counts,
}

/// By the names of an enum's values, which a status gives in lower case.
#[derive(Default)]
pub struct Counts(BTreeMap<&'static str, u64>);

impl Totals {
    pub fn count_outcome(&mut self, result: outcome::Result) {
        self.apps_ended.add(result.as_str_name());
    }

    pub fn count_end(&mut self, exit: &Exit) {
        self.containers_ended.add(exit.label());
    }

    pub fn describe(&self, containers_granted: u64) -> v1::Totals {
        v1::Totals {
            apps_submitted: self.apps_submitted,
            apps_ended: self.apps_ended.describe(),
            containers_granted,
            containers_ended: self.containers_ended.describe(),
        }
    }
}

impl Counts {
    pub fn add(&mut self, name: &'static str) {
        *self.0.entry(name).or_default() += 1;
    }

    pub fn describe(&self) -> BTreeMap<String, u64> {
        self.0.iter().map(|(name, &count)| (name.to_lowercase(), count)).collect()
    }
}
