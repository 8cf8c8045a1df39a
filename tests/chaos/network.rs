//! Hosts as network namespaces on one bridge. None has a name, so none outlives the test.

use std::{
    collections::BTreeMap,
    fs,
    process::{Child, Command, Stdio},
};

use clew_test_support::{Running, wait_until};

/// Holds the bridge and the hosts' small disks. Clients run here, and are never cut off.
pub const HUB: &str = "hub";

pub struct Network {
    /// Each holds a namespace open for as long as its stdin is.
    holders: BTreeMap<&'static str, (Child, String)>,
}

impl Network {
    pub fn new(hosts: &[&'static str]) -> Self {
        let mut network = Self { holders: BTreeMap::new() };
        network.add(HUB, "ip link add hub type bridge", "hub");
        for host in hosts {
            let hub = network.holders[HUB].0.id();
            network.add(
                host,
                &format!("ip link add eth0 type veth peer name {host} netns {hub}"),
                "eth0",
            );
            network.shell(HUB, &format!("ip link set {host} master hub up"));
        }
        network
    }

    pub fn address(&self, host: &str) -> &str {
        &self.holders[host].1
    }

    /// A command on `host`. It takes the place of `nsenter`, and so has its pid.
    pub fn command(&self, host: &str, program: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net=/proc/{}/ns/net", self.holders[host].0.id()));
        command.arg(format!("--mount=/proc/{}/ns/mnt", self.holders[HUB].0.id())).arg(program);
        command
    }

    #[track_caller]
    pub fn shell(&self, host: &str, script: &str) -> String {
        Running::start(self.command(host, "sh").args(["-ec", script])).wait().ok()
    }

    /// Silently drops all that passes between `host` and `others`.
    pub fn cut(&self, host: &str, others: &[&str]) {
        let set = others.iter().map(|other| self.address(other)).collect::<Vec<_>>().join(", ");
        let chain = |hook, side| {
            format!(
                "chain {hook} {{ type filter hook {hook} priority 0; ip {side} {{ {set} }} drop; }}"
            )
        };
        let table = format!(
            "table ip cut {{\n{}\n{}\n}}",
            chain("input", "saddr"),
            chain("postrouting", "daddr")
        );
        self.shell(host, &format!("echo '{table}' | nft --file -"));
    }

    pub fn mend(&self, host: &str) {
        self.shell(host, "nft delete table ip cut");
    }

    fn add(&mut self, host: &'static str, make_link: &str, link: &str) {
        let holder = Command::new("unshare")
            .args(["--net", "--mount", "cat"])
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        wait_until("a namespace", || {
            fs::read_to_string(format!("/proc/{}/comm", holder.id())).unwrap() == "cat\n"
        });
        let address = format!("192.0.2.{}", self.holders.len() + 1);
        self.holders.insert(host, (holder, address.clone()));
        self.shell(host, &format!("{make_link}; ip address add {address}/24 dev {link}; ip link set {link} up; ip link set lo up"));
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        for (holder, _) in self.holders.values_mut() {
            holder.wait().unwrap();
        }
    }
}
