//! A real etcd on loopback.

use std::{
    hash::{BuildHasher, RandomState},
    net::Ipv4Addr,
    process::Command,
};

use nix::sys::signal::Signal::SIGKILL;
use serde_json::Value;
use tempfile::TempDir;

use crate::{Running, signal, wait_for, wait_until};

const CLIENT_PORTS: usize = 12300;
const PEER_PORTS: usize = 12400;

/// Its members share a loopback address of their own.
pub struct Etcd {
    /// Of every member, separated by commas.
    pub url: String,
    host: Ipv4Addr,
    options: String,
    members: Vec<Option<Running>>,
    data: TempDir,
}

/// An address that no other test uses, so that any port on it is free.
pub fn loopback() -> Ipv4Addr {
    let [.., a, b, c] = RandomState::new().hash_one(0).to_be_bytes();
    Ipv4Addr::new(127, a.clamp(1, 254), b, c)
}

impl Etcd {
    pub fn start() -> Self {
        Self::start_at(loopback(), 1, "")
    }

    /// `options` are split at spaces. With a `--cert-file` among them, clients must use TLS.
    pub fn start_at(host: Ipv4Addr, members: usize, options: &str) -> Self {
        let scheme = if options.contains("--cert-file") { "https" } else { "http" };
        let urls = (0..members).map(|n| format!("{scheme}://{host}:{}", CLIENT_PORTS + n));
        let mut etcd = Self {
            url: urls.collect::<Vec<_>>().join(","),
            host,
            options: options.to_owned(),
            members: (0..members).map(|_| None).collect(),
            data: TempDir::new().unwrap(),
        };
        etcd.resume();
        etcd
    }

    pub fn endpoints(&self) -> Vec<String> {
        self.url.split(',').map(str::to_owned).collect()
    }

    pub fn pid(&self, member: usize) -> i32 {
        self.members[member].as_ref().expect("the member runs").pid()
    }

    pub fn kill(&mut self, member: usize) {
        self.members[member].take().into_iter().for_each(|it| signal(it.pid(), SIGKILL));
    }

    /// Kills every member.
    pub fn stop(&mut self) {
        (0..self.members.len()).for_each(|member| self.kill(member));
    }

    /// Starts the members that were killed, with the data that they had.
    pub fn resume(&mut self) {
        for member in 0..self.members.len() {
            if self.members[member].is_none() {
                self.members[member] = Some(Running::start(&mut self.command(member)));
            }
        }
        for member in self.members.iter_mut().flatten() {
            wait_until("etcd", || {
                assert!(!member.has_ended(), "etcd has ended");
                member.stderr().contains("client requests on")
            });
        }
    }

    pub fn restart_with(&mut self, options: &str) {
        self.stop();
        self.options = options.to_owned();
        self.resume();
    }

    /// What `etcdctl` prints for `words`, which are split at spaces.
    #[track_caller]
    pub fn ctl(&self, words: &str) -> String {
        let mut command = Command::new("etcdctl");
        command.args(["--command-timeout=60s", "--dial-timeout=60s", "--endpoints", &self.url]);
        Running::start(command.args(words.split(' '))).wait().ok()
    }

    /// Each member's account of itself.
    pub fn status(&self) -> Vec<Value> {
        let all: Vec<Value> = serde_json::from_str(&self.ctl("endpoint status -w json")).unwrap();
        all.iter().map(|member| member["Status"].clone()).collect()
    }

    /// The member that leads the others.
    pub fn leader(&self) -> usize {
        wait_for("etcd's leader", || {
            self.status().iter().position(|it| it["leader"] == it["header"]["member_id"])
        })
    }

    fn command(&self, member: usize) -> Command {
        let peer = |n| format!("http://{}:{}", self.host, PEER_PORTS + n);
        let all: Vec<_> = (0..self.members.len()).map(|n| format!("{n}={}", peer(n))).collect();
        let (name, client) = (member.to_string(), &self.endpoints()[member]);
        let mut command = Command::new("etcd");
        command.args(["--name", &name, "--initial-cluster", &all.join(",")]);
        command.args(["--listen-client-urls", client, "--advertise-client-urls", client]);
        command.args(["--listen-peer-urls", &peer(member)]);
        command.args(["--initial-advertise-peer-urls", &peer(member)]);
        command.arg("--data-dir").arg(self.data.path().join(name));
        command.args(self.options.split_whitespace());
        command
    }
}

impl Drop for Etcd {
    /// Asked to end, a member would first spend seconds on handing its lead to another.
    fn drop(&mut self) {
        self.stop();
    }
}
