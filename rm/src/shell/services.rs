//! The gRPC services. Each finds out who is calling, and passes the call to the core.

use std::{pin::Pin, sync::Arc};

use clew_net::{Seats, UserCaller, check_generation};
use clew_proto::{
    AppId,
    v1::{
        cluster_server::{Cluster, ClusterServer},
        files_server::FilesServer,
        masters_server::{Masters, MastersServer},
        nodes_server::{Nodes, NodesServer},
        queues_server::{Queues, QueuesServer},
        trust_server::TrustServer,
        *,
    },
};
use tokio::sync::{mpsc, watch};
use tokio_stream::{
    Stream, StreamExt,
    wrappers::{ReceiverStream, WatchStream},
};
use tonic::{Code, Response, Status, Streaming, service::Routes};

use super::{
    apps::{Apps, Found},
    handle::{Handle, Sink},
};
use crate::{
    cluster::{self, Event, Peer, Reply, Request},
    files::FileService,
    trust::{Gate, TrustService, User, Visit},
};

/// A registration lists every container, and an outcome is cut rather than refused.
const REPORT_BYTES: usize = 16 << 20;
/// Of gathered logs. Each holds a few chunks in memory.
const READERS_PER_USER: usize = 64;
const READ_APP: &str = "read an app";

type Call<T> = tonic::Request<T>;
type Answer<T> = Result<Response<T>, Status>;
type Outgoing<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

#[derive(Clone)]
struct Front {
    core: Handle,
    apps: Apps,
    gate: Gate,
    readers: Seats,
}

pub fn routes(apps: Apps, files: FileService, trust: TrustService) -> Routes {
    let (core, gate) = (apps.core.clone(), files.gate.clone());
    let front = Front { core, apps, gate, readers: Seats::default() };
    Routes::new(ClusterServer::new(front.clone()))
        .add_service(QueuesServer::new(front.clone()))
        .add_service(MastersServer::new(front.clone()).max_decoding_message_size(REPORT_BYTES))
        .add_service(NodesServer::new(front).max_decoding_message_size(REPORT_BYTES))
        .add_service(FilesServer::new(files))
        .add_service(TrustServer::new(trust))
}

impl Front {
    /// Any user may read.
    async fn read<T: Send + 'static, R: Send + 'static>(
        &self,
        call: Call<T>,
        read: fn(&cluster::Cluster, T) -> Result<R, Status>,
    ) -> Answer<R> {
        self.gate.visit(&call, "read the cluster's state").user().await?;
        Ok(self.gate.answer(self.core.query(move |core| read(core, call.into_inner())).await?))
    }

    async fn change<T>(
        &self,
        call: Call<T>,
        request: fn(T) -> Request,
    ) -> Result<(UserCaller, Reply), Status> {
        let call = call.map(request);
        let (action, object) = describe(call.get_ref());
        let user = self.gate.visit(&call, action).user().await?;
        let caller =
            user.resolve(matches!(call.get_ref(), Request::Submit(_) | Request::Reserve)).await?;
        let apps = self.apps.clone();
        let change = async move { apps.call(caller, call.into_inner()).await };
        let reply = user.visit.change(change, move |reply| match reply {
            Some(Reply::Accepted(app)) => format!("app {app}"),
            _ => object,
        });
        Ok((user.caller, reply.await?))
    }

    async fn change_app<T>(&self, call: Call<T>, request: fn(T) -> Request) -> Answer<AppStatus> {
        let (user, Reply::App(status)) = self.change(call, request).await? else { mismatched() };
        Ok(Response::new(as_seen_by(&user, *status)))
    }

    async fn change_node<T>(&self, call: Call<T>, request: fn(T) -> Request) -> Answer<NodeStatus> {
        let (_, Reply::Node(status)) = self.change(call, request).await? else { mismatched() };
        Ok(Response::new(*status))
    }

