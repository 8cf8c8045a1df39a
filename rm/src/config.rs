//! The ResourceManager's config file.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use clew_config::Size;
use clew_proto::limits::{Invalid, check_address, require};
use serde::{Deserialize, Serialize};

use crate::{Access, WebConfig, history::HistoryConfig};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// Holds staged files and, without etcd, the store.
    pub dir: PathBuf,
    /// The directory of this daemon's keys and certificates.
    pub credentials: PathBuf,
    pub listen: SocketAddr,
    /// The host:port at which others reach this daemon, if that is not `listen`.
    pub advertise: Option<String>,
    /// Where Prometheus, or anyone else, can read `/metrics` in plain HTTP.
    pub metrics_listen: Option<SocketAddr>,
    /// The queue file. Without one, all apps share one queue. Once an admin has reloaded the
    /// queues, the store's copy counts instead.
    pub queues: Option<PathBuf>,
    /// Keeps the store in etcd, so that several ResourceManagers can stand in for each other.
    pub etcd: Option<EtcdConfig>,
    /// Opens the gateway for Hadoop's clients.
    pub hadoop: Option<HadoopConfig>,
    #[serde(default)]
    pub history: HistoryConfig,
    #[serde(default)]
    pub timeouts: Timeouts,
    #[serde(default)]
    pub limits: Limits,
    #[serde(default)]
    pub access: Access,
    /// Serves the web UI and YARN's REST API.
    pub web: Option<WebConfig>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EtcdConfig {
    /// URLs, such as `https://etcd-1:2379`.
    pub endpoints: Vec<String>,
    /// Starts every key, so that clusters can share an etcd.
    #[serde(default = "EtcdConfig::default_prefix")]
    pub prefix: String,
    /// How long a dead leader keeps its place. etcd counts whole seconds, and by default grants no
    /// fewer than two.
    #[serde(default = "EtcdConfig::default_lease", with = "humantime_serde")]
    pub lease: Duration,
    /// Have etcd drop old revisions. That affects all of its users; without it, or etcd's own
    /// `--auto-compaction-retention`, etcd fills up.
    #[serde(default = "EtcdConfig::default_compact")]
    pub compact: bool,
    /// PEM files: etcd's CA, and the certificate and key to show it.
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub user: Option<String>,
    pub password_file: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HadoopConfig {
    /// On the address of `listen`.
    pub port: u16,
    /// The host:port of every ResourceManager's gateway, unless all have this `port`.
    pub gateways: Vec<String>,
    /// Containers' memory is rounded up to a multiple of this, as YARN's scheduler rounds it.
    pub memory_step: Size,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timeouts {
    /// How often nodes and masters prove that they live.
    #[serde(with = "humantime_serde")]
    pub heartbeat: Duration,
    /// A node that is silent for this long is lost.
    #[serde(with = "humantime_serde")]
    pub node: Duration,
    /// From placing a master to its registration. Its files are fetched in this time.
    #[serde(with = "humantime_serde")]
    pub master_start: Duration,
    /// A master that is silent for this long has failed.
    #[serde(with = "humantime_serde")]
    pub master: Duration,
    /// How long a master that has finished may take to exit.
    #[serde(with = "humantime_serde")]
    pub master_exit: Duration,
    /// A grant that is not used in this time is taken back.
    #[serde(with = "humantime_serde")]
    pub grant: Duration,
    /// How long a node that keeps failing launches is avoided.
    #[serde(with = "humantime_serde")]
    pub avoid_node: Duration,
    /// How long a staged file is kept once no app needs it.
    #[serde(with = "humantime_serde")]
    pub staged_file: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Further submissions are refused.
    pub live_apps: usize,
    /// In the store, waiting for the history. The oldest are forgotten.
    pub finished_apps: usize,
    /// How many of an app's masters may fail, unless its submission says otherwise.
    pub max_attempts: u32,
    /// All staged files together. Those that no app needs make room; then uploads are refused.
    pub staged_files: Size,
    pub staged_files_per_user: Size,
    /// Of one user, waiting or running. Further submissions are refused.
    pub apps_per_user: usize,
    /// To each ResourceManager. Calls on further ones are refused.
    pub connections_per_user: usize,
    /// Of one user or node. Further calls are slowed, then refused.
    pub calls_per_second: u32,
    /// Of `audit.log` with its older files, and as much again of `refusals.log`.
    pub audit_log: Size,
}

impl Config {
    pub fn new(
        dir: impl Into<PathBuf>,
        credentials: impl Into<PathBuf>,
        listen: SocketAddr,
    ) -> Self {
        Self {
            dir: dir.into(),
            credentials: credentials.into(),
            listen,
            advertise: None,
            metrics_listen: None,
            queues: None,
            etcd: None,
            hadoop: None,
            history: HistoryConfig::default(),
            timeouts: Timeouts::default(),
            limits: Limits::default(),
            access: Access::default(),
            web: None,
        }
    }

    /// In TOML, the tables that all of a cluster's ResourceManagers must have alike.
    pub fn shared_tables(&self) -> String {
        #[derive(Serialize)]
        struct Shared<'a> {
            etcd: &'a Option<EtcdConfig>,
            hadoop: &'a Option<HadoopConfig>,
            history: Option<&'a HistoryConfig>,
            timeouts: Option<&'a Timeouts>,
            limits: Option<&'a Limits>,
            access: Option<&'a Access>,
        }
        fn changed<T: Default + PartialEq>(table: &T) -> Option<&T> {
            Some(table).filter(|&table| *table != T::default())
        }
        let shared = Shared {
            etcd: &self.etcd,
            hadoop: &self.hadoop,
            history: changed(&self.history),
            timeouts: changed(&self.timeouts),
            limits: changed(&self.limits),
            access: changed(&self.access),
        };
        toml::to_string(&shared).expect("paths that came from TOML are UTF-8")
    }

    pub fn check(&self) -> Result<(), Invalid> {
        let Timeouts {
            heartbeat,
            node,
            master_start,
            master,
            master_exit,
            grant,
            avoid_node,
            staged_file,
        } = self.timeouts;
        let sane = Duration::from_millis(10)..=Duration::from_hours(365 * 24);
        for (key, span) in [
            ("heartbeat", heartbeat),
            ("node", node),
            ("master_start", master_start),
            ("master", master),
            ("master_exit", master_exit),
            ("grant", grant),
            ("avoid_node", avoid_node),
            ("staged_file", staged_file),
        ] {
            require(sane.contains(&span), || {
                format!("timeouts.{key} must be between 10ms and 365 days")
            })?;
        }
        require(node.min(master) >= 5 * heartbeat, || {
            "timeouts.node and timeouts.master must be at least five heartbeats".into()
        })?;
        let Limits { live_apps, finished_apps, max_attempts, .. } = self.limits;
        require(live_apps.min(finished_apps) > 0 && max_attempts > 0, || {
            "limits.live_apps, finished_apps and max_attempts must be at least 1".into()
        })?;
        let Limits { apps_per_user, connections_per_user, calls_per_second, .. } = self.limits;
        require(apps_per_user.min(connections_per_user) > 0 && calls_per_second > 0, || {
            "limits.apps_per_user, connections_per_user and calls_per_second must be at least 1"
                .into()
        })?;
        require(self.limits.audit_log >= Size::mib(1), || {
            "limits.audit_log must be at least 1M".into()
        })?;
        self.access.check()?;
        self.history.check()?;
        self.hadoop.iter().flat_map(|it| &it.gateways).try_for_each(|it| check_address(it))?;
        require(self.hadoop.as_ref().is_none_or(|it| it.memory_step >= Size::mib(1)), || {
            "hadoop.memory_step must be at least 1M".into()
        })?;
        self.web.iter().try_for_each(WebConfig::check)?;
        self.etcd.iter().try_for_each(EtcdConfig::check)
    }
}

impl HadoopConfig {
    /// Given the addresses of the cluster's ResourceManagers.
    pub fn gateways(&self, resourcemanagers: &[String]) -> Vec<String> {
        if !self.gateways.is_empty() {
            return self.gateways.clone();
        }
        let hosts = resourcemanagers.iter().map(|address| clew_proto::host_of(address));
        hosts.map(|host| format!("{host}:{}", self.port)).collect()
    }
}

impl Default for HadoopConfig {
    fn default() -> Self {
        Self { port: 8032, gateways: Vec::new(), memory_step: Size::gib(1) }
    }
}

impl EtcdConfig {
    pub fn new(endpoints: Vec<String>) -> Self {
        Self {
            endpoints,
            prefix: Self::default_prefix(),
            lease: Self::default_lease(),
            compact: Self::default_compact(),
            ca: None,
            cert: None,
            key: None,
            user: None,
            password_file: None,
        }
    }

    fn check(&self) -> Result<(), Invalid> {
        require(!self.endpoints.is_empty(), || "etcd.endpoints is empty".into())?;
        let scheme = if self.ca.is_some() { "https://" } else { "http://" };
        require(self.endpoints.iter().all(|url| url.starts_with(scheme)), || {
            "etcd.endpoints must start with https:// if etcd.ca is set, and with http:// if not"
                .into()
        })?;
        require(self.cert.is_some() == self.key.is_some(), || {
            "etcd.cert and etcd.key go together".into()
        })?;
        require(self.cert.is_none() || self.ca.is_some(), || "etcd.cert needs etcd.ca".into())?;
        require(self.user.is_some() == self.password_file.is_some(), || {
            "etcd.user and etcd.password_file go together".into()
        })?;
        require((1..=600).contains(&self.lease.as_secs()) && self.lease.subsec_nanos() == 0, || {
            "etcd.lease must be a whole number of seconds, from 1 to 600".into()
        })
    }

    fn default_prefix() -> String {
        "/clew".into()
    }

    fn default_compact() -> bool {
        true
    }

    fn default_lease() -> Duration {
        Duration::from_secs(2)
    }
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            heartbeat: Duration::from_secs(1),
            node: Duration::from_secs(8),
            master_start: Duration::from_mins(10),
            master: Duration::from_secs(30),
            master_exit: Duration::from_secs(5),
            grant: Duration::from_secs(30),
            avoid_node: Duration::from_mins(1),
            staged_file: Duration::from_hours(24),
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            live_apps: 50_000,
            finished_apps: 10_000,
            max_attempts: 3,
            staged_files: Size::gib(64),
            staged_files_per_user: Size::gib(32),
            apps_per_user: 10_000,
            connections_per_user: 1024,
            calls_per_second: 1000,
            audit_log: Size::mib(256),
        }
    }
}

#[test]
fn a_standby_is_sent_what_differs_from_the_defaults() {
    let mut config = Config::new("dir", "credentials", ([127, 0, 0, 1], 7400).into());
    let own = "dir = 'dir'\ncredentials = 'credentials'\nlisten = '127.0.0.1:7400'\n";
    assert_eq!(config.shared_tables(), "");
    config.timeouts.node = Duration::from_secs(90);
    config.limits.apps_per_user = 7;
    let sent = format!("{own}{}", config.shared_tables());
    assert_eq!(toml::from_str::<Config>(&sent).unwrap(), config);
}
