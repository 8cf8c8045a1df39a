//! The nodes, and a log of where room has appeared.
//!
//! A node that gains room moves to the end of the log. Room that a search has found too small stays
//! too small until then, so each shape keeps a cursor and looks at each gain once.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::{Index, IndexMut},
};

use super::{
    claims::ClaimKey,
    flow::{Flows, Ground},
    locality::Watchers,
};
use crate::{
    Arena, Closed, ContainerKey, NodeKey, NodeSpec,
    amount::Amount,
    keys::{Table, keys},
};

keys!(pub(super) RackKey);

/// What each placement reads comes first, and the rest is behind a pointer.
pub(super) struct Node {
    pub capacity: Amount,
    pub used: Amount,
    /// What is free and not held for a claim.
    pub room: Amount,
    pub closed: Option<Closed>,
    /// Where it is in the log, unless it is closed.
    logged: Option<u32>,
    pub rack: RackKey,
    pub containers: Vec<ContainerKey>,
    pub watchers: Watchers,
    /// The strongest first, and then the oldest.
    pub claims: Vec<ClaimKey>,
    pub facts: Box<Facts>,
}

#[derive(Default)]
pub(super) struct Facts {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub masters: Amount,
    pub flows: Flows,
}

impl Node {
    pub fn free(&self) -> Amount {
        self.capacity.minus(&self.used)
    }

    /// What it would lack for `more`, once the claims are met and their victims gone.
    pub fn shortfall(&self, ground: Ground, more: &Amount) -> Amount {
        self.facts.flows.seen_by(ground).after(&self.used).plus(more).minus(&self.capacity)
    }

    /// What tasks could have of it, if they waited for every other task.
    pub fn room_for_tasks(&self) -> Amount {
        self.capacity.minus(&self.facts.masters)
    }
}

pub(super) struct Rack {
    pub name: String,
    pub nodes: Vec<NodeKey>,
    pub watchers: Watchers,
}

/// An entry of the log. It repeats the node's room so that a search reads memory in order.
#[derive(Clone, Copy)]
pub(super) struct Vacancy {
    pub memory: u64,
    pub cpu: u64,
    /// `None` once the node has moved on or closed.
    pub node: Option<NodeKey>,
}

#[derive(Default)]
pub(super) struct Nodes {
    all: Table<NodeKey, Node>,
    pub racks: Arena<RackKey, Rack>,
    pub log: Vec<Vacancy>,
    /// Only looked up, never walked, so their order cannot show.
    names: HashMap<String, NodeKey>,
    rack_names: HashMap<String, RackKey>,
    /// Nodes by capacity, so that those too small for an ask are skipped together.
    pub models: BTreeMap<Amount, BTreeSet<NodeKey>>,
    pub open_capacity: Amount,
    /// Rises whenever a name may have come to mean another node or rack.
    pub version: u64,
}

impl Nodes {
    pub fn len(&self) -> usize {
        self.names.len()
    }

