//! What the cluster says of itself. Nothing here changes it.

use std::{collections::BTreeSet, ops::Bound};

use clew_proto::{
    AppId, Span, VERSION, clip,
    limits::PAGE,
    plural,
    v1::{
        AppFilter, AppList, AppStatus, ClusterStatus, ContainerStatus, NodeFilter, NodeList,
        NodeStatus, Outcome, QueueList, QueueStatus, Resources, UsageFilter, Waiting, app_status,
        node_status, outcome,
    },
};
use clew_scheduler::{AskKey, ContainerKey, NodeKey};
use rustc_hash::FxHashSet;
use tonic::Status;

use super::{
    Cluster, amounts,
    app::{App, Attempt, Phase},
    check,
    node::{Link, Node},
    totals::Counts,
};
use crate::{
    records::{AppRecord, FileKey, files_of},
    search::{Scope, Search, Tally, abridged, page, usage_of},
};

const APP_CONTAINERS: usize = 100;
const EXPLAINED_ASKS: usize = 8;
/// Further ones are only counted.
const PROBLEMS: usize = 100;

impl Cluster {
    pub fn app_status(&self, id: AppId) -> Result<AppStatus, Status> {
        let app = self.visible_app(id)?;
        let running = self.describe_containers(&app.containers, APP_CONTAINERS);
        Ok(AppStatus { running, ..self.describe_app(id, app, self.waiting(app)) })
    }

    pub fn owner(&self, id: AppId) -> Result<String, Status> {
        Ok(self.visible_app(id)?.record.user.clone())
    }

    pub fn list_apps(&self, filter: &AppFilter) -> AppList {
        let search = self.search(filter);
        let chosen = |app: &App| {
            let AppRecord { user, queue, name, submitted_ms, .. } = &app.record;
            app.accepted()
                && search.scope.has_account(user, queue)
                && search.scope.time.contains(submitted_ms)
                && search.has_state(app_state(app).into())
                && search.has_name(name)
        };
        let apps = self.app_ids.range(..search.before).rev().map(|id| (id, &self.apps[id]));
        let apps = apps.filter(|(_, app)| chosen(app));
        let listed = apps.map(|(&id, app)| abridged(self.summary(id, app)));
        page(listed, search.limit)
    }

    pub fn search(&self, filter: &AppFilter) -> Search {
        Search::new(filter, self.full_path(&filter.queue))
    }

    pub fn scope(&self, filter: &UsageFilter) -> Scope {
        Scope::new(&filter.user, self.full_path(&filter.queue), filter.since_ms, filter.until_ms)
    }

    /// A queue that is gone can be named only in full.
    fn full_path(&self, queue: &str) -> String {
        if queue.is_empty() {
            return String::new();
        }
        self.scheduler.queue(queue).map_or_else(|_| queue.to_owned(), |known| known.path)
    }

    pub fn usage(&self, scope: &Scope) -> Tally {
        let mut tally = Tally::default();
        for app in self.apps.values().filter(|app| app.accepted()) {
            let AppRecord { user, queue, ended_ms, progress, .. } = &app.record;
            if scope.has_account(user, queue)
                && scope.time.contains(&ended_ms.unwrap_or(self.now.unix_ms))
            {
                let one = usage_of(app_state(app), app.allotted(self.now), progress);
                tally.add(user, queue, &one);
            }
        }
        tally
    }

    pub fn node_status(&self, name: &str) -> Result<NodeStatus, Status> {
        Ok(self.describe_node(self.find_node(name)?, true))
    }

    pub fn list_nodes(&self, filter: &NodeFilter) -> NodeList {
        let after = (Bound::Excluded(filter.after.as_str()), Bound::Unbounded);
        let nodes = self.node_names.range::<str, _>(after).take(PAGE);
        NodeList { nodes: nodes.map(|(_, &node)| self.describe_node(node, false)).collect() }
    }

    pub fn list_queues(&self) -> QueueList {
        QueueList { policy: self.scheduler.name().into(), queues: self.scheduler.queues() }
    }

    pub fn queue_status(&self, path: &str) -> Result<QueueStatus, Status> {
        check::name("the queue's name", path)?;
        self.scheduler.queue(path).map_err(check::refused)
    }

