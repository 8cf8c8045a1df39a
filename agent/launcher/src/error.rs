//! The launcher's one error. No caller can do more with it than show it.

use std::{fmt::Display, path::Path};

use clew_proto::v1::Exit;

/// What failed, and why.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

pub type Result<T, E = Error> = std::result::Result<T, E>;

pub trait Context<T>: Sized {
    /// Says that we cannot do `what`, because of this error.
    fn cannot(self, what: impl Display) -> Result<T>;

    fn cannot_at(self, verb: &str, path: &Path) -> Result<T> {
        self.cannot(format_args!("{verb} {}", path.display()))
    }
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn cannot(self, what: impl Display) -> Result<T> {
        self.map_err(|cause| Error(format!("cannot {what}: {cause}")))
    }
}

/// A launch that our own error stops may work on another node.
impl From<Error> for Box<Exit> {
    fn from(error: Error) -> Self {
        Exit::launch_failed(Exit::NODE_AT_FAULT, error.0).into()
    }
}

/// For clean-up, where the next start's sweep is the only remedy.
pub fn warn_if_failed(result: Result<()>) {
    if let Err(error) = result {
        tracing::warn!("{error}");
    }
}
