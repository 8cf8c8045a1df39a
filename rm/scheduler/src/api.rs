//! What the ResourceManager tells a scheduler, and what a scheduler may propose.

use std::{collections::BTreeMap, fmt, time::Duration};

use clew_proto::{
    AppId, Now,
    v1::{Ask, QueueStatus, Resources},
};

use crate::{AppKey, AskKey, ContainerKey, NodeKey, QueueConfig};

/// Decides who gets which resources. It only proposes: the ResourceManager's core checks each
/// proposal against its own books, so no scheduler can overbook a node.
///
/// The core reports every change, then calls [`propose`](Self::propose) until it returns `None`,
/// and does so again at [`next_wake`](Self::next_wake). Reporting is cheap, and several changes may
/// share one round of proposals.
///
/// The core chooses the keys. They index arrays, so it must keep them dense, as an
/// [`Arena`](crate::Arena) does. Passing a key that was never added, or was removed, is a bug and
/// may panic. A scheduler reads no clock and no random source: the same calls get the same answers.
pub trait Scheduler {
    /// The policy, as `clew cluster status` shows it.
    fn name(&self) -> &str;

    /// Adds a node, or replaces the description of a known one. Its containers stay, even if they
    /// no longer fit. A new node is open.
    fn set_node(&mut self, node: NodeKey, spec: NodeSpec<'_>);
    /// Closes a node to new work, or with `None` opens it.
    fn set_node_closed(&mut self, node: NodeKey, closed: Option<Closed>);
    /// Forgets a node. Its containers must have been freed.
    fn remove_node(&mut self, node: NodeKey);

    /// Chooses the queue of a submission and returns its full path, or says why there is none. It
    /// checks the ACLs and the queue's limits, and each ask as [`check_ask`](Self::check_ask) does.
    fn admit(&self, request: &Admission<'_>) -> Result<String, Refusal>;
    /// Whether the queue's admin ACL, or one above it, lets `who` kill, move and re-prioritise the
    /// apps of others. Always true for an admin of the cluster.
    fn may_administer(&self, who: Identity<'_>, queue: &str) -> bool;
    /// Adds an app that was admitted, now or by an earlier leader. It fails only if the queue is
    /// gone or is no longer a leaf.
    fn add_app(&mut self, app: AppKey, spec: AppSpec<'_>) -> Result<(), Refusal>;
    /// Whether `who` may move the app to `queue`, and if so that queue's full path. Whether `who`
    /// may touch the app at all is for the caller to check.
    fn check_move(&self, app: AppKey, who: Identity<'_>, queue: &str) -> Result<String, Refusal>;
    /// Moves an app with its asks and containers. It fails as `add_app` does.
    fn move_app(&mut self, app: AppKey, queue: &str) -> Result<(), Refusal>;
    fn set_priority(&mut self, app: AppKey, priority: i32);
    /// Forgets an app and its asks. Containers that it still has count against no queue from now
    /// on, are taken to be stopping, and hold their room until they are freed.
    fn remove_app(&mut self, app: AppKey);

    /// Refuses an ask that is malformed or can never be met: it is over a limit of the app's queue,
    /// or no known node, open or closed, could hold it even when empty. While there is no node at
    /// all, only the queue is checked. `total` matters for a gang alone.
    fn check_ask(&self, app: AppKey, ask: &Ask) -> Result<(), Refusal>;
    /// Adds an ask. It need not have been checked: one that cannot be met just waits.
    fn add_ask(&mut self, now: Now, ask: AskKey, spec: AskSpec<'_>);
    /// Sets how many containers the ask still waits for. An ask at 0 costs nothing but its memory.
    fn set_outstanding(&mut self, now: Now, ask: AskKey, outstanding: u64);
    /// Replaces [`Ask::avoid`].
    fn set_avoid(&mut self, now: Now, ask: AskKey, nodes: &[String]);
    /// Forgets an ask. The containers that it was granted stay.
    fn remove_ask(&mut self, ask: AskKey);

    /// Commits one container of the latest proposal, and lowers the ask's outstanding count by one.
    fn granted(&mut self, now: Now, container: ContainerKey, ask: AskKey, node: NodeKey);
    /// Adds a container that a node was found to hold. It is accepted whether it fits or not.
    fn adopted(&mut self, now: Now, container: ContainerKey, spec: Adoption<'_>);
    /// The core has told the container to stop, so its room is coming and it is no use as a victim.
    /// Saying so twice, or of a container that the scheduler asked for, is harmless.
    fn stopping(&mut self, container: ContainerKey);
    /// The container has ended and its room is free.
    fn freed(&mut self, container: ContainerKey);

    /// The next thing to do. The core answers a placement with [`granted`](Self::granted) before
    /// any other call. If its check fails, it grants nothing and ends the round, since the same
    /// placement may be proposed again. Every other proposal is made once and taken as carried out.
    fn propose(&mut self, now: Now) -> Option<Proposal>;
    /// When, on [`Now::uptime`], `propose` may have something new although nothing has changed.
    /// Meaningful once `propose` has returned `None`. An idle cluster never needs waking.
    fn next_wake(&self) -> Option<Duration>;

    /// Why the ask waits, for `Waiting.reasons`. It may look at every node, so it is for status
    /// calls and not for every change.
    fn explain(&self, now: Now, ask: AskKey) -> Vec<String>;
    /// Every queue, each before its children.
    fn queues(&self) -> Vec<QueueStatus>;
    /// One queue, named in any way that a submission may name it.
    fn queue(&self, name: &str) -> Result<QueueStatus, Refusal>;

    /// Whether [`reconfigure`](Self::reconfigure) would succeed now.
    fn check_config(&self, config: &QueueConfig) -> Result<(), Refusal>;
    /// Replaces the queues and the policy. On error nothing changes. A queue that has apps must
    /// remain, and remain a leaf.
    fn reconfigure(&mut self, now: Now, config: &QueueConfig) -> Result<(), Refusal>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Proposal {
    /// Grant one container.
    Place { ask: AskKey, node: NodeKey },
    /// Grant one container on each of `nodes`, which may repeat, or none at all.
    PlaceGang { ask: AskKey, nodes: Vec<NodeKey> },
    /// Take the grant back once its running task has ended (`Stop.after_task`). No work is lost.
    /// Never proposed for a master. A notice and a kill may still follow.
    Reclaim { container: ContainerKey },
    /// Tell the container's master that it will be killed after `grace`. The scheduler keeps the
    /// time, and follows with `Withdraw` or `Kill` unless the container ends first.
    Notice { container: ContainerKey, grace: Duration },
    /// The container that was given notice may stay.
    Withdraw { container: ContainerKey },
    /// Stop the container now, as preempted. It may be a master. `reason` is for `Exit.detail`.
    Kill { container: ContainerKey, reason: String },
}

#[derive(Clone, Copy, Debug)]
pub struct NodeSpec<'a> {
    pub name: &'a str,
    pub rack: &'a str,
    pub labels: &'a BTreeMap<String, String>,
    pub capacity: &'a Resources,
}

/// Why a node takes no new work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Closed {
    Draining,
    Unhealthy,
    Disconnected,
}

impl fmt::Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Draining => "draining",
            Self::Unhealthy => "unhealthy",
            Self::Disconnected => "disconnected",
        })
    }
}

/// Who is calling, as their credential says.
#[derive(Clone, Copy, Debug)]
pub struct Identity<'a> {
    pub user: &'a str,
    /// The primary group first.
    pub groups: &'a [String],
    /// An admin of the cluster passes every ACL.
    pub admin: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Admission<'a> {
    pub who: Identity<'a>,
    /// Empty lets the placement rules choose.
    pub queue: &'a str,
    pub master: &'a Resources,
    /// `Submission.expected_asks`.
    pub expected: &'a [Ask],
}

#[derive(Clone, Copy, Debug)]
pub struct AppSpec<'a> {
    /// Orders apps by age, and names them in reasons.
    pub id: AppId,
    pub user: &'a str,
    /// The path that [`Scheduler::admit`] returned.
    pub queue: &'a str,
    /// Among the apps of one queue, the higher is served first.
    pub priority: i32,
    /// `Submission.expected_asks`. Masters are kept out of the room that these need.
    pub expected: &'a [Ask],
}

