//! Workflows, written on the SDK alone. `docs/workflows.md` is the manual.
//!
//! Each step is the core of `clew run`'s master or of `clew mapreduce`'s. The [`Conductor`] starts
//! them in the order of the [`Graph`], and shares one session among them.

mod graph;
mod master;
mod plan;

use std::{fs, sync::Arc};

use anyhow::Result;
use clew_client::master::Master;
use clew_proto::Now;
pub use graph::{Cycle, Graph};
pub use master::Conductor;
pub use plan::{MAX_STEPS, PLAN_BYTES, PLAN_FILE, Plan, Step, Work};
use tokio::sync::mpsc;

/// The argument that makes the `clew` binary run this master.
pub const SUBCOMMAND: &str = "workflow-master";

/// Runs the master of the app that the environment describes, until the app has ended.
pub async fn run() -> Result<()> {
    let plan = Plan::read(&fs::read(PLAN_FILE)?)?;
    let (mut master, start) = Master::register().await?;
    // Unbounded, but it holds no more than one number for each chore that is under way.
    let (waker, mut woken) = mpsc::unbounded_channel();
    let wake = Arc::new(move |step| _ = waker.send(step));
    let mut conductor = Conductor::new(plan, &start.checkpoint.unwrap_or_default(), wake)?;

    let mut events = Some(Vec::new());
    while let Some(batch) = events {
        conductor.handle(&mut *master, Now::real().unix_ms, batch)?;
        events = tokio::select! {
            events = master.next_by(conductor.deadline()) => events?,
            Some(step) = woken.recv() => {
                conductor.wake(step);
                Some(master.events(Now::real()))
            }
        };
    }
    Ok(())
}
