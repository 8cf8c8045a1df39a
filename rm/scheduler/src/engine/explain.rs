//! Why an ask waits, in words and numbers.

use std::{collections::BTreeMap, time::Duration};

use clew_proto::{Bytes, Cpus, Span, plural};

use super::{
    Engine,
    accounts::{AccountKey, Role},
    asks::State,
    gates::Limit,
};
use crate::{AskKey, Closed, NodeKey, amount::Amount};

/// Why one node does not take the ask.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Obstacle {
    Closed(Closed),
    Excluded,
    Constraint(String),
    NotNamed,
    Avoided,
    TooSmall,
    Memory,
    Cpu,
    Named(String),
    Reserved,
    KeptForTasks,
    /// It has room. Something else holds the ask.
    None,
}

impl Engine {
    pub(super) fn reasons(&self, now: Duration, key: AskKey) -> Vec<String> {
        let ask = &self.asks[key];
        match ask.state {
            State::Idle => Vec::new(),
            State::Gated => Vec::from_iter(self.gate_reason(key)),
            State::InLine(_) | State::Asleep(_) => {
                let whole = self.size_of(key).times(ask.at_once());
                let limit = self.accounts.limit_against(ask.account, &whole);
                let mut reasons = Vec::from_iter(limit.map(|limit| self.maximum_reason(limit)));
                if limit.is_some_and(|limit| !whole.fits(&self.ceiling(limit))) {
                    reasons.push(format!("it needs {whole} at once, so that maximum must rise"));
                }
                reasons.extend(self.claim_reason(now, key));
                if limit.is_none() {
                    reasons.extend(self.node_reasons(key));
                }
                reasons
            }
        }
    }

    fn account_name(&self, key: AccountKey) -> String {
        let books = &self.accounts[key].books;
        let queue = &self.config.queues[books.queue].path;
        match &books.user {
            Some(user) => format!("user {user} in queue {queue}"),
            None if key == self.accounts.root() => "the cluster".into(),
            None => format!("queue {queue}"),
        }
    }

    fn gate_reason(&self, key: AskKey) -> Option<String> {
        let first = self.first_at_gate(key);
        let (holder, limit) = self.limit_on_start(first)?;
        let reason = self.limit_reason(holder, limit);
        Some(match self.accounts[self.asks[first].account].role {
            Role::App { id, .. } if first != key => format!("{reason}; app {} starts next", id.0),
            _ => reason,
        })
    }

    pub(super) fn limit_reason(&self, holder: AccountKey, limit: Limit) -> String {
        let (who, tally) = (self.account_name(holder), &self.accounts[holder].books.tally);
        let held = &tally.master_room;
        match limit {
            Limit::RunningApps(most) => format!("{who} runs its limit of {}", plural(most, "app")),
            Limit::MasterShare(most) => {
                format!("masters in {who} hold {held}, and may have {most}")
            }
            Limit::RoomToWork(task) => format!(
                "masters in {who} hold {held} of {}, and one more would leave no room for work of {task}",
                self.ceiling(holder)
            ),
        }
    }

    pub(super) fn maximum_reason(&self, key: AccountKey) -> String {
        let (who, account) = (self.account_name(key), &self.accounts[key]);
        let most = account.maximum.as_deref().unwrap_or(&self.accounts.scale);
        let gathering = match account.books.confined_claims {
            0 => "",
            _ => ", and room under it is reserved",
        };
        format!("{who} holds {} of its maximum of {most}{gathering}", account.used)
    }

    fn claim_reason(&self, now: Duration, key: AskKey) -> Option<String> {
        let claims = Vec::from_iter(self.asks[key].claims.iter().map(|&claim| &self.claims[claim]));
        let node = &self.nodes[claims.first()?.node].facts.name;
        let victims = claims.iter().flat_map(|claim| &claim.victims);
        let others = plural(victims.clone().count() as u64, "container");
        let room = match claims.len() {
            1 => format!("room is reserved on {node}"),
            count => format!("room is reserved for {count}, the first on {node}"),
        };
        let living = victims.map(|&it| &self.containers[it]).filter(|it| !it.stopping);
        let doomed = living.filter_map(|it| it.kill_at);
        Some(match doomed.clone().min().map(|at| at.saturating_sub(now)) {
            Some(left) => {
                let count = doomed.count();
                format!(
                    "{room}; {others} must end, and preemption of {count} begins in {}",
                    Span(left)
                )
            }
            None => format!("{room}; {others} must end first"),
        })
    }

