//! The figures of `clew queue status`. They are worked out when asked for, so placing pays nothing.

use std::collections::BTreeMap;

use clew_proto::v1::QueueStatus;

use super::{Engine, accounts::AccountKey};
use crate::{Rank, amount::Amount};

#[derive(Clone, Default)]
struct Figures {
    waiting: Amount,
    masters: Amount,
    containers: u64,
    waiting_containers: u64,
    running_apps: u64,
    /// Its demand, as far as the maximums in it allow.
    usable: Amount,
    share: Amount,
}

impl Engine {
    pub(super) fn statuses(&self) -> Vec<QueueStatus> {
        let mut figures = self.sum_up();
        figures[0].share = figures[0].usable.clone();
        (0..figures.len()).for_each(|queue| self.divide(queue, &mut figures));
        let queues = self.config.queues.iter().zip(&self.accounts.queues).zip(figures);
        let statuses = queues.map(|((queue, &key), figures)| {
            let account = &self.accounts[key];
            QueueStatus {
                path: queue.path.clone(),
                leaf: queue.children.is_empty(),
                open: queue.terms.is_open(),
                weight: queue.terms.weight(),
                guarantee: Some(
                    (&account.guarantee.as_deref().cloned().unwrap_or_default()).into(),
                ),
                maximum: Some((&self.ceiling(key)).into()),
                share: Some((&figures.share).into()),
                used: Some((&account.used).into()),
                demand: Some((&account.used.plus(&figures.waiting)).into()),
                masters: Some((&figures.masters).into()),
                containers: figures.containers,
                waiting_containers: figures.waiting_containers,
                running_apps: figures.running_apps,
                waiting_apps: account.books.tally.apps - figures.running_apps,
            }
        });
        statuses.collect()
    }

    fn sum_up(&self) -> Vec<Figures> {
        let mut all = vec![Figures::default(); self.config.queues.len()];
        let mut demands = BTreeMap::<AccountKey, Amount>::new();
        for (key, app) in self.apps.iter() {
            let account = &self.accounts[app.account];
            let demand = demands.entry(account.parent.expect("an app is in a queue")).or_default();
            demand.add(&account.used);
            let leaf = &mut all[self.queue_of(key)];
            leaf.containers += app.containers.len() as u64;
            if let Some(master) =
                app.seat.as_ref().filter(|_| app.containers.len() > app.tasks as usize)
            {
                leaf.running_apps += 1;
                leaf.masters.add(master);
            }
            for &ask in &app.asks {
                let waiting = self.size_of(ask).times(self.asks[ask].outstanding);
                demand.add(&waiting);
                leaf.waiting.add(&waiting);
                leaf.waiting_containers += self.asks[ask].outstanding;
            }
        }
        for (key, demand) in demands {
            all[self.accounts[key].books.queue].usable.add(&shrunk_to(&demand, &self.ceiling(key)));
        }
        for (index, queue) in self.config.queues.iter().enumerate().rev() {
            let (key, own) = (self.accounts.queues[index], &mut all[index]);
            own.usable = shrunk_to(&own.usable, &self.ceiling(key));
            let (Some(parent), own) = (queue.parent, own.clone()) else { continue };
            let parent = &mut all[parent];
            parent.waiting.add(&own.waiting);
            parent.masters.add(&own.masters);
            parent.usable.add(&own.usable);
            parent.containers += own.containers;
            parent.waiting_containers += own.waiting_containers;
            parent.running_apps += own.running_apps;
        }
        all
    }

    /// Fills the children's shares together, each at its own rate, until the parent's runs out.
    fn divide(&self, queue: usize, figures: &mut [Figures]) {
        let (children, scale) = (&self.config.queues[queue].children, &self.accounts.scale);
        let terms = Vec::from_iter(children.iter().map(|&child| {
            let (account, usable) =
                (&self.accounts[self.accounts.queues[child]], &figures[child].usable);
            let weight = self.config.queues[child].terms.weight();
            let view = self.accounts.view(account, &account.used, weight, Rank::default());
            let sure = account.guarantee.as_ref().map_or(0.0, |it| 1.0 / usable.share_of(it));
            (usable.clone(), sure, self.accounts.policy.proportion(&view) / usable.share_of(scale))
        }));
        let shares = |level: f64| {
            terms
                .iter()
                .map(move |(usable, sure, rate)| usable.scaled((level * rate).max(*sure).min(1.0)))
        };
        // Dominant resources differ, so together they may use more than the parent's mix of them.
        let whole = match queue {
            0 => self.ceiling(self.accounts.root()),
            _ => figures[queue].share.clone(),
        };
        let (mut low, mut high) = (1e-12f64, 1e12f64);
        for _ in 0..if children.is_empty() { 0 } else { 40 } {
            let level = (low * high).sqrt();
            let sum = shares(level).fold(Amount::default(), |sum, share| sum.plus(&share));
            *if sum.fits(&whole) { &mut low } else { &mut high } = level;
        }
        for (&child, share) in children.iter().zip(shares(low)) {
            figures[child].share = share;
        }
    }
}

/// The most of `demand`, in its own proportions, that fits.
fn shrunk_to(demand: &Amount, room: &Amount) -> Amount {
    let mut shrunk = demand.scaled(1.0 / demand.share_of(room).max(1.0));
    shrunk.lower(room);
    shrunk
}