    /// An app's details are for those who may read its logs.
    async fn own_app<T: Send + 'static>(
        &self,
        visit: Visit,
        app: AppId,
        read: impl Fn(&cluster::Cluster) -> Result<T, Status> + Copy + Send + 'static,
    ) -> Result<(UserCaller, Found<T>), Status> {
        let User { caller, visit } = visit.user().await?;
        let found = self.apps.find(app, read).await?;
        let denied = Status::permission_denied(format!("app {app} belongs to {}", found.owner()));
        let own = caller.acts_for(found.owner()).then_some((caller, found));
        visit.screen(&format!("app {app}"), own.ok_or(denied))
    }

    /// The stream fails once the caller's token is revoked.
    fn until_revoked<T>(
        &self,
        caller: UserCaller,
        stream: impl Stream<Item = Result<T, Status>> + Send + 'static,
    ) -> Response<Outgoing<T>> {
        let mut changed = self.gate.roster_changes();
        Response::new(Box::pin(stream.map(move |item| {
            changed().iter().try_for_each(|term| caller.check(&term.roster))?;
            item
        })))
    }
}

#[tonic::async_trait]
impl Cluster for Front {
    type WatchAppStream = Outgoing<AppStatus>;
    type ReadGatheredLogsStream = Outgoing<LogChunk>;

    async fn submit_app(&self, call: Call<Submission>) -> Answer<AppRef> {
        let reply = self.change(call, |submission| Request::Submit(submission.into())).await?;
        let (_, Reply::Accepted(AppId(app))) = reply else { mismatched() };
        Ok(self.gate.answer(AppRef { app }))
    }

    async fn reserve_app(&self, call: Call<Empty>) -> Answer<AppRef> {
        let reply = self.change(call, |_| Request::Reserve).await?;
        let (_, Reply::Accepted(AppId(app))) = reply else { mismatched() };
        Ok(Response::new(AppRef { app }))
    }

    async fn get_app(&self, call: Call<AppRef>) -> Answer<AppStatus> {
        let (visit, app) = (self.gate.visit(&call, READ_APP), AppId(call.get_ref().app));
        let (_, found) = self.own_app(visit, app, move |core| core.app_status(app)).await?;
        Ok(self.gate.answer(self.apps.status(found).await?))
    }

    async fn watch_app(&self, call: Call<AppRef>) -> Answer<Self::WatchAppStream> {
        let (visit, app) = (self.gate.visit(&call, READ_APP), AppId(call.get_ref().app));
        let (caller, found) = self.own_app(visit, app, |_| Ok(())).await?;
        if let Found::Core(..) = found {
            let (sender, receiver) = watch::channel(None);
            let sink = Sink::Watcher(sender.clone());
            let attend = move |_| async move { sender.closed().await };
            match self.core.open(Peer::Watcher(app), sink, attend).await {
                // It has moved just now.
                Err(refusal) if refusal.code() == Code::NotFound => {}
                Err(refusal) => return Err(refusal),
                Ok(()) => {
                    let statuses = WatchStream::new(receiver)
                        .filter_map(|latest| Some(latest?.map(Arc::unwrap_or_clone)));
                    return Ok(self.until_revoked(caller, statuses));
                }
            }
        }
        let found = self.apps.find(app, move |core| core.app_status(app)).await?;
        Ok(Response::new(Box::pin(tokio_stream::once(Ok(self.apps.status(found).await?)))))
    }

    async fn list_apps(&self, call: Call<AppFilter>) -> Answer<AppList> {
        let user = self.gate.visit(&call, "list the apps").user().await?.caller;
        let mut filter = call.into_inner();
        // Which apps match would tell what their names are.
        if !filter.name.is_empty() && !confine(&user, &mut filter.user) {
            return Ok(self.gate.answer(AppList { apps: Vec::new(), last: true }));
        }
        let list = self.apps.list(filter).await?;
        let apps = list.apps.into_iter().map(|app| as_seen_by(&user, app)).collect();
        Ok(self.gate.answer(AppList { apps, ..list }))
    }