    fn node_reasons(&self, key: AskKey) -> Vec<String> {
        let (ask, size, total) = (&self.asks[key], self.size_of(key), self.nodes.len());
        if total == 0 {
            return vec!["no node has registered".into()];
        }
        // How many nodes, the most that any of them has free, and the places on them.
        let mut groups = BTreeMap::<Obstacle, (usize, Amount, u64)>::new();
        for (node_key, node) in self.nodes.iter() {
            let (count, most, places) = groups.entry(self.obstacle(key, node_key)).or_default();
            *count += 1;
            most.raise(&node.free());
            *places = places.saturating_add(size.copies_in(&node.room));
        }
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|(_, (count, ..))| std::cmp::Reverse(*count));
        let reasons = groups.into_iter().map(|(obstacle, (count, most, places))| {
            let why = match obstacle {
                Obstacle::Closed(closed) => closed.to_string(),
                Obstacle::Excluded => "excluded by the app".into(),
                Obstacle::Constraint(constraint) => format!("labels do not meet `{constraint}`"),
                Obstacle::NotNamed => "not among those that the app insists on".into(),
                Obstacle::Avoided => "avoided, as work has failed there".into(),
                Obstacle::TooSmall => "too small".into(),
                Obstacle::Memory => {
                    format!("too little free memory (at most {})", Bytes::mib(most.memory))
                }
                Obstacle::Cpu => format!("too little free CPU (at most {})", Cpus(most.cpu)),
                Obstacle::Named(name) => {
                    format!("too few free {name} (at most {})", most.count(&name))
                }
                Obstacle::Reserved => "the free room is reserved".into(),
                Obstacle::KeptForTasks => {
                    "a master there would leave no node for a task, which may be this app's".into()
                }
                Obstacle::None if ask.gang => {
                    format!("room for {places} of the {} that must start together", ask.outstanding)
                }
                Obstacle::None if ask.locality.is_some() => {
                    "passed over for now, for a nearer node".into()
                }
                Obstacle::None => "room is about to be granted".into(),
            };
            format!("{count} of {}: {why}", plural(total as u64, "node"))
        });
        reasons.collect()
    }

    fn obstacle(&self, key: AskKey, node_key: NodeKey) -> Obstacle {
        let (ask, node) = (&self.asks[key], &self.nodes[node_key]);
        let (shape, free) = (&self.shapes[ask.shape], node.free());
        let size = &shape.size;
        let strict = ask.locality.as_ref().filter(|locality| locality.strict);
        let lacking = size.named.iter().find(|(name, count)| *count > free.count(name));
        match () {
            _ if let Some(closed) = node.closed => Obstacle::Closed(closed),
            _ if let Some(unmet) = shape.filter.unmet(&node.facts) => {
                Obstacle::Constraint(unmet.to_string())
            }
            _ if !shape.filter.permits(&node.facts) => Obstacle::Excluded,
            _ if strict.is_some_and(|it| !it.names(&self.nodes, node_key)) => Obstacle::NotNamed,
            _ if !shape.accepts(node) => Obstacle::Avoided,
            _ if !size.fits(&node.capacity) => Obstacle::TooSmall,
            _ if size.memory > free.memory => Obstacle::Memory,
            _ if size.cpu > free.cpu => Obstacle::Cpu,
            _ if let Some((name, _)) = lacking => Obstacle::Named(name.to_string()),
            _ if !size.fits(&node.room) => Obstacle::Reserved,
            _ if ask.master && !self.master_may_take(key, node_key) => Obstacle::KeptForTasks,
            _ => Obstacle::None,
        }
    }
}
