//! An app, its attempt and its master's session.

use std::{collections::BTreeMap, time::Duration};

use clew_proto::{
    AppId, ContainerId, Now, clip,
    v1::{AppEvent, Ask, Resources, Submission},
};
use clew_scheduler::{AppKey, AskKey, ContainerKey, NodeKey};
use rustc_hash::FxHashSet;

use super::{CallId, News, StreamId, check::TEXT_BYTES, past::Past};
use crate::records::{AppRecord, CheckpointRecord};

/// Older events are dropped.
const EVENTS: usize = 32;
/// The most that the scheduler is told an ask waits for, so that its sums cannot overflow.
pub const OUTSTANDING: u64 = 1 << 20;

pub struct App {
    /// Its `nodes` are filled in only when it is stored.
    pub record: AppRecord,
    /// Every node that has had one of its containers, and so may have its logs.
    pub nodes: FxHashSet<NodeKey>,
    pub containers: FxHashSet<ContainerKey>,
    pub allocated: Resources,
    pub past: Past,
    pub phase: Phase,
    pub session: Option<Box<Session>>,
    /// The store knows that the attempts up to this one are over.
    pub attempts_over: u32,
    /// `Submission.master_exit_ms`, from when the submission is dropped.
    pub master_exit: Duration,
}

pub enum Phase {
    Live(Box<Live>),
    /// The outcome is decided but not durable, so nobody has been told. `master` is the container
    /// of the master that gave the outcome, which is left to exit by itself.
    Ending {
        master: Option<ContainerId>,
    },
    Ended {
        master: Option<ContainerId>,
    },
    /// It cannot run, for this reason. Its records are kept for a leader that can run it.
    SetAside(String),
}

pub struct Live {
    pub key: AppKey,
    pub submission: Submission,
    /// Until the submission is durable, the calls that wait for it. Nobody else sees the app.
    pub submitters: Vec<CallId>,
    pub attempt: Attempt,
    pub checkpoint: Option<CheckpointRecord>,
    /// The serial of this attempt's latest durable checkpoint.
    pub checkpointed: Option<u64>,
}

#[derive(Clone, Copy)]
pub enum Attempt {
    Waiting {
        ask: AskKey,
    },
    /// The master is placed, and starts once that is durable.
    Storing {
        master: ContainerId,
    },
    /// The master has not registered with this leader.
    Starting {
        master: ContainerId,
        since: Duration,
    },
    Running {
        master: ContainerId,
        heard: Duration,
    },
}

/// A master's stream, and what holds only while it lasts.
pub struct Session {
    pub stream: StreamId,
    pub asks: BTreeMap<u32, AskKey>,
    /// Gathered during the turn.
    pub news: Option<Box<News>>,
    /// The news waits until every node has said what it holds.
    pub held_back: bool,
    /// Containers that the master holds and that no node has claimed yet; true if it has released
    /// the container since.
    pub unclaimed: BTreeMap<ContainerId, bool>,
}

/// An ask that the scheduler knows of.
pub struct Want {
    pub app: AppId,
    pub ask: Ask,
    pub granted: u64,
    pub master: bool,
}

impl App {
    pub fn new(record: AppRecord, phase: Phase) -> Box<Self> {
        Box::new(Self {
            attempts_over: record.attempt.saturating_sub(record.master.is_some().into()),
            record,
            nodes: FxHashSet::default(),
            containers: FxHashSet::default(),
            allocated: Resources::default(),
            past: Past::default(),
            phase,
            session: None,
            master_exit: Duration::ZERO,
        })
    }

    pub fn live(&self) -> Option<&Live> {
        if let Phase::Live(live) = &self.phase { Some(live) } else { None }
    }

    pub fn live_mut(&mut self) -> Option<&mut Live> {
        if let Phase::Live(live) = &mut self.phase { Some(live) } else { None }
    }

    /// Its submission is durable.
    pub fn accepted(&self) -> bool {
        self.live().is_none_or(|live| live.submitters.is_empty())
    }

    /// It has ended and holds nothing.
    pub fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Ended { .. }) && self.containers.is_empty()
    }

    /// The container of the master that may speak for the app.
    pub fn master(&self) -> Option<ContainerId> {
        match &self.phase {
            Phase::Live(live) => match live.attempt {
                Attempt::Waiting { .. } => None,
                Attempt::Storing { master }
                | Attempt::Starting { master, .. }
                | Attempt::Running { master, .. } => Some(master),
            },
            Phase::Ending { master } | Phase::Ended { master } => *master,
            Phase::SetAside(_) => None,
        }
    }

    pub fn has_started_master(&self) -> bool {
        let storing = |live: &Live| matches!(live.attempt, Attempt::Storing { .. });
        self.master().is_some() && !self.live().is_some_and(storing)
    }

    pub fn submission_key(&self) -> (String, Vec<u8>) {
        (self.record.user.clone(), self.record.key.clone())
    }

    /// Its master answers no longer.
    pub fn forget_contact(&mut self) {
        if let Some(progress) = &mut self.record.progress {
            (progress.contact, progress.web_url) = (None, String::new());
        }
    }

    /// Adds to its events.
    pub fn note(&mut self, now: Now, mut text: String, notable: bool) {
        clip(&mut text, TEXT_BYTES);
        let events = &mut self.record.events;
        let serial = events.last().map_or(1, |last| last.serial + 1);
        events.drain(..events.len().saturating_sub(EVENTS - 1));
        events.push(AppEvent { serial, time_ms: now.unix_ms, text, notable });
    }
}

impl Want {
    pub fn outstanding(&self) -> u64 {
        self.ask.total.saturating_sub(self.granted)
    }

    pub fn resources(&self) -> &Resources {
        self.ask.resources.as_ref().expect("asks are checked")
    }
}
