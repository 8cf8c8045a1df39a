//! Where a client finds its cluster, and who it is there.

use std::{env, path::PathBuf};

use serde::{Deserialize, Serialize};

use crate::Error;

/// The content of `client.toml`.
#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct ClientConfig {
    /// host:port of each.
    pub resourcemanagers: Vec<String>,
    pub token: String,
    /// The cluster's CA certificate, in PEM.
    pub ca: String,
}

impl ClientConfig {
    /// Reads the file that `CLEW_CONFIG` names, or else `~/.config/clew/client.toml`.
    pub fn find() -> Result<Self, Error> {
        let named = env::var_os("CLEW_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from);
        let own = || {
            env::home_dir()
                .map(|home| home.join(".config/clew/client.toml"))
                .filter(|path| path.exists())
        };
        Ok(clew_config::load(&named.or_else(own).ok_or(Error::NoCluster)?)?)
    }
}
