//! The NodeManager.

mod config;

use std::ffi::OsString;

pub use config::{CacheSettings, Config, HealthSettings, LogSettings, machine_capacity};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// Serves the node until `stop`, which leaves the launcher and its containers running. `ready` is
/// called at the first welcome from a leader.
pub async fn run(
    _config: Config,
    _launcher_command: Vec<OsString>,
    _ready: impl FnOnce(),
    _stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    Err(Error("this build cannot run a NodeManager".into()))
}
