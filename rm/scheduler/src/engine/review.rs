//! The review: for each ask that found no free room, is someone holding room that it is due?
//!
//! A review reads every app and ask, so no event causes one directly. It runs when something has
//! changed and enough time has passed that reviews take a small part of it.

use std::{cmp::Reverse, collections::BTreeSet, time::Duration};

use super::{
    Engine,
    accounts::{AccountKey, Role},
    claims::{Claim, Ground},
    victims::{Case, Plan, Step, TASK_COST},
};
use crate::{AskKey, Key, NodeKey, Rank, amount::Amount};

/// Between reviews: a least pause, and more for each unit of work, which takes about 100 ns.
const PAUSE: Duration = Duration::from_millis(5);
const PAUSE_PER_WORK: Duration = Duration::from_micros(2);
/// A review ends after this much work, so that no call takes long.
const MOST_WORK: u32 = 200_000;
/// An ask whose search failed is left out for this long for each unit of work that it took.
const REST_PER_WORK: Duration = Duration::from_micros(50);
/// Nodes tried for one claim.
const MOST_PLANS: usize = 128;
/// Of the nodes, one in this many may stand partly idle for starving apps.
const NODES_PER_RESERVATION: usize = 10;

#[derive(Default)]
pub(super) struct Pace {
    /// Rises with every change.
    version: u64,
    reviewed: u64,
    not_before: Duration,
    /// When the passing of time alone may make a difference.
    again: Option<Duration>,
    rounds: usize,
}

/// What an ask remembers of its last fruitless search.
#[derive(Clone, Copy, Default)]
pub(super) struct Rest {
    /// The search holds until this version ends, if time cannot change it.
    version: Option<u64>,
    until: Duration,
}

impl Pace {
    pub fn changed(&mut self) {
        self.version += 1;
    }

    pub fn due(&self) -> Option<Duration> {
        let wanted = if self.version == self.reviewed { self.again? } else { Duration::ZERO };
        Some(wanted.max(self.not_before))
    }

    fn look_again(&mut self, at: Duration) {
        self.again = Some(self.again.map_or(at, |again| again.min(at)));
    }
}

/// An account that holds containers.
#[derive(Clone, Copy)]
struct Holder {
    account: AccountKey,
    /// Its rank as it is, and the furthest back that it could rank after losing a container.
    with: Rank,
    without: Rank,
}

struct Review {
    /// By parent, the furthest back first.
    holders: Vec<Vec<Holder>>,
    /// The node of the latest claim, whose victim may have left room for another.
    recent: Option<NodeKey>,
    /// How many more claims of starving apps may keep room idle.
    reservations: usize,
    work: u32,
}

impl Engine {
    /// Returns whether it claimed anything.
    pub(super) fn review(&mut self) -> bool {
        if self.wanting == 0 || self.review.due().is_none_or(|at| at > self.now) {
            return false;
        }
        (self.review.reviewed, self.review.again) = (self.review.version, None);
        self.review.rounds += 1;
        let (mut review, mut claimed) = (self.begin_review(), false);
        let mut waiters = Vec::from_iter(self.asks.iter().map(|(key, _)| key));
        review.work += waiters.len() as u32;
        // Each round gives each waiter one claim, so that they rise together.
        while !waiters.is_empty() {
            let cases =
                waiters.drain(..).filter_map(|ask| Some((self.standing(ask, &review)?, ask)));
            let mut cases = Vec::from_iter(cases);
            cases.sort_unstable();
            for (_, ask) in cases {
                if review.work > MOST_WORK {
                    self.review.look_again(self.now);
                    waiters.clear();
                    break;
                }
                if self.hear(ask, &mut review) {
                    claimed = true;
                    waiters.push(ask);
                }
            }
        }
        self.review.not_before = self.now + PAUSE + PAUSE_PER_WORK * review.work;
        claimed
    }

