//! What goes into the core and what comes out.

use std::sync::Arc;

use clew_net::MasterCaller;
use clew_proto::{
    AppId,
    v1::{AppStatus, Drain, MasterReport, NodeReport, NodeStatus, QueueList, Submission},
};
use clew_scheduler::Identity;
use tonic::Status;

use super::{News, Orders};
use crate::records::Change;

/// Chosen by the core's owner, and never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId(pub u64);

/// Chosen by the core's owner, and never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId(pub u64);

#[derive(Clone, Debug)]
pub enum Event {
    /// Gets exactly one [`Effect::Reply`]. Calls that only read are methods of the core.
    Call {
        call: CallId,
        caller: Caller,
        request: Request,
    },
    Opened {
        stream: StreamId,
        peer: Peer,
    },
    /// A report on a stream that is closed is ignored.
    NodeReport {
        stream: StreamId,
        report: Box<NodeReport>,
    },
    MasterReport {
        stream: StreamId,
        report: Box<MasterReport>,
    },
    Closed(StreamId),
    /// Answers [`Effect::Commit`]. After an error any number of its changes, from the first on,
    /// may be durable.
    Committed(Result<(), String>),
    /// The history answers for these finished apps from now on.
    Moved(Vec<AppId>),
}

#[derive(Clone, Debug)]
pub enum Effect {
    Reply {
        call: CallId,
        result: Result<Reply, Status>,
    },
    ToNode {
        stream: StreamId,
        orders: Orders,
    },
    ToMaster {
        stream: StreamId,
        news: Box<News>,
    },
    /// Replaces any status that the watcher has not read yet.
    ToWatcher {
        stream: StreamId,
        status: Arc<AppStatus>,
    },
    /// Ends the stream, after what was sent on it.
    Close {
        stream: StreamId,
        error: Option<Status>,
    },
    /// Make these durable, in order. The next comes only after [`Event::Committed`].
    Commit(Vec<Change>),
    /// For the daemon's log.
    Log(String),
    /// A node has seen this later epoch, so the core must be dropped.
    Replaced {
        epoch: u64,
    },
}

/// Who is at the other end of a stream, by their credential.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Peer {
    Node(String),
    Master(MasterCaller),
    Watcher(AppId),
}

/// A user, by their token.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Caller {
    pub name: String,
    /// The primary group first.
    pub groups: Vec<String>,
    pub admin: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    Submit(Box<Submission>),
    Reserve,
    Kill(AppId),
    Move {
        app: AppId,
        queue: String,
    },
    SetPriority {
        app: AppId,
        priority: i32,
    },
    Drain(Drain),
    Resume(String),
    ReloadQueues(String),
    /// Is answered once the store has shown that this leader still leads. One that has been
    /// replaced does not know the latest apps, so make this call before saying that there is none.
    Confirm,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Accepted(AppId),
    App(Box<AppStatus>),
    Node(Box<NodeStatus>),
    Queues(QueueList),
    Confirmed,
}

impl Caller {
    pub(super) fn identity(&self) -> Identity<'_> {
        Identity { user: &self.name, groups: &self.groups, admin: self.admin }
    }
}
