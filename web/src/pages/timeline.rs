//! When each of an app's containers ran.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, binary_heap::PeekMut},
};

use clew_proto::{
    Now, Span, plural,
    v1::{AppStatus, ContainerStatus},
};
use maud::{Markup, html};

use super::parts::{self, *};
use crate::amounts::share;

/// In pixels. Many lanes share the height.
const LANE: f64 = 18.0;
const HEIGHT: f64 = 240.0;
/// Beyond this many, bars are too thin to point at, and have no description.
const DESCRIBED: usize = 300;
const TICKS: u64 = 4;
const KEYS: [(&str, &str); 6] = [
    ("master", "Master"),
    ("granted", "Granted"),
    ("running", "Running"),
    ("ended", "Ended"),
    ("interrupted", "Interrupted"),
    ("failed", "Failed"),
];

pub fn card(app: &AppStatus, containers: &[ContainerStatus]) -> Markup {
    let last_end = containers.iter().filter_map(|container| container.ended_ms).max();
    let end_ms = app.ended_ms.map_or(Now::real().unix_ms, |ended| ended.max(last_end.unwrap_or(0)));
    let length_ms = end_ms.saturating_sub(app.submitted_ms).max(1);
    let spans = containers.iter().map(|it| (it.granted_ms, it.ended_ms.unwrap_or(end_ms)));
    let spans: Vec<_> = spans.collect();
    let lanes = lanes(&spans);
    let lane_count = lanes.iter().max().map_or(1, |last| last + 1) as f64;
    let height = LANE.min(HEIGHT / lane_count);
    let gap = if height >= 4.0 { height / 5.0 } else { 0.0 };
    let place = |time_ms: u64| share(time_ms.saturating_sub(app.submitted_ms), length_ms);
    let all = app.allotted.map_or(0, |allotted| allotted.containers);
    let keys = KEYS.into_iter().filter(|key| containers.iter().any(|it| class(it) == key.0));
    let keys: Vec<_> = keys.collect();
    let tools = html! {
        @if all > containers.len() as u64 {
            span.faint { (count(containers.len() as u64)) " of " (count(all)) " containers" }
        }
        (legend(&keys))
    };
    let summary =
        format!("{} in {}", plural(containers.len() as u64, "container"), Span::ms(length_ms));
    let drawing = html! {
        figure.timeline {
            svg height=(format!("{:.0}", (height * lane_count).ceil())) role="img" aria-label=(summary) {
                @for tick in 0..=TICKS {
                    @let x = percent(share(tick, TICKS));
                    line.grid x1=(x) x2=(x) y2="100%" {}
                }
                @for ((container, (from, to)), lane) in containers.iter().zip(&spans).zip(&lanes) {
                    rect class=(class(container)) x=(percent(place(*from))) y=(format!("{:.2}", *lane as f64 * height))
                        width=(percent((place(*to) - place(*from)).max(0.002))) height=(format!("{:.2}", height - gap)) {
                        @if containers.len() <= DESCRIBED { title { (describe(container, to.saturating_sub(*from))) } }
                    }
                }
            }
            .x-axis aria-hidden="true" {
                span { "submitted" }
                @for tick in 1..=TICKS { span { (Span::ms(length_ms * tick / TICKS)) } }
            }
        }
    };
    parts::card("timeline", "Containers over time", tools, drawing)
}

fn class(container: &ContainerStatus) -> &'static str {
    match container_state(container) {
        "running" | "ended" if container.master => "master",
        state => state,
    }
}

fn describe(container: &ContainerStatus, length_ms: u64) -> String {
    let mut text = format!("{} on {}, {}", container.id, container.node, Span::ms(length_ms));
    if let Some(tasks) = container.exit.as_ref().and_then(|exit| exit.tasks.as_ref()) {
        text += &format!(", {}", plural(tasks.runs, "task"));
    }
    let trouble = telling_exit(container).filter(|exit| exit.at_fault() || exit.blameless());
    text + &trouble.map(|exit| format!(": {exit}")).unwrap_or_default()
}

/// A lane for each span, such that none overlap and no more lanes are used than must be.
fn lanes(spans: &[(u64, u64)]) -> Vec<usize> {
    let mut order = Vec::from_iter(0..spans.len());
    order.sort_by_key(|&span| spans[span].0);
    let (mut lanes, mut free_at) = (vec![0; spans.len()], BinaryHeap::new());
    for span in order {
        let (from, to) = spans[span];
        let free =
            free_at.peek_mut().filter(|first| matches!(**first, Reverse((at, _)) if at <= from));
        lanes[span] = free.map(PeekMut::pop).map_or(free_at.len(), |Reverse((_, lane))| lane);
        free_at.push(Reverse((to, lanes[span])));
    }
    lanes
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn lanes_are_few_and_hold_no_overlap(spans in vec((0..50u64, 1..20u64), 1..40)) {
            let spans: Vec<_> = spans.iter().map(|&(from, length)| (from, from + length)).collect();
            let lanes = super::lanes(&spans);
            let mut busiest = 0;
            for time in 0..70 {
                let live = spans.iter().zip(&lanes).filter(|((from, to), _)| (*from..*to).contains(&time));
                let used: Vec<_> = live.map(|(_, lane)| lane).collect();
                prop_assert_eq!(std::collections::BTreeSet::from_iter(&used).len(), used.len());
                busiest = busiest.max(used.len());
            }
            prop_assert_eq!(lanes.iter().max().unwrap() + 1, busiest);
        }
    }
}
