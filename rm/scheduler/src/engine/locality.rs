//! Placing containers near their data, by delay scheduling: an ask turns down other room for a
//! while, then takes its racks, then anything.

use std::{collections::BTreeSet, time::Duration};

use clew_proto::v1::Placement;

use super::{
    Engine,
    asks::Nap,
    nodes::{Nodes, RackKey},
    placing::Offer,
};
use crate::{AskKey, NodeKey};

pub(super) struct Locality {
    pub node_names: Vec<String>,
    pub rack_names: Vec<String>,
    pub strict: bool,
    /// When it first turned down room, since it last had what it wanted.
    pub passed_over: Option<Duration>,
    /// The [`Nodes::version`] that `nodes` and `racks` were looked up in.
    version: Option<u64>,
    nodes: Vec<NodeKey>,
    /// Sorted. Unless it is strict, they include those of `nodes`.
    racks: Vec<RackKey>,
}

impl Locality {
    pub fn of(placement: &Placement) -> Option<Box<Self>> {
        let Placement { nodes, racks, strict, .. } = placement;
        (*strict || !nodes.is_empty() || !racks.is_empty()).then(|| {
            Box::new(Self {
                node_names: nodes.clone(),
                rack_names: racks.clone(),
                strict: *strict,
                passed_over: None,
                version: None,
                nodes: Vec::new(),
                racks: Vec::new(),
            })
        })
    }

    fn look_up(&mut self, nodes: &Nodes) {
        if self.version.replace(nodes.version) != Some(nodes.version) {
            self.nodes = self.node_names.iter().filter_map(|name| nodes.named(name)).collect();
            self.racks = self.rack_names.iter().filter_map(|name| nodes.rack_named(name)).collect();
            if !self.strict {
                self.racks.extend(self.nodes.iter().map(|&node| nodes[node].rack));
            }
            self.racks.sort_unstable();
            self.racks.dedup();
        }
    }

    /// Whether it names this node or its rack.
    pub fn names(&self, nodes: &Nodes, node: NodeKey) -> bool {
        self.node_names.contains(&nodes[node].facts.name)
            || self.rack_names.contains(&nodes.racks[nodes[node].rack].name)
    }
}

/// Asks that sleep until a node, or any node of a rack, has room for them.
#[derive(Default)]
pub(super) struct Watchers(Vec<Watcher>);

#[derive(Clone, Copy)]
struct Watcher {
    nap: Nap,
    memory: u64,
    cpu: u64,
}

impl Engine {
    pub(super) fn is_strict(&self, key: AskKey) -> bool {
        self.asks[key].locality.as_ref().is_some_and(|locality| locality.strict)
    }

    /// The nodes that it names, and if it is strict those of its racks too.
    pub(super) fn preferred_nodes(&mut self, key: AskKey) -> BTreeSet<NodeKey> {
        let Some(locality) = &mut self.asks[key].locality else { return BTreeSet::new() };
        locality.look_up(&self.nodes);
        let racks = locality.racks.iter().filter(|_| locality.strict);
        let in_racks = racks.flat_map(|&rack| &self.nodes.racks[rack].nodes);
        locality.nodes.iter().chain(in_racks).copied().collect()
    }

    /// Puts the ask to sleep if it finds no node that it will take yet.
    pub(super) fn place_near(&mut self, key: AskKey) -> Option<NodeKey> {
        let ask = &mut self.asks[key];
        let (nodes, shape) = (&self.nodes, &self.shapes[ask.shape]);
        let locality = ask.locality.as_mut().expect("the caller has looked");
        locality.look_up(nodes);

        let named = locality.nodes.iter().copied().filter(|&node| shape.fits_on(&nodes[node]));
        if let Some(node) = named.max_by_key(|&node| shape.size.copies_in(&nodes[node].room)) {
            self.offer = Offer::Preferred;
            return Some(node);
        }

        // There is no point in waiting for what cannot come.
        let hopeful = locality.nodes.iter().any(|&node| shape.could_fit_on(&nodes[node]));
        let since = *locality.passed_over.get_or_insert(self.now);
        let settings = &self.config.settings;
        let delay = |applies, delay| if applies { delay } else { Duration::ZERO };
        let racks_at = since + delay(hopeful && !locality.strict, settings.node_delay);
        let anywhere_at = racks_at + delay(!locality.racks.is_empty(), settings.rack_delay);
        if self.now < racks_at {
            return self.watch(key, Some(racks_at), false);
        }

        let racks = locality.racks.iter().map(|&rack| &nodes.racks[rack].nodes);
        let in_rack = if shape.search_length(nodes) < racks.clone().map(Vec::len).sum() {
            shape.nodes(nodes).find(|&node| locality.racks.binary_search(&nodes[node].rack).is_ok())
        } else {
            racks.flatten().copied().find(|&node| shape.fits_on(&nodes[node]))
        };
        if in_rack.is_some() {
            if !hopeful {
                self.offer = Offer::Preferred;
            }
            in_rack
        } else if locality.strict {
            self.watch(key, None, true)
        } else if self.now < anywhere_at {
            self.watch(key, Some(anywhere_at), true)
        } else {
            self.shapes.take_turn(ask.shape, nodes)
        }
    }

    fn watch(&mut self, key: AskKey, until: Option<Duration>, racks: bool) -> Option<NodeKey> {
        let nap = self.sleep(key, until);
        let size = self.size_of(key);
        let watcher = Watcher { nap, memory: size.memory, cpu: size.cpu };
        let join = |Watchers(list): &mut Watchers| {
            if list.len() == list.capacity() {
                list.retain(|watcher| watcher.nap.lasts(&self.asks));
                list.reserve(list.len());
            }
            list.push(watcher);
        };
        let locality = self.asks[key].locality.as_ref().expect("the caller has looked");
        for &node in &locality.nodes {
            join(&mut self.nodes[node].watchers);
        }
        for &rack in locality.racks.iter().filter(|_| racks) {
            join(&mut self.nodes.racks[rack].watchers);
        }
        // A node or a rack that it names may yet register, or cease to be avoided.
        let known = locality.nodes.len() + locality.racks.len();
        let unknown = known < locality.node_names.len() + locality.rack_names.len();
        if locality.strict && (unknown || self.shapes[self.asks[key].shape].avoiding) {
            self.hope(nap);
        }
        None
    }

    /// Wakes those for whom the node now has room.
    pub(super) fn wake_watchers(&mut self, node: NodeKey) {
        let (room, lists) = self.nodes.watchers(node);
        let fits = |it: &mut Watcher| it.memory <= room.memory && it.cpu <= room.cpu;
        let woken = Vec::from_iter(lists.into_iter().flat_map(|list| list.0.extract_if(.., fits)));
        woken.into_iter().for_each(|watcher| self.wake(watcher.nap));
    }

    /// The node is about to change or go.
    pub(super) fn wake_all_watchers(&mut self, node: NodeKey) {
        let lists = self.nodes.watchers(node).1.map(std::mem::take);
        lists.into_iter().flat_map(|list| list.0).for_each(|watcher| self.wake(watcher.nap));
    }
}
