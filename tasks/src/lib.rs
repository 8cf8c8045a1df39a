//! The built-in master for commands and arrays, written on the SDK alone.

mod array;
mod asks;
mod backlog;
mod job;
mod tally;
mod worker;

pub use array::Array;
use clew_client::{Error, master::Master};
pub use job::{Job, MAX_TASKS, SUBCOMMAND};

/// Runs the master of the app that the environment describes, until the app has ended.
pub async fn run() -> Result<(), Error> {
    let (mut master, start) = Master::register().await?;
    let mut array = Array::new(&start)?;
    let mut events = Some(Vec::new());
    while let Some(batch) = events {
        array.handle(&mut *master, batch);
        events = master.next_by(array.deadline()).await?;
    }
    Ok(())
}
