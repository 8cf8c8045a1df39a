//! A [`Coordinator`] at work: its service runs beside it, and its chores on other threads.

use std::{
    env, io, mem,
    sync::{Arc, Mutex, mpsc},
    time::Duration,
};

use anyhow::{Context, Result};
use clew_client::master::{Controls, Event};
use clew_proto::v1::Outcome;
use tokio::task::{JoinSet, spawn_blocking};

use super::{
    coordinator::{Chore, Coordinator},
    plan::Plan,
    service::Desk,
};
use crate::{
    folder::Folder,
    lock,
    proto::{Job, Saved, Splits},
};

/// Called from any thread when a job has something to handle that is no event of the session.
pub type Wake = Arc<dyn Fn() + Send + Sync>;

pub struct Driver {
    core: Arc<Mutex<Coordinator>>,
    folder: Arc<Folder>,
    closed: bool,
    wake: Wake,
    chores: (mpsc::Sender<Done>, mpsc::Receiver<Done>),
    service: JoinSet<Result<()>>,
}

type Done = (Chore, Result<(), String>);

impl Driver {
    /// `closed` says that an earlier master had come to its end, and left the folder no longer open.
    pub async fn open(
        job: Job,
        splits: Splits,
        saved: Saved,
        closed: bool,
        wake: Wake,
    ) -> Result<Self> {
        let folder = Arc::new(job.folder()?);
        let plan = Plan::new(job, splits, env::var(clew_proto::env::CA)?);
        let desk = Desk::open().await.context("cannot listen for the tasks")?;
        let core = Coordinator::new(plan, saved, &desk.for_tasks, desk.for_client.clone());
        let (core, mut service) = (Arc::new(Mutex::new(core)), JoinSet::new());
        service.spawn(desk.serve(core.clone()));
        Ok(Self { core, folder, closed, wake, chores: mpsc::channel(), service })
    }

    pub fn handle(&mut self, session: &mut impl Controls, events: Vec<Event>) -> Result<()> {
        if let Some(ended) = self.service.try_join_next() {
            ended?.context("cannot serve the tasks")?;
        }
        let mut core = lock(&self.core);
        if mem::take(&mut self.closed) {
            // Whether all parts are there says how it ended.
            core.end(session, Outcome::default());
        }
        for (chore, result) in self.chores.1.try_iter() {
            core.chore_done(session, chore, result);
        }
        for chore in core.handle(session, events) {
            let (folder, done, wake) =
                (self.folder.clone(), self.chores.0.clone(), self.wake.clone());
            spawn_blocking(move || {
                let result = perform(&folder, &chore).map_err(|it| it.to_string());
                done.send((chore, result)).ok();
                wake();
            });
        }
        Ok(())
    }

    /// When to call [`Self::handle`] even if nothing has happened.
    pub fn deadline(&self) -> Duration {
        lock(&self.core).deadline()
    }

    pub fn save(&self) -> Vec<u8> {
        lock(&self.core).save()
    }
}

fn perform(folder: &Folder, chore: &Chore) -> io::Result<()> {
    match chore {
        Chore::Publish { part, run } => folder.publish(*part, &run.report.ticket),
        Chore::Discard { part, ticket } => folder.discard(*part, ticket),
        Chore::Conclude { outcome, parts } if outcome.exit_code == 0 => folder.complete(*parts),
        Chore::Conclude { .. } => folder.abandon(),
    }
}
