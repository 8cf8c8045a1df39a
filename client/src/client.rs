//! A user's calls to the ResourceManager.

use std::time::Duration;

use clew_net::{Dialer, Leader, Link, Role, is_transient};
use clew_proto::{
    AppId,
    limits::{self, Invalid, PAGE, require},
    v1::{
        AppFilter, AppList, AppRef, AppStatus, ClusterStatus, ContainerFilter, ContainerList,
        Drain, Empty, Listener, NodeFilter, NodeRef, NodeStatus, Submission, UsageFilter, UsageRow,
        agent_client::AgentClient, cluster_client::ClusterClient,
    },
};
use prost::Message;
use tonic::{Response, Status, Streaming};

use crate::{ClientConfig, Error, memory::Memory};

/// How long a call waits for a leader: a few failovers' worth.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);
/// An app runs on without a leader, so one who watches it waits much longer.
const WATCH_PATIENCE: Duration = Duration::from_secs(60 * 60);

/// Every call finds the leader by itself, and rides out a failover.
#[derive(Clone)]
pub struct Client {
    pub(crate) leader: Leader,
    /// Absent on a cluster host, whose agent knows.
    memory: Option<Memory>,
}

/// An app's status as it changes.
pub struct Watch {
    client: Client,
    app: AppId,
    stream: Option<Streaming<AppStatus>>,
    patience: Duration,
    ended: bool,
}

impl Client {
    /// Connects at the first call.
    pub fn new(config: &ClientConfig) -> Result<Self, Error> {
        require(!config.resourcemanagers.is_empty(), || {
            "the client's config lists no ResourceManager".into()
        })?;
        let dialer = match (config.token.as_str(), &config.agent) {
            ("", Some(socket)) => Dialer::with_agent(&config.ca, socket),
            ("", None) => {
                Err(Invalid("the client's config has neither `token` nor `agent`".into()))?
            }
            (token, _) => Dialer::with_token(&config.ca, token)?,
        };
        let leader = Leader::new(dialer, config.resourcemanagers.clone());
        let memory = Memory::of(&config.ca).filter(|_| !config.token.is_empty());
        memory.iter().for_each(|memory| leader.learn(memory.recall()));
        Ok(Self { leader, memory })
    }

    /// For a server that calls one ResourceManager for its own callers. It writes no file.
    pub fn at(address: &str, ca: &str, token: &str) -> Result<Self, Error> {
        let leader = Leader::new(Dialer::with_token(ca, token)?, Vec::new()).only(address.into());
        Ok(Self { leader, memory: None })
    }

    /// False from when a call loses the leader until one finds the next.
    pub fn has_leader(&self) -> bool {
        self.leader.is_connected()
    }

    /// Submits an app, once, however often the call has to be repeated. Its files must be staged.
    pub async fn submit(&self, mut submission: Submission) -> Result<AppId, Error> {
        if submission.key.is_empty() {
            submission.key = clew_net::random::<16>().into();
        }
        limits::require_size("the submission", submission.encoded_len(), limits::SUBMISSION_BYTES)?;
        let accepted =
            self.call(submission, async |link, it| ClusterClient::new(link).submit_app(it).await);
        Ok(AppId(accepted.await?.app))
    }

    /// An id for `Submission.app`.
    pub async fn reserve(&self) -> Result<AppId, Error> {
        let reserve = async |link, it| ClusterClient::new(link).reserve_app(it).await;
        Ok(AppId(self.call(Empty {}, reserve).await?.app))
    }

    pub async fn app(&self, app: AppId) -> Result<AppStatus, Error> {
        self.call(AppRef { app: app.0 }, async |link, it| {
            ClusterClient::new(link).get_app(it).await
        })
        .await
    }

    /// At most `most` apps, newest first.
    pub async fn apps(&self, mut filter: AppFilter, most: usize) -> Result<Vec<AppStatus>, Error> {
        let mut apps = Vec::new();
        while apps.len() < most {
            filter.limit = PAGE.min(most - apps.len()) as u32;
            let page = self.call(filter.clone(), async |link, it| {
                ClusterClient::new(link).list_apps(it).await
            });
            let AppList { apps: page, last: no_more } = page.await?;
            let Some(last) = page.last() else { break };
            filter.before = last.id;
            apps.extend(page);
            if no_more {
                break;
            }
        }
        Ok(apps)
    }

    /// An app's containers, running and ended, in order of id.
    pub async fn containers(&self, app: AppId) -> Result<ContainerList, Error> {
        let mut all = ContainerList { next: Some(0), ..ContainerList::default() };
        while let Some(after) = all.next {
            let page = self.call(ContainerFilter { app: app.0, after }, async |link, it| {
                ClusterClient::new(link).list_containers(it).await
            });
            let page = page.await?;
            all.containers.extend(page.containers);
            (all.next, all.forgotten) = (page.next, page.forgotten);
        }
        Ok(all)
    }

