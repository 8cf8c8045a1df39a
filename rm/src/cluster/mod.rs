//! The ResourceManager's core: one leader's knowledge of the cluster, as a state machine.
//!
//! A turn is any number of calls to [`Cluster::handle`], then one to [`Cluster::settle`], which
//! schedules, starts a commit and batches what each peer is told. The owner carries out the
//! effects, and takes another turn at [`Cluster::next_deadline`] if nothing happens before.
//!
//! `app`, `node` and `container` hold the data. The other modules each add one subject's
//! transitions to [`Cluster`]. To follow an app through them:
//!
//! 1. `submit` admits it, and `placement` takes the scheduler's proposal for its master.
//! 2. `journal` stores both. `attempts` then has the master started, and again whenever it fails.
//! 3. `masters` hears what it asks for, and `nodes` hears of the starts and ends of its containers.
//! 4. `submit` decides its outcome, and `moving` hands it to the history.
//!
//! A new leader begins in `recovery`.

mod admin;
mod amounts;
mod app;
mod attempts;
mod check;
mod container;
mod deadlines;
mod events;
mod journal;
mod masters;
mod moving;
mod node;
mod nodes;
mod outgoing;
mod past;
mod placement;
mod recovery;
mod reservations;
mod status;
mod submit;
#[cfg(test)]
mod tests;
mod totals;
mod upkeep;
mod watch;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    time::Duration,
};

use clew_proto::{AppId, ContainerId, Now, v1::NodeOrders};
use clew_scheduler::{AppKey, Arena, AskKey, NodeKey, Proposal, Scheduler};
use rustc_hash::FxHashMap;
use tonic::Status;

use self::{
    amounts::Shapes,
    app::{App, Want},
    container::Containers,
    deadlines::{Deadlines, Timer},
    journal::{Dirty, Journal, Then},
    node::Node,
    recovery::Recovery,
    reservations::Reservations,
    watch::Watches,
};
pub use self::{
    events::{CallId, Caller, Effect, Event, Peer, Reply, Request, StreamId},
    moving::Finished,
    outgoing::{News, Orders},
};
use crate::{
    Limits, Timeouts,
    records::{ClusterRecord, MovedRecord},
};

/// Turns are at most a heartbeat apart. A gap of this many means that the leader itself stood
/// still, and has yet to read what its peers sent meanwhile.
const PAUSE_HEARTBEATS: u32 = 3;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// This leader's address and the name of its store, for `ClusterStatus`.
    pub address: String,
    pub store: String,
    pub timeouts: Timeouts,
    pub limits: Limits,
}

/// Hash maps with the standard hasher, whose keys users choose, are never iterated. The others are
/// in the same order in every run.
pub struct Cluster {
    settings: Settings,
    scheduler: Box<dyn Scheduler + Send>,
    epoch: u64,
    leader_since_ms: u64,
    now: Now,
    /// Nobody's silence counts from before this.
    awake_since: Duration,

    apps: FxHashMap<AppId, Box<App>>,
    /// The keys of `apps`, in order, for listings.
    app_ids: BTreeSet<AppId>,
    last_app: AppId,
    reservations: Reservations,
    /// Those that the scheduler knows.
    live_apps: Arena<AppKey, AppId>,
    /// How many of those each user has.
    live_apps_of: HashMap<String, usize>,
    /// Those whose outcome is durable, oldest first.
    ended_apps: VecDeque<AppId>,
    /// How many finished apps were forgotten for want of room.
    dropped_apps: u64,
    /// The latest that went to the history, and the order in which they did.
    moved: FxHashMap<AppId, MovedRecord>,
    moved_order: VecDeque<AppId>,
    /// Those in `apps` and in `moved`, by user and `Submission.key`.
    submitted: HashMap<(String, Vec<u8>), AppId>,
    wants: Arena<AskKey, Want>,
    /// The text of the latest reload.
    queue_file: Option<String>,

