//! The NodeManager: it joins the ResourceManager, serves masters and readers of logs, and drives
//! the launcher, which is the parent of every container.
//!
//! [`node`] decides and `shell` acts. `files`, `logs` and `health` do the work on disk.

mod accounts;
mod config;
mod files;
mod health;
mod logs;
pub mod node;
mod shell;

use std::{io, path::PathBuf, process::ExitStatus};

pub use config::{
    CacheSettings, Config, HadoopSettings, HealthSettings, LogSettings, machine_capacity,
};
pub use files::{FETCH_SUBCOMMAND, remove_tree, unpack_some};
pub use shell::{Inside, run};

/// Why a NodeManager could not start, or could not go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the node's config is not valid")]
    Config(#[from] clew_proto::limits::Invalid),
    #[error(transparent)]
    Credentials(#[from] clew_net::CredentialError),
    #[error("cannot use the node's directory, {}", .0.display())]
    Dir(PathBuf, #[source] io::Error),
    #[error("cannot listen on {0}")]
    Listen(std::net::SocketAddr, #[source] io::Error),
    #[error("cannot listen on {}", .0.display())]
    Socket(PathBuf, #[source] io::Error),
    #[error("cannot find {0}")]
    Host(&'static str, #[source] io::Error),
    #[error("cannot start the launcher")]
    Launcher(#[source] io::Error),
    #[error("the launcher ended before it answered ({0}); its own message says why")]
    LauncherEnded(ExitStatus),
    #[error("the ResourceManager refused the node: {0}")]
    Refused(String),
    #[error("cannot serve masters and clients")]
    Serve(#[from] tonic::transport::Error),
}

/// Runs work that may block, off the event loop.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop the caller.
        Err(_) => std::future::pending().await,
    }
}
