//! The nodes that run Hadoop's containers, as they were a moment ago.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use clew_client::Client;
use clew_net::TokenSigner;
use clew_proto::v1::{NodeStatus, Resources, node_status::State};
use clew_rm::Inside;
use tokio::{sync::Mutex, time::Instant};

use crate::{fault::Fault, node, wire::NodeId};

/// How old a list may be for its sizes and counts.
const LIFE: Duration = Duration::from_secs(5);

pub struct Directory {
    client: Client,
    inside: Inside,
    latest: Mutex<Option<(Instant, Arc<Nodes>)>>,
}

#[derive(Default)]
pub struct Nodes {
    pub by_name: BTreeMap<String, (NodeId, NodeStatus)>,
    /// Names, by whatever a master may call their hosts.
    by_host: HashMap<String, Vec<String>>,
    /// Of each resource, the most that a node has.
    pub maximum: Resources,
    /// How many are not lost.
    pub present: usize,
    /// What each node's secret is made from.
    secrets: Option<(Arc<TokenSigner>, BTreeMap<String, u32>)>,
}

impl Directory {
    pub fn new(client: Client, inside: Inside) -> Self {
        Self { client, inside, latest: Mutex::default() }
    }

    /// The list is fetched anew if it is old, lacks one of the nodes that are `needed`, or has none at all.
    pub async fn nodes(&self, needed: &[String]) -> Result<Arc<Nodes>, Fault> {
        let mut latest = self.latest.lock().await;
        let good = latest.as_ref().filter(|(at, nodes)| {
            let has = |name| nodes.by_name.contains_key(name);
            at.elapsed() < LIFE && nodes.present > 0 && needed.iter().all(has)
        });
        if let Some((_, nodes)) = good {
            return Ok(nodes.clone());
        }
        let generations = self.inside.roster(|roster| roster.generations.clone()).await?;
        let secrets = Some((self.inside.tokens.clone(), generations));
        let nodes = Arc::new(Nodes { secrets, ..Nodes::new(self.client.nodes().await?) });
        *latest = Some((Instant::now(), nodes.clone()));
        Ok(nodes)
    }
}

impl Nodes {
    pub fn new(all: Vec<NodeStatus>) -> Self {
        let mut nodes = Self::default();
        for status in all {
            let Some(id) = node::gateway_of(&status) else { continue };
            nodes.present += usize::from(status.state() != State::Lost);
            // A lost node counts, or an app would fail while the one that it needs reboots.
            if let Some(capacity) = &status.capacity {
                let most = &mut nodes.maximum;
                most.memory_mib = most.memory_mib.max(capacity.memory_mib);
                most.cpu_millis = most.cpu_millis.max(capacity.cpu_millis);
                for (name, &count) in &capacity.named {
                    let most = most.named.entry(name.clone()).or_default();
                    *most = count.max(*most);
                }
            }
            nodes.by_host.entry(id.host.clone()).or_default().push(status.name.clone());
            nodes.by_name.insert(status.name.clone(), (id, status));
        }
        nodes
    }

    /// The secret that a node shares with the leader, from which masters' tokens for it are made.
    pub fn secret(&self, name: &str) -> Option<String> {
        let (signer, generations) = self.secrets.as_ref()?;
        Some(signer.node_secret(name, generations.get(name).copied().unwrap_or_default()))
    }

    /// The nodes on a host, which HDFS may know by a longer name than clew does.
    pub fn on_host(&self, host: &str) -> Vec<String> {
        let short = host.split('.').next().filter(|short| self.by_name.contains_key(*short));
        let named = if self.by_name.contains_key(host) { host } else { short.unwrap_or(host) };
        self.by_host.get(host).cloned().unwrap_or_else(|| vec![named.to_owned()])
    }
}
