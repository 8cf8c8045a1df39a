//! The privileged parent of every container.

pub mod layout;
mod settings;

pub use settings::{Config, Enforcement, Settings};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// What this host lets this process enforce.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Survey {
    /// `Cgroup` or `Monitor`; `None` if the launcher would refuse to start.
    pub mode: Option<Enforcement>,
    /// How processes would be tracked, or why the launcher would refuse.
    pub detail: String,
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct Finding {
    pub what: String,
    pub ok: bool,
    pub detail: String,
    /// Empty if `ok`.
    pub fix: String,
}

/// Serves the node's directory until SIGTERM or SIGINT.
pub fn run(_config: Config) -> Result<(), Error> {
    Err(Error("this build cannot launch containers".into()))
}

pub fn survey(_settings: &Settings) -> Survey {
    Survey { mode: None, detail: "this build cannot launch containers".into(), findings: Vec::new() }
}
