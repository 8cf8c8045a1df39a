//! The localizer: it brings staged files to the node, and keeps them for the next container.

mod arrival;
mod cache;
mod remote;
mod source;
mod store;
mod unpack;

pub(crate) use cache::Cache;
pub use remote::FETCH_SUBCOMMAND;
pub(crate) use source::Source;
pub use store::remove_tree;
pub use unpack::unpack_some;

use clew_proto::v1::Exit;

/// Why a file could not be had.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Fault {
    /// It would fail on any node.
    File(String),
    Node(String),
    /// HDFS or S3 did not give it, which it may yet to another node.
    Store(String),
}

impl Fault {
    fn exit(self, name: &str) -> Exit {
        let (code, why) = match self {
            Self::File(why) => (Exit::FILES_AT_FAULT, why),
            Self::Node(why) => (Exit::NODE_AT_FAULT, why),
            Self::Store(why) => (Exit::STORE_AT_FAULT, why),
        };
        Exit::launch_failed(code, format!("file {name:?}: {why}"))
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        Self::Node(format!("cannot write to the node's cache: {error}"))
    }
}
