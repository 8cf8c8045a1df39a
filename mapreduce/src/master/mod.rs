//! A job's master: sockets, clocks and storage around the [`Coordinator`].

mod backlog;
mod coordinator;
mod driver;
mod guest;
mod ledger;
mod plan;
mod service;
mod stragglers;

use std::{fs, sync::Arc};

use anyhow::{Context, Result, ensure};
use clew_client::master::Master;
use clew_proto::Now;
pub use driver::Wake;
pub use guest::Guest;
use prost::Message;
pub(crate) use service::call;
pub use service::progress;
use tokio::{sync::Notify, task::spawn_blocking};

use self::{coordinator::Coordinator, driver::Driver};
use crate::{
    FORMAT, SPLITS_FILE,
    proto::{Job, Saved, Splits},
};

/// Runs the master of the app that the environment describes, until the app has ended.
pub async fn run() -> Result<()> {
    let (mut master, start) = Master::register().await?;
    let job = Job::decode(&*start.input).context("the job is unreadable")?;
    ensure!(job.format == FORMAT, "the job has format {}; this master reads {FORMAT}", job.format);
    let splits = Splits::decode(&*fs::read(SPLITS_FILE)?).context("the splits are unreadable")?;
    let saved = Saved::decode(start.checkpoint.as_deref().unwrap_or_default())?;

    let (folder, restarted) = (job.folder()?, start.attempt > 1);
    let closed = restarted && !spawn_blocking(move || folder.is_open()).await??;
    let woken = Arc::new(Notify::new());
    let waker = woken.clone();
    let wake = Arc::new(move || waker.notify_one());
    let mut driver = Driver::open(job, splits, saved, closed, wake).await?;

    let mut events = Some(Vec::new());
    while let Some(batch) = events {
        driver.handle(&mut *master, batch)?;
        events = tokio::select! {
            events = master.next_by(driver.deadline()) => events?,
            () = woken.notified() => Some(master.events(Now::real())),
        };
    }
    Ok(())
}
