//! A node, and the ledger of what it holds.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use clew_net::GrantKey;
use clew_proto::{
    Now,
    v1::{Assignment, Enforcement, NodeAddress, NodeHealth, Resources},
};
use clew_scheduler::{Closed, ContainerKey, NodeSpec};
use rustc_hash::FxHashSet;

use super::{StreamId, amounts, container::Container};
use crate::records::NodeRecord;

pub struct Node {
    pub name: String,
    pub record: NodeRecord,
    /// The store knows the node to be alive, so the next leader would wait for it.
    pub stored: bool,
    pub link: Link,
    pub heard: Now,
    /// When it was last sent anything.
    pub told: Duration,
    /// Ends whose acknowledgement goes with whatever it is sent next.
    pub unacknowledged: Vec<u64>,
    pub health: NodeHealth,
    pub enforcement: Option<Enforcement>,
    pub version: String,
    /// What the scheduler was last told.
    pub closed: Option<Closed>,
    /// Set once a drain is durable, with its deadline if it has one.
    pub drain: Option<Option<Duration>>,
    /// When launches lately failed by the node's fault.
    pub faults: Vec<Duration>,
    /// Why it is avoided for those.
    pub avoided: Option<String>,

    pub containers: FxHashSet<ContainerKey>,
    pub masters: usize,
    pub allocated: Resources,
    taken: BTreeMap<String, BTreeSet<u32>>,
}

pub enum Link {
    Connected {
        stream: StreamId,
        key: Arc<GrantKey>,
    },
    /// Its containers still count.
    Disconnected,
    /// Its containers were given up. The scheduler does not know it.
    Lost,
}

static NOTHING: Resources = Resources { memory_mib: 0, cpu_millis: 0, named: BTreeMap::new() };

impl Node {
    /// It starts out lost.
    pub fn new(name: String, record: NodeRecord, heard: Now) -> Self {
        Self {
            name,
            record,
            stored: false,
            link: Link::Lost,
            heard,
            told: Duration::ZERO,
            unacknowledged: Vec::new(),
            health: NodeHealth::default(),
            enforcement: None,
            version: String::new(),
            closed: Some(Closed::Disconnected),
            drain: None,
            faults: Vec::new(),
            avoided: None,
            containers: FxHashSet::default(),
            masters: 0,
            allocated: Resources::default(),
            taken: BTreeMap::new(),
        }
    }

    pub fn capacity(&self) -> &Resources {
        self.record.capacity.as_ref().unwrap_or(&NOTHING)
    }

    pub fn address(&self) -> NodeAddress {
        NodeAddress { name: self.name.clone(), address: self.record.address.clone() }
    }

    pub fn spec(&self) -> NodeSpec<'_> {
        let NodeRecord { rack, labels, .. } = &self.record;
        NodeSpec { name: &self.name, rack, labels, capacity: self.capacity() }
    }

    pub fn stream(&self) -> Option<StreamId> {
        if let Link::Connected { stream, .. } = self.link { Some(stream) } else { None }
    }

    /// Why it takes no new work.
    pub fn reason_to_close(&self) -> Option<Closed> {
        if self.stream().is_none() || !self.stored {
            Some(Closed::Disconnected)
        } else if self.record.drain.is_some() {
            Some(Closed::Draining)
        } else if !self.health.problem.is_empty() || self.avoided.is_some() {
            Some(Closed::Unhealthy)
        } else {
            None
        }
    }

    pub fn has_room(&self, amount: &Resources) -> bool {
        self.closed.is_none() && amounts::fits(amount, &self.allocated, self.capacity())
    }

    /// The lowest free units of each named resource in `amount`.
    pub fn free_units(&self, amount: &Resources) -> Vec<Assignment> {
        let pick = |(name, &count): (&String, &u32)| {
            let taken = self.taken.get(name);
            let free = (0..).filter(|index| taken.is_none_or(|taken| !taken.contains(index)));
            Assignment { name: name.clone(), indices: free.take(count as usize).collect() }
        };
        amount.named.iter().filter(|&(_, &count)| count > 0).map(pick).collect()
    }

    pub fn hold(&mut self, key: ContainerKey, container: &Container) {
        self.containers.insert(key);
        self.masters += usize::from(container.master);
        amounts::add(&mut self.allocated, &container.resources);
        for units in &container.assigned {
            self.taken.entry(units.name.clone()).or_default().extend(&units.indices);
        }
    }

    pub fn release(&mut self, key: ContainerKey, container: &Container) {
        self.containers.remove(&key);
        self.masters -= usize::from(container.master);
        amounts::subtract(&mut self.allocated, &container.resources);
        for units in &container.assigned {
            let taken = self.taken.entry(units.name.clone()).or_default();
            for index in &units.indices {
                taken.remove(index);
            }
        }
    }
}
