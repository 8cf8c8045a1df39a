//! The machinery that every policy shares.
//!
//! Free room goes to the first ask in line that can use it (`placing`). That alone would leave
//! shares as they happened to fall, so from time to time a `review` makes `claims` on the room of
//! those who have too much. Before an app gets in line at all, its master must pass the `gates`.

mod accounts;
mod admission;
mod apps;
mod asks;
mod claims;
mod containers;
mod explain;
mod filter;
mod flow;
mod gates;
mod holders;
mod locality;
mod nodes;
mod placing;
mod ranking;
mod review;
mod scheduler;
mod search;
mod shapes;
mod status;
mod victims;

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use accounts::Accounts;
use apps::App;
use asks::{Ask, Nap};
use claims::{Claim, ClaimKey};
use containers::Container;
use gates::Gates;
use nodes::Nodes;
use placing::Offer;
use shapes::Shapes;

use crate::{
    AppKey, Arena, AskKey, Capacity, ContainerKey, Fair, Fifo, NodeKey, Policy, Proposal,
    QueueConfig, config::PolicyName, keys::Table,
};

/// Percentages follow the cluster's size at once if it changes by this part, and else within
/// `RESCALE_WITHIN`. So one node of many does not make every queue be worked out anew.
const RESCALE_AT: f64 = 1.0 / 256.0;
const RESCALE_WITHIN: Duration = Duration::from_secs(1);

pub(crate) struct Engine {
    config: QueueConfig,
    /// The policy was not chosen by the queue file.
    plugged_in: bool,
    /// The latest time that it was told.
    now: Duration,
    accounts: Accounts,
    nodes: Nodes,
    shapes: Shapes,
    apps: Table<AppKey, App>,
    asks: Table<AskKey, Ask>,
    containers: Table<ContainerKey, Container>,
    claims: Arena<ClaimKey, Claim>,
    gates: Gates,
    /// Asks that want containers and are past the gates.
    wanting: usize,
    /// Asks that sleep until any room appears, and when they may next be woken.
    hopeful: Vec<Nap>,
    hope_at: Option<Duration>,
    /// Nodes whose claims may have ripened.
    ripening: Vec<NodeKey>,
    /// Containers that have notice, and whose claim has ended.
    pardoned: BTreeSet<ContainerKey>,
    offer: Offer,
    outbox: VecDeque<Proposal>,
    /// A timer that has lost its meaning stays until it is the first. They come nearly in order, so
    /// a tree is touched only at its two ends, where a heap would be all over.
    timers: BTreeSet<(Duration, Timer)>,
    /// Names naps and claims, whose keys are reused.
    serial: u64,
    nodes_changed: bool,
    rescale_at: Option<Duration>,
    review: review::Pace,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Wake(Nap),
    Kill(ClaimKey, u64),
    GiveUp(ClaimKey, u64),
}

fn policy_of(config: &QueueConfig) -> Box<dyn Policy> {
    match config.settings.policy {
        PolicyName::Fair => Box::new(Fair),
        PolicyName::Capacity => Box::new(Capacity),
        PolicyName::Fifo => Box::new(Fifo),
    }
}

impl Engine {
    pub fn new(config: &QueueConfig, policy: Option<Box<dyn Policy>>) -> Self {
        Self {
            config: config.clone(),
            plugged_in: policy.is_some(),
            now: Duration::ZERO,
            accounts: Accounts::new(config, policy.unwrap_or_else(|| policy_of(config))),
            nodes: Nodes::default(),
            shapes: Shapes::default(),
            apps: Table::default(),
            asks: Table::default(),
            containers: Table::default(),
            claims: Arena::default(),
            gates: Gates::default(),
            wanting: 0,
            hopeful: Vec::new(),
            hope_at: None,
            ripening: Vec::new(),
            pardoned: BTreeSet::new(),
            offer: Offer::default(),
            outbox: VecDeque::new(),
            timers: BTreeSet::new(),
            serial: 0,
            nodes_changed: false,
            rescale_at: None,
            review: review::Pace::default(),
        }
    }

    fn next_proposal(&mut self) -> Option<Proposal> {
        self.follow_nodes();
        self.open_gates();
        loop {
            self.fire_timers();
            self.wake_hopeful();
            let proposal = self.outbox.pop_front().or_else(|| self.meet_claim());
            let proposal = proposal.or_else(|| self.place());
            if proposal.is_some() {
                return proposal;
            }
            if self.hope_at.is_none_or(|at| at > self.now) && !self.review() {
                // So that no timer that placing has made pointless causes a waking.
                self.fire_timers();
                return None;
            }
        }
    }

    fn next_time(&self) -> Option<Duration> {
        let timer = self.timers.first().map(|timer| timer.0);
        let review = self.review.due().filter(|_| self.wanting > 0);
        [timer, review, self.hope_at, self.rescale_at].into_iter().flatten().min()
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn fire_timers(&mut self) {
        while let Some(&(at, timer)) = self.timers.first() {
            let meaningful = match timer {
                Timer::Wake(nap) => nap.lasts(&self.asks),
                Timer::Kill(key, serial) | Timer::GiveUp(key, serial) => {
                    self.claims.get(key).is_some_and(|claim| claim.serial == serial)
                }
            };
            if meaningful && at > self.now {
                return;
            }
            self.timers.pop_first();
            match timer {
                _ if !meaningful => {}
                Timer::Wake(nap) => self.wake(nap),
                Timer::Kill(key, _) => self.kill_victims(key),
                Timer::GiveUp(key, _) => self.give_up(key),
            }
        }
    }

    /// Catches up with every node that came, went or closed since the last proposal.
    fn follow_nodes(&mut self) {
        if std::mem::take(&mut self.nodes_changed) {
            self.shapes.reconsider_avoiding(&self.nodes);
            let (scale, open) = (&self.accounts.scale, &self.nodes.open_capacity);
            let change = scale.minus(open).plus(&open.minus(scale));
            if !change.fits(&scale.scaled(RESCALE_AT)) {
                self.rescale_at = Some(self.now);
            } else if !change.is_zero() {
                self.rescale_at.get_or_insert(self.now + RESCALE_WITHIN);
            }
        }
        if self.rescale_at.take_if(|at| *at <= self.now).is_some() {
            self.accounts.rescale(&self.config, self.nodes.open_capacity.clone());
            self.gates.retry_all();
            self.loosened();
        }
    }

    /// Offers a node's room after a change to it.
    fn publish(&mut self, node: NodeKey) {
        if !self.nodes[node].claims.is_empty() {
            self.ripening.push(node);
        }
        if self.nodes.publish(node) {
            self.shapes.room_appeared();
            self.wake_watchers(node);
            if let Some(places) = self.nodes.compact() {
                self.shapes.renumber(&places);
            }
        }
    }
}