#[derive(Clone, Copy, Debug)]
pub struct AskSpec<'a> {
    pub app: AppKey,
    /// Its `id`, `total` and `burst_memory_mib` are the core's business, and are not read.
    pub ask: &'a Ask,
    /// The ask is for the app's master, which may have no CPU.
    pub master: bool,
    pub outstanding: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Adoption<'a> {
    /// `None` if the app is unknown or has ended: the container then only holds room.
    pub app: Option<AppKey>,
    pub node: NodeKey,
    pub resources: &'a Resources,
    pub master: bool,
}

/// Why a request cannot be met. The message has the numbers, and says what to do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub kind: RefusalKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalKind {
    /// The request is malformed.
    Invalid,
    /// The queue does not exist, or is not a leaf.
    NoSuchQueue,
    /// An ACL forbids it.
    Denied,
    /// The queue is closed, or holds all the apps that it may. A later try can succeed.
    Full,
    /// It is over a limit of the queue.
    OverLimit,
    /// None of the nodes known now could ever hold it. One that registers later might.
    NoNode,
    /// The new configuration has no place for apps that exist.
    InUse,
}

impl RefusalKind {
    pub fn because(self, message: impl Into<String>) -> Refusal {
        Refusal { kind: self, message: message.into() }
    }
}
