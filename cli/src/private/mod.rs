//! A cluster of real daemons on loopback that only its starter can use: `clew dev` and `--local`.

mod pid_file;
mod plan;

use std::{
    env, fs,
    fs::{File, Permissions},
    future::pending,
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use clew_client::{Client, ClientConfig};
pub use pid_file::{PidFile, within};
pub use plan::Shape;
use plan::{CONFIG_FILE, Plan};
use tokio::{
    io::AsyncReadExt,
    process::{Child, Command},
    task::JoinSet,
};

use crate::view;

/// Names a file that the cluster's starter keeps locked. Its daemons stop when the lock is gone, so
/// that not even SIGKILL leaves them behind.
pub const LIFELINE: &str = "CLEW_LIFELINE";
const CLIENT_FILE: &str = "client.toml";
const LOG_FILE: &str = "log";

/// Dropping it stops the daemons, those that were started again by hand too.
pub struct PrivateCluster {
    pub client: ClientConfig,
    dir: PathBuf,
    resourcemanagers: Vec<PathBuf>,
    nodes: Vec<PathBuf>,
    exits: JoinSet<(String, ExitStatus)>,
    lifeline: PidFile,
    _claim: File,
}

/// A directory for one cluster's life.
pub struct TemporaryDir(pub PathBuf);

impl TemporaryDir {
    pub fn new() -> Result<Self> {
        let private = Permissions::from_mode(0o700);
        let made = tempfile::Builder::new().prefix("clew-").permissions(private).tempdir();
        Ok(Self(made.context("cannot make a temporary directory")?.keep()))
    }
}

/// `tempfile` would leave the read-only directories of a node's cache.
impl Drop for TemporaryDir {
    fn drop(&mut self) {
        if let Err(error) = clew_agent::remove_tree(&self.0) {
            view::notice(&format!("cannot remove {}: {error}", self.0.display()));
        }
    }
}

impl PrivateCluster {
    /// Returns once every node has joined.
    pub async fn start(dir: &Path, shape: &Shape) -> Result<Self> {
        let made = fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(dir)
            .and_then(|()| fs::metadata(dir));
        let metadata = made.with_context(|| format!("cannot make {}", dir.display()))?;
        let own = metadata.uid() == nix::unistd::geteuid().as_raw() && metadata.mode() & 0o002 == 0;
        ensure!(own, "other users can change {}; choose a directory of your own", dir.display());

        let dir = fs::canonicalize(dir)?;
        let id = plan::cluster_id(&dir)?;
        // Its group could otherwise swap a daemon's folder.
        fs::set_permissions(&dir, Permissions::from_mode(metadata.mode() & !0o020))?;
        let lifeline = PidFile::daemon(&dir);
        let _claim = lifeline.claim(std::process::id())?;
        // One that a killed cluster left would tell clients that this one is ready.
        fs::remove_file(dir.join(CLIENT_FILE)).ok();
        let Plan { client, resourcemanagers, nodes } = Plan::write(&dir, id, shape)?;
        let mut cluster =
            Self { client, dir, resourcemanagers, nodes, exits: JoinSet::new(), lifeline, _claim };
        cluster.start_all("resourcemanager", cluster.resourcemanagers.clone()).await?;
        cluster.start_all("nodemanager", cluster.nodes.clone()).await?;
        Ok(cluster)
    }

    /// How containers are held to their limits, in words.
    pub async fn enforcement(&self) -> Result<String> {
        let nodes = Client::new(&self.client)?.nodes().await?;
        let mode = nodes.first().map(view::node::mode).unwrap_or_default();
        let hint = if mode == "cgroup" { "" } else { " (see `clew doctor`)" };
        Ok(format!("limits enforced by {mode}{hint}"))
    }

    /// Writes the file by which other processes of this user find the cluster.
    pub fn publish(&self) -> Result<PathBuf> {
        let path = self.dir.join(CLIENT_FILE);
        clew_net::write_private(&path, toml::to_string(&self.client)?.as_bytes())?;
        Ok(path)
    }

    pub async fn next_exit(&mut self) -> (String, ExitStatus) {
        match self.exits.join_next().await {
            Some(Ok(exit)) => exit,
            _ => pending().await,
        }
    }

    async fn start_all(&mut self, subcommand: &str, dirs: Vec<PathBuf>) -> Result<()> {
        let children =
            dirs.iter().map(|dir| self.spawn(subcommand, dir)).collect::<Result<Vec<_>>>()?;
        for (dir, mut child) in dirs.iter().zip(children) {
            let name = dir.file_name().unwrap_or_default().display().to_string();
            let mut stdout = child.stdout.take().expect("it was piped");
            if stdout.read_u8().await.is_err() {
                let log = fs::read_to_string(dir.join(LOG_FILE)).unwrap_or_default();
                let reason = log.rsplit_once("error: ").map_or(log.as_str(), |(_, last)| last);
                bail!("{name} did not start: {}", reason.trim());
            }
            self.exits.spawn(async move { (name, child.wait().await.unwrap_or_default()) });
        }
        Ok(())
    }

    fn spawn(&self, subcommand: &str, dir: &Path) -> Result<Child> {
        let log = File::options().create(true).append(true).mode(0o600).open(dir.join(LOG_FILE))?;
        let mut command = Command::new(env::current_exe()?);
        command
            .args([subcommand, "--config"])
            .arg(dir.join(CONFIG_FILE))
            .env(LIFELINE, self.lifeline.path());
        // In a group of its own, Ctrl-C does not reach it: the app is cancelled first.
        command.process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log);
        command.spawn().with_context(|| format!("cannot start a {subcommand}"))
    }
}

impl Drop for PrivateCluster {
    fn drop(&mut self) {
        fs::remove_file(self.dir.join(CLIENT_FILE)).ok();
        // Agents first, as one would replace its launcher.
        PidFile::stop_all(self.nodes.iter().map(|dir| PidFile::daemon(dir)));
        let launchers = self.nodes.iter().map(|dir| PidFile::launcher(dir));
        PidFile::stop_all(
            launchers.chain(self.resourcemanagers.iter().map(|dir| PidFile::daemon(dir))),
        );
    }
}
