//! The folders, credentials and configs of a private cluster.

use std::{
    env, fs,
    net::{Ipv4Addr, SocketAddr},
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use clew_agent::HadoopSettings;
use clew_client::ClientConfig;
use clew_config::{CpuCount, Size};
use clew_net::{Authority, Role, write_private};
use clew_proto::v1::Claims;
use clew_rm::{EtcdConfig, HadoopConfig, WebConfig};
use nix::unistd::{User, geteuid};
use serde::Serialize;

use crate::run::named_count;

pub const CONFIG_FILE: &str = "config.toml";
/// Each cluster has a loopback address of its own, so all can use these. They lie below the range
/// from which the kernel picks, so a daemon that is started again finds its port free.
const RESOURCEMANAGER_PORTS: u16 = 17000;
const NODE_PORTS: u16 = 17100;
/// From a daemon's own port to its gateway's, and again to its shuffle's.
const HADOOP_STEP: u16 = 1000;
/// Hadoop's containers get these from the environment of `clew dev`.
const HADOOP_VARIABLES: [&str; 10] = [
    "JAVA_HOME",
    "HADOOP_HOME",
    "HADOOP_COMMON_HOME",
    "HADOOP_HDFS_HOME",
    "HADOOP_YARN_HOME",
    "HADOOP_MAPRED_HOME",
    "HADOOP_CONF_DIR",
    "PATH",
    "LANG",
    "TZ",
];
const WEB_PORTS: u16 = 20000;
/// From a daemon's own port to that of its metrics.
const METRICS_OFFSET: u16 = 4000;

#[derive(clap::Args, Default)]
pub struct Shape {
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=200))]
    pub nodes: u16,
    /// What each node offers [default: the machine's]
    #[arg(long, value_name = "N")]
    node_cpus: Option<CpuCount>,
    /// What each node offers [default: an equal part of the machine's]
    #[arg(long, value_name = "SIZE")]
    node_memory: Option<Size>,
    /// A named resource of each node, as in gpu=2
    #[arg(long, value_name = "NAME=N", value_parser = named_count)]
    node_resource: Vec<(String, u32)>,
    /// The queue file [default: one queue]
    #[arg(long, value_name = "FILE")]
    queues: Option<PathBuf>,
    /// Keep the store in this etcd, and elect the leader there
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    etcd: Vec<String>,
    /// More than one needs --etcd
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=9))]
    resourcemanagers: u16,
    /// Open the ports for Spark, Flink and Hadoop's own clients; see `clew hadoop-env`
    #[arg(long)]
    hadoop: bool,
    /// It serves one command, so nobody will ask about finished apps or open the web UI.
    #[arg(skip)]
    fleeting: bool,
    /// Have each daemon serve Prometheus metrics, which every user of this machine can read
    #[arg(long)]
    metrics: bool,
}

pub struct Plan {
    pub client: ClientConfig,
    pub resourcemanagers: Vec<PathBuf>,
    pub nodes: Vec<PathBuf>,
}

impl Shape {
    pub fn local() -> Self {
        Self { nodes: 1, resourcemanagers: 1, fleeting: true, ..Self::default() }
    }
}

