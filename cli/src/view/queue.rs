//! Queues, for people.

use clew_proto::{plural, v1::QueueStatus};

use super::{Table, resources};

pub fn list(queues: &[QueueStatus]) -> String {
    let mut table = Table::default();
    table.row(["QUEUE", "WEIGHT", "GUARANTEE", "SHARE", "USE", "DEMAND", "RUNNING", "WAITING"]);
    for queue in queues {
        let [guarantee, share, used, demand] =
            [&queue.guarantee, &queue.share, &queue.used, &queue.demand].map(resources);
        let [running, waiting] =
            [queue.running_apps, queue.waiting_apps].map(|apps| apps.to_string());
        let path = if queue.open { queue.path.clone() } else { format!("{} (closed)", queue.path) };
        table.row([
            &path,
            &queue.weight.to_string(),
            &guarantee,
            &share,
            &used,
            &demand,
            &running,
            &waiting,
        ]);
    }
    table.to_string()
}

pub fn status(queue: &QueueStatus) -> String {
    let closed = if queue.open { "" } else { ", closed to new apps" };
    Table::default()
        .fact("Queue", format!("{}, weight {}{closed}", queue.path, queue.weight))
        .fact("Guarantee", resources(&queue.guarantee))
        .fact("Maximum", resources(&queue.maximum))
        .fact("Share", resources(&queue.share))
        .fact(
            "Use",
            format!("{}, in {}", resources(&queue.used), plural(queue.containers, "container")),
        )
        .fact("Masters", resources(&queue.masters))
        .fact(
            "Demand",
            format!(
                "{}, with {} waiting",
                resources(&queue.demand),
                plural(queue.waiting_containers, "container")
            ),
        )
        .fact("Apps", format!("{} running, {} waiting", queue.running_apps, queue.waiting_apps))
        .to_string()
}
