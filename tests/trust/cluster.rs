//! Hosts that are directories and loopback addresses, with real daemons on them.

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::Command,
};

use clew_client::ClientConfig;
use clew_net::{Authority, Credentials, Dialer, Link, Role};
use clew_proto::v1::Claims;
use clew_test_support::{Clew, Ran, Running, loopback, wait_for};
use nix::unistd::{User, geteuid};
use serde_json::Value;

/// The host on which `clew init` ran.
pub const HEAD: &str = "head";
pub const MANAGER: &str = "resourcemanager";
pub const AGENT: &str = "nodemanager";

pub struct Cluster {
    // In the order in which they must end.
    daemons: BTreeMap<(String, &'static str), Running>,
    pub clew: Clew,
    addresses: BTreeMap<&'static str, String>,
    /// What `clew init` printed.
    pub join_line: String,
}

/// Who runs the tests. They may submit, and are an admin on the head.
pub fn me() -> String {
    User::from_uid(geteuid()).unwrap().expect("the tests' user has an account").name
}

/// The system accounts that may submit.
fn submitters() -> [String; 3] {
    [me(), "daemon".into(), "nobody".into()]
}

impl Cluster {
    /// With nothing made yet.
    pub fn empty() -> Self {
        let clew = Clew::new(env!("CARGO_BIN_EXE_clew"));
        fs::set_permissions(&clew.scratch, Permissions::from_mode(0o755)).unwrap();
        let addresses =
            [HEAD, "second", "third", "fourth"].map(|host| (host, loopback().to_string()));
        Self {
            daemons: BTreeMap::new(),
            clew,
            addresses: addresses.into(),
            join_line: String::new(),
        }
    }

    /// A running head. `settings` are top-level lines for its ResourceManager's config.
    pub fn start(options: &str, settings: &str) -> Self {
        Self::empty().boot(options, settings)
    }

    pub fn boot(mut self, options: &str, settings: &str) -> Self {
        self.join_line = self.init(options).ok();
        let users = submitters();
        let access = format!("access.admins = [{:?}]\naccess.system_users = {users:?}", me());
        self.configure(HEAD, MANAGER, &format!("{access}\n{settings}"));
        self.start_daemon(HEAD, MANAGER);
        self.start_node(HEAD);
        self
    }

    pub fn init(&self, options: &str) -> Ran {
        self.clew.run(&format!("init {} {options}", self.host_options(HEAD, HEAD)))
    }

    /// Has a shell run a line that clew printed.
    pub fn join_as(&self, host: &str, name: &str, line: &str) -> Ran {
        let script =
            format!("sudo() {{ shift; \"$0\" \"$@\" {}; }}\n{line}", self.host_options(host, name));
        let mut shell = Command::new("bash");
        Running::start(shell.args(["-c", &script]).arg(&self.clew.binary)).wait()
    }

    pub fn join(&self, host: &str) {
        self.join_as(host, host, &self.join_line).ok();
    }

    fn host_options(&self, host: &str, name: &str) -> String {
        let (root, address) = (self.clew.path(host), &self.addresses[host]);
        format!("--root {} --name {name} --address {address} --listen {address}", root.display())
    }

    pub fn path(&self, host: &str, path: &str) -> PathBuf {
        self.clew.path(host).join(path)
    }

    pub fn read(&self, host: &str, path: &str) -> String {
        fs::read_to_string(self.path(host, path)).unwrap_or_default()
    }

    /// Puts lines at the top of a daemon's config.
    pub fn configure(&self, host: &str, role: &str, lines: &str) {
        let file = format!("etc/clew/{role}.toml");
        fs::write(self.path(host, &file), format!("{lines}\n{}", self.read(host, &file))).unwrap();
    }

    pub fn start_node(&mut self, host: &str) {
        let users = submitters();
        let size = "memory = '2G'\ncpus = 4\nhealth.min_free_disk_percent = 0";
        self.configure(
            host,
            AGENT,
            &format!("start_launcher = false\nsystem_users = {users:?}\n{size}"),
        );
        self.spawn(host, "launcher");
        self.start_daemon(host, AGENT);
    }

