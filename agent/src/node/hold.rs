//! When a task whose log is full may print on.
//!
//! The oldest segment has to go first. For a followed container it waits until the followers have
//! consumed it, so that a slow reader slows the task down and loses nothing.

use std::{collections::BTreeMap, time::Duration};

use clew_proto::{
    AppId, ContainerId,
    v1::{LogCursor, launcher_order::Order},
};

use super::{Effect, Node, StreamId};

/// How long a task is held up for a follower that is not there.
pub const FOLLOWER_PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Hold {
    /// When this NodeManager learnt of the container.
    since: Duration,
    /// The segment that the task waits to have dropped.
    full: Option<u64>,
    /// The segment that each follower has reached.
    reached: BTreeMap<StreamId, u64>,
}

impl Hold {
    pub fn new(since: Duration) -> Self {
        Self { since, full: None, reached: BTreeMap::new() }
    }

    pub fn cancel(&mut self) {
        self.full = None;
    }
}

impl Node {
    pub(super) fn hold(&mut self, id: ContainerId, segment: u64) {
        if let Some(container) = self.containers.get_mut(&id) {
            container.hold.full = Some(segment);
            self.review_hold(id);
        }
    }

    pub(super) fn consume(&mut self, follower: StreamId, app: AppId, cursors: &[LogCursor]) {
        let Some(followed) = self.apps.get_mut(&app) else { return };
        followed.followers.insert(follower);
        for cursor in cursors {
            let id = ContainerId(cursor.container);
            if let Some(container) = self.containers.get_mut(&id)
                && container.grant.app == app.0
            {
                container.hold.reached.insert(follower, cursor.segment);
                self.review_hold(id);
            }
        }
    }

    pub(super) fn lose_follower(&mut self, follower: StreamId, app: AppId) {
        let Some(app) = self.apps.get_mut(&app) else { return };
        if !app.followers.remove(&follower) {
            return;
        }
        app.last_followed = self.uptime;
        for id in app.containers.clone() {
            self.containers.entry(id).and_modify(|container| {
                container.hold.reached.remove(&follower);
            });
            self.review_hold(id);
        }
    }

    pub(super) fn review_hold(&mut self, id: ContainerId) {
        let live = self.containers.get_mut(&id).filter(|container| container.exit().is_none());
        let Some(container) = live else { return };
        let (identity, hold) = (container.identity(), &mut container.hold);
        let Some(segment) = hold.full else { return };
        if container.grant.followed && !identity.master {
            let app = &self.apps[&identity.app];
            let deadline = hold.since.max(app.last_followed) + FOLLOWER_PATIENCE;
            if app.followers.is_empty() && self.uptime < deadline {
                self.timers.insert((deadline, id));
                return;
            }
            if app.followers.iter().any(|follower| hold.reached.get(follower) <= Some(&segment)) {
                return;
            }
        }
        hold.full = None;
        self.effects.push_back(Effect::LogCut(identity));
        self.order(Order::DropSegment(LogCursor { container: id.0, segment, offset: 0 }));
    }
}
