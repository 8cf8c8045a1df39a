//! The app's progress: sums over all steps, and as much of the graph as fits.

use std::collections::{BTreeMap, BTreeSet};

use clew_proto::{
    limits::PROGRESS_BYTES,
    v1::{Progress, Step, step::State},
};
use prost::Message;

use super::{
    board::{Board, add, is_done},
    run::Run,
};

/// The most steps that a progress lists.
pub const LISTED: usize = 200;

pub fn progress(board: &Board, runs: &BTreeMap<u32, Run>) -> Progress {
    let (mut progress, mut counts) = (board.ended.progress.clone(), BTreeMap::new());
    runs.values().for_each(|run| add(&mut progress, run.progress()));
    for (step, &state) in board.steps.iter().zip(board.states()) {
        *counts.entry(state).or_default() += 1;
        if matches!(state, State::Waiting | State::Stopped) {
            progress.total += step.tasks();
        }
    }
    let named = |(state, count): (State, u64)| (state.as_str_name().to_lowercase(), count);
    progress.step_counts = counts.into_iter().map(named).collect();
    progress.set_steps_done(&Vec::from_iter(board.states().iter().copied().map(is_done)));

    let mut chosen = choose(board, runs);
    loop {
        progress.steps = list(board, runs, &chosen);
        if progress.encoded_len() <= PROGRESS_BYTES || chosen.is_empty() {
            return progress;
        }
        chosen.truncate(chosen.len() * 3 / 4);
    }
}

/// A step's counts of tasks.
pub fn record(number: u32, progress: &Progress) -> Step {
    let Progress { total: tasks, running, succeeded, failed, .. } = *progress;
    Step { number, tasks, running, succeeded, failed, ..Step::default() }
}

/// The steps to list, those of most interest first.
fn choose(board: &Board, runs: &BTreeMap<u32, Run>) -> Vec<u32> {
    let recorded = board.ended.records.keys().copied();
    let failed = recorded.clone().filter(|&step| board.state(step) == State::Failed);
    let busy = runs.iter().filter(|(_, run)| run.progress().running > 0).map(|(&step, _)| step);
    let in_order =
        |state| board.graph.order.iter().copied().filter(move |&it| board.state(it) == state);
    let candidates = (failed.chain(busy).chain(runs.keys().copied()))
        .chain([State::Waiting, State::Stopped].into_iter().flat_map(in_order))
        .chain(recorded)
        .chain(in_order(State::Skipped));
    let mut seen = BTreeSet::new();
    candidates.filter(|&step| seen.insert(step)).take(LISTED).collect()
}

fn list(board: &Board, runs: &BTreeMap<u32, Run>, chosen: &[u32]) -> Vec<Step> {
    let mut places = vec![None; board.steps.len()];
    chosen.iter().for_each(|&step| places[step as usize] = Some(0));
    let order = board.graph.order.iter().filter(|&&step| places[step as usize].is_some());
    let order = Vec::from_iter(order.copied());
    (0..).zip(&order).for_each(|(place, &step)| places[step as usize] = Some(place));

    let describe = |number: u32| {
        let (step, state) = (board.step(number), board.state(number));
        let mut known = match (runs.get(&number), board.ended.records.get(&number)) {
            (Some(run), _) => {
                Step { started_ms: Some(run.started_ms), ..record(number, run.progress()) }
            }
            (None, Some(record)) => record.clone(),
            (None, None) => Step { number, tasks: step.tasks(), ..Step::default() },
        };
        let is_cause = |need: &&u32| matches!(board.state(**need), State::Failed | State::Stopped);
        if state == State::Stopped
            && let Some(&need) = step.needs.iter().find(is_cause)
        {
            known.message = format!("it needs {}", board.step(need).name);
        }
        Step {
            name: step.name.clone(),
            state: state.into(),
            needs: step.needs.iter().filter_map(|&need| places[need as usize]).collect(),
            mapreduce: step.is_mapreduce(),
            ..known
        }
    };
    order.into_iter().map(describe).collect()
}
