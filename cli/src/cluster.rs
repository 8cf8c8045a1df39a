//! `clew cluster`.

use anyhow::Result;
use clap::Subcommand;

use crate::{
    Code,
    view::{self, Format},
};

#[derive(Subcommand)]
pub enum Command {
    /// Show the leader, the nodes, the apps and what is in use
    Status(Format),
}

pub async fn main(command: Command) -> Result<Code> {
    match command {
        Command::Status(format) => {
            format.one(&crate::connect()?.cluster().await?, view::cluster::status)?
        }
    }
    Ok(0)
}
