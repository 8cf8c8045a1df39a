//! What users submit, and how its tasks behave.

use std::{ops::Range, time::Duration};

use clew_proto::v1::{Ask, Command, Exit, Resources, Submission, exit::Cause};
use clew_tasks::Job;

use crate::ms;

/// The code of a task that fails.
pub const FAILURE: i32 = 3;
const MEMORY_MIB: u64 = 128;

/// Names a submission, which has no app id until it is accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct App(pub(crate) u8);

#[derive(Clone, Debug)]
pub struct Workload {
    pub queue: &'static str,
    pub tasks: u64,
    pub task_time: Range<Duration>,
    pub cpus: u64,
    pub parallel: Option<u64>,
    /// A task that fails the first time that it exits, and one that always does.
    pub flaky: Option<u64>,
    pub hopeless: Option<u64>,
    /// A task that runs out of memory until it is given twice as much.
    pub greedy: Option<u64>,
    pub keep_containers: bool,
    pub max_attempts: u32,
}

impl Workload {
    /// Tasks of one CPU that all succeed, and a master that may not fail.
    pub fn new(tasks: u64, task_time: Duration) -> Self {
        Self {
            queue: "batch",
            tasks,
            task_time: task_time..task_time + ms(1),
            cpus: 1,
            parallel: None,
            flaky: None,
            hopeless: None,
            greedy: None,
            keep_containers: true,
            max_attempts: 1,
        }
    }

    pub(crate) fn submission(&self, app: App) -> Submission {
        let resources = Some(Resources::new(MEMORY_MIB, self.cpus * 1000));
        let job = Job {
            command: Command { argv: vec!["task".into()], ..Command::default() },
            ask: Ask { resources, ..Ask::default() },
            tasks: self.tasks,
            parallel: self.parallel,
            // Just enough, so that a failure which is counted twice shows in the outcome.
            retries: self.flaky.is_some().into(),
            grow_to_mib: Some(2 * MEMORY_MIB),
            ..Job::default()
        };
        Submission {
            key: vec![app.0],
            queue: self.queue.into(),
            keep_containers: self.keep_containers,
            max_attempts: self.max_attempts,
            ..job.submission().expect("the job is valid")
        }
    }

    pub(crate) fn exit(&self, task: u64, size: &Resources, first_to_end: bool) -> Exit {
        if self.greedy == Some(task) && size.memory_mib == MEMORY_MIB {
            return Exit::new(Cause::OutOfMemory, "");
        }
        let fails = self.hopeless == Some(task) || (self.flaky == Some(task) && first_to_end);
        Exit::exited(if fails { FAILURE } else { 0 })
    }
}