    async fn kill_app(&self, call: Call<AppRef>) -> Answer<AppStatus> {
        self.change_app(call, |AppRef { app }| Request::Kill(AppId(app))).await
    }

    async fn list_containers(&self, call: Call<ContainerFilter>) -> Answer<ContainerList> {
        let ContainerFilter { app, after } = *call.get_ref();
        let (visit, app) = (self.gate.visit(&call, READ_APP), AppId(app));
        let (_, found) = self.own_app(visit, app, move |it| it.list_containers(app, after)).await?;
        Ok(self.gate.answer(self.apps.containers(found, after).await?))
    }

    async fn read_gathered_logs(&self, call: Call<LogRequest>) -> Answer<Outgoing<LogChunk>> {
        let (visit, app) = (self.gate.visit(&call, "read logs"), AppId(call.get_ref().app));
        let (caller, Found::History(found)) = self.own_app(visit, app, |_| Ok(())).await? else {
            return Err(Status::failed_precondition(format!(
                "app {app} is not in the history yet"
            )));
        };
        let seat = self.readers.take(caller.name.clone(), READERS_PER_USER).ok_or_else(|| {
            Status::resource_exhausted(format!("a user may read {READERS_PER_USER} logs at once"))
        })?;
        let mut reader = self.apps.history.logs(found, call.into_inner()).await?;
        let (line, chunks) = mpsc::channel(1);
        tokio::spawn(async move {
            while let Some(chunk) = reader.next().await.transpose()
                && line.send(chunk).await.is_ok()
            {}
            drop(seat);
        });
        Ok(self.until_revoked(caller, ReceiverStream::new(chunks)))
    }

    async fn get_usage(&self, call: Call<UsageFilter>) -> Answer<UsageList> {
        let User { caller, visit } = self.gate.visit(&call, "read the usage").user().await?;
        let mut filter = call.into_inner();
        let denied = || Status::permission_denied("only an admin may read another user's usage");
        visit.screen("", confine(&caller, &mut filter.user).then_some(()).ok_or_else(denied))?;
        Ok(self.gate.answer(self.apps.usage(filter).await?))
    }

    async fn list_nodes(&self, call: Call<NodeFilter>) -> Answer<NodeList> {
        self.read(call, |core, filter| Ok(core.list_nodes(&filter))).await
    }

    async fn get_node(&self, call: Call<NodeRef>) -> Answer<NodeStatus> {
        self.read(call, |core, node| core.node_status(&node.name)).await
    }

    async fn drain_node(&self, call: Call<Drain>) -> Answer<NodeStatus> {
        self.change_node(call, Request::Drain).await
    }

    async fn resume_node(&self, call: Call<NodeRef>) -> Answer<NodeStatus> {
        self.change_node(call, |node| Request::Resume(node.name)).await
    }

    async fn get_cluster(&self, call: Call<Empty>) -> Answer<ClusterStatus> {
        let read = self.read(call, |core, _| Ok((core.cluster_status(), core.dropped_apps())));
        Ok(read.await?.map(|(mut status, dropped)| {
            status.problems.extend(self.core.view.trouble().map(|trouble| trouble.0));
            self.apps.history.describe(&mut status, dropped);
            status
        }))
    }
}

#[tonic::async_trait]
impl Queues for Front {
    async fn list_queues(&self, call: Call<Empty>) -> Answer<QueueList> {
        self.read(call, |core, _| Ok(core.list_queues())).await
    }

    async fn get_queue(&self, call: Call<QueueRef>) -> Answer<QueueStatus> {
        self.read(call, |core, queue| core.queue_status(&queue.path)).await
    }

    async fn reload_queues(&self, call: Call<QueueFile>) -> Answer<QueueList> {
        let reply = self.change(call, |file| Request::ReloadQueues(file.text)).await?;
        let (_, Reply::Queues(queues)) = reply else { mismatched() };
        Ok(Response::new(queues))
    }

    async fn move_app(&self, call: Call<AppMove>) -> Answer<AppStatus> {
        self.change_app(call, |to| Request::Move { app: AppId(to.app), queue: to.queue }).await
    }

