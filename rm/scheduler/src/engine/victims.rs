//! Whose room a waiter may have, and the fewest such containers that make it fit on a node.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    Engine,
    accounts::{Account, AccountKey, Role},
    containers::Container,
    flow::{Flow, Ground},
};
use crate::{AskKey, ContainerKey, NodeKey, Rank, amount::Amount, config::Preemption};

/// What a victim costs, in hundredths of an ordinary task.
pub(super) const TASK_COST: u64 = 100;
pub(super) const MASTER_COST: u64 = 1_000_000 * TASK_COST;

/// Where a waiter stands in one account of its path.
#[derive(Clone, Copy)]
pub(super) struct Step {
    pub rank: Rank,
    pub account: AccountKey,
    /// It may have room of the account's siblings.
    pub open: bool,
}

/// A waiter's case for one container, or for a whole gang. Making it changes nothing.
pub(super) struct Case {
    pub ask: AskKey,
    pub ground: Ground,
    pub count: u64,
    /// From the child of the root down to its app.
    pub steps: Vec<Step>,
    /// A maximum is in the way.
    pub confined: bool,
    /// Victims that make room under the maximums, and a plan for each container.
    pub shed: Vec<ContainerKey>,
    pub plans: Vec<Plan>,
    /// All their victims, what each account loses by them, and how they change each node.
    pub taken: BTreeSet<ContainerKey>,
    lost: BTreeMap<AccountKey, Amount>,
    flows: BTreeMap<NodeKey, Flow>,
    /// When a victim that was too young will be old enough.
    pub again: Option<Duration>,
    /// Containers looked at.
    pub work: u32,
}

pub(super) struct Plan {
    pub node: NodeKey,
    pub victims: Vec<ContainerKey>,
    pub cost: u64,
}

impl Engine {
    /// The case of an ask, which ranks as if its accounts held `less`.
    pub(super) fn open_case(&self, key: AskKey, ground: Ground, less: &Amount) -> Case {
        let (ask, size) = (&self.asks[key], self.size_of(key));
        let count = ask.at_once();
        // A gang may preempt only if each of its containers could, one after another.
        let steps = self.steps(ask.account, ground, less, &size.times(count - 1));
        Case {
            ask: key,
            ground,
            count,
            steps,
            confined: false,
            shed: Vec::new(),
            plans: Vec::new(),
            taken: BTreeSet::new(),
            lost: BTreeMap::new(),
            flows: BTreeMap::new(),
            again: None,
            work: 10,
        }
    }

    /// Room from outside an account is of no use if its maximum is in the way.
    pub(super) fn confine(&self, case: &mut Case) {
        let limit = self.excess(case).map(|(account, _)| account);
        case.confined = limit.is_some();
        if let Some(at) = case.steps.iter().position(|step| Some(step.account) == limit) {
            case.steps[..=at].iter_mut().for_each(|step| step.open = false);
        }
    }

    /// Where an app will stand once the claims are met, if it has `less`. It may preempt where it
    /// could even with `more`.
    pub(super) fn steps(
        &self,
        app: AccountKey,
        ground: Ground,
        less: &Amount,
        more: &Amount,
    ) -> Vec<Step> {
        let (mut steps, mut rank) = (Vec::with_capacity(8), Rank::default());
        for key in self.accounts.path(app).filter(|&key| key != self.accounts.root()) {
            let account = &self.accounts[key];
            let held = account.expected(ground).minus(less);
            rank = self.accounts.rank(account, &held, rank);
            let open = !ground.is_firm() || self.may_preempt(account, &held.plus(more));
            steps.push(Step { rank, account: key, open });
        }
        steps.reverse();
        steps
    }

    /// Whether an account that has `held` may have containers of its siblings killed.
    pub(super) fn may_preempt(&self, account: &Account, held: &Amount) -> bool {
        match self.config.settings.preemption {
            Preemption::Off => false,
            Preemption::Guarantee => account.short_of_guarantee(held).is_some(),
            Preemption::Share => matches!(account.role, Role::Queue { .. }),
        }
    }

