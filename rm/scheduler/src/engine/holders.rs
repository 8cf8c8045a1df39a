//! Who has room that could be taken, for the length of one review. It only guides a search: each
//! victim is still judged by the books as they are then.

use std::cmp::Reverse;

use super::{
    Engine,
    accounts::{AccountKey, Accounts},
    flow::Ground,
    victims::Step,
};
use crate::{Key, Rank, amount::Amount};

pub(super) struct Holders {
    ground: Ground,
    /// By parent, the furthest back first.
    children: Vec<Vec<Holder>>,
}

struct Holder {
    account: AccountKey,
    /// Its rank as it is, and the furthest back that it could rank after losing a container.
    with: Rank,
    without: Rank,
    /// No container of its is smaller than `least`, and no child ranks behind `last`.
    least: Amount,
    last: Rank,
}

impl Holder {
    /// `None` if its guarantee protects all that it has.
    fn new(
        accounts: &Accounts,
        ground: Ground,
        key: AccountKey,
        least: Amount,
        last: Rank,
    ) -> Option<Self> {
        let account = &accounts[key];
        let held = account.expected(ground);
        let left = held.minus(&least);
        let [with, without] = [&held, &left].map(|held| accounts.rank(account, held, last));
        let holder = Self { account: key, with, without, least, last };
        account.short_of_guarantee(&left).is_none().then_some(holder)
    }

    fn order(&self) -> (Reverse<Rank>, AccountKey) {
        (Reverse(self.without), self.account)
    }
}

impl Holders {
    pub fn gather(engine: &Engine, ground: Ground) -> Self {
        let accounts = &engine.accounts;
        let mut this = Self { ground, children: Vec::new() };
        this.children.resize_with(accounts.span(), Vec::new);
        for (_, app) in engine.apps.iter().filter(|(_, app)| !app.containers.is_empty()) {
            let task = app.smallest.as_ref().filter(|_| app.tasks > 0);
            let least = match ground.is_firm() {
                true => task.or(app.seat.as_ref()).filter(|_| engine.is_preemptable(app.account)),
                false => task,
            };
            if let Some(least) = least {
                this.add(accounts, app.account, least.clone(), Rank::default());
            }
        }
        for key in accounts.groups() {
            let children = &mut this.children[key.index()];
            children.sort_unstable_by_key(Holder::order);
            let Some(last) = children.iter().map(|child| child.with).max() else { continue };
            let mut least = children[0].least.clone();
            children.iter().for_each(|child| least.lower(&child.least));
            this.add(accounts, key, least, last);
        }
        this
    }

    fn add(&mut self, accounts: &Accounts, key: AccountKey, least: Amount, last: Rank) {
        if let Some(parent) = accounts[key].parent {
            self.children[parent.index()].extend(Holder::new(
                accounts,
                self.ground,
                key,
                least,
                last,
            ));
        }
    }

    /// Moves an app that has lost something, and each account above it, so that losses are even.
    pub fn rerank(&mut self, accounts: &Accounts, app: AccountKey) {
        for (key, parent) in accounts.path(app).zip(accounts.path(app).skip(1)) {
            let siblings = &mut self.children[parent.index()];
            let Some(at) = siblings.iter().position(|it| it.account == key) else { continue };
            let Holder { least, last, .. } = siblings.remove(at);
            if let Some(holder) = Holder::new(accounts, self.ground, key, least, last) {
                siblings.insert(siblings.partition_point(|it| it.order() < holder.order()), holder);
            }
        }
    }

    pub fn under(&self, parent: AccountKey) -> impl Iterator<Item = AccountKey> {
        self.children[parent.index()].iter().map(|holder| holder.account)
    }

    /// The siblings that may have room for a waiter at this step.
    pub fn rivals(
        &self,
        accounts: &Accounts,
        step: Step,
        ground: Ground,
    ) -> impl Iterator<Item = AccountKey> {
        let parent = accounts[step.account].parent.expect("the root is not a step");
        let starving = ground == Ground::Starvation;
        (self.children[parent.index()].iter())
            .take_while(move |holder| step.open && (starving || holder.without > step.rank))
            .filter(move |holder| holder.account != step.account && holder.with > step.rank)
            .map(|holder| holder.account)
    }

    pub fn has_rival(&self, accounts: &Accounts, steps: &[Step], ground: Ground) -> bool {
        steps.iter().any(|&step| self.rivals(accounts, step, ground).next().is_some())
    }
}
