//! A job's master: sockets, clocks and storage around the [`Coordinator`].

mod backlog;
mod coordinator;
mod ledger;
mod service;
mod stragglers;
mod work;

use std::{
    fs,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, ensure};
use clew_client::master::Master;
use clew_proto::{Now, v1::Outcome};
use prost::Message;
pub(crate) use service::call;
pub use service::progress;
use tokio::task::{JoinSet, spawn_blocking};

use self::{
    coordinator::{Chore, Coordinator},
    service::Desk,
    work::Plan,
};
use crate::{
    FORMAT, SPLITS_FILE,
    folder::Folder,
    proto::{Job, Saved, Splits},
};

/// Runs the master of the app that the environment describes, until the app has ended.
pub async fn run() -> Result<()> {
    let (mut master, start) = Master::register().await?;
    let job = Job::decode(&*start.input).context("the job is unreadable")?;
    ensure!(job.format == FORMAT, "the job has format {}; this master reads {FORMAT}", job.format);
    let splits = Splits::decode(&*fs::read(SPLITS_FILE)?).context("the splits are unreadable")?;
    let saved = Saved::decode(start.checkpoint.as_deref().unwrap_or_default())?;

    let plan = Plan::new(job, splits, std::env::var(clew_proto::env::CA)?);
    let folder = Arc::new(Folder::of(&plan.config)?);
    let desk = Desk::open().await.context("cannot listen for the tasks")?;
    let mut core = Coordinator::new(plan, saved, &desk.for_tasks, desk.for_client.clone());
    let reopened = folder.clone();
    if start.attempt > 1 && !spawn_blocking(move || reopened.is_open()).await?? {
        // An earlier master had come to its end. Whether all parts are there says how.
        core.end(&mut master, Outcome::default());
    }

    let core = Arc::new(Mutex::new(core));
    tokio::select! {
        result = coordinate(&mut master, &core, folder) => result,
        result = desk.serve(core.clone()) => result,
    }
}

async fn coordinate(
    master: &mut Master,
    core: &Mutex<Coordinator>,
    folder: Arc<Folder>,
) -> Result<()> {
    let (mut chores, mut events) = (JoinSet::new(), Some(Vec::new()));
    while let Some(batch) = events {
        let (deadline, due) = {
            let mut core = service::lock(core);
            let due = core.handle(master, batch);
            (core.deadline(), due)
        };
        for chore in due {
            let folder = folder.clone();
            chores.spawn_blocking(move || {
                (perform(&folder, &chore).map_err(|it| it.to_string()), chore)
            });
        }
        events = tokio::select! {
            events = master.next_by(deadline) => events?,
            Some(done) = chores.join_next() => {
                let ((result, chore), events) = (done?, master.events(Now::real()));
                service::lock(core).chore_done(master, chore, result);
                Some(events)
            }
        };
    }
    Ok(())
}

fn perform(folder: &Folder, chore: &Chore) -> std::io::Result<()> {
    match chore {
        Chore::Publish { part, run } => folder.publish(*part, &run.report.ticket),
        Chore::Discard { part, ticket } => folder.discard(*part, ticket),
        Chore::Conclude { outcome, parts } if outcome.exit_code == 0 => folder.complete(*parts),
        Chore::Conclude { .. } => folder.abandon(),
    }
}
