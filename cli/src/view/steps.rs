//! A workflow's steps, for people.

use clew_proto::{
    Now, Span,
    v1::{Progress, Step, step::State},
};

use super::{Table, cluster};

/// Of those that a waiting step needs.
const NAMES: usize = 3;

/// As in "1 running, 4 succeeded".
pub fn counts(progress: &Progress) -> String {
    cluster::counts(&progress.step_counts)
}

/// `ended_ms` is the app's.
pub fn list(progress: &Progress, ended_ms: Option<u64>) -> String {
    let (mut table, now) = (Table::default(), ended_ms.unwrap_or(Now::real().unix_ms));
    for step in &progress.steps {
        let state = step.state_in_words(ended_ms.is_some());
        let (tasks, time) = step.started_ms.map_or_else(Default::default, |started| {
            let time = Span::ms(step.ended_ms.unwrap_or(now).saturating_sub(started));
            (format!("{}/{} tasks", step.succeeded, step.tasks), time.to_string())
        });
        let note = match step.state() {
            State::Waiting => awaited(step, progress),
            State::Running if ended_ms.is_none() => format!("{} running", step.running),
            _ => step.message.clone(),
        };
        table.row([&step.name, &state, &tasks, &time, &note]);
    }
    let all = progress.step_total();
    match progress.steps.len() as u64 {
        listed if listed < all => table.section(&format!("Steps ({listed} of {all})")),
        _ => table.section("Steps"),
    }
}

fn awaited(step: &Step, progress: &Progress) -> String {
    let needs = step.needs.iter().filter_map(|&place| progress.steps.get(place as usize));
    let unmet = needs.filter(|need| !matches!(need.state(), State::Succeeded | State::Skipped));
    let names = Vec::from_iter(unmet.map(|need| need.name.as_str()));
    match names.len() {
        0 => String::new(),
        1..=NAMES => format!("it needs {}", names.join(", ")),
        all => format!("it needs {} and {} more", names[..NAMES].join(", "), all - NAMES),
    }
}
