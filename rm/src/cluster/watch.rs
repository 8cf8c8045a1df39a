//! Watched apps. A status is built only for those, once for all their watchers.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::Duration,
};

use clew_proto::{AppId, v1::Waiting};

use super::{Cluster, Effect, StreamId, deadlines::Timer};

/// Counts and progress go out at most this often. A change of state or a new node goes at once.
const PACE: Duration = Duration::from_millis(50);
/// Reasons for waiting can cost a look at every node, and change without the app's doing.
const EXPLAIN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Watches {
    apps: BTreeMap<AppId, Watch>,
    due: BTreeSet<AppId>,
}

#[derive(Default)]
struct Watch {
    streams: BTreeSet<StreamId>,
    /// A change waits for its turn.
    stale: bool,
    next: Duration,
    waiting: Vec<Waiting>,
    explain_at: Duration,
}

impl Watches {
    pub fn add(&mut self, app: AppId, stream: StreamId) {
        self.apps.entry(app).or_default().streams.insert(stream);
        self.hurry(app);
    }

    pub fn remove(&mut self, app: AppId, stream: StreamId) {
        let watch = self.apps.entry(app).or_default();
        watch.streams.remove(&stream);
        if watch.streams.is_empty() {
            self.apps.remove(&app);
        }
    }

    /// The app's status goes out in this turn.
    pub fn hurry(&mut self, app: AppId) {
        if self.apps.contains_key(&app) {
            self.due.insert(app);
        }
    }
}

impl Cluster {
    /// The app's status has changed, in a way that can wait a little.
    pub(super) fn touch(&mut self, app: AppId) {
        let Some(watch) = self.watches.apps.get_mut(&app).filter(|watch| !watch.stale) else {
            return;
        };
        watch.stale = true;
        if watch.next <= self.now.uptime {
            self.watches.due.insert(app);
        } else {
            self.deadlines.set(Timer::Watch(app), watch.next);
        }
    }

    pub(super) fn send_statuses(&mut self) {
        for id in mem::take(&mut self.watches.due) {
            if self.apps.get(&id).is_some_and(|app| app.is_over()) {
                self.send_last_status(id);
            } else {
                self.send_status(id);
            }
        }
    }

    pub(super) fn send_last_status(&mut self, id: AppId) {
        self.send_status(id);
        let watch = self.watches.apps.remove(&id).unwrap_or_default();
        watch.streams.into_iter().for_each(|stream| self.close(stream, None));
    }

    fn send_status(&mut self, id: AppId) {
        let Some(mut watch) = self.watches.apps.remove(&id) else { return };
        let (app, now) = (&self.apps[&id], self.now.uptime);
        self.deadlines.cancel(Timer::Watch(id));
        if self.is_waiting(app) {
            if watch.explain_at <= now {
                (watch.waiting, watch.explain_at) = (self.waiting(app), now + EXPLAIN);
            }
            self.deadlines.set(Timer::Watch(id), watch.explain_at);
        } else {
            watch.waiting.clear();
        }
        let status = Arc::new(self.describe_app(id, app, watch.waiting.clone()));
        for &stream in &watch.streams {
            self.effects.push_back(Effect::ToWatcher { stream, status: status.clone() });
        }
        (watch.stale, watch.next) = (false, now + PACE);
        self.watches.apps.insert(id, watch);
    }
}
