//! What goes into the core, and what comes out.

use clew_proto::{
    AppId, ContainerId,
    v1::{
        Account, ContainerNews, ContainerOrders, Exit, File, Link, LogCursor, NodeHealth,
        NodeOrders, NodeReport, launcher_event, launcher_order,
    },
};
use tonic::Code;

/// Names one call of `Drive` or `ReadLogs`. The shell never uses a number twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StreamId(pub u64);

/// All that it takes to find a container's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub app: AppId,
    pub container: ContainerId,
    pub master: bool,
}

/// Orders of an attempt's master, answered with the grants that were refused and then the state of
/// those of the containers `about` that the node has.
#[derive(Clone, Debug, PartialEq)]
pub struct Errand {
    pub app: AppId,
    pub attempt: u32,
    pub orders: ContainerOrders,
    pub about: Vec<ContainerId>,
}

/// What a launch needs from the node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prepared {
    pub account: Account,
    pub links: Vec<Link>,
}

#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "the large ones are the frequent ones")]
pub enum Event {
    Launcher(launcher_event::Event),
    /// The connection broke. Whether the launcher died shows in what the next one holds.
    LauncherLost,

    /// A new `Join` stream is open, in place of any other. `secret` is random, and new each time.
    LeaderDialed {
        secret: [u8; 32],
    },
    LeaderOrders(NodeOrders),
    LeaderLost,
    Health(NodeHealth),

    /// `Drive` was called with the token of this attempt.
    MasterConnected {
        stream: StreamId,
        app: AppId,
        attempt: u32,
    },
    MasterOrders(StreamId, ContainerOrders),
    MasterLost(StreamId),
    /// An auxiliary service speaks for a master that keeps no stream. It gets one [`Effect::News`]
    /// or [`Effect::Dismiss`].
    Errand {
        stream: StreamId,
        errand: Errand,
    },

    /// Answers [`Effect::Prepare`].
    Prepared(ContainerId, Result<Prepared, Exit>),

    /// A follower of all the tasks' logs, who may read them, acknowledges what it has consumed.
    Consumed {
        follower: StreamId,
        app: AppId,
        cursors: Vec<LogCursor>,
    },
    FollowerLost {
        follower: StreamId,
        app: AppId,
    },
}

#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "the large ones are the frequent ones")]
pub enum Effect {
    Launcher(launcher_order::Order),

    /// For the `Join` stream that was open when the effect was made.
    Report(NodeReport),
    /// A leader has welcomed the node.
    Joined {
        epoch: u64,
    },
    /// Close the `Join` stream, for this reason, and dial again.
    HangUp(String),

    News(StreamId, ContainerNews),
    /// End a `Drive` stream with this status.
    Dismiss {
        stream: StreamId,
        code: Code,
        reason: String,
    },

    /// The container exists, so its log may grow and the targets of `links` are in use.
    Opened {
        identity: Identity,
        user: String,
        links: Vec<Link>,
    },
    /// Look the user up and fetch the files, which are in use from now on.
    Prepare {
        container: ContainerId,
        user: String,
        files: Vec<File>,
    },
    /// The container has ended: its log is whole, and it needs no files.
    Closed(Identity),
    LogGrew(Identity),
    /// A segment of the log is about to be dropped.
    LogCut(Identity),
    /// The app has ended and has no container left, so its logs may age out.
    Retire(AppId),
}