    nodes: Arena<NodeKey, Node>,
    node_names: BTreeMap<String, NodeKey>,
    /// The capacities of the nodes that are not lost, and of those that are.
    shapes: Shapes,
    lost_shapes: Shapes,
    /// How many nodes take new work.
    open_nodes: usize,
    /// Those that are closed for a time because launches keep failing there.
    avoided_nodes: BTreeSet<NodeKey>,

    containers: Containers,
    last_container: ContainerId,
    /// How many ended containers all apps keep.
    ended_containers: usize,
    /// The latest proposal that the ledger refused.
    unsound: Option<Proposal>,
    totals: totals::Totals,

    streams: FxHashMap<StreamId, Stream>,
    recovery: Recovery,
    journal: Journal,
    deadlines: Deadlines,
    watches: Watches,
    /// What this turn has for nodes, and the apps whose masters have news.
    orders: BTreeMap<StreamId, NodeOrders>,
    with_news: BTreeSet<AppId>,
    effects: VecDeque<Effect>,
}

enum Stream {
    /// A node or a master that has not sent its first report.
    Unregistered(Peer),
    Node(NodeKey),
    Master(AppId),
    Watcher(AppId),
}

impl Cluster {
    fn empty(
        now: Now,
        settings: Settings,
        scheduler: Box<dyn Scheduler + Send>,
        record: ClusterRecord,
    ) -> Self {
        Self {
            settings,
            scheduler,
            epoch: record.epoch,
            leader_since_ms: now.unix_ms,
            now,
            awake_since: now.uptime,
            apps: FxHashMap::default(),
            app_ids: BTreeSet::new(),
            last_app: AppId(record.last_app),
            reservations: Reservations::default(),
            live_apps: Arena::default(),
            live_apps_of: HashMap::new(),
            ended_apps: VecDeque::new(),
            dropped_apps: 0,
            moved: FxHashMap::default(),
            moved_order: VecDeque::new(),
            submitted: HashMap::new(),
            wants: Arena::default(),
            queue_file: None,
            nodes: Arena::default(),
            node_names: BTreeMap::new(),
            shapes: Shapes::default(),
            lost_shapes: Shapes::default(),
            open_nodes: 0,
            avoided_nodes: BTreeSet::new(),
            containers: Containers::default(),
            last_container: ContainerId::new(record.epoch, 0),
            ended_containers: 0,
            unsound: None,
            totals: totals::Totals::default(),
            streams: FxHashMap::default(),
            recovery: Recovery::default(),
            journal: Journal::default(),
            deadlines: Deadlines::default(),
            watches: Watches::default(),
            orders: BTreeMap::new(),
            with_news: BTreeSet::new(),
            effects: VecDeque::new(),
        }
    }

    pub fn handle(&mut self, now: Now, event: Event) {
        self.advance(now);
        match event {
            Event::Call { call, caller, request } => {
                if let Err(refusal) = self.serve(call, &caller, request) {
                    self.reply(call, Err(refusal));
                }
            }
            Event::Opened { stream, peer } => {
                let opened = self.open(stream, peer);
                self.close_if_refused(stream, opened);
            }
            Event::NodeReport { stream, report } => {
                let heard = self.hear_node(stream, *report);
                self.close_if_refused(stream, heard);
            }
            Event::MasterReport { stream, report } => {
                let heard = self.hear_master(stream, *report);
                self.close_if_refused(stream, heard);
            }
            Event::Closed(stream) => self.forget_stream(stream),
            Event::Committed(result) => self.committed(result),
            Event::Moved(apps) => self.moved(apps),
        }
    }

    /// Ends a turn.
    pub fn settle(&mut self, now: Now) {
        self.advance(now);
        while let Some(timer) = self.deadlines.pop_due(now.uptime) {
            self.fire(timer);
        }
        self.expire_grants();
        // Placing comes before storing, so that a submission and its first attempt share a commit.
        self.schedule();
        self.start_commit();
        self.send_orders();
        self.send_news();
        self.send_statuses();
    }

