//! The tree of who holds what: queues, then users where a queue tells them apart, then apps. Each
//! account keeps the line of its children that wait, so a change touches one path of the tree.

use std::{
    collections::BTreeMap,
    ops::{Index, IndexMut},
};

use clew_proto::AppId;

use super::{
    flow::{Flows, Ground},
    ranking::{Entry, Mask, Ranking},
};
use crate::{
    AppKey, AppView, Arena, AskKey, Fair, Fifo, Policy, QueueConfig, QueueView, Rank,
    amount::Amount, config::Order, keys::keys,
};

keys!(pub(super) AccountKey);

pub(super) enum Role {
    Queue { weight: f64 },
    User { shares: bool },
    App { key: AppKey, id: AppId, priority: i32, order: Option<Order> },
}

/// What each placement reads comes first, and the rest is behind a pointer.
pub(super) struct Account {
    pub parent: Option<AccountKey>,
    pub role: Role,
    pub used: Amount,
    /// Its children that wait; for an app, its asks.
    pub line: Ranking,
    /// Its own place in its parent's line.
    entry: Option<Entry>,
    /// Shapes that were found to be over `maximum`, and so are hidden from the parent.
    pub over: Mask,
    pub guarantee: Option<Box<Amount>>,
    pub maximum: Option<Box<Amount>>,
    pub books: Box<Books>,
}

#[derive(Default)]
pub(super) struct Books {
    /// In the config. For a user or an app, the leaf that it is in.
    pub queue: usize,
    pub user: Option<String>,
    pub tally: Tally,
    pub flows: Flows,
    /// Claims that need room under a maximum. While there are any, room is kept for claims.
    pub confined_claims: u32,
    /// What a queue would have if all queues wanted all they could get.
    pub steady: Amount,
}

/// What limits the starting of apps. An app runs from when its first master is let in.
#[derive(Clone, Default)]
pub(super) struct Tally {
    pub apps: u64,
    pub running: u64,
    pub master_room: Amount,
    /// How many of the running apps need each size for their largest task, beside each size of master.
    pub needs: BTreeMap<(Amount, Amount), u64>,
}

impl Account {
    fn new(parent: Option<AccountKey>, role: Role, queue: usize) -> Self {
        Self {
            parent,
            role,
            used: Amount::default(),
            line: Ranking::default(),
            entry: None,
            over: 0,
            guarantee: None,
            maximum: None,
            books: Box::new(Books { queue, ..Books::default() }),
        }
    }

    /// What it will hold once the claims are met.
    pub fn expected(&self, ground: Ground) -> Amount {
        self.books.flows.seen_by(ground).after(&self.used)
    }

    /// The part of its guarantee that `used` is, if that is less than all of it.
    pub fn short_of_guarantee(&self, used: &Amount) -> Option<f64> {
        Some(used.share_of(self.guarantee.as_ref()?)).filter(|part| *part < 1.0)
    }

    pub fn has_room_for(&self, more: &Amount) -> bool {
        self.maximum.as_ref().is_none_or(|maximum| more.keeps_within(&self.used, maximum))
    }

    pub fn will_have_room_for(&self, ground: Ground, more: &Amount) -> bool {
        self.maximum.as_ref().is_none_or(|most| more.keeps_within(&self.expected(ground), most))
    }

    /// Whether it may grow by `more` other than through a claim.
    pub fn admits(&self, more: &Amount) -> bool {
        let spares_claims = || {
            [Ground::Preemption, Ground::Fairness]
                .iter()
                .all(|&it| self.will_have_room_for(it, more))
        };
        self.maximum.is_none()
            || self.has_room_for(more) && (self.books.confined_claims == 0 || spares_claims())
    }
}

pub(super) struct Accounts {
    all: Arena<AccountKey, Account>,
    /// In the order of the config.
    pub queues: Vec<AccountKey>,
    users: BTreeMap<(usize, String), AccountKey>,
    pub policy: Box<dyn Policy>,
    /// The cluster that shares and percentages are measured against.
    pub scale: Amount,
}

impl Accounts {
    pub fn new(config: &QueueConfig, policy: Box<dyn Policy>) -> Self {
        let (all, users) = (Arena::default(), BTreeMap::new());
        let mut accounts =
            Self { all, queues: Vec::new(), users, policy, scale: Amount::default() };
        accounts.replace_queues(config);
        accounts
    }

    /// Every key is below this.
    pub fn span(&self) -> usize {
        self.all.span()
    }

    /// Every user and queue, each after its children.
    pub fn groups(&self) -> impl Iterator<Item = AccountKey> {
        self.users.values().chain(self.queues.iter().rev()).copied()
    }

    pub fn root(&self) -> AccountKey {
        self.queues[0]
    }

    /// Every app must have been detached.
    pub fn replace_queues(&mut self, config: &QueueConfig) {
        for key in std::mem::take(&mut self.queues) {
            self.all.remove(key);
        }
        for (index, queue) in config.queues.iter().enumerate() {
            let parent = queue.parent.map(|parent| self.queues[parent]);
            let role = Role::Queue { weight: queue.terms.weight() };
            self.queues.push(self.all.insert(Account::new(parent, role, index)));
        }
        self.rescale(config, self.scale.clone());
    }

