//! A running step: a master's core, which takes its share of the session for a whole one.

use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use clew_client::master::{Controls, Event};
use clew_mapreduce::master::{Guest, Wake};
use clew_proto::{
    ContainerId, StepTask, env,
    v1::{Ask, Command, Exit, NodeStatus, Outcome, Progress, Task, outcome},
};
use clew_tasks::Array;
use prost::Message;

use super::pool::{Pool, Sharing};
use crate::{Step, Work};

pub struct Run {
    core: Core,
    share: Share,
    pub started_ms: u64,
}

enum Core {
    Array(Box<Array>),
    MapReduce(Guest),
}

/// What a step's calls are translated with, and what it has said of itself.
struct Share {
    step: u32,
    name: String,
    sharing: Sharing,
    /// What each task adds to its container's command.
    extra: Task,
    /// It has done something that a later master should know of.
    begun: bool,
    progress: Progress,
    outcome: Option<Outcome>,
}

/// Makes runs.
pub struct Starter {
    nodes: Arc<[NodeStatus]>,
    wake: Arc<dyn Fn(u32) + Send + Sync>,
    /// The numbers of [`Sharing::Containers`], by the encoded command.
    commands: BTreeMap<Vec<u8>, u32>,
}

#[derive(Clone, PartialEq, Message)]
pub struct SavedRun {
    #[prost(uint64, tag = 1)]
    pub started_ms: u64,
    #[prost(bytes = "vec", tag = 2)]
    pub core: Vec<u8>,
}

struct Scope<'a, S> {
    session: &'a mut S,
    pool: &'a mut Pool,
    share: &'a mut Share,
}

impl Starter {
    pub fn new(nodes: Vec<NodeStatus>, wake: Arc<dyn Fn(u32) + Send + Sync>) -> Self {
        Self { nodes: nodes.into(), wake, commands: BTreeMap::new() }
    }

    pub fn start(&mut self, number: u32, step: &Step, saved: SavedRun) -> Result<Run> {
        let mut share = Share {
            step: number,
            name: step.name.clone(),
            sharing: Sharing::Asks,
            extra: Task::default(),
            begun: step.is_mapreduce() || !saved.core.is_empty(),
            progress: Progress { total: step.tasks(), ..Progress::default() },
            outcome: None,
        };
        let core = match step.work.clone().context("a step has nothing to do")? {
            Work::Array(mut job) => {
                job.check()?;
                if job.ask.gang {
                    share.sharing = Sharing::Nothing(number);
                } else if job.tasks == 1 {
                    // What is left of the command is the same for most steps.
                    share.extra.args = job.command.argv.split_off(1);
                    share.extra.env = mem::take(&mut job.command.env);
                    let next = self.commands.len() as u32;
                    let known = self.commands.entry(job.command.encode_to_vec());
                    share.sharing = Sharing::Containers(*known.or_insert(next));
                }
                Core::Array(Box::new(Array::of(*job, &saved.core)?))
            }
            Work::MapReduce(job) => {
                let (wake, first) = (self.wake.clone(), StepTask { step: number, task: 0 });
                let wake: Wake = Arc::new(move || wake(number));
                let nodes = self.nodes.clone();
                Core::MapReduce(Guest::start(*job, nodes, first.index(), saved.core, wake))
            }
        };
        Ok(Run { core, share, started_ms: saved.started_ms })
    }
}

impl Run {
    /// Gives the step's outcome once it has ended.
    pub fn handle(
        &mut self,
        session: &mut impl Controls,
        pool: &mut Pool,
        events: Vec<Event>,
    ) -> Option<Outcome> {
        self.share.begun |= !events.is_empty();
        let mut scope = Scope { session, pool, share: &mut self.share };
        match &mut self.core {
            Core::Array(array) => array.handle(&mut scope, events),
            Core::MapReduce(job) => {
                if let Err(error) = job.handle(&mut scope, events) {
                    scope.finish(Outcome {
                        result: outcome::Result::Failed.into(),
                        exit_code: Exit::default().shell_code(),
                        message: format!("{error:#}"),
                        ..Outcome::default()
                    });
                }
            }
        }
        self.share.outcome.take()
    }

    pub fn deadline(&self) -> Duration {
        match &self.core {
            Core::Array(array) => array.deadline(),
            Core::MapReduce(job) => job.deadline(),
        }
    }

    pub fn progress(&self) -> &Progress {
        &self.share.progress
    }

    /// Nothing, for a step that only waits for containers.
    pub fn save(&self) -> Option<SavedRun> {
        let core = || match &self.core {
            Core::Array(array) => array.save(),
            Core::MapReduce(job) => job.save(),
        };
        self.share.begun.then(|| SavedRun { started_ms: self.started_ms, core: core() })
    }
}

impl<S: Controls> Controls for Scope<'_, S> {
    fn now(&self) -> Duration {
        self.session.now()
    }

    fn recovering(&self) -> bool {
        self.session.recovering()
    }

    fn want(&mut self, ask: Ask) {
        self.pool.want(self.share.step, self.share.sharing, ask);
    }

    /// A container that another step has opened has this command already.
    fn open(&mut self, container: ContainerId, command: Command) {
        self.session.open(container, command);
    }

    fn run(&mut self, container: ContainerId, tasks: impl IntoIterator<Item = Task>) {
        let Share { step, extra, .. } = &*self.share;
        let tasks = tasks.into_iter().map(|Task { index, args, env }| {
            self.pool.used(container);
            let own_index = vec![format!("{}={index}", env::TASK_INDEX).into_bytes()];
            Task {
                index: StepTask { step: *step, task: index }.index(),
                args: [extra.args.clone(), args].concat(),
                env: [extra.env.clone(), env, own_index].concat(),
            }
        });
        self.session.run(container, tasks);
    }

    fn room(&self, container: ContainerId) -> usize {
        self.session.room(container)
    }

    fn recall(&mut self, container: ContainerId) {
        self.session.recall(container);
    }

    fn release(&mut self, container: ContainerId) {
        self.pool.release(self.session, self.share.step, container);
    }

    fn progress(&mut self, progress: Progress) {
        self.share.progress = progress;
    }

    fn notice(&mut self, text: String) {
        self.session.notice(format!("step {}: {text}", self.share.name));
    }

    /// The workflow's own checkpoint calls [`Run::save`].
    fn checkpoint(&mut self, _: impl FnOnce() -> Vec<u8>) {}

    fn finish(&mut self, outcome: Outcome) {
        self.share.outcome.get_or_insert(outcome);
    }
}
