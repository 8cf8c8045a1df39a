//! The review: for each ask that found no free room, is someone holding room that it is due?
//!
//! A review reads every app, so no event causes one directly. It runs when something has changed
//! and enough time has passed that reviews take a small part of it. It goes through the waiters
//! twice in the order that free room would: for preemption, and then for the other grounds.

use std::{cmp::Reverse, collections::BinaryHeap, time::Duration};

use super::{
    Engine,
    accounts::{AccountKey, Role},
    claims::PATIENCE,
    flow::Ground,
    holders::Holders,
    ranking::Entry,
    search::Search,
    victims::Case,
};
use crate::{AppKey, AskKey, Key, NodeKey, Rank, amount::Amount};

/// Between reviews: a least pause, and more for each unit of work.
const PAUSE: Duration = Duration::from_millis(5);
const PAUSE_PER_WORK: Duration = Duration::from_micros(4);
/// The hearings of one pass end after this much work, so that no call takes long.
const MOST_WORK: u32 = 25_000;
/// An ask whose search failed is left out for this long for each unit of work that it took.
const REST_PER_WORK: Duration = Duration::from_micros(50);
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

struct Pass {
    ground: Ground,
    /// By account, its children that have yet to be heard; for an app, its asks.
    lines: Vec<BinaryHeap<Reverse<Entry>>>,
    holders: Holders,
    /// By account, whether a child with tasks was left wanting. Those behind it do not starve:
    /// they wait their turn.
    backed_up: Vec<bool>,
    recent: Option<NodeKey>,
    /// How many more starving apps may keep room idle.
    reservations: usize,
    /// Of all hearings, and of those that won nothing.
    work: u32,
    wasted: u32,
}

impl Engine {
    /// Returns whether there may be something new to propose.
    pub(super) fn review(&mut self) -> bool {
        if self.wanting > 0 {
            if self.review.due().is_none_or(|at| at > self.now) {
                return false;
            }
            (self.review.reviewed, self.review.again) = (self.review.version, None);
            self.next_serial();
            // Preemption that has more to win goes on without delay, as each grace begins with it.
            let work = self.make_pass(Ground::Preemption);
            let work = work.map_or(0, |work| work + self.make_pass(Ground::Fairness).unwrap_or(0));
            self.review.not_before = self.now + PAUSE + PAUSE_PER_WORK * work;
        }
        self.withdraw_unused_notices();
        !self.outbox.is_empty() || self.wanting > 0
    }

    /// Returns the work that it took, unless it was cut short while preempting with success.
    fn make_pass(&mut self, ground: Ground) -> Option<u32> {
        let (lines, overhead) = (self.line_up(ground), self.accounts.span() as u32);
        let root = self.accounts.root();
        if lines[root.index()].is_empty() {
            return Some(overhead);
        }
        let idle = self
            .claims
            .iter()
            .filter(|(_, it)| it.ground == Ground::Starvation && it.victims.len() > 1);
        let mut pass = Pass {
            ground,
            backed_up: vec![false; lines.len()],
            lines,
            holders: Holders::gather(self, ground),
            recent: None,
            reservations: self
                .nodes
                .len()
                .div_ceil(NODES_PER_RESERVATION)
                .saturating_sub(idle.count()),
            work: 0,
            wasted: 0,
        };
        while !pass.lines[root.index()].is_empty() && pass.work <= MOST_WORK {
            self.hear_first(root, &mut pass);
        }
        if pass.work > MOST_WORK {
            self.review.look_again(self.now);
        }
        let urgent = ground.is_firm() && pass.work > MOST_WORK && pass.wasted < MOST_WORK / 2;
        (!urgent).then_some(3 * overhead + pass.work)
    }

    /// The apps that wait, in the order that they will have once the claims are met.
    fn line_up(&self, ground: Ground) -> Vec<BinaryHeap<Reverse<Entry>>> {
        let mut lines = vec![BinaryHeap::new(); self.accounts.span()];
        let mut eligible = vec![!ground.is_firm(); self.config.queues.len()];
        for (index, queue) in self.config.queues.iter().enumerate() {
            let account = &self.accounts[self.accounts.queues[index]];
            let may = |above: usize| {
                eligible[above] || self.may_preempt(account, &account.expected(ground))
            };
            eligible[index] = queue.parent.map_or(eligible[index], may);
        }
        let apps = self.apps.iter().filter(|(_, app)| !app.wanting.is_empty());
        let apps =
            apps.map(|(_, app)| app.account).filter(|&it| eligible[self.accounts[it].books.queue]);
        for key in apps.chain(self.accounts.groups()) {
            let Some(parent) = self.accounts[key].parent else { continue };
            let is_app = matches!(self.accounts[key].role, Role::App { .. });
            let first = lines[key.index()].peek().map(|first: &Reverse<Entry>| first.0);
            if let Some(first) = first.or(is_app.then(Entry::default)) {
                lines[parent.index()].push(self.place_in_review(key, ground, first));
            }
        }
        lines
    }

    fn place_in_review(&self, key: AccountKey, ground: Ground, first: Entry) -> Reverse<Entry> {
        Reverse(self.accounts.entry(key, &self.accounts[key].expected(ground), &first, 0))
    }

