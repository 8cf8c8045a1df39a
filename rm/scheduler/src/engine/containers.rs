//! Containers, and the room that they hold.

use std::time::Duration;

use super::{
    Engine,
    accounts::AccountKey,
    claims::ClaimKey,
    flow::{Flow, Ground},
    placing::Offer,
};
use crate::{Adoption, AppKey, AskKey, ContainerKey, NodeKey, Proposal, amount::Amount};

pub(super) struct Container {
    /// `None` once the app has ended.
    pub owner: Option<(AppKey, AccountKey)>,
    pub node: NodeKey,
    pub size: Amount,
    pub master: bool,
    /// Its places in the lists of its node and of its app.
    at_node: u32,
    at_app: u32,
    pub born: Duration,
    /// It was claimed by a starving app.
    pub is_a_turn: bool,
    pub stopping: bool,
    /// It ends with its running task.
    pub reclaimed: bool,
    /// When its grace ends, if it has been given notice.
    pub kill_at: Option<Duration>,
    /// The claim that counts on its room.
    pub claim: Option<ClaimKey>,
    /// How many claims it has outlasted.
    pub misses: u8,
}

impl Engine {
    /// The accounts that it counts against, its app's first.
    pub(super) fn holders_of(&self, key: ContainerKey) -> impl Iterator<Item = AccountKey> {
        let app = self.containers[key].owner.map(|(_, account)| account);
        std::iter::successors(app, |&account| self.accounts[account].parent)
    }

    pub(super) fn grant(&mut self, key: ContainerKey, ask_key: AskKey, node: NodeKey) {
        let ask = &mut self.asks[ask_key];
        let offer = std::mem::take(&mut self.offer);
        let ground =
            if let Offer::Claimed(it) = offer { Some(self.claims[it].ground) } else { None };
        // An ask that is due more need not wait again to gather it.
        if matches!(ground, None | Some(Ground::Starvation)) {
            (ask.since, ask.misses) = (self.now, 0);
        }
        if let (Offer::Preferred, Some(locality)) = (offer, &mut ask.locality) {
            locality.passed_over = None;
        }
        let (app, master, left) = (ask.app, ask.master, ask.outstanding - 1);
        self.book(key, Some(app), node, self.size_of(ask_key).clone(), master);
        if let Offer::Claimed(claim) = offer {
            self.containers[key].is_a_turn = ground == Some(Ground::Starvation);
            self.drop_claim(claim);
        }
        self.want(ask_key, left);
        self.mend(node);
    }

    pub(super) fn adopt(&mut self, key: ContainerKey, spec: Adoption<'_>) {
        let size = Amount::from(spec.resources);
        if let Some(app) = spec.app.filter(|&app| spec.master && self.apps[app].seat.is_none()) {
            self.seat(app, size.clone());
        }
        self.book(key, spec.app, spec.node, size, spec.master);
        self.mend(spec.node);
        self.review.changed();
    }

    fn book(
        &mut self,
        key: ContainerKey,
        app: Option<AppKey>,
        node_key: NodeKey,
        size: Amount,
        master: bool,
    ) {
        let node = &mut self.nodes[node_key];
        node.used.add(&size);
        if master {
            node.facts.masters.add(&size);
        }
        let mut container = Container {
            owner: None,
            node: node_key,
            size,
            master,
            at_node: node.containers.len() as u32,
            at_app: 0,
            born: self.now,
            is_a_turn: false,
            stopping: app.is_none(),
            reclaimed: false,
            kill_at: None,
            claim: None,
            misses: 0,
        };
        node.containers.push(key);
        if let Some(app_key) = app {
            let (app, size) = (&mut self.apps[app_key], &container.size);
            container.owner = Some((app_key, app.account));
            container.at_app = app.containers.len() as u32;
            app.containers.push(key);
            if !master {
                app.tasks += 1;
                app.smallest.get_or_insert_with(|| size.clone()).lower(size);
            }
            self.accounts.update(app.account, |account| account.used.add(size));
        }
        self.containers.insert(key, container);
    }

    pub(super) fn free(&mut self, key: ContainerKey) {
        let unclaimed = self.spare(key).is_none();
        self.pardoned.remove(&key);
        // The key may name another container by the time that the core would read these.
        self.outbox.retain(|proposal| match proposal {
            Proposal::Place { .. } | Proposal::PlaceGang { .. } => true,
            Proposal::Reclaim { container }
            | Proposal::Notice { container, .. }
            | Proposal::Withdraw { container }
            | Proposal::Kill { container, .. } => *container != key,
        });
        let container = self.containers.remove(key).expect("a key is not used after its removal");
        let node = &mut self.nodes[container.node];
        node.used.subtract(&container.size);
        if container.master {
            node.facts.masters.subtract(&container.size);
        }
        node.containers.swap_remove(container.at_node as usize);
        if let Some(&moved) = node.containers.get(container.at_node as usize) {
            self.containers[moved].at_node = container.at_node;
        }
        if let Some((app, account)) = container.owner {
            let app = &mut self.apps[app];
            app.tasks -= u32::from(!container.master);
            app.containers.swap_remove(container.at_app as usize);
            if let Some(&moved) = app.containers.get(container.at_app as usize) {
                self.containers[moved].at_app = container.at_app;
            }
            self.accounts.update(account, |account| {
                account.used.subtract(&container.size);
                account.over = 0;
            });
        }
        // Its room may do in place of a victim's.
        let claims = if unclaimed { self.nodes[container.node].claims.clone() } else { Vec::new() };
        let others = Vec::from_iter(claims.into_iter().flat_map(|claim| self.trim(claim)));
        others.into_iter().for_each(|node| self.mend(node));
        self.publish(container.node);
        self.loosened();
    }

    /// Its app is about to be forgotten, with all that it holds.
    pub(super) fn orphan(&mut self, key: ContainerKey) {
        let container = &mut self.containers[key];
        container.stopping = true;
        if let (Some((_, account)), Some(claim)) = (container.owner.take(), container.claim) {
            let change = |flow: &mut Flow| flow.outgoing.subtract(&container.size);
            self.accounts
                .note(account, |books| books.flows.enter(self.claims[claim].ground, change));
        }
    }
}
