//! What every user may see and is costly to ask for, so that it is asked for once.

use std::{
    collections::VecDeque,
    ops::Deref,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use clew_client::Client;
use clew_proto::{
    Now,
    v1::{ClusterStatus, NodeStatus},
};
use tokio::time::sleep;

use crate::{Shared, amounts::shares, lock, problem::Result};

/// Between samples, and how long they are kept.
pub const INTERVAL: Duration = Duration::from_secs(5);
pub const KEPT: Duration = Duration::from_hours(6);
/// A list of nodes is reused for a millisecond for each node in it, and at most for this long.
const NODES_LIFE: Duration = Duration::from_secs(5);

/// The parts of the cluster that were granted, from 0 to 1.
#[derive(Clone, Copy)]
pub struct Sample {
    pub time_ms: u64,
    pub memory: f32,
    pub cpu: f32,
}

#[derive(Default)]
pub struct Readings {
    /// Oldest first. Every ResourceManager keeps its own, so a failover loses none.
    samples: Mutex<VecDeque<Sample>>,
    nodes: tokio::sync::Mutex<Option<(Instant, Nodes)>>,
}

/// In [`natural`] order.
#[derive(Clone)]
pub struct Nodes(Arc<[NodeStatus]>);

impl Nodes {
    /// Those that do not come before `name`.
    pub fn starting_at(&self, name: &str) -> &[NodeStatus] {
        let key = natural(name);
        &self[self.partition_point(|node| natural(&node.name) < key)..]
    }

    pub fn find(&self, name: &str) -> Option<&NodeStatus> {
        self.starting_at(name).first().filter(|node| node.name == name)
    }
}

impl Deref for Nodes {
    type Target = [NodeStatus];

    fn deref(&self) -> &[NodeStatus] {
        &self.0
    }
}

impl Sample {
    pub fn of(cluster: &ClusterStatus) -> Self {
        let [memory, cpu] = shares(&cluster.allocated, &cluster.capacity);
        Self { time_ms: Now::real().unix_ms, memory: memory as f32, cpu: cpu as f32 }
    }
}

impl Readings {
    pub fn samples(&self) -> Vec<Sample> {
        lock(&self.samples).iter().copied().collect()
    }

    /// A list that is reused costs no call, and only a call finds that a credential was revoked.
    /// So the caller must have made one with `client`.
    pub async fn nodes(&self, client: &Client) -> Result<Nodes> {
        let mut held = self.nodes.lock().await;
        match held.as_ref().filter(|(until, _)| Instant::now() < *until) {
            Some((_, nodes)) => Ok(nodes.clone()),
            None => {
                let mut nodes = client.nodes().await?;
                nodes.sort_by_cached_key(|node| natural(&node.name));
                let life = NODES_LIFE.min(Duration::from_millis(nodes.len() as u64));
                Ok(held.insert((Instant::now() + life, Nodes(nodes.into()))).1.clone())
            }
        }
    }
}

/// Takes the samples, and lets go of what nobody has asked for lately.
pub async fn keep(site: Shared) {
    let client = crate::own_client(&site.inside, "web");
    loop {
        sleep(INTERVAL).await;
        if let Ok(cluster) = client.cluster().await {
            let mut samples = lock(&site.readings.samples);
            samples.push_back(Sample::of(&cluster));
            if samples.len() as u64 > KEPT.as_secs() / INTERVAL.as_secs() {
                samples.pop_front();
            }
        }
        site.readings.nodes.lock().await.take_if(|(until, _)| *until < Instant::now());
        site.clients.drop_idle();
    }
}

/// A key by which node-2 comes before node-10: each number follows its length.
fn natural(name: &str) -> Vec<u8> {
    let mut key = Vec::with_capacity(2 * name.len());
    for run in name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        if run[0].is_ascii_digit() {
            key.extend([b'0', run.len() as u8]);
        }
        key.extend(run);
    }
    key
}
