//! Apps, and their coming into and going out of queues.

use std::collections::BTreeSet;

use super::{
    Engine,
    accounts::{AccountKey, Role},
    admission::size_at_once,
};
use crate::{AppKey, AppSpec, AskKey, ContainerKey, Rank, Refusal, RefusalKind, amount::Amount};

pub(super) struct App {
    pub account: AccountKey,
    pub user: String,
    /// As it was asked for. The queue may allow less.
    pub priority: i32,
    pub asks: BTreeSet<AskKey>,
    /// Those that want containers and are past the gates, in order.
    pub wanting: BTreeSet<(Rank, AskKey)>,
    pub containers: Vec<ContainerKey>,
    /// Its containers other than masters.
    pub tasks: u32,
    /// No task that it has had was smaller in any resource.
    pub smallest: Option<Amount>,
    /// The largest of its asks, by memory.
    pub need: Amount,
    /// The size of its master, once it is past the gates.
    pub seat: Option<Amount>,
}

impl Engine {
    pub(super) fn stored_leaf(&self, path: &str) -> Result<usize, Refusal> {
        self.config.leaf_by_path(path).ok_or_else(|| {
            RefusalKind::NoSuchQueue.because(format!("queue {path} is no longer configured"))
        })
    }

    pub(super) fn queue_of(&self, app: AppKey) -> usize {
        self.accounts[self.apps[app].account].books.queue
    }

    pub(super) fn open_app(&mut self, key: AppKey, spec: AppSpec<'_>, queue: usize) {
        let app = App {
            account: self.accounts.open_app(key, spec.id),
            user: spec.user.to_owned(),
            priority: spec.priority,
            asks: BTreeSet::new(),
            wanting: BTreeSet::new(),
            containers: Vec::new(),
            tasks: 0,
            smallest: None,
            need: spec.expected.iter().map(size_at_once).max().unwrap_or_default(),
            seat: None,
        };
        self.apps.insert(key, app);
        self.join_queue(key, queue);
    }

    pub(super) fn close_app(&mut self, key: AppKey) {
        while let Some(&ask) = self.apps[key].asks.last() {
            self.close_ask(ask);
        }
        // Claims on its containers stand: the room is coming all the sooner.
        for container in std::mem::take(&mut self.apps[key].containers) {
            self.orphan(container);
        }
        self.leave_queue(key);
        let app = self.apps.remove(key).expect("a key is not used after its removal");
        self.accounts.close_app(app.account);
    }

    pub(super) fn join_queue(&mut self, key: AppKey, queue: usize) {
        let (app, terms) = (&self.apps[key], &self.config.queues[queue].terms);
        if let Role::App { priority, order, .. } = &mut self.accounts[app.account].role {
            *priority = app.priority.min(terms.max_priority.unwrap_or(i32::MAX));
            *order = terms.order;
        }
        self.accounts.attach(&self.config, app.account, &app.user, queue);
        for ask in app.asks.clone() {
            self.resume(ask);
        }
    }

    /// Returns the queue that it was in.
    pub(super) fn leave_queue(&mut self, key: AppKey) -> usize {
        for ask in self.apps[key].asks.clone() {
            self.suspend(ask);
        }
        for container in self.apps[key].containers.clone() {
            if let Some(claim) = self.containers[container].claim {
                self.drop_claim(claim);
            }
        }
        let (account, queue) = (self.apps[key].account, self.queue_of(key));
        self.gates.retry_under(self.accounts.path(account));
        self.accounts.detach(account);
        self.loosened();
        queue
    }
}
