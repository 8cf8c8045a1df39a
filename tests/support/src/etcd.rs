//! A real etcd on loopback.

use std::{
    hash::{BuildHasher, RandomState},
    net::Ipv4Addr,
    process::Command,
};

use tempfile::TempDir;

use crate::{Running, wait_until};

/// One member, on a loopback address of its own.
pub struct Etcd {
    pub url: String,
    process: Option<Running>,
    data: TempDir,
}

impl Etcd {
    pub fn start() -> Self {
        let [.., a, b, c] = RandomState::new().hash_one(0).to_be_bytes();
        let url = format!("http://{}:12379", Ipv4Addr::new(127, a.clamp(1, 254), b, c));
        let mut etcd = Self { url, process: None, data: TempDir::new().unwrap() };
        etcd.resume();
        etcd
    }

    pub fn stop(&mut self) {
        self.process = None;
    }

    /// Starts it with the data that it had.
    pub fn resume(&mut self) {
        let peer = self.url.replace(":12379", ":12380");
        let mut command = Command::new("etcd");
        command
            .arg("--data-dir")
            .arg(self.data.path())
            .args(["--initial-cluster", &format!("default={peer}")]);
        command.args(["--listen-client-urls", &self.url, "--advertise-client-urls", &self.url]);
        command.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
        let process = self.process.insert(Running::start(&mut command));
        wait_until("etcd", || process.stderr().contains("ready to serve client requests"));
    }
}
