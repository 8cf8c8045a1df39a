//! `clew cluster`.

use std::path::{self, PathBuf};

use anyhow::Result;
use clap::Subcommand;

use crate::{
    Code, daemon,
    view::{self, Format},
};

#[derive(Subcommand)]
pub enum Command {
    /// Show the leader, the nodes, the apps and what is in use
    Status(Format),
    /// Copy the store to a file. Without etcd, stop the ResourceManager first
    Backup(Transfer),
    /// Fill an empty store from a backup, before any ResourceManager uses it
    Restore(Transfer),
}

#[derive(clap::Args)]
pub struct Transfer {
    /// The config of a ResourceManager, which names the store
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// The backup's file
    backup: PathBuf,
}

pub async fn main(command: Command) -> Result<Code> {
    match command {
        Command::Status(format) => {
            format.one(&crate::connect()?.cluster().await?, view::cluster::status)?
        }
        Command::Backup(transfer) => {
            let (config, file) = transfer.ends()?;
            let contents = clew_rm::backup(&config, &file).await?;
            view::notice(&format!("wrote {contents} to {}", file.display()));
        }
        Command::Restore(transfer) => {
            let (config, file) = transfer.ends()?;
            let contents = clew_rm::restore(&config, &file).await?;
            view::notice(&format!("restored {contents} to {}", clew_rm::store::describe(&config)));
            view::notice("revoke again any node or token that was revoked after the backup");
        }
    }
    Ok(0)
}

impl Transfer {
    fn ends(self) -> Result<(clew_rm::Config, PathBuf)> {
        // Loading the config changes the current directory.
        let file = path::absolute(self.backup)?;
        Ok((daemon::load_in_place(&self.config)?, file))
    }
}
