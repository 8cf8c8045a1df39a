//! What can go wrong for a client or a master.

use std::{io, path::PathBuf};

use clew_proto::limits::Invalid;
use tonic::Status;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Trying again later may work.
    #[error("cannot reach the cluster: {0}")]
    Unreachable(String),
    /// The cluster said no, and would again.
    #[error("{}", .0.message())]
    Refused(Status),
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("cannot read {}", .0.display())]
    File(PathBuf, #[source] io::Error),
    #[error(transparent)]
    Config(#[from] clew_config::FileError),
    #[error("no cluster is configured")]
    NoCluster,
    #[error("{0} is not set; a master must be started by clew")]
    NotAMaster(&'static str),
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        if clew_net::is_transient(&status) {
            Self::Unreachable(clew_net::describe(&status))
        } else {
            Self::Refused(status)
        }
    }
}
