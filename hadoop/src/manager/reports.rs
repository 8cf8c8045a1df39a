//! The cluster's statuses as YARN's reports.

use clew_proto::v1::{
    AppStatus, AttemptStatus, ContainerStatus, NodeStatus, Progress, QueueStatus, Resources,
    app_status::State, node_status,
};

use crate::{
    Ids, exits, node,
    resources::{self, to_yarn},
    wire::{
        AppReport, AppState, AppUsage, AttemptReport, ContainerReport, ContainerState, FinalStatus,
        NodeId, NodeReport, NodeState, Priority, QueueInfo, app_usage::Total, attempt_report,
        queue_info,
    },
};

/// What YARN says for a text that it does not have.
const UNKNOWN: &str = "N/A";
/// The kind of an app that has none.
const NATIVE: &str = "CLEW";

pub fn app(ids: Ids, app: &AppStatus) -> AppReport {
    let progress = app.progress.clone().unwrap_or_default();
    // clew's own masters give no kind. For one of YARN's, the gateway reports a contact as it registers.
    let native = app.kind.is_empty();
    let registered = progress.contact.is_some() || (native && app.progress.is_some());
    let (state, final_status) = match app.state() {
        State::Running if registered || native => (AppState::Running, FinalStatus::Undefined),
        State::Unknown | State::Waiting | State::Running => {
            (AppState::Accepted, FinalStatus::Undefined)
        }
        State::Succeeded => (AppState::Finished, FinalStatus::Succeeded),
        // Its master said so, and did not die of it.
        State::Failed if registered => (AppState::Finished, FinalStatus::Failed),
        State::Failed => (AppState::Failed, FinalStatus::Failed),
        State::Killed => (AppState::Killed, FinalStatus::Killed),
    };
    let address = progress.contact.as_ref().and_then(|it| it.address.rsplit_once(':'));
    let (host, port) = address.filter(|(host, _)| !host.is_empty()).unwrap_or((UNKNOWN, ""));
    let url = Some(&*progress.web_url).filter(|it| !it.is_empty()).unwrap_or(UNKNOWN);
    AppReport {
        id: Some(ids.app(app.id)),
        user: app.user.clone(),
        queue: app.queue.clone(),
        name: Some(app.name.clone()),
        host: host.into(),
        port: port.parse().unwrap_or(-1),
        state: state.into(),
        tracking_url: url.into(),
        original_tracking_url: url.into(),
        diagnostics: Some(diagnostics(app)),
        started: app.submitted_ms as i64,
        submitted: app.submitted_ms as i64,
        launched: app.started_ms() as i64,
        finished: app.ended_ms() as i64,
        final_status: Some(final_status.into()),
        usage: Some(usage(app)),
        attempt: Some(ids.attempt(app.id, app.attempt.max(1))),
        progress: if app.ended_ms.is_some() { 1.0 } else { done(&progress) },
        kind: if native { NATIVE.into() } else { app.kind.clone() },
        tags: app.tags.clone(),
        priority: Some(Priority { value: app.priority }),
    }
}

/// As in YARN, an app that waits for its first master has an attempt already.
pub fn attempts(ids: Ids, status: &AppStatus) -> Vec<AttemptReport> {
    use attempt_report::State;
    let whole = app(ids, status);
    let report = |attempt: &AttemptStatus| {
        let latest = attempt.number == status.attempt.max(1);
        let state = match whole.state() {
            AppState::Finished if latest => State::Finished,
            AppState::Killed if latest => State::Killed,
            _ if attempt.ended_ms.is_some() => State::Failed,
            AppState::Running => State::Running,
            _ if attempt.container > 0 => State::Launched,
            _ => State::Scheduled,
        };
        let master = ids.container(status.id, attempt.number, attempt.container);
        AttemptReport {
            id: master.attempt,
            host: if latest { whole.host.clone() } else { UNKNOWN.into() },
            port: if latest { whole.port } else { -1 },
            tracking_url: if latest { whole.tracking_url.clone() } else { UNKNOWN.into() },
            diagnostics: Some(attempt.exit.as_ref().map(exits::diagnostics).unwrap_or_default()),
            state: state.into(),
            master: Some(master).filter(|master| master.id > 0),
            started: attempt.started_ms as i64,
            finished: attempt.ended_ms() as i64,
        }
    };
    match &status.attempts[..] {
        [] => vec![report(&AttemptStatus { number: 1, ..AttemptStatus::default() })],
        attempts => attempts.iter().map(report).collect(),
    }
}

