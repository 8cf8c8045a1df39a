//! What apps have been through and taken, for people.

use clew_proto::{
    Bytes, Span, plural,
    v1::{AppStatus, ContainerList, ContainerStatus, UsageRow, exit::Cause},
};

use super::{Table, ago, resources, since};

/// Nothing for an app's first attempt, of which the rest of its status tells.
pub fn attempts(app: &AppStatus) -> String {
    let mut table = Table::default();
    for attempt in app.attempts.iter().filter(|_| app.attempt > 1) {
        let end = match (&attempt.exit, attempt.ended_ms) {
            (Some(exit), _) => exit.to_string(),
            (None, Some(_)) => "ended".into(),
            (None, None) => "runs".into(),
        };
        let (number, lasted) =
            (attempt.number.to_string(), lasted(attempt.started_ms, attempt.ended_ms));
        table.row([&number, &attempt.node, &ago(attempt.started_ms), &lasted, &end]);
    }
    table.section("Attempts")
}

pub fn containers(list: &ContainerList) -> String {
    let mut table = Table::default();
    table.row(["ID", "ATTEMPT", "NODE", "GRANT", "GRANTED", "HELD", "PEAK", "STATE"]);
    for container in &list.containers {
        let peak = container.usage.and_then(|usage| usage.peak_memory_bytes);
        table.row([
            &container.id,
            &container.attempt.to_string(),
            &container.node,
            &resources(&container.resources),
            &ago(container.granted_ms),
            &lasted(container.granted_ms, container.ended_ms),
            &peak.map_or("-".into(), |peak| Bytes(peak).to_string()),
            &state(container),
        ]);
    }
    match list.forgotten {
        0 => table.to_string(),
        more => format!("{table}and {more} more that ended, of which nothing is kept\n"),
    }
}

fn state(container: &ContainerStatus) -> String {
    let who = if container.master { "the master " } else { "" };
    let Some(exit) = &container.exit else {
        return format!("{who}{}", if container.started { "runs" } else { "is granted" });
    };
    let Some(tasks) = &exit.tasks else { return format!("{who}{exit}") };
    let mut text = format!("ran {}", plural(tasks.runs, "task"));
    for first in &tasks.failures {
        let how = first.exit.clone().unwrap_or_default();
        text += &format!(", of which {} failed: task {} {how}", tasks.failed, first.index);
    }
    // Otherwise it was only given back.
    if exit.cause() != Cause::Cancelled {
        text += &format!("; then it {exit}");
    }
    text
}

fn lasted(began_ms: u64, ended_ms: Option<u64>) -> String {
    ended_ms.map_or(since(began_ms), |ended| Span::ms(ended.saturating_sub(began_ms))).to_string()
}

pub fn usage(rows: &[UsageRow]) -> String {
    let (mut table, mut total) = (Table::default(), UsageRow::default());
    table.row([
        "USER",
        "QUEUE",
        "APPS",
        "SUCCEEDED",
        "FAILED",
        "KILLED",
        "CONTAINERS",
        "GIB-HOURS",
        "CPU-HOURS",
        "USED",
    ]);
    rows.iter().for_each(|row| total.add(row));
    total.user = "total".into();
    for row in rows.iter().chain(Some(&total).filter(|_| rows.len() > 1)) {
        let allotted = row.allotted.unwrap_or_default();
        let [apps, succeeded, failed, killed, containers] =
            [row.apps, row.succeeded, row.failed, row.killed, allotted.containers]
                .map(|it| it.to_string());
        let [memory, cpu, used] =
            [allotted.memory_mib_seconds / 1024.0, allotted.cpu_seconds, row.used_cpu_seconds]
                .map(|seconds| format!("{:.3}", seconds / 3600.0));
        table.row([
            &row.user,
            &row.queue,
            &apps,
            &succeeded,
            &failed,
            &killed,
            &containers,
            &memory,
            &cpu,
            &used,
        ]);
    }
    table.to_string()
}
