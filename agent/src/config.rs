//! The NodeManager's config file.

use std::{collections::BTreeMap, io, net::SocketAddr, path::PathBuf, thread, time::Duration};

use clew_config::{CpuCount, Size};
use clew_proto::{
    limits::{Invalid, check_address, require},
    v1::Resources,
};
use serde::{Deserialize, Serialize};

/// A tenth of the machine's memory, but no more than this, is left to the system.
const LARGEST_RESERVE: Size = Size::gib(4);

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The name in the node's certificate.
    pub name: String,
    /// Holds work directories, logs and the cache. Every job's user must be able to reach it.
    pub dir: PathBuf,
    /// A directory for [`clew_net::Credentials`].
    pub credentials: PathBuf,
    pub listen: SocketAddr,
    /// The host:port that others dial. By default it is the address listened on, with the node's
    /// name as the host if that is a wildcard.
    pub advertise: Option<String>,
    /// Where Prometheus, or anyone else, can read `/metrics` in plain HTTP.
    pub metrics_listen: Option<SocketAddr>,
    /// Where the users of this host get their tokens. Without it, they get none.
    pub socket: Option<PathBuf>,
    /// The host:port of each. The node learns of those that join later.
    pub resourcemanagers: Vec<String>,
    #[serde(default = "default_rack")]
    pub rack: String,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// What containers may have in all; by default, that of [`machine_capacity`].
    pub memory: Option<Size>,
    pub cpus: Option<CpuCount>,
    /// Countable things, such as `gpu = 2`.
    #[serde(default)]
    pub resources: BTreeMap<String, u32>,
    /// System accounts, root among them, that may run containers all the same.
    #[serde(default)]
    pub system_users: Vec<String>,
    /// Start the launcher if none answers. Off where it has a service unit of its own.
    #[serde(default = "yes")]
    pub start_launcher: bool,
    #[serde(default)]
    pub containers: clew_launcher::Settings,
    #[serde(default)]
    pub cache: CacheSettings,
    #[serde(default)]
    pub logs: LogSettings,
    #[serde(default)]
    pub health: HealthSettings,
    /// Opens the gateway and the shuffle for Hadoop's apps, which run on no other node.
    pub hadoop: Option<HadoopSettings>,
}

/// The ports are on the address of `listen`.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct HadoopSettings {
    pub gateway_port: u16,
    pub shuffle_port: u16,
    /// For containers that do not set them, such as `JAVA_HOME`.
    pub env: BTreeMap<String, String>,
}

/// Past `size` or `entries`, the least recently used files that no container needs are deleted.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct CacheSettings {
    pub size: Size,
    pub entries: usize,
    /// An archive that unpacks to more than either of these is refused.
    pub archive_size: Size,
    pub archive_entries: u64,
}

/// How long the logs of ended apps stay. Past `size` or `apps`, the oldest go first.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct LogSettings {
    #[serde(with = "humantime_serde")]
    pub keep: Duration,
    pub size: Size,
    pub apps: usize,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct HealthSettings {
    /// Between samples of load and disk.
    #[serde(with = "humantime_serde")]
    pub interval: Duration,
    /// The node takes no new work while its disk has less free than the smaller of these two.
    pub min_free_disk: Size,
    pub min_free_disk_percent: u8,
    /// A program that finds a problem by exiting non-zero or printing a line that starts `ERROR`.
    pub script: Option<PathBuf>,
    #[serde(with = "humantime_serde")]
    pub script_interval: Duration,
    #[serde(with = "humantime_serde")]
    pub script_timeout: Duration,
}

impl Config {
    /// With every other key at its default.
    pub fn new(
        name: impl Into<String>,
        dir: impl Into<PathBuf>,
        credentials: impl Into<PathBuf>,
        listen: SocketAddr,
        resourcemanagers: Vec<String>,
    ) -> Self {
        Self {
            name: name.into(),
            dir: dir.into(),
            credentials: credentials.into(),
            listen,
            advertise: None,
            metrics_listen: None,
            socket: None,
            resourcemanagers,
            rack: default_rack(),
            labels: BTreeMap::new(),
            memory: None,
            cpus: None,
            resources: BTreeMap::new(),
            system_users: Vec::new(),
            start_launcher: true,
            containers: clew_launcher::Settings::default(),
            cache: CacheSettings::default(),
            logs: LogSettings::default(),
            health: HealthSettings::default(),
            hadoop: None,
        }
    }

    /// The part that the launcher reads.
    pub fn launcher(&self) -> clew_launcher::Config {
        clew_launcher::Config { dir: self.dir.clone(), settings: self.containers.clone() }
    }

