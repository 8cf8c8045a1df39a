//! A job inside the master of another app. It is planned, and claims its folder, when it starts.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use clew_client::master::{Controls, Event};
use clew_net::sha256;
use clew_proto::v1::NodeStatus;
use prost::Message;
use tokio::{sync::oneshot, task::spawn_blocking};

use super::driver::{Driver, Wake};
use crate::proto::{Deferred, Job, Saved, Source, Split, Splits};

pub struct Guest(State);

enum State {
    Planning { saved: Vec<u8>, planned: oneshot::Receiver<Result<Driver>> },
    Running(Driver),
}

impl Guest {
    /// Needs a Tokio runtime. `saved` is empty, or from [`Self::save`]. The host must add
    /// `first_task` to the index of each task, and leave CLEW_TASK_INDEX without it.
    pub fn start(
        deferred: Deferred,
        nodes: Arc<[NodeStatus]>,
        first_task: u64,
        saved: Vec<u8>,
        wake: Wake,
    ) -> Self {
        let (tell, planned) = oneshot::channel();
        let (earlier, waker) = (Saved::decode(&*saved), wake.clone());
        let open = async move {
            let (mut job, source) =
                deferred.job.zip(deferred.source).context("the job is incomplete")?;
            job.config.as_mut().context("the job has no config")?.first_task = first_task;
            let (own, earlier) = (job.clone(), earlier.context("the checkpoint is unreadable")?);
            let (splits, saved, closed) =
                spawn_blocking(move || prepare(&own, &source, &nodes, earlier)).await??;
            Driver::open(job, splits, saved, closed, wake).await
        };
        tokio::spawn(async move {
            tell.send(open.await).ok();
            waker();
        });
        Self(State::Planning { saved, planned })
    }

    /// An error ends the job.
    pub fn handle(&mut self, session: &mut impl Controls, events: Vec<Event>) -> Result<()> {
        if let State::Planning { planned, .. } = &mut self.0
            && let Ok(driver) = planned.try_recv()
        {
            self.0 = State::Running(driver?);
        }
        match &mut self.0 {
            State::Planning { .. } => Ok(()),
            State::Running(driver) => driver.handle(session, events),
        }
    }

    /// When to call [`Self::handle`] even if nothing has happened.
    pub fn deadline(&self) -> Duration {
        match &self.0 {
            State::Planning { .. } => Duration::MAX,
            State::Running(driver) => driver.deadline(),
        }
    }

    pub fn save(&self) -> Vec<u8> {
        match &self.0 {
            State::Planning { saved, .. } => saved.clone(),
            State::Running(driver) => driver.save(),
        }
    }
}

/// Gives the splits, what is done of them, and whether an earlier master has closed the folder.
fn prepare(
    job: &Job,
    source: &Source,
    nodes: &[NodeStatus],
    earlier: Saved,
) -> Result<(Splits, Saved, bool)> {
    let folder = job.folder()?;
    let splits = source.plan(&folder.storage, nodes)?;
    // Not where the blocks are, which changes with no change to the input.
    let inputs =
        splits.splits.iter().map(|it| Split { pieces: it.pieces.clone(), ..Split::default() });
    let splits_sha256 =
        sha256(&Splits { splits: inputs.collect(), ..Splits::default() }.encode_to_vec());
    if earlier.splits_sha256 == splits_sha256 {
        return Ok((splits, earlier, !folder.is_open()?));
    }
    // Whatever an earlier master did, it left no word of it, or had other input.
    folder.abandon()?;
    folder.claim()?;
    Ok((splits, Saved { splits_sha256, ..Saved::default() }, false))
}
