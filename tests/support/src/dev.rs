//! The `clew` binary, and a `clew dev` cluster.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::{Ran, Running, is_alive, process::tail, signal, wait_for, wait_until};

/// Runs `clew` commands in a scratch directory of their own.
pub struct Clew {
    pub binary: PathBuf,
    pub scratch: TempDir,
    /// For every command.
    pub env: BTreeMap<String, OsString>,
}

/// A cluster, and through `Deref` its client.
pub struct Dev {
    // In the order in which they must end.
    pub process: Running,
    restarted: Vec<Running>,
    clew: Clew,
}

impl Clew {
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        Self { binary: binary.into(), scratch: TempDir::new().unwrap(), env: BTreeMap::new() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// `words` are split at spaces. A `script` is for `sh -c`, with the scratch directory as `$0`.
    pub fn command(&self, words: &str, script: Option<&str>) -> Command {
        let mut command = Command::new(&self.binary);
        command
            .args(words.split_whitespace())
            .current_dir(&self.scratch)
            .envs(&self.env)
            .env("CLEW_CONFIG", self.path("dev/client.toml"));
        if let Some(script) = script {
            command.args(["--", "sh", "-c", script]).arg(self.scratch.path());
        }
        command
    }

    pub fn start(&self, words: &str, script: &str) -> Running {
        Running::start(&mut self.command(words, Some(script)))
    }

    #[track_caller]
    pub fn sh(&self, words: &str, script: &str) -> Ran {
        self.start(words, script).wait()
    }

    #[track_caller]
    pub fn run(&self, words: &str) -> Ran {
        Running::start(&mut self.command(words, None)).wait()
    }

    #[track_caller]
    pub fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{words} --json")).ok()).unwrap()
    }

    /// Waits until a command's JSON meets a condition.
    #[track_caller]
    pub fn wait_json(&self, words: &str, condition: impl Fn(&Value) -> bool) -> Value {
        wait_for(words, || {
            serde_json::from_str(&self.run(&format!("{words} --json")).stdout)
                .ok()
                .filter(&condition)
        })
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    #[track_caller]
    pub fn dev(self, options: &str) -> Dev {
        let mut process =
            Running::start(&mut self.command(&format!("dev --dir dev {options}"), None));
        process.lines(1);
        Dev { process, restarted: Vec::new(), clew: self }
    }
}

impl Dev {
    /// The folder of a daemon such as `node-1`.
    pub fn home(&self, daemon: &str) -> PathBuf {
        self.path("dev").join(daemon)
    }

    pub fn pid(&self, daemon: &str) -> i32 {
        read_pid(&self.home(daemon).join("pid"))
    }

    pub fn launcher_pid(&self, node: &str) -> i32 {
        read_pid(&self.home(node).join("launcher.pid"))
    }

    /// The process of an app's running master.
    pub fn master_pid(&self, app: u64) -> i32 {
        let wanted = format!("CLEW_APP={app}");
        wait_for("a master", || {
            let pids = fs::read_dir("/proc")
                .unwrap()
                .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
            pids.into_iter().find(|pid: &i32| {
                let ours = fs::read_link(format!("/proc/{pid}/cwd"))
                    .is_ok_and(|dir| dir.starts_with(&self.scratch));
                let environment =
                    || fs::read_to_string(format!("/proc/{pid}/environ")).unwrap_or_default();
                ours && environment().contains("CLEW_TOKEN=")
                    && environment().split('\0').any(|entry| entry == wanted)
            })
        })
    }

    /// The folder name of the ResourceManager that leads.
    pub fn leader(&self) -> String {
        let status = self.wait_json("cluster status", |_| true);
        format!("resourcemanager-{}", status["leader"].as_str().unwrap().chars().last().unwrap())
    }

    /// Sends a signal that ends the daemon, and waits for that.
    pub fn stop(&self, daemon: &str, how: Signal) {
        let pid = self.pid(daemon);
        signal(pid, how);
        wait_until("a daemon to end", || !is_alive(pid));
    }

    /// Starts a daemon again by hand, and waits until it is ready.
    pub fn restart(&mut self, daemon: &str) {
        let role = if daemon.starts_with("node") { "nodemanager" } else { "resourcemanager" };
        let mut process = Running::start(
            &mut self.command(&format!("{role} --config dev/{daemon}/config.toml"), None),
        );
        process.lines(1);
        self.restarted.push(process);
    }

    /// Restarts a node's agent and launcher with a changed config.
    pub fn reconfigure(&mut self, node: &str, change: impl FnOnce(String) -> String) {
        let (config, launcher) = (self.home(node).join("config.toml"), self.launcher_pid(node));
        self.stop(node, Signal::SIGTERM);
        signal(launcher, Signal::SIGTERM);
        wait_until("the launcher to end", || !is_alive(launcher));
        fs::write(&config, change(fs::read_to_string(&config).unwrap())).unwrap();
        self.restart(node);
    }
}

impl std::ops::Deref for Dev {
    type Target = Clew;

    fn deref(&self) -> &Clew {
        &self.clew
    }
}

impl std::ops::DerefMut for Dev {
    fn deref_mut(&mut self) -> &mut Clew {
        &mut self.clew
    }
}

impl Drop for Dev {
    fn drop(&mut self) {
        for home in fs::read_dir(self.path("dev"))
            .into_iter()
            .flatten()
            .flatten()
            .filter(|_| std::thread::panicking())
        {
            if let Ok(log) = fs::read_to_string(home.path().join("log")) {
                eprintln!("--- {}\n{}", home.file_name().display(), tail(&log));
            }
        }
    }
}

fn read_pid(file: &Path) -> i32 {
    wait_for("a pid file", || fs::read_to_string(file).ok()?.trim().parse().ok())
}
