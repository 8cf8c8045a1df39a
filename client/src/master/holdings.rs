//! A master's containers, and its streams to their nodes.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use clew_proto::{
    ContainerId,
    v1::{
        ContainerNews, ContainerOrders, ContainerUpdate, Exit, Grant, MasterRegistration,
        NodeAddress, TaskLedger, exit::Cause,
    },
};

use super::{
    Event, Message,
    container::{Container, View},
};

const RECONNECT_PAUSE: Duration = Duration::from_millis(50);
/// How long a node's outcomes are waited for. The leader gives a dead node up sooner, so this is
/// for one that only the master cannot reach.
const UNREACHABLE: Duration = Duration::from_secs(30);
/// For a node that the leader has given up, and whose stream to the master is still open.
const LAST_WORD_IF_LOST: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Holdings {
    pub containers: BTreeMap<ContainerId, Container>,
    nodes: BTreeMap<String, Node>,
    /// Containers that may have something to send.
    touched: BTreeSet<ContainerId>,
    /// Nodes whose stream is down and wanted, by when to try again.
    redial: BTreeSet<(Duration, String)>,
    /// Ends that the leader has told of. They wait for the agent's word, with the last outcomes.
    doomed: BTreeMap<(Duration, ContainerId), Exit>,
    pub inheritance: Inheritance,
    pub events: Vec<Event>,
    /// Containers to release that are not, or no longer, in `containers`.
    pub unwanted: Vec<u64>,
}

/// What earlier attempts left, until all of it has been looked at.
#[derive(Default)]
pub(super) struct Inheritance {
    /// The nodes to hear from, each with the containers that the leader says run there.
    awaited: BTreeMap<String, BTreeSet<ContainerId>>,
    /// How many outcomes of each container the checkpoint accounts for.
    pub received: BTreeMap<u64, u64>,
    /// Containers that were given notice before they could be adopted.
    warned: BTreeSet<ContainerId>,
}

struct Node {
    address: NodeAddress,
    stream: Stream,
    /// Since when there has been no snapshot.
    away_since: Option<Duration>,
    /// The leader has given it up, and granted nothing there since.
    lost: bool,
    containers: BTreeSet<ContainerId>,
}

enum Stream {
    Down,
    /// The snapshot so far.
    Opening(BTreeMap<u64, ContainerUpdate>),
    Up,
}

impl Holdings {
    pub fn recovering(&self) -> bool {
        !self.inheritance.awaited.is_empty()
    }

    /// Whether the container is held, or about to be adopted.
    pub fn knows(&self, id: ContainerId) -> bool {
        self.containers.contains_key(&id)
            || self.inheritance.awaited.values().any(|running| running.contains(&id))
    }

    /// Lets the agents forget every outcome that has come.
    pub fn settle_touched(&mut self) {
        for id in &self.touched {
            self.containers
                .entry(*id)
                .and_modify(|container| container.settled = container.received);
        }
    }

    pub fn insert(&mut self, container: Container, grant: &Grant) {
        let node = self.node(grant.node.clone().unwrap_or_default());
        node.lost = false;
        node.containers.insert(container.id);
        self.touched.insert(container.id);
        self.containers.insert(container.id, container);
    }

    /// The container, which is expected to have something to send afterwards.
    pub fn touch(&mut self, id: ContainerId) -> Option<&mut Container> {
        let container = self.containers.get_mut(&id)?;
        self.touched.insert(id);
        Some(container)
    }

    /// Plans to adopt what an earlier attempt left on a node.
    pub fn inherit(&mut self, address: NodeAddress, running: Option<ContainerId>) {
        self.inheritance.awaited.entry(address.name.clone()).or_default().extend(running);
        self.redial.insert((Duration::ZERO, address.name.clone()));
        self.node(address);
    }

    pub fn end(&mut self, id: ContainerId, exit: Exit) {
        if let Some(container) = self.containers.get_mut(&id) {
            container.end(exit, &mut self.events);
            self.touched.insert(id);
        }
    }

    /// The leader is going to preempt a container, which may have ended or be yet to be adopted.
    pub fn warn(&mut self, id: ContainerId) {
        match self.containers.get(&id) {
            Some(container) if container.ended => {}
            Some(_) => self.events.push(Event::Preempting(id)),
            None => self.inheritance.warned.extend(self.knows(id).then_some(id)),
        }
    }

