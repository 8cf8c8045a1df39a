//! ApplicationClientProtocol.

use std::sync::Arc;

use clew_client::{Client, Error};
use clew_proto::{
    AppId,
    v1::{AppFilter, AppStatus, QueueStatus, app_status},
};
use tonic::Code;

use super::{Gateway, directory::Nodes, reports, submission};
use crate::{fault::Fault, ipc::Call, resources, wire::*};

/// The newest apps that a listing looks through.
const LISTED_APPS: usize = 10_000;
/// The `scope` of a query for the caller's own apps.
const OWN_SCOPE: i32 = 2;

pub(super) struct User<'a> {
    pub gateway: &'a Gateway,
    pub gateways: Vec<String>,
    pub name: &'a str,
    pub client: &'a Client,
}

impl User<'_> {
    pub async fn call(&self, call: Call) -> Result<Vec<u8>, Fault> {
        match call.method.as_str() {
            "getNewApplication" => call.answer(|Nothing {}| self.reserve()).await,
            "submitApplication" => call.answer(|it| self.submit(it)).await,
            "getApplicationReport" => call.answer(|it| self.report(it)).await,
            "getApplications" => call.answer(|it| self.list(it)).await,
            "forceKillApplication" => call.answer(|it| self.kill(it)).await,
            "moveApplicationAcrossQueues" => call.answer(|it| self.move_app(it)).await,
            "updateApplicationPriority" => call.answer(|it| self.reprioritize(it)).await,
            "getApplicationAttempts" => call.answer(|it| self.attempts(it)).await,
            "getApplicationAttemptReport" => call.answer(|it| self.attempt(it)).await,
            "getContainers" => call.answer(|it| self.containers(it)).await,
            "getContainerReport" => call.answer(|it| self.container(it)).await,
            "getClusterMetrics" => call.answer(|Nothing {}| self.metrics()).await,
            "getClusterNodes" => call.answer(|it| self.list_nodes(it)).await,
            "getQueueInfo" => call.answer(|it| self.queue(it)).await,
            "getResourceTypeInfo" => call.answer(|Nothing {}| self.resource_types()).await,
            // Clients only log these lists, and clew has nothing to put in them.
            "getQueueUserAcls"
            | "getClusterNodeLabels"
            | "getNodeToLabels"
            | "getNodesToAttributes" => Ok(Vec::new()),
            "getResourceProfiles" | "getResourceProfile" => {
                Err(Fault::yarn("YARNFeatureNotEnabled", "clew has no resource profiles"))
            }
            _ => Err(call.unknown()),
        }
    }

    async fn reserve(&self) -> Result<NewApp, Fault> {
        let AppId(app) = self.client.reserve().await?;
        if i32::try_from(app).is_err() {
            return Err(Fault::refused(format!("YARN's ids cannot hold app {app}")));
        }
        let maximum = resources::to_yarn(Some(&self.usable_nodes().await?.maximum));
        Ok(NewApp { app: Some(self.gateway.ids.app(app)), maximum })
    }

    async fn submit(&self, request: Submit) -> Result<Nothing, Fault> {
        let (Gateway { ids, config, .. }, context) =
            (self.gateway, request.context.unwrap_or_default());
        let maximum = self.usable_nodes().await?.maximum.clone();
        self.client
            .submit(submission(context, *ids, config, self.gateways.clone(), maximum)?)
            .await?;
        Ok(Nothing {})
    }

    async fn report(&self, request: AboutApp) -> Result<AppReports, Fault> {
        let app = self.app(request.app).await?;
        Ok(AppReports { reports: vec![reports::app(self.gateway.ids, &app)] })
    }

    async fn list(&self, query: AppQuery) -> Result<AppReports, Fault> {
        query.check()?;
        let user = if query.scope == OWN_SCOPE { self.name.into() } else { String::new() };
        let ended = [AppState::Finished, AppState::Failed, AppState::Killed].map(i32::from);
        let live = !query.states.is_empty() && !query.states.iter().any(|it| ended.contains(it));
        let states = [app_status::State::Waiting, app_status::State::Running].map(i32::from);
        let filter = AppFilter {
            user,
            states: if live { states.into() } else { vec![] },
            ..Default::default()
        };
        let apps = self.client.apps(filter, LISTED_APPS).await?;
        let found = apps.iter().map(|app| reports::app(self.gateway.ids, app));
        let limit = query.limit.and_then(|it| it.try_into().ok()).unwrap_or(usize::MAX);
        Ok(AppReports { reports: found.filter(|app| query.admits(app)).take(limit).collect() })
    }

    async fn kill(&self, request: AboutApp) -> Result<Done, Fault> {
        let app = self.client.kill(self.gateway.ids.own(request.app)?).await.map_err(about_app)?;
        Ok(Done { done: app.ended_ms.is_some() })
    }

    async fn move_app(&self, request: Move) -> Result<Nothing, Fault> {
        self.client.move_app(self.gateway.ids.own(request.app)?, &request.queue).await?;
        Ok(Nothing {})
    }

    async fn reprioritize(&self, request: Reprioritize) -> Result<Reprioritized, Fault> {
        let (app, priority) =
            (self.gateway.ids.own(request.app)?, request.priority.unwrap_or_default());
        self.client.set_priority(app, priority.value).await.map_err(about_app)?;
        Ok(Reprioritized { priority: Some(priority) })
    }

    async fn attempts(&self, request: AboutApp) -> Result<AttemptReports, Fault> {
        Ok(AttemptReports {
            reports: reports::attempts(self.gateway.ids, &self.app(request.app).await?),
        })
    }

    async fn attempt(&self, request: AboutAttempt) -> Result<AttemptReports, Fault> {
        let id = request.attempt.unwrap_or_default();
        let mut found = self.attempts(AboutApp { app: id.app }).await?;
        found.reports.retain(|report| report.id == Some(id));
        let missing = || Fault::yarn("ApplicationAttemptNotFound", format!("there is no {id}"));
        Some(found).filter(|found| !found.reports.is_empty()).ok_or_else(missing)
    }

    async fn containers(&self, request: AboutAttempt) -> Result<ContainerReports, Fault> {
        let (ids, id) = (self.gateway.ids, request.attempt.unwrap_or_default());
        let all = self.client.containers(ids.own(id.app)?).await.map_err(about_app)?.containers;
        let nodes = self.gateway.directory.nodes(&[]).await?;
        let own = all.iter().filter(|container| container.attempt as i32 == id.attempt);
        let reports = own.map(|container| {
            let unlisted = || NodeId { host: container.node.clone(), port: 0 };
            let node = nodes.by_name.get(&container.node).map_or_else(unlisted, |it| it.0.clone());
            reports::container(ids, container, node)
        });
        Ok(ContainerReports { reports: reports.collect() })
    }

    async fn container(&self, request: AboutContainer) -> Result<ContainerReports, Fault> {
        let id = request.container.unwrap_or_default();
        let mut found = self.containers(AboutAttempt { attempt: id.attempt }).await?;
        found.reports.retain(|report| report.id == Some(id));
        let missing = || Fault::yarn("ContainerNotFound", format!("there is no {id}"));
        Some(found).filter(|found| !found.reports.is_empty()).ok_or_else(missing)
    }

    async fn metrics(&self) -> Result<ClusterMetrics, Fault> {
        let all = self.list_nodes(NodeQuery::default()).await?.reports;
        let count =
            |state: NodeState| all.iter().filter(|node| node.state() == state).count() as i32;
        let nodes = cluster_metrics::Nodes {
            all: all.len() as i32 - count(NodeState::Lost),
            active: count(NodeState::Running),
            decommissioning: count(NodeState::Decommissioning),
            decommissioned: count(NodeState::Decommissioned),
            lost: count(NodeState::Lost),
            unhealthy: count(NodeState::Unhealthy),
        };
        Ok(ClusterMetrics { nodes: Some(nodes) })
    }

    async fn list_nodes(&self, query: NodeQuery) -> Result<NodeReports, Fault> {
        let nodes = Nodes::new(self.client.nodes().await?);
        let all = nodes.by_name.values().map(|(id, status)| reports::node(id, status));
        let wanted =
            |node: &NodeReport| query.states.is_empty() || query.states.contains(&node.state);
        Ok(NodeReports { reports: all.filter(wanted).collect() })
    }

    async fn queue(&self, query: QueueQuery) -> Result<QueueAnswer, Fault> {
        let path = match self.client.queue(&query.name).await {
            Err(Error::Refused(status)) if status.code() == Code::NotFound => {
                // Clients ask after this one when the user has named none.
                if query.name == "default" {
                    "root".into()
                } else {
                    return Ok(QueueAnswer::default());
                }
            }
            found => found?.path,
        };
        let all = self.client.queues().await?;
        let Some(at) = all.iter().position(|queue| queue.path == path) else {
            return Ok(QueueAnswer::default());
        };
        let depth = if query.recursive { usize::MAX } else { 1 };
        let mut info = tree(&all[at..], &all[0], if query.with_children { depth } else { 0 });
        if query.with_apps {
            let states = [AppState::Accepted, AppState::Running].map(i32::from).into();
            info.apps = self
                .list(AppQuery { queues: vec![path], states, ..Default::default() })
                .await?
                .reports;
        }
        Ok(QueueAnswer { queue: Some(info) })
    }

    async fn resource_types(&self) -> Result<ResourceTypes, Fault> {
        Ok(ResourceTypes {
            types: resources::types(&Nodes::new(self.client.nodes().await?).maximum),
        })
    }

    async fn app(&self, id: Option<ApplicationId>) -> Result<AppStatus, Fault> {
        self.client.app(self.gateway.ids.own(id)?).await.map_err(about_app)
    }

    async fn usable_nodes(&self) -> Result<Arc<Nodes>, Fault> {
        let none = || {
            Fault::refused("no node runs Hadoop's containers; they need [hadoop] in their configs")
        };
        Some(self.gateway.directory.nodes(&[]).await?).filter(|it| it.present > 0).ok_or_else(none)
    }
}

/// The first of `queues`, which come each before those below it, down to a `depth`.
fn tree(queues: &[QueueStatus], root: &QueueStatus, depth: usize) -> QueueInfo {
    let children = reports::children(queues).take_while(|_| depth > 0);
    let children = children.map(|below| tree(below, root, depth - 1)).collect();
    QueueInfo { children, ..reports::queue(&queues[0], root) }
}

fn about_app(error: Error) -> Fault {
    match error {
        Error::Refused(status) if status.code() == Code::NotFound => {
            Fault::no_app(status.message())
        }
        other => other.into(),
    }
}