    /// The lowest account that the case would take over its maximum, and by how much.
    pub(super) fn excess(&self, case: &Case) -> Option<(AccountKey, Amount)> {
        self.accounts.path(self.asks[case.ask].account).find_map(|key| {
            let maximum = self.accounts[key].maximum.as_ref()?;
            let whole = self.size_of(case.ask).times(case.count);
            let held = self.held_after(case, key, &[]);
            (!whole.keeps_within(&held, maximum)).then(|| (key, held.plus(&whole).excess(maximum)))
        })
    }

    /// What an account is left with by the claims, the case so far and the loss of `taken`.
    fn held_after(&self, case: &Case, key: AccountKey, taken: &[ContainerKey]) -> Amount {
        let mut held = self.accounts[key].expected(case.ground);
        case.lost.get(&key).into_iter().for_each(|lost| held.subtract(lost));
        for &other in taken {
            if self.holders_of(other).any(|above| above == key) {
                held.subtract(&self.containers[other].size);
            }
        }
        held
    }

    pub(super) fn take(&self, case: &mut Case, key: ContainerKey) {
        let victim = &self.containers[key];
        case.taken.insert(key);
        case.flows.entry(victim.node).or_default().outgoing.add(&victim.size);
        for account in self.holders_of(key) {
            case.lost.entry(account).or_default().add(&victim.size);
        }
    }

    pub(super) fn settle_on(&self, case: &mut Case, plan: Plan) {
        plan.victims.iter().for_each(|&victim| self.take(case, victim));
        case.flows.entry(plan.node).or_default().incoming.add(self.size_of(case.ask));
        case.plans.push(plan);
    }

    /// Whether the case, or a claim that it must respect, counts on the container already.
    pub(super) fn is_spoken_for(&self, case: &Case, key: ContainerKey) -> bool {
        let claim = self.containers[key].claim.map(|claim| self.claims[claim].ground);
        claim.is_some_and(|other| other.is_firm() || !case.ground.is_firm())
            || case.taken.contains(&key)
    }

    /// If the waiter may have this container besides `taken`, how far back its holder ranks.
    pub(super) fn judge(
        &self,
        case: &mut Case,
        key: ContainerKey,
        taken: &[ContainerKey],
    ) -> Option<Rank> {
        case.work += 1;
        let (victim, kills) = (&self.containers[key], case.ground.is_firm());
        if self.is_spoken_for(case, key) || victim.master && !kills && !victim.stopping {
            return None;
        }
        let Some((_, holder)) = victim.owner else { return Some(Rank(u64::MAX)) };
        if kills && !self.is_preemptable(holder) {
            return None;
        }
        // An app loses all that it has with its master.
        let all = victim.master.then(|| self.held_after(case, holder, taken));
        let loss = all.as_ref().unwrap_or(&victim.size);
        let (mut with, mut without) = (Rank::default(), Rank::default());
        for account_key in self.accounts.path(holder) {
            let account = &self.accounts[account_key];
            let held = self.held_after(case, account_key, taken);
            let left = held.minus(loss);
            if account.short_of_guarantee(&left).is_some() {
                return None;
            }
            with = self.accounts.rank(account, &held, with);
            without = self.accounts.rank(account, &left, without);

            // The two are compared where their paths part.
            let sibling = |step: &&Step| self.accounts[step.account].parent == account.parent;
            let Some(&step) = case.steps.iter().find(sibling) else { continue };
            let outranked = step.open
                && step.account != account_key
                && match case.ground {
                    Ground::Preemption | Ground::Fairness => without > step.rank,
                    Ground::Starvation => with > step.rank && self.has_had_a_turn(case, victim),
                };
            return outranked.then_some(with);
        }
        None
    }

    pub(super) fn is_preemptable(&self, app: AccountKey) -> bool {
        self.config.queues[self.accounts[app].books.queue].terms.preemptable != Some(false)
    }

