//! The ResourceManager.
//!
//! [`cluster`] is the core, which decides everything and touches nothing. [`records`] is what it
//! keeps in a [`store`]. Finished apps move on to the [`history`]. [`run`] puts them behind
//! sockets and clocks.

pub mod cluster;
mod config;
mod files;
pub mod history;
pub mod records;
pub mod search;
mod shell;
pub mod store;
mod trust;

use std::{
    fs::DirBuilder,
    io,
    net::SocketAddr,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard},
};

pub use config::{Config, EtcdConfig, HadoopConfig, Limits, Timeouts};
pub use shell::{Inside, STORE_MARK_FILE, check, run};
pub use store::{backup, restore};
pub use trust::{Access, Book, FOUNDING_FILE, WEB_SESSION, WebConfig, new_token, sign_token};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the config is not valid")]
    Config(#[from] clew_proto::limits::Invalid),
    #[error(transparent)]
    Credentials(#[from] clew_net::CredentialError),
    #[error(transparent)]
    File(#[from] clew_config::FileError),
    #[error("cannot read {}", .0.display())]
    Read(PathBuf, #[source] io::Error),
    #[error("cannot write {}", .0.display())]
    Write(PathBuf, #[source] io::Error),
    #[error("the queue file {} is not valid", .0.display())]
    Queues(PathBuf, #[source] clew_scheduler::ConfigError),
    #[error("cannot listen on {0}")]
    Listen(SocketAddr, #[source] io::Error),
    #[error("cannot serve")]
    Serve(#[from] tonic::transport::Error),
    #[error("cannot use the store")]
    Store(#[from] store::StoreError),
    #[error("cannot use history.location")]
    History(#[source] io::Error),
    #[error("cannot restore {}: {}", .0.display(), .1)]
    Restore(PathBuf, String),
}

fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}
