//! Whose room a waiter may have, and the fewest such containers that make it fit on a node.

use std::{cmp::Ordering, time::Duration};

use super::{
    Engine,
    accounts::{AccountKey, Role},
    claims::Ground,
    containers::Container,
};
use crate::{AskKey, ContainerKey, NodeKey, Rank, amount::Amount, config::Preemption};

/// What a victim costs, in hundredths of an ordinary task.
pub(super) const TASK_COST: u64 = 100;
const MASTER_COST: u64 = 1_000_000 * TASK_COST;

/// Where a waiter stands in one account of its path.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Step {
    pub rank: Rank,
    pub account: AccountKey,
    /// It is a queue that may have containers of its siblings killed.
    pub preempts: bool,
}

/// A waiter's case for more room.
pub(super) struct Case {
    pub ground: Ground,
    /// From the child of the root down to its app.
    pub steps: Vec<Step>,
    /// Steps above this one are of no help: an account there is at its maximum.
    pub top: usize,
    /// What victims must free under that maximum.
    pub excess: Amount,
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
    /// Where the ask will stand once every claim is met, but for `less` of its own.
    pub(super) fn steps(&self, key: AskKey, less: &Amount) -> Vec<Step> {
        let ask = &self.asks[key];
        let (mut steps, mut rank) = (Vec::new(), Rank::default());
        // A gang may preempt only if each of its containers could, one after another.
        let unclaimed = ask.outstanding.saturating_sub(ask.claims.len() as u64 + 1);
        let others = self.size_of(key).times(if ask.gang { unclaimed } else { 0 });
        for account_key in self.accounts.path(ask.account) {
            let account = &self.accounts[account_key];
            if account.parent.is_some() {
                let expected = account.expected().minus(less);
                rank = self.accounts.rank(account, &expected, rank);
                let preempts = match self.config.settings.preemption {
                    Preemption::Off => false,
                    Preemption::Guarantee => {
                        account.short_of_guarantee(&expected.plus(&others)).is_some()
                    }
                    Preemption::Share => matches!(account.role, Role::Queue { .. }),
                };
                steps.push(Step { rank, account: account_key, preempts });
            }
        }
        steps.reverse();
        steps
    }

    /// Notes in the case what keeps `more` from fitting under the maximums of its path. False if
    /// no victim could help.
    pub(super) fn mind_maximums(&self, case: &mut Case, more: &Amount) -> bool {
        (case.top, case.excess) = (0, Amount::default());
        let path = case.steps.iter().map(|step| step.account);
        for (depth, key) in std::iter::once(self.accounts.root()).chain(path).enumerate() {
            let account = &self.accounts[key];
            let Some(maximum) = &account.maximum else { continue };
            if !more.keeps_within(&account.expected(), maximum) {
                if account.gathering > 0 || !more.keeps_within(&Amount::default(), maximum) {
                    return false;
                }
                case.excess.raise(&account.expected().plus(more).excess(maximum));
                case.top = depth;
            }
        }
        true
    }

