//! Handing finished apps to the history. Only their submission keys stay behind.

use std::{collections::BTreeSet, time::Duration};

use clew_proto::{
    AppId,
    v1::{AppStatus, ContainerList},
};

use super::{Cluster, journal::Dirty};
use crate::records::MovedRecord;

/// No app is added to a batch that has this many containers and nodes, so that a turn stays short.
const BATCH_WEIGHT: usize = 4096;

/// An app that has ended and holds nothing.
pub struct Finished {
    pub status: AppStatus,
    pub containers: ContainerList,
    /// It can wait no longer for a node's logs.
    pub overdue: bool,
}

impl Cluster {
    /// At most `most` apps that can move, oldest first, and whether there are more. One with a node
    /// that is away waits for `patience`, unless the store is filling up.
    pub fn finished_apps(&self, patience: Duration, most: usize) -> (Vec<Finished>, bool) {
        // Until every node has registered, an app may hold containers that the ledger lacks.
        if self.recovery.is_active() {
            return (Vec::new(), false);
        }
        let crowded = self.ended_apps.len() > self.settings.limits.finished_apps / 2;
        let (mut apps, mut weight) = (Vec::new(), 0);
        for &id in &self.ended_apps {
            let app = &self.apps[&id];
            let since_ms = app.record.ended_ms().max(self.leader_since_ms);
            let waited = Duration::from_millis(self.now.unix_ms.saturating_sub(since_ms));
            let overdue = crowded || waited >= patience;
            let present = || app.nodes.iter().all(|&node| self.nodes[node].stream().is_some());
            if !(app.is_over() && (overdue || present())) {
                continue;
            } else if apps.len() == most || weight >= BATCH_WEIGHT {
                return (apps, true);
            }
            weight += app.past.len() + app.nodes.len();
            let status = self.describe_app(id, app, Vec::new());
            apps.push(Finished { status, containers: self.containers_of(app, 0), overdue });
        }
        (apps, false)
    }

    /// Whether the id is in use, by an app that the core does not have.
    pub fn has_let_go(&self, id: AppId) -> bool {
        (AppId(1)..=self.last_app).contains(&id)
            && !self.apps.contains_key(&id)
            && !self.recovery.unreadable_apps.contains_key(&id)
            && self.reservations.get(id).is_none()
    }

    /// The history may have some of these as well, or come to have them while it is being asked.
    pub fn app_ids(&self) -> BTreeSet<AppId> {
        self.app_ids.clone()
    }

    /// How many finished apps this leader has dropped for want of room.
    pub fn dropped_apps(&self) -> u64 {
        self.dropped_apps
    }

    pub(super) fn moved(&mut self, ids: Vec<AppId>) {
        for id in ids {
            let Some(app) = self.apps.get(&id).filter(|app| app.is_over()) else { continue };
            let (user, key) = app.submission_key();
            self.let_go(id);
            self.remember_key(id, MovedRecord { user, key });
        }
        self.ended_apps.retain(|id| self.apps.contains_key(id));
    }

    /// So that a submission that is repeated still gives one app.
    pub(super) fn remember_key(&mut self, id: AppId, record: MovedRecord) {
        self.submitted.insert((record.user.clone(), record.key.clone()), id);
        self.moved.insert(id, record);
        self.moved_order.push_back(id);
        if self.moved.len() > self.settings.limits.finished_apps
            && let Some(oldest) = self.moved_order.pop_front()
            && let Some(MovedRecord { user, key }) = self.moved.remove(&oldest)
        {
            self.submitted.remove(&(user, key));
            self.journal.mark(Dirty::ForgottenKey(oldest));
        }
    }
}
