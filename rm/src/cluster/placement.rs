//! A container's life: the scheduler proposes it, the ledger checks it, and its node ends it.

use std::{collections::BTreeMap, time::Duration};

use clew_proto::{
    AppId, ContainerId,
    v1::{ContainerEnd, Exit, PreemptionNotice, Resources, Stop, exit::Cause},
};
use clew_scheduler::{AppKey, AskKey, AskSpec, ContainerKey, NodeKey, Proposal};

use super::{
    Cluster, amounts,
    app::{OUTSTANDING, Want},
    container::Container,
    deadlines::Timer,
    node::Link,
};

/// Then the turn ends, so that reports are read and grants go out meanwhile.
const PROPOSALS_PER_TURN: usize = 4096;
/// How soon a scheduler that proposed the impossible is asked again, if nothing else happens.
const RETRY: Duration = Duration::from_secs(1);

impl Cluster {
    pub(super) fn add_want(&mut self, app: AppKey, want: Want) -> AskKey {
        let key = self.wants.insert(want);
        let want = &self.wants[key];
        let outstanding = want.outstanding().min(OUTSTANDING);
        let spec = AskSpec { app, ask: &want.ask, master: want.master, outstanding };
        self.scheduler.add_ask(self.now, key, spec);
        key
    }

    pub(super) fn remove_want(&mut self, key: AskKey) {
        self.scheduler.remove_ask(key);
        self.wants.remove(key);
    }

    pub(super) fn schedule(&mut self) {
        match self.take_proposals() {
            Some(again) => self.deadlines.set(Timer::Schedule, again),
            None => self.deadlines.cancel(Timer::Schedule),
        }
    }

    /// Returns when to ask again.
    fn take_proposals(&mut self) -> Option<Duration> {
        for _ in 0..PROPOSALS_PER_TURN {
            let Some(proposal) = self.scheduler.propose(self.now) else {
                return self.scheduler.next_wake();
            };
            if !self.is_sound(&proposal) {
                self.unsound = Some(proposal);
                return Some(self.now.uptime + RETRY);
            }
            self.carry_out(proposal);
        }
        Some(self.now.uptime)
    }

    fn is_sound(&self, proposal: &Proposal) -> bool {
        let wanted = |ask, count: usize| {
            self.wants.get(ask).filter(|want| want.outstanding() >= count as u64)
        };
        let has_room = |node, amount| self.nodes.get(node).is_some_and(|it| it.has_room(amount));
        match proposal {
            Proposal::Place { ask, node } => {
                wanted(*ask, 1).is_some_and(|want| has_room(*node, want.resources()))
            }
            Proposal::PlaceGang { ask, nodes } => wanted(*ask, nodes.len()).is_some_and(|want| {
                let mut shares = BTreeMap::<NodeKey, Resources>::new();
                for &node in nodes {
                    amounts::add(shares.entry(node).or_default(), want.resources());
                }
                let fits =
                    |(&node, share)| self.nodes.get(node).is_some_and(|it| it.has_room(share));
                shares.iter().all(fits)
            }),
            Proposal::Reclaim { container }
            | Proposal::Notice { container, .. }
            | Proposal::Withdraw { container }
            | Proposal::Kill { container, .. } => self.containers.contains(*container),
        }
    }

    fn carry_out(&mut self, proposal: Proposal) {
        match proposal {
            Proposal::Place { ask, node } => self.grant(ask, &[node]),
            Proposal::PlaceGang { ask, nodes } => self.grant(ask, &nodes),
            Proposal::Reclaim { container } => {
                self.stop_after_task(container, Cause::Preempted, "other apps are due its room");
            }
            Proposal::Notice { container, grace } => {
                self.containers[container].preempt_at = Some(self.now.uptime + grace);
                self.give_notice(container);
            }
            Proposal::Withdraw { container } => self.containers[container].preempt_at = None,
            Proposal::Kill { container, reason } => {
                self.stop(container, Cause::Preempted, &reason);
                let Container { id, app, .. } = self.containers[container];
                if let Some(victim) = self.apps.get_mut(&app) {
                    victim.note(self.now, format!("{id} was preempted: {reason}"), false);
                }
            }
        }
    }

    fn grant(&mut self, ask: AskKey, nodes: &[NodeKey]) {
        nodes.iter().for_each(|&node| self.grant_one(ask, node));
        if self.wants.get(ask).is_some_and(|want| want.outstanding() >= OUTSTANDING) {
            self.scheduler.set_outstanding(self.now, ask, OUTSTANDING);
        }
    }

    fn grant_one(&mut self, ask: AskKey, node_key: NodeKey) {
        self.last_container.0 += 1;
        let (want, node) = (&mut self.wants[ask], &self.nodes[node_key]);
        want.granted += 1;
        let (id, master) = (want.app, want.master);
        let app = self.apps.get_mut(&id).expect("an ask's app is known");
        app.record.allotted.get_or_insert_default().containers += 1;
        let container = Container {
            id: self.last_container,
            app: id,
            attempt: app.record.attempt + u32::from(master),
            ask: want.ask.id,
            master,
            once: want.ask.once,
            node: node_key,
            resources: want.resources().clone(),
            burst_memory_mib: want.ask.burst_memory_mib,
            assigned: node.free_units(want.resources()),
            told: !master,
            stop: None,
            preempt_at: None,
            usage: None,
            expires: (!master).then(|| self.now.uptime + self.settings.timeouts.grant),
            granted_ms: self.now.unix_ms,
        };
        if let (false, Link::Connected { key, .. }) = (master, &node.link) {
            let grant = (container.grant(app, node), key.clone());
            self.news_for(id).expect("asks end with their session").grants.push(grant);
        }
        let key = self.book(container);
        self.scheduler.granted(self.now, key, ask, node_key);
        if master {
            self.begin_attempt(ask, key);
        }
    }

