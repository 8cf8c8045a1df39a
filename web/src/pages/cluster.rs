//! The first page: how full the cluster is, and what needs somebody's attention.

use std::collections::BTreeMap;

use axum::extract::{Query, State};
use clew_proto::{
    AppId, Now,
    v1::{AppFilter, AppStatus, ClusterStatus, NodeStatus, app_status},
};
use maud::{Markup, html};
use serde::Deserialize;

use super::{Page, apps, chart, map, nodes, parts::*, why};
use crate::{Shared, amounts::share, problem::Result, readings::Sample, visitor::Visitor};

/// Of each kind of trouble, and of the latest apps.
const TROUBLES: usize = 4;
const LATEST: usize = 8;
/// The newest failed apps, of which those that ended last are shown.
const FAILURES: usize = 200;
/// Only an app's own status says whether it waits, so this many running ones are asked.
const EXAMINED: usize = 16;
const FAILURES_SHOWN_MS: u64 = 24 * 3600 * 1000;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Choice {
    /// The chart's length.
    span: String,
    /// What colours the map.
    by: String,
}

pub async fn page(
    State(site): State<Shared>,
    visitor: Visitor,
    Query(view): Query<Choice>,
) -> Page {
    let cluster = visitor.client.cluster().await?;
    let nodes = site.readings.nodes(&visitor.client).await?;
    let latest = visitor.client.apps(AppFilter::default(), LATEST).await?;
    let troubled = troubled_apps(&visitor).await?;
    let mut samples = site.readings.samples();
    samples.push(Sample::of(&cluster));
    let href = |span: &str, by: &str| link("/", &[("span", span), ("by", by)]);
    super::page(html! {
        header.title {
            h1 { "Cluster" }
            ul.facts {
                li { "Led by " b { (cluster.leader) } " for " (since(cluster.leader_since_ms)) }
                li { b { (cluster.scheduler) } " scheduling" }
                li { "clew " (cluster.version) }
            }
        }
        .tiles {
            (granted_tiles(&cluster.allocated, &cluster.capacity))
            (states_tile("Apps", &cluster.apps, &["running", "waiting"]))
            (states_tile("Nodes", &cluster.nodes, &["ready", "draining", "drained", "unhealthy", "disconnected", "lost"]))
        }
        (attention(&cluster, &troubled, &nodes))
        #panels .columns {
            (chart::card(&samples, &view.span, |span| href(span, &view.by)))
            (map::card(&nodes, &view.by, |by| href(&view.span, by)))
        }
        (card("latest", "Latest apps", html! { a href="/apps" { "All apps" } }, apps::list(&visitor, &latest)))
    })
}

/// The first of `states` is the good one.
fn states_tile(label: &str, counts: &BTreeMap<String, u64>, states: &[&str]) -> Markup {
    let number = |state: &str| counts.get(state).copied().unwrap_or(0);
    let all = states.iter().map(|state| number(state)).sum();
    let parts: Vec<_> = states.iter().map(|&state| (state, share(number(state), all))).collect();
    let others = states[1..].iter().filter(|state| number(state) > 0);
    let others: String =
        others.map(|state| format!(", {} {state}", count(number(state)))).collect();
    tile(label, count(number(states[0])), format!("{}{others}", states[0]), bar(&parts))
}

/// The visitor's apps that wait or have lately failed. For an admin, everyone's.
async fn troubled_apps(visitor: &Visitor) -> Result<Vec<AppStatus>> {
    use app_status::State::{Failed, Running, Waiting};
    let user = if visitor.claims.admin { String::new() } else { visitor.claims.user.clone() };
    let (mut troubled, now_ms) = (Vec::new(), Now::real().unix_ms);
    for (state, most) in [(Waiting, TROUBLES), (Running, EXAMINED), (Failed, FAILURES)] {
        let filter =
            AppFilter { user: user.clone(), states: vec![state.into()], ..AppFilter::default() };
        let mut found = 0;
        let mut listing = visitor.client.apps(filter, most).await?;
        // A long job that has just failed is far from the newest.
        listing.sort_by_key(|app| std::cmp::Reverse(app.ended_ms));
        for listed in listing {
            let is_old = listed.ended_ms.is_some_and(|ended| ended + FAILURES_SHOWN_MS < now_ms);
            if is_old || found == TROUBLES {
                continue;
            }
            // It may have been forgotten since it was listed.
            let Ok(app) = visitor.client.app(AppId(listed.id)).await else { continue };
            // An app with more tasks than room waits too, but it is getting on.
            if app.state() == Failed || (!app.waiting.is_empty() && app.containers <= 1) {
                troubled.push(app);
                found += 1;
            }
        }
    }
    Ok(troubled)
}

fn attention(cluster: &ClusterStatus, apps: &[AppStatus], nodes: &[NodeStatus]) -> Markup {
    let unwell = nodes.iter().filter(|node| nodes::group(node) == "unwell");
    let (more, unwell) =
        (unwell.clone().count().saturating_sub(TROUBLES), Vec::from_iter(unwell.take(TROUBLES)));
    if cluster.problems.is_empty() && apps.is_empty() && unwell.is_empty() {
        return html! {};
    }
    let rows = html! {
        ul.troubles {
            @for problem in cluster.problems.iter().take(TROUBLES) {
                li { span.badge.failed { "problem" } b { "The cluster" } span { (problem) } }
            }
            @for app in apps {
                li id={ "trouble-" (app.id) } {
                    (badge(if app.outcome.is_some() { "failed" } else { "waiting" }))
                    (apps::name_link(app))
                    span { (why::in_brief(app)) }
                    (ago(app.ended_ms.unwrap_or(app.submitted_ms)))
                }
            }
            @for node in unwell {
                li {
                    (badge(node.state().as_str_name())) (node_link(&node.name)) span { (node.reason) }
                }
            }
        }
    };
    let rest = html! {
        @if more > 0 { a href="/nodes?state=unwell" { (count(more as u64)) " more" } }
    };
    card("attention", "Needs attention", rest, rows)
}
