//! A node's directory and credentials, and a NodeManager running on them.

use std::{ffi::OsString, fs::Permissions, os::unix::fs::PermissionsExt, process};

use clew_agent::{Config, Error};
use clew_net::{Authority, Credentials, Dialer, Link, Role};
use clew_proto::v1::{agent_client::AgentClient, *};
use tempfile::TempDir;
use tokio::{
    net::UnixListener,
    sync::{mpsc, oneshot},
    task::JoinHandle,
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;

use crate::{
    manager::Manager,
    peers::{Call, Launcher, Leader, soon},
};

pub const APP: u64 = 7;
/// The owner of the app: an account that every Linux has.
pub const OWNER: &str = "nobody";
pub const HOUR_MS: u64 = 3_600_000;
const NODE: &str = "node-1";

pub struct Site {
    pub config: Config,
    pub authority: Authority,
    pub manager: Manager,
    top: TempDir,
    socket: Option<UnixListener>,
}

pub struct Process {
    stop: oneshot::Sender<()>,
    pub ready: oneshot::Receiver<()>,
    pub task: JoinHandle<Result<(), Error>>,
}

/// A NodeManager that has joined, and its peers.
pub struct Node {
    pub process: Process,
    pub launcher: Launcher,
    pub leader: Leader,
    ca: String,
    signer: clew_net::TokenSigner,
}

impl Site {
    pub async fn new() -> Self {
        let (top, authority) = (TempDir::new().unwrap(), Authority::generate().unwrap());
        let (dir, keys) = (top.path().join("node"), top.path().join("node-keys"));
        for dir in [top.path(), &dir] {
            std::fs::create_dir_all(dir).unwrap();
            std::fs::set_permissions(dir, Permissions::from_mode(0o755)).unwrap();
        }
        authority.issue(Role::Node(NODE), &keys).unwrap();
        authority.issue(Role::ResourceManager, &top.path().join("keys")).unwrap();
        let manager = Manager::start(Credentials::load(&top.path().join("keys")).unwrap()).await;
        let (listen, managers) = ("127.0.0.1:0".parse().unwrap(), vec![manager.address.clone()]);
        let mut config = Config::new(NODE, dir, keys, listen, managers);
        config.system_users.push(OWNER.into());
        config.start_launcher = false;
        config.health.min_free_disk_percent = 0;
        Self { config, authority, manager, top, socket: None }
    }

    /// Another ResourceManager, which the node tries first.
    pub async fn add_manager(&mut self) -> Manager {
        let manager = Manager::start(Credentials::load(&self.top.path().join("keys")).unwrap());
        let manager = manager.await;
        self.config.resourcemanagers.insert(0, manager.address.clone());
        manager
    }

    pub fn spawn(&self, launcher_command: &[&str]) -> Process {
        let ((stop, stopped), (announce, ready)) = (oneshot::channel(), oneshot::channel());
        let command = launcher_command.iter().map(OsString::from).collect();
        let announce = move || announce.send(()).unwrap_or_default();
        let stopped = async { stopped.await.unwrap_or_default() };
        let task =
            tokio::spawn(clew_agent::run(self.config.clone(), command, drop, announce, stopped));
        Process { stop, ready, task }
    }

    pub async fn launcher(&mut self, held: Vec<Held>) -> Launcher {
        let socket = self.socket.get_or_insert_with(|| Launcher::listen(&self.config.dir));
        Launcher::accept(socket, held).await
    }

    pub async fn leader(&mut self) -> Leader {
        Leader::welcome(soon(self.manager.joins.recv()).await.unwrap(), HOUR_MS).await
    }

    pub async fn start(&mut self, held: Vec<Held>) -> Node {
        let process = self.spawn(&[]);
        let (launcher, leader) = (self.launcher(held).await, self.leader().await);
        let (ca, signer) = (self.authority.certificate(), self.authority.token_signer());
        Node { process, launcher, leader, ca, signer }
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        // Unpacked archives are read-only.
        process::Command::new("chmod").args(["-Rf", "u+w"]).arg(self.top.path()).status().ok();
    }
}

impl Process {
    pub async fn stop(self) {
        self.stop.send(()).unwrap();
        soon(self.task).await.unwrap().unwrap();
    }
}

impl Node {
    pub fn user_token(&self, user: &str, admin: bool) -> String {
        self.signer.sign(&Claims { user: user.into(), admin, ..Default::default() })
    }

    pub fn master_token(&self, attempt: u32) -> String {
        let attempt = Some(AttemptClaim { app: APP, attempt });
        self.signer.sign(&Claims { user: OWNER.into(), attempt, ..Default::default() })
    }

    pub fn dialer(&self, token: &str) -> Dialer {
        Dialer::with_token(&self.ca, token).unwrap()
    }

    async fn client(&self, dialer: &Dialer) -> AgentClient<Link> {
        let address = &self.leader.registration.node.as_ref().unwrap().address;
        AgentClient::new(dialer.connect(address, Role::Node(NODE)).await.unwrap())
    }

    pub async fn drive(&self, by: &Dialer) -> Result<Call<ContainerOrders, ContainerNews>, Status> {
        let (outgoing, stream) = mpsc::unbounded_channel();
        let call = self.client(by).await.drive(UnboundedReceiverStream::new(stream)).await?;
        Ok(Call { outgoing: Some(outgoing), incoming: call.into_inner() })
    }

    /// Follows the app's logs.
    pub async fn read_logs(&self, by: &Dialer) -> Result<Call<LogRequest, LogChunk>, Status> {
        let (outgoing, stream) = mpsc::unbounded_channel();
        outgoing.send(LogRequest { app: APP, ..Default::default() }).unwrap();
        let call = self.client(by).await.read_logs(UnboundedReceiverStream::new(stream)).await?;
        Ok(Call { outgoing: Some(outgoing), incoming: call.into_inner() })
    }

    /// The stream of the first attempt's master, past its snapshot.
    pub async fn master(&self) -> Call<ContainerOrders, ContainerNews> {
        let mut call = self.drive(&self.dialer(&self.master_token(1))).await.unwrap();
        assert!(call.expect().await.snapshot);
        call
    }

    pub fn opening(&self, grant: &Grant, files: &[File]) -> ContainerOrders {
        let command =
            Command { argv: vec!["true".into()], files: files.into(), ..Default::default() };
        let open = OpenContainer { grant: Some(self.leader.sign(grant)), command: Some(command) };
        ContainerOrders { open: vec![open], ..Default::default() }
    }
}

pub fn grant(container: u64) -> Grant {
    Grant {
        container,
        app: APP,
        attempt: 1,
        user: OWNER.into(),
        node: Some(NodeAddress { name: NODE.into(), ..Default::default() }),
        epoch: 1,
        expires_ms: HOUR_MS,
        ..Default::default()
    }
}

pub fn held(grant: Grant, links: Vec<clew_proto::v1::Link>) -> Held {
    let update = ContainerUpdate { container: grant.container, ..Default::default() };
    Held { container: Some(ContainerUpdate { grant: Some(grant), ..update }), links }
}
