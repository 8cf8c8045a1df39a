//! Turning the backlog's demand into asks, and keeping them away from nodes that cannot launch.

use std::{collections::BTreeMap, time::Duration};

use clew_client::master::Controls;
use clew_proto::v1::{Ask, Resources};

use crate::backlog::Class;

/// How long a node is avoided after it failed to launch a task.
pub const SHUNNING: Duration = Duration::from_secs(60);
const SHUNNED_NODES: usize = 64;
/// Past this many asks, one that waits for nothing is reused.
const ASKS: usize = 32;

pub struct Asks {
    template: Ask,
    /// By id. An id keeps its `avoid`, so that a grant on an avoided node shows that the scheduler
    /// had no other, and is not merely late.
    made: Vec<Made>,
    shunned: BTreeMap<String, Duration>,
}

struct Made {
    class: Class,
    waiting: bool,
}

impl Asks {
    pub fn new(template: Ask) -> Self {
        Self { template, made: Vec::new(), shunned: BTreeMap::new() }
    }

    /// Says whether this is news.
    pub fn shun(&mut self, now: Duration, node: &str) -> bool {
        let room = self.shunned.len() < SHUNNED_NODES || self.is_shunned(node);
        room && self.shunned.insert(node.to_owned(), now + SHUNNING).is_none()
    }

    pub fn is_shunned(&self, node: &str) -> bool {
        self.shunned.contains_key(node)
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.shunned.values().min().copied()
    }

    pub fn class(&self, ask: u32) -> Option<&Class> {
        self.made.get(ask as usize).map(|made| &made.class)
    }

    /// Asks for a container for each task in `demand`, up to `room` in all.
    pub fn update(
        &mut self,
        session: &mut impl Controls,
        demand: Vec<(Class, u64)>,
        mut room: u64,
    ) {
        self.shunned.retain(|_, until| *until > session.now());
        let mut wanted = BTreeMap::<usize, u64>::new();
        for (mut class, tasks) in demand {
            let count = tasks.min(room);
            if count > 0 {
                room -= count;
                class.avoid.extend(self.shunned.keys().cloned());
                class.avoid.sort();
                class.avoid.dedup();
                *wanted.entry(self.id_for(class)).or_default() += count;
            }
        }
        for (id, made) in self.made.iter_mut().enumerate().filter(|(_, made)| made.waiting) {
            let total = wanted.get(&id).copied().unwrap_or_default();
            made.waiting = total > 0;
            let resources = self.template.resources.clone().unwrap_or_default();
            let Class { memory_mib, avoid } = made.class.clone();
            let burst_memory_mib =
                Some(self.template.burst_memory_mib).filter(|burst| *burst > memory_mib);
            session.want(Ask {
                id: id as u32,
                resources: Some(Resources { memory_mib, ..resources }),
                total,
                avoid,
                burst_memory_mib: burst_memory_mib.unwrap_or_default(),
                ..self.template.clone()
            });
        }
    }

    fn id_for(&mut self, class: Class) -> usize {
        let reusable = |made: &Made| {
            self.made.len() >= ASKS && !made.waiting && made.class.memory_mib == class.memory_mib
        };
        let id = self
            .made
            .iter()
            .position(|made| made.class == class)
            .or_else(|| self.made.iter().position(reusable));
        let made = Made { class, waiting: true };
        match id {
            Some(id) => self.made[id] = made,
            None => self.made.push(made),
        }
        id.unwrap_or(self.made.len() - 1)
    }
}
