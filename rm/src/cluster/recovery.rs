//! Taking over: from the store's records, then from what nodes and masters say they hold.
//!
//! Containers are not stored. Recovery lasts until every stored node has registered or been given
//! up; only then is a container that no node has claimed known to be gone.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use clew_proto::{
    AppId, ContainerId, Now,
    v1::{Exit, Grant, Submission, exit::Cause},
};
use clew_scheduler::{Adoption, ContainerKey, NodeKey, Scheduler};

use super::{
    Cluster, Settings,
    app::{App, Phase},
    check,
    container::Container,
    journal::Dirty,
    node::Link,
};
use crate::records::{AppRecord, CheckpointRecord, FileKey, Key, NodeRecord, Records, files_of};

/// A new leader does not list a node that was lost longer ago than this, unless it is drained.
const LOST_NODE_MEMORY: Duration = Duration::from_hours(30 * 24);

#[derive(Default)]
pub struct Recovery {
    awaited: BTreeSet<NodeKey>,
    /// Apps whose masters wait to hear what became of their containers.
    waiting: BTreeSet<AppId>,
    /// Whose master last said that it holds each container that no node has claimed.
    holders: BTreeMap<ContainerId, AppId>,
    /// Apps of which nothing can be read, and why.
    pub unreadable_apps: BTreeMap<AppId, String>,
    /// The staged files of apps that a later leader may be able to run.
    pub files_set_aside: BTreeSet<FileKey>,
    /// What is wrong with records that belong to no app.
    pub problems: Vec<String>,
}

impl Recovery {
    pub fn is_active(&self) -> bool {
        !self.awaited.is_empty()
    }

    pub fn awaited(&self) -> usize {
        self.awaited.len()
    }
}

impl Cluster {
    /// A new leader's core. [`Records::raise_epoch`] must have been called, and made durable.
    pub fn recover(
        now: Now,
        settings: Settings,
        scheduler: Box<dyn Scheduler + Send>,
        mut records: Records,
    ) -> Self {
        let cluster = records.cluster.expect("the epoch was raised");
        let mut this = Self::empty(now, settings, scheduler, cluster);
        let mut damaged = this.note_unreadable(records.unreadable);
        if let Some(Err(refusal)) = records.queues.map(|queues| this.configure_queues(queues.text))
        {
            let problem = format!("the stored queues are not in use: {}", refusal.message());
            this.recovery.problems.push(problem);
        }
        records.nodes.into_iter().for_each(|(name, record)| this.recover_node(name, record));
        records.reservations.into_iter().for_each(|(id, it)| this.reservations.insert(id, it));
        records.moved.into_iter().for_each(|(id, record)| this.remember_key(id, record));
        for (id, record) in records.apps {
            this.end_reservation(id);
            let stored = match (damaged.get(&id), records.submissions.remove(&id)) {
                (Some(damage), _) => Err(damage.clone()),
                (None, None) => Err("its submission is missing".into()),
                (None, Some(submission)) => Ok((submission, records.checkpoints.remove(&id))),
            };
            this.recover_app(id, record, stored);
        }
        damaged.retain(|id, _| !this.apps.contains_key(id));
        for (id, damage) in damaged {
            this.last_app = this.last_app.max(id);
            this.recovery.unreadable_apps.insert(id, damage);
        }
        this.ended_apps.make_contiguous().sort_by_cached_key(|id| this.apps[id].record.ended_ms);
        this.prune();
        this
    }

    /// Returns what is wrong with each app's records.
    fn note_unreadable(&mut self, unreadable: BTreeMap<String, String>) -> BTreeMap<AppId, String> {
        let mut damaged = BTreeMap::new();
        for (key, reason) in unreadable {
            let damage = format!("the record {key:?} cannot be read: {reason}");
            match Key::parse(&key).and_then(|key| key.app()) {
                Some(id) => drop(damaged.insert(id, damage)),
                None => self.recovery.problems.push(damage),
            }
        }
        damaged
    }

