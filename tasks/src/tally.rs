//! What an array's tasks have come to so far.

use clew_proto::{
    limits, plural,
    v1::{Exit, Failure, Outcome, Progress, exit::Cause, outcome},
};
use prost::Message;

#[derive(Clone, PartialEq, Message)]
pub struct Tally {
    #[prost(message, required, tag = 1)]
    pub progress: Progress,
    /// The first few.
    #[prost(message, repeated, tag = 2)]
    failures: Vec<Failure>,
    /// Some task's program has started, so the job can work.
    #[prost(bool, tag = 3)]
    pub launched: bool,
}

impl Tally {
    pub fn ran(&mut self, exit: &Exit) {
        self.launched |= !exit.blameless() && exit.cause() != Cause::LaunchFailed;
        self.progress.add_run(exit);
    }

    pub fn succeeded(&mut self, exit: &Exit) {
        self.progress.succeeded += 1;
        self.progress.succeeded_with_output += u64::from(exit.output_bytes > 0);
    }

    pub fn failed(&mut self, failure: Failure) {
        self.progress.failed += 1;
        if self.failures.len() < limits::FAILURES {
            self.failures.push(failure);
        }
    }

    /// The app's outcome if it ended now.
    pub fn outcome(&self) -> Outcome {
        let Progress { total, succeeded, failed, .. } = self.progress;
        let Some(first) = self.failures.first().and_then(|failure| failure.exit.as_ref()) else {
            return Outcome { result: outcome::Result::Succeeded.into(), ..Outcome::default() };
        };
        let message = match total.saturating_sub(succeeded + failed) {
            0 if total == 1 => String::new(),
            0 => format!("{failed} of {total} tasks failed"),
            rest => format!(
                "{failed} of {total} tasks failed, and {} did not finish",
                plural(rest, "other")
            ),
        };
        Outcome { failures: self.failures.clone(), ..failure(first.shell_code(), message) }
    }
}

pub fn failure(exit_code: i32, message: String) -> Outcome {
    Outcome { result: outcome::Result::Failed.into(), exit_code, message, ..Outcome::default() }
}
