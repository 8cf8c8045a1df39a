//! What a client off the cluster remembers of ResourceManagers that its config does not name.
//!
//! It is only a hint, as each must still show the cluster's certificate. So a file that cannot be
//! read or written is no error.

use std::{env, fs, path::PathBuf};

#[derive(Clone)]
pub(crate) struct Memory(PathBuf);

impl Memory {
    /// That of the cluster with this CA.
    pub fn of(ca: &str) -> Option<Self> {
        let name = format!("resourcemanagers-{:.16}", clew_net::sha256(ca.as_bytes()));
        Some(Self(env::home_dir()?.join(".cache/clew").join(name)))
    }

    pub fn recall(&self) -> Vec<String> {
        clew_config::read(&self.0).unwrap_or_default().lines().map(str::to_owned).collect()
    }

    pub fn keep(&self, addresses: &[String]) {
        self.0.parent().map(fs::create_dir_all);
        clew_net::write_private(&self.0, addresses.join("\n").as_bytes()).ok();
    }
}