    pub fn cluster_status(&self) -> ClusterStatus {
        let (mut nodes, mut modes, mut apps) = <(Counts, Counts, Counts)>::default();
        let (mut capacity, mut allocated) = <(Resources, Resources)>::default();
        for (_, node) in self.nodes.iter() {
            let state = node_state(node);
            nodes.add(state.as_str_name());
            if let Some(enforcement) = node.enforcement.as_ref().filter(|_| node.stream().is_some())
            {
                modes.add(enforcement.mode().as_str_name());
            }
            if state == node_status::State::Ready {
                amounts::add(&mut capacity, node.capacity());
                amounts::add(&mut allocated, &node.allocated);
            }
        }
        for app in self.apps.values().filter(|app| app.accepted()) {
            apps.add(app_state(app).as_str_name());
        }
        ClusterStatus {
            leader: self.settings.address.clone(),
            epoch: self.epoch,
            leader_since_ms: self.leader_since_ms,
            version: VERSION.into(),
            store: self.settings.store.clone(),
            scheduler: self.scheduler.name().into(),
            nodes: nodes.describe(),
            enforcement: modes.describe(),
            apps: apps.describe(),
            capacity: Some(capacity),
            allocated: Some(allocated),
            containers: self.containers.len() as u64,
            problems: self.problems(),
            totals: Some(self.totals.describe(self.last_container.serial())),
            ..ClusterStatus::default()
        }
    }

    /// The staged files that must be kept.
    pub fn needed_files(&self) -> BTreeSet<FileKey> {
        let apps = self.live_apps.iter().map(|(_, id)| &self.apps[id]);
        let files =
            apps.filter_map(|app| Some(files_of(&app.record.user, &app.live()?.submission)));
        files.flatten().chain(self.recovery.files_set_aside.iter().cloned()).collect()
    }

    fn problems(&self) -> Vec<String> {
        let set_aside = self.app_ids.iter().filter_map(|id| match &self.apps[id].phase {
            Phase::SetAside(why) => Some((id, why)),
            _ => None,
        });
        let set_aside = set_aside.chain(&self.recovery.unreadable_apps);
        let store = self.journal.trouble.iter().map(|why| format!("the store is failing: {why}"));
        let scheduler = self.unsound.iter().map(|proposal| {
            let mut problem = format!("the ledger refused the scheduler's proposal {proposal:?}");
            clip(&mut problem, check::TEXT_BYTES);
            problem
        });
        let mut all = store
            .chain(scheduler)
            .chain(self.recovery.problems.iter().cloned())
            .chain(set_aside.map(|(id, why)| format!("app {id} is set aside: {why}")));
        let mut problems: Vec<_> = all.by_ref().take(PROBLEMS).collect();
        problems.extend(
            Some(all.count()).filter(|&more| more > 0).map(|more| format!("and {more} more")),
        );
        problems
    }

    pub(super) fn visible_app(&self, id: AppId) -> Result<&App, Status> {
        if let Some(app) = self.apps.get(&id).filter(|app| app.accepted()) {
            Ok(app)
        } else if let Some(why) = self.recovery.unreadable_apps.get(&id) {
            Err(Status::data_loss(format!("app {id} is set aside: {why}")))
        } else if id < self.last_app && id.0 > 0 {
            Err(Status::not_found(format!(
                "there is no app {id}; finished apps are kept only for a time"
            )))
        } else {
            Err(Status::not_found(format!("there is no app {id}")))
        }
    }

    pub(super) fn find_node(&self, name: &str) -> Result<NodeKey, Status> {
        check::name("the node's name", name)?;
        let unknown = || Status::not_found(format!("there is no node {name:?}"));
        self.node_names.get(name).copied().ok_or_else(unknown)
    }

    pub(super) fn describe_app(&self, id: AppId, app: &App, waiting: Vec<Waiting>) -> AppStatus {
        let mut events = app.record.events.clone();
        if let Phase::Ending { .. } = app.phase {
            // The last tells of the outcome.
            events.pop();
        }
        let mut nodes = Vec::from_iter(app.nodes.iter().map(|&node| self.nodes[node].address()));
        nodes.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        let attempts = app.record.attempts.clone();
        AppStatus { waiting, events, nodes, attempts, ..self.summary(id, app) }
    }

    pub(super) fn is_waiting(&self, app: &App) -> bool {
        self.unmet_asks(app).next().is_some() || matches!(app.phase, Phase::SetAside(_))
    }

    pub(super) fn waiting(&self, app: &App) -> Vec<Waiting> {
        if let Phase::SetAside(why) = &app.phase {
            let reasons = vec![format!("the app is set aside: {why}")];
            return vec![Waiting { count: 1, master: true, reasons, ..Waiting::default() }];
        }
        let explain = |ask| {
            let mut reasons = if self.shapes.is_empty() {
                vec!["no node is registered".to_owned()]
            } else {
                self.scheduler.explain(self.now, ask)
            };
            if self.recovery.is_active() {
                let nodes = plural(self.recovery.awaited() as u64, "node");
                reasons.push(format!("the new leader has yet to hear from {nodes}"));
            }
            let want = &self.wants[ask];
            let resources = want.ask.resources.clone();
            Waiting { count: want.outstanding(), resources, master: want.master, reasons }
        };
        self.unmet_asks(app).take(EXPLAINED_ASKS).map(explain).collect()
    }

