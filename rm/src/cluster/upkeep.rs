//! Keeping work off a node: because an admin drains it, or because launches keep failing there.

use std::time::Duration;

use clew_proto::{Span, v1::exit::Cause};
use clew_scheduler::NodeKey;

use super::{Cluster, deadlines::Timer};

/// This many within `timeouts.avoid_node` get a node avoided.
const FAULTS: usize = 3;
const DRAINED: &str = "an admin drained the node";

impl Cluster {
    /// Acts on the node's stored drain, unless it has been resumed meanwhile.
    pub(super) fn begin_drain(&mut self, key: NodeKey) {
        let (node, now) = (&mut self.nodes[key], self.now);
        let Some(drain) = node.record.drain else { return };
        let left =
            drain.deadline_ms.map(|at| Duration::from_millis(at.saturating_sub(now.unix_ms)));
        let deadline = left.map(|left| now.uptime + left);
        node.drain = Some(deadline);
        if let Some(at) = deadline {
            self.deadlines.set(Timer::Drain(key), at);
        }
        self.apply_drain(key);
    }

    /// Lets the containers of a draining node finish their tasks.
    pub(super) fn apply_drain(&mut self, node: NodeKey) {
        if self.nodes[node].drain.is_some() {
            for key in self.nodes[node].containers.clone() {
                if !self.containers[key].master {
                    self.stop_after_task(key, Cause::NodeLost, DRAINED);
                }
            }
            self.advance_drain(node);
        }
    }

    /// Stops what is left on a draining node once only masters are, or time is up.
    pub(super) fn advance_drain(&mut self, key: NodeKey) {
        let node = &self.nodes[key];
        // Until a node has registered, the ledger may lack its tasks.
        let Some(deadline) = node.drain.filter(|_| node.stream().is_some()) else { return };
        if node.masters == node.containers.len() || deadline.is_some_and(|at| at <= self.now.uptime)
        {
            for container in node.containers.clone() {
                self.stop(container, Cause::NodeLost, DRAINED);
            }
        }
    }

    pub(super) fn count_fault(&mut self, key: NodeKey, detail: &str) {
        let (node, now) = (&mut self.nodes[key], self.now.uptime);
        let span = self.settings.timeouts.avoid_node;
        node.faults.retain(|&at| at + span > now);
        node.faults.drain(..node.faults.len().saturating_sub(FAULTS - 1));
        node.faults.push(now);
        let others_suffice = self.open_nodes > self.avoided_nodes.len() + 1;
        if node.faults.len() == FAULTS && node.closed.is_none() && others_suffice {
            node.avoided = Some(format!(
                "avoided for {} after {FAULTS} launches failed: {detail}",
                Span(span)
            ));
            self.avoided_nodes.insert(key);
            self.deadlines.set(Timer::Avoid(key), now + span);
            self.refresh_node(key);
        }
    }

    /// Never more nodes are avoided than are open.
    pub(super) fn limit_avoidance(&mut self) {
        if self.avoided_nodes.len() > self.open_nodes
            && let Some(&node) = self.avoided_nodes.first()
        {
            self.stop_avoiding(node);
        }
    }

    pub(super) fn stop_avoiding(&mut self, key: NodeKey) {
        if self.avoided_nodes.remove(&key) {
            self.nodes[key].avoided = None;
            self.deadlines.cancel(Timer::Avoid(key));
            self.refresh_node(key);
        }
    }
}
