//! Where a client finds its cluster, and who it is there.

use std::{env, path::PathBuf};

use serde::{Deserialize, Serialize};

use crate::Error;

/// What `clew init` and `clew join` write for all of a host's users.
pub const HOST_CONFIG: &str = "/etc/clew/client.toml";

/// The content of `client.toml`.
#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct ClientConfig {
    /// host:port of each.
    pub resourcemanagers: Vec<String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub token: String,
    /// Without a token, the socket of the agent that vouches for this host's users.
    pub agent: Option<PathBuf>,
    /// The cluster's CA certificate, in PEM.
    pub ca: String,
}

impl ClientConfig {
    /// Reads the file that `CLEW_CONFIG` names, or else `~/.config/clew/client.toml`, or else the
    /// host's.
    pub fn find() -> Result<Self, Error> {
        let named = env::var_os("CLEW_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from);
        let own = env::home_dir().map(|home| home.join(".config/clew/client.toml"));
        let usual = || own.into_iter().chain([HOST_CONFIG.into()]).find(|path| path.exists());
        Ok(clew_config::load(&named.or_else(usual).ok_or(Error::NoCluster)?)?)
    }
}
