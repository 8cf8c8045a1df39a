//! Letting apps start. Masters that filled a queue would wait for ever for their tasks, so a master
//! gets in line only if the running apps are few enough and leave room to work in.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{
    Engine,
    accounts::{AccountKey, Role, Tally},
};
use crate::{AppKey, AskKey, NodeKey, Rank, amount::Amount};

/// Apps with one parent, a leaf or a user in it, meet the same limits. So only the first of them is
/// ever tried, and only when an app has left the account whose limit held it.
#[derive(Default)]
pub(super) struct Gates {
    /// By parent. None is empty.
    lines: BTreeMap<AccountKey, Line>,
    /// The account whose limit holds a line, the line's turn there, and its parent.
    held: BTreeSet<Hold>,
    turns: u64,
    /// Lines to try again, and accounts whose held lines to try again.
    retry_lines: VecDeque<AccountKey>,
    retry_holders: BTreeSet<AccountKey>,
}

type Hold = (AccountKey, u64, AccountKey);

#[derive(Default)]
struct Line {
    masters: BTreeSet<(Rank, AskKey)>,
    hold: Option<Hold>,
}

/// Why an app may not start yet.
pub(super) enum Limit {
    RunningApps(u64),
    /// The most that masters may have.
    MasterShare(Amount),
    /// The size of the task that would no longer fit.
    RoomToWork(Amount),
}

impl Gates {
    pub fn retry_all(&mut self) {
        self.retry_holders.extend(self.held.iter().map(|hold| hold.0));
    }

    pub fn retry_under(&mut self, path: impl Iterator<Item = AccountKey>) {
        if !self.lines.is_empty() {
            self.retry_holders.extend(path);
        }
    }

    fn release(&mut self, parent: AccountKey) {
        let Some(line) = self.lines.get_mut(&parent) else { return };
        line.hold.take().map(|hold| self.held.remove(&hold));
    }
}

impl Engine {
    /// The line of a master's ask, and its place there.
    fn gate_of(&self, ask: AskKey) -> (AccountKey, (Rank, AskKey)) {
        let account = &self.accounts[self.asks[ask].account];
        let Role::App { id, priority, .. } = account.role else { unreachable!("apps make asks") };
        let parent = account.parent.expect("an app is in a queue");
        (parent, (Rank::by_number(priority, id.0 as u32), ask))
    }

    pub(super) fn wait_at_gate(&mut self, ask: AskKey) {
        let (parent, place) = self.gate_of(ask);
        self.gates.lines.entry(parent).or_default().masters.insert(place);
        self.gates.retry_lines.push_back(parent);
    }

    pub(super) fn leave_gate(&mut self, ask: AskKey) {
        let (parent, place) = self.gate_of(ask);
        let line = self.gates.lines.get_mut(&parent).expect("a gated ask is in a line");
        line.masters.remove(&place);
        if line.masters.is_empty() {
            self.gates.release(parent);
            self.gates.lines.remove(&parent);
        } else {
            self.gates.retry_lines.push_back(parent);
        }
    }

    /// The first master of the line that `ask` waits in.
    pub(super) fn first_at_gate(&self, ask: AskKey) -> AskKey {
        self.gates.lines[&self.gate_of(ask).0].masters.first().expect("no line is empty").1
    }

    pub(super) fn open_gates(&mut self) {
        // Lines that share a limit take turns, so those held longest are tried first.
        while let Some(holder) = self.gates.retry_holders.pop_first() {
            let held =
                self.gates.held.range((holder, 0, AccountKey(0))..(holder, u64::MAX, holder));
            held.rev().for_each(|hold| self.gates.retry_lines.push_front(hold.2));
        }
        while let Some(parent) = self.gates.retry_lines.pop_front() {
            self.try_line(parent);
        }
    }

    /// Lets in the line's first master, or notes the account that holds it.
    fn try_line(&mut self, parent: AccountKey) {
        let Some(line) = self.gates.lines.get(&parent) else { return };
        let (ask, hold) = (line.masters.first().expect("no line is empty").1, line.hold);
        let Some((holder, _)) = self.limit_on_start(ask) else {
            self.gates.release(parent);
            return self.seat(self.asks[ask].app, self.size_of(ask).clone());
        };
        if hold.is_none_or(|hold| hold.0 != holder) {
            self.gates.release(parent);
            self.gates.turns += 1;
            let hold = (holder, self.gates.turns, parent);
            self.gates.held.insert(hold);
            self.gates.lines.get_mut(&parent).expect("it was just read").hold = Some(hold);
        }
    }

