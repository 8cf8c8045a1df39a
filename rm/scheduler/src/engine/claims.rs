//! Claims. A claim is room for one container on one node, made of what is free there and of what
//! its victims will leave. Nothing else is placed in that room.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use super::{Engine, Timer, accounts::AccountKey, placing::Offer};
use crate::{AskKey, ContainerKey, NodeKey, Proposal, amount::Amount, keys::keys};

keys!(pub(super) ClaimKey);

/// How long a claim waits for its victims before another node is tried. It doubles with each miss,
/// so tasks of any length are outlasted, and a service that never ends is not waited for.
const PATIENCE: Duration = Duration::from_secs(10);
const MOST_DOUBLINGS: u32 = 14;

/// What gives a waiter the right to a victim's room.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ground {
    /// Its queue is due the room, and may have the victim killed.
    Preemption,
    /// The victim's holder would rank behind it even without the victim.
    Fairness,
    /// It has long had nothing to work in, and the holder ranks behind it.
    Starvation,
}

pub(super) struct Claim {
    pub ask: AskKey,
    pub node: NodeKey,
    pub ground: Ground,
    /// Those that have not ended yet.
    pub victims: Vec<ContainerKey>,
    /// The account whose maximum it is gathering room under.
    pub under: Option<AccountKey>,
    pub serial: u64,
    pub deadline: Duration,
}

impl Engine {
    /// Enters a claim in the books. Nobody knows of it until it is announced.
    pub(super) fn add_claim(&mut self, mut claim: Claim) -> ClaimKey {
        let victims = std::mem::take(&mut claim.victims);
        let (ask, node, under) = (claim.ask, claim.node, claim.under);
        let key = self.claims.insert(claim);
        let size = &self.shapes[self.asks[ask].shape].size;
        self.accounts.note(self.asks[ask].account, |books| books.claimed.add(size));
        under.into_iter().for_each(|account| self.accounts[account].gathering += 1);
        self.nodes[node].facts.reserved.add(size);
        self.nodes[node].claims.push(key);
        self.asks[ask].claims.push(key);
        victims.into_iter().for_each(|victim| self.enlist(key, victim));
        self.publish(node);
        key
    }

    pub(super) fn announce(&mut self, key: ClaimKey) {
        let grace = self.config.settings.preemption_grace;
        let preempts = self.claims[key].ground == Ground::Preemption;
        for &container in &self.claims[key].victims {
            let victim = &mut self.containers[container];
            if victim.stopping {
                continue;
            }
            if !victim.master && !std::mem::replace(&mut victim.reclaimed, true) {
                self.outbox.push_back(Proposal::Reclaim { container });
            }
            if preempts {
                victim.noticed = true;
                self.outbox.push_back(Proposal::Notice { container, grace });
            }
        }
        let misses = self.asks[self.claims[key].ask].misses.min(MOST_DOUBLINGS);
        self.set_deadline(key, self.now + if preempts { grace } else { PATIENCE * (1 << misses) });
    }

    fn set_deadline(&mut self, key: ClaimKey, deadline: Duration) {
        let serial = self.next_serial();
        (self.claims[key].serial, self.claims[key].deadline) = (serial, deadline);
        self.timers.push(Reverse((deadline, Timer::Deadline(key, serial))));
    }

    fn enlist(&mut self, claim: ClaimKey, key: ContainerKey) {
        let victim = &mut self.containers[key];
        victim.claim = Some(claim);
        self.claims[claim].victims.push(key);
        self.nodes[victim.node].facts.coming.add(&victim.size);
        if let Some((_, account)) = victim.owner {
            self.accounts.note(account, |books| books.leaving.add(&victim.size));
        }
    }

    /// Undoes `enlist`. A notice stands.
    pub(super) fn spare(&mut self, key: ContainerKey) {
        let victim = &mut self.containers[key];
        let claim = victim.claim.take().expect("only a victim is spared");
        self.claims[claim].victims.retain(|other| *other != key);
        self.nodes[victim.node].facts.coming.subtract(&victim.size);
        if let Some((_, account)) = victim.owner {
            self.accounts.note(account, |books| books.leaving.subtract(&victim.size));
        }
    }

    fn withdraw_notice(&mut self, container: ContainerKey) {
        let victim = &mut self.containers[container];
        if std::mem::take(&mut victim.noticed) && !victim.stopping {
            self.outbox.push_back(Proposal::Withdraw { container });
        }
    }

    /// Ends a claim, met or not, and with it the others of a gang.
    pub(super) fn drop_claim(&mut self, key: ClaimKey) {
        let ask = &self.asks[self.claims[key].ask];
        let doomed = if ask.gang { ask.claims.clone() } else { vec![key] };
        let gone = Vec::from_iter(doomed.into_iter().rev().map(|key| self.remove_claim(key)));
        for claim in &gone {
            claim.victims.iter().for_each(|&victim| self.hand_on(victim, claim));
        }
        gone.iter().for_each(|claim| self.mend(claim.node));
        self.review.changed();
    }

