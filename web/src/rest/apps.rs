//! One app, its attempts and its containers.

use axum::{Json, extract::Path, http::StatusCode};
use clew_hadoop::{
    manager::reports,
    wire::{AppReport, NodeId},
};
use clew_proto::{
    Now,
    limits::{Invalid, require},
    v1::AppStatus,
};
use serde_json::{Value, json};

use super::{Answer, Call, bare, cluster::node_id, field::Field, not_found, size};
use crate::problem::Result;

impl Call {
    async fn app(&self, name: &str) -> Result<AppStatus> {
        Ok(self.client.app(self.app_id(name)?).await?)
    }

    /// The app's page, which leads on to its own UI.
    fn page_of(&self, app: u64) -> String {
        format!("{}/apps/{app}", self.site.url)
    }

    fn state_of(&self, app: &AppStatus) -> Json<Value> {
        Json(json!({ "state": bare(reports::app(self.site.ids, app).state().as_str_name()) }))
    }

    /// Gives YARN's ids of nodes by their names.
    async fn node_ids(&self) -> Result<impl Fn(&str) -> NodeId + use<>> {
        let nodes = self.site.readings.nodes(&self.client).await?;
        Ok(move |name: &str| {
            let unlisted = || NodeId { host: name.into(), port: 0 };
            nodes.find(name).map_or_else(unlisted, node_id)
        })
    }
}

pub async fn one(call: Call, Path(app): Path<String>) -> Answer {
    let report = reports::app(call.site.ids, &call.app(&app).await?);
    Ok(Json(json!({ "app": describe(&call, &report) })))
}

pub fn describe(call: &Call, app: &AppReport) -> Value {
    let (id, usage) = (app.id.unwrap_or_default(), app.usage.clone().unwrap_or_default());
    let (page, (memory, vcores)) = (call.page_of(id.id as u64), size(&usage.used));
    json!({
        "id": id.to_string(),
        "clusterId": id.cluster,
        "user": app.user,
        "name": app.name(),
        "queue": app.queue,
        "priority": app.priority.unwrap_or_default().value,
        "applicationType": app.kind,
        "applicationTags": app.tags.join(","),
        "state": bare(app.state().as_str_name()),
        "finalStatus": bare(app.final_status().as_str_name()),
        "progress": 100.0 * app.progress,
        "diagnostics": app.diagnostics(),
        "trackingUI": if app.finished > 0 { "History" } else { "ApplicationMaster" },
        "trackingUrl": page,
        "amContainerLogs": format!("{page}?master=true#logs"),
        "startedTime": app.started,
        "launchTime": app.launched,
        "finishedTime": app.finished,
        "elapsedTime": elapsed(app.started, app.finished),
        "allocatedMB": memory,
        "allocatedVCores": vcores,
        "runningContainers": usage.containers,
        "memorySeconds": usage.memory_seconds,
        "vcoreSeconds": usage.vcore_seconds,
        "unmanagedApplication": false,
    })
}

/// `finished` is 0 for what still runs.
fn elapsed(started: i64, finished: i64) -> i64 {
    (if finished > 0 { finished } else { Now::real().unix_ms as i64 } - started).max(0)
}

pub async fn state(call: Call, Path(app): Path<String>) -> Answer {
    Ok(call.state_of(&call.app(&app).await?))
}

pub async fn kill(
    call: Call,
    Path(app): Path<String>,
    Json(wanted): Json<Value>,
) -> Result<(StatusCode, Json<Value>)> {
    require(wanted["state"] == "KILLED", || "an app's `state` can only be set to KILLED".into())?;
    let app = call.client.kill(call.app_id(&app)?).await?;
    let status = if app.ended_ms.is_some() { StatusCode::OK } else { StatusCode::ACCEPTED };
    Ok((status, call.state_of(&app)))
}

pub async fn queue(call: Call, Path(app): Path<String>) -> Answer {
    Ok(Json(json!({ "queue": call.app(&app).await?.queue })))
}