    /// If the waiter may have this container besides `taken`, how far back its holder ranks.
    fn judge(&self, case: &mut Case, key: ContainerKey, taken: &[ContainerKey]) -> Option<Rank> {
        case.work += 1;
        let victim = &self.containers[key];
        let kills = case.ground == Ground::Preemption;
        if victim.claim.is_some() || victim.master && !kills && !victim.stopping {
            return None;
        }
        let Some((_, holder)) = victim.owner else {
            return (case.top == 0).then_some(Rank(u64::MAX));
        };
        let leaf = &self.config.queues[self.accounts[holder].books.queue];
        if kills && leaf.terms.preemptable == Some(false) {
            return None;
        }
        let (mut with, mut without) = (Rank::default(), Rank::default());
        for account_key in self.accounts.path(holder) {
            let account = &self.accounts[account_key];
            let mut held = account.expected();
            for other in taken.iter().map(|&other| &self.containers[other]) {
                let mut path = other.owner.into_iter().flat_map(|it| self.accounts.path(it.1));
                if path.any(|above| above == account_key) {
                    held.subtract(&other.size);
                }
            }
            let left = held.minus(&victim.size);
            if account.short_of_guarantee(&left).is_some() {
                return None;
            }
            with = self.accounts.rank(account, &held, with);
            without = self.accounts.rank(account, &left, without);

            // The two are compared where their paths part.
            let sibling = |step: &Step| self.accounts[step.account].parent == account.parent;
            let Some(depth) = case.steps.iter().position(sibling) else { continue };
            let step = case.steps[depth];
            let outranked = match case.ground {
                Ground::Preemption => step.preempts && without > step.rank,
                Ground::Fairness => without > step.rank,
                Ground::Starvation => with > step.rank && self.has_had_a_turn(case, victim),
            };
            return (outranked && depth >= case.top && step.account != account_key).then_some(with);
        }
        None
    }

    /// Otherwise starving apps would take a container from each other before any task ran in it.
    fn has_had_a_turn(&self, case: &mut Case, victim: &Container) -> bool {
        let at = victim.born + self.config.settings.reserve_after;
        if at > self.now {
            case.again = Some(case.again.map_or(at, |again| again.min(at)));
        }
        at <= self.now
    }

    pub(super) fn may_take(&self, case: &mut Case, key: ContainerKey) -> bool {
        self.judge(case, key, &[]).is_some()
    }

    pub(super) fn may_still_preempt(&self, ask: AskKey, victims: &[ContainerKey]) -> bool {
        let mut case = Case::new(Ground::Preemption, self.steps(ask, self.size_of(ask)));
        (0..victims.len()).all(|at| self.judge(&mut case, victims[at], &victims[..at]).is_some())
    }

    pub(super) fn plan(&self, case: &mut Case, ask: AskKey, key: NodeKey) -> Option<Plan> {
        let (node, shape) = (&self.nodes[key], &self.shapes[self.asks[ask].shape]);
        case.work += 1;
        if !shape.could_fit_on(node) || self.asks[ask].master && !self.master_may_take(ask, key) {
            return None;
        }
        let mut whole_gap = node.shortfall(&shape.size);
        whole_gap.raise(&case.excess);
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
        let cost = victims.iter().map(|&victim| self.cost(case, victim)).sum();
        Some(Plan { node: key, victims, cost })
    }

    /// The greater is the better victim.
    fn prefer(
        &self,
        case: &Case,
        gap: &Amount,
        (a, a_rank): (ContainerKey, Rank),
        (b, b_rank): (ContainerKey, Rank),
    ) -> Ordering {
        let (first, second) = (&self.containers[a], &self.containers[b]);
        let worth = |key| self.containers[key].size.closes(gap) / (self.cost(case, key) + 1) as f64;
        (worth(a).total_cmp(&worth(b)).then(a_rank.cmp(&b_rank)))
            .then_with(|| second.size.cmp(&first.size))
            .then(first.born.cmp(&second.born))
    }

    fn cost(&self, case: &Case, key: ContainerKey) -> u64 {
        let victim = &self.containers[key];
        let plain = match victim {
            Container { stopping: true, .. } => 0,
            Container { master: true, .. } => MASTER_COST,
            Container { reclaimed: true, .. } => TASK_COST - 1,
            Container { .. } => TASK_COST,
        };
        // One that has outlasted a claim is likely to outlast the next, unless it is killed.
        let killed = case.ground == Ground::Preemption && !victim.stopping;
        plain + if killed { 0 } else { u64::from(victim.misses) * 100 * TASK_COST }
    }
}

impl Case {
    pub fn new(ground: Ground, steps: Vec<Step>) -> Self {
        Self { ground, steps, top: 0, excess: Amount::default(), again: None, work: 0 }
    }
}