    pub fn start_daemon(&mut self, host: &str, role: &'static str) {
        self.spawn(host, role).lines(1);
    }

    pub fn spawn(&mut self, host: &str, role: &'static str) -> &mut Running {
        let file = if role == MANAGER { MANAGER } else { AGENT };
        let words = format!("{role} --log debug --config {host}/etc/clew/{file}.toml");
        let daemon = Running::start(&mut self.clew.command(&words, None));
        self.daemons.entry((host.to_owned(), role)).insert_entry(daemon).into_mut()
    }

    pub fn stop(&mut self, host: &str, role: &'static str) {
        self.daemons.remove(&(host.to_owned(), role)).expect("the daemon runs");
    }

    pub fn daemon(&self, host: &str, role: &'static str) -> &Running {
        &self.daemons[&(host.to_owned(), role)]
    }

    /// A command with the client config at `config` in the scratch directory.
    pub fn command(&self, config: &str, words: &str, script: Option<&str>) -> Command {
        let mut command = self.clew.command(words, script);
        command.env("CLEW_CONFIG", self.clew.path(config)).env("HOME", self.clew.scratch.path());
        command
    }

    pub fn with(&self, config: &str, words: &str) -> Ran {
        Running::start(&mut self.command(config, words, None)).wait()
    }

    /// Runs a command as a user who is logged in on `host`.
    pub fn on(&self, host: &str, words: &str) -> Ran {
        self.with(&format!("{host}/etc/clew/client.toml"), words)
    }

    pub fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.on(HEAD, &format!("{words} --json")).ok()).unwrap()
    }

    /// Issues a token, saves its client config as `file`, and gives its id.
    pub fn issue(&self, file: &str, options: &str) -> String {
        self.clew.write(file, self.on(HEAD, &format!("token issue {options}")).ok());
        let tokens = self.json("token list");
        tokens.as_array().unwrap().last().unwrap()["id"].as_str().unwrap().to_owned()
    }

    pub fn config(&self, file: &str) -> ClientConfig {
        clew_config::load(&self.clew.path(file)).unwrap()
    }

    pub fn authority(&self) -> Authority {
        Authority::load(&self.path(HEAD, "var/lib/clew/resourcemanager/credentials")).unwrap()
    }

    pub fn holding(&self, token: &str) -> Dialer {
        Dialer::with_token(&self.authority().certificate(), token).unwrap()
    }

    pub fn claiming(&self, claims: Claims) -> Dialer {
        self.holding(&self.authority().token_signer().sign(&claims))
    }

    /// `daemon` is `node` or `resourcemanager`.
    pub fn credentials(&self, host: &str, daemon: &str) -> Credentials {
        Credentials::load(&self.path(host, &format!("var/lib/clew/{daemon}/credentials"))).unwrap()
    }

    pub fn address(&self, host: &str, role: &str) -> String {
        format!("{}:{}", self.addresses[host], if role == MANAGER { 7400 } else { 7401 })
    }

    /// A connection to one of the head's daemons.
    pub async fn link(&self, dialer: &Dialer, role: &str) -> Link {
        let peer = if role == MANAGER { Role::ResourceManager } else { Role::Node(HEAD) };
        let (address, started) = (self.address(HEAD, role), std::time::Instant::now());
        loop {
            // A handshake can time out on a busy host.
            match dialer.connect(&address, peer).await {
                Ok(link) => return link,
                Err(status) => assert!(started.elapsed() < clew_test_support::PATIENCE, "{status}"),
            }
        }
    }

    /// Waits for a line of `log` in the head's ResourceManager that has the `action`.
    pub fn audited(&self, log: &str, action: &str) -> Value {
        wait_for(action, || {
            let text = self.read(HEAD, &format!("var/lib/clew/resourcemanager/{log}"));
            let mut lines =
                text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            lines.find(|line| line["action"] == action)
        })
    }
}
