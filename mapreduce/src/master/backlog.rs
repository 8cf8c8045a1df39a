//! The tasks that wait, the asks for their containers, and which task suits which container.

use std::collections::{BTreeMap, BTreeSet};

use clew_client::master::Controls;
use clew_proto::v1::{Ask, Placement};

use super::plan::{Kind, Plan};

/// The most that a job asks for at once.
pub const CONTAINERS: u64 = 10_000;
/// The most shunned nodes that an ask names.
const AVOIDED_NODES: usize = 64;
/// The ids of asks. Each node that holds input has one of its own after these.
const ANYWHERE: u32 = 0;
const AGAIN: u32 = 1;
const FIRST_NODE: u32 = 2;

#[derive(Default)]
pub struct Backlog {
    /// By kind: those with no place to prefer, and those with nodes to stay away from.
    unplaced: [BTreeSet<u64>; 3],
    again: [BTreeMap<u64, Vec<String>>; 3],
    /// The maps of which each node holds the input.
    near: BTreeMap<String, Near>,
    /// Nodes that could not launch a task.
    shunned: BTreeSet<String>,
    /// Since the asks were last made, and the kind that they were for.
    changed: bool,
    asked_for: Option<Kind>,
}

struct Near {
    ask: u32,
    maps: BTreeSet<u64>,
    /// How many of them ask for this node, and not for another that holds them.
    asking: u64,
}

/// A container that has no task.
pub struct Offer<'a> {
    pub node: &'a str,
    /// The ask that it was granted for, unless it has been used since.
    pub ask: Option<u32>,
}

impl Backlog {
    pub fn add(&mut self, plan: &Plan, task: u64) {
        self.changed = true;
        let nodes = plan.split(task).map_or(&[][..], |split| &split.nodes);
        for (place, node) in nodes.iter().enumerate() {
            let ask = FIRST_NODE + self.near.len() as u32;
            let near = self.near.entry(node.clone()).or_insert(Near {
                ask,
                maps: BTreeSet::new(),
                asking: 0,
            });
            near.maps.insert(task);
            near.asking += u64::from(place == 0);
        }
        self.unplaced[plan.kind(task) as usize].extend(nodes.is_empty().then_some(task));
    }

    /// Adds a task that is to run on none of these nodes, unless there is no other.
    pub fn add_away_from(&mut self, plan: &Plan, task: u64, nodes: Vec<String>) {
        if nodes.is_empty() {
            return self.add(plan, task);
        }
        self.changed = true;
        self.again[plan.kind(task) as usize].insert(task, nodes);
    }

    pub fn remove(&mut self, plan: &Plan, task: u64) {
        self.changed = true;
        let kind = plan.kind(task) as usize;
        self.unplaced[kind].remove(&task);
        self.again[kind].remove(&task);
        for (place, node) in
            plan.split(task).iter().flat_map(|split| split.nodes.iter().enumerate())
        {
            if let Some(near) = self.near.get_mut(node) {
                near.asking -= u64::from(near.maps.remove(&task) && place == 0);
            }
        }
    }

    /// The session counts every grant against its ask, even one that never gets a task.
    pub fn note_grant(&mut self) {
        self.changed = true;
    }

    pub fn shun(&mut self, node: &str) {
        self.changed |= self.shunned.insert(node.to_owned());
    }

    pub fn is_empty(&self, kind: Kind) -> bool {
        self.unplaced[kind as usize].is_empty()
            && self.again[kind as usize].is_empty()
            && (kind != Kind::Map || self.near.values().all(|near| near.maps.is_empty()))
    }

    /// How long a task should hold out for the right node is the scheduler's to judge. So only a
    /// container that it has just granted takes a task that would rather be elsewhere.
    pub fn take(&mut self, plan: &Plan, kind: Kind, offer: Offer<'_>) -> Option<u64> {
        if offer.ask.is_none() && self.shunned.contains(offer.node) {
            return None;
        }
        let own = self.near.get(offer.node).filter(|_| kind == Kind::Map);
        let task = (self.again_for(kind, &offer))
            .or_else(|| own?.maps.first())
            .or_else(|| self.unplaced[kind as usize].first())
            .or_else(|| self.far_map(plan, &offer).filter(|_| kind == Kind::Map));
        task.copied().inspect(|&task| self.remove(plan, task))
    }

    /// A task that does not avoid the node; or any, if the scheduler found no other node for them.
    fn again_for(&self, kind: Kind, offer: &Offer<'_>) -> Option<&u64> {
        let again = &self.again[kind as usize];
        let allowed = again.iter().find(|(_, avoid)| avoid.iter().all(|it| it != offer.node));
        let forced = again.first_key_value().filter(|_| offer.ask == Some(AGAIN));
        allowed.or(forced).map(|(task, _)| task)
    }

    /// For a container that was asked for on another node: a map of the node that has the most
    /// waiting, in the container's rack if any there has one.
    fn far_map(&self, plan: &Plan, offer: &Offer<'_>) -> Option<&u64> {
        let own_ask = self.near.get(offer.node).map(|near| near.ask);
        if offer.ask? < FIRST_NODE || offer.ask == own_ask {
            return None;
        }
        let rack = |node: &str| plan.splits.racks.get(node);
        let others = self.near.iter().filter(|(_, near)| !near.maps.is_empty());
        let (_, fullest) =
            others.max_by_key(|(node, near)| (rack(node) == rack(offer.node), near.maps.len()))?;
        fullest.maps.last()
    }

    /// Asks for a container for each task of this kind, or for none.
    pub fn ask(&mut self, session: &mut impl Controls, plan: &Plan, kind: Option<Kind>) {
        let same_kind = std::mem::replace(&mut self.asked_for, kind) == kind;
        if !std::mem::take(&mut self.changed) && same_kind {
            return;
        }
        let mut room = CONTAINERS;
        let mut want = |id, tasks: u64, nodes: Vec<String>, avoid: &[String]| {
            let total = tasks.min(room);
            room -= total;
            let avoid = self.shunned.iter().take(AVOIDED_NODES).chain(avoid).cloned().collect();
            let placement = Some(Placement { nodes, ..Placement::default() });
            session.want(Ask {
                id,
                resources: plan.job.resources.clone(),
                total,
                avoid,
                placement,
                ..Ask::default()
            });
        };
        let again = kind.map(|kind| &self.again[kind as usize]);
        let first = again.and_then(BTreeMap::first_key_value).map_or(&[][..], |(_, avoid)| avoid);
        want(AGAIN, again.map_or(0, BTreeMap::len) as u64, Vec::new(), first);
        want(
            ANYWHERE,
            kind.map_or(0, |kind| self.unplaced[kind as usize].len()) as u64,
            Vec::new(),
            &[],
        );
        // Evenly, so that the first nodes do not use up the room.
        let most = (CONTAINERS / self.near.len().max(1) as u64).max(1);
        for (node, near) in &self.near {
            let tasks = if kind == Some(Kind::Map) { near.asking.min(most) } else { 0 };
            want(near.ask, tasks, vec![node.clone()], &[]);
        }
    }
}
