//! The engine as a [`Scheduler`].

use std::time::Duration;

use clew_proto::{
    Now,
    v1::{self, QueueStatus},
};

use super::{Engine, policy_of};
use crate::{
    Admission, Adoption, AppKey, AppSpec, AskKey, AskSpec, Closed, ContainerKey, Identity, NodeKey,
    NodeSpec, Proposal, QueueConfig, Refusal, RefusalKind, Scheduler,
};

impl Engine {
    fn at(&mut self, now: Now) -> &mut Self {
        self.now = now.uptime;
        self
    }

    /// What was worked out for the node may not hold once it has changed.
    fn unsettle(&mut self, node: NodeKey) {
        if self.nodes.get(node).is_some() {
            while let Some(&claim) = self.nodes[node].claims.last() {
                self.drop_claim(claim);
            }
            self.wake_all_watchers(node);
        }
        self.nodes_changed = true;
        self.loosened();
    }
}

impl Scheduler for Engine {
    fn name(&self) -> &str {
        self.accounts.policy.name()
    }

    fn set_node(&mut self, node: NodeKey, spec: NodeSpec<'_>) {
        self.unsettle(node);
        self.nodes.set(node, spec);
        self.publish(node);
    }

    fn set_node_closed(&mut self, node: NodeKey, closed: Option<Closed>) {
        self.unsettle(node);
        self.nodes.set_closed(node, closed);
        self.publish(node);
    }

    fn remove_node(&mut self, node: NodeKey) {
        self.unsettle(node);
        self.nodes.remove(node);
    }

    fn admit(&self, request: &Admission<'_>) -> Result<String, Refusal> {
        self.choose_queue(request).map(|queue| self.config.queues[queue].path.clone())
    }

    fn may_administer(&self, who: Identity<'_>, queue: &str) -> bool {
        who.admin || self.config.find(queue).is_ok_and(|it| self.config.may_administer(who, it))
    }

    fn add_app(&mut self, app: AppKey, spec: AppSpec<'_>) -> Result<(), Refusal> {
        self.stored_leaf(spec.queue).map(|queue| self.open_app(app, spec, queue))
    }

    fn check_move(&self, app: AppKey, who: Identity<'_>, queue: &str) -> Result<String, Refusal> {
        self.choose_move(app, who, queue).map(|queue| self.config.queues[queue].path.clone())
    }

    fn move_app(&mut self, app: AppKey, queue: &str) -> Result<(), Refusal> {
        let queue = self.stored_leaf(queue)?;
        self.leave_queue(app);
        self.join_queue(app, queue);
        Ok(())
    }

    fn set_priority(&mut self, app: AppKey, priority: i32) {
        let queue = self.leave_queue(app);
        self.apps[app].priority = priority;
        self.join_queue(app, queue);
    }

    fn remove_app(&mut self, app: AppKey) {
        self.close_app(app);
    }

    fn check_ask(&self, app: AppKey, ask: &v1::Ask) -> Result<(), Refusal> {
        self.check_feasible(self.queue_of(app), ask, "a container")
    }

    fn add_ask(&mut self, now: Now, ask: AskKey, spec: AskSpec<'_>) {
        self.at(now).open_ask(ask, spec);
    }

    fn set_outstanding(&mut self, now: Now, ask: AskKey, outstanding: u64) {
        self.at(now).want(ask, outstanding);
    }

    fn set_avoid(&mut self, now: Now, ask: AskKey, nodes: &[String]) {
        self.at(now).avoid(ask, nodes);
    }

    fn remove_ask(&mut self, ask: AskKey) {
        self.close_ask(ask);
    }

    fn granted(&mut self, now: Now, container: ContainerKey, ask: AskKey, node: NodeKey) {
        self.at(now).grant(container, ask, node);
    }

    fn adopted(&mut self, now: Now, container: ContainerKey, spec: Adoption<'_>) {
        self.at(now).adopt(container, spec);
    }

    fn stopping(&mut self, container: ContainerKey) {
        self.containers[container].stopping = true;
    }

    fn freed(&mut self, container: ContainerKey) {
        self.free(container);
    }

    fn propose(&mut self, now: Now) -> Option<Proposal> {
        self.at(now).next_proposal()
    }

    fn next_wake(&self) -> Option<Duration> {
        self.next_time()
    }

    fn explain(&self, now: Now, ask: AskKey) -> Vec<String> {
        self.reasons(now.uptime, ask)
    }

    fn queues(&self) -> Vec<QueueStatus> {
        self.statuses()
    }

    fn queue(&self, name: &str) -> Result<QueueStatus, Refusal> {
        self.config.find(name).map(|queue| self.statuses().swap_remove(queue))
    }

    fn check_config(&self, config: &QueueConfig) -> Result<(), Refusal> {
        for (queue, &account) in self.config.queues.iter().zip(&self.accounts.queues) {
            let apps = self.accounts[account].books.tally.apps;
            if apps > 0 && queue.children.is_empty() && config.leaf_by_path(&queue.path).is_none() {
                return Err(RefusalKind::InUse.because(format!(
                    "queue {} has {}, so it must stay, with no queues in it; \
                     set `open = false` and let them end, or move them with `clew app move`",
                    queue.path,
                    clew_proto::plural(apps, "app"),
                )));
            }
        }
        Ok(())
    }

    fn reconfigure(&mut self, now: Now, config: &QueueConfig) -> Result<(), Refusal> {
        self.check_config(config)?;
        self.at(now);
        let apps = Vec::from_iter(self.apps.iter().map(|(key, _)| key));
        let queues = Vec::from_iter(apps.iter().map(|&app| self.leave_queue(app)));
        let old = std::mem::replace(&mut self.config, config.clone());
        if !self.plugged_in {
            self.accounts.policy = policy_of(config);
        }
        self.accounts.replace_queues(config);
        for (app, queue) in apps.into_iter().zip(queues) {
            let queue = config.leaf_by_path(&old.queues[queue].path).expect("it was checked");
            self.join_queue(app, queue);
        }
        Ok(())
    }
}