    fn begin_review(&self) -> Review {
        let mut holders = vec![Vec::<Holder>::new(); self.accounts.span()];
        let mut smallest = vec![None::<Amount>; self.accounts.span()];
        let apps = self.apps.iter().map(|(_, app)| app).filter(|app| !app.containers.is_empty());
        for app in apps.clone() {
            smallest[app.account.index()] =
                app.smallest.clone().filter(|_| app.tasks > 0).or_else(|| app.seat.clone());
        }
        let queues = self.accounts.queues.iter().rev().copied();
        let mut work = 0;
        for key in apps.map(|app| app.account).chain(self.accounts.users()).chain(queues) {
            work += 3;
            let (account, children) = (&self.accounts[key], &mut holders[key.index()]);
            children.sort_unstable_by_key(|child| (Reverse(child.without), child.account));
            let (Some(parent), Some(least)) = (account.parent, smallest[key.index()].take()) else {
                continue;
            };
            let last = children.iter().map(|child| child.with).max().unwrap_or_default();
            let held = account.expected();
            let rank = |held| self.accounts.rank(account, held, last);
            let left = held.minus(&least);
            holders[parent.index()].push(Holder {
                account: key,
                with: rank(&held),
                without: rank(&left),
            });
            smallest[parent.index()].get_or_insert_with(|| least.clone()).lower(&least);
        }
        let idle = |claim: &Claim| claim.ground == Ground::Starvation && claim.victims.len() > 1;
        let reserved = self.claims.iter().filter(|(_, claim)| idle(claim)).count();
        let reservations =
            self.nodes.len().div_ceil(NODES_PER_RESERVATION).saturating_sub(reserved);
        Review { holders, recent: None, reservations, work }
    }

    /// Where an ask stands, if it wants more than it has claimed and anyone ranks behind it.
    fn standing(&mut self, key: AskKey, review: &Review) -> Option<Vec<Step>> {
        let ask = &self.asks[key];
        let settled = ask.rest.version == Some(self.review.version);
        if !ask.is_wanting() || ask.claims.len() as u64 >= ask.outstanding || settled {
            return None;
        }
        if ask.rest.until > self.now {
            self.review.look_again(ask.rest.until);
            return None;
        }
        let steps = self.steps(key, &Amount::default());
        let ground = if self.is_starving(key) { Ground::Starvation } else { Ground::Fairness };
        let outranks = |step: &Step| self.rivals(review, *step, ground).next().is_some();
        steps.iter().any(outranks).then_some(steps)
    }

    fn is_starving(&self, key: AskKey) -> bool {
        let ask = &self.asks[key];
        self.apps[ask.app].tasks == 0 && ask.claims.is_empty()
    }