    /// Enters a container in the ledger.
    pub(super) fn book(&mut self, container: Container) -> ContainerKey {
        let key = self.containers.insert(container);
        let container = &self.containers[key];
        let id = container.app;
        self.nodes[container.node].hold(key, container);
        if let Some(app) = self.apps.get_mut(&id) {
            app.accrue(self.now);
            app.containers.insert(key);
            amounts::add(&mut app.allocated, &container.resources);
            if app.nodes.insert(container.node) {
                self.watches.hurry(id);
            }
            self.touch(id);
        }
        key
    }

    /// Tells the master of a running container that it does not know.
    pub(super) fn offer(&mut self, key: ContainerKey) {
        let container = &self.containers[key];
        if container.master || container.is_doomed() {
            return;
        }
        let grant = container.grant(&self.apps[&container.app], &self.nodes[container.node]);
        if let Some(news) = self.news_for(container.app) {
            news.rest.found.push(grant);
            self.containers[key].told = true;
            self.give_notice(key);
        }
    }

    /// Warns the master, if the container is going to be preempted.
    pub(super) fn give_notice(&mut self, key: ContainerKey) {
        let Container { id, app, preempt_at: Some(at), told: true, .. } = self.containers[key]
        else {
            return;
        };
        let grace_ms = at.saturating_sub(self.now.uptime).as_millis() as u64;
        if let Some(news) = self.news_for(app) {
            news.rest.preempting.push(PreemptionNotice { container: id.0, grace_ms });
        }
    }

    /// Runs with every turn, so a grant is taken back at most a heartbeat late.
    pub(super) fn expire_grants(&mut self) {
        // After a pause, reports of starts may still be unread.
        if self.now.uptime >= self.awake_since + self.settings.timeouts.heartbeat {
            while let Some(key) = self.containers.pop_expired(self.now.uptime) {
                self.stop(key, Cause::Expired, "");
            }
        }
    }

    pub(super) fn stop_released(&mut self, key: ContainerKey) {
        self.stop(key, Cause::Cancelled, "");
    }

    /// Its room stays taken until its node reports the end.
    pub(super) fn stop(&mut self, key: ContainerKey, cause: Cause, detail: &str) {
        if !self.containers[key].is_doomed() {
            self.scheduler.stopping(key);
            self.order_stop(key, cause, detail, false);
        }
    }

    pub(super) fn stop_after_task(&mut self, key: ContainerKey, cause: Cause, detail: &str) {
        if self.containers[key].stop.is_none() {
            self.order_stop(key, cause, detail, true);
        }
    }

    fn order_stop(&mut self, key: ContainerKey, cause: Cause, detail: &str, after_task: bool) {
        let container = &mut self.containers[key];
        let (cause, detail) = (cause.into(), detail.to_owned());
        container.stop = Some(Stop { container: container.id.0, cause, detail, after_task }.into());
        self.send_stop(key);
    }

    pub(super) fn send_stop(&mut self, key: ContainerKey) {
        let container = &self.containers[key];
        if let (Some(stop), Some(stream)) = (&container.stop, self.nodes[container.node].stream()) {
            self.orders.entry(stream).or_default().stop.push(Stop::clone(stop));
        }
    }

    /// The container is gone, by its node's word or with its node.
    pub(super) fn end_container(&mut self, key: ContainerKey, exit: Exit) {
        let container = self.containers.remove(key);
        self.scheduler.freed(key);
        self.totals.count_end(&exit);
        self.nodes[container.node].release(key, &container);
        let id = container.app;
        // An app that was forgotten may have left the container behind, and its id to another: a
        // reserved id is submitted again if the store failed the first time.
        let Some(app) = self.apps.get_mut(&id).filter(|app| app.containers.contains(&key)) else {
            return;
        };
        app.accrue(self.now);
        app.containers.remove(&key);
        amounts::subtract(&mut app.allocated, &container.resources);
        let (over, end) = (app.is_over(), exit.clone());
        if app.master() == Some(container.id) {
            // However a master dies of being taken away, that is not its fault.
            let taken = container.stop.as_ref().map(|stop| Exit::new(stop.cause(), &stop.detail));
            self.master_ended(id, container.node, taken.filter(Exit::blameless).unwrap_or(exit));
        } else if container.told && app.session.is_some() {
            self.tell_end(id, container.id, exit);
        } else if !container.master && app.live().is_some() {
            self.containers.remember_end(container.id, &exit);
        }
        self.keep_ended(container, end);
        if over {
            self.tell_nodes_if_over(id);
        }
        self.touch(id);
    }

    pub(super) fn tell_end(&mut self, app: AppId, container: ContainerId, exit: Exit) {
        if let Some(news) = self.news_for(app) {
            news.rest.ended.push(ContainerEnd { container: container.0, exit: Some(exit) });
        }
    }
}
