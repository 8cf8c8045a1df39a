//! One app.

use std::cmp::Reverse;

use axum::extract::{Path, Query};
use clew_client::Error;
use clew_proto::{
    AppId, Bytes, StepTask,
    v1::{
        AppFilter, AppStatus, ContainerFilter, ContainerStatus, Progress,
        cluster_client::ClusterClient,
    },
};
use maud::{Markup, html};
use tonic::Code;

use super::{Page, apps::run_time, graph, parts::*, timeline, why};
use crate::{
    amounts::{amounts, share},
    logs::Choice,
    problem::Result,
    visitor::Visitor,
};

/// Each page of containers costs the leader a pass over them all, so an app that holds more than
/// this gets one page, and any other two. The rest are only counted.
const MANY_CONTAINERS: u64 = 1000;
const CONTAINER_ROWS: usize = 8;

pub async fn page(visitor: Visitor, Path(id): Path<u64>, Query(log): Query<Choice>) -> Page {
    let app = match visitor.client.app(AppId(id)).await {
        Err(Error::Refused(it)) if it.code() == Code::PermissionDenied => {
            return someone_elses(&visitor, id).await;
        }
        app => app?,
    };
    let containers = containers(&visitor, &app).await?;
    let progress = app.progress.clone().unwrap_or_default();
    super::page(html! {
        (title(&app))
        (why::explain(&app))
        #figures .tiles { (tiles(&app, &progress)) }
        @if !progress.steps.is_empty() { (graph::card(&app, &progress)) }
        @if !progress.phases.is_empty() { (phases(&progress)) }
        @if !containers.is_empty() { (timeline::card(&app, &containers)) }
        (logs(&app, &progress, &log))
        #details .columns.uneven {
            @if !containers.is_empty() { (memory(&containers)) }
            (events(&app))
        }
        @if !progress.counters.is_empty() { (counters(&progress)) }
    })
}

/// What a listing tells anyone. An admin of its queue may still kill it.
async fn someone_elses(visitor: &Visitor, id: u64) -> Page {
    let filter = AppFilter { before: id.saturating_add(1), ..AppFilter::default() };
    let listed = visitor.client.apps(filter, 1).await?.pop().filter(|app| app.id == id);
    let app = listed.unwrap_or(AppStatus { id, ..AppStatus::default() });
    super::page(html! {
        (title(&app))
        section.notice {
            h2 { "This app belongs to " (app.user) }
            p { "Only they and the cluster's admins can see its name, progress and logs." }
        }
    })
}

async fn containers(visitor: &Visitor, app: &AppStatus) -> Result<Vec<ContainerStatus>> {
    let (mut containers, mut next) = (Vec::new(), Some(0));
    for _ in 0..if app.containers > MANY_CONTAINERS { 1 } else { 2 } {
        let Some(after) = next else { break };
        let list = |link, it| async move { ClusterClient::new(link).list_containers(it).await };
        let page = visitor.client.call(ContainerFilter { app: app.id, after }, list).await?;
        next = page.next;
        containers.extend(page.containers);
    }
    Ok(containers)
}

fn title(app: &AppStatus) -> Markup {
    let has_ui = app.progress.as_ref().is_some_and(|progress| !progress.web_url.is_empty());
    html! {
        header.title {
            h1 { span.id { "App " (app.id) } " " bdi { (app.name) } }
            @if app.ended_ms.is_none() {
                .actions {
                    @if has_ui { button data-post={ "/api/apps/" (app.id) "/ui" } { "Open its UI" } }
                    button.danger data-post={ "/api/apps/" (app.id) "/kill" }
                        data-confirm={ "Kill app " (app.id) "? Its tasks stop at once." } { "Kill" }
                }
            }
            ul.facts {
                li { (badge(app.state().as_str_name())) }
                li { "By " a.quiet href=(link("/apps", &[("user", &app.user)])) { (app.user) } " in " (queue_link(&app.queue)) }
                li { "Submitted " (ago(app.submitted_ms)) }
                @if let Some(span) = run_time(app) { li { @if app.ended_ms.is_some() { "Ran for " } @else { "Running for " } b { (span) } } }
                @if let Some(outcome) = &app.outcome { li { "Exit code " b { (outcome.exit_code) } } }
                @if app.attempt > 1 { li { "Attempt " b { (app.attempt) } } }
                @if app.priority != 0 { li { "Priority " b { (app.priority) } } }
                @for tag in [&app.kind].into_iter().chain(&app.tags).filter(|it| !it.is_empty()) {
                    li.tag { (tag) }
                }
            }
        }
    }
}