    /// Works out every percentage and rank anew.
    pub fn rescale(&mut self, config: &QueueConfig, scale: Amount) {
        self.scale = scale;
        for (queue, &key) in config.queues.iter().zip(&self.queues).rev() {
            // A guarantee is only good if the queues above have it too.
            let mut guarantee = Amount::default();
            for &child in &queue.children {
                self[self.queues[child]].guarantee.iter().for_each(|part| guarantee.add(part));
            }
            queue
                .terms
                .guarantee
                .iter()
                .for_each(|own| guarantee.raise(&own.at_least(&self.scale)));
            let maximum = queue.terms.maximum.as_ref().map(|own| own.at_most(&self.scale));
            self.all[key].guarantee = (!guarantee.is_zero()).then(|| Box::new(guarantee));
            self.all[key].maximum = maximum.map(Box::new);
        }
        self.divide_steadily(config);
        for key in Vec::from_iter(self.users.values().copied()) {
            self.limit_user(config, key);
        }
        // An account that does not wait has no rank. Children go before their parents.
        let mut waiting = vec![self.root()];
        for next in 0.. {
            let Some(&key) = waiting.get(next) else { break };
            if !matches!(self[key].role, Role::App { .. }) {
                waiting.extend(self[key].line.iter().map(|entry| AccountKey(entry.who())));
            }
        }
        for key in waiting.into_iter().rev() {
            self[key].over = 0;
            self.take_place(key);
        }
    }

    fn divide_steadily(&mut self, config: &QueueConfig) {
        let root = self.root();
        self.all[root].books.steady = self.scale.clone();
        for (queue, &key) in config.queues.iter().zip(&self.queues) {
            let weight = |child: usize| config.queues[child].terms.weight();
            let weights: f64 = queue.children.iter().map(|&child| weight(child)).sum();
            for &child in &queue.children {
                let mut steady = self.all[key].books.steady.scaled(weight(child) / weights);
                let child = &mut self.all[self.queues[child]];
                child.guarantee.iter().for_each(|guarantee| steady.raise(guarantee));
                child.books.steady = steady;
            }
        }
    }

    fn limit_user(&mut self, config: &QueueConfig, key: AccountKey) {
        let maximum = config.queues[self[key].books.queue].terms.user_maximum.as_ref();
        self.all[key].maximum = maximum.map(|maximum| Box::new(maximum.at_most(&self.scale)));
    }

    pub fn user_in(&self, queue: usize, user: &str) -> Option<AccountKey> {
        self.users.get(&(queue, user.to_owned())).copied()
    }

    /// An account that is in no queue yet.
    pub fn open_app(&mut self, key: AppKey, id: AppId) -> AccountKey {
        let mut account = Account::new(None, Role::App { key, id, priority: 0, order: None }, 0);
        account.books.tally.apps = 1;
        self.all.insert(account)
    }

    /// The app must have been detached.
    pub fn close_app(&mut self, app: AccountKey) {
        self.all.remove(app);
    }

    /// Puts an app, with all that it holds, in a leaf.
    pub fn attach(&mut self, config: &QueueConfig, app: AccountKey, user: &str, queue: usize) {
        let mut parent = self.queues[queue];
        let terms = &config.queues[queue].terms;
        if terms.tells_users_apart() {
            parent = *self.users.entry((queue, user.to_owned())).or_insert_with(|| {
                let role = Role::User { shares: terms.share_by_user == Some(true) };
                let mut account = Account::new(Some(parent), role, queue);
                account.books.user = Some(user.to_owned());
                self.all.insert(account)
            });
            self.limit_user(config, parent);
        }
        let account = &mut self[app];
        (account.parent, account.books.queue) = (Some(parent), queue);
        let (used, tally) = (account.used.clone(), account.books.tally.clone());
        self.take_place(app);
        self.update(parent, |above| {
            above.over = 0;
            above.used.add(&used);
            above.books.tally.add(&tally);
        });
    }

    /// Undoes `attach`. The app must have no part in any claim.
    pub fn detach(&mut self, app: AccountKey) {
        let account = &mut self[app];
        let parent = account.parent.take().expect("an app is in a queue");
        let (used, tally) = (account.used.clone(), account.books.tally.clone());
        if let Some(entry) = account.entry.take() {
            self[parent].line.remove(entry);
        }
        self.update(parent, |above| {
            above.over = 0;
            above.used.subtract(&used);
            above.books.tally.subtract(&tally);
        });
        let books = &mut self.all[parent].books;
        if books.tally.apps == 0
            && let Some(user) = books.user.take()
        {
            self.users.remove(&(books.queue, user));
            self.all.remove(parent);
        }
    }

    /// Changes an account and each above it, and moves them to their new places in line.
    #[inline]
    pub fn update(&mut self, from: AccountKey, mut change: impl FnMut(&mut Account)) {
        let mut next = Some(from);
        while let Some(key) = next {
            change(&mut self[key]);
            next = self.take_place(key);
        }
    }

