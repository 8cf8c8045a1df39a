//! Group commit. The core marks what has changed and what must wait for it; one commit at a time
//! carries the latest value of everything marked, so the backlog is never larger than the state.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use clew_proto::{AppId, ContainerId};
use clew_scheduler::NodeKey;
use tonic::Status;

use super::{CallId, Cluster, Effect, Reply, StreamId, app::App, deadlines::Timer};
use crate::records::{AppRecord, Change, ClusterRecord, Key, QueuesRecord};

const RETRY: Duration = Duration::from_millis(500);
/// Of the node names in an app's record. The rest are not stored.
const NODE_LIST_BYTES: usize = 512 << 10;

/// In the order of writing, as a commit may be cut short: an app never precedes its id, its queue
/// or its master's node, and a submission key is free before another app takes it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dirty {
    Cluster,
    Queues,
    ForgottenNode(String),
    Node(NodeKey),
    /// The submission key of an app that moved to the history long ago.
    ForgottenKey(AppId),
    App(AppId),
    Checkpoint(AppId),
    Reservation(AppId),
}

/// What happens once a change is durable.
#[derive(Clone, Copy)]
pub enum Then {
    Accept(AppId),
    Reserve(CallId, AppId),
    StartMaster(AppId, ContainerId),
    /// With the attempt's number, and the stream that its master had.
    EndAttempt(AppId, u32, Option<StreamId>),
    AnnounceEnd(AppId),
    Acknowledge(NodeKey, ContainerId),
    /// A node gets no work until the next leader would know to wait for it.
    UseNode(NodeKey),
    Drain(NodeKey),
    Answer(CallId, About),
    Confirm(CallId),
}

#[derive(Clone, Copy)]
pub enum About {
    App(AppId),
    Node(NodeKey),
    Queues,
}

#[derive(Default)]
pub struct Journal {
    next: Batch,
    in_flight: Option<Batch>,
    /// Why the last commit failed.
    pub trouble: Option<String>,
}

#[derive(Default)]
struct Batch {
    dirty: BTreeSet<Dirty>,
    waiting: Vec<Then>,
    /// The attempt and serial of each app's checkpoint, to be confirmed.
    checkpoints: BTreeMap<AppId, (u32, u64)>,
}

impl Journal {
    pub fn mark(&mut self, dirty: Dirty) {
        self.next.dirty.insert(dirty);
    }

    pub fn store(&mut self, dirty: Dirty, then: Then) {
        self.mark(dirty);
        self.next.waiting.push(then);
    }

    pub fn store_checkpoint(&mut self, app: AppId, attempt: u32, serial: u64) {
        self.mark(Dirty::Checkpoint(app));
        self.next.checkpoints.insert(app, (attempt, serial));
    }
}

impl Cluster {
    pub(super) fn start_commit(&mut self) {
        let idle = self.journal.in_flight.is_none() && !self.deadlines.is_set(Timer::Commit);
        if idle && !self.journal.next.dirty.is_empty() {
            let batch = mem::take(&mut self.journal.next);
            let changes = batch.dirty.iter().filter_map(|dirty| self.change(dirty)).collect();
            self.effects.push_back(Effect::Commit(changes));
            self.journal.in_flight = Some(batch);
        }
    }

    pub(super) fn committed(&mut self, result: Result<(), String>) {
        let batch = self.journal.in_flight.take().expect("a commit is answered once");
        self.journal.trouble = result.clone().err();
        if let Err(trouble) = result {
            return self.retry(batch, &trouble);
        }
        for (app, (attempt, serial)) in batch.checkpoints {
            self.confirm_checkpoint(app, attempt, serial);
        }
        batch.waiting.into_iter().for_each(|then| self.proceed(then));
    }