pub fn container(ids: Ids, container: &ContainerStatus, node: NodeId) -> ContainerReport {
    let number = container.id.parse().map_or(0, |id: clew_proto::ContainerId| id.0);
    let state =
        if container.exit.is_some() { ContainerState::Complete } else { ContainerState::Running };
    ContainerReport {
        id: Some(ids.container(container.app, container.attempt, number)),
        size: to_yarn(container.resources.as_ref()),
        http_address: format!("http://{node}"),
        node: Some(node),
        priority: Some(Priority::default()),
        created: container.granted_ms as i64,
        finished: container.ended_ms() as i64,
        diagnostics: container.exit.as_ref().map(exits::diagnostics),
        exit_status: container.exit.as_ref().map_or(0, exits::status),
        state: state.into(),
    }
}

pub fn node(id: &NodeId, node: &NodeStatus) -> NodeReport {
    use node_status::State;
    let state = match node.state() {
        State::Ready | State::Disconnected | State::Unknown => NodeState::Running,
        State::Unhealthy => NodeState::Unhealthy,
        State::Draining => NodeState::Decommissioning,
        State::Drained => NodeState::Decommissioned,
        State::Lost => NodeState::Lost,
    };
    NodeReport {
        id: Some(id.clone()),
        http_address: id.to_string(),
        rack: node::yarn_rack(&node.rack),
        used: to_yarn(node.allocated.as_ref()),
        capacity: to_yarn(node.capacity.as_ref()),
        containers: node.containers as i32,
        state: state.into(),
        health: node.reason.clone(),
        heard: node.last_heard_ms as i64,
        labels: node.labels.keys().filter(|&key| key != node::LABEL).cloned().collect(),
    }
}

/// Without its children and its apps. Its shares are of the cluster's memory.
pub fn queue(queue: &QueueStatus, root: &QueueStatus) -> QueueInfo {
    let memory = |amount: &Option<Resources>| amount.as_ref().map_or(0, |it| it.memory_mib) as f32;
    let part = |amount| memory(amount) / memory(&root.maximum).max(1.0);
    QueueInfo {
        name: queue.path.rsplit('.').next().unwrap_or_default().into(),
        path: queue.path.clone(),
        guarantee: part(&queue.guarantee),
        maximum: part(&queue.maximum),
        used: part(&queue.used),
        weight: queue.weight as f32,
        state: if queue.open { queue_info::State::Running } else { queue_info::State::Stopped }
            .into(),
        ..QueueInfo::default()
    }
}

/// For each child of the first of `queues`, the list from that child on. Each comes before those
/// below it.
pub fn children(queues: &[QueueStatus]) -> impl Iterator<Item = &[QueueStatus]> {
    let prefix = format!("{}.", queues[0].path);
    let below =
        (1..queues.len()).map_while(move |at| Some((at, queues[at].path.strip_prefix(&prefix)?)));
    below.filter(|(_, rest)| !rest.contains('.')).map(|(at, _)| &queues[at..])
}

fn done(progress: &Progress) -> f32 {
    let counted =
        progress.succeeded.saturating_add(progress.failed) as f32 / progress.total.max(1) as f32;
    progress.done.unwrap_or(counted)
}

/// Why it ended, or why its master waits.
fn diagnostics(app: &AppStatus) -> String {
    let Some(outcome) = &app.outcome else {
        let reasons = app.waiting.iter().filter(|it| it.master).flat_map(|it| it.reasons.clone());
        return Vec::from_iter(reasons).join("; ");
    };
    let tails = outcome.failures.iter().filter_map(|it| Some(&*it.exit.as_ref()?.stderr_tail));
    Vec::from_iter([&*outcome.message].into_iter().chain(tails)).join("\n").trim_end().into()
}

fn usage(app: &AppStatus) -> AppUsage {
    let allotted = app.allotted.unwrap_or_default();
    let (memory_seconds, vcore_seconds) =
        (allotted.memory_mib_seconds as i64, allotted.cpu_seconds as i64);
    let totals = [(resources::MEMORY, memory_seconds), (resources::VCORES, vcore_seconds)];
    AppUsage {
        containers: app.containers as i32,
        used: to_yarn(app.allocated.as_ref()),
        reserved: to_yarn(None),
        needed: to_yarn(app.allocated.as_ref()),
        memory_seconds,
        vcore_seconds,
        totals: totals.map(|(name, value)| Total { name: name.into(), value: Some(value) }).into(),
    }
}
