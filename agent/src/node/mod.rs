//! The NodeManager's core: a state machine with no socket, disk, clock or random source.
//!
//! It stores nothing. The launcher holds what must outlive a restart, and the core serves neither
//! the leader nor a master until it has heard what that is.
//!
//! ```
//! # use clew_agent::node::{Event, Node, Profile};
//! # let (mut node, now) = (Node::new(Profile::default(), []), clew_proto::Now::default());
//! # let ready_events = [Event::LeaderLost];
//! for event in ready_events {
//!     node.handle(now, event);
//! }
//! node.flush(now);
//! while let Some(effect) = node.next_effect() {
//!     println!("{effect:?}");
//! }
//! // Then wait for an event, or until `node.deadline()`.
//! ```

mod apps;
mod census;
mod containers;
mod events;
mod grants;
mod hold;
mod launch;
mod launcher;
mod leader;
mod ledger;
mod masters;
mod news;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use clew_proto::{
    AppId, ContainerId, Now,
    v1::{Exit, NodeAddress, NodeHealth, Resources, launcher_order::Order},
};

use apps::App;
use containers::Container;
pub use containers::RECLAIM_PATIENCE;
pub use events::{Effect, Errand, Event, Identity, Prepared, StreamId};
pub use hold::FOLLOWER_PATIENCE;
use launcher::Launcher;
use leader::Leader;

/// What is fixed for as long as a NodeManager runs, but for `resourcemanagers`.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub address: NodeAddress,
    pub rack: String,
    pub labels: BTreeMap<String, String>,
    pub capacity: Resources,
    /// For masters, as is `ca`.
    pub resourcemanagers: Vec<String>,
    pub ca: String,
    /// The path of the program that a `builtin` command runs.
    pub program: Vec<u8>,
}

pub struct Node {
    profile: Profile,
    /// When the event in hand happened.
    uptime: Duration,
    /// The highest seen.
    epoch: u64,
    launcher: Launcher,
    leader: Leader,
    health: Option<NodeHealth>,
    containers: BTreeMap<ContainerId, Container>,
    /// Ends that no leader has acknowledged.
    ends: BTreeMap<ContainerId, Exit>,
    apps: BTreeMap<AppId, App>,
    /// The open `Drive` streams.
    streams: BTreeMap<StreamId, AppId>,
    /// Apps whose masters have news waiting for the next flush.
    with_news: BTreeSet<AppId>,
    /// When to look at a container again. A timer that has lost its purpose does no harm.
    timers: BTreeSet<(Duration, ContainerId)>,
    tally: census::Tally,
    effects: VecDeque<Effect>,
}

impl Node {
    /// `logged` are the apps that have logs here and are not known to have ended.
    pub fn new(profile: Profile, logged: impl IntoIterator<Item = AppId>) -> Self {
        Self {
            profile,
            uptime: Duration::ZERO,
            epoch: 0,
            launcher: Launcher::Awaited(Vec::new()),
            leader: Leader::Absent,
            health: None,
            containers: BTreeMap::new(),
            ends: BTreeMap::new(),
            apps: logged.into_iter().map(|app| (app, App::hosted())).collect(),
            streams: BTreeMap::new(),
            with_news: BTreeSet::new(),
            timers: BTreeSet::new(),
            tally: census::Tally::default(),
            effects: VecDeque::new(),
        }
    }

    pub fn handle(&mut self, now: Now, event: Event) {
        self.uptime = now.uptime;
        match event {
            Event::Launcher(event) => self.hear_launcher(event),
            Event::LauncherLost => self.lose_launcher(),
            Event::LeaderDialed { secret } => self.meet_leader(secret),
            Event::LeaderOrders(orders) => self.obey_leader(orders),
            Event::LeaderLost => self.leader = Leader::Absent,
            Event::Health(health) => self.note_health(health),
            Event::MasterConnected { stream, app, attempt } => {
                self.meet_master(stream, app, attempt);
            }
            Event::MasterOrders(stream, orders) => self.obey_master(stream, orders),
            Event::MasterLost(stream) => self.lose_master(stream),
            Event::Errand { stream, errand } => self.run_errand(stream, errand),
            Event::Prepared(container, prepared) => self.launch(container, prepared),
            Event::Consumed { follower, app, cursors } => self.consume(follower, app, &cursors),
            Event::FollowerLost { follower, app } => self.lose_follower(follower, app),
        }
    }

    /// Acts on the deadlines that have passed, and turns all that has gathered for each peer into
    /// one message. Call it after each batch of events, and at [`Self::deadline`].
    pub fn flush(&mut self, now: Now) {
        self.uptime = now.uptime;
        while let Some(&(_, container)) = self.timers.first().filter(|(at, _)| *at <= now.uptime) {
            self.timers.pop_first();
            self.stop_if_reclaimed(container);
            self.review_hold(container);
        }
        self.flush_news();
        self.flush_report();
    }

    pub fn next_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    /// The [`Now::uptime`] at which to flush, even if nothing happens.
    pub fn deadline(&self) -> Option<Duration> {
        self.timers.first().map(|&(at, _)| at).into_iter().chain(self.leader.deadline()).min()
    }

    /// Whether the launcher has said what it holds.
    pub fn is_ready(&self) -> bool {
        matches!(self.launcher, Launcher::Ready(_))
    }

    /// Whether nothing is kept of any container or app.
    pub fn is_empty(&self) -> bool {
        self.containers.is_empty() && self.ends.is_empty() && self.apps.is_empty()
    }

    fn order(&mut self, order: Order) {
        self.effects.push_back(Effect::Launcher(order));
    }
}
