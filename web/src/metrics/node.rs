//! A NodeManager's metrics.

use clew_proto::v1::NodeCensus;

use super::Metrics;

pub fn describe(node: &NodeCensus) -> Metrics {
    let (mut metrics, health) = (Metrics::default(), node.health.clone().unwrap_or_default());
    for (name, help, holds) in [
        ("clew_node_registered", "1 if it is connected to a leader.", node.registered),
        ("clew_node_launcher_up", "1 if its launcher answers.", node.has_launcher),
        ("clew_node_healthy", "1 if its health checks pass.", health.problem.is_empty()),
    ] {
        metrics.one(name, help, u8::from(holds));
    }
    metrics.capacity("clew_node", &node.capacity, &node.allocated);
    metrics.one("clew_node_containers", "Containers that run here.", node.containers);
    metrics.exits("clew_node_tasks_ended_total", "Tasks and masters ended.", &node.tasks_ended);
    let seconds = node.task_cpu_micros as f64 / 1e6;
    metrics.one("clew_node_task_cpu_seconds_total", "The CPU time of those tasks.", seconds);
    if let Some(load) = health.load {
        let disk = "Of the disk that holds the node's directory.";
        metrics.one("clew_node_disk_size_bytes", disk, load.disk_total_bytes);
        metrics.one("clew_node_disk_free_bytes", disk, load.disk_free_bytes);
    }
    metrics
}
