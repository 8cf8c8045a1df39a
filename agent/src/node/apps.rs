//! What the node knows of each app, and when it may forget it.

use std::{collections::BTreeSet, mem, time::Duration};

use clew_proto::{
    AppId, ContainerId,
    v1::{ContainerUpdate, launcher_order::Order},
};
use tonic::Code;

use super::{Effect, Node, StreamId};

#[derive(Default)]
pub(super) struct App {
    pub standing: Standing,
    /// The latest seen, in a token or a grant.
    pub attempt: u32,
    pub containers: BTreeSet<ContainerId>,
    pub master: Option<Master>,
    /// Those that acknowledge what they consume.
    pub followers: BTreeSet<StreamId>,
    pub last_followed: Duration,
    /// The launcher may have made it a directory.
    pub has_dir: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Standing {
    /// Only its master's stream makes it known.
    #[default]
    Visiting,
    /// It has had a container here.
    Hosted,
    Ended,
}

/// An open `Drive` stream.
pub(super) struct Master {
    pub stream: StreamId,
    pub news: Vec<ContainerUpdate>,
}

impl App {
    pub fn hosted() -> Self {
        Self { standing: Standing::Hosted, ..Self::default() }
    }
}

impl Node {
    /// Notes that `attempt` exists, which shuts out the masters of earlier ones.
    pub(super) fn see_attempt(&mut self, id: AppId, attempt: u32) -> &mut App {
        if self.apps.get(&id).is_some_and(|app| app.attempt < attempt) {
            self.dismiss(id, Code::PermissionDenied, superseded(id, attempt));
        }
        let app = self.apps.entry(id).or_default();
        app.attempt = app.attempt.max(attempt);
        app
    }

    pub(super) fn end_app(&mut self, id: AppId) {
        let Some(app) = self.apps.get_mut(&id) else { return };
        app.standing = Standing::Ended;
        for container in app.containers.clone() {
            self.forget_if_settled(container);
        }
        self.tidy_app(id);
    }

    /// Forgets as much of the app as nobody can need.
    pub(super) fn tidy_app(&mut self, id: AppId) {
        let Some(app) = self.apps.get_mut(&id).filter(|app| app.containers.is_empty()) else {
            return;
        };
        if app.standing == Standing::Ended {
            app.standing = Standing::Visiting;
            self.effects.push_back(Effect::Retire(id));
            if mem::take(&mut app.has_dir) {
                self.effects.push_back(Effect::Launcher(Order::Retire(id.0)));
            }
        }
        if app.standing == Standing::Visiting && app.master.is_none() {
            self.apps.remove(&id);
        }
    }
}

pub(super) fn superseded(app: AppId, by: u32) -> String {
    format!("app {app} has gone on to attempt {by}")
}