    fn recover_node(&mut self, name: String, record: NodeRecord) {
        if let Err(invalid) = record.capacity.iter().try_for_each(check::resources) {
            return self
                .recovery
                .problems
                .push(format!("the record of {name} is wrong: {invalid}"));
        }
        let lost_for = record.lost_ms.map(|at| self.now.unix_ms.saturating_sub(at));
        let forgotten = lost_for.is_some_and(|ms| Duration::from_millis(ms) > LOST_NODE_MEMORY);
        if forgotten && record.drain.is_none() {
            return self.journal.mark(Dirty::ForgottenNode(name));
        }
        let node = self.insert_node(name, record);
        if lost_for.is_none() {
            self.nodes[node].stored = true;
            self.await_node(node);
        }
        self.begin_drain(node);
    }

    fn await_node(&mut self, node: NodeKey) {
        self.revive(node, self.nodes[node].record.clone(), Link::Disconnected);
        self.recovery.awaited.insert(node);
    }

    fn recover_app(
        &mut self,
        id: AppId,
        mut record: AppRecord,
        stored: Result<(Submission, Option<CheckpointRecord>), String>,
    ) {
        let names = mem::take(&mut record.nodes);
        let phase = if record.outcome.is_some() {
            self.ended_apps.push_back(id);
            Phase::Ended { master: None }
        } else {
            let live = stored.and_then(|stored| self.recover_live(id, &record, stored));
            live.unwrap_or_else(Phase::SetAside)
        };
        let mut app = App::new(record, phase);
        app.nodes = names.iter().filter_map(|name| self.node_names.get(name).copied()).collect();
        let master = app.live().and(app.record.master.clone());
        self.insert_app(id, app);
        if let Some(grant) = master {
            self.recover_master(id, grant);
        }
    }

    fn recover_live(
        &mut self,
        id: AppId,
        record: &AppRecord,
        (submission, checkpoint): (Submission, Option<CheckpointRecord>),
    ) -> Result<Phase, String> {
        check::submission(&submission).map_err(|invalid| invalid.0)?;
        if let Some(master) = &record.master {
            check::grant(master).map_err(|invalid| invalid.0)?;
            let taken = self.containers.find(ContainerId(master.container)).is_some();
            if taken || master.app != id.0 || ContainerId(master.container).epoch() >= self.epoch {
                return Err("its record names a master that it cannot have had".into());
            }
        }
        let key = self.add_to_scheduler(id, record, &submission).map_err(|refusal| {
            self.recovery.files_set_aside.extend(files_of(&record.user, &submission));
            refusal.message
        })?;
        let mut live = self.bring_to_life(id, key, record, submission);
        let current = checkpoint.as_ref().filter(|last| last.attempt == record.attempt);
        live.checkpointed = current.filter(|_| record.master.is_some()).map(|last| last.serial);
        live.checkpoint = checkpoint;
        Ok(Phase::Live(live))
    }

    /// The stored master is presumed to run until its node says otherwise, or is given up.
    fn recover_master(&mut self, id: AppId, grant: Grant) {
        let name = grant.node.clone().unwrap_or_default().name;
        let known = self.node_names.get(&name).copied();
        let node = known.unwrap_or_else(|| self.insert_node(name, NodeRecord::default()));
        let master = ContainerId(grant.container);
        self.drop_asks(id);
        self.await_master(id, master);
        if known.is_none() {
            self.await_node(node);
        }
        if matches!(self.nodes[node].link, Link::Lost) {
            self.master_ended(id, node, Exit::new(Cause::NodeLost, ""));
        } else {
            self.book_found(node, grant);
        }
    }

    fn book_found(&mut self, node: NodeKey, grant: Grant) -> ContainerKey {
        let key = self.book(Container::found(node, grant, self.now.unix_ms));
        let Container { app, master, ref resources, .. } = self.containers[key];
        let app = self.apps.get(&app).and_then(|app| app.live()).map(|live| live.key);
        self.scheduler.adopted(self.now, key, Adoption { app, node, resources, master });
        key
    }