impl Plan {
    /// Stores and logs that `dir` holds from an earlier run are kept; credentials are new.
    pub fn write(dir: &Path, id: u64, shape: &Shape) -> Result<Self> {
        ensure!(
            shape.resourcemanagers == 1 || !shape.etcd.is_empty(),
            "several ResourceManagers need --etcd"
        );
        let [.., a, b, c] = id.to_be_bytes();
        let address = |port| SocketAddr::from((Ipv4Addr::new(127, a.clamp(1, 254), b, c), port));
        let metrics = |own: SocketAddr| shape.metrics.then(|| address(own.port() + METRICS_OFFSET));
        let listens: Vec<_> =
            (1..=shape.resourcemanagers).map(|n| address(RESOURCEMANAGER_PORTS + n)).collect();
        let addresses: Vec<_> = listens.iter().map(SocketAddr::to_string).collect();

        let authority = Authority::generate()?;
        let user =
            User::from_uid(geteuid())?.map_or_else(|| geteuid().to_string(), |user| user.name);
        let token = authority.token_signer().sign(&Claims {
            user: user.clone(),
            admin: true,
            ..Claims::default()
        });
        let client = ClientConfig {
            resourcemanagers: addresses.clone(),
            token,
            agent: None,
            ca: authority.certificate(),
        };
        let mut plan = Self { client, resourcemanagers: Vec::new(), nodes: Vec::new() };

        let gateways = listens.iter().map(|it| address(it.port() + HADOOP_STEP).to_string());
        let hadoop = HadoopConfig { gateways: gateways.collect(), ..HadoopConfig::default() };
        for (n, listen) in (1..).zip(listens) {
            let home = dir.join(format!("resourcemanager-{n}"));
            let mut config = clew_rm::Config::new(&home, home.join("credentials"), listen);
            config.access.system_users.push(user.clone());
            config.web = (!shape.fleeting).then(|| WebConfig::new(address(WEB_PORTS + n)));
            config.metrics_listen = metrics(listen);
            config.queues = shape.queues.as_ref().map(path::absolute).transpose()?;
            let etcd = EtcdConfig {
                prefix: format!("/clew-dev/{id:016x}"),
                ..EtcdConfig::new(shape.etcd.clone())
            };
            config.etcd = Some(etcd).filter(|_| !shape.etcd.is_empty());
            let port = listen.port() + HADOOP_STEP;
            config.hadoop = shape.hadoop.then(|| HadoopConfig { port, ..hadoop.clone() });
            config.history.enabled = !shape.fleeting;
            config.history.location = Some(dir.join("history").display().to_string());
            authority.issue(Role::ResourceManager, &config.credentials)?;
            plan.resourcemanagers.push(write_config(home, &config)?);
        }
        let memory = Size::mib(clew_agent::machine_capacity()?.memory_mib / u64::from(shape.nodes));
        for n in 1..=shape.nodes {
            let (name, listen) = (format!("node-{n}"), address(NODE_PORTS + n));
            let home = dir.join(&name);
            let mut config = clew_agent::Config::new(
                &name,
                &home,
                home.join("credentials"),
                listen,
                addresses.clone(),
            );
            (config.memory, config.cpus) = (shape.node_memory.or(Some(memory)), shape.node_cpus);
            config.resources.extend(shape.node_resource.clone());
            config.system_users.push(user.clone());
            config.hadoop = shape.hadoop.then(|| HadoopSettings {
                gateway_port: listen.port() + HADOOP_STEP,
                shuffle_port: listen.port() + 2 * HADOOP_STEP,
                env: HADOOP_VARIABLES
                    .iter()
                    .filter_map(|&it| Some((it.into(), env::var(it).ok()?)))
                    .collect(),
            });
            config.metrics_listen = metrics(listen);
            authority.issue(Role::Node(&name), &config.credentials)?;
            plan.nodes.push(write_config(home, &config)?);
        }
        Ok(plan)
    }
}

/// Chosen once for the directory, which must be empty then: a cluster replaces files in it.
pub fn cluster_id(dir: &Path) -> Result<u64> {
    let path = dir.join("id");
    if !path.exists() {
        ensure!(
            fs::read_dir(dir)?.next().is_none(),
            "{} holds files that are not a cluster's; choose a new or empty directory",
            dir.display()
        );
        write_private(&path, format!("{}\n", u64::from_be_bytes(clew_net::random())).as_bytes())?;
    }
    clew_config::read(&path)?
        .trim()
        .parse()
        .with_context(|| format!("{} is not a cluster's id", path.display()))
}

fn write_config(home: PathBuf, config: &impl Serialize) -> Result<PathBuf> {
    let path = home.join(CONFIG_FILE);
    fs::write(
        &path,
        format!("# `clew dev` writes this anew at each start.\n{}", toml::to_string(config)?),
    )
    .with_context(|| format!("cannot write {}", path.display()))?;
    Ok(home)
}