    fn remove_claim(&mut self, key: ClaimKey) -> Claim {
        let victims = self.claims[key].victims.clone();
        victims.iter().for_each(|&victim| self.spare(victim));
        let claim = self.claims.remove(key).expect("a key is not used after its removal");
        let (ask, node) = (&mut self.asks[claim.ask], &mut self.nodes[claim.node]);
        let size = &self.shapes[ask.shape].size;
        self.accounts.note(ask.account, |books| books.claimed.subtract(size));
        node.facts.reserved.subtract(size);
        for list in [&mut node.claims, &mut ask.claims] {
            list.remove(list.iter().rposition(|other| *other == key).expect("it is listed"));
        }
        if let Some(account) = claim.under {
            self.accounts[account].gathering -= 1;
            self.accounts.update(account, |account| account.over = 0);
            self.loosened();
        }
        Claim { victims, ..claim }
    }

    /// One large victim may make room for several claims, and so outlive the first of them.
    fn hand_on(&mut self, victim: ContainerKey, from: &Claim) {
        let node = &self.nodes[from.node];
        let needed = self.containers[victim].size.closes(&self.deficit(from.node)) > 0.0;
        let heir = node.claims.iter().rfind(|&&heir| self.claims[heir].ground == from.ground);
        match heir.copied().filter(|_| needed) {
            Some(heir) => {
                self.enlist(heir, victim);
                self.set_deadline(heir, from.deadline.max(self.claims[heir].deadline));
            }
            None => self.withdraw_notice(victim),
        }
    }

    /// What the node's claims count on and will not get.
    fn deficit(&self, node: NodeKey) -> Amount {
        self.nodes[node].shortfall(&Amount::default())
    }

    /// Drops the claims that the node can no longer meet, and publishes its room.
    pub(super) fn mend(&mut self, node: NodeKey) {
        while let Some(&newest) = self.nodes[node].claims.last()
            && !self.deficit(node).is_zero()
        {
            self.drop_claim(newest);
        }
        self.publish(node);
    }

    /// The placement of a claim whose room has come.
    pub(super) fn meet_claim(&mut self) -> Option<Proposal> {
        while let Some(&node) = self.ripening.last() {
            let mut claims = self.nodes.get(node).map_or_else(Vec::new, |it| it.claims.clone());
            // Room that a victim has left goes to its own claim first.
            claims.sort_by_key(|&key| !self.claims[key].victims.is_empty());
            let Some((key, allowed)) =
                claims.into_iter().find_map(|key| Some((key, self.ripe(key)?)))
            else {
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
        let claim = &self.claims[key];
        let (ask, size) = (&self.asks[claim.ask], self.size_of(claim.ask));
        let claims = if ask.gang { &ask.claims[..] } else { &[key] };
        let mut wanted = BTreeMap::<NodeKey, u64>::new();
        for &key in claims {
            let node = self.claims[key].node;
            let count = wanted.entry(node).or_default();
            *count += 1;
            size.times(*count).fits(&self.nodes[node].free()).then_some(())?;
        }
        let whole = size.times(claims.len() as u64);
        let mut path = self.accounts.path(ask.account);
        let allowed = path.all(|account| self.accounts[account].has_room_for(&whole));
        (allowed || claims.iter().all(|&key| self.claims[key].victims.is_empty()))
            .then_some(allowed)
    }

    pub(super) fn reach_deadline(&mut self, key: ClaimKey) {
        let Claim { ask, node, ground, under, .. } = self.claims[key];
        let victims = self.claims[key].victims.clone();
        let noticed = |victim: &&ContainerKey| self.containers[**victim].noticed;
        let doomed = Vec::from_iter(victims.iter().filter(noticed).copied());
        if ground != Ground::Preemption || doomed.is_empty() {
            // A claim to preempt that has no victim of its own counts on those of a later one.
            let claims = self.nodes[node].claims.iter().map(|&other| &self.claims[other]);
            let mut victims_here = claims.flat_map(|claim| &claim.victims);
            if ground == Ground::Preemption && victims_here.any(|&it| self.is_dying(it)) {
                return self.set_deadline(key, self.now + PATIENCE);
            }
            self.asks[ask].misses += 1;
            for victim in victims {
                self.containers[victim].misses = self.containers[victim].misses.saturating_add(1);
            }
            return self.drop_claim(key);
        }

        // Much may have changed since the notice, so the case is heard again.
        doomed.iter().for_each(|&victim| self.spare(victim));
        let justified = self.may_still_preempt(ask, &doomed);
        for victim in doomed {
            let needed = self.containers[victim].size.closes(&self.deficit(node)) > 0.0;
            if justified && (needed || under.is_some() || self.is_over_maximum(ask)) {
                self.enlist(key, victim);
                self.kill(victim, ask);
            } else {
                self.withdraw_notice(victim);
            }
        }
        self.set_deadline(key, self.now + PATIENCE);
        if justified { self.mend(node) } else { self.drop_claim(key) }
    }

    fn is_dying(&self, key: ContainerKey) -> bool {
        self.containers[key].noticed || self.containers[key].stopping
    }

    /// Counting what its claims will bring.
    fn is_over_maximum(&self, ask: AskKey) -> bool {
        self.accounts.path(self.asks[ask].account).map(|key| &self.accounts[key]).any(|account| {
            account.maximum.as_ref().is_some_and(|most| !account.expected().excess(most).is_zero())
        })
    }

    fn kill(&mut self, container: ContainerKey, claimant: AskKey) {
        let queue = &self.config.queues[self.queue_of(self.asks[claimant].app)].path;
        let victim = &mut self.containers[container];
        victim.noticed = false;
        if !std::mem::replace(&mut victim.stopping, true) {
            let reason = format!("queue {queue} is due its room");
            self.outbox.push_back(Proposal::Kill { container, reason });
        }
    }
}
