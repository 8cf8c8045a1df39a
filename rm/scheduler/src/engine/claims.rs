//! Claims. A claim is room for one container on one node, made of what is free there and of what
//! its victims will leave. Nothing else is placed in that room.
//!
//! A notice belongs to its container and not to the claim. If the claim ends, the notice stands
//! until the next review has had the chance to use it, so nothing that an app or an admin does can
//! make the grace period start again.

use std::{cmp::Reverse, time::Duration};

use super::{
    Engine, Timer,
    flow::{Flow, Ground},
    placing::Offer,
    victims::Case,
};
use crate::{AskKey, ContainerKey, NodeKey, Proposal, amount::Amount, keys::keys};

keys!(pub(super) ClaimKey);

/// How long a claim waits for its victims before another node is tried. It doubles with each miss,
/// so tasks of any length are outlasted, and a service that never ends is not waited for.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
const MOST_DOUBLINGS: u32 = 14;

pub(super) struct Claim {
    pub ask: AskKey,
    pub node: NodeKey,
    pub ground: Ground,
    /// Those that have not ended yet. Any that is on another node makes room under a maximum.
    pub victims: Vec<ContainerKey>,
    /// It needs room under a maximum too.
    confined: bool,
    pub serial: u64,
}

impl Engine {
    /// Makes the claims that a case has planned.
    pub(super) fn stake(&mut self, mut case: Case) {
        let (ask, ground, confined) = (case.ask, case.ground, case.confined);
        // A firm claim may take the place of one that is not.
        if self.asks[ask].claims.len() as u64 >= self.asks[ask].outstanding {
            self.drop_weakest_claim(ask);
        }
        case.plans[0].victims.append(&mut case.shed);
        let (mut staked, mut nodes) = (Vec::new(), Vec::new());
        for plan in case.plans {
            let (node, victims, serial) = (plan.node, Vec::new(), self.next_serial());
            let key = self.add_claim(Claim { ask, node, ground, victims, confined, serial });
            for victim in plan.victims {
                self.spare(victim);
                self.enlist(key, victim);
            }
            staked.push(key);
            nodes.push(node);
        }
        for key in staked {
            nodes.extend(self.trim(key));
            self.announce(key);
        }
        nodes.into_iter().for_each(|node| self.mend(node));
        self.review.changed();
    }

    fn add_claim(&mut self, claim: Claim) -> ClaimKey {
        let Claim { ask, node, ground, confined, .. } = claim;
        let (key, ask) = (self.claims.insert(claim), &mut self.asks[ask]);
        let size = &self.shapes[ask.shape].size;
        self.accounts.note(ask.account, |books| {
            books.flows.enter(ground, |flow| flow.incoming.add(size));
            books.confined_claims += u32::from(confined);
        });
        self.nodes[node].facts.flows.enter(ground, |flow| flow.incoming.add(size));
        for list in [&mut self.nodes[node].claims, &mut ask.claims] {
            list.insert(list.partition_point(|&it| self.claims[it].ground <= ground), key);
        }
        key
    }

    fn announce(&mut self, key: ClaimKey) {
        let (claim, grace) = (&self.claims[key], self.config.settings.preemption_grace);
        // One with no victim of its own counts on those of earlier claims.
        let mut kill_at = if claim.victims.is_empty() { self.now + grace } else { self.now };
        for &container in &claim.victims {
            let victim = &mut self.containers[container];
            if victim.stopping {
                continue;
            }
            if !victim.master && !std::mem::replace(&mut victim.reclaimed, true) {
                self.outbox.push_back(Proposal::Reclaim { container });
            }
            if claim.ground.is_firm() {
                kill_at = kill_at.max(*victim.kill_at.get_or_insert_with(|| {
                    self.outbox.push_back(Proposal::Notice { container, grace });
                    self.now + grace
                }));
            }
        }
        let give_up_at = if claim.ground.is_firm() {
            self.timers.insert((kill_at, Timer::Kill(key, claim.serial)));
            kill_at + PATIENCE
        } else {
            self.now + PATIENCE * (1 << self.asks[claim.ask].misses.min(MOST_DOUBLINGS))
        };
        self.timers.insert((give_up_at, Timer::GiveUp(key, claim.serial)));
    }

    fn enlist(&mut self, claim: ClaimKey, key: ContainerKey) {
        if self.claims[claim].ground.is_firm() {
            self.pardoned.remove(&key);
        }
        self.containers[key].claim = Some(claim);
        self.claims[claim].victims.push(key);
        self.count_victim(claim, key, Amount::add);
    }