    /// The leader says that a container has ended.
    pub fn doom(&mut self, now: Duration, id: ContainerId, exit: Exit) {
        for running in self.inheritance.awaited.values_mut() {
            running.remove(&id);
        }
        let Some(container) = self.containers.get(&id) else { return };
        let wait = match (container.view, self.nodes[&container.node].lost) {
            (View::Nothing, _) => return self.end(id, exit),
            (View::Unknown, true) => Duration::ZERO,
            (View::InStep, true) => LAST_WORD_IF_LOST,
            (_, false) => UNREACHABLE,
        };
        self.doomed.insert((now + wait, id), exit);
    }

    /// The leader has given a node up, so its outcomes are no longer waited for.
    pub fn lose(&mut self, now: Duration, name: &str) {
        let Some(node) = self.nodes.get_mut(name) else { return };
        node.lost = true;
        self.inheritance.awaited.remove(name);
        let there = self.doomed.extract_if(.., |(_, id), _| node.containers.contains(id));
        Vec::from_iter(there).into_iter().for_each(|((_, id), exit)| self.doom(now, id, exit));
    }

    pub fn registration(&self) -> MasterRegistration {
        let live = self.containers.values().filter(|container| !container.ended);
        let used = self.nodes.iter().filter(|(_, node)| !node.containers.is_empty());
        let nodes = used.map(|(name, _)| name).chain(self.inheritance.awaited.keys());
        MasterRegistration {
            held: live.map(|container| container.id.0).collect(),
            nodes: nodes.cloned().collect(),
            ..MasterRegistration::default()
        }
    }

    pub fn news(&mut self, name: &str, news: ContainerNews) {
        let Some(node) = self.nodes.get_mut(name) else { return };
        let Stream::Opening(snapshot) = &mut node.stream else {
            return news.containers.into_iter().for_each(|update| self.update(update));
        };
        for part in news.containers {
            merge(snapshot.entry(part.container).or_default(), part);
        }
        if !news.more {
            let snapshot = mem::take(snapshot);
            (node.stream, node.away_since) = (Stream::Up, None);
            self.reconcile(name, snapshot);
        }
    }

    pub fn down(&mut self, now: Duration, name: &str) {
        let Some(node) = self.nodes.get_mut(name) else { return };
        node.stream = Stream::Down;
        let away = now - *node.away_since.get_or_insert(now);
        let given_up = away >= UNREACHABLE;
        for id in node.containers.clone() {
            let container = self.touch(id).expect("a node lists only containers that are held");
            if container.view == View::InStep {
                container.view = View::Unknown;
            }
            if given_up {
                self.end(id, Exit::new(Cause::NodeLost, format!("the master cannot reach {name}")));
                self.unwanted.push(id.0);
            }
        }
        if given_up {
            self.unwanted
                .extend(self.inheritance.awaited.remove(name).into_iter().flatten().map(|id| id.0));
        }
        self.redial.insert((now + RECONNECT_PAUSE, name.to_owned()));
    }

    /// Ends the containers whose agents have not had their last word in time.
    pub fn expire(&mut self, now: Duration) {
        while let Some(entry) = self.doomed.first_entry().filter(|entry| entry.key().0 <= now) {
            let ((_, id), exit) = entry.remove_entry();
            self.end(id, exit);
        }
    }

    pub fn flush(&mut self, now: Duration, out: &mut Vec<Message>) {
        while self.redial.first().is_some_and(|(when, _)| *when <= now) {
            let (_, name) = self.redial.pop_first().expect("just seen");
            let node = self.nodes.get_mut(&name).expect("nodes are never removed");
            if node.containers.is_empty() && !self.inheritance.awaited.contains_key(&name) {
                node.away_since = None;
            } else {
                node.connect(out);
            }
        }
        let mut orders = BTreeMap::<String, ContainerOrders>::new();
        for id in mem::take(&mut self.touched) {
            let Some(container) = self.containers.get_mut(&id) else { continue };
            let node = self.nodes.get_mut(&container.node).expect("nodes are never removed");
            if node.away_since.is_none() && !container.ended {
                node.connect(out);
            }
            if !matches!(node.stream, Stream::Down) {
                container.write(orders.entry(container.node.clone()).or_default());
            }
            if container.is_finished() {
                node.containers.remove(&id);
                self.containers.remove(&id);
            }
        }
        let orders = orders.into_iter().filter(|(_, orders)| *orders != ContainerOrders::default());
        out.extend(orders.map(|(node, orders)| Message::Orders(node, orders)));
    }

