//! The cluster, for people.

use std::collections::BTreeMap;

use clew_proto::{Bytes, plural, v1::ClusterStatus};

use super::{Table, part_of, since};

pub fn status(cluster: &ClusterStatus) -> String {
    let (mut summary, mut problems) = (Table::default(), Table::default());
    summary
        .fact(
            "Leader",
            format!(
                "{} for {}, epoch {}, clew {}",
                cluster.leader,
                since(cluster.leader_since_ms),
                cluster.epoch,
                cluster.version
            ),
        )
        .fact("Store", &cluster.store)
        .fact("History", history(cluster))
        .fact("Scheduler", &cluster.scheduler)
        .fact("Nodes", counts(&cluster.nodes))
        .fact("Enforcement", counts(&cluster.enforcement))
        .fact("Apps", counts(&cluster.apps))
        .fact("Granted", granted(cluster));
    cluster.problems.iter().for_each(|problem| _ = problems.row([problem]));
    format!("{summary}{}", problems.section("Problems"))
}

fn history(cluster: &ClusterStatus) -> String {
    cluster.history.as_ref().map_or("none; finished apps stay in the store".into(), |it| {
        format!("{}, {}, in {}", plural(it.apps, "app"), Bytes(it.bytes), it.location)
    })
}

/// In a few lines, for `clew top`.
pub fn brief(cluster: &ClusterStatus) -> String {
    Table::default()
        .fact("Nodes", counts(&cluster.nodes))
        .fact("Apps", counts(&cluster.apps))
        .fact("Granted", granted(cluster))
        .fact("Problems", cluster.problems.join("; "))
        .to_string()
}

fn granted(cluster: &ClusterStatus) -> String {
    let containers = plural(cluster.containers, "container");
    format!("{}, in {containers}", part_of(&cluster.allocated, &cluster.capacity))
}

pub fn counts(by_name: &BTreeMap<String, u64>) -> String {
    let counts: Vec<_> = by_name
        .iter()
        .filter(|(_, count)| **count > 0)
        .map(|(name, count)| format!("{count} {name}"))
        .collect();
    if counts.is_empty() { "none".into() } else { counts.join(", ") }
}