    /// Hears the first in an account's line, and moves it to its new place or out of the line.
    fn hear_first(&mut self, parent: AccountKey, pass: &mut Pass) {
        let Reverse(first) = pass.lines[parent.index()].pop().expect("the caller has looked");
        let key = AccountKey(first.who());
        match self.accounts[key].role {
            Role::App { key: app, .. } => self.hear_app(app, parent, pass),
            Role::Queue { .. } | Role::User { .. } => self.hear_first(key, pass),
        }
        if let Some(&Reverse(first)) = pass.lines[key.index()].peek() {
            pass.lines[parent.index()].push(self.place_in_review(key, pass.ground, first));
        }
    }

    /// Hears the app's asks until one of them wins.
    fn hear_app(&mut self, key: AppKey, parent: AccountKey, pass: &mut Pass) {
        let (app, nothing) = (&self.apps[key], Amount::default());
        let (account, has_tasks) = (app.account, app.tasks > 0);
        let starving = !(has_tasks || pass.ground.is_firm() || pass.backed_up[parent.index()]);
        let mut line = std::mem::take(&mut pass.lines[account.index()]);
        let steps = self.steps(account, pass.ground, &nothing, &nothing);
        if starving || pass.holders.has_rival(&self.accounts, &steps, pass.ground) {
            if line.is_empty() {
                let entry = |&(rank, ask): &(Rank, AskKey)| Reverse(Entry::new(rank, 0, ask.0, 0));
                line.extend(app.wanting.iter().map(entry));
            }
            while let Some(Reverse(first)) = line.peek() {
                if self.hear(AskKey(first.who()), starving, pass) {
                    pass.lines[account.index()] = line;
                    return;
                }
                line.pop();
            }
        }
        pass.backed_up[parent.index()] |= has_tasks;
    }

    /// Makes one claim for the ask, or all those of a gang.
    fn hear(&mut self, key: AskKey, starving: bool, pass: &mut Pass) -> bool {
        let (ask, firm) = (&self.asks[key], pass.ground.is_firm());
        let claimed = ask.claims.partition_point(|&it| !firm || self.claims[it].ground.is_firm());
        let rest = ask.rests[usize::from(firm)];
        if claimed as u64 >= ask.outstanding
            || rest.version == Some(self.review.version)
            || pass.work > MOST_WORK
        {
            return false;
        }
        if rest.until > self.now {
            self.review.look_again(rest.until);
            return false;
        }
        let overdue_at = ask.since + self.config.settings.reserve_after;
        let overdue = firm || overdue_at <= self.now;
        let starving = starving && overdue && ask.claims.is_empty();
        let (mut again, before) = ((!overdue).then_some(overdue_at), pass.work);
        for ground in [pass.ground].into_iter().chain(starving.then_some(Ground::Starvation)) {
            // Room that is gathered from several victims stands idle meanwhile.
            let may_gather = overdue && (ground != Ground::Starvation || pass.reservations > 0);
            match self.claim(key, ground, may_gather, pass) {
                Ok(()) => return true,
                Err(at) => again = again.into_iter().chain(at).min(),
            }
        }
        pass.wasted += pass.work - before;
        let version = again.is_none().then_some(self.review.version);
        let until = self.now + REST_PER_WORK * (pass.work - before);
        self.asks[key].rests[usize::from(firm)] = Rest { version, until };
        again.into_iter().for_each(|at| self.review.look_again(at));
        false
    }

    /// Those whom a starving app outranks may keep its queue at its share, with containers that are
    /// too few or too scattered to make room for it. So in the end it ranks as if they were gone,
    /// and they give up in turn what it takes from other queues.
    fn look_past_neighbours(&self, case: &mut Case, holders: &Holders) {
        let ask = &self.asks[case.ask];
        let leaf = self.accounts.queues[self.queue_of(ask.app)];
        let inside = 1 + case.steps.iter().position(|it| it.account == leaf).expect("it is a step");
        if !holders.has_rival(&self.accounts, &case.steps[inside..], case.ground) {
            return;
        }
        if ask.since + PATIENCE <= self.now {
            *case = self.open_case(case.ask, case.ground, &self.accounts[leaf].used);
        } else {
            case.again = Some(ask.since + PATIENCE);
        }
    }

    /// If it fails, says when time alone may make it succeed.
    fn claim(
        &mut self,
        ask: AskKey,
        ground: Ground,
        may_gather: bool,
        pass: &mut Pass,
    ) -> Result<(), Option<Duration>> {
        let mut case = self.open_case(ask, ground, &Amount::default());
        if ground == Ground::Starvation && may_gather {
            self.look_past_neighbours(&mut case, &pass.holders);
        }
        self.confine(&mut case);
        let found = (may_gather || case.count == 1)
            && pass.holders.has_rival(&self.accounts, &case.steps, ground)
            && {
                let preferred = self.preferred_nodes(ask);
                let (holders, recent) = (&pass.holders, pass.recent);
                Search { engine: self, holders, case: &mut case, recent }.run(&preferred).is_some()
            };
        pass.work += case.work;
        let gathers = case.count > 1 || case.taken.len() > 1;
        if !found || gathers && !may_gather {
            return Err(case.again);
        }
        pass.reservations -= usize::from(gathers && ground == Ground::Starvation);
        pass.recent = case.plans.last().map(|plan| plan.node);
        let losers = Vec::from_iter(case.taken.iter().filter_map(|&it| self.containers[it].owner));
        self.stake(case);
        losers.into_iter().for_each(|(_, app)| pass.holders.rerank(&self.accounts, app));
        Ok(())
    }
}
