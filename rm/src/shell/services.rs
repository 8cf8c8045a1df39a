//! The gRPC services. Each finds out who is calling, and passes the call to the core.

use std::{ffi::CString, pin::Pin, sync::Arc};

use clew_net::{TokenVerifier, UserCaller, calling_node};
use clew_proto::{
    AppId,
    v1::{
        cluster_server::{Cluster, ClusterServer},
        files_server::FilesServer,
        masters_server::{Masters, MastersServer},
        nodes_server::{Nodes, NodesServer},
        queues_server::{Queues, QueuesServer},
        *,
    },
};
use nix::unistd::{Group, User, getgrouplist};
use tokio::sync::watch;
use tokio_stream::{Stream, StreamExt, wrappers::WatchStream};
use tonic::{Response, Status, Streaming, service::Routes};

use super::handle::{Handle, Receiver, Sink};
use crate::{
    cluster::{self, Caller, Event, Peer, Reply, Request},
    files::FileService,
};

/// A registration lists every container, and an outcome is cut rather than refused.
const REPORT_BYTES: usize = 16 << 20;

type Call<T> = tonic::Request<T>;
type Answer<T> = Result<Response<T>, Status>;

#[derive(Clone)]
struct Front {
    core: Handle,
    tokens: TokenVerifier,
}

pub fn routes(core: Handle, files: FileService) -> Routes {
    let front = Front { core, tokens: files.tokens.clone() };
    Routes::new(ClusterServer::new(front.clone()))
        .add_service(QueuesServer::new(front.clone()))
        .add_service(MastersServer::new(front.clone()).max_decoding_message_size(REPORT_BYTES))
        .add_service(NodesServer::new(front).max_decoding_message_size(REPORT_BYTES))
        .add_service(FilesServer::new(files))
}

impl Front {
    /// Any user may read.
    async fn read<T: Send + 'static, R: Send + 'static>(
        &self,
        call: Call<T>,
        read: fn(&cluster::Cluster, T) -> Result<R, Status>,
    ) -> Answer<R> {
        self.tokens.user(call.metadata())?;
        self.core.query(move |core| read(core, call.into_inner())).await.map(Response::new)
    }

    async fn change<T>(&self, call: Call<T>, request: fn(T) -> Request) -> Result<Reply, Status> {
        let UserCaller { name, admin } = self.tokens.user(call.metadata())?;
        // The name service may be a remote one.
        let lookup = tokio::task::spawn_blocking(move || Caller {
            groups: groups_of(&name).unwrap_or_default(),
            name,
            admin,
        });
        let caller = lookup.await.map_err(|error| Status::unavailable(error.to_string()))?;
        self.core.call(caller, request(call.into_inner())).await
    }

    async fn change_app<T>(&self, call: Call<T>, request: fn(T) -> Request) -> Answer<AppStatus> {
        let user = self.tokens.user(call.metadata())?;
        let Reply::App(status) = self.change(call, request).await? else { mismatched() };
        Ok(Response::new(as_seen_by(&user, *status)))
    }

    async fn change_node<T>(&self, call: Call<T>, request: fn(T) -> Request) -> Answer<NodeStatus> {
        let Reply::Node(status) = self.change(call, request).await? else { mismatched() };
        Ok(Response::new(*status))
    }
}

#[tonic::async_trait]
impl Cluster for Front {
    type WatchAppStream = Pin<Box<dyn Stream<Item = Result<AppStatus, Status>> + Send>>;

    async fn submit_app(&self, call: Call<Submission>) -> Answer<AppRef> {
        let reply = self.change(call, |submission| Request::Submit(submission.into())).await?;
        let Reply::Accepted(AppId(app)) = reply else { mismatched() };
        Ok(Response::new(AppRef { app }))
    }

    async fn get_app(&self, call: Call<AppRef>) -> Answer<AppStatus> {
        let user = self.tokens.user(call.metadata())?;
        let app = AppId(call.get_ref().app);
        let status = self.core.query(move |core| core.app_status(app)).await?;
        Ok(Response::new(as_seen_by(&user, status)))
    }

    async fn watch_app(&self, call: Call<AppRef>) -> Answer<Self::WatchAppStream> {
        let user = self.tokens.user(call.metadata())?;
        let (sender, receiver) = watch::channel(None);
        let (peer, sink) =
            (Peer::Watcher(AppId(call.get_ref().app)), Sink::Watcher(sender.clone()));
        self.core.open(peer, sink, move |_| async move { sender.closed().await }).await?;
        let statuses = WatchStream::new(receiver).filter_map(move |latest| {
            Some(latest?.map(|status| as_seen_by(&user, Arc::unwrap_or_clone(status))))
        });
        Ok(Response::new(Box::pin(statuses)))
    }

    async fn list_apps(&self, call: Call<AppFilter>) -> Answer<AppList> {
        self.read(call, |core, filter| Ok(core.list_apps(&filter))).await
    }

    async fn kill_app(&self, call: Call<AppRef>) -> Answer<AppStatus> {
        self.change_app(call, |AppRef { app }| Request::Kill(AppId(app))).await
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
        let mut status = self.read(call, |core, _| Ok(core.cluster_status())).await?;
        let trouble = self.core.view.trouble().map(|trouble| trouble.0);
        status.get_mut().problems.extend(trouble);
        Ok(status)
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
        let Reply::Queues(queues) = reply else { mismatched() };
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
    type AttendStream = Receiver<MasterNews>;

    async fn attend(&self, call: Call<Streaming<MasterReport>>) -> Answer<Self::AttendStream> {
        let peer = Peer::Master(self.tokens.master(call.metadata())?);
        let event = |stream, report| Event::MasterReport { stream, report };
        self.core.converse(peer, call.into_inner(), Sink::Master, event).await.map(Response::new)
    }
}

#[tonic::async_trait]
impl Nodes for Front {
    type JoinStream = Receiver<NodeOrders>;

    async fn join(&self, call: Call<Streaming<NodeReport>>) -> Answer<Self::JoinStream> {
        let peer = Peer::Node(calling_node(&call)?);
        let event = |stream, report| Event::NodeReport { stream, report };
        self.core.converse(peer, call.into_inner(), Sink::Node, event).await.map(Response::new)
    }
}

/// What an app printed is for those who may read its logs.
fn as_seen_by(user: &UserCaller, mut status: AppStatus) -> AppStatus {
    if !user.acts_for(&status.user) {
        let failures = status.outcome.iter_mut().flat_map(|outcome| &mut outcome.failures);
        failures.flat_map(|failure| &mut failure.exit).for_each(|exit| exit.stderr_tail.clear());
    }
    status
}

/// By this host's name service, the primary group first.
fn groups_of(user: &str) -> Option<Vec<String>> {
    let primary = User::from_name(user).ok()??.gid;
    let others = getgrouplist(&CString::new(user).ok()?, primary).ok()?;
    let ids = [primary].into_iter().chain(others.into_iter().filter(|&id| id != primary));
    Some(ids.filter_map(|id| Some(Group::from_gid(id).ok()??.name)).collect())
}

fn mismatched() -> ! {
    unreachable!("each kind of request has its kind of reply")
}
