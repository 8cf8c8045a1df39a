//! `clew queue`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Subcommand;
use clew_scheduler::QueueConfig;

use crate::{
    Code, connect,
    view::{self, Format},
};

#[derive(Subcommand)]
pub enum Command {
    /// List queues
    List(Format),
    /// Show a queue's guarantee, share, use and demand
    Status {
        #[arg(default_value = "root")]
        queue: String,
        #[command(flatten)]
        format: Format,
    },
    /// Replace the queues with those of a file. If it has an error, nothing changes
    Reload {
        file: PathBuf,
        /// Only say whether the file is valid. This needs no cluster
        #[arg(long)]
        check: bool,
    },
    /// Print YARN's capacity-scheduler.xml or fair-scheduler.xml as a queue file
    Import { file: PathBuf },
}

pub async fn main(command: Command) -> Result<Code> {
    match command {
        Command::List(format) => format.list(&connect()?.queues().await?, view::queue::list)?,
        Command::Status { queue, format } => {
            format.one(&connect()?.queue(&queue).await?, view::queue::status)?
        }
        Command::Reload { file, check: true } => {
            QueueConfig::parse(&clew_config::read(&file)?)
                .with_context(|| format!("{} is not valid", file.display()))?;
            view::notice(&format!("{} is valid", file.display()));
        }
        Command::Import { file } => {
            let imported = clew_scheduler::import(&clew_config::read(&file)?)
                .with_context(|| format!("cannot import {}", file.display()))?;
            imported.notes.iter().for_each(|note| view::notice(note));
            view::print(&imported.text)?;
        }
        Command::Reload { file, check: false } => {
            let queues = connect()?.reload_queues(clew_config::read(&file)?).await;
            let queues = queues.with_context(|| {
                format!("cannot load {}, so the queues are unchanged", file.display())
            })?;
            view::print(&view::queue::list(&queues))?;
        }
    }
    Ok(0)
}
