//! The cluster, its queues and its nodes.

use axum::{
    Json,
    extract::{Path, Query},
};
use clew_hadoop::{manager::reports, node::gateway_of, to_yarn, wire::NodeId};
use clew_proto::{
    VERSION,
    v1::{NodeStatus, QueueStatus},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Answer, Call, bare, not_found, resource, size, some_of};
use crate::{
    amounts::{amounts, share},
    problem::Result,
    readings::Nodes,
};

/// The release whose API this follows.
const HADOOP_VERSION: &str = "3.5.0";
const NODE_STATES: [&str; 8] = [
    "NEW",
    "RUNNING",
    "UNHEALTHY",
    "DECOMMISSIONING",
    "DECOMMISSIONED",
    "LOST",
    "REBOOTED",
    "SHUTDOWN",
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NodeQuery {
    states: String,
}

pub async fn info(Call { site, client }: Call) -> Answer {
    let cluster = client.cluster().await?;
    Ok(Json(json!({ "clusterInfo": {
        "id": site.ids.cluster,
        "startedOn": cluster.leader_since_ms,
        "state": "STARTED",
        "haState": if cluster.leader == site.inside.address { "ACTIVE" } else { "STANDBY" },
        "resourceManagerVersion": format!("clew {VERSION}"),
        "hadoopVersion": HADOOP_VERSION,
    } })))
}

pub async fn metrics(Call { client, .. }: Call) -> Answer {
    let (cluster, root) = (client.cluster().await?, client.queue("root").await?);
    let totals = cluster.totals.unwrap_or_default();
    let [all, allocated, used, demand] =
        [&cluster.capacity, &cluster.allocated, &root.used, &root.demand]
            .map(|amount| size(&to_yarn(amount.as_ref())));
    let [apps, ended, nodes] = [&cluster.apps, &totals.apps_ended, &cluster.nodes]
        .map(|counts| move |state: &str| counts.get(state).copied().unwrap_or(0));
    Ok(Json(json!({ "clusterMetrics": {
        "appsSubmitted": totals.apps_submitted,
        "appsPending": apps("waiting"),
        "appsRunning": apps("running"),
        "appsCompleted": ended("succeeded"),
        "appsFailed": ended("failed"),
        "appsKilled": ended("killed"),
        "totalMB": all.0,
        "allocatedMB": allocated.0,
        "availableMB": (all.0 - allocated.0).max(0),
        "pendingMB": demand.0 - used.0,
        "reservedMB": 0,
        "totalVirtualCores": all.1,
        "allocatedVirtualCores": allocated.1,
        "availableVirtualCores": (all.1 - allocated.1).max(0),
        "pendingVirtualCores": demand.1 - used.1,
        "reservedVirtualCores": 0,
        "containersAllocated": cluster.containers,
        "containersPending": root.waiting_containers,
        "containersReserved": 0,
        "totalNodes": cluster.nodes.values().sum::<u64>(),
        "activeNodes": nodes("ready") + nodes("disconnected"),
        "unhealthyNodes": nodes("unhealthy"),
        "decommissioningNodes": nodes("draining"),
        "decommissionedNodes": nodes("drained"),
        "lostNodes": nodes("lost"),
        "rebootedNodes": 0,
        "shutdownNodes": 0,
    } })))
}

/// Always in the Capacity Scheduler's form, which is the one that clients read.
pub async fn scheduler(Call { client, .. }: Call) -> Answer {
    let queues = client.queues().await?;
    let mut root = queues.first().map_or(json!({}), |root| queue(&queues, root, root));
    root["type"] = "capacityScheduler".into();
    Ok(Json(json!({ "scheduler": { "schedulerInfo": root } })))
}

/// The first of `queues`, which come each before those below it. Capacities are of memory.
fn queue(queues: &[QueueStatus], parent: &QueueStatus, root: &QueueStatus) -> Value {
    // One with no guarantee has its share, and the root has the whole cluster.
    let due = |it: &QueueStatus| match amounts(&it.guarantee)[0] {
        _ if it.path == root.path => amounts(&it.maximum)[0],
        0 => amounts(&it.share)[0],
        guarantee => guarantee,
    };
    let (own, percent) = (&queues[0], |part, whole| 100.0 * share(part, whole));
    let [used, maximum, parents_maximum] =
        [&own.used, &own.maximum, &parent.maximum].map(|amount| amounts(amount)[0]);
    let capacities = json!({
        "partitionName": "",
        "capacity": percent(due(own), due(parent)).min(100.0),
        "usedCapacity": percent(used, due(own)),
        "maxCapacity": percent(maximum, parents_maximum),
        "absoluteCapacity": percent(due(own), due(root)),
        "absoluteUsedCapacity": percent(used, due(root)),
        "absoluteMaxCapacity": percent(maximum, due(root)),
    });
    let mut info = json!({
        "queueName": own.path.rsplit('.').next(),
        "queuePath": own.path,
        "state": if own.open { "RUNNING" } else { "STOPPED" },
        "weight": own.weight,
        "numApplications": own.running_apps + own.waiting_apps,
        "numActiveApplications": own.running_apps,
        "numPendingApplications": own.waiting_apps,
        "numContainers": own.containers,
        "allocatedContainers": own.containers,
        "pendingContainers": own.waiting_containers,
        "resourcesUsed": resource(&to_yarn(own.used.as_ref())),
        "capacities": { "queueCapacitiesByPartition": [capacities] },
    });
    for (name, value) in capacities.as_object().into_iter().flatten() {
        info[name] = value.clone();
    }
    if own.leaf {
        info["type"] = "capacitySchedulerLeafQueueInfo".into();
    } else {
        let children = reports::children(queues).map(|below| queue(below, own, root));
        info["queues"] = json!({ "queue": Vec::from_iter(children) });
    }
    info
}

pub async fn nodes(call: Call, Query(query): Query<NodeQuery>) -> Answer {
    let states = some_of(&query.states, &NODE_STATES)?;
    let all = all_nodes(&call).await?;
    let wanted = |node: &Value| states.is_empty() || states.iter().any(|it| node["state"] == *it);
    Ok(Json(
        json!({ "nodes": { "node": Vec::from_iter(all.iter().map(describe).filter(wanted)) } }),
    ))
}

pub async fn node(call: Call, Path(id): Path<String>) -> Answer {
    let all = all_nodes(&call).await?;
    let found = all.iter().find(|node| node.name == id || node_id(node).to_string() == id);
    let found = found.ok_or_else(|| not_found(format!("there is no node {id:?}")))?;
    Ok(Json(json!({ "node": describe(found) })))
}

async fn all_nodes(Call { site, client }: &Call) -> Result<Nodes> {
    // The list may be another user's, so this call is what refuses a revoked token.
    client.cluster().await?;
    site.readings.nodes(client).await
}

/// With the port of its Hadoop gateway, or else of its agent: REST lists every node.
pub fn node_id(node: &NodeStatus) -> NodeId {
    gateway_of(node).unwrap_or_else(|| {
        let agents_port = node.address.rsplit(':').next().and_then(|port| port.parse().ok());
        clew_hadoop::node::id(&node.address, agents_port.unwrap_or(0))
    })
}

fn describe(node: &NodeStatus) -> Value {
    let id = node_id(node);
    let report = reports::node(&id, node);
    let (used, all) = (size(&report.used), size(&report.capacity));
    json!({
        "id": id.to_string(),
        "nodeHostName": id.host,
        "nodeHTTPAddress": report.http_address,
        "rack": report.rack,
        "state": bare(report.state().as_str_name()),
        "healthReport": report.health,
        "lastHealthUpdate": report.heard,
        "version": format!("clew {}", node.version),
        "numContainers": report.containers,
        "usedMemoryMB": used.0,
        "availMemoryMB": (all.0 - used.0).max(0),
        "usedVirtualCores": used.1,
        "availableVirtualCores": (all.1 - used.1).max(0),
        "usedResource": resource(&report.used),
        "totalResource": resource(&report.capacity),
        "nodeLabels": report.labels,
    })
}
