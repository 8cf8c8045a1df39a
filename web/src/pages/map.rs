//! Every node at a glance. The more there are, the less each gets, so the page stays small.

use std::collections::BTreeMap;

use clew_proto::v1::{NodeStatus, node_status::State};
use maud::{Markup, html};

use super::{
    nodes::group,
    parts::{self, choices, empty, legend, link, node_path},
};
use crate::amounts::{amounts, share, shares};

/// Up to so many nodes have their names shown, and up to so many a link each.
const NAMED: usize = 24;
const LINKED: usize = 600;
/// Beyond that, a link is a square with this many nodes on a side.
const SIDE: usize = 10;
const LEVELS: [&str; 6] = ["heat0", "heat1", "heat2", "heat3", "heat4", "heat5"];

/// How full a node is, from 0 to 1.
type Heat = fn(&NodeStatus) -> f64;

pub fn card(nodes: &[NodeStatus], by: &str, href: impl Fn(&str) -> String) -> Markup {
    let (by, heat): (_, Heat) = if by == "load" { (by, load) } else { ("", granted) };
    let tools =
        choices("What the colours show", [("", "Granted"), ("load", "Load")], Some(by), href);
    let map = html! {
        @match nodes.len() {
            0 => (empty("No node has joined.")),
            1..=LINKED => (cells(nodes, heat)),
            _ => (squares(nodes, heat)),
        }
        footer.scale {
            span { "Idle" } @for level in LEVELS { i class=(level) {} } span { "Full" }
            (legend(&[("drained", "Draining or drained"), ("unwell", "Unwell")]))
        }
    };
    parts::card("map", "Nodes", tools, map)
}

fn cells(nodes: &[NodeStatus], heat: Heat) -> Markup {
    let named = nodes.len() <= NAMED;
    html! {
        .map.named[named] { @for node in nodes {
            @let figure = match node.state() {
                State::Ready => format!("{:.0}%", 100.0 * heat(node)),
                state => state.as_str_name().to_lowercase(),
            };
            a class=(class(node, heat)) href=(node_path(&node.name)) title={ (node.name) ": " (figure) } {
                @if named { span { (node.name) } b { (figure) } }
            }
        } }
    }
}

fn squares(nodes: &[NodeStatus], heat: Heat) -> Markup {
    html! {
        .map.squares { @for square in nodes.chunks(SIDE * SIDE) {
            @let (first, last) = (&square[0].name, &square[square.len() - 1].name);
            a href=(link("/nodes", &[("from", first)])) title={ (first) " to " (last) } {
                svg viewBox={ "0 0 " (SIDE) " " (SIDE) } aria-hidden="true" {
                    @for (class, path) in paths(square, heat) { path class=(class) d=(path) {} }
                }
            }
        } }
    }
}

/// One for each colour.
fn paths(square: &[NodeStatus], heat: Heat) -> BTreeMap<&'static str, String> {
    let mut paths = BTreeMap::<_, String>::new();
    for (place, node) in square.iter().enumerate() {
        let cell = format!("M{} {}h1v1h-1z", place % SIDE, place / SIDE);
        paths.entry(class(node, heat)).or_default().push_str(&cell);
    }
    paths
}

fn class(node: &NodeStatus, heat: Heat) -> &'static str {
    match group(node) {
        "ready" => LEVELS[(heat(node).clamp(0.0, 1.0) * (LEVELS.len() - 1) as f64).ceil() as usize],
        other => other,
    }
}

/// Of whichever of memory and CPU is scarcer.
fn granted(node: &NodeStatus) -> f64 {
    let [memory, cpu] = shares(&node.allocated, &node.capacity);
    memory.max(cpu)
}

/// The load average for each CPU.
fn load(node: &NodeStatus) -> f64 {
    let [_, cpu_millis] = amounts(&node.capacity);
    share((1000.0 * node.load.unwrap_or_default().load) as u64, cpu_millis)
}
