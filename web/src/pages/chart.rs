//! The cluster's use over time.

use clew_proto::Span;
use maud::{Markup, html};

use super::parts::{self, choices, legend};
use crate::readings::{INTERVAL, KEPT, Sample};

const SPANS: [(&str, u64); 3] =
    [("5m", 300_000), ("1h", 3_600_000), ("6h", KEPT.as_millis() as u64)];
/// Of a line. If there are more samples, each point is the mean of several.
const POINTS: usize = 240;
/// Of the drawing's own coordinates, which are stretched to fit.
const WIDTH: f64 = 1000.0;
const HEIGHT: f64 = 100.0;
/// After so long without a sample, no leader answered, and the line breaks.
const GAP_MS: u64 = 4 * INTERVAL.as_millis() as u64;

/// `samples` end with the present one.
pub fn card(samples: &[Sample], chosen: &str, href: impl Fn(&str) -> String) -> Markup {
    let now_ms = samples[samples.len() - 1].time_ms;
    let known_ms = now_ms.saturating_sub(samples[0].time_ms);
    let fitting = SPANS[usize::from(known_ms > 3 * SPANS[0].1)];
    let (name, span_ms) = SPANS.into_iter().find(|(name, _)| *name == chosen).unwrap_or(fitting);
    let start_ms = now_ms.saturating_sub(span_ms);
    let shown = &samples[samples.partition_point(|sample| sample.time_ms < start_ms)..];
    let x = |time_ms: u64| WIDTH * time_ms.saturating_sub(start_ms) as f64 / span_ms as f64;
    let tools = html! {
        (legend(&[("memory", "Memory"), ("cpu", "CPUs")]))
        (choices("Length of the chart", SPANS.map(|(name, _)| (name, name)), Some(name), href))
    };
    let mean = |read: fn(&Sample) -> f32| 100.0 * mean(shown, read);
    let summary = format!(
        "In the last {name}, {:.0}% of the memory and {:.0}% of the CPUs were granted on average",
        mean(|it| it.memory),
        mean(|it| it.cpu)
    );
    let chart = html! {
        figure.chart {
            .y-axis aria-hidden="true" { span { "100%" } span { "50%" } span { "0" } }
            svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" role="img" aria-label=(summary) {
                path.grid d={ @for part in 0..=4 { "M0 " (HEIGHT / 4.0 * f64::from(part)) "H" (WIDTH) } } {}
                (series("cpu", shown, x, |it| it.cpu))
                (series("memory", shown, x, |it| it.memory))
            }
            .x-axis aria-hidden="true" {
                span { (name) " ago" } span { (Span::ms(span_ms / 2)) " ago" } span { "now" }
            }
        }
    };
    parts::card("use", "Granted over time", tools, chart)
}

fn series(
    class: &str,
    samples: &[Sample],
    x: impl Fn(u64) -> f64,
    read: fn(&Sample) -> f32,
) -> Markup {
    let (mut line, mut area) = (String::new(), String::new());
    for run in samples.chunk_by(|a, b| b.time_ms.abs_diff(a.time_ms) < GAP_MS) {
        let points = run.chunks(samples.len().div_ceil(POINTS)).map(|group| {
            let y = HEIGHT * (1.0 - mean(group, read).min(1.0));
            (x(group[group.len() - 1].time_ms), y)
        });
        let points: Vec<_> = points.collect();
        let through: String = points.iter().map(|(x, y)| format!(" {x:.1} {y:.1}")).collect();
        line += &format!("M{through}h0");
        area += &format!("M{:.1} {HEIGHT}{through}V{HEIGHT}Z", points[0].0);
    }
    html! { g class=(class) { path.area d=(area) {} path.line d=(line) {} } }
}

fn mean(samples: &[Sample], read: fn(&Sample) -> f32) -> f64 {
    samples.iter().map(|sample| f64::from(read(sample))).sum::<f64>() / samples.len().max(1) as f64
}