    pub fn get(&self, key: NodeKey) -> Option<&Node> {
        self.all.get(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (NodeKey, &Node)> {
        self.all.iter()
    }

    pub fn named(&self, name: &str) -> Option<NodeKey> {
        self.names.get(name).copied()
    }

    pub fn rack_named(&self, name: &str) -> Option<RackKey> {
        self.rack_names.get(name).copied()
    }

    /// The nodes, open or not, that would hold `size` if they were empty.
    pub fn large_enough(&self, size: &Amount) -> impl Iterator<Item = (NodeKey, &Node)> {
        let models = self.models.iter().rev().filter(|(capacity, _)| size.fits(capacity));
        models.flat_map(|(_, nodes)| nodes).map(|&key| (key, &self[key]))
    }

    /// Adds or changes a node. It offers no room until it is published.
    pub fn set(&mut self, key: NodeKey, spec: NodeSpec<'_>) {
        if self.get(key).is_some() {
            self.unlist(key);
        } else {
            let node = Node {
                capacity: Amount::default(),
                used: Amount::default(),
                room: Amount::default(),
                closed: None,
                logged: None,
                rack: RackKey(0),
                containers: Vec::new(),
                watchers: Watchers::default(),
                claims: Vec::new(),
                facts: Box::default(),
            };
            self.all.insert(key, node);
        }
        let rack = *self.rack_names.entry(spec.rack.to_owned()).or_insert_with(|| {
            let (name, watchers) = (spec.rack.to_owned(), Watchers::default());
            self.racks.insert(Rack { name, nodes: Vec::new(), watchers })
        });
        let node = &mut self.all[key];
        (node.capacity, node.rack) = (spec.capacity.into(), rack);
        (node.facts.name, node.facts.labels) = (spec.name.to_owned(), spec.labels.clone());
        self.racks[rack].nodes.push(key);
        self.names.insert(spec.name.to_owned(), key);
        self.models.entry(node.capacity.clone()).or_default().insert(key);
        if node.closed.is_none() {
            self.open_capacity.add(&node.capacity);
        }
        self.version += 1;
    }

    pub fn set_closed(&mut self, key: NodeKey, closed: Option<Closed>) {
        let node = &mut self.all[key];
        match (std::mem::replace(&mut node.closed, closed), closed) {
            (None, Some(_)) => self.open_capacity.subtract(&node.capacity),
            (Some(_), None) => self.open_capacity.add(&node.capacity),
            (None, None) | (Some(_), Some(_)) => {}
        }
        self.strike(key);
    }

    pub fn remove(&mut self, key: NodeKey) {
        assert!(self[key].containers.is_empty(), "a node's containers are freed before it goes");
        self.unlist(key);
        self.all.remove(key);
        self.version += 1;
    }

    fn unlist(&mut self, key: NodeKey) {
        self.strike(key);
        let node = &self.all[key];
        self.names.remove(&node.facts.name);
        if node.closed.is_none() {
            self.open_capacity.subtract(&node.capacity);
        }
        let model = self.models.get_mut(&node.capacity).expect("every node has a model");
        if model.remove(&key) && model.is_empty() {
            self.models.remove(&node.capacity);
        }
        let rack = &mut self.racks[node.rack];
        rack.nodes.retain(|other| *other != key);
        if rack.nodes.is_empty() {
            self.rack_names.remove(&rack.name);
            self.racks.remove(node.rack);
        }
    }

    fn strike(&mut self, key: NodeKey) {
        if let Some(at) = self.all[key].logged.take() {
            self.log[at as usize] = Vacancy { memory: 0, cpu: 0, node: None };
        }
    }

    /// Works out the node's room after a change, and says whether it gained any.
    pub fn publish(&mut self, key: NodeKey) -> bool {
        let node = &mut self.all[key];
        if node.closed.is_some() {
            return false;
        }
        let mut room = node.free();
        if !node.claims.is_empty() {
            let mut held = node.facts.flows.all.held();
            held.raise(&node.facts.flows.firm.held());
            room.subtract(&held);
        }
        let vacancy = Vacancy { memory: room.memory, cpu: room.cpu, node: Some(key) };
        let place = node.logged.filter(|_| room.fits(&node.room));
        node.room = room;
        match place {
            Some(at) => self.log[at as usize] = vacancy,
            None => {
                self.strike(key);
                self.all[key].logged = Some(self.log.len() as u32);
                self.log.push(vacancy);
            }
        }
        place.is_none()
    }

    /// Drops the dead entries once they far outnumber the live, which costs a constant for each
    /// gain. Returns how many live entries there were before each old place, and before the end.
    pub fn compact(&mut self) -> Option<Vec<u32>> {
        if self.log.len() < 4 * self.len() + 256 {
            return None;
        }
        let mut places = Vec::with_capacity(self.log.len() + 1);
        let mut live = 0;
        self.log.retain(|vacancy| {
            places.push(live);
            if let Some(node) = vacancy.node {
                self.all[node].logged = Some(live);
                live += 1;
            }
            vacancy.node.is_some()
        });
        places.push(live);
        Some(places)
    }

    /// The lists that a gain on this node may wake.
    pub fn watchers(&mut self, key: NodeKey) -> (&Amount, [&mut Watchers; 2]) {
        let node = &mut self.all[key];
        (&node.room, [&mut node.watchers, &mut self.racks[node.rack].watchers])
    }
}

impl Index<NodeKey> for Nodes {
    type Output = Node;

    fn index(&self, key: NodeKey) -> &Node {
        &self.all[key]
    }
}

impl IndexMut<NodeKey> for Nodes {
    fn index_mut(&mut self, key: NodeKey) -> &mut Node {
        &mut self.all[key]
    }
}