fn tiles(app: &AppStatus, progress: &Progress) -> Markup {
    let Progress { total, running, succeeded, failed, retried, .. } = *progress;
    let ([asked_mib, asked_cpu], [held_mib, held_cpu]) =
        (amounts(&progress.task_resources), amounts(&app.allocated));
    let asked = Bytes::mib(asked_mib);
    let others = [(running, "running"), (failed, "failed"), (retried, "run again")];
    let others = others.iter().filter(|(number, _)| *number > 0);
    let others: String =
        others.map(|(number, how)| format!(", {} {how}", count(*number))).collect();
    let parts = [("succeeded", succeeded), ("failed", failed), ("running", running)];
    html! {
        @if total > 0 {
            (tile("Tasks done", count(succeeded), format!("of {}{others}", count(total)),
                bar(&parts.map(|(class, number)| (class, share(number, total))))))
        } @else if let Some(done) = progress.done {
            (tile("Progress", format!("{:.0}%", 100.0 * done), "", bar(&[("running", done.into())])))
        }
        @if let Some(peak) = progress.peak_memory_bytes.filter(|_| asked_mib > 0) {
            @let part = share(peak, asked.0);
            (tile("Peak memory of a task", Bytes(peak), format!("of {asked} asked for"),
                bar(&[(memory_class(part), part)])))
        }
        @if progress.run_micros > 0 && asked_cpu > 0 {
            @let used = (1000.0 * share(progress.cpu_micros, progress.run_micros)) as u64;
            (tile("Mean CPUs of a task", cpus(used), format!("of {} asked for", cpus(asked_cpu)),
                bar(&[("cpu", share(used, asked_cpu))])))
        }
        @if app.containers > 0 {
            (tile("Containers held", count(app.containers), format!("with {} and {} CPUs", Bytes::mib(held_mib), cpus(held_cpu)), html! {}))
        }
    }
}

fn phases(progress: &Progress) -> Markup {
    let rows = html! {
        @for phase in &progress.phases {
            tr {
                td { b { (phase.name) } }
                td.wide { (gauge("running", phase.done.into(), format!("{:.0}%", (100.0 * phase.done).floor()))) }
                td.figure { (count(phase.succeeded)) " of " (count(phase.tasks)) }
                td.figure { (count(phase.running)) }
                td.name.faint { (phase.statuses.join("; ")) }
            }
        }
    };
    card(
        "phases",
        "Phases",
        html! {},
        table(&["Phase", "Done", "#Tasks", "#Running", "Status"], rows),
    )
}

/// An empty log, with the address from which the script fills it.
fn logs(app: &AppStatus, progress: &Progress, log: &Choice) -> Markup {
    let text = |number: Option<u64>| number.map(|it| it.to_string()).unwrap_or_default();
    let (task, step) = (text(log.task), text(log.step.map(Into::into)));
    let query =
        [("task", &*task), ("step", &step), ("master", if log.master { "true" } else { "" })];
    let path = format!("/apps/{}", app.id);
    let chosen = match (log.task, log.step.and_then(|number| progress.step(number))) {
        (Some(task), _) => Some(StepTask::describe(task, Some(progress))),
        (None, step) => step.map(|step| format!("step {}", step.name)),
    };
    let shown = match (log.master, &chosen) {
        (true, _) => Some("?master=true"),
        (false, None) => Some(""),
        (false, Some(_)) => None,
    };
    let tools = html! {
        @if !progress.is_workflow() {
            form action={ (path) "#logs" } {
                input.short type="number" min="0" name="task" value=(task) placeholder="Task"
                    aria-label="Show one task's log";
            }
        }
        (choices("Whose log", [("", "All tasks"), ("?master=true", "Master")], shown, |query| format!("{path}{query}#logs")))
    };
    let view = html! {
        .log.of-steps[progress.is_workflow()] data-log=(link(&format!("/api{path}/logs"), &query))
            tabindex="0" role="log" aria-live="off" aria-label="Log" {}
    };
    card("logs", &chosen.map_or("Logs".into(), |whose| format!("Log of {whose}")), tools, view)
}

fn memory(containers: &[ContainerStatus]) -> Markup {
    let mut worst = Vec::from_iter(containers);
    worst.sort_by_cached_key(|container| {
        let asked = resources(&container.resources).memory_bytes();
        let thousandths = 1000.0 * share(peak_memory(container).unwrap_or(0), asked);
        (container_state(container) != "failed", Reverse(thousandths as u64))
    });
    worst.truncate(CONTAINER_ROWS);
    let note = html! {
        @if containers.len() > CONTAINER_ROWS {
            span.faint { "The failed and the fullest of " (count(containers.len() as u64)) }
        }
    };
    let rows = containers_table(&worst, "Node", |container| node_link(&container.node));
    card("memory", "Memory against the request", note, rows)
}

fn events(app: &AppStatus) -> Markup {
    let list = html! {
        ol.events {
            @for event in app.events.iter().rev() { li { (ago(event.time_ms)) span { (event.text) } } }
            li { (ago(app.submitted_ms)) span { "submitted" } }
        }
    };
    card("events", "Events", html! {}, list)
}

fn counters(progress: &Progress) -> Markup {
    let groups = html! {
        .counters { @for group in progress.counters.chunk_by(|a, b| a.group == b.group) {
            div {
                h3 { (group[0].group) }
                dl { @for counter in group {
                    dt { (counter.name) }
                    dd { @if counter.value < 0 { "-" } (count(counter.value.unsigned_abs())) }
                } }
            }
        } }
    };
    card("counters", "Counters", html! {}, groups)
}
