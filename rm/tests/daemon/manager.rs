//! A whole ResourceManager on a thread, and a user, a node and a master to talk to it.

use std::thread;

use clew_net::{Credentials, Dialer, Link, Role};
use clew_proto::v1::{
    cluster_client::ClusterClient, masters_client::MastersClient, nodes_client::NodesClient, *,
};
use clew_rm::Config;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Status, Streaming};

use crate::site::{Site, eventually, soon};

pub struct Manager {
    pub address: String,
    /// An admin's.
    pub link: Link,
    stop: oneshot::Sender<()>,
    thread: thread::JoinHandle<Result<(), clew_rm::Error>>,
}

/// A node's or a master's end of its stream.
pub struct Line<Out, In> {
    out: mpsc::UnboundedSender<Out>,
    incoming: Streaming<In>,
}

impl Manager {
    /// Number `n` of the site. It may stand by.
    pub async fn start(site: &Site, n: u16) -> Self {
        let config = Config { listen: site.address(n), ..site.config.clone() };
        let ((ready, is_ready), (stop, stopped)) = (oneshot::channel(), oneshot::channel());
        let thread = thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let run =
                clew_rm::run(config, drop, || _ = ready.send(()), async { _ = stopped.await });
            runtime.unwrap().block_on(run)
        });
        if soon(is_ready).await.is_err() {
            panic!("it did not start: {:?}", thread.join());
        }
        let claims = Claims { user: "ann".into(), admin: true, ..Claims::default() };
        let address = site.address(n).to_string();
        let link = dial(site, &address, &site.authority.token_signer().sign(&claims)).await;
        Self { address, link, stop, thread }
    }

    pub async fn lead(site: &Site) -> Self {
        let manager = Self::start(site, 1).await;
        manager.status().await;
        manager
    }

    /// Fails if the daemon has panicked or given up.
    pub fn stop(self) {
        drop(self.stop);
        self.thread.join().unwrap().unwrap();
    }

    pub fn cluster(&self) -> ClusterClient<Link> {
        ClusterClient::new(self.link.clone())
    }

    /// Waits until it leads.
    pub async fn status(&self) -> ClusterStatus {
        eventually(async || self.cluster().get_cluster(Empty {}).await).await.into_inner()
    }

    pub fn submit(&self, it: Submission) -> impl Future<Output = Result<u64, Status>> + use<> {
        let mut cluster = self.cluster();
        async move { Ok(soon(cluster.submit_app(it)).await?.into_inner().app) }
    }

    pub async fn app(&self, app: u64) -> Result<AppStatus, Status> {
        Ok(self.cluster().get_app(AppRef { app }).await?.into_inner())
    }

    pub async fn node_link(&self, site: &Site) -> Link {
        site.authority.issue(Role::Node("node"), &site.path("node")).unwrap();
        let dialer = Dialer::with_certificate(&Credentials::load(&site.path("node")).unwrap());
        eventually(async || dialer.connect(&self.address, Role::ResourceManager).await).await
    }

    pub async fn join(&self, site: &Site, first: NodeReport) -> Line<NodeReport, NodeOrders> {
        let mut nodes = NodesClient::new(self.node_link(site).await);
        Line::open(first, async |reports| nodes.join(reports).await).await
    }

    /// Registers the node, and waits for its welcome.
    pub async fn node(&self, site: &Site) -> Line<NodeReport, NodeOrders> {
        let mut node = self.join(site, registration(|_| ())).await;
        node.until(|orders| orders.welcome).await;
        node
    }

    pub async fn attend(
        &self,
        site: &Site,
        start: &StartMaster,
        first: MasterReport,
    ) -> Line<MasterReport, MasterNews> {
        let mut env = start.command.iter().flat_map(|command| &command.env);
        let token = env.find_map(|entry| entry.strip_prefix(b"CLEW_TOKEN=")).unwrap();
        let link = dial(site, &self.address, str::from_utf8(token).unwrap()).await;
        Line::open(first, async |reports| MastersClient::new(link).attend(reports).await).await
    }

    /// Registers the master, and waits for its welcome.
    pub async fn master(&self, site: &Site, start: &StartMaster) -> Line<MasterReport, MasterNews> {
        let register = Some(MasterRegistration::default());
        let mut master =
            self.attend(site, start, MasterReport { register, ..MasterReport::default() }).await;
        master.until(|news| news.welcome).await;
        master
    }
}

impl<Out, In> Line<Out, In> {
    async fn open(
        first: Out,
        call: impl AsyncFnOnce(
            UnboundedReceiverStream<Out>,
        ) -> Result<tonic::Response<Streaming<In>>, Status>,
    ) -> Self {
        let (out, outgoing) = mpsc::unbounded_channel();
        out.send(first).unwrap();
        Self { out, incoming: soon(call(outgoing.into())).await.unwrap().into_inner() }
    }

    pub fn send(&self, report: Out) {
        self.out.send(report).unwrap();
    }

    /// Skips messages until `wanted` finds something in one, or the stream fails.
    pub async fn read<T>(&mut self, wanted: impl Fn(In) -> Option<T>) -> Result<T, Status> {
        loop {
            let message = soon(self.incoming.message()).await?.expect("the stream just ended");
            if let Some(found) = wanted(message) {
                return Ok(found);
            }
        }
    }

    pub async fn until<T>(&mut self, wanted: impl Fn(In) -> Option<T>) -> T {
        self.read(wanted).await.unwrap()
    }

    pub async fn refusal(&mut self) -> Status {
        self.read(|_| None::<()>).await.unwrap_err()
    }
}

impl Line<NodeReport, NodeOrders> {
    pub async fn next_master(&mut self) -> StartMaster {
        self.until(|mut orders| orders.start.pop()).await
    }
}

pub fn registration(change: impl FnOnce(&mut NodeRegistration)) -> NodeReport {
    let mut registration = NodeRegistration {
        node: Some(NodeAddress { name: "node".into(), address: "127.0.0.1:1".into() }),
        capacity: Some(Resources::new(4096, 4000)),
        grant_key: vec![7; 32],
        ..NodeRegistration::default()
    };
    change(&mut registration);
    NodeReport { register: Some(registration), ..NodeReport::default() }
}

pub fn submission(key: impl ToString) -> Submission {
    Submission {
        key: key.to_string().into(),
        name: key.to_string(),
        master: Some(Command { argv: vec!["master".into()], ..Command::default() }),
        master_resources: Some(Resources::new(64, 0)),
        ..Submission::default()
    }
}

async fn dial(site: &Site, address: &str, token: &str) -> Link {
    let dialer = Dialer::with_token(&site.authority.certificate(), token).unwrap();
    eventually(async || dialer.connect(address, Role::ResourceManager).await).await
}