    pub fn deadline(&self) -> Option<Duration> {
        let redial = self.redial.first().map(|(when, _)| *when);
        redial.into_iter().chain(self.doomed.keys().next().map(|(when, _)| *when)).min()
    }

    fn node(&mut self, address: NodeAddress) -> &mut Node {
        let new = || Node {
            address: address.clone(),
            stream: Stream::Down,
            away_since: None,
            lost: false,
            containers: BTreeSet::new(),
        };
        let node = self.nodes.entry(address.name.clone()).or_insert_with(new);
        node.address = address;
        node
    }

    fn update(&mut self, update: ContainerUpdate) {
        let id = ContainerId(update.container);
        let Some(container) = self.containers.get_mut(&id) else { return };
        container.take(update.ledger.unwrap_or_default(), &mut self.events);
        self.touched.insert(id);
        if let Some(exit) = update.end {
            self.end(id, exit);
            // A grant that the agent refused is still counted by the leader.
            self.unwanted.push(id.0);
        }
    }

    fn reconcile(&mut self, name: &str, mut snapshot: BTreeMap<u64, ContainerUpdate>) {
        if self.inheritance.awaited.remove(name).is_some() {
            snapshot.values().for_each(|update| self.adopt(update));
        }
        for id in self.nodes[name].containers.clone() {
            let update = snapshot.remove(&id.0);
            self.touched.insert(id);
            let container =
                self.containers.get_mut(&id).expect("a node lists only containers that are held");
            match (container.view, update) {
                // It was first sent on this stream, after the snapshot.
                (View::Nothing | View::InStep, _) => {}
                (View::Unknown, Some(mut update)) => {
                    container.resume(update.ledger.take().unwrap_or_default(), &mut self.events);
                    self.update(update);
                }
                (View::Unknown, None) if container.start_over() => {}
                (View::Unknown, None) => {
                    let end =
                        Exit::new(Cause::NodeLost, format!("{name} no longer has the container"));
                    self.update(ContainerUpdate {
                        container: id.0,
                        end: Some(end),
                        ..ContainerUpdate::default()
                    });
                }
            }
        }
        // The rest were given up, and their tasks run elsewhere.
        self.unwanted.extend(
            snapshot.values().filter(|update| update.end.is_none()).map(|update| update.container),
        );
    }

    fn adopt(&mut self, update: &ContainerUpdate) {
        let id = ContainerId(update.container);
        let (Some(grant), false) = (&update.grant, self.containers.contains_key(&id)) else {
            return;
        };
        let empty = TaskLedger::default();
        let ledger = update.ledger.as_ref().unwrap_or(&empty);
        let received =
            self.inheritance.received.remove(&id.0).unwrap_or_default().max(ledger.first_outcome);
        let untold = ledger.outcomes.iter().skip((received - ledger.first_outcome) as usize);
        let tasks: Vec<u64> =
            untold.map(|outcome| outcome.index).chain(ledger.unfinished.iter().copied()).collect();
        self.insert(Container::adopted(grant, received, &tasks), grant);
        self.events.push(Event::Adopted { container: id, grant: grant.clone(), tasks });
        self.events.extend(self.inheritance.warned.take(&id).map(Event::Preempting));
    }
}

impl Node {
    fn connect(&mut self, out: &mut Vec<Message>) {
        if matches!(self.stream, Stream::Down) {
            self.stream = Stream::Opening(BTreeMap::new());
            out.push(Message::Connect(self.address.clone()));
        }
    }
}

/// A container with many outcomes may span the messages of a snapshot.
fn merge(whole: &mut ContainerUpdate, part: ContainerUpdate) {
    match (&mut whole.ledger, part.ledger) {
        (Some(ledger), Some(more)) => {
            ledger.outcomes.extend(more.outcomes);
            ledger.unfinished.extend(more.unfinished);
        }
        (ledger @ None, first) => *ledger = first,
        (Some(_), None) => {}
    }
    whole.container = part.container;
    whole.grant = whole.grant.take().or(part.grant);
    whole.end = whole.end.take().or(part.end);
}
