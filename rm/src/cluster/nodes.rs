//! A node's stream: registration, reports, and the silence that ends it.

use std::{collections::BTreeSet, mem, sync::Arc};

use clew_net::GrantKey;
use clew_proto::{
    AppId, ContainerId, Span, clip,
    limits::require,
    v1::{ContainerEnd, Exit, NodeRegistration, NodeReport, NodeWelcome, exit::Cause},
};
use clew_scheduler::{ContainerKey, NodeKey};
use tonic::Status;

use super::{
    Cluster, Effect, Peer, Stream, StreamId, check,
    deadlines::Timer,
    journal::{Dirty, Then},
    node::{Link, Node},
};
use crate::records::NodeRecord;

/// Lost ones included. Further nodes are refused.
const NODES: usize = 250_000;
/// Half of what a container's id can hold. A node cannot push the cluster beyond it.
const EPOCHS: u64 = 1 << 23;

impl Cluster {
    pub(super) fn hear_node(&mut self, stream: StreamId, report: NodeReport) -> Result<(), Status> {
        let only_news = (report.register.is_none() && report.health.is_none())
            && !(report.started.is_empty() && report.ended.is_empty());
        let node = match (self.streams.get(&stream), report.register) {
            (None, _) => return Ok(()),
            (Some(&Stream::Node(node)), None) => {
                for id in report.started {
                    if let Some(key) = self.held_by(node, id) {
                        self.containers.started(key);
                    }
                }
                report.ended.into_iter().for_each(|end| self.take_end(node, end));
                node
            }
            (Some(Stream::Unregistered(Peer::Node(name))), Some(registration)) => {
                check::registration(&registration, name)?;
                self.register_node(stream, name.clone(), registration, report.ended)?
            }
            _ => return Err(Status::invalid_argument("a node registers once, and first")),
        };
        self.nodes[node].heard = self.now;
        if let Some(mut health) = report.health {
            clip(&mut health.problem, check::TEXT_BYTES);
            self.nodes[node].health = health;
        }
        for update in report.usage {
            if let Some(key) = self.held_by(node, update.container) {
                self.containers[key].usage = update.usage.map(Box::new);
            }
        }
        self.refresh_node(node);
        self.advance_drain(node);
        // Even an empty answer proves that the leader lives. Answering each start and end too would
        // double the messages that a container costs.
        if !only_news || self.now.uptime >= self.nodes[node].told + self.settings.timeouts.heartbeat
        {
            self.orders_for(node);
        }
        Ok(())
    }

    /// A node's word counts only for its own containers.
    fn held_by(&self, node: NodeKey, container: u64) -> Option<ContainerKey> {
        self.containers
            .find(ContainerId(container))
            .filter(|&key| self.containers[key].node == node)
    }

    fn register_node(
        &mut self,
        stream: StreamId,
        name: String,
        mut registration: NodeRegistration,
        ended: Vec<ContainerEnd>,
    ) -> Result<NodeKey, Status> {
        self.check_epoch(&registration)?;
        let secret = registration.grant_key.as_slice().try_into();
        let secret =
            secret.map_err(|_| Status::invalid_argument("the grant key is not 32 bytes"))?;
        let key = Arc::new(GrantKey::new(secret));
        let node = self.node_named(&name)?;
        self.log(format!("node {name} has registered"));
        if let Some(old) = self.nodes[node].stream() {
            self.close(old, Some(Status::unavailable("the node opened another stream")));
        }
        let given_up = matches!(self.nodes[node].link, Link::Lost);
        self.describe_anew(node, &mut registration, Link::Connected { stream, key });
        self.streams.insert(stream, Stream::Node(node));
        let heartbeat_ms = self.settings.timeouts.heartbeat.as_millis() as u64;
        self.orders_for(node).expect("it is connected").welcome =
            Some(NodeWelcome { heartbeat_ms });

        // Apps first, so that one which this report ends is announced to this node too.
        registration.apps.into_iter().for_each(|app| self.note_app_on(node, AppId(app)));
        let mut listed = BTreeSet::new();
        for grant in registration.containers {
            listed.insert(ContainerId(grant.container));
            if let Some(key) = self.held_by(node, grant.container) {
                self.containers.started(key);
                self.send_stop(key);
            } else if self.containers.find(ContainerId(grant.container)).is_none() {
                self.adopt(node, grant, given_up);
            }
        }
        ended.into_iter().for_each(|end| self.take_end(node, end));
        self.end_containers_on(node, &listed, "the node's agent came back without it");
        self.apply_drain(node);
        self.stop_awaiting(node);
        Ok(node)
    }

