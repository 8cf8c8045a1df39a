//! Nodes, for people.

use clew_proto::{Bytes, v1::NodeStatus};

use super::{Table, ago, containers, part_of, word};

pub fn list(nodes: &[NodeStatus]) -> String {
    let mut table = Table::default();
    table.row(["NAME", "STATE", "ENFORCEMENT", "RACK", "CONTAINERS", "GRANTED", "LOAD", "REASON"]);
    for node in nodes {
        let (state, granted) =
            (word(node.state().as_str_name()), part_of(&node.allocated, &node.capacity));
        let load = node.load.map_or("-".into(), |load| format!("{:.1}", load.load));
        table.row([
            &node.name,
            &state,
            &mode(node),
            &node.rack,
            &node.containers.to_string(),
            &granted,
            &load,
            &node.reason,
        ]);
    }
    table.to_string()
}

pub fn status(node: &NodeStatus) -> String {
    let labels: Vec<_> = node.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let mut summary = Table::default();
    summary
        .fact(
            "Node",
            format!("{} at {}, rack {}, clew {}", node.name, node.address, node.rack, node.version),
        )
        .fact(
            "State",
            format!("{}, last heard {}", word(node.state().as_str_name()), ago(node.last_heard_ms)),
        )
        .fact("Reason", &node.reason)
        .fact(
            "Enforcement",
            format!("{}: {}", mode(node), node.enforcement.clone().unwrap_or_default().detail),
        )
        .fact("Labels", labels.join(", "))
        .fact("Granted", part_of(&node.allocated, &node.capacity));
    if let Some(load) = node.load {
        let (received, sent) =
            (Bytes(load.received_bytes_per_second), Bytes(load.sent_bytes_per_second));
        summary
            .fact("Load", format!("{:.2}", load.load))
            .fact(
                "Memory",
                format!(
                    "{} available of {}",
                    Bytes(load.memory_available_bytes),
                    Bytes(load.memory_total_bytes)
                ),
            )
            .fact(
                "Disk",
                format!("{} free of {}", Bytes(load.disk_free_bytes), Bytes(load.disk_total_bytes)),
            )
            .fact("Network", format!("{received}/s in, {sent}/s out"));
    }
    format!("{summary}{}", containers(&node.running))
}

pub fn mode(node: &NodeStatus) -> String {
    node.enforcement
        .as_ref()
        .map_or("-".into(), |enforcement| word(enforcement.mode().as_str_name()))
}