    fn unmet_asks(&self, app: &App) -> impl Iterator<Item = AskKey> {
        let master = app.live().and_then(|live| match live.attempt {
            Attempt::Waiting { ask } => Some(ask),
            _ => None,
        });
        let asks = app.session.iter().flat_map(|session| session.asks.values().copied());
        master.into_iter().chain(asks).filter(|&ask| self.wants[ask].outstanding() > 0)
    }

    pub(super) fn describe_node(&self, key: NodeKey, with_containers: bool) -> NodeStatus {
        let node = &self.nodes[key];
        let limit = if with_containers { PAGE } else { 0 };
        NodeStatus {
            name: node.name.clone(),
            address: node.record.address.clone(),
            rack: node.record.rack.clone(),
            labels: node.record.labels.clone(),
            state: node_state(node).into(),
            reason: self.node_reason(node),
            enforcement: node.enforcement.clone(),
            capacity: Some(node.capacity().clone()),
            allocated: Some(node.allocated.clone()),
            containers: node.containers.len() as u64,
            load: node.health.load,
            last_heard_ms: node.record.lost_ms.unwrap_or(u64::MAX).min(node.heard.unix_ms),
            version: node.version.clone(),
            running: self.describe_containers(&node.containers, limit),
        }
    }

    fn node_reason(&self, node: &Node) -> String {
        use node_status::State;
        match node_state(node) {
            State::Ready | State::Unknown => String::new(),
            State::Unhealthy if !node.health.problem.is_empty() => node.health.problem.clone(),
            State::Unhealthy => node.avoided.clone().unwrap_or_default(),
            State::Draining | State::Drained => "an admin drained it".into(),
            State::Disconnected if node.stream().is_some() => "it is being stored".into(),
            State::Disconnected => "its agent is not connected".into(),
            State::Lost => format!("it was silent for {}", Span(self.settings.timeouts.node)),
        }
    }

    fn describe_containers(
        &self,
        keys: &FxHashSet<ContainerKey>,
        limit: usize,
    ) -> Vec<ContainerStatus> {
        let mut containers: Vec<_> =
            keys.iter().take(limit).map(|&key| &self.containers[key]).collect();
        containers.sort_by_key(|container| container.id);
        containers.into_iter().map(|it| it.status(&self.nodes[it.node])).collect()
    }

    fn summary(&self, id: AppId, app: &App) -> AppStatus {
        let record = &app.record;
        let ended = matches!(app.phase, Phase::Ended { .. });
        AppStatus {
            id: id.0,
            name: record.name.clone(),
            user: record.user.clone(),
            queue: record.queue.clone(),
            priority: record.priority,
            kind: record.kind.clone(),
            tags: record.tags.clone(),
            state: app_state(app).into(),
            attempt: record.attempt,
            failed_attempts: record.failed_attempts,
            max_attempts: record.max_attempts,
            submitted_ms: record.submitted_ms,
            started_ms: record.started_ms,
            ended_ms: record.ended_ms.filter(|_| ended),
            progress: record.progress.clone(),
            outcome: record.outcome.clone().filter(|_| ended),
            containers: app.containers.len() as u64,
            allocated: Some(app.allocated.clone()),
            allotted: Some(app.allotted(self.now)),
            ..AppStatus::default()
        }
    }
}

fn app_state(app: &App) -> app_status::State {
    use app_status::State;
    match &app.phase {
        Phase::Live(live) => match live.attempt {
            Attempt::Waiting { .. } | Attempt::Storing { .. } => State::Waiting,
            Attempt::Starting { .. } | Attempt::Running { .. } => State::Running,
        },
        Phase::SetAside(_) => State::Waiting,
        Phase::Ending { .. } if app.record.attempt == 0 => State::Waiting,
        Phase::Ending { .. } => State::Running,
        Phase::Ended { .. } => match app.record.outcome.as_ref().map(Outcome::result) {
            Some(outcome::Result::Succeeded) => State::Succeeded,
            Some(outcome::Result::Killed) => State::Killed,
            _ => State::Failed,
        },
    }
}

fn node_state(node: &Node) -> node_status::State {
    use clew_scheduler::Closed;
    use node_status::State;
    match (&node.link, node.closed) {
        (Link::Lost, _) => State::Lost,
        (_, Some(Closed::Disconnected)) => State::Disconnected,
        (_, Some(Closed::Draining)) if node.containers.is_empty() => State::Drained,
        (_, Some(Closed::Draining)) => State::Draining,
        (_, Some(Closed::Unhealthy)) => State::Unhealthy,
        (_, None) => State::Ready,
    }
}
