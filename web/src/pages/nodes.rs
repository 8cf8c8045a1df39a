//! The list of nodes, and one node.

use axum::extract::{Path, Query, State};
use clew_proto::{
    Bytes,
    v1::{NodeLoad, NodeStatus, node_status},
};
use maud::{Markup, html};
use serde::Deserialize;

use super::{Page, page, parts::*};
use crate::{
    Shared,
    amounts::{amounts, share},
    visitor::Visitor,
};

const ROWS: usize = 100;
const GROUPS: [(&str, &str); 4] =
    [("", "All"), ("ready", "Ready"), ("drained", "Drained"), ("unwell", "Unwell")];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Search {
    /// Part of a name, a rack or a label's `key=value`.
    text: String,
    state: String,
    /// The first name of the page.
    from: String,
}

/// One of [`GROUPS`].
pub fn group(node: &NodeStatus) -> &'static str {
    match node.state() {
        node_status::State::Ready => "ready",
        node_status::State::Draining | node_status::State::Drained => "drained",
        _ => "unwell",
    }
}

pub async fn list(
    State(site): State<Shared>,
    visitor: Visitor,
    Query(search): Query<Search>,
) -> Page {
    let Search { text, state, from } = &search;
    let cluster = visitor.client.cluster().await?;
    let (nodes, wanted) = (site.readings.nodes(&visitor.client).await?, text.trim().to_lowercase());
    let has = |text: &str| wanted.is_empty() || text.to_lowercase().contains(&wanted);
    let found = nodes.starting_at(from).iter().filter(|node| {
        (state.is_empty() || state == group(node))
            && (has(&node.name) || has(&node.rack) || labels(node).any(|label| has(&label)))
    });
    let found: Vec<_> = found.take(ROWS + 1).collect();
    let href = |state: &str, from: &str| {
        link("/nodes", &[("text", text), ("state", state), ("from", from)])
    };
    let headings =
        ["Node", "State", "Memory granted", "CPUs granted", "#Containers", "#Load", "Rack", ""];
    page(html! {
        header.title {
            h1 { "Nodes" }
            ul.facts { @for (state, number) in &cluster.nodes { li { b { (count(*number)) } " " (state) } } }
        }
        section.card {
            header {
                (choices("State", GROUPS, Some(state), |state| href(state, "")))
                form action="/nodes" role="search" {
                    input type="hidden" name="state" value=(state);
                    input type="search" name="text" value=(text) placeholder="Name, rack or label" aria-label="Name, rack or label";
                }
            }
            @if found.is_empty() { (empty("No node matches.")) } @else {
                (table(&headings, html! { @for node in found.iter().take(ROWS) { (row(node)) } }))
            }
            (pager([
                ("First", (!from.is_empty()).then(|| href(state, ""))),
                ("Next", found.get(ROWS).map(|next| href(state, &next.name))),
            ]))
        }
    })
}

fn row(node: &NodeStatus) -> Markup {
    let ([memory, cpu], [all_memory, all_cpu]) =
        (amounts(&node.allocated), amounts(&node.capacity));
    html! {
        tr id={ "node-" (node.name) } {
            td { (node_link(&node.name)) }
            td { (badge(node.state().as_str_name())) }
            td { (gauge("memory", share(memory, all_memory), format!("{} of {}", Bytes::mib(memory), Bytes::mib(all_memory)))) }
            td { (gauge("cpu", share(cpu, all_cpu), format!("{} of {}", cpus(cpu), cpus(all_cpu)))) }
            td.figure { (count(node.containers)) }
            td.figure { @if let Some(load) = node.load { (format!("{:.1}", load.load)) } }
            td { (node.rack) }
            td.name.faint { (node.reason) }
        }
    }
}

pub async fn one(visitor: Visitor, Path(name): Path<String>) -> Page {
    let node = visitor.client.node(&name).await?;
    let (api, enforcement) =
        (format!("/api{}", node_path(&name)), node.enforcement.clone().unwrap_or_default());
    let containers = Vec::from_iter(&node.running);
    let app_link = |app: u64| html! { a href={ "/apps/" (app) } { "App " (app) } };
    page(html! {
        header.title {
            h1 { span.id { "Node" } " " (node.name) }
            @if visitor.claims.admin {
                .actions {
                    @if group(&node) == "drained" { button data-post={ (api) "/resume" } { "Resume" } } @else {
                        button data-post={ (api) "/drain" }
                            data-confirm={ "Drain " (node.name) "? It takes no new work until it is resumed." } { "Drain" }
                    }
                }
            }
            ul.facts {
                li { (badge(node.state().as_str_name())) }
                li { b { (node.address) } " in rack " b { (node.rack) } }
                li title=(enforcement.detail) { "Limits enforced by " b { (enforcement.mode().as_str_name().to_lowercase()) } }
                li { "Heard " (ago(node.last_heard_ms)) }
                li { "clew " (node.version) }
                @for label in labels(&node) { li.tag { (label) } }
            }
        }
        @if !node.reason.is_empty() {
            section #why .notice.failed[group(&node) == "unwell"] { h2 { "Why it takes no work" } p { (node.reason) } }
        }
        #figures .tiles {
            (granted_tiles(&node.allocated, &node.capacity))
            @if let Some(load) = &node.load { (measured_tiles(load, amounts(&node.capacity)[1])) }
        }
        (card("containers", "Containers", html! { span.faint { (count(node.containers)) } },
            if containers.is_empty() { empty("Nothing runs here now.") } else {
                containers_table(&containers, "App", |container| app_link(container.app))
            }))
    })
}

fn measured_tiles(load: &NodeLoad, cpu_millis: u64) -> Markup {
    let used = |label, free: u64, all: u64| {
        let used = all.saturating_sub(free);
        tile(label, Bytes(used), format!("of {}", Bytes(all)), bar(&[("memory", share(used, all))]))
    };
    let (received, sent) =
        (Bytes(load.received_bytes_per_second), Bytes(load.sent_bytes_per_second));
    let busy = bar(&[("cpu", share((1000.0 * load.load) as u64, cpu_millis))]);
    html! {
        (tile("Load", format!("{:.2}", load.load), "over a minute", busy))
        (used("Host's memory in use", load.memory_available_bytes, load.memory_total_bytes))
        (used("Disk in use", load.disk_free_bytes, load.disk_total_bytes))
        (tile("Network", format!("{received}/s"), format!("in, {sent}/s out"), html! {}))
    }
}

fn labels(node: &NodeStatus) -> impl Iterator<Item = String> {
    node.labels.iter().map(|(key, value)| format!("{key}={value}"))
}