    fn proceed(&mut self, then: Then) {
        match then {
            Then::Accept(app) => self.accept(app),
            Then::Reserve(call, app) => self.reply(call, Ok(Reply::Accepted(app))),
            Then::StartMaster(app, master) => self.start_master(app, master),
            Then::EndAttempt(app, attempt, stream) => self.end_attempt(app, attempt, stream),
            Then::AnnounceEnd(app) => self.announce_end(app),
            Then::Acknowledge(node, container) => self.acknowledge(node, container),
            Then::UseNode(node) => self.use_node(node),
            Then::Drain(node) => self.begin_drain(node),
            Then::Answer(call, about) => {
                let reply = match about {
                    About::App(app) => self.app_status(app).map(|app| Reply::App(app.into())),
                    About::Node(node) => Ok(Reply::Node(self.describe_node(node, false).into())),
                    About::Queues => Ok(Reply::Queues(self.list_queues())),
                };
                self.reply(call, reply);
            }
            Then::Confirm(call) => self.reply(call, Ok(Reply::Confirmed)),
        }
    }

    /// Nobody waits for a store in trouble. Submissions are taken back, and everything else is
    /// tried until it is stored.
    fn retry(&mut self, failed: Batch, trouble: &str) {
        self.deadlines.set(Timer::Commit, self.now.uptime + RETRY);
        self.journal.next.dirty.extend(failed.dirty);
        for (app, older) in failed.checkpoints {
            self.journal.next.checkpoints.entry(app).or_insert(older);
        }
        let later = mem::take(&mut self.journal.next.waiting);
        for then in failed.waiting.into_iter().chain(later) {
            match then {
                Then::Accept(app) => self.take_back(app, trouble),
                Then::Answer(call, _) | Then::Reserve(call, _) => {
                    let message = format!(
                        "the store has not confirmed the change, which may still take effect: \
                         {trouble}"
                    );
                    self.reply(call, Err(Status::unavailable(message)));
                }
                Then::Confirm(call) => {
                    let message = format!(
                        "this ResourceManager knows of no such thing, but cannot be sure until the \
                         store works again: {trouble}"
                    );
                    self.reply(call, Err(Status::unavailable(message)));
                }
                _ => self.journal.next.waiting.push(then),
            }
        }
    }

    fn change(&self, dirty: &Dirty) -> Option<Change> {
        let write = match *dirty {
            Dirty::Cluster => {
                Key::Cluster.put(&ClusterRecord { epoch: self.epoch, last_app: self.last_app.0 })
            }
            Dirty::Queues => Key::Queues.put(&QueuesRecord { text: self.queue_file.clone()? }),
            Dirty::ForgottenNode(ref name) => Key::Node(name.clone()).delete(),
            Dirty::Node(node) => {
                Key::Node(self.nodes[node].name.clone()).put(&self.nodes[node].record)
            }
            Dirty::ForgottenKey(id) => Key::Moved(id).delete(),
            Dirty::App(id) => return Some(self.app_change(id)),
            Dirty::Reservation(id) => match self.reservations.get(id) {
                Some(record) => Key::Reservation(id).put(record),
                None => Key::Reservation(id).delete(),
            },
            Dirty::Checkpoint(id) => {
                Key::Checkpoint(id).put(self.apps.get(&id)?.live()?.checkpoint.as_ref()?)
            }
        };
        Some(vec![write])
    }

    fn app_change(&self, id: AppId) -> Change {
        let (key, submission, checkpoint) =
            (Key::App(id), Key::Submission(id), Key::Checkpoint(id));
        let Some(app) = self.apps.get(&id) else {
            return match self.moved.get(&id) {
                // Its other records went when its outcome was stored.
                Some(moved) => vec![key.delete(), Key::Moved(id).put(moved)],
                None => vec![key.delete(), submission.delete(), checkpoint.delete()],
            };
        };
        let record = key.put(&self.app_record(app));
        match app.live() {
            Some(live) if !app.accepted() => vec![record, submission.put(&live.submission)],
            None if app.record.outcome.is_some() => {
                vec![record, submission.delete(), checkpoint.delete()]
            }
            Some(_) | None => vec![record],
        }
    }

    fn app_record(&self, app: &App) -> AppRecord {
        let mut bytes = 0;
        let names = app.nodes.iter().map(|&node| &self.nodes[node].name).take_while(|name| {
            bytes += name.len() + 3;
            bytes <= NODE_LIST_BYTES
        });
        let allotted = Some(app.allotted(self.now));
        AppRecord { nodes: names.cloned().collect(), allotted, ..app.record.clone() }
    }
}
