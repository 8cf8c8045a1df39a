//! A workflow's steps, each to the right of those that it needs.

use clew_proto::{
    Now, Span, clip,
    v1::{AppStatus, Progress, Step, step::State},
};
use maud::{Markup, html};

use super::parts::{self, count};
use crate::amounts::share;

/// In pixels: a step's box, and the room that it takes with its margins.
const BOX: (usize, usize) = (184, 56);
const CELL: (usize, usize) = (232, 72);
const GAP: usize = CELL.0 - BOX.0;
const NAME_BYTES: usize = 22;

pub fn card(app: &AppStatus, progress: &Progress) -> Markup {
    let steps = &progress.steps;
    let cells = lay_out(steps);
    let corner = |step: usize| (cells[step].0 * CELL.0 + 1, cells[step].1 * CELL.1 + 1);
    let (width, height) = (0..steps.len())
        .map(corner)
        .fold((0, 0), |size, (x, y)| (size.0.max(x + BOX.0 + 1), size.1.max(y + CELL.1)));
    let edge = |from: usize, to: usize| {
        let ((x1, y1), (x2, y2)) = (corner(from), corner(to));
        let (start, end) = ((x1 + BOX.0, y1 + BOX.1 / 2), (x2, y2 + BOX.1 / 2));
        let bend = |(x, from): (usize, usize), to: usize| {
            format!("C{0} {from} {0} {to} {1} {to}", x + GAP / 2, x + GAP)
        };
        // One that skips a column runs between two rows, so that it seems to touch no other step.
        let lane = y1 + (BOX.1 + CELL.1) / 2;
        let route = match end.0 - start.0 {
            GAP => bend(start, end.1),
            _ => {
                format!("{}H{}{}", bend(start, lane), end.0 - GAP, bend((end.0 - GAP, lane), end.1))
            }
        };
        format!("M{} {}{route}", start.0, start.1)
    };
    let counts = progress.step_counts.iter().filter(|(_, number)| **number > 0);
    let counts: Vec<_> =
        counts.map(|(state, number)| format!("{} {state}", count(*number))).collect();
    let hidden = progress.step_total().saturating_sub(steps.len() as u64);
    let tools = html! {
        span.faint { (counts.join(", ")) @if hidden > 0 { "; " (count(hidden)) " are not drawn" } }
    };
    let drawing = html! {
        .graph {
            svg width=(width) height=(height) {
                path.edge aria-hidden="true" d={ @for (to, step) in steps.iter().enumerate() {
                    @for from in needs(step, to) { (edge(from, to)) }
                } } {}
                @for (place, step) in steps.iter().enumerate() { (draw(app, step, corner(place))) }
            }
        }
        @for step in steps.iter().filter(|step| step.state() == State::Failed) {
            p.remark { b { (step.name) } ": " (step.message) }
        }
    };
    parts::card("steps", "Steps", tools, drawing)
}

/// It links to the step's log.
fn draw(app: &AppStatus, step: &Step, (x, y): (usize, usize)) -> Markup {
    let (mut name, state) = (step.name.clone(), step.state_in_words(app.ended_ms.is_some()));
    clip(&mut name, NAME_BYTES);
    let end_ms = step.ended_ms.or(app.ended_ms).unwrap_or(Now::real().unix_ms);
    let time = step.started_ms.map(|started| Span::ms(end_ms.saturating_sub(started)));
    let done = share(step.succeeded, step.tasks).min(1.0);
    html! {
        a class={ "step " (state) } transform={ "translate(" (x) " " (y) ")" }
            href={ "/apps/" (app.id) "?step=" (step.number) "#logs" } {
            title { (step.name) ": " (state) @if !step.message.is_empty() { ", " (step.message) } }
            rect.box width=(BOX.0) height=(BOX.1) rx="8" {}
            circle cx="16" cy="19" r="4" {}
            text.name x="28" y="23" { (name) }
            text x="12" y="42" {
                (state)
                @if step.tasks > 1 { " " (count(step.succeeded)) "/" (count(step.tasks)) }
                @if let Some(time) = time { ", " (time) }
            }
            @if step.state() == State::Running {
                rect x="12" y=(BOX.1 - 8) width=(format!("{:.0}", done * (BOX.0 - 24) as f64)) height="3" {}
            }
        }
    }
}

/// Any master can report steps, so a need that is repeated or points forwards is passed over.
fn needs(step: &Step, place: usize) -> impl Iterator<Item = usize> {
    let needs = step.needs.iter().map(|&need| need as usize).filter(move |&need| need < place);
    std::collections::BTreeSet::from_iter(needs).into_iter()
}

/// The column and row of each step. It takes the first free row from that of its highest need.
fn lay_out(steps: &[Step]) -> Vec<(usize, usize)> {
    let (mut cells, mut taken) = (Vec::<(usize, usize)>::new(), std::collections::HashSet::new());
    for (place, step) in steps.iter().enumerate() {
        let column = needs(step, place).map(|need| cells[need].0 + 1).max().unwrap_or(0);
        let highest = needs(step, place).map(|need| cells[need].1).min().unwrap_or(0);
        let row = (highest..).find(|&row| taken.insert((column, row))).unwrap_or(highest);
        cells.push((column, row));
    }
    cells
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_diamond_is_one_and_needs_that_point_nowhere_do_no_harm() {
        let needs: [&[u32]; 5] = [&[], &[0], &[0], &[1, 2], &[4, 99]];
        let steps = needs.map(|needs| Step { needs: needs.into(), ..Step::default() });
        assert_eq!(lay_out(&steps), [(0, 0), (1, 0), (1, 1), (2, 0), (0, 1)]);
        let drawn =
            card(&AppStatus::default(), &Progress { steps: steps.into(), ..Progress::default() })
                .into_string();
        assert_eq!((drawn.matches("<a ").count(), drawn.matches('C').count()), (5, 4));
    }
}
