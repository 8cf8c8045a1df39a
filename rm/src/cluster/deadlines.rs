//! What must be looked at when.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use clew_proto::AppId;
use clew_scheduler::NodeKey;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    NodeSilence(NodeKey),
    Drain(NodeKey),
    Avoid(NodeKey),
    Master(AppId),
    Watch(AppId),
    Schedule,
    Commit,
}

/// Each timer has at most one deadline.
#[derive(Default)]
pub struct Deadlines {
    by_time: BTreeSet<(Duration, Timer)>,
    by_timer: BTreeMap<Timer, Duration>,
}

impl Deadlines {
    pub fn set(&mut self, timer: Timer, at: Duration) {
        if let Some(old) = self.by_timer.insert(timer, at) {
            self.by_time.remove(&(old, timer));
        }
        self.by_time.insert((at, timer));
    }

    pub fn cancel(&mut self, timer: Timer) {
        if let Some(old) = self.by_timer.remove(&timer) {
            self.by_time.remove(&(old, timer));
        }
    }

    pub fn is_set(&self, timer: Timer) -> bool {
        self.by_timer.contains_key(&timer)
    }

    pub fn next(&self) -> Option<Duration> {
        self.by_time.first().map(|&(at, _)| at)
    }

    pub fn pop_due(&mut self, now: Duration) -> Option<Timer> {
        let &(_, timer) = self.by_time.first().filter(|&&(at, _)| at <= now)?;
        self.cancel(timer);
        Some(timer)
    }
}
