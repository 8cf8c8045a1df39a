//! What a user's shell knows about reaching remote stores, as a value that can travel with a job.

use std::{collections::BTreeMap, env, io, path::Path};

use hadoop_native::config::Configuration;

use crate::Scheme;

const S3_VARIABLES: [&str; 6] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_DEFAULT_REGION",
    "AWS_REGION",
    "AWS_ENDPOINT_URL",
];
/// By how they start. None of them can make a process use a file or a credential of its own.
const HDFS_KEYS: [&str; 8] = [
    "fs.defaultFS",
    "dfs.nameservices",
    "dfs.ha.namenodes.",
    "dfs.namenode.rpc-address.",
    "dfs.client.failover.",
    "dfs.client.use.datanode.hostname",
    "dfs.blocksize",
    "dfs.replication",
];

#[derive(Clone, Default)]
pub struct Access {
    /// S3's variables, and HDFS's config keys. They may hold secrets.
    pub settings: BTreeMap<String, String>,
    /// Whom to be in HDFS, if not this process's user.
    pub user: Option<String>,
}

impl Access {
    /// From the environment and `HADOOP_CONF_DIR`, and only what these kinds of store need.
    pub fn from_env(schemes: &[Scheme]) -> io::Result<Self> {
        let mut settings = BTreeMap::new();
        if schemes.contains(&Scheme::S3) {
            settings.extend(
                S3_VARIABLES.iter().filter_map(|&it| Some((it.into(), env::var(it).ok()?))),
            );
        }
        if schemes.contains(&Scheme::Hdfs) {
            settings.extend(Self::from_hadoop_conf(None)?.settings);
        }
        Ok(Self { settings, user: None })
    }

    /// For HDFS, from a config folder, or else the one that the environment names.
    pub fn from_hadoop_conf(dir: Option<&Path>) -> io::Result<Self> {
        let dir = dir.map(|dir| dir.display().to_string());
        let config = Configuration::new(dir, None).map_err(io::Error::other)?;
        if config.security_enabled() {
            return Err(io::Error::other("HDFS with Kerberos is not supported"));
        }
        let known = config.iter().filter(|(key, _)| is_hdfs_key(key));
        let settings = known.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
        Ok(Self { settings, user: None })
    }

    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.settings.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub(crate) fn hdfs(&self) -> impl Iterator<Item = (String, String)> {
        self.settings.clone().into_iter().filter(|(key, _)| is_hdfs_key(key))
    }
}

/// Whether a setting of Hadoop's has any effect here.
pub fn is_hdfs_key(key: &str) -> bool {
    HDFS_KEYS.iter().any(|start| key.starts_with(start))
}
