//! What the client asks the master to do.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use clew_mapreduce::Deferred;
use clew_net::sha256;
use clew_proto::v1::{Ask, Command, File, NodeStatus, Resources, Submission};
use clew_tasks::Job;
use prost::{Message, Oneof};

pub const MAX_STEPS: usize = 100_000;
/// Encoded.
pub const PLAN_BYTES: usize = 64 << 20;
/// In the master's work directory. A large plan would not fit in a submission.
pub const PLAN_FILE: &str = "workflow";
/// Of the plan, and so of the checkpoint.
const FORMAT: u32 = 1;
/// The most that a submission may name. The rest are checked when their steps start.
const EXPECTED_ASKS: usize = 100;

#[derive(Clone, PartialEq, Message)]
pub struct Plan {
    #[prost(uint32, tag = 1)]
    format: u32,
    /// A step's place here is its number.
    #[prost(message, repeated, tag = 2)]
    pub steps: Vec<Step>,
    /// For MapReduce steps to place their maps by. A master cannot list them.
    #[prost(message, repeated, tag = 3)]
    pub nodes: Vec<NodeStatus>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Step {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(uint32, repeated, tag = 2)]
    pub needs: Vec<u32>,
    /// It succeeded in an earlier app.
    #[prost(bool, tag = 3)]
    pub skipped: bool,
    #[prost(oneof = "Work", tags = "4, 5")]
    pub work: Option<Work>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Work {
    #[prost(message, tag = 4)]
    Array(Box<Job>),
    #[prost(message, tag = 5)]
    MapReduce(Box<Deferred>),
}

impl Plan {
    pub fn new(steps: Vec<Step>, nodes: Vec<NodeStatus>) -> Self {
        Self { format: FORMAT, steps, nodes }
    }

    /// An app that runs this plan, given the staged file that holds it. Its name, queue and priority
    /// are the caller's to set.
    pub fn submission(&self, file: File) -> Submission {
        let works = || self.steps.iter().filter(|step| !step.skipped).flat_map(|step| &step.work);
        let mut expected_asks = Vec::new();
        for ask in works().filter_map(Work::expected_ask) {
            if expected_asks.len() < EXPECTED_ASKS && !expected_asks.contains(&ask) {
                expected_asks.push(ask);
            }
        }
        // Steps may give two files one name, and the app's own list may not.
        let files = works().filter_map(Work::command).flat_map(|command| &command.files);
        let files = BTreeMap::from_iter(files.map(|file| (&file.sha256, file)));
        let files = files.into_values().map(|it| File { name: it.sha256.clone(), ..it.clone() });

        let splits_mib = if works().any(|it| matches!(it, Work::MapReduce(_))) { 192 } else { 0 };
        let memory_mib = 64 + self.steps.len() as u64 / 256 + 8 * (file.size_bytes >> 20);
        Submission {
            master: Some(Command {
                argv: vec![crate::SUBCOMMAND.into()],
                builtin: true,
                files: vec![file],
                ..Command::default()
            }),
            master_resources: Some(Resources::new(memory_mib + splits_mib, 0)),
            keep_containers: true,
            files: files.collect(),
            expected_asks,
            ..Submission::default()
        }
    }

    pub(crate) fn read(bytes: &[u8]) -> Result<Self> {
        let plan = Self::decode(bytes).context("the workflow is unreadable")?;
        let (format, steps) = (plan.format, plan.steps.len());
        ensure!(format == FORMAT, "the workflow has format {format}; this master reads {FORMAT}");
        let mut needs = plan.steps.iter().flat_map(|step| &step.needs);
        ensure!(needs.all(|&need| (need as usize) < steps), "a step needs one that is not there");
        Ok(plan)
    }
}

impl Step {
    /// Changes with what the step does, and not with its means: sizes, limits, retries, placement.
    pub fn fingerprint(&self) -> String {
        sha256(&match &self.work {
            Some(Work::Array(job)) => {
                Job { command: job.command.purpose(), tasks: job.tasks, ..Job::default() }
                    .encode_to_vec()
            }
            Some(Work::MapReduce(job)) => job.purpose(),
            None => Vec::new(),
        })
    }

    pub fn is_mapreduce(&self) -> bool {
        matches!(self.work, Some(Work::MapReduce(_)))
    }

    /// As many as are known before it starts.
    pub fn tasks(&self) -> u64 {
        if let Some(Work::Array(job)) = &self.work { job.tasks } else { 0 }
    }
}

impl Work {
    fn command(&self) -> Option<&Command> {
        match self {
            Self::Array(job) => Some(&job.command),
            Self::MapReduce(job) => job.command(),
        }
    }

    fn expected_ask(&self) -> Option<Ask> {
        match self {
            Self::Array(job) => Some(job.expected_ask()),
            Self::MapReduce(job) => job.expected_ask(),
        }
    }
}
