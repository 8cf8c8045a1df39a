//! Nomad's server and client in one process, driven through its HTTP API.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicUsize, Ordering},
};

use clew_test_support::{Running, wait_until};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Peer, SLOTS, introduce, is_installed, logs_with_the_line, wire::exchange};

const PORT: u16 = 4646;
const TASK_MB: usize = 64;
const CGROUPS: &str = "/sys/fs/cgroup";

pub struct Nomad {
    // In the order in which they must end.
    agent: Running,
    _cgroups: Cgroups,
    _mounts: Mounts,
    dir: TempDir,
    jobs: AtomicUsize,
}

/// Those that Nomad will make and leave behind. Dropping this removes them.
struct Cgroups(Vec<PathBuf>);

/// Nomad leaves two for each task. They are made below this one, and dropping it takes all away.
struct Mounts(PathBuf);

impl Nomad {
    pub fn start() -> Option<Self> {
        is_installed("Nomad", "nomad").then_some(())?;
        introduce(
            "Nomad",
            "`agent -dev` with batch jobs of `raw_exec`, through its HTTP API with blocking queries. \
             No TLS or ACLs, and its state is in memory.",
        );
        let (dir, cgroups) = (TempDir::new().unwrap(), Cgroups::not_yet_made());
        let mounts = Mounts::below(dir.path());
        let config = json!({
            "data_dir": dir.path(), "log_level": "WARN", "disable_update_check": true,
            "limits": { "http_max_conns_per_client": 0 },
            "consul": { "auto_advertise": false, "server_auto_join": false, "client_auto_join": false },
            "client": {
                "alloc_dir": dir.path().join("alloc"), "network_interface": "lo",
                "cpu_total_compute": 100_000, "memory_total_mb": SLOTS * TASK_MB,
                "gc_max_allocs": 1_000_000, "gc_disk_usage_threshold": 100, "gc_inode_usage_threshold": 100,
                "options": {
                    // Or it would look for clouds' metadata services.
                    "fingerprint.denylist": "env_aws,env_gce,env_azure,env_digitalocean,consul,vault",
                    "driver.allowlist": "raw_exec",
                },
            },
        });
        fs::write(dir.path().join("config.json"), config.to_string()).unwrap();
        let mut command = Command::new("nomad");
        command.args(["agent", "-dev", "-config", "config.json"]).current_dir(&dir);
        let mut agent = Running::start(&mut command);
        wait_until("Nomad", || {
            assert!(!agent.has_ended(), "{}", agent.stdout());
            call("GET", "nodes", "").is_ok_and(|nodes| nodes[0]["Status"] == "ready")
        });
        Some(Self { agent, _cgroups: cgroups, _mounts: mounts, dir, jobs: AtomicUsize::new(0) })
    }
}

impl Peer for Nomad {
    fn name(&self) -> &'static str {
        "Nomad"
    }

    fn run(&self, tasks: usize, command: &str) {
        let id = format!("job-{}", self.jobs.fetch_add(1, Ordering::Relaxed));
        let words = Vec::from_iter(command.split(' '));
        let task = json!({
            "Name": "task", "Driver": "raw_exec", "Config": { "command": words[0], "args": words[1..] },
            "Resources": { "CPU": 1, "MemoryMB": TASK_MB }, "LogConfig": { "MaxFiles": 1, "MaxFileSizeMB": 1 },
        });
        let group = json!({ "Name": "all", "Count": tasks, "Tasks": [task], "EphemeralDisk": { "SizeMB": 10 } });
        let job = json!({ "Job": { "ID": id, "Type": "batch", "TaskGroups": [group] } });
        call("PUT", "jobs", &job.to_string()).unwrap();
        let mut index = 0;
        loop {
            let summary = call("GET", &format!("job/{id}/summary?index={index}"), "").unwrap();
            let counts = &summary["Summary"]["all"];
            assert!(counts["Failed"] == 0, "{summary}\n{}", self.agent.stdout());
            if counts["Complete"] == tasks {
                return;
            }
            index = summary["ModifyIndex"].as_u64().unwrap();
        }
    }

    fn lines_kept(&self) -> usize {
        logs_with_the_line(self.dir.path())
    }

    fn daemons(&self) -> Vec<i32> {
        vec![self.agent.pid()]
    }
}

/// In HTTP/1.0, whose answer is whatever comes before the connection closes.
fn call(method: &str, path: &str, body: &str) -> Result<Value, String> {
    let request =
        format!("{method} /v1/{path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    let answer = exchange(PORT, &request).map_err(|error| error.to_string())?;
    answer
        .split_once("\r\n\r\n")
        .and_then(|(_, json)| serde_json::from_str(json).ok())
        .ok_or(answer)
}

impl Cgroups {
    fn not_yet_made() -> Self {
        let trees = fs::read_dir(CGROUPS).unwrap().map(|tree| tree.unwrap().path().join("nomad"));
        let all = trees.chain([Path::new(CGROUPS).join("nomad.slice")]);
        Self(all.filter(|cgroup| !cgroup.exists()).collect())
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        for cgroup in self.0.iter().filter(|cgroup| cgroup.exists()) {
            Command::new("find").arg(cgroup).args(["-type", "d", "-delete"]).status().ok();
        }
    }
}

impl Mounts {
    fn below(dir: &Path) -> Self {
        mount(Some(dir), dir, None::<&str>, MsFlags::MS_BIND, None::<&str>).unwrap();
        Self(dir.to_owned())
    }
}

impl Drop for Mounts {
    fn drop(&mut self) {
        umount2(&self.0, MntFlags::MNT_DETACH).ok();
    }
}