    /// The lowest account with a limit that keeps this master out.
    pub(super) fn limit_on_start(&self, ask: AskKey) -> Option<(AccountKey, Limit)> {
        let (app, size) = (&self.apps[self.asks[ask].app], self.size_of(ask));
        let queue = self.accounts[app.account].books.queue;
        let leaf = self.accounts.queues[queue];
        let has_running_app = self.accounts[leaf].books.tally.running > 0;
        let over_share = |key: AccountKey, whole: &Amount| {
            let books = &self.accounts[key].books;
            let most = whole.scaled(self.config.queues[books.queue].terms.master_share().0);
            let over = !size.keeps_within(&books.tally.master_room, &most);
            (over && books.tally.running > 0).then_some(Limit::MasterShare(most))
        };
        self.accounts.path(app.account).skip(1).find_map(|key| {
            let (account, ceiling) = (&self.accounts[key], self.ceiling(key));
            let tally = &account.books.tally;
            // The masters of other queues cannot keep a queue from its own part.
            let shared = || match account.parent {
                None => over_share(leaf, &self.accounts[leaf].books.steady)
                    .and(over_share(key, &ceiling)),
                Some(_) => over_share(key, &ceiling).filter(|_| key == leaf),
            };
            let crowded = || {
                let left = ceiling.minus(&tally.master_room).minus(size);
                // Nor can their tasks keep its first app out. That app has room to work, so it ends.
                let others = tally.needs.keys().rev().filter(|_| has_running_app);
                let mut needs =
                    others.map(|(need, master)| (need, master)).chain([(&app.need, size)]);
                let need = needs
                    .find(|(need, master)| !need.fits(&left) && need.plus(master).fits(&ceiling));
                need.filter(|_| tally.running > 0).map(|(need, _)| Limit::RoomToWork(need.clone()))
            };
            self.limit_on_running(key).or_else(shared).or_else(crowded).map(|limit| (key, limit))
        })
    }

    pub(super) fn limit_on_running(&self, key: AccountKey) -> Option<Limit> {
        let account = &self.accounts[key];
        let terms = &self.config.queues[account.books.queue].terms;
        let most = match account.role {
            Role::User { .. } => terms.user_max_running_apps,
            Role::Queue { .. } | Role::App { .. } => terms.max_running_apps,
        };
        most.filter(|most| account.books.tally.running >= *most).map(Limit::RunningApps)
    }

    /// The most that an account can ever hold.
    pub(super) fn ceiling(&self, key: AccountKey) -> Amount {
        let limits =
            self.accounts.path(key).filter_map(|key| self.accounts[key].maximum.as_deref());
        limits.fold(self.accounts.scale.clone(), |ceiling, limit| ceiling.capped(limit))
    }

    /// Counts the app as running, until it ends.
    pub(super) fn seat(&mut self, key: AppKey, master: Amount) {
        let asks = self.apps[key].asks.clone();
        asks.iter().for_each(|&ask| self.suspend(ask));
        let app = &mut self.apps[key];
        let seat = Tally::seat(&master, &app.need);
        app.seat = Some(master);
        self.accounts.note(app.account, |books| books.tally.add(&seat));
        asks.iter().for_each(|&ask| self.resume(ask));
    }

    pub(super) fn raise_need(&mut self, key: AppKey, need: Amount) {
        let app = &mut self.apps[key];
        if need > app.need {
            if let Some(master) = &app.seat {
                let (old, new) = (Tally::seat(master, &app.need), Tally::seat(master, &need));
                self.accounts.note(app.account, |books| {
                    books.tally.subtract(&old);
                    books.tally.add(&new);
                });
                // The new need may be one that can never be met, which holds nobody back.
                self.gates.retry_under(self.accounts.path(app.account));
            }
            app.need = need;
        }
    }

    /// False if the master would spoil the last node that a running app's task could ever get.
    pub(super) fn master_may_take(&self, ask: AskKey, node: NodeKey) -> bool {
        let room = self.nodes[node].room_for_tasks();
        let left = room.minus(self.size_of(ask));
        let needs = self.accounts[self.accounts.root()].books.tally.needs.keys().map(|it| &it.0);
        needs.filter(|need| !need.fits(&left) && need.fits(&room)).all(|need| {
            let mut others = self.nodes.large_enough(need).filter(|(other, _)| *other != node);
            others.any(|(_, it)| it.closed.is_none() && need.fits(&it.room_for_tasks()))
        })
    }
}