    pub fn check(&self) -> Result<(), Invalid> {
        clew_net::check_node_name(&self.name)?;
        require(!self.resourcemanagers.is_empty(), || "`resourcemanagers` is empty".into())?;
        self.resourcemanagers.iter().chain(&self.advertise).try_for_each(|it| check_address(it))?;
        require(
            self.memory.is_none_or(|it| it.0 > 0) && self.cpus.is_none_or(|it| it.0 > 0),
            || "`memory` and `cpus` must be more than 0".into(),
        )?;
        let HealthSettings { interval, script_interval, script_timeout, .. } = self.health;
        require(![interval, script_interval, script_timeout].contains(&Duration::ZERO), || {
            "an interval or a timeout in [health] is 0".into()
        })?;
        require(self.health.min_free_disk_percent <= 100, || {
            "`min_free_disk_percent` is over 100".into()
        })
    }

    /// What the node offers.
    pub fn capacity(&self) -> io::Result<Resources> {
        let machine = machine_capacity()?;
        Ok(Resources {
            memory_mib: self.memory.map_or(machine.memory_mib, Size::to_mib),
            cpu_millis: self.cpus.map_or(machine.cpu_millis, |cpus| cpus.0),
            named: self.resources.clone(),
        })
    }
}

/// Every CPU that this process may use, and the machine's memory less a reserve.
pub fn machine_capacity() -> io::Result<Resources> {
    let memory = nix::sys::sysinfo::sysinfo()?.ram_total();
    let reserve = LARGEST_RESERVE.0.min(memory / 10);
    let cpus = thread::available_parallelism()?.get() as u64;
    Ok(Resources::new((memory - reserve) >> 20, cpus * 1000))
}

impl Default for HadoopSettings {
    fn default() -> Self {
        Self { gateway_port: 8041, shuffle_port: 13562, env: BTreeMap::new() }
    }
}

impl Default for CacheSettings {
    fn default() -> Self {
        Self {
            size: Size::gib(10),
            entries: 10_000,
            archive_size: Size::gib(32),
            archive_entries: 1_000_000,
        }
    }
}

impl Default for LogSettings {
    fn default() -> Self {
        Self { keep: Duration::from_secs(7 * 24 * 60 * 60), size: Size::gib(10), apps: 10_000 }
    }
}

impl Default for HealthSettings {
    fn default() -> Self {
        Self {
            interval: Duration::from_secs(3),
            min_free_disk: Size::gib(1),
            min_free_disk_percent: 5,
            script: None,
            script_interval: Duration::from_secs(60),
            script_timeout: Duration::from_secs(30),
        }
    }
}

fn default_rack() -> String {
    "default".to_owned()
}

fn yes() -> bool {
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEAST: &str = r#"
        name = "node-1"
        dir = "/var/lib/clew"
        credentials = "/etc/clew/node"
        listen = "0.0.0.0:7001"
        resourcemanagers = ["head:7000"]
    "#;

    fn parse(more: &str) -> Result<Config, String> {
        clew_config::parse(&format!("{LEAST}{more}")).map_err(|error| error.message)
    }

    #[test]
    fn a_short_file_has_the_defaults_and_any_config_reads_back() {
        let (listen, leaders) = ("0.0.0.0:7001".parse().unwrap(), vec!["head:7000".into()]);
        let new = Config::new("node-1", "/var/lib/clew", "/etc/clew/node", listen, leaders);
        let written = toml::to_string(&new).unwrap();
        assert_eq!(toml::to_string(&parse("").unwrap()).unwrap(), written);
        let read_back: Config = clew_config::parse(&written).unwrap();
        assert_eq!(toml::to_string(&read_back).unwrap(), written);
    }

    #[test]
    fn capacity_is_the_machines_unless_it_is_given() {
        let capacity = parse("cpus = 0.5\nresources.gpu = 2").unwrap().capacity().unwrap();
        assert_eq!(capacity.memory_mib, machine_capacity().unwrap().memory_mib);
        assert_eq!((capacity.cpu_millis, capacity.named["gpu"]), (500, 2));
    }

    #[test]
    fn mistakes_are_named() {
        assert!(parse("[logs]\nkeeep = '1d'").unwrap_err().contains("keeep"));
        let endless = parse("[health]\ninterval = '0s'").unwrap();
        assert!(endless.check().unwrap_err().0.contains("[health]"));
        for (line, phrase) in [("advertise = 'host'", "HOST:PORT"), ("memory = '0M'", "`memory`")] {
            assert!(parse(line).unwrap().check().unwrap_err().0.contains(phrase));
        }
    }
}
