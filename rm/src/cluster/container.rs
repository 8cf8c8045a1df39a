//! Containers, from their grant until their node reports their end.

use std::{
    collections::BTreeMap,
    ops::{Index, IndexMut},
    time::Duration,
};

use clew_proto::{
    AppId, ContainerId,
    v1::{Assignment, ContainerStatus, Exit, Grant, Resources, Stop, Usage},
};
use clew_scheduler::{Arena, ContainerKey, NodeKey};
use rustc_hash::FxHashMap;

use super::{app::App, node::Node};

/// Beyond this many, the oldest are forgotten, and a master that asks is told of a lost node.
const UNTOLD_ENDS: usize = 65_536;

pub struct Container {
    pub id: ContainerId,
    /// The app may be one that this leader does not know.
    pub app: AppId,
    pub attempt: u32,
    pub ask: u32,
    pub master: bool,
    pub once: bool,
    pub node: NodeKey,
    pub resources: Resources,
    pub burst_memory_mib: u64,
    pub assigned: Vec<Assignment>,
    /// The app's current master knows of it.
    pub told: bool,
    /// The order to stop, kept to be repeated when the node registers again.
    pub stop: Option<Box<Stop>>,
    /// When it will be preempted, if it has been given notice.
    pub preempt_at: Option<Duration>,
    pub usage: Option<Box<Usage>>,
    /// Set while it is only a grant.
    pub expires: Option<Duration>,
    pub granted_ms: u64,
}

#[derive(Default)]
pub struct Containers {
    arena: Arena<ContainerKey, Container>,
    keys: FxHashMap<ContainerId, ContainerKey>,
    /// The grants that can expire. Ids rise with time, so the first is the next to.
    unused: BTreeMap<ContainerId, Duration>,
    /// Ends that no master was there to hear.
    untold: BTreeMap<ContainerId, Exit>,
}

impl Container {
    /// One that a node or a record says exists.
    pub fn found(node: NodeKey, grant: Grant, granted_ms: u64) -> Self {
        Self {
            id: ContainerId(grant.container),
            app: AppId(grant.app),
            attempt: grant.attempt,
            ask: grant.ask,
            master: grant.master,
            once: grant.once,
            node,
            resources: grant.resources.unwrap_or_default(),
            burst_memory_mib: grant.burst_memory_mib,
            assigned: grant.assigned,
            told: false,
            stop: None,
            preempt_at: None,
            usage: None,
            expires: None,
            granted_ms,
        }
    }

    pub fn grant(&self, app: &App, node: &Node) -> Grant {
        Grant {
            container: self.id.0,
            app: self.app.0,
            attempt: self.attempt,
            user: app.record.user.clone(),
            node: Some(node.address()),
            resources: Some(self.resources.clone()),
            epoch: self.id.epoch(),
            expires_ms: self.expires.map_or(u64::MAX, |at| at.as_millis() as u64),
            ask: self.ask,
            master: self.master,
            once: self.once,
            burst_memory_mib: self.burst_memory_mib,
            assigned: self.assigned.clone(),
            followed: app.live().is_some_and(|live| live.submission.followed),
        }
    }

    pub fn status(&self, node: &Node) -> ContainerStatus {
        ContainerStatus {
            id: self.id.to_string(),
            app: self.app.0,
            node: node.name.clone(),
            resources: Some(self.resources.clone()),
            master: self.master,
            started: self.expires.is_none(),
            usage: self.usage.as_deref().copied(),
            attempt: self.attempt,
            granted_ms: self.granted_ms,
            ended_ms: None,
            exit: None,
        }
    }

    /// It has been told to stop without finishing its task.
    pub fn is_doomed(&self) -> bool {
        self.stop.as_ref().is_some_and(|stop| !stop.after_task)
    }
}

impl Containers {
    pub fn insert(&mut self, container: Container) -> ContainerKey {
        let id = container.id;
        self.unused.extend(container.expires.map(|at| (id, at)));
        let key = self.arena.insert(container);
        self.keys.insert(id, key);
        key
    }

    pub fn remove(&mut self, key: ContainerKey) -> Container {
        let container = self.arena.remove(key).expect("a container is removed once");
        if container.expires.is_some() {
            self.unused.remove(&container.id);
        }
        self.keys.remove(&container.id);
        container
    }

    pub fn find(&self, id: ContainerId) -> Option<ContainerKey> {
        self.keys.get(&id).copied()
    }

    pub fn contains(&self, key: ContainerKey) -> bool {
        self.arena.get(key).is_some()
    }

    pub fn len(&self) -> usize {
        self.arena.len()
    }

    pub fn started(&mut self, key: ContainerKey) {
        let container = &mut self.arena[key];
        if container.expires.take().is_some() {
            self.unused.remove(&container.id);
        }
    }

    pub fn pop_expired(&mut self, now: Duration) -> Option<ContainerKey> {
        let (id, _) = self.unused.first_entry().filter(|first| *first.get() <= now)?.remove_entry();
        self.find(id)
    }

    pub fn remember_end(&mut self, id: ContainerId, exit: &Exit) {
        // Any master can ask for any id, so this keeps nothing that a task wrote.
        self.untold.insert(id, Exit { code: exit.code, ..Exit::new(exit.cause(), "") });
        if self.untold.len() > UNTOLD_ENDS {
            self.untold.pop_first();
        }
    }

    pub fn remembered_end(&self, id: ContainerId) -> Option<Exit> {
        self.untold.get(&id).cloned()
    }
}

impl Index<ContainerKey> for Containers {
    type Output = Container;

    fn index(&self, key: ContainerKey) -> &Container {
        &self.arena[key]
    }
}

impl IndexMut<ContainerKey> for Containers {
    fn index_mut(&mut self, key: ContainerKey) -> &mut Container {
        &mut self.arena[key]
    }
}