pub async fn move_to_queue(call: Call, Path(app): Path<String>, Json(to): Json<Value>) -> Answer {
    let queue = to["queue"].as_str().ok_or_else(|| Invalid("`queue` must be a name".into()))?;
    Ok(Json(json!({ "queue": call.client.move_app(call.app_id(&app)?, queue).await?.queue })))
}

pub async fn priority(call: Call, Path(app): Path<String>) -> Answer {
    Ok(Json(json!({ "priority": call.app(&app).await?.priority })))
}

pub async fn set_priority(call: Call, Path(app): Path<String>, Json(to): Json<Value>) -> Answer {
    let priority = Field::root(&to).get("priority").required()?.integer()?;
    let app = call.client.set_priority(call.app_id(&app)?, priority).await?;
    Ok(Json(json!({ "priority": app.priority })))
}

pub async fn attempts(call: Call, Path(app): Path<String>) -> Answer {
    Ok(Json(json!({ "appAttempts": { "appAttempt": all_attempts(&call, &app).await? } })))
}

pub async fn attempt(call: Call, Path((app, attempt)): Path<(String, String)>) -> Answer {
    pick(all_attempts(&call, &app).await?, "appAttemptId", &attempt)
}

async fn all_attempts(call: &Call, app: &str) -> Result<Vec<Value>> {
    let (app, node_id) = (call.app(app).await?, call.node_ids().await?);
    let attempts = reports::attempts(call.site.ids, &app).into_iter().enumerate();
    let described = attempts.map(|(place, attempt)| {
        let id = attempt.id.unwrap_or_default();
        let node = app.attempts.get(place).map(|it| node_id(&it.node).to_string());
        json!({
            "id": id.attempt,
            "appAttemptId": id.to_string(),
            "appAttemptState": attempt.state().as_str_name(),
            "startTime": attempt.started,
            "finishedTime": attempt.finished,
            "containerId": attempt.master.map(|it| it.to_string()).unwrap_or_default(),
            "nodeId": node.unwrap_or_default(),
            "diagnosticsInfo": attempt.diagnostics(),
            "logsLink": format!("{}?master=true#logs", call.page_of(app.id)),
        })
    });
    Ok(described.collect())
}

pub async fn containers(call: Call, Path((app, attempt)): Path<(String, String)>) -> Answer {
    Ok(Json(json!({ "container": all_containers(&call, &app, &attempt).await? })))
}

pub async fn container(call: Call, Path(ids): Path<(String, String, String)>) -> Answer {
    pick(all_containers(&call, &ids.0, &ids.1).await?, "containerId", &ids.2)
}

async fn all_containers(call: &Call, app: &str, attempt: &str) -> Result<Vec<Value>> {
    let (ids, app) = (call.site.ids, call.app_id(app)?);
    let (all, node_id) = (call.client.containers(app).await?.containers, call.node_ids().await?);
    let own = all.iter().filter(|it| ids.attempt(app.0, it.attempt).to_string() == attempt);
    let described = own.map(|container| {
        let report = reports::container(ids, container, node_id(&container.node));
        let (node, (memory, vcores)) =
            (report.node.as_ref().map(NodeId::to_string), size(&report.size));
        json!({
            "containerId": report.id.unwrap_or_default().to_string(),
            "containerState": bare(report.state().as_str_name()),
            "containerExitStatus": report.exit_status,
            "diagnosticsInfo": report.diagnostics(),
            "nodeId": node,
            "assignedNodeId": node,
            "allocatedMB": memory,
            "allocatedVCores": vcores,
            "startedTime": report.created,
            "finishedTime": report.finished,
            "elapsedTime": elapsed(report.created, report.finished),
            "logUrl": format!("{}#logs", call.page_of(app.0)),
        })
    });
    Ok(described.collect())
}

fn pick(all: Vec<Value>, key: &str, id: &str) -> Answer {
    let found = all.into_iter().find(|it| it[key] == id);
    found.map(Json).ok_or_else(|| not_found(format!("there is no {id}")))
}
