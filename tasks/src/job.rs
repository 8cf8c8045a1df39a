//! What `clew run` asks the master to do.

use clew_client::master::RetryPolicy;
use clew_proto::{
    limits::{Invalid, require},
    v1::{Ask, Command, Resources, Submission},
};
use prost::Message;

/// The argument that makes the `clew` binary run this master.
pub const SUBCOMMAND: &str = "tasks-master";
pub const MAX_TASKS: u64 = 1_000_000_000;
/// Enough for the most containers and queued tasks that the master allows itself.
const MASTER_MEMORY_MIB: u64 = 64;
const FORMAT: u32 = 1;

/// One command, run `tasks` times. It is stored with the app, as the master's input.
#[derive(Clone, PartialEq, Message)]
pub struct Job {
    /// Set on submission.
    #[prost(uint32, tag = 1)]
    pub format: u32,
    #[prost(message, required, tag = 2)]
    pub command: Command,
    /// The size and placement of each container. The master fills in the rest.
    #[prost(message, required, tag = 3)]
    pub ask: Ask,
    #[prost(uint64, tag = 4)]
    pub tasks: u64,
    /// The most tasks that run at once.
    #[prost(uint64, optional, tag = 5)]
    pub parallel: Option<u64>,
    #[prost(uint32, tag = 6)]
    pub retries: u32,
    /// See [`RetryPolicy::grow_to_mib`].
    #[prost(uint64, optional, tag = 7)]
    pub grow_to_mib: Option<u64>,
    /// The first task to fail for good ends the app.
    #[prost(bool, tag = 8)]
    pub fail_fast: bool,
}

impl Job {
    /// An app that runs this job. Its name, queue and priority are the caller's to set.
    pub fn submission(self) -> Result<Submission, Invalid> {
        let job = Self { format: FORMAT, ..self };
        job.check()?;
        Ok(Submission {
            master: Some(Command {
                argv: vec![SUBCOMMAND.into()],
                builtin: true,
                ..Command::default()
            }),
            master_resources: Some(Resources::new(MASTER_MEMORY_MIB, 0)),
            master_input: job.encode_to_vec(),
            keep_containers: true,
            expected_asks: vec![job.expected_ask()],
            files: job.command.files,
            ..Submission::default()
        })
    }

    /// The least that the cluster must be able to grant.
    pub fn expected_ask(&self) -> Ask {
        Ask { total: if self.ask.gang { self.tasks } else { 1 }, ..self.ask.clone() }
    }

    pub(crate) fn read(input: &[u8]) -> Result<Self, Invalid> {
        let job = Self::decode(input)
            .map_err(|error| Invalid(format!("the job is unreadable: {error}")))?;
        require(job.format == FORMAT, || {
            format!("the job has format {}; this master reads {FORMAT}", job.format)
        })?;
        job.check()?;
        Ok(job)
    }

    pub(crate) fn resources(&self) -> Resources {
        self.ask.resources.clone().unwrap_or_default()
    }

    pub(crate) fn policy(&self) -> RetryPolicy {
        RetryPolicy { retries: self.retries, grow_to_mib: self.grow_to_mib }
    }

    pub fn check(&self) -> Result<(), Invalid> {
        let tasks = self.tasks;
        require((1..=MAX_TASKS).contains(&tasks), || {
            format!("a job has from 1 to {MAX_TASKS} tasks, not {tasks}")
        })?;
        require(self.parallel != Some(0), || "with 0 tasks at a time, none would run".into())?;
        let room = self.parallel.unwrap_or(u64::MAX).min(crate::array::CONTAINERS);
        require(!self.ask.gang || tasks <= room, || {
            format!("a gang of {tasks} cannot run {room} at a time")
        })?;
        self.command.check()
    }
}