    fn check_epoch(&mut self, registration: &NodeRegistration) -> Result<(), Status> {
        let epoch = registration.epoch;
        require(epoch < EPOCHS, || format!("no leader has had epoch {epoch}"))?;
        if epoch > self.epoch {
            self.effects.push_back(Effect::Replaced { epoch });
            return Err(Status::unavailable("this ResourceManager no longer leads"));
        }
        let granted =
            registration.containers.iter().all(|it| it.container <= self.last_container.0);
        Ok(require(granted, || "the node lists a container that was never granted".into())?)
    }

    fn node_named(&mut self, name: &str) -> Result<NodeKey, Status> {
        match self.node_names.get(name) {
            Some(&node) => Ok(node),
            None if self.nodes.len() < NODES => {
                Ok(self.insert_node(name.to_owned(), NodeRecord::default()))
            }
            None => Err(Status::resource_exhausted(format!("the cluster has {NODES} nodes"))),
        }
    }

    /// The node starts out lost.
    pub(super) fn insert_node(&mut self, name: String, record: NodeRecord) -> NodeKey {
        let node = self.nodes.insert(Node::new(name.clone(), record, self.now));
        self.lost_shapes.insert(self.nodes[node].capacity());
        self.node_names.insert(name, node);
        node
    }

    fn describe_anew(&mut self, key: NodeKey, registration: &mut NodeRegistration, link: Link) {
        let node = &mut self.nodes[key];
        node.version = mem::take(&mut registration.version);
        node.enforcement = registration.enforcement.take();
        node.enforcement.iter_mut().for_each(|mode| clip(&mut mode.detail, check::TEXT_BYTES));
        let record = NodeRecord {
            address: registration.node.take().unwrap_or_default().address,
            rack: mem::take(&mut registration.rack),
            labels: mem::take(&mut registration.labels),
            capacity: registration.capacity.take(),
            lost_ms: None,
            drain: node.record.drain,
        };
        if record != node.record {
            self.journal.store(Dirty::Node(key), Then::UseNode(key));
        }
        self.revive(key, record, link);
    }

    /// Counts the node as part of the cluster, as `record` describes it.
    pub(super) fn revive(&mut self, key: NodeKey, record: NodeRecord, link: Link) {
        let node = &mut self.nodes[key];
        let was_lost = matches!(node.link, Link::Lost);
        if was_lost || record != node.record {
            let shapes = if was_lost { &mut self.lost_shapes } else { &mut self.shapes };
            shapes.remove(node.capacity());
            node.record = record;
            self.shapes.insert(node.capacity());
            self.scheduler.set_node(key, node.spec());
        }
        if was_lost {
            // The scheduler takes a new node to be open.
            node.closed = None;
            self.open_nodes += 1;
        }
        node.link = link;
        self.deadlines.set(Timer::NodeSilence(key), self.now.uptime + self.settings.timeouts.node);
        self.refresh_node(key);
    }

    pub(super) fn use_node(&mut self, key: NodeKey) {
        let node = &mut self.nodes[key];
        node.stored = node.record.lost_ms.is_none();
        self.refresh_node(key);
    }