    /// Takes a container from its claim, if it has one. Its node needs mending afterwards.
    pub(super) fn spare(&mut self, key: ContainerKey) -> Option<ClaimKey> {
        let claim = self.containers[key].claim.take()?;
        self.claims[claim].victims.retain(|other| *other != key);
        self.count_victim(claim, key, Amount::subtract);
        self.ripening.push(self.claims[claim].node);
        Some(claim)
    }

    fn count_victim(&mut self, claim: ClaimKey, key: ContainerKey, by: fn(&mut Amount, &Amount)) {
        let (victim, ground) = (&self.containers[key], self.claims[claim].ground);
        let change = |flow: &mut Flow| by(&mut flow.outgoing, &victim.size);
        self.nodes[victim.node].facts.flows.enter(ground, change);
        if let Some((_, account)) = victim.owner {
            self.accounts.note(account, |books| books.flows.enter(ground, change));
        }
    }

    /// Spares a victim that lives on, and returns its node.
    fn pardon(&mut self, key: ContainerKey) -> NodeKey {
        self.spare(key);
        if self.containers[key].kill_at.is_some() {
            self.pardoned.insert(key);
            self.review.changed();
        }
        self.containers[key].node
    }

    pub(super) fn withdraw_unused_notices(&mut self) {
        for container in std::mem::take(&mut self.pardoned) {
            let victim = &mut self.containers[container];
            if victim.kill_at.take().is_some() && !victim.stopping {
                self.outbox.push_back(Proposal::Withdraw { container });
            }
        }
    }

    /// Pardons the victims that the claim can do without. Returns the nodes of all its victims.
    pub(super) fn trim(&mut self, key: ClaimKey) -> Vec<NodeKey> {
        let Claim { ask, ground, ref victims, .. } = self.claims[key];
        let mut victims = victims.clone();
        victims.sort_by_key(|&victim| Reverse(self.cost(ground, victim)));
        let nodes = victims.into_iter().map(|key| {
            let victim = &self.containers[key];
            let lack = self.nodes[victim.node].shortfall(ground, &victim.size);
            let needed = victim.stopping
                || victim.size.closes(&lack) > 0.0
                || self.holders_of(key).any(|account| {
                    !self.accounts[account].will_have_room_for(ground, &victim.size)
                        && self.accounts.path(self.asks[ask].account).any(|it| it == account)
                });
            if needed { victim.node } else { self.pardon(key) }
        });
        nodes.collect()
    }

    pub(super) fn drop_weakest_claim(&mut self, ask: AskKey) {
        self.drop_claim(*self.asks[ask].claims.last().expect("the caller has counted"));
    }

    /// Ends a claim, met or not, and with it the others of a gang.
    pub(super) fn drop_claim(&mut self, key: ClaimKey) {
        let mut nodes = Vec::new();
        for key in self.claims_that_go_with(&key).to_vec().into_iter().rev() {
            nodes.extend(self.claims[key].victims.clone().into_iter().map(|it| self.pardon(it)));
            nodes.push(self.remove_claim(key));
        }
        nodes.into_iter().for_each(|node| self.mend(node));
        self.review.changed();
    }

    fn claims_that_go_with<'a>(&'a self, key: &'a ClaimKey) -> &'a [ClaimKey] {
        let ask = &self.asks[self.claims[*key].ask];
        if ask.gang { &ask.claims } else { std::slice::from_ref(key) }
    }

    fn remove_claim(&mut self, key: ClaimKey) -> NodeKey {
        let claim = self.claims.remove(key).expect("a key is not used after its removal");
        let (ask, node) = (&mut self.asks[claim.ask], &mut self.nodes[claim.node]);
        let (size, account) = (&self.shapes[ask.shape].size, ask.account);
        self.accounts.note(account, |books| {
            books.flows.enter(claim.ground, |flow| flow.incoming.subtract(size));
            books.confined_claims -= u32::from(claim.confined);
        });
        node.facts.flows.enter(claim.ground, |flow| flow.incoming.subtract(size));
        for list in [&mut node.claims, &mut ask.claims] {
            list.remove(list.iter().rposition(|other| *other == key).expect("it is listed"));
        }
        if claim.confined || self.accounts[self.accounts.root()].books.confined_claims > 0 {
            self.accounts.update(account, |account| account.over = 0);
        }
        self.loosened();
        claim.node
    }