    pub fn next_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    /// When, on [`Now::uptime`], the next turn is due at the latest.
    pub fn next_deadline(&self) -> Duration {
        let pulse = self.now.uptime + self.settings.timeouts.heartbeat;
        self.deadlines.next().map_or(pulse, |next| next.min(pulse))
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Whether a stream from `peer` would be accepted.
    pub fn check_peer(&self, peer: &Peer) -> Result<(), Status> {
        match peer {
            Peer::Node(_) => Ok(()),
            Peer::Master(caller) => self.check_master(caller),
            Peer::Watcher(app) => self.visible_app(*app).map(drop),
        }
    }

    fn advance(&mut self, now: Now) {
        let gap = now.uptime.saturating_sub(self.now.uptime);
        if gap > PAUSE_HEARTBEATS * self.settings.timeouts.heartbeat {
            self.awake_since = now.uptime;
        }
        self.now = now;
    }

    /// When a peer that was last heard at `heard` will have been silent for `limit`.
    fn silent_at(&self, heard: Duration, limit: Duration) -> Duration {
        heard.max(self.awake_since) + limit
    }

    fn serve(&mut self, call: CallId, caller: &Caller, request: Request) -> Result<(), Status> {
        match request {
            Request::Submit(submission) => self.submit(call, caller, *submission),
            Request::Reserve => self.reserve(call, caller),
            Request::Kill(app) => self.kill(call, caller, app),
            Request::Move { app, queue } => self.move_app(call, caller, app, &queue),
            Request::SetPriority { app, priority } => {
                self.set_priority(call, caller, app, priority)
            }
            Request::Drain(drain) => self.drain(call, caller, &drain),
            Request::Resume(node) => self.resume(call, caller, &node),
            Request::ReloadQueues(text) => self.reload_queues(call, caller, text),
            Request::Confirm => {
                self.journal.store(Dirty::Cluster, Then::Confirm(call));
                Ok(())
            }
        }
    }

    fn fire(&mut self, timer: Timer) {
        match timer {
            Timer::NodeSilence(node) => self.check_node_silence(node),
            Timer::Drain(node) => self.advance_drain(node),
            Timer::Avoid(node) => self.stop_avoiding(node),
            Timer::Master(app) => self.check_on_master(app),
            Timer::Watch(app) => self.watches.hurry(app),
            // Every turn does these. The timer is there to cause one.
            Timer::Schedule | Timer::Commit => {}
        }
    }

    fn reply(&mut self, call: CallId, result: Result<Reply, Status>) {
        self.effects.push_back(Effect::Reply { call, result });
    }

    fn log(&mut self, text: String) {
        self.effects.push_back(Effect::Log(text));
    }

    fn open(&mut self, stream: StreamId, peer: Peer) -> Result<(), Status> {
        self.check_peer(&peer)?;
        let opened = match peer {
            Peer::Watcher(app) => {
                self.watches.add(app, stream);
                Stream::Watcher(app)
            }
            Peer::Node(_) | Peer::Master(_) => Stream::Unregistered(peer),
        };
        self.streams.insert(stream, opened);
        Ok(())
    }

    fn close_if_refused(&mut self, stream: StreamId, result: Result<(), Status>) {
        if let Err(refusal) = result {
            self.close(stream, Some(refusal));
        }
    }

    fn close(&mut self, stream: StreamId, error: Option<Status>) {
        self.forget_stream(stream);
        self.effects.push_back(Effect::Close { stream, error });
    }

    fn forget_stream(&mut self, stream: StreamId) {
        match self.streams.remove(&stream) {
            Some(Stream::Node(node)) => self.disconnect_node(node),
            Some(Stream::Master(app)) => self.end_session(app),
            Some(Stream::Watcher(app)) => self.watches.remove(app, stream),
            // Both ends may close a stream at once.
            Some(Stream::Unregistered(_)) | None => {}
        }
    }
}
