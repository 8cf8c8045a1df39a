//! The only excuse for running a task twice: its outcome was lost with its node's containers.

use std::time::{Duration, SystemTime};

use crate::{
    cluster::{Cluster, MANAGERS, NODES},
    faults::{Kind, Past},
};

/// For a node that is back to stop its stale containers, or to sweep a dead launcher's.
const STOPPING: Duration = Duration::from_secs(10);

pub struct Loss {
    node: &'static str,
    since: SystemTime,
    until: SystemTime,
}

impl Loss {
    fn new(node: &'static str, since: SystemTime, back: SystemTime) -> Self {
        Self { node, since, until: back + STOPPING }
    }

    /// Each launcher that was killed.
    pub fn caused_by(faults: &[Past]) -> impl Iterator<Item = Self> {
        let killed = faults.iter().filter(|fault| fault.kind == Kind::KillLauncher);
        killed.map(|it| Self::new(it.host, it.since, it.until))
    }

    /// Each time that a leader gave a node up. A short fault on a node gives none.
    pub fn logged(cluster: &Cluster) -> Vec<Self> {
        let log = MANAGERS.map(|host| cluster.log(host)).concat();
        let times = |text: String| -> Vec<SystemTime> {
            let lines = log.lines().filter(|line| line.contains(&text));
            lines
                .map(|line| humantime::parse_rfc3339(line.split(' ').next().unwrap()).unwrap())
                .collect()
        };
        let of_node = |node| {
            let returns = times(format!("node {node} has registered"));
            times(format!("a node is lost: {node} ")).into_iter().map(move |since| {
                let back = returns.iter().copied().filter(|&time| time > since).min();
                Self::new(node, since, back.unwrap_or_else(SystemTime::now))
            })
        };
        NODES.into_iter().flat_map(of_node).collect()
    }

    /// Whether it voids a run that ended on `node` at `time`, of a task that last ran at `last`.
    pub fn voids(&self, node: &str, time: SystemTime, last: SystemTime) -> bool {
        self.node == node && self.since <= last && time <= self.until
    }
}