    /// Drops the claims that the node can no longer meet, and publishes its room.
    pub(super) fn mend(&mut self, key: NodeKey) {
        let nothing = Amount::default();
        while let Some(&weakest) = (self.nodes[key].claims.iter())
            .rfind(|&&it| !self.nodes[key].shortfall(self.claims[it].ground, &nothing).is_zero())
        {
            self.drop_claim(weakest);
        }
        self.publish(key);
    }

    /// The placement of a claim whose room has come.
    pub(super) fn meet_claim(&mut self) -> Option<Proposal> {
        while let Some(&node) = self.ripening.last() {
            let mut claims = self.nodes.get(node).into_iter().flat_map(|it| &it.claims);
            let Some((key, allowed)) = claims.find_map(|&key| Some((key, self.ripe(key)?))) else {
                self.ripening.pop();
                continue;
            };
            let ask = self.claims[key].ask;
            if !allowed {
                self.drop_claim(key);
                continue;
            }
            self.offer = Offer::Claimed(key);
            return Some(match self.asks[ask].gang {
                true => {
                    let nodes = self.asks[ask].claims.iter().map(|&key| self.claims[key].node);
                    Proposal::PlaceGang { ask, nodes: nodes.collect() }
                }
                false => Proposal::Place { ask, node },
            });
        }
        None
    }

    /// `None` while there is room to wait for. Then, whether every maximum allows the placement.
    fn ripe(&self, key: ClaimKey) -> Option<bool> {
        let (claims, ask) = (self.claims_that_go_with(&key), self.claims[key].ask);
        [key].iter().chain(claims).all(|&key| self.room_has_come(key)).then_some(())?;
        let whole = self.size_of(ask).times(claims.len() as u64);
        let mut path = self.accounts.path(self.asks[ask].account);
        let allowed = path.all(|account| self.accounts[account].has_room_for(&whole));
        (allowed || claims.iter().all(|&key| self.claims[key].victims.is_empty()))
            .then_some(allowed)
    }

    /// Whether its node has room for it and the rest of its gang, besides what other claims hold.
    fn room_has_come(&self, key: ClaimKey) -> bool {
        let Claim { ask, node: node_key, ground, .. } = self.claims[key];
        let (node, size) = (&self.nodes[node_key], self.size_of(ask));
        if !size.fits(&node.free()) {
            return false;
        }
        let (mut others, mut wanted) =
            (node.facts.flows.seen_by(ground).clone(), Amount::default());
        let is_own =
            |&&it: &&ClaimKey| it == key || self.asks[ask].gang && self.claims[it].ask == ask;
        for &own in node.claims.iter().filter(is_own) {
            wanted.add(size);
            others.incoming.subtract(size);
            let victims = self.claims[own].victims.iter().map(|&it| &self.containers[it]);
            victims
                .filter(|it| it.node == node_key)
                .for_each(|it| others.outgoing.subtract(&it.size));
        }
        let mut held = others.held();
        if !ground.is_firm() {
            held.raise(&node.facts.flows.firm.held());
        }
        wanted.fits(&node.free().minus(&held))
    }

    /// The grace is over. Much may have changed since the notice, so the case is heard again.
    pub(super) fn kill_victims(&mut self, key: ClaimKey) {
        let (nodes, ask) = (self.trim(key), self.claims[key].ask);
        let mut doomed = self.claims[key].victims.clone();
        doomed.retain(|&victim| !self.containers[victim].stopping);
        doomed.iter().for_each(|&victim| _ = self.spare(victim));
        let justified = self.may_still_preempt(ask, &doomed);
        doomed.iter().for_each(|&victim| self.enlist(key, victim));
        if justified {
            let queue = &self.config.queues[self.queue_of(self.asks[ask].app)].path;
            for container in doomed {
                self.containers[container].stopping = true;
                let reason = format!("queue {queue} is due its room");
                self.outbox.push_back(Proposal::Kill { container, reason });
            }
        } else {
            self.drop_claim(key);
        }
        nodes.into_iter().for_each(|node| self.mend(node));
    }

    pub(super) fn give_up(&mut self, key: ClaimKey) {
        self.asks[self.claims[key].ask].misses += 1;
        for claim in self.claims_that_go_with(&key).to_vec() {
            for &victim in &self.claims[claim].victims {
                self.containers[victim].misses = self.containers[victim].misses.saturating_add(1);
            }
        }
        self.drop_claim(key);
    }
}