    /// The siblings that may have room for a waiter at this step.
    fn rivals<'a>(
        &self,
        review: &'a Review,
        step: Step,
        ground: Ground,
    ) -> impl Iterator<Item = AccountKey> + use<'a> {
        let parent = self.accounts[step.account].parent.expect("the root is not a step");
        let starving = ground == Ground::Starvation;
        (review.holders[parent.index()].iter())
            .take_while(move |holder| starving || holder.without > step.rank)
            .filter(move |holder| holder.account != step.account && holder.with > step.rank)
            .filter(move |_| step.preempts || ground != Ground::Preemption)
            .map(|holder| holder.account)
    }

    /// Makes one claim for the ask, or all those of a gang.
    fn hear(&mut self, key: AskKey, review: &mut Review) -> bool {
        let overdue_at = self.asks[key].since + self.config.settings.reserve_after;
        let overdue = overdue_at <= self.now;
        let mut case = Case::new(Ground::Preemption, self.steps(key, &Amount::default()));
        case.again = (!overdue).then_some(overdue_at);
        let starving = overdue && self.is_starving(key);
        let grounds = [Ground::Preemption, Ground::Fairness, Ground::Starvation];
        let won = grounds.into_iter().take(2 + usize::from(starving)).any(|ground| {
            case.ground = ground;
            // Room that is gathered from several victims stands idle meanwhile.
            let may_gather = match ground {
                Ground::Preemption => true,
                Ground::Fairness => overdue,
                Ground::Starvation => review.reservations > 0,
            };
            self.claim(key, &mut case, may_gather, review)
        });
        review.work += case.work + 10;
        if !won {
            let version = case.again.is_none().then_some(self.review.version);
            self.asks[key].rest = Rest { version, until: self.now + REST_PER_WORK * case.work };
            case.again.into_iter().for_each(|at| self.review.look_again(at));
        }
        won
    }

    fn claim(
        &mut self,
        ask: AskKey,
        case: &mut Case,
        may_gather: bool,
        review: &mut Review,
    ) -> bool {
        let count = if self.asks[ask].gang { self.asks[ask].outstanding } else { 1 };
        let has_rivals = |step: &Step| self.rivals(review, *step, case.ground).next().is_some();
        if count > 1 && !may_gather || !case.steps.iter().any(has_rivals) {
            return false;
        }
        let (preferred, size) = (self.preferred_nodes(ask), self.size_of(ask).clone());
        let (version, mut claims, mut gathers) = (self.review.version, Vec::new(), count > 1);
        while (claims.len() as u64) < count && self.mind_maximums(case, &size) {
            let Some(Plan { node, victims, .. }) = self.search(ask, case, &preferred, review)
            else {
                break;
            };
            gathers |= victims.len() > 1;
            if gathers && !may_gather {
                break;
            }
            let limit =
                case.top.checked_sub(1).map_or(self.accounts.root(), |it| case.steps[it].account);
            let under =
                Some(limit).filter(|_| victims.len() > 1 && count == 1 && !case.excess.is_zero());
            let (ground, serial, deadline) = (case.ground, 0, self.now);
            claims.push(self.add_claim(Claim {
                ask,
                node,
                ground,
                victims,
                under,
                serial,
                deadline,
            }));
            review.recent = Some(node);
        }
        if (claims.len() as u64) < count {
            claims.pop().into_iter().for_each(|claim| self.drop_claim(claim));
            // Everything is as it was, so this calls for no further review.
            self.review.version = version;
            return false;
        }
        review.reservations -= usize::from(gathers && case.ground == Ground::Starvation);
        claims.into_iter().for_each(|claim| self.announce(claim));
        true
    }

    /// The cheapest plan among the nodes that are tried.
    fn search(
        &self,
        key: AskKey,
        case: &mut Case,
        preferred: &BTreeSet<NodeKey>,
        review: &Review,
    ) -> Option<Plan> {
        let (ask, strict) = (&self.asks[key], self.is_strict(key));
        let shape = &self.shapes[ask.shape];
        let mut search = Search { ask: key, case, tried: BTreeSet::new(), best: None };
        // Free room that the ask has turned down for a better node is no reason to take any.
        let turned_down = shape.nodes(&self.nodes).next().is_some();
        if turned_down && !strict && !ask.gang && !ask.master && search.case.excess.is_zero() {
            return None;
        }
        let free = shape.nodes(&self.nodes).filter(|_| ask.gang).take(1);
        let anywhere = review.recent.into_iter().chain(free).filter(|_| !strict);
        let first = preferred.iter().copied().chain(anywhere);
        if !{ first }.any(|node| self.try_node(&mut search, node)) && !strict {
            let (steps, ground) =
                (search.case.steps[search.case.top..].to_vec(), search.case.ground);
            let mut rivals = steps.into_iter().flat_map(|step| self.rivals(review, step, ground));
            rivals.any(|rival| self.try_under(&mut search, rival, review));
        }
        search.best
    }

    /// Tries the nodes where an account has containers. Returns whether the search is over.
    fn try_under(&self, search: &mut Search<'_>, key: AccountKey, review: &Review) -> bool {
        let Role::App { key: app, .. } = self.accounts[key].role else {
            let mut children = review.holders[key.index()].iter();
            return children.any(|child| self.try_under(search, child.account, review));
        };
        let containers = &self.apps[app].containers;
        // The newest first, as they have the least work to lose. An app with more than can be tried
        // has others tried at each review.
        let skipped = self.review.rounds * MOST_PLANS % containers.len().max(1);
        let skipped = if containers.len() > MOST_PLANS { skipped } else { 0 };
        let (older, newer) = containers.split_at(skipped);
        let mut refusals = 0;
        for &container in older.iter().rev().chain(newer.iter().rev()) {
            let victim = &self.containers[container];
            if victim.claim.is_some() || search.tried.contains(&victim.node) {
                continue;
            }
            if !self.may_take(search.case, container) {
                refusals += 1;
                if refusals == MOST_PLANS {
                    break;
                }
            } else if self.try_node(search, victim.node) {
                return true;
            }
        }
        search.case.work > MOST_WORK
    }

    /// Returns whether the search is over.
    fn try_node(&self, search: &mut Search<'_>, node: NodeKey) -> bool {
        let shape = &self.shapes[self.asks[search.ask].shape];
        if shape.could_fit_on(&self.nodes[node]) && search.tried.insert(node) {
            let plans =
                search.best.take().into_iter().chain(self.plan(search.case, search.ask, node));
            search.best = plans.min_by_key(|plan| plan.cost);
        }
        search.tried.len() >= MOST_PLANS
            || search.best.as_ref().is_some_and(|it| it.cost <= TASK_COST)
    }
}

struct Search<'a> {
    ask: AskKey,
    case: &'a mut Case,
    tried: BTreeSet<NodeKey>,
    best: Option<Plan>,
}
