//! What the launcher says, and catching up with it after either side has restarted.

use std::{collections::BTreeSet, mem};

use clew_proto::{
    AppId, ContainerId,
    v1::{
        ContainerUpdate, Enforcement, Exit, Held, LauncherHello, Stop, TaskOutcome, exit::Cause,
        launcher_event::Event, launcher_order::Order,
    },
};
use tonic::Code;

use super::{Effect, Node, apps::App, containers::State};

pub(super) const AWAY: &str = "the node's launcher is not connected";

pub(super) enum Launcher {
    /// With what it has listed so far, ahead of its hello.
    Awaited(Vec<Held>),
    Ready(Enforcement),
}

impl Node {
    pub(super) fn hear_launcher(&mut self, event: Event) {
        match event {
            Event::Held(held) => {
                if let Launcher::Awaited(listed) = &mut self.launcher {
                    list(listed, held);
                }
            }
            Event::Hello(hello) => self.catch_up(hello),
            Event::Update(update) => self.update(update),
            Event::LogFull(cursor) => self.hold(ContainerId(cursor.container), cursor.segment),
            Event::LogGrew(id) => self.log_grew(ContainerId(id)),
            Event::Usage(report) => {
                if let Some(session) = self.leader.session() {
                    let figures = report.containers.into_iter();
                    session.usage.extend(figures.map(|each| (each.container, each.usage)));
                }
            }
        }
    }

    /// Orders may have been lost with the connection. So the leader and the masters lose theirs
    /// too, and learn the truth from a new registration or snapshot, as after a restart.
    pub(super) fn lose_launcher(&mut self) {
        self.launcher = Launcher::Awaited(Vec::new());
        self.hang_up(AWAY.to_owned());
        for app in self.streams.values().copied().collect::<Vec<_>>() {
            self.dismiss(app, Code::Unavailable, AWAY.to_owned());
            self.tidy_app(app);
        }
        let mut unlaunched = Vec::new();
        for (&id, container) in &mut self.containers {
            container.hold.cancel();
            match container.state {
                State::Preparing(_) => unlaunched.push(id),
                State::Reclaimed { .. } => container.state = State::Launched,
                State::Launched | State::Ended { .. } => {}
            }
        }
        unlaunched.into_iter().for_each(|id| self.abandon(id, Exit::new(Cause::NodeLost, AWAY)));
    }

    fn catch_up(&mut self, hello: LauncherHello) {
        let ready = Launcher::Ready(hello.enforcement.unwrap_or_default());
        let Launcher::Awaited(listed) = mem::replace(&mut self.launcher, ready) else { return };
        if hello.epoch < self.epoch {
            self.order(Order::Epoch(self.epoch));
        }
        self.epoch = self.epoch.max(hello.epoch);

        let held: BTreeSet<_> = listed.into_iter().filter_map(|held| self.adopt(held)).collect();
        let lost: Vec<_> =
            self.containers.keys().filter(|id| !held.contains(id)).copied().collect();
        for id in lost {
            self.advance(id, Vec::new(), Some(Exit::new(Cause::NodeLost, "its launcher died")));
            let state = self.containers.get_mut(&id).map(|container| &mut container.state);
            if let Some(State::Ended { in_launcher, .. }) = state {
                *in_launcher = false;
            }
        }
        for app in hello.app_dirs {
            let app = self.apps.entry(AppId(app)).or_insert_with(App::hosted);
            app.has_dir = true;
        }
        self.register();
    }

    fn adopt(&mut self, held: Held) -> Option<ContainerId> {
        let ContainerUpdate { grant, ledger, end, .. } = held.container?;
        let (grant, ledger) = (grant?, ledger.unwrap_or_default());
        let (id, fault) = (ContainerId(grant.container), node_fault(&ledger.outcomes));
        self.insert(grant, State::Launched, ledger.into(), held.links);
        self.log_grew(id);
        if end.is_some() {
            self.advance(id, Vec::new(), end);
        } else if let Some(detail) = fault {
            self.give_up(id, detail);
        } else {
            // The last connection may have broken between the two orders that start it.
            self.run_only_task(id);
        }
        Some(id)
    }

    fn update(&mut self, update: ContainerUpdate) {
        let id = ContainerId(update.container);
        let outcomes = update.ledger.unwrap_or_default().outcomes;
        if let Some(detail) = node_fault(&outcomes).filter(|_| update.end.is_none()) {
            self.give_up(id, detail);
        }
        self.advance(id, outcomes, update.end);
    }

    /// Ends a container in which the node could not start a task, so that the leader hears of it.
    /// A later task that did start may finish: it must not be told that it never ran.
    fn give_up(&mut self, id: ContainerId, detail: String) {
        let cause = Cause::LaunchFailed.into();
        self.order(Order::Stop(Stop { container: id.0, cause, detail, after_task: true }));
    }

    fn log_grew(&mut self, id: ContainerId) {
        let identity = self.containers.get(&id).map(|container| container.identity());
        self.effects.extend(identity.map(Effect::LogGrew));
    }
}

/// Adds a container to the list, or the next part of its ledger to the last one.
fn list(listed: &mut Vec<Held>, mut held: Held) {
    if let Some(part) = &mut held.container
        && let Some(last) = listed.last_mut().and_then(|last| last.container.as_mut())
        && last.container == part.container
    {
        let (whole, more) =
            (last.ledger.get_or_insert_default(), part.ledger.get_or_insert_default());
        whole.outcomes.append(&mut more.outcomes);
        whole.unfinished.append(&mut more.unfinished);
        last.end = part.end.take();
    } else {
        listed.push(held);
    }
}

/// Why the node failed to start one of these tasks, if it did.
fn node_fault(outcomes: &[TaskOutcome]) -> Option<String> {
    let mut exits = outcomes.iter().filter_map(|outcome| outcome.exit.as_ref());
    exits
        .find(|exit| exit.cause() == Cause::LaunchFailed && exit.code == Exit::NODE_AT_FAULT)
        .map(|exit| exit.detail.clone())
}
