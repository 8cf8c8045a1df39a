//! The list of apps, and its search.

use axum::extract::Query;
use clew_proto::{
    Bytes, Span,
    limits::Invalid,
    v1::{AppFilter, AppStatus, app_status::State},
};
use maud::{Markup, html};
use serde::Deserialize;

use super::{Page, parts::*};
use crate::{
    amounts::{amounts, share},
    visitor::Visitor,
};

const ROWS: usize = 50;
const STATES: [(&str, &str); 6] = [
    ("", "All"),
    ("running", "Running"),
    ("waiting", "Waiting"),
    ("succeeded", "Succeeded"),
    ("failed", "Failed"),
    ("killed", "Killed"),
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Search {
    name: String,
    user: String,
    queue: String,
    state: String,
    before: u64,
}

pub async fn page(visitor: Visitor, Query(search): Query<Search>) -> Page {
    let Search { name, user, queue, state, before } = &search;
    let unknown = || Invalid(format!("{state:?} is not a state of an app"));
    let wanted = Some(state).filter(|state| !state.is_empty());
    let wanted = wanted.map(|it| State::from_str_name(&it.to_uppercase()).ok_or_else(unknown));
    let filter = AppFilter {
        name: name.trim().into(),
        user: user.trim().into(),
        queue: queue.trim().into(),
        states: wanted.transpose()?.into_iter().map(Into::into).collect(),
        before: *before,
        ..AppFilter::default()
    };
    let mut apps = visitor.client.apps(filter, ROWS + 1).await?;
    let older = apps.get(ROWS).map(|next| (next.id + 1).to_string());
    apps.truncate(ROWS);
    let href = |state: &str, before: &str| {
        let rest = [("state", state), ("before", before)];
        link("/apps", &[&[("name", &**name), ("user", user), ("queue", queue)], &rest[..]].concat())
    };
    super::page(html! {
        header.title { h1 { "Apps" } }
        section.card {
            header {
                (choices("State", STATES, Some(state), |state| href(state, "")))
                form action="/apps" role="search" {
                    input type="hidden" name="state" value=(state);
                    input type="search" name="name" value=(name) placeholder="Name" aria-label="Name";
                    input.short type="search" name="user" value=(user) placeholder="User" aria-label="User";
                    input.short type="search" name="queue" value=(queue) placeholder="Queue" aria-label="Queue";
                    button { "Search" }
                }
            }
            (list(&visitor, &apps))
            (pager([
                ("Newest", (*before > 0).then(|| href(state, ""))),
                ("Older", older.map(|older| href(state, &older))),
            ]))
        }
    })
}

pub fn list(visitor: &Visitor, apps: &[AppStatus]) -> Markup {
    if apps.is_empty() {
        return html! { p.empty { "No apps here. Start one with " code { "clew run -- hostname" } } };
    }
    let rows = html! {
        @for app in apps {
            @let [memory, cpu] = amounts(&app.allocated);
            tr id={ "app-" (app.id) } {
                td.name { (name_link(app)) @if !visitor.acts_for(&app.user) { " " span.tag { "private" } } }
                td { (badge(app.state().as_str_name())) }
                td { (progress(app)) }
                td { a.quiet href=(link("/apps", &[("user", &app.user)])) { (app.user) } }
                td { (queue_link(&app.queue)) }
                td.figure { @if memory > 0 { (Bytes::mib(memory)) } }
                td.figure { @if memory > 0 { (cpus(cpu)) } }
                td.figure { @if let Some(span) = run_time(app) { (span) } }
                td.figure.faint { (ago(app.submitted_ms)) }
            }
        }
    };
    table(
        &["App", "State", "Progress", "User", "Queue", "#Memory", "#CPUs", "#Time", "#Submitted"],
        rows,
    )
}

pub fn name_link(app: &AppStatus) -> Markup {
    html! { a.app href={ "/apps/" (app.id) } { span.id { (app.id) } " " bdi { (app.name) } } }
}

pub fn run_time(app: &AppStatus) -> Option<Span> {
    let started = app.started_ms?;
    Some(app.ended_ms.map_or(since(started), |ended| Span::ms(ended.saturating_sub(started))))
}

fn progress(app: &AppStatus) -> Markup {
    let class = app.state().as_str_name().to_lowercase();
    match &app.progress {
        Some(tasks) if tasks.total > 0 => {
            let text = format!("{} of {}", count(tasks.succeeded), count(tasks.total));
            gauge(&class, share(tasks.succeeded, tasks.total), text)
        }
        progress => match progress.as_ref().and_then(|progress| progress.done) {
            Some(done) => gauge(&class, done.into(), format!("{:.0}%", 100.0 * done)),
            None => html! {},
        },
    }
}
