//! What the submitter of another app needs of a job that is a part of it.

use anyhow::Result;
use clew_proto::v1::{Ask, Command};
use prost::Message;

use crate::proto::{Config, Deferred, Job, Source};

impl Deferred {
    /// What each task runs.
    pub fn command(&self) -> Option<&Command> {
        self.job.as_ref()?.command.as_ref()
    }

    /// The least that the cluster must be able to grant.
    pub fn expected_ask(&self) -> Option<Ask> {
        self.job.as_ref().map(Job::expected_ask)
    }

    /// The same for two jobs that differ only in their means: sizes, limits and credentials.
    pub fn purpose(&self) -> Vec<u8> {
        let Job { config, command, .. } = self.job.clone().unwrap_or_default();
        let Source { inputs, maps, .. } = self.source.clone().unwrap_or_default();
        let Config { output, reducers, total_order, settings, streaming, .. } =
            config.unwrap_or_default();
        let config =
            Config { output, reducers, total_order, settings, streaming, ..Config::default() };
        let command = command.as_ref().map(Command::purpose);
        let job = Job { config: Some(config), command, ..Job::default() };
        Self { job: Some(job), source: Some(Source { inputs, maps, ..Source::default() }) }
            .encode_to_vec()
    }

    /// Removes the output folder, if this job has made it and not completed it. It blocks.
    pub fn abandon(&self) -> Result<()> {
        self.job.iter().try_for_each(|job| Ok(job.folder()?.abandon()?))
    }
}
