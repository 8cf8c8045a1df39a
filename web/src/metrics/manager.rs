//! A ResourceManager's metrics. Only the leader tells of the cluster, so sums need no care.

use std::time::Duration;

use clew_client::Client;
use clew_proto::v1::{ClusterStatus, QueueStatus};
use clew_rm::Inside;
use tokio::time::timeout;

use super::{Metrics, labels};

/// Within Prometheus's own ten seconds.
const PATIENCE: Duration = Duration::from_secs(5);
/// The first of them have series; each has fourteen.
const QUEUES: usize = 1000;
const NODE_STATES: [&str; 6] =
    ["ready", "unhealthy", "draining", "drained", "disconnected", "lost"];

pub async fn read(inside: Inside, client: Client) -> Metrics {
    let as_leader = async {
        inside.roster(|_| ()).await.ok()?;
        Some((client.cluster().await.ok()?, client.queues().await.ok()?))
    };
    let found = timeout(PATIENCE, as_leader).await.ok().flatten();
    let found = found.filter(|(cluster, _)| cluster.leader == inside.address);
    let mut metrics = Metrics::default();
    metrics.one("clew_leader", "1 if this ResourceManager leads.", u8::from(found.is_some()));
    if let Some((cluster, queues)) = found {
        describe_cluster(&mut metrics, &cluster);
        describe_queues(&mut metrics, &queues[..queues.len().min(QUEUES)]);
    }
    metrics
}

fn describe_cluster(metrics: &mut Metrics, cluster: &ClusterStatus) {
    let totals = cluster.totals.clone().unwrap_or_default();
    metrics.one("clew_epoch", "It rises with each new leader.", cluster.epoch);
    metrics.one("clew_problems", "Those that `clew cluster status` lists.", cluster.problems.len());
    metrics.counts("clew_nodes", "Nodes by state.", ("state", &NODE_STATES), &cluster.nodes);
    metrics.capacity("clew_cluster", &cluster.capacity, &cluster.allocated);
    let live = ("state", &["waiting", "running"][..]);
    metrics.counts("clew_apps", "Apps that have not ended.", live, &cluster.apps);
    metrics.one("clew_apps_submitted_total", "Apps accepted.", totals.apps_submitted);
    let ended = ("state", &["succeeded", "failed", "killed"][..]);
    metrics.counts("clew_apps_ended_total", "Apps that have ended.", ended, &totals.apps_ended);
    metrics.one("clew_containers", "Containers that hold resources.", cluster.containers);
    metrics.one("clew_containers_granted_total", "Containers granted.", totals.containers_granted);
    metrics.exits("clew_containers_ended_total", "Containers ended.", &totals.containers_ended);
}

fn describe_queues(metrics: &mut Metrics, queues: &[QueueStatus]) {
    let (mut amounts, mut apps, mut containers) = (Vec::new(), Vec::new(), Vec::new());
    for queue in queues {
        let with = |label, value| labels(&[("queue", &queue.path), (label, value)]);
        amounts.extend([
            (with("kind", "guarantee"), &queue.guarantee),
            (with("kind", "share"), &queue.share),
            (with("kind", "maximum"), &queue.maximum),
            (with("kind", "used"), &queue.used),
            (with("kind", "demand"), &queue.demand),
        ]);
        let states = || ["running", "waiting"].map(|state| with("state", state)).into_iter();
        apps.extend(states().zip([queue.running_apps, queue.waiting_apps]));
        containers.extend(states().zip([queue.containers, queue.waiting_containers]));
    }
    metrics.resources("clew_queue", "Of a queue with those below it.", &amounts);
    metrics.family("clew_queue_apps", "Of a queue with those below it.", apps);
    metrics.family("clew_queue_containers", "Of a queue with those below it.", containers);
}