    /// Takes in a container that a node holds and the ledger lacks.
    pub(super) fn adopt(&mut self, node: NodeKey, grant: Grant, given_up: bool) {
        let key = self.book_found(node, grant);
        let Container { id, app, .. } = self.containers[key];
        let released = self.take_claim(app, id);
        self.containers[key].told = released.is_some();
        if given_up {
            self.stop(key, Cause::NodeLost, "its node had been given up");
        } else if let Some(why) = self.reason_to_stop(key) {
            self.stop(key, Cause::Cancelled, why);
        } else {
            match released {
                Some(true) => self.stop_released(key),
                Some(false) => {}
                None => self.offer(key),
            }
        }
    }

    fn reason_to_stop(&self, key: ContainerKey) -> Option<&'static str> {
        let container = &self.containers[key];
        let Some(app) = self.apps.get(&container.app) else { return Some("its app is unknown") };
        match &app.phase {
            Phase::Live(live) => {
                let current = container.attempt == app.record.attempt && app.master().is_some();
                let kept = !container.master && (current || live.submission.keep_containers);
                (!kept).then_some("its attempt is over")
            }
            // It is stopped with the others, once the outcome is durable.
            Phase::Ending { .. } => None,
            Phase::Ended { .. } => Some("its app has ended"),
            Phase::SetAside(_) => Some("its app was set aside"),
        }
    }

    /// If the app's master waits to hear of the container: whether it has released it.
    fn take_claim(&mut self, app: AppId, container: ContainerId) -> Option<bool> {
        self.apps.get_mut(&app)?.session.as_mut()?.unclaimed.remove(&container)
    }

    /// The end of a container that the ledger lacks. It may have ended between leaders.
    pub(super) fn take_stray_end(&mut self, container: ContainerId, exit: Exit) {
        if container.epoch() == self.epoch {
            return;
        }
        self.containers.remember_end(container, &exit);
        if let Some(app) = self.recovery.holders.remove(&container)
            && self.take_claim(app, container).is_some()
        {
            self.tell_gone(app, container);
        }
    }

    /// Answers a master for the containers that it holds and the ledger lacks, now or later.
    pub(super) fn account_for(&mut self, id: AppId, missing: BTreeSet<ContainerId>) {
        let recovering = self.recovery.is_active();
        for container in missing {
            let may_turn_up = recovering
                && container.epoch() < self.epoch
                && self.containers.remembered_end(container).is_none();
            match &mut self.app_mut(id).session {
                Some(session) if may_turn_up => {
                    session.unclaimed.insert(container, false);
                    self.recovery.holders.insert(container, id);
                }
                _ => self.tell_gone(id, container),
            }
        }
        if recovering {
            self.recovery.waiting.insert(id);
        }
    }

    fn tell_gone(&mut self, app: AppId, container: ContainerId) {
        let exit = self.containers.remembered_end(container);
        let exit = exit.unwrap_or_else(|| Exit::new(Cause::NodeLost, "no node has the container"));
        self.tell_end(app, container, exit);
    }

    /// The node has registered, or been given up.
    pub(super) fn stop_awaiting(&mut self, node: NodeKey) {
        if !self.recovery.awaited.remove(&node) || self.recovery.is_active() {
            return;
        }
        self.recovery.holders.clear();
        for id in mem::take(&mut self.recovery.waiting) {
            let Some(session) = self.apps.get_mut(&id).and_then(|app| app.session.as_mut()) else {
                continue;
            };
            let gone = mem::take(&mut session.unclaimed);
            if mem::take(&mut session.held_back) {
                let nodes = self.inherited_nodes(id);
                if let Some(welcome) = self.news_for(id).and_then(|it| it.rest.welcome.as_mut()) {
                    welcome.nodes = nodes;
                }
                self.heard_from_master(id);
            }
            gone.into_keys().for_each(|container| self.tell_gone(id, container));
        }
    }
}