    /// Keeps asks of these shapes out of line until the account next loses something.
    pub fn hide(&mut self, key: AccountKey, shapes: Mask) {
        self[key].over |= shapes;
        self.update(key, |_| {});
    }

    /// Changes the books of an account and of each above it. No rank depends on them.
    pub fn note(&mut self, from: AccountKey, mut change: impl FnMut(&mut Books)) {
        let mut next = Some(from);
        while let Some(key) = next {
            change(&mut self[key].books);
            next = self[key].parent;
        }
    }

    /// Returns the parent.
    fn take_place(&mut self, key: AccountKey) -> Option<AccountKey> {
        let account = &self[key];
        let parent = account.parent?;
        let shapes = account.line.mask() & !account.over;
        let entry = account.line.first().map(|first| self.entry(key, &account.used, first, shapes));
        let old = std::mem::replace(&mut self[key].entry, entry);
        if old != entry {
            let line = &mut self[parent].line;
            old.into_iter().for_each(|old| line.remove(old));
            entry.into_iter().for_each(|entry| line.insert(entry));
        }
        Some(parent)
    }

    /// An account's place in line when it holds `used`, and `first` leads its own line.
    #[inline]
    pub fn entry(&self, key: AccountKey, used: &Amount, first: &Entry, shapes: Mask) -> Entry {
        let age = match self[key].role {
            Role::App { id, .. } => id.0 as u32,
            Role::Queue { .. } | Role::User { .. } => first.age(),
        };
        Entry::new(self.rank(&self[key], used, first.rank()), age, key.0, shapes)
    }

    /// The rank that an account has when it holds `used`, and `first` leads its own line.
    #[inline]
    pub fn rank(&self, account: &Account, used: &Amount, first: Rank) -> Rank {
        match account.role {
            Role::Queue { weight } => match account.short_of_guarantee(used) {
                Some(part) => Rank::below_guarantee(part),
                None => self.policy.rank_queue(&self.view(account, used, weight, first)),
            },
            Role::User { shares: true } => first.with_score(used.share_of(&self.scale)),
            Role::User { shares: false } => first,
            Role::App { id, priority, order, .. } => {
                let app = AppView { id, priority, share: used.share_of(&self.scale) };
                match order {
                    Some(Order::Fair) => Fair.rank_app(&app),
                    Some(Order::Fifo) => Fifo.rank_app(&app),
                    None => self.policy.rank_app(&app),
                }
            }
        }
    }

    #[inline]
    pub fn view(&self, queue: &Account, used: &Amount, weight: f64, first: Rank) -> QueueView {
        let guarantee = queue.guarantee.as_ref().map_or(0.0, |part| part.share_of(&self.scale));
        QueueView { share: used.share_of(&self.scale), weight, guarantee, first }
    }

    /// The account, then each above it.
    pub fn path(&self, from: AccountKey) -> impl Iterator<Item = AccountKey> {
        std::iter::successors(Some(from), |&key| self[key].parent)
    }

    /// The lowest account on the app's path that `more` would take over its maximum.
    pub fn limit_against(&self, app: AccountKey, more: &Amount) -> Option<AccountKey> {
        self.path(app).find(|&key| !self[key].admits(more))
    }

    /// The first ask in line under `key` that has one of `shapes` and passes `test`.
    pub fn first_ask(
        &self,
        key: AccountKey,
        shapes: Mask,
        test: &impl Fn(AskKey) -> bool,
    ) -> Option<AskKey> {
        let account = &self[key];
        let shapes = shapes & !account.over;
        account.line.find(shapes, |who| match account.role {
            Role::App { .. } => Some(AskKey(who)).filter(|&ask| test(ask)),
            Role::Queue { .. } | Role::User { .. } => self.first_ask(AccountKey(who), shapes, test),
        })
    }
}

impl Tally {
    /// Of one running app.
    pub fn seat(master: &Amount, need: &Amount) -> Self {
        let needs = [((need.clone(), master.clone()), 1)].into();
        Self { apps: 0, running: 1, master_room: master.clone(), needs }
    }

    pub fn add(&mut self, other: &Self) {
        self.apps += other.apps;
        self.running += other.running;
        self.master_room.add(&other.master_room);
        for (need, count) in &other.needs {
            *self.needs.entry(need.clone()).or_default() += count;
        }
    }

    pub fn subtract(&mut self, other: &Self) {
        self.apps -= other.apps;
        self.running -= other.running;
        self.master_room.subtract(&other.master_room);
        for (need, count) in &other.needs {
            let left = self.needs.get_mut(need).expect("only what was added is subtracted");
            *left -= count;
            if *left == 0 {
                self.needs.remove(need);
            }
        }
    }
}

impl Index<AccountKey> for Accounts {
    type Output = Account;

    fn index(&self, key: AccountKey) -> &Account {
        &self.all[key]
    }
}

impl IndexMut<AccountKey> for Accounts {
    fn index_mut(&mut self, key: AccountKey) -> &mut Account {
        &mut self.all[key]
    }
}