    /// Tells the scheduler if the node has opened or closed.
    pub(super) fn refresh_node(&mut self, key: NodeKey) {
        let node = &mut self.nodes[key];
        let closed = node.reason_to_close();
        if closed != node.closed {
            self.open_nodes += usize::from(closed.is_none());
            self.open_nodes -= usize::from(node.closed.is_none());
            node.closed = closed;
            self.scheduler.set_node_closed(key, closed);
            self.limit_avoidance();
        }
    }

    /// The node has the app's logs or files, and must be told once the app is over.
    fn note_app_on(&mut self, node: NodeKey, id: AppId) {
        let app = self.apps.get_mut(&id);
        let over = app
            .as_ref()
            .map_or(!self.recovery.unreadable_apps.contains_key(&id), |app| app.is_over());
        if let Some(app) = app {
            if app.nodes.insert(node) && app.record.outcome.is_some() {
                self.journal.mark(Dirty::App(id));
            }
            // The node's address may be new.
            self.watches.hurry(id);
        }
        if over && let Some(orders) = self.orders_for(node) {
            orders.ended_apps.push(id.0);
        }
    }

    fn take_end(&mut self, node: NodeKey, end: ContainerEnd) {
        let (id, mut exit) = (ContainerId(end.container), end.exit.unwrap_or_default());
        check::cut_exit(&mut exit);
        let Some(key) = self.held_by(node, id.0) else {
            self.take_stray_end(id, exit);
            return self.acknowledge(node, id);
        };
        if exit.cause() == Cause::LaunchFailed && exit.code == Exit::NODE_AT_FAULT {
            self.count_fault(node, &exit.detail);
        }
        let app = self.containers[key].app;
        let ends_attempt = self.containers[key].master
            && self
                .apps
                .get(&app)
                .is_some_and(|app| app.live().is_some() && app.master() == Some(id));
        self.end_container(key, exit);
        if ends_attempt {
            // Until the failure is durable, the node must be able to tell the next leader of it.
            self.journal.store(Dirty::App(app), Then::Acknowledge(node, id));
        } else {
            self.nodes[node].unacknowledged.push(id.0);
        }
    }

    pub(super) fn acknowledge(&mut self, node: NodeKey, container: ContainerId) {
        if let Some(orders) = self.orders_for(node) {
            orders.acknowledged.push(container.0);
        }
    }

    fn end_containers_on(&mut self, node: NodeKey, spared: &BTreeSet<ContainerId>, why: &str) {
        for key in self.nodes[node].containers.clone() {
            if !spared.contains(&self.containers[key].id) {
                self.end_container(key, Exit::new(Cause::NodeLost, why));
            }
        }
    }

    pub(super) fn disconnect_node(&mut self, key: NodeKey) {
        if let Some(stream) = self.nodes[key].stream() {
            self.orders.remove(&stream);
        }
        self.nodes[key].link = Link::Disconnected;
        self.refresh_node(key);
    }

    pub(super) fn check_node_silence(&mut self, key: NodeKey) {
        let limit = self.settings.timeouts.node;
        let lost_at = self.silent_at(self.nodes[key].heard.uptime, limit);
        if self.now.uptime < lost_at {
            return self.deadlines.set(Timer::NodeSilence(key), lost_at);
        }
        let why = format!("{} was silent for {}", self.nodes[key].name, Span(limit));
        if let Some(stream) = self.nodes[key].stream() {
            self.close(stream, Some(Status::unavailable(why.clone())));
        }
        self.log(format!("a node is lost: {why}"));
        self.stop_avoiding(key);
        self.end_containers_on(key, &BTreeSet::new(), &why);
        self.scheduler.remove_node(key);
        let node = &mut self.nodes[key];
        self.shapes.remove(node.capacity());
        self.lost_shapes.insert(node.capacity());
        (node.link, node.stored) = (Link::Lost, false);
        node.record.lost_ms = Some(self.now.unix_ms);
        self.journal.mark(Dirty::Node(key));
        self.report_loss(key);
        self.stop_awaiting(key);
    }
}
