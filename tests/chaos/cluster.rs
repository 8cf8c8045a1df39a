//! Three etcd members, two ResourceManagers and three nodes, each on a host of its own.

use std::{collections::BTreeMap, fs, path::PathBuf, process::Command};

use clew_client::ClientConfig;
use clew_net::{Authority, Role};
use clew_proto::v1::Claims;
use clew_test_support::{Running, is_alive, signal, wait_until};
use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::network::{HUB, Network};

pub const ETCDS: [&str; 3] = ["etcd-1", "etcd-2", "etcd-3"];
pub const MANAGERS: [&str; 2] = ["rm-1", "rm-2"];
pub const NODES: [&str; 3] = ["node-1", "node-2", "node-3"];
const CLEW: &str = env!("CARGO_BIN_EXE_clew");

pub struct Cluster {
    pub daemons: BTreeMap<&'static str, Running>,
    /// What each host's earlier daemons logged.
    old_logs: BTreeMap<&'static str, String>,
    pub network: Network,
    pub dir: TempDir,
}

impl Cluster {
    pub fn start() -> Self {
        let hosts = [&ETCDS[..], &MANAGERS, &NODES].concat();
        let mut cluster = Self {
            daemons: BTreeMap::new(),
            old_logs: BTreeMap::new(),
            network: Network::new(&hosts),
            dir: TempDir::new().unwrap(),
        };
        cluster.configure();
        for host in hosts {
            let disk = cluster.disk(host).display().to_string();
            cluster.network.shell(
                HUB,
                &format!("mkdir -p {disk}; mount -t tmpfs -o size=200M,mode=700 disk {disk}"),
            );
            cluster.revive(host);
        }
        wait_until("three nodes", || {
            cluster.json("cluster status").is_some_and(|status| status["nodes"]["ready"] == 3)
        });
        cluster
    }

    /// A small file system that only the cluster's processes see.
    pub fn disk(&self, host: &str) -> PathBuf {
        self.dir.path().join(host).join("disk")
    }

    /// Starts a host's daemon, unless it runs.
    pub fn revive(&mut self, host: &'static str) {
        if self.daemons.get_mut(host).is_some_and(|daemon| !daemon.has_ended()) {
            return;
        }
        let mut command =
            self.network.command(host, if ETCDS.contains(&host) { "etcd" } else { CLEW });
        if ETCDS.contains(&host) {
            let url = |host, port| format!("http://{}:{port}", self.network.address(host));
            let members = ETCDS.map(|member| format!("{member}={}", url(member, 2380))).join(",");
            command
                .args(["--name", host, "--initial-cluster", &members, "--data-dir"])
                .arg(self.disk(host));
            command.args([
                "--listen-client-urls",
                &url(host, 2379),
                "--advertise-client-urls",
                &url(host, 2379),
            ]);
            command.args([
                "--listen-peer-urls",
                &url(host, 2380),
                "--initial-advertise-peer-urls",
                &url(host, 2380),
            ]);
        } else {
            command.args([
                if NODES.contains(&host) { "nodemanager" } else { "resourcemanager" },
                "--config",
            ]);
            command.arg(self.dir.path().join(host).join("config.toml"));
        }
        if let Some(old) = self.daemons.insert(host, Running::start(&mut command)) {
            self.old_logs.entry(host).or_default().push_str(&old.stderr());
        }
    }

    pub fn log(&self, host: &str) -> String {
        self.old_logs.get(host).cloned().unwrap_or_default() + &self.daemons[host].stderr()
    }

    /// The node's launcher, and its masters.
    pub fn launcher_and_masters(&self, node: &str) -> (Option<i32>, Vec<i32>) {
        let config = self.dir.path().join(node).join("config.toml").display().to_string();
        let processes: Vec<_> = procfs::process::all_processes().unwrap().flatten().collect();
        let runs = |process: &procfs::process::Process, words: &[&str]| {
            let line = process.cmdline().unwrap_or_default();
            line.get(1..=words.len()).is_some_and(|start| start == words)
        };
        // Its janitor has the same command line.
        let is_janitor =
            |it: &procfs::process::Process| it.stat().is_ok_and(|stat| stat.comm == "clew-janitor");
        let launcher = processes
            .iter()
            .find(|it| runs(it, &["launcher", "--config", &config]) && !is_janitor(it))
            .map(|it| it.pid);
        let masters = processes.iter().filter(|it| {
            runs(it, &[clew_tasks::SUBCOMMAND]) && it.stat().ok().map(|stat| stat.ppid) == launcher
        });
        (launcher, masters.map(|it| it.pid).collect())
    }

    pub fn clew(&self, words: &str) -> Command {
        let mut command = self.network.command(HUB, CLEW);
        command.args(words.split(' ')).env("CLEW_CONFIG", self.dir.path().join("client.toml"));
        command
    }

    pub fn json(&self, words: &str) -> Option<Value> {
        serde_json::from_str(&Running::start(self.clew(words).arg("--json")).wait().stdout).ok()
    }

    fn configure(&self) {
        let authority = Authority::generate().unwrap();
        let listen = |host| format!("{}:7000", self.network.address(host));
        let managers = MANAGERS.map(listen);
        let endpoints = ETCDS.map(|host| format!("http://{}:2379", self.network.address(host)));
        for host in MANAGERS.into_iter().chain(NODES) {
            let (role, own) = if NODES.contains(&host) {
                (
                    Role::Node(host),
                    format!(
                        "name = {host:?}\nresourcemanagers = {managers:?}\nmemory = '4G'\ncpus = 2\nsystem_users = ['root']"
                    ),
                )
            } else {
                (
                    Role::ResourceManager,
                    format!(
                        "etcd.endpoints = {endpoints:?}\nlimits.max_attempts = 20\naccess.system_users = ['root']"
                    ),
                )
            };
            let home = self.dir.path().join(host);
            authority.issue(role, &home.join("keys")).unwrap();
            fs::write(
                home.join("config.toml"),
                format!("dir = 'disk'\ncredentials = 'keys'\nlisten = {:?}\n{own}", listen(host)),
            )
            .unwrap();
        }
        let token = authority.token_signer().sign(&Claims {
            user: "root".into(),
            admin: true,
            ..Claims::default()
        });
        let client = ClientConfig {
            resourcemanagers: managers.into(),
            token,
            agent: None,
            ca: authority.certificate(),
        };
        fs::write(self.dir.path().join("client.toml"), toml::to_string(&client).unwrap()).unwrap();
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for host in self.daemons.keys().filter(|_| std::thread::panicking()) {
            fs::write(format!("{}/{host}.log", env!("CARGO_TARGET_TMPDIR")), self.log(host)).ok();
        }
        self.daemons.values().for_each(|daemon| signal(daemon.pid(), Signal::SIGKILL));
        self.daemons.clear();
        for launcher in NODES.iter().filter_map(|node| self.launcher_and_masters(node).0) {
            signal(launcher, Signal::SIGTERM);
            wait_until("a launcher to end", || !is_alive(launcher));
        }
    }
}