    /// Otherwise starving apps would take a container from each other before any task ran in it.
    fn has_had_a_turn(&self, case: &mut Case, victim: &Container) -> bool {
        let at = victim.born + self.config.settings.reserve_after;
        let over = !victim.is_a_turn || at <= self.now;
        if !over {
            case.again = Some(case.again.map_or(at, |again| again.min(at)));
        }
        over
    }

    pub(super) fn may_still_preempt(&self, ask: AskKey, victims: &[ContainerKey]) -> bool {
        // The claim is in the books already, with the rest of its gang.
        let count = self.asks[ask].at_once();
        let mut case = self.open_case(ask, Ground::Preemption, &self.size_of(ask).times(count));
        victims.iter().all(|&victim| {
            let justified = self.judge(&mut case, victim, &[]).is_some();
            self.take(&mut case, victim);
            justified
        })
    }

    pub(super) fn plan(&self, case: &mut Case, key: NodeKey) -> Option<Plan> {
        let (node, size) = (&self.nodes[key], self.size_of(case.ask));
        case.work += 1;
        if self.asks[case.ask].master && !self.master_may_take(case.ask, key) {
            return None;
        }
        let planned = case.flows.get(&key).cloned().unwrap_or_default();
        let whole_gap = node.shortfall(case.ground, &size.plus(&planned.incoming));
        let whole_gap = whole_gap.minus(&planned.outgoing);
        let (mut gap, mut victims) = (whole_gap.clone(), Vec::new());
        let mut candidates = Vec::new();
        if !gap.is_zero() {
            let all = node.containers.iter().copied();
            candidates.extend(all.filter_map(|key| Some((key, self.judge(case, key, &[])?))));
        }
        while !gap.is_zero() {
            let useful = |it: &(ContainerKey, Rank)| self.containers[it.0].size.closes(&gap) > 0.0;
            candidates.retain(useful);
            case.work += candidates.len() as u32;
            let better =
                |&a: &usize, &b: &usize| self.prefer(case, &gap, candidates[a], candidates[b]);
            let (next, _) = candidates.swap_remove((0..candidates.len()).max_by(better)?);
            if victims.is_empty() || self.judge(case, next, &victims).is_some() {
                gap.subtract(&self.containers[next].size);
                victims.push(next);
            }
        }
        // A later choice may have made an earlier one needless.
        let mut freed = Amount::default();
        victims.iter().for_each(|&victim| freed.add(&self.containers[victim].size));
        victims.retain(|&victim| {
            let rest = freed.minus(&self.containers[victim].size);
            let needless = whole_gap.fits(&rest);
            if needless {
                freed = rest;
            }
            !needless
        });
        let cost = victims.iter().map(|&victim| self.cost(case.ground, victim)).sum();
        Some(Plan { node: key, victims, cost })
    }

    /// The greater is the better victim.
    pub(super) fn prefer(
        &self,
        case: &Case,
        gap: &Amount,
        (a, a_rank): (ContainerKey, Rank),
        (b, b_rank): (ContainerKey, Rank),
    ) -> Ordering {
        let (first, second) = (&self.containers[a], &self.containers[b]);
        let cost = |key| (self.cost(case.ground, key) + 1) as f64;
        let worth = |key| self.containers[key].size.closes(gap) / cost(key);
        (worth(a).total_cmp(&worth(b)).then(a_rank.cmp(&b_rank)))
            .then_with(|| second.size.cmp(&first.size))
            .then(first.born.cmp(&second.born))
    }

    pub(super) fn cost(&self, ground: Ground, key: ContainerKey) -> u64 {
        let victim = &self.containers[key];
        let plain = match victim {
            Container { stopping: true, .. } => 0,
            Container { master: true, .. } => MASTER_COST,
            Container { kill_at: Some(_), .. } => TASK_COST - 2,
            Container { reclaimed: true, .. } => TASK_COST - 1,
            Container { .. } => TASK_COST,
        };
        // One that has outlasted a claim is likely to outlast the next, unless it is killed.
        let killed = ground.is_firm() && !victim.stopping;
        plain + if killed { 0 } else { u64::from(victim.misses) * 100 * TASK_COST }
    }
}