    async fn set_priority(&self, call: Call<AppPriority>) -> Answer<AppStatus> {
        let request =
            |AppPriority { app, priority }| Request::SetPriority { app: AppId(app), priority };
        self.change_app(call, request).await
    }
}

#[tonic::async_trait]
impl Masters for Front {
    type AttendStream = Outgoing<MasterNews>;

    async fn attend(&self, call: Call<Streaming<MasterReport>>) -> Answer<Self::AttendStream> {
        let mut visit = self.gate.visit(&call, "attend as a master");
        let peer = Peer::Master(visit.master().await?);
        let event = |stream, report| Event::MasterReport { stream, report };
        let news = self.core.converse(peer, call.into_inner(), Sink::Master, event).await;
        let (news, mut changed) = (visit.screen("", news)?, self.gate.roster_changes());
        visit.stay()?;
        Ok(Response::new(Box::pin(news.map(move |news| {
            let resourcemanagers = changed().map(|term| term.roster.resourcemanagers.clone());
            Ok(MasterNews { resourcemanagers: resourcemanagers.unwrap_or_default(), ..news? })
        }))))
    }
}

#[tonic::async_trait]
impl Nodes for Front {
    type JoinStream = Outgoing<NodeOrders>;

    async fn join(&self, call: Call<Streaming<NodeReport>>) -> Answer<Self::JoinStream> {
        let node = self.gate.visit(&call, "join as a node").node().await?;
        let (peer, mut changed) = (Peer::Node(node.name.clone()), self.gate.roster_changes());
        let event = |stream, report| Event::NodeReport { stream, report };
        let orders = self.core.converse(peer, call.into_inner(), Sink::Node, event).await?;
        // Each report is answered, so the stream of a revoked node ends by its next.
        Ok(Response::new(Box::pin(orders.map(move |orders| {
            let roster = changed().map(|term| term.roster.clone());
            roster.iter().try_for_each(|it| check_generation(it, &node.name, node.generation))?;
            Ok(NodeOrders { roster, ..orders? })
        }))))
    }
}

/// Narrows a filter's `user` to those whom the caller acts for. False if that leaves nobody.
fn confine(caller: &UserCaller, user: &mut String) -> bool {
    if user.is_empty() && !caller.admin {
        user.clone_from(&caller.name);
    }
    caller.acts_for(user)
}

/// Others see what an app takes of the cluster, and no text that came from it.
fn as_seen_by(user: &UserCaller, app: AppStatus) -> AppStatus {
    if user.acts_for(&app.user) {
        return app;
    }
    AppStatus {
        id: app.id,
        user: app.user,
        queue: app.queue,
        priority: app.priority,
        state: app.state,
        submitted_ms: app.submitted_ms,
        started_ms: app.started_ms,
        ended_ms: app.ended_ms,
        containers: app.containers,
        allocated: app.allocated,
        allotted: app.allotted,
        ..AppStatus::default()
    }
}

/// A request's action and object, for the audit log.
fn describe(request: &Request) -> (&'static str, String) {
    match request {
        // Not its name, which by default is its command line.
        Request::Submit(_) => ("submit an app", String::new()),
        Request::Reserve => ("reserve an app's id", String::new()),
        Request::Kill(app) => ("kill an app", format!("app {app}")),
        Request::Move { app, queue } => ("move an app", format!("app {app} to {queue}")),
        Request::SetPriority { app, priority } => {
            ("set a priority", format!("app {app} to {priority}"))
        }
        Request::Drain(drain) => ("drain a node", format!("node {}", drain.name)),
        Request::Resume(name) => ("resume a node", format!("node {name}")),
        Request::Confirm => unreachable!("no user asks for it"),
        Request::ReloadQueues(text) => {
            ("reload the queues", format!("SHA-256 {}", clew_net::sha256(text.as_bytes())))
        }
    }
}

fn mismatched() -> ! {
    unreachable!("each kind of request has its kind of reply")
}
