//! The queue tree: what each queue is promised, holds and wants.

use axum::extract::Query;
use clew_proto::{Bytes, v1::QueueStatus};
use maud::{Markup, html};
use serde::Deserialize;

use super::{Page, parts::*};
use crate::{
    amounts::{amounts, share},
    visitor::Visitor,
};

const ROWS: usize = 300;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Choice {
    /// Part of a path.
    name: String,
}

pub async fn page(visitor: Visitor, Query(Choice { name }): Query<Choice>) -> Page {
    let (cluster, queues) = (visitor.client.cluster().await?, visitor.client.queues().await?);
    let wanted = name.trim().to_lowercase();
    let found = Vec::from_iter(queues.iter().filter(|it| it.path.to_lowercase().contains(&wanted)));
    let [all_memory, all_cpu] = amounts(&cluster.capacity);
    let rows = html! {
        @for queue in found.iter().take(ROWS) {
            tr id={ "queue-" (queue.path) } {
                td { (tree_name(queue, wanted.is_empty())) }
                td.wide { (standing(queue, 0, all_memory, |mib| Bytes::mib(mib).to_string())) }
                td.wide { (standing(queue, 1, all_cpu, cpus)) }
                td.figure { (queue.weight) }
                td.figure { (count(queue.running_apps)) }
                td.figure {
                    @if queue.waiting_apps > 0 {
                        a href=(link("/apps", &[("queue", &queue.path), ("state", "waiting")])) {
                            (count(queue.waiting_apps))
                        }
                    } @else { "0" }
                }
            }
        }
    };
    super::page(html! {
        header.title {
            h1 { "Queues" }
            ul.facts { li { b { (cluster.scheduler) } " scheduling" } li { "A full bar is the whole cluster" } }
        }
        section.card {
            header {
                form action="/queues" role="search" {
                    input type="search" name="name" value=(name) placeholder="Find a queue" aria-label="Queue";
                }
                (legend(&[("memory", "Use"), ("demand", "Demand"), ("mark", "Guarantee"), ("beyond", "Out of its reach")]))
            }
            (table(&["Queue", "Memory", "CPUs", "#Weight", "#Running apps", "#Waiting apps"], rows))
            @if found.len() > ROWS {
                (empty(format!("These are the first {ROWS} of {}. Search for the rest.", count(found.len() as u64))))
            } @else if found.is_empty() { (empty("No queue matches.")) }
        }
    })
}

fn tree_name(queue: &QueueStatus, indented: bool) -> Markup {
    let depth = if indented { queue.path.matches('.').count() } else { 0 };
    let name = queue.path.rsplit('.').next().filter(|_| indented).unwrap_or(&queue.path);
    html! {
        .branch {
            @for _ in 0..depth { i {} }
            a.parent[!queue.leaf] href=(link("/apps", &[("queue", &queue.path)])) title=(queue.path) { (name) }
            @if !queue.open { span.tag { "closed" } }
        }
    }
}

/// `kind` is a place in [`amounts`].
fn standing(queue: &QueueStatus, kind: usize, whole: u64, show: fn(u64) -> String) -> Markup {
    let [used, demand, guarantee, maximum] =
        [&queue.used, &queue.demand, &queue.guarantee, &queue.maximum].map(|it| amounts(it)[kind]);
    let length = |amount| percent(share(amount, whole));
    html! {
        .gauge {
            span {
                b { (show(used)) }
                @if demand > used { ", wants " (show(demand - used)) " more" }
                small {
                    @if guarantee > 0 { (show(guarantee)) " guaranteed" }
                    @if guarantee > 0 && maximum < whole { ", " }
                    @if maximum < whole { "at most " (show(maximum)) }
                }
            }
            svg.bar.tall aria-hidden="true" {
                rect.demand width=(length(demand.min(maximum))) height="100%" {}
                rect class=(["memory", "cpu"][kind]) width=(length(used)) height="100%" {}
                @if maximum < whole { rect.beyond x=(length(maximum)) width="100%" height="100%" {} }
                @if guarantee > 0 { rect.mark x=(length(guarantee)) width="2" height="100%" {} }
            }
        }
    }
}