    /// What each user's apps have taken in each queue.
    pub async fn usage(&self, filter: UsageFilter) -> Result<Vec<UsageRow>, Error> {
        let report =
            self.call(filter, async |link, it| ClusterClient::new(link).get_usage(it).await);
        Ok(report.await?.rows)
    }

    pub async fn kill(&self, app: AppId) -> Result<AppStatus, Error> {
        self.call(AppRef { app: app.0 }, async |link, it| {
            ClusterClient::new(link).kill_app(it).await
        })
        .await
    }

    pub fn watch(&self, app: AppId) -> Watch {
        Watch { client: self.clone(), app, stream: None, patience: PATIENCE, ended: false }
    }

    /// Every node, in order of name.
    pub async fn nodes(&self) -> Result<Vec<NodeStatus>, Error> {
        let mut nodes = Vec::<NodeStatus>::new();
        loop {
            let filter = NodeFilter {
                after: nodes.last().map(|node| node.name.clone()).unwrap_or_default(),
            };
            let page = self
                .call(filter, async |link, it| ClusterClient::new(link).list_nodes(it).await)
                .await?;
            let full = page.nodes.len() == PAGE;
            nodes.extend(page.nodes);
            if !full {
                return Ok(nodes);
            }
        }
    }

    pub async fn node(&self, name: &str) -> Result<NodeStatus, Error> {
        self.call(NodeRef { name: name.into() }, async |link, it| {
            ClusterClient::new(link).get_node(it).await
        })
        .await
    }

    /// Fails unless the user, and no other, listens on a port of the node.
    pub async fn check_listener(
        &self,
        node: &NodeStatus,
        user: &str,
        port: u16,
    ) -> Result<(), Error> {
        let link = self.leader.dialer().connect(&node.address, Role::Node(&node.name)).await?;
        let listener = Listener { user: user.into(), port: port.into() };
        Ok(AgentClient::new(link).check_listener(listener).await.map(drop)?)
    }

    pub async fn drain(&self, name: &str, deadline: Option<Duration>) -> Result<NodeStatus, Error> {
        let drain =
            Drain { name: name.into(), deadline_ms: deadline.map(|span| span.as_millis() as u64) };
        self.call(drain, async |link, it| ClusterClient::new(link).drain_node(it).await).await
    }

    pub async fn resume(&self, name: &str) -> Result<NodeStatus, Error> {
        let node = NodeRef { name: name.into() };
        self.call(node, async |link, it| ClusterClient::new(link).resume_node(it).await).await
    }

    pub async fn cluster(&self) -> Result<ClusterStatus, Error> {
        self.call(Empty {}, async |link, it| ClusterClient::new(link).get_cluster(it).await).await
    }

    /// The host:port of each of the cluster's ResourceManagers, as the leader lists them.
    pub async fn resourcemanagers(&self) -> Result<Vec<String>, Error> {
        let ask = |link| async move { ClusterClient::new(link).get_cluster(Empty {}).await };
        Ok(clew_net::named_in(&self.leader.call(PATIENCE, ask).await?).unwrap_or_default())
    }

    /// Sends `request` to the leader with `rpc`, as often as it takes to find the leader.
    pub async fn call<Q: Clone, A, F>(
        &self,
        request: Q,
        rpc: impl Fn(Link, Q) -> F,
    ) -> Result<A, Error>
    where
        F: Future<Output = Result<Response<A>, Status>>,
    {
        let response = self.leader.call(PATIENCE, |link| rpc(link, request.clone())).await?;
        if let (Some(named), Some(memory)) = (self.leader.learn_from(&response), &self.memory) {
            memory.keep(&named);
        }
        Ok(response.into_inner())
    }
}

impl Watch {
    /// The next status, or `None` once the app has ended and holds no container. Cancel-safe.
    pub async fn next(&mut self) -> Result<Option<AppStatus>, Error> {
        while !self.ended {
            let Some(stream) = &mut self.stream else {
                let app = AppRef { app: self.app.0 };
                let open = |link| async move { ClusterClient::new(link).watch_app(app).await };
                self.stream =
                    Some(self.client.leader.call(self.patience, open).await?.into_inner());
                self.patience = WATCH_PATIENCE;
                continue;
            };
            match stream.message().await {
                Ok(Some(status)) => {
                    self.ended = status.outcome.is_some() && status.containers == 0;
                    return Ok(Some(status));
                }
                Err(status) if !is_transient(&status) => return Err(status.into()),
                // The leader has fallen or stepped down.
                Ok(None) | Err(_) => self.stream = None,
            }
        }
        Ok(None)
    }

    /// The status with which the app ends.
    pub async fn until_ended(mut self) -> Result<AppStatus, Error> {
        let mut last = AppStatus::default();
        while let Some(status) = self.next().await? {
            last = status;
        }
        Ok(last)
    }
}
