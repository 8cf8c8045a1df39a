//! Workflows: how their steps share one app, and say how far they are.

use crate::v1::{Command, Progress, Step, step::State};

const TASKS_PER_STEP: u64 = 1_000_000_000;

/// A task, as its step counts it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StepTask {
    /// The step's number.
    pub step: u32,
    pub task: u64,
}

impl StepTask {
    pub fn of(index: u64) -> Self {
        let step = (index / TASKS_PER_STEP).try_into().unwrap_or(u32::MAX);
        Self { step, task: index % TASKS_PER_STEP }
    }

    /// By which nodes, logs and failures know it.
    pub fn index(self) -> u64 {
        (u64::from(self.step) * TASKS_PER_STEP).saturating_add(self.task)
    }

    /// As in "task 3", or in a workflow "task 3 of step NAME".
    pub fn describe(index: u64, progress: Option<&Progress>) -> String {
        let Self { step, task } = Self::of(index);
        match progress.filter(|progress| progress.is_workflow()).map(|it| it.step(step)) {
            None => format!("task {index}"),
            Some(None) => format!("task {task} of step {step}"),
            Some(Some(Step { name, tasks: 1, .. })) => format!("step {name}"),
            Some(Some(Step { name, .. })) => format!("task {task} of step {name}"),
        }
    }
}

impl Step {
    /// A master that is killed leaves its steps as they were.
    pub fn state_in_words(&self, app_has_ended: bool) -> String {
        match self.state() {
            State::Running if app_has_ended => "cut short".into(),
            State::Waiting if app_has_ended => "not run".into(),
            state => state.as_str_name().to_lowercase(),
        }
    }
}

impl Progress {
    pub fn is_workflow(&self) -> bool {
        !self.step_counts.is_empty()
    }

    /// Listed or not.
    pub fn step_total(&self) -> u64 {
        self.step_counts.values().fold(0, |sum, count| sum.saturating_add(*count))
    }

    /// The step with this number, if it is listed.
    pub fn step(&self, number: u32) -> Option<&Step> {
        self.steps.iter().find(|step| step.number == number)
    }

    pub fn is_step_done(&self, number: usize) -> bool {
        self.steps_done.get(number / 8).is_some_and(|bits| bits >> (number % 8) & 1 == 1)
    }

    /// Given whether each step is done, by number.
    pub fn set_steps_done(&mut self, done: &[bool]) {
        let byte = |bits: &[bool]| bits.iter().rfold(0, |byte, &bit| byte << 1 | u8::from(bit));
        self.steps_done = done.chunks(8).map(byte).collect();
    }

    /// Leaves only their counts, for a listing.
    pub fn forget_steps(&mut self) {
        (self.steps, self.steps_done) = Default::default();
    }
}

impl Command {
    /// What it does, without its limits and without where its files come from.
    pub fn purpose(&self) -> Self {
        let mut purpose = Self { limits: None, ..self.clone() };
        purpose.files.iter_mut().for_each(|file| file.source = None);
        purpose
    }
}
