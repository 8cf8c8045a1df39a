//! What goes into a session and what comes out.

use clew_proto::{
    ContainerId,
    v1::{ContainerNews, ContainerOrders, Exit, Grant, MasterNews, MasterReport, NodeAddress},
};

/// What a master is told. Every container gets one `ContainerEnded`, and before it every task gets
/// one `TaskEnded`, whatever happens to nodes and connections.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// Open the container or release it. An unused grant expires.
    Granted(ContainerId, Grant),
    /// A container of an earlier attempt, already open, with the tasks whose ends are still to be
    /// told: those that the checkpoint does not know of.
    Adopted {
        container: ContainerId,
        grant: Grant,
        tasks: Vec<u64>,
    },
    TaskEnded {
        container: ContainerId,
        task: u64,
        exit: Exit,
    },
    /// The container will soon be stopped, unless it is released first.
    Preempting(ContainerId),
    ContainerEnded(ContainerId, Exit),
    /// An ask can never be met, and is dropped.
    Refused {
        ask: u32,
        reason: String,
    },
}

/// What the network brings.
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "inputs are handled one at a time, never stored")]
pub enum Input {
    Leader(MasterNews),
    /// The stream to the leader has ended, or could not be opened.
    LeaderDown,
    Node(String, ContainerNews),
    /// Likewise for a node. It is the last input of that stream.
    NodeDown(String),
}

/// What the network is to carry.
#[derive(Clone, Debug)]
pub enum Message {
    /// Drop any stream to a ResourceManager, and open one at the leader with this report.
    Attend(MasterReport),
    Report(MasterReport),
    /// Open a stream to the node. Orders may follow at once.
    Connect(NodeAddress),
    Orders(String, ContainerOrders),
}
